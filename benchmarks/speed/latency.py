"""From creation to bind at a steady rate, alone and while another tenant floods the cluster."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple

from benchmarks.speed.backlog import create_pod, whole_gpu_cluster
from benchmarks.speed.contenders import Berth, Contender, KubeScheduler
from benchmarks.speed.figures import Figure, Invalid, medians
from benchmarks.speed.rig import Binds, Clusters, await_events, watching
from berth_kube.client import Api
from berth_sandbox.workload import pod_manifest

NODES, PODS_PER_SECOND, PODS = 1000, 25, 250
FLOODS, FLOOD_PODS, FLOOD_FACTOR = 4, 500, 4


class Waits(NamedTuple):
    median_ms: float
    p99_ms: float


async def measure(clusters: Clusters, runs: int) -> AsyncIterator[Figure]:
    results = [[await _run(clusters, kind) for kind in (Berth, KubeScheduler)] for _ in range(runs)]
    ours, theirs = (
        {phase: Waits(*medians(run[phase] for run in each)) for phase in each[0]}
        for each in zip(*results, strict=True)
    )
    for phase, suffix in (("alone", ""), ("flooded", " as a flood arrives")):
        for name, mine, other in zip(("median", "p99"), ours[phase], theirs[phase], strict=True):
            title = f"Creation to bind against kube-scheduler, {name}{suffix}"
            yield Figure(
                title, mine / other, "x", None, 2.5, f"Berth {mine:.1f} ms, kube-scheduler {other:.1f}"
            )
    for phase, control, title in (
        ("flooded", "control", "as a flood arrives, against one for another scheduler"),
        ("behind", "alone", "behind a flood, against none"),
    ):
        (median, p99), (usual, usual_p99) = ours[phase], ours[control]
        detail = f"{median:.1f} against {usual:.1f} ms; p99 {p99:.1f} against {usual_p99:.1f}"
        yield Figure(f"Median {title}", median / usual, "x", None, 1.5, detail)


async def _run(clusters: Clusters, kind: type[Contender]) -> dict[str, Waits]:
    async with (
        whole_gpu_cluster(clusters, NODES, 1) as rig,
        watching(rig.api) as binds,
        kind.running(rig) as contender,
    ):
        await binds.reach(1)
        await _timed(rig.api, binds, "warm-up", PODS_PER_SECOND)
        waits = {"alone": await _timed(rig.api, binds, "alone", PODS), "control": [], "flooded": []}
        if not isinstance(contender, Berth):
            waits["flooded"] = await _timed_in_flood(rig.api, binds, "flooded", scheduler="berth")
            return {phase: _summary(each) for phase, each in waits.items() if each}
        # Creating a flood loads the API server, whoever is to schedule it. The control shows by how much.
        # The two alternate, since a machine's speed drifts.
        for number in range(FLOODS):
            waits["control"] += await _timed_in_flood(rig.api, binds, f"control-{number}", "another")
            waits["flooded"] += await _timed_in_flood(rig.api, binds, f"flooded-{number}", "berth")
            await _await_reasons(rig.api, f"flooded-{number}")
        waits["behind"] = await _timed(rig.api, binds, "behind", PODS)
        await contender.verify()
        return {phase: _summary(each) for phase, each in waits.items()}


def _summary(waits_ms: list[float]) -> Waits:
    return Waits(statistics.median(waits_ms), statistics.quantiles(waits_ms, n=100, method="inclusive")[-1])


async def _timed_in_flood(api: Api, binds: Binds, name: str, scheduler: str) -> list[float]:
    async def create(number: int) -> None:
        """No two are alike, so none can share another's answer."""
        fields: dict[str, Any] = {"gpus": 1, "memory": f"{300_000 + number}Mi", "scheduler": scheduler}
        await api.post(
            f"/api/v1/namespaces/{name}/pods", pod_manifest(f"pod-{number}", namespace=name, **fields)
        )

    await api.post("/api/v1/namespaces", {"metadata": {"name": name}})
    flood = _paced(FLOOD_PODS, PODS_PER_SECOND * FLOOD_FACTOR, create)
    return (await asyncio.gather(_timed(api, binds, name, FLOOD_PODS // FLOOD_FACTOR), flood))[0]


async def _await_reasons(api: Api, namespace: str) -> None:
    """Leaving the flood unanswered would be an easy way to be fast."""
    told, _ = await await_events(api, FLOOD_PODS, namespace=namespace)
    if told < FLOOD_PODS:
        raise Invalid(f"only {told} pods of a flood were told why they wait")


async def _timed(api: Api, binds: Binds, prefix: str, count: int) -> list[float]:
    """In milliseconds."""
    before = len(binds.at)
    created_at = await _paced(count, PODS_PER_SECOND, lambda at: create_pod(api, f"{prefix}-{at}"))
    await binds.reach(before + count)
    return [1000 * (binds.at[f"{prefix}-{at}"] - start) for at, start in enumerate(created_at)]


async def _paced(count: int, per_second: int, create: Callable[[int], Awaitable[None]]) -> list[float]:
    """Returns when each request was sent. A slow answer does not slow the pace."""
    start, sent_at, requests = time.monotonic(), [], []
    for at in range(count):
        await asyncio.sleep(start + at / per_second - time.monotonic())
        sent_at.append(time.monotonic())
        requests.append(asyncio.ensure_future(create(at)))
    await asyncio.gather(*requests)
    return sent_at
