"""How long a large cluster goes without binds when its watcher is killed and a standby is there."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator
from itertools import count

from benchmarks.speed.contenders import Berth
from benchmarks.speed.figures import Figure
from benchmarks.speed.restart import NODES, RUNNING, running_cluster
from benchmarks.speed.rig import PODS, Clusters, watching
from berth_kube.client import Api
from berth_model.api.batch import SERVICES, WATCHER
from berth_sandbox.workload import pod_manifest

CHANGES_PER_SECOND = 5


async def measure(clusters: Clusters, runs: int) -> AsyncIterator[Figure]:
    async with (
        running_cluster(clusters) as rig,
        watching(rig.api, labels="probe") as binds,
        Berth.running(rig) as berth,
        asyncio.TaskGroup() as tasks,
    ):

        async def bound_at(name: str) -> float:
            await rig.api.post(PODS, pod_manifest(name, labels={"probe": "yes"}))
            await binds.until(name)
            return binds.at[name]

        changing = tasks.create_task(_keep_changing(rig.api))
        await bound_at("probe")
        seconds = []
        for run in range(runs):
            await (standby := berth.standby(WATCHER, run)).start()
            berth.services.append(standby)
            while "mirroring pods" not in standby.output():  # noqa: ASYNC110
                await asyncio.sleep(1)
            await berth.come_to_rest()
            start = time.monotonic()
            await berth.services[SERVICES.index(WATCHER)].kill()
            berth.services[SERVICES.index(WATCHER)] = berth.services.pop()
            seconds.append(await bound_at(f"probe-{run}") - start)
        changing.cancel()
        await berth.verify()
    title = f"A watcher's kill to the next bind; {NODES:,} nodes, {RUNNING:,} pods"
    yield Figure(title, statistics.median(seconds), " s", None, 6, ", ".join(f"{it:.1f}" for it in seconds))


async def _keep_changing(api: Api) -> None:
    """A real cluster of this size is never still. On this etcd, which sends no bookmarks, a standby relies on that."""
    for at in count():
        change = {"metadata": {"annotations": {"example.com/seen": str(at)}}}
        await api.patch(f"/api/v1/nodes/node-{at % NODES}", change)
        await api.patch(f"{PODS}/pod-{at % RUNNING}", change)
        await asyncio.sleep(1 / CHANGES_PER_SECOND)
