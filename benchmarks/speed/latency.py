"""From creation to bind at a steady rate, alone and while another tenant floods the cluster."""

import asyncio
import os
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple

from benchmarks.speed.backlog import create_pod, whole_gpu_cluster
from benchmarks.speed.contenders import Berth, Contender, KubeScheduler
from benchmarks.speed.figures import Figure, Invalid, medians
from benchmarks.speed.meters import machine_idle_seconds
from benchmarks.speed.rig import Binds, Clusters, await_events, watching
from berth_kube.client import Api
from berth_sandbox.workload import pod_manifest

NODES, PODS_PER_SECOND, PODS = 1000, 25, 250
# In pods a second. On two cores, creating the faster flood leaves little CPU for anything else.
SLOW_FLOOD, FAST_FLOOD = 50, 100
FLOODS, FLOOD_SECONDS = 4, 5


class Span(NamedTuple):
    waits_ms: list[float]
    busy_cores: float


class Waits(NamedTuple):
    median_ms: float
    p99_ms: float
    busy_cores: float


async def measure(clusters: Clusters, runs: int) -> AsyncIterator[Figure]:
    results = [[await _run(clusters, kind) for kind in (Berth, KubeScheduler)] for _ in range(runs)]
    ours, theirs = (
        {phase: Waits(*medians(run[phase] for run in each)) for phase in each[0]}
        for each in zip(*results, strict=True)
    )
    for phase, suffix in (("alone", ""), (f"flood-{FAST_FLOOD}", f", in a flood of {FAST_FLOOD}/s")):
        for name, mine, other in zip(("Median", "p99"), ours[phase], theirs[phase], strict=False):
            detail = f"Berth {mine:.1f} ms, kube-scheduler {other:.1f}"
            yield Figure(f"{name} wait against kube-scheduler{suffix}", mine / other, "x", None, 2.5, detail)
    for rate in (SLOW_FLOOD, FAST_FLOOD):
        yield _compared(
            f"in a flood of {rate}/s, against its control", ours[f"flood-{rate}"], ours[f"control-{rate}"]
        )
    yield _compared("behind a flood, against none", ours["behind"], ours["alone"])


def _compared(title: str, waits: Waits, usual: Waits) -> Figure:
    detail = (
        f"{waits.median_ms:.1f} against {usual.median_ms:.1f} ms; p99 {waits.p99_ms:.1f} against {usual.p99_ms:.1f}; "
        f"busy cores {waits.busy_cores:.2f} against {usual.busy_cores:.2f}"
    )
    return Figure(f"Median wait {title}", waits.median_ms / usual.median_ms, "x", None, 1.5, detail)


async def _run(clusters: Clusters, kind: type[Contender]) -> dict[str, Waits]:
    async with (
        whole_gpu_cluster(clusters, NODES, 1) as rig,
        watching(rig.api) as binds,
        kind.running(rig) as contender,
    ):
        await binds.reach(1)
        await _timed(rig.api, binds, "warm-up", PODS_PER_SECOND)
        spans = defaultdict(list, alone=[await _timed(rig.api, binds, "alone", PODS)])
        if isinstance(contender, Berth):
            # Creating a flood loads the API server, whoever is to schedule it. The control shows by how much.
            # The two alternate, since a machine's speed drifts.
            for number, rate in enumerate((SLOW_FLOOD, FAST_FLOOD) * FLOODS):
                for phase, scheduler in (("control", "another"), ("flood", "berth")):
                    span = await _timed_in_flood(rig.api, binds, f"{phase}-{number}", scheduler, rate)
                    spans[f"{phase}-{rate}"].append(span)
                await _await_reasons(rig.api, f"flood-{number}", rate * FLOOD_SECONDS)
            spans["behind"].append(await _timed(rig.api, binds, "behind", PODS))
            await contender.verify()
        else:
            span = await _timed_in_flood(rig.api, binds, "flood", "berth", FAST_FLOOD)
            spans[f"flood-{FAST_FLOOD}"].append(span)
        return {phase: _summary(each) for phase, each in spans.items()}


def _summary(spans: list[Span]) -> Waits:
    waits_ms = [wait for span in spans for wait in span.waits_ms]
    p99_ms = statistics.quantiles(waits_ms, n=100, method="inclusive")[-1]
    return Waits(statistics.median(waits_ms), p99_ms, statistics.mean(span.busy_cores for span in spans))


async def _timed_in_flood(api: Api, binds: Binds, name: str, scheduler: str, rate: int) -> Span:
    async def create(number: int) -> None:
        """No two are alike, so none can share another's answer."""
        fields: dict[str, Any] = {"gpus": 1, "memory": f"{300_000 + number}Mi", "scheduler": scheduler}
        await api.post(
            f"/api/v1/namespaces/{name}/pods", pod_manifest(f"pod-{number}", namespace=name, **fields)
        )

    await api.post("/api/v1/namespaces", {"metadata": {"name": name}})
    flood = _paced(rate * FLOOD_SECONDS, rate, create)
    return (await asyncio.gather(_timed(api, binds, name, PODS_PER_SECOND * FLOOD_SECONDS), flood))[0]


async def _await_reasons(api: Api, namespace: str, count: int) -> None:
    """Leaving the flood unanswered would be an easy way to be fast."""
    told, _ = await await_events(api, count, namespace=namespace)
    if told < count:
        raise Invalid(f"only {told} pods of a flood were told why they wait")


async def _timed(api: Api, binds: Binds, prefix: str, count: int) -> Span:
    before, began_at, idle_before = len(binds.at), time.monotonic(), machine_idle_seconds()
    created_at = await _paced(count, PODS_PER_SECOND, lambda at: create_pod(api, f"{prefix}-{at}"))
    idle_cores = (machine_idle_seconds() - idle_before) / (time.monotonic() - began_at)
    await binds.reach(before + count)
    waits_ms = [1000 * (binds.at[f"{prefix}-{at}"] - start) for at, start in enumerate(created_at)]
    return Span(waits_ms, (os.cpu_count() or 1) - idle_cores)


async def _paced(count: int, per_second: int, create: Callable[[int], Awaitable[None]]) -> list[float]:
    """Returns when each request was sent. A slow answer does not slow the pace."""
    start, sent_at, requests = time.monotonic(), [], []
    for at in range(count):
        await asyncio.sleep(start + at / per_second - time.monotonic())
        sent_at.append(time.monotonic())
        requests.append(asyncio.ensure_future(create(at)))
    await asyncio.gather(*requests)
    return sent_at
