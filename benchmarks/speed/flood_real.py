"""From creation to bind while another tenant floods the real servers with pods that fit nowhere."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

from benchmarks.speed.contenders import Berth, KubeScheduler
from benchmarks.speed.figures import Figure, Invalid, medians
from benchmarks.speed.rig import Clusters, await_events
from benchmarks.speed.steady import Span, Tenant, Waits, compared, paced, summary, tenant_of
from berth_sandbox.workload import pod_manifest

# In pods a second. On two cores, creating the faster flood leaves little CPU for anything else.
SLOW, FAST = 50, 100
FLOODS, FLOOD_SECONDS, CALM_SECONDS = 4, 5, 10
TARGETS = 1.5, 2.5  # For the median and the 99th percentile.


async def measure(clusters: Clusters, runs: int) -> AsyncIterator[Figure]:
    results = [await _run(clusters) for _ in range(runs)]
    waits = {phase: Waits(*medians(run[phase] for run in results)) for phase in results[0]}
    comparisons = [
        (f"In a flood of {SLOW}/s, against its control", f"flood-{SLOW}", f"control-{SLOW}", TARGETS),
        (f"In a flood of {FAST}/s, against its control", f"flood-{FAST}", f"control-{FAST}", TARGETS),
        ("Behind the floods, against before them", "behind", "before", TARGETS),
        (f"In a flood of {FAST}/s, against kube-scheduler", f"flood-{FAST}", "kube-scheduler", (None, None)),
    ]
    for title, phase, reference, targets in comparisons:
        for figure in compared(title, waits[phase], waits[reference], targets):
            yield figure


async def _run(clusters: Clusters) -> dict[str, Waits]:
    spans = defaultdict[str, list[Span]](list)
    async with tenant_of(Berth, clusters) as tenant:
        spans["before"].append(await tenant.timed(CALM_SECONDS))
        # Creating a flood loads the API server, whoever is to schedule it. The control shows by how much.
        # The two alternate, since a machine's speed drifts.
        for number, rate in enumerate((SLOW, FAST) * FLOODS):
            for phase, scheduler in (("control", "another"), ("flood", "berth")):
                spans[f"{phase}-{rate}"].append(
                    await _timed_in_flood(tenant, f"{phase}-{number}", scheduler, rate)
                )
            await _await_reasons(tenant, f"flood-{number}", rate * FLOOD_SECONDS)
        spans["behind"].append(await tenant.timed(CALM_SECONDS))
    async with tenant_of(KubeScheduler, clusters) as tenant:
        spans["kube-scheduler"].append(await _timed_in_flood(tenant, "flood", "berth", FAST))
    return {phase: summary(each) for phase, each in spans.items()}


async def _timed_in_flood(tenant: Tenant, namespace: str, scheduler: str, rate: int) -> Span:
    async def create(number: int) -> None:
        """No two are alike, so none can share another's answer."""
        fields: dict[str, Any] = {"gpus": 1, "memory": f"{300_000 + number}Mi", "scheduler": scheduler}
        manifest = pod_manifest(f"pod-{number}", namespace=namespace, **fields)
        await tenant.api.post(f"/api/v1/namespaces/{namespace}/pods", manifest)

    await tenant.api.post("/api/v1/namespaces", {"metadata": {"name": namespace}})
    span, _ = await asyncio.gather(tenant.timed(FLOOD_SECONDS), paced(rate * FLOOD_SECONDS, rate, create))
    return span


async def _await_reasons(tenant: Tenant, namespace: str, count: int) -> None:
    """Leaving the flood unanswered would be an easy way to be fast."""
    told, _ = await await_events(tenant.api, count, namespace=namespace)
    if told < count:
        raise Invalid(f"only {told} pods of a flood were told why they wait")
