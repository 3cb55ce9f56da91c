"""A large cluster at rest: the time from a restart to the first bind, memory, and idle CPU."""

import asyncio
import time
from collections.abc import AsyncIterator

from benchmarks.speed.contenders import Berth
from benchmarks.speed.figures import Figure, medians
from benchmarks.speed.rig import PODS, Clusters, watching
from benchmarks.speed.shared import CARDS, handover, shared_pod
from berth_kube.client import Api
from berth_sandbox import hami
from berth_sandbox.fleet import NodeSpec, create_nodes, for_each
from berth_sandbox.workload import pod_manifest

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


async def measure(clusters: Clusters, runs: int) -> AsyncIterator[Figure]:
    async with (
        clusters.start("running", _fill) as rig,
        watching(rig.api, labels="probe") as binds,
        Berth.running(rig) as berth,
    ):
        seconds = []
        for run in range(1 + runs):
            await rig.api.post(PODS, pod_manifest(f"probe-{run}", labels={"probe": "yes"}))
            started_at = time.monotonic()
            if run:
                await berth.start()
            await binds.reach(1 + run)
            seconds.append([binds.at[f"probe-{run}"] - started_at])
            await _come_to_rest(berth)
            if run < runs:
                await berth.stop()
        size, [restart] = f"{NODES:,} nodes, {RUNNING:,} running pods", medians(seconds[1:])
        first = f"with an empty database {seconds[0][0]:.1f} s"
        yield Figure(f"Restart to first bind; {size}", restart, " s", at_most=20, detail=first)
        memory = berth.resident_mib()
        split = ", ".join(f"{name} {mib:.0f}" for name, mib in memory.items())
        yield Figure("  Memory of the five services", sum(memory.values()), " MiB", None, 2048, split)
        idle = await _busy_share(berth, IDLE_SECONDS)
        yield Figure("  Idle CPU, Postgres and NATS included", 100 * idle, "%", at_most=5)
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


async def _busy_share(berth: Berth, seconds: float) -> float:
    before = sum(berth.cpu_seconds().values())
    await asyncio.sleep(seconds)
    return (sum(berth.cpu_seconds().values()) - before) / seconds


async def _come_to_rest(berth: Berth) -> None:
    for _ in range(60):
        if await _busy_share(berth, 2) < 0.2:
            return
