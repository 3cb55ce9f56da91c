"""The chart's figures, against the state that the log folds to."""

import asyncio
from collections import Counter
from datetime import datetime
from random import Random

import pytest

from berth_model.api import events as e
from berth_model.api.batch import fold
from berth_model.state import State
from berth_query.views.activity import MAX_INTERVALS, MAX_SERIES, Levels, allocated_by_queue
from berth_query.views.queues import waiting_by_queue
from berth_sandbox.workload import group_manifest, pod_manifest, queue_manifest
from tests.console.site import begin_hours_ago, observe
from tests.world import World, pod_fact

QUEUE = "scheduling.volcano.sh/queue-name"


def mean_of(samples, queue, since, until):
    """Each sample is a time and the levels from then on."""
    ends = [time for time, _ in samples[1:]] + [until]
    parts = zip(samples, ends, strict=True)
    area = sum(it.get(queue, 0) * max(0, min(until, end) - max(since, time)) for (time, it), end in parts)
    return area / (until - since)


def means_of(samples, queue, start, end, step):
    intervals = range(int(start // step), int(end // step) + 1)
    return [mean_of(samples, queue, max(start, it * step), min(end, (it + 1) * step)) for it in intervals]


@pytest.fixture
def day():
    """Pods come, wait, are evicted, finish and are deleted, also before they ever start."""
    random, world = Random(0), World()
    begin_hours_ago(world, 6)
    world.put(
        queue_manifest("a"), queue_manifest("b"), group_manifest("gang", "default", minMember=9, queue="b")
    )
    world.node("n", gpus=4)
    world.pod("foreign", cpu="999", scheduler="default-scheduler")
    world.pods("rank", 2, gpus=1, annotations={"scheduling.k8s.io/group-name": "gang"})
    for number in range(60):
        world.pod(
            f"p{number}",
            gpus=random.choice((1, 1, 2)),
            gpumem_percentage=random.choice((None, 50)),
            priority=random.randrange(2),
            annotations={QUEUE: random.choice(("a", "a", "b", "b", "missing"))},
        )
        world.advance(random.randrange(300_000))
        if number > 8:
            chosen = random.choice(sorted(world.state.pods))
            (world.finish if world.node_of(chosen) and number % 2 else world.delete)(chosen)
    world.settle()
    return world


async def test_the_past_is_what_the_log_folds_to_and_the_present_is_followed(console, installation, day):
    state, allocated, waiting = State(day.state.registry), [], []
    for batch in day.log:
        fold(state, batch)
        allocated.append((batch.header.now_ms / 1000, allocated_by_queue(state)))
        waiting.append((batch.header.now_ms / 1000, waiting_by_queue(state)))
    async with asyncio.timeout(30):
        while (answer := await console.ask("activity")) is None:
            await console.cache.refresh()
    start, end = (datetime.fromisoformat(answer[it]).timestamp() for it in ("start", "end"))
    for measure, samples, queues in (
        ("allocated", allocated, "ab"),
        ("waiting", waiting, ("a", "b", "missing")),
    ):
        assert [it["queue"] for it in answer[measure]] == list(queues)
        for series in answer[measure]:
            expected = means_of(samples, series["queue"], start, end, answer["step_seconds"])
            assert series["means"] == pytest.approx(expected, abs=0.002), (measure, series["queue"])
    assert [it["queue"] for it in (await console.ask("activity", queue="b"))["waiting"]] == ["b"]

    await observe(installation.url, e.PodObserved(pod_fact(pod_manifest("new", annotations={QUEUE: "c"}))))
    async with asyncio.timeout(30):
        while not (await console.ask("activity", queue="c"))["waiting"]:
            await console.cache.refresh()


@pytest.mark.parametrize("seed", range(5))
def test_means_survive_the_logs_growth_and_retention(seed):
    random, time, samples = Random(seed), 1000.5, []
    levels, start = Levels(1, time), time
    for _ in range(150):
        samples.append((time, Counter(random.choices("ab", k=random.randrange(9)))))
        levels.sample(*samples[-1])
        time += random.uniform(0, 90)
        start = max(start, time - 3000)
        levels.fit(start, time)
    for series in levels.series(start, time):
        expected = means_of(samples, series.queue, start // levels.step * levels.step, time, levels.step)
        assert series.means == pytest.approx(expected, abs=0.002)
        assert MAX_INTERVALS / 2 <= len(series.means) <= MAX_INTERVALS + 1
    assert [it.queue for it in levels.series(start, time)] == ["a", "b"]


def test_the_smallest_queues_are_summed():
    levels = Levels(1, 0)
    levels.sample(0, {f"q{size:02}": size for size in range(1, MAX_SERIES + 4)})
    first, *_, rest = levels.series(0, 0.5)
    assert (first.queue, rest.queue, rest.means) == ("q04", None, [1 + 2 + 3])
