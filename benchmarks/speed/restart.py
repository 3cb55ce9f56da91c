"""A large cluster at rest: the time from a restart to the first bind, memory, and idle CPU."""

import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager

from benchmarks.speed.contenders import Berth
from benchmarks.speed.figures import Figure, medians
from benchmarks.speed.rig import PODS, Binds, Clusters, Rig, watching
from benchmarks.speed.shared import CARDS, handover, shared_pod
from berth_kube.client import Api
from berth_model.api.batch import SERVICES
from berth_sandbox.fleet import NodeSpec, create_nodes, for_each
from berth_sandbox.plugins import hami
from berth_sandbox.workload import pod_manifest
from berth_watcher.service import RELIST_MS

NODES, RUNNING = 5000, 50_000
IDLE_SECONDS = 20

_STARTED = "2026-01-01T00:00:00Z"
_RUNNING = {
    "phase": "Running",
    "startTime": _STARTED,
    "conditions": [
        {"type": kind, "status": "True", "lastTransitionTime": _STARTED}
        for kind in ("PodScheduled", "Initialized", "ContainersReady", "Ready")
    ],
    "containerStatuses": [{"name": "main", "ready": True, "state": {"running": {"startedAt": _STARTED}}}],
}


def running_cluster(clusters: Clusters) -> AbstractAsyncContextManager[Rig]:
    return clusters.start("running", _fill)


async def measure(clusters: Clusters, runs: int) -> AsyncIterator[Figure]:
    async with (
        running_cluster(clusters) as rig,
        watching(rig.api, labels="probe") as binds,
        Berth.prepared(rig) as berth,
    ):
        first_seconds = await _seconds_to_first_bind(berth, binds)
        await berth.come_to_rest()
        first_mib = sum(berth.resident_mib().values())
        readings = []
        for _ in range(runs):
            await berth.stop()
            seconds = await _seconds_to_first_bind(berth, binds)
            await berth.come_to_rest()
            quiet = await berth.busy_share(IDLE_SECONDS)
            relists = await _relist_cpu_seconds(berth) / (RELIST_MS / 1000)
            memory = berth.resident_mib()
            readings.append(
                [seconds, quiet + relists, quiet, relists, sum(memory.values()), *memory.values()]
            )
        seconds, idle, quiet, relists, mib, *mib_each = medians(readings)
        size, first = f"{NODES:,} nodes, {RUNNING:,} running pods", "with an empty database"
        yield Figure(
            f"Restart to first bind; {size}", seconds, " s", None, 20, f"{first} {first_seconds:.1f} s"
        )
        split = ", ".join(f"{name} {each:.0f}" for name, each in zip(SERVICES, mib_each, strict=True))
        yield Figure(
            "  Memory of the five services", mib, " MiB", None, 2048, f"{split}; {first} {first_mib:,.0f}"
        )
        parts = f"quiet {quiet:.1%}, a full list every {RELIST_MS // 60_000} minutes {relists:.1%}"
        yield Figure("  Idle CPU, Postgres and NATS included", 100 * idle, "%", None, 5, parts)
        await berth.verify()


async def _fill(api: Api) -> None:
    async def create(at: int) -> None:
        place, number = divmod(at, NODES)
        node = f"node-{number}"
        served = handover(node, place % CARDS) | {hami.TO_ALLOCATE: ";", hami.BIND_PHASE: "success"}
        await api.post(PODS, shared_pod(f"pod-{at}", annotations=served, nodeName=node))
        await api.patch(f"{PODS}/pod-{at}/status", {"status": _RUNNING})

    await create_nodes(api, (NodeSpec(f"node-{at}", gpus=CARDS) for at in range(NODES)))
    await for_each(range(RUNNING), create)


async def _seconds_to_first_bind(berth: Berth, binds: Binds) -> float:
    """From starting the services, which must be stopped, with one pod waiting."""
    number = len(binds.at) + 1
    name = f"probe-{number}"
    await berth.rig.api.post(PODS, pod_manifest(name, labels={"probe": "yes"}))
    started_at = time.monotonic()
    await berth.start()
    await binds.reach(number)
    return binds.at[name] - started_at


async def _relist_cpu_seconds(berth: Berth) -> float:
    """A sync does all the work of the watcher's periodic list, and can be had without waiting."""
    before = sum(berth.cpu_seconds().values())
    await berth.sync()
    await berth.come_to_rest()
    return sum(berth.cpu_seconds().values()) - before
