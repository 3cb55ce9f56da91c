"""From creation to bind at a steady rate, alone and while another tenant floods the cluster."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from benchmarks.speed.backlog import create_pod, whole_gpu_cluster
from benchmarks.speed.contenders import Berth, Contender, KubeScheduler
from benchmarks.speed.figures import Figure, medians
from benchmarks.speed.rig import Binds, Clusters, watching
from berth_kube.client import Api
from berth_sandbox.workload import pod_manifest

NODES, PODS_PER_SECOND, PODS = 1000, 25, 250
FLOOD_FACTOR = 4


async def measure(clusters: Clusters, runs: int) -> AsyncIterator[Figure]:
    results = [[await _run(clusters, kind) for kind in (Berth, KubeScheduler)] for _ in range(runs)]
    ours, theirs = (medians(each) for each in zip(*results, strict=True))
    names = [f"{each}{flood}" for flood in ("", " as a flood arrives") for each in ("median", "p99")]
    for name, mine, other in zip(names, ours, theirs, strict=False):
        title = f"Creation to bind against kube-scheduler, {name}"
        yield Figure(title, mine / other, "x", None, 2.5, f"Berth {mine:.1f} ms, kube-scheduler {other:.1f}")
    alone, _, _, _, behind, _ = ours
    yield Figure("Creation to bind behind a flood against none, median", behind / alone, "x", None, 1.5)


async def _run(clusters: Clusters, kind: type[Contender]) -> list[float]:
    async with (
        whole_gpu_cluster(clusters, NODES, 1) as rig,
        watching(rig.api) as binds,
        kind.running(rig) as contender,
    ):
        await rig.api.post("/api/v1/namespaces", {"metadata": {"name": "flood"}})
        await binds.reach(1)
        await _timed(rig.api, binds, "warm-up", PODS_PER_SECOND)
        alone = await _timed(rig.api, binds, "alone", PODS)
        flood = _paced(PODS * FLOOD_FACTOR, PODS_PER_SECOND * FLOOD_FACTOR, partial(_unplaceable, rig.api))
        flooded, _ = await asyncio.gather(_timed(rig.api, binds, "flooded", PODS), flood)
        if not isinstance(contender, Berth):
            return [*alone, *flooded]
        behind = await _timed(rig.api, binds, "behind", PODS)
        await contender.verify()
        return [*alone, *flooded, *behind]


async def _timed(api: Api, binds: Binds, prefix: str, count: int) -> list[float]:
    """The median and the 99th percentile, in milliseconds."""
    before = len(binds.at)
    created_at = await _paced(count, PODS_PER_SECOND, lambda at: create_pod(api, f"{prefix}-{at}"))
    await binds.reach(before + count)
    waits = [1000 * (binds.at[f"{prefix}-{at}"] - start) for at, start in enumerate(created_at)]
    return [statistics.median(waits), statistics.quantiles(waits, n=100, method="inclusive")[-1]]


async def _paced(count: int, per_second: int, create: Callable[[int], Awaitable[None]]) -> list[float]:
    """Returns when each request was sent. A slow answer does not slow the pace."""
    start, sent_at, requests = time.monotonic(), [], []
    for at in range(count):
        await asyncio.sleep(start + at / per_second - time.monotonic())
        sent_at.append(time.monotonic())
        requests.append(asyncio.ensure_future(create(at)))
    await asyncio.gather(*requests)
    return sent_at


async def _unplaceable(api: Api, number: int) -> None:
    """No two are alike, so none can share another's answer."""
    manifest = pod_manifest(f"flood-{number}", namespace="flood", gpus=1, memory=f"{300_000 + number}Mi")
    await api.post("/api/v1/namespaces/flood/pods", manifest)
