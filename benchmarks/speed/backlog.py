"""A backlog of whole-GPU pods: binds a second, and CPU for each."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, TypeVar

import msgspec

from benchmarks.speed.contenders import Berth, Contender, KubeScheduler
from benchmarks.speed.figures import Figure, Invalid, medians
from benchmarks.speed.rig import PODS, Clusters, Rig, await_events, watching
from berth_kube.client import Api
from berth_model.api.quantity import parse_quantity
from berth_sandbox.fleet import NodeSpec, create_nodes, for_each
from berth_sandbox.workload import VOLCANO, pod_manifest

T = TypeVar("T")

BARE_LOOP_WIDTH = 64
STATUS_TIMEOUT_SECONDS = 30


class Run(NamedTuple):
    binds_per_second: float
    cpu: dict[str, float]
    events_lag_seconds: float
    nats_share: float = 0
    log_bytes: int = 0
    status_lag_seconds: float = 0


def whole_gpu_cluster(clusters: Clusters, nodes: int, pods: int) -> AbstractAsyncContextManager[Rig]:
    async def fill(api: Api) -> None:
        await create_nodes(api, (NodeSpec(f"node-{at}", gpus=8, plugin="plain") for at in range(nodes)))
        await for_each(range(pods), lambda at: create_pod(api, f"pod-{at}"))

    return clusters.start(f"whole-{nodes}-{pods}", fill)


async def create_pod(api: Api, name: str) -> None:
    await api.post(PODS, pod_manifest(name, gpus=1))


async def post_binding(api: Api, pod: str, node: str, annotations: dict[str, str] | None = None) -> None:
    binding = {
        "metadata": {"name": pod, "annotations": annotations},
        "target": {"kind": "Node", "name": node},
    }
    await api.post(f"{PODS}/{pod}/binding", binding)


async def in_bare_loop(items: Iterable[T], action: Callable[[T], Awaitable[None]]) -> None:
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await action(item)

    await asyncio.gather(*(work() for _ in range(BARE_LOOP_WIDTH)))


async def measure(clusters: Clusters, runs: int, nodes: int, pods: int, times: int) -> AsyncIterator[Figure]:
    """Berth should bind that many `times` as fast as kube-scheduler."""
    # One pod on the same nodes costs what starting costs, which is no part of the cost of a pod.
    ours_to_start, theirs_to_start = [await _run(clusters, it, nodes, 1) for it in (Berth, KubeScheduler)]
    ours, theirs, limits = [], [], []
    for _ in range(runs):
        ours.append(await _run(clusters, Berth, nodes, pods))
        theirs.append(await _run(clusters, KubeScheduler, nodes, pods))
        limits.append([await _bare_loop(clusters, nodes, pods)])
    size, [limit] = f"{nodes:,} nodes, {pods:,} pods", medians(limits)
    rate, cpu_ms, event_lag, status_lag, share, log_bytes, *parts = medians(
        _columns(it, ours_to_start, pods) for it in ours
    )
    their_rate, their_cpu_ms, *_ = medians(_columns(it, theirs_to_start, pods) for it in theirs)
    rates = f"Berth {rate:.0f}, kube-scheduler {their_rate:.0f}, bare loop {limit:.0f}"
    yield Figure(f"Binds/s against kube-scheduler; {size}", rate / their_rate, "x", times, detail=rates)
    yield Figure("  Binds/s against a bare loop", rate / limit, "x")
    split = ", ".join(f"{name} {part:.2f}" for name, part in zip(ours[0].cpu, parts, strict=True))
    costs = f"kube-scheduler {their_cpu_ms:.2f} ms, Berth {cpu_ms:.2f}: {split}"
    yield Figure("  CPU per pod against kube-scheduler", cpu_ms / their_cpu_ms, "x", None, 0.5, costs)
    yield Figure("  Last Event after the last bind", event_lag, " s")
    yield Figure("  Last Queue status after the last bind", status_lag, " s")
    yield Figure("  Events that came over NATS", 100 * share, "%", at_least=99)
    yield Figure("  Database bytes per pod, with indexes", log_bytes, " B")


def _columns(run: Run, to_start: Run, pods: int) -> list[float]:
    parts = [1000 * (seconds - to_start.cpu[name]) / pods for name, seconds in run.cpu.items()]
    log_bytes = (run.log_bytes - to_start.log_bytes) / pods
    lags = run.events_lag_seconds, run.status_lag_seconds
    return [run.binds_per_second, sum(parts), *lags, run.nats_share, log_bytes, *parts]


async def _run(clusters: Clusters, kind: type[Contender], nodes: int, pods: int) -> Run:
    async with (
        whole_gpu_cluster(clusters, nodes, pods) as rig,
        watching(rig.api) as binds,
        kind.running(rig) as contender,
    ):
        await binds.reach(pods)
        last_bind_at = time.monotonic()
        status_at = await _await_queue_status(rig.api, pods) if kind is Berth else last_bind_at
        events, last_event_at = await await_events(rig.api, pods)
        run = Run(
            binds.per_second() if pods > 1 else 0, contender.cpu_seconds(), last_event_at - last_bind_at
        )
        if not isinstance(contender, Berth):
            return run
        if events < pods:
            raise Invalid(f"only {events} of {pods} Events arrived")
        nats_share, log_bytes = await contender.log_statistics()
        await contender.verify()
        return run._replace(
            nats_share=nats_share, log_bytes=log_bytes, status_lag_seconds=status_at - last_bind_at
        )


async def _await_queue_status(api: Api, gpus: int) -> float:
    """When the default queue's status counted them all."""
    deadline = time.monotonic() + STATUS_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        queue = msgspec.json.decode(await api.get(f"/apis/{VOLCANO}/queues/default"))
        if parse_quantity(queue.get("status", {}).get("allocated", {}).get("nvidia.com/gpu", "0")) == gpus:
            return time.monotonic()
        await asyncio.sleep(0.1)
    raise Invalid(f"the queue's status never showed {gpus} GPUs")


async def _bare_loop(clusters: Clusters, nodes: int, pods: int) -> float:
    async with whole_gpu_cluster(clusters, nodes, pods) as rig, watching(rig.api) as binds:
        await in_bare_loop(range(pods), lambda at: post_binding(rig.api, f"pod-{at}", f"node-{at % nodes}"))
        await binds.reach(pods)
        return binds.per_second()
