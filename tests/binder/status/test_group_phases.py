"""What the binder tells Volcano's controller about a job that has lost a pod."""

import asyncio

import pytest

from berth_binder.api.cluster import Cluster
from berth_binder.status.event_recorder import YIELD_SECONDS
from berth_binder.status.statuses import PROGRESS_YIELD_SECONDS, UNKNOWN_AFTER_SECONDS, WRITES_AT_ONCE
from berth_model.queues.queue_gate import QUEUE_GATE
from berth_sandbox import faults
from berth_sandbox.objects import pods_path
from berth_sandbox.workload import VOLCANO, group_manifest, queue_manifest
from tests.faultsim.calm import Calm
from tests.model.faults.plant import POD_LEVEL
from tests.team import LINK, gpus

HOLD_SECONDS = 30
GROUPS = f"/apis/{VOLCANO}/namespaces/default/podgroups"
MEMBER = {
    "gpus": 1,
    "labels": POD_LEVEL,
    "annotations": {LINK: "job", QUEUE_GATE: "true"},
    "schedulingGates": [{"name": QUEUE_GATE}],
}


def phase(it, name="job"):
    return it.live(name, f"{VOLCANO}/podgroups").get("status", {}).get("phase")


async def start_job(it):
    for name in ("a", "b", "c"):
        await it.node(name, gpus=1)
    await it.api.post(f"/apis/{VOLCANO}/queues", queue_manifest("team", capability=gpus(2)))
    group = group_manifest("job", "default", minMember=2, queue="team")
    await it.api.post(GROUPS, group)
    for name in ("first", "second"):
        await it.pod(name, **MEMBER)
    await it.until(lambda: it.runs("first", "second") and phase(it) == "Running")


async def lose_a_pod_for_a_while(it):
    await start_job(it)
    await faults.inject(it.api, faults.InjectedFault.DEVICE, it.live("second")["spec"]["nodeName"], 0)
    await it.until(lambda: it.live("second") is None, seconds=60)
    await asyncio.sleep(HOLD_SECONDS / 2)
    assert phase(it) == "Running"


def test_a_controller_has_two_seconds_to_replace_a_deleted_pod():
    async def script(it):
        await start_job(it)
        await it.api.delete(f"{pods_path('default')}/second")
        await it.until(lambda: it.live("second") is None)
        await asyncio.sleep(1.9)
        assert phase(it) == "Running"
        await it.until(lambda: phase(it) == "Unknown", seconds=1)

    Calm().play(script)


def test_a_late_replacement_passes_the_gate_of_a_full_queue():
    async def script(it):
        await lose_a_pod_for_a_while(it)
        await it.pod("second", **MEMBER)
        await it.until(lambda: it.runs("second"), seconds=5)

    Calm(faults={"holdSeconds": HOLD_SECONDS}).play(script)


def test_without_a_replacement_it_is_unknown_once_the_hold_has_ended():
    async def script(it):
        await lose_a_pod_for_a_while(it)
        await it.until(lambda: phase(it) == "Unknown", seconds=HOLD_SECONDS)

    Calm(faults={"holdSeconds": HOLD_SECONDS}).play(script)


@pytest.fixture
def begin_endless_bind(monkeypatch):
    bind, begun = Cluster.bind, []

    async def bind_or_hang(cluster, pod, *arguments):
        if pod.name == "endless":
            begun.append(pod)
            await asyncio.Future()
        return await bind(cluster, pod, *arguments)

    async def begin(it):
        await it.pod("endless")
        await it.until(lambda: begun)

    monkeypatch.setattr(Cluster, "bind", bind_or_hang)
    return begin


def test_while_binds_go_on_each_lost_pod_has_its_own_time_to_be_replaced(begin_endless_bind):
    async def lose_and_replace(it):
        await it.api.delete(f"{pods_path('default')}/second")
        await it.until(lambda: it.live("second") is None)
        await asyncio.sleep(YIELD_SECONDS + UNKNOWN_AFTER_SECONDS / 4)
        assert phase(it) == "Running"
        await it.pod("second", **MEMBER)
        await it.until(lambda: it.runs("second"))

    async def script(it):
        await start_job(it)
        await begin_endless_bind(it)
        for _ in range(2):
            await lose_and_replace(it)
            await asyncio.sleep(8)

    Calm().play(script)


async def put_back_pending(it):
    await it.api.patch(f"{GROUPS}/job", {"status": {"phase": "Pending"}})


async def create_anew(it):
    await it.api.delete(f"{GROUPS}/job")
    await asyncio.sleep(YIELD_SECONDS + 1)
    await it.api.post(GROUPS, group_manifest("job", "default", minMember=2, queue="team"))


@pytest.mark.parametrize("reset", [put_back_pending, create_anew])
def test_while_binds_go_on_a_controller_that_reset_the_phase_soon_may_create_pods(begin_endless_bind, reset):
    async def script(it):
        await start_job(it)
        await begin_endless_bind(it)
        await reset(it)
        await it.until(lambda: phase(it) == "Running", seconds=2 * YIELD_SECONDS + 1)

    Calm().play(script)


def test_a_status_does_not_yield_anew_after_waiting_for_earlier_ones(monkeypatch):
    bind, set_status, first_ends = Cluster.bind, Cluster.set_status, asyncio.Event()

    async def bind_or_hang(cluster, pod, *arguments):
        if pod.name in ("first", "endless"):
            await (first_ends.wait() if pod.name == "first" else asyncio.Future())
        return await bind(cluster, pod, *arguments)

    async def set_status_slowly(*arguments):
        await asyncio.sleep(0.9)
        await set_status(*arguments)

    async def submit(it, *names):
        for name in names:
            await it.pod(name, annotations={LINK: name})
            await it.api.post(GROUPS, group_manifest(name, "default", minMember=1))
        await asyncio.sleep(2 * YIELD_SECONDS + 1)

    async def script(it):
        await it.node("n")
        await it.pod("first")
        await submit(it, *(f"early-{number}" for number in range(WRITES_AT_ONCE + 1)))
        first_ends.set()
        await it.until(lambda: it.runs("first"))
        await it.pod("endless")
        await asyncio.sleep(1)
        await submit(it, "late")
        assert it.runs("late")
        assert phase(it, "late") is None
        await it.until(lambda: phase(it, "late") == "Running", seconds=PROGRESS_YIELD_SECONDS)

    monkeypatch.setattr(Cluster, "bind", bind_or_hang)
    monkeypatch.setattr(Cluster, "set_status", set_status_slowly)
    Calm().play(script)
