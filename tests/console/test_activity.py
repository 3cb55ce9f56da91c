"""The chart's figures, against the state that the log folds to."""

import asyncio
from collections import Counter
from datetime import datetime
from random import Random

import pytest
from msgspec.structs import replace

from berth_log.postgres.schema import migrate
from berth_model.api import events as e
from berth_model.api.batch import fold
from berth_model.api.selectors import Taint
from berth_model.state import State
from berth_query.views.activity import MAX_INTERVALS, MAX_SERIES, AllocatedDevices, Levels
from berth_query.views.queues import waiting_by_queue
from berth_sandbox.dra.drivers import MIG_CLASS
from berth_sandbox.dra.manifests import request
from berth_sandbox.workload import group_manifest, pod_manifest, queue_manifest
from tests.conftest import new_database
from tests.console.site import begin_hours_ago, observe
from tests.dra_world import DraWorld
from tests.world import pod_fact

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
    """Pods come, wait, are evicted, finish and are deleted, also before they ever start. A node is lost."""
    random, world = Random(0), DraWorld()
    begin_hours_ago(world, 6)
    world.put(
        queue_manifest("a"), queue_manifest("b"), group_manifest("gang", "default", minMember=9, queue="b")
    )
    world.node("lost", gpus=1)
    world.pod("cut-off", gpus=1, annotations={QUEUE: "a"})
    world.node("mig", gpus=1, driver="nvidia-mig")
    world.claim("part", request(MIG_CLASS))
    world.pods("sharer", 2, claims=["part"], annotations={QUEUE: "b"})
    world.settle()
    lasting = set(world.state.pods)
    unreachable = (Taint("node.kubernetes.io/unreachable", "NoSchedule"),)
    world.observe(e.NodeObserved(replace(world.state.ledger.nodes["lost"].node, taints=unreachable)))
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
            chosen = random.choice(sorted(world.state.pods.keys() - lasting))
            (world.finish if world.node_of(chosen) and number % 2 else world.delete)(chosen)
    world.settle()
    assert list(world.state.queues.charges.lost) == ["cut-off"]
    assert world.node_of("sharer-0") == world.node_of("sharer-1") == "mig"
    return world


async def test_the_past_is_what_the_log_folds_to_and_the_present_is_followed(console, installation, day):
    state, devices, allocated, waiting = State(day.state.registry), AllocatedDevices(), [], []
    for batch in day.log:
        fold(state, batch)
        allocated.append((batch.header.now_ms / 1000, devices.by_queue(state)))
        waiting.append((batch.header.now_ms / 1000, waiting_by_queue(state)))
    answer = await console.ask("activity")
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


async def test_an_empty_log_has_an_empty_chart(start_console, postgres, run_aside):
    with new_database(run_aside, postgres) as url:
        await migrate(url)
        async with start_console(url=url) as console:
            answer = await console.ask("activity")
            assert (answer["allocated"], answer["waiting"]) == ([], [])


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
