"""From creation to bind. The two schedulers take turns, since a machine's speed drifts."""

import asyncio
import statistics
from collections.abc import AsyncIterator

from benchmarks.speed.contenders import Berth, KubeScheduler
from benchmarks.speed.figures import Figure, medians
from benchmarks.speed.rig import Clusters
from benchmarks.speed.steady import Span, Tenant, Waits, compared, summary, tenant_of

TURNS, TURN_SECONDS = 8, 3
# So that one scheduler's late writes do not fall in the other's turn.
REST_SECONDS = 1.2


async def measure(clusters: Clusters, runs: int) -> AsyncIterator[Figure]:
    ours, theirs, shares = zip(*[await _run(clusters) for _ in range(runs)], strict=True)
    waits = Waits(*medians(ours)), Waits(*medians(theirs))
    for figure in compared("Creation to bind against kube-scheduler", *waits, (2.5, 2.5)):
        yield figure
    yield Figure("  Events that came over NATS", 100 * statistics.median(shares), "%", at_least=99)


async def _run(clusters: Clusters) -> tuple[Waits, Waits, float]:
    async with tenant_of(Berth, clusters) as ours, tenant_of(KubeScheduler, clusters) as theirs:
        spans: dict[Tenant, list[Span]] = {ours: [], theirs: []}
        for tenant in (ours, theirs) * TURNS:
            await asyncio.sleep(REST_SECONDS)
            spans[tenant].append(await tenant.timed(TURN_SECONDS))
    return summary(spans[ours]), summary(spans[theirs]), ours.nats_share
