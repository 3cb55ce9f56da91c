"""From creation to bind. The two schedulers take turns, since a machine's speed drifts."""

from collections.abc import AsyncIterator

from benchmarks.speed.contenders import Berth, KubeScheduler
from benchmarks.speed.figures import Figure, medians
from benchmarks.speed.rig import Clusters
from benchmarks.speed.steady import Waits, against_kube_scheduler, summary, tenant_of

TURNS, TURN_SECONDS = 8, 3


async def measure(clusters: Clusters, runs: int) -> AsyncIterator[Figure]:
    results = [await _run(clusters) for _ in range(runs)]
    ours, theirs = (Waits(*medians(each)) for each in zip(*results, strict=True))
    for figure in against_kube_scheduler("Creation to bind against kube-scheduler", ours, theirs):
        yield figure


async def _run(clusters: Clusters) -> list[Waits]:
    async with tenant_of(Berth, clusters) as ours, tenant_of(KubeScheduler, clusters) as theirs:
        turns = [[await each.timed(TURN_SECONDS) for each in (ours, theirs)] for _ in range(TURNS)]
    return [summary(list(spans)) for spans in zip(*turns, strict=True)]
