"""What a steady trickle of pods costs besides their own writes, on the virtual clock."""

import asyncio

import pytest

from benchmarks.speed.churn import Churn, Sizes
from berth_binder.api.cluster import Cluster
from berth_binder.status.event_recorder import YIELD_SECONDS
from berth_binder.status.statuses import PROGRESS_YIELD_SECONDS
from berth_model.api import events as e
from berth_model.api.batch import WATCHER
from berth_model.api.config import Config
from berth_sandbox.workload import VOLCANO, group_manifest, pod_manifest, queue_manifest

PODS, SECONDS = 50, 2
PATH, QUEUES = "/api/v1/namespaces/default/pods", f"/apis/{VOLCANO}/queues"


class Trickle(Churn):
    def __init__(self):
        self.batches = []
        super().__init__(Sizes(nodes=20), Config())

    def on_batch(self, batch):
        self.batches.append(batch)

    def run(self, between=lambda: None):
        self.cluster.call("POST", QUEUES, queue_manifest("team"))
        self.wait(10)
        self.batches.clear()
        fields = {
            "nodeSelector": {"plugin": "plain"},
            "annotations": {"scheduling.volcano.sh/queue-name": "team"},
        }
        for number in range(PODS):
            self.cluster.call("POST", PATH, pod_manifest(f"pod-{number}", gpus=1, **fields))
            self.wait(SECONDS / PODS * 0.75)
            between()
            self.wait(SECONDS / PODS * 0.25)
        self.wait(2)


def test_a_queues_status_is_written_once_a_second_and_ends_right():
    stage, allocated = Trickle(), []

    def note(resource, before, after, cause):
        if after and after["metadata"]["name"] == "team" and "status" in after:
            allocated.append(after["status"]["allocated"].get("nvidia.com/gpu"))

    stage.server.observers.append(note)
    with stage.set():
        stage.run()
    assert len(list(filter(None, allocated))) <= SECONDS + 2
    assert allocated[-1] == str(PODS)


def test_a_change_that_is_no_news_does_not_hurry_the_gathered_news():
    stage, beats = Trickle(), iter(range(PODS))

    def heartbeat():
        stage.cluster.call(
            "PATCH", "/api/v1/nodes/node-0", {"metadata": {"annotations": {"beat": str(next(beats))}}}
        )

    with stage.set():
        stage.run(heartbeat)
    observed = [it for it in stage.batches if it.header.writer == WATCHER]
    assert sum(type(event) is e.PodObserved for it in observed for event in it.events) == PODS
    assert len(observed) <= PODS + 2


@pytest.mark.parametrize(
    ("bind_seconds", "overtake"), [(YIELD_SECONDS / 2, False), (YIELD_SECONDS * 4, True)]
)
def test_statuses_yield_to_a_bind_but_not_for_ever(monkeypatch, bind_seconds, overtake):
    stage, bind, written = Trickle(), Cluster.bind, []

    async def bind_slowly(*arguments):
        written.append("a bind began")
        await asyncio.sleep(bind_seconds)
        written.append("it ended")
        return await bind(*arguments)

    def note(resource, before, after, cause):
        if after and after.get("status") != (before or {}).get("status"):
            written.append(after["metadata"]["name"])

    monkeypatch.setattr(Cluster, "bind", bind_slowly)
    with stage.set():
        stage.cluster.call("POST", QUEUES, queue_manifest("team"))
        stage.wait(10)
        stage.server.observers.append(note)
        stage.cluster.call("POST", PATH, pod_manifest("slow"))
        stage.wait(0.2)
        groups = f"/apis/{VOLCANO}/namespaces/default/podgroups"
        stage.cluster.call("POST", groups, group_manifest("job", "default", minMember=1, queue="team"))
        stage.wait(bind_seconds + 3)
    meanwhile = written[written.index("a bind began") + 1 : written.index("it ended")]
    assert set(meanwhile) == ({"job", "team"} if overtake else set())
    assert {"job", "team"} <= set(written)


@pytest.mark.parametrize(
    ("bind_seconds", "overtakes"), [(YIELD_SECONDS * 4, False), (PROGRESS_YIELD_SECONDS + 5, True)]
)
def test_the_status_of_a_gang_that_has_its_room_yields_for_longer(monkeypatch, bind_seconds, overtakes):
    stage, bind = Trickle(), Cluster.bind
    groups = f"/apis/{VOLCANO}/namespaces/default/podgroups"

    async def bind_slowly(cluster, pod, *arguments):
        await asyncio.sleep(bind_seconds if pod.name == "slow" else 0)
        return await bind(cluster, pod, *arguments)

    def phase(name):
        return stage.cluster.call("GET", f"{groups}/{name}").get("status", {}).get("phase")

    monkeypatch.setattr(Cluster, "bind", bind_slowly)
    with stage.set():
        stage.cluster.call(
            "POST", PATH, pod_manifest("p", annotations={"scheduling.k8s.io/group-name": "whole"})
        )
        stage.wait(10)
        stage.cluster.call("POST", PATH, pod_manifest("slow"))
        stage.wait(0.2)
        for name in ("whole", "empty"):
            stage.cluster.call("POST", groups, group_manifest(name, "default", minMember=1))
        stage.wait(YIELD_SECONDS + 1)
        assert phase("empty") == "Inqueue"
        stage.wait(bind_seconds - YIELD_SECONDS - 2)
        assert (phase("whole") == "Running") == overtakes
        stage.wait(2)
        assert phase("whole") == "Running"


def test_the_label_and_the_bind_of_a_handover_are_recorded_together():
    stage = Trickle()
    with stage.set():
        stage.wait(10)
        stage.batches.clear()
        for number in range(10):
            stage.cluster.call("POST", PATH, pod_manifest(f"pod-{number}", gpus=1, gpumem=1000))
            stage.wait(2)
    assert sum(type(event) is e.PodBound for it in stage.batches for event in it.events) == 10
    # Its creation, those two together, and its admission.
    assert sum(it.header.writer == WATCHER for it in stage.batches) == 3 * 10
