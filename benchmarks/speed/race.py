"""Berth beside the schedulers that it replaces: a burst of gangs, a burst of shared GPUs, and lone jobs."""

import re
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from benchmarks.speed.backlog import whole_gpu_cluster
from benchmarks.speed.contenders import Berth, Contender, KubeScheduler
from benchmarks.speed.figures import Figure, NotMeasured, medians
from benchmarks.speed.peers import Hami, Kai, Volcano
from benchmarks.speed.rig import PODS, Binds, Clusters, watching
from benchmarks.speed.shared import CARDS, SHARE_MIB, Plugin
from benchmarks.speed.steady import paced
from berth_kube.client import Api
from berth_sandbox.fleet import NodeSpec, create_nodes, for_each
from berth_sandbox.workload import pod_manifest

Results = dict[type[Contender], list[float]]

NODES, GANGS, GANG_SIZE = 1000, 500, 10
SHARED_NODES, SHARED_PODS, PLUGIN_SECONDS = 200, 400, 0.03
LONE_JOBS, JOBS_PER_SECOND = 100, 5

_WRITES = re.compile(
    r'^apiserver_request_total\{.*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)$', re.MULTILINE
)


class _Gangs(NamedTuple):
    pods_per_second: float
    mib: float
    writes_per_pod: float


async def gangs(clusters: Clusters, runs: int) -> AsyncIterator[Figure | NotMeasured]:
    found = await _in_turns(clusters, runs, _gangs, Volcano, Kai)
    title = f"Pods/s in {GANGS} gangs of {GANG_SIZE}"
    for figure in _ratios(clusters, title, found, {Volcano: 2.5, Kai: None}):
        yield figure
    yield Figure("  Memory at the last bind", found[Berth][1], " MiB", None, 625, _listed(found, 1, " MiB"))
    if Volcano in found:
        yield Figure("  Memory against Volcano", found[Berth][1] / found[Volcano][1], "x", at_most=1.5)
    yield Figure("  Writes per pod until the last bind", found[Berth][2], "", detail=_listed(found, 2))


async def shared_gpus(clusters: Clusters, runs: int) -> AsyncIterator[Figure | NotMeasured]:
    found = await _in_turns(clusters, runs, _shared_gpus, Hami)
    for figure in _ratios(clusters, "Quarter-card pods/s", found, {Hami: 4}):
        yield figure


async def lone_jobs(clusters: Clusters, runs: int) -> AsyncIterator[Figure | NotMeasured]:
    found = await _in_turns(clusters, runs, _lone_jobs, Volcano, Kai, KubeScheduler)
    targets = {Volcano: 20, Kai: 20, KubeScheduler: None}
    for figure in _ratios(clusters, "A lone job's speed to its bind", found, targets, " ms", is_time=True):
        yield figure


async def _in_turns(
    clusters: Clusters,
    runs: int,
    run: Callable[[Clusters, type[Contender]], Awaitable[tuple[float, ...]]],
    *peers: type[Contender],
) -> Results:
    kinds: list[type[Contender]] = [Berth, *(it for it in peers if not it.absence(clusters.stock))]
    rounds = [[await run(clusters, kind) for kind in kinds] for _ in range(runs)]
    return {kind: medians(column) for kind, column in zip(kinds, zip(*rounds, strict=True), strict=True)}


def _ratios(
    clusters: Clusters,
    title: str,
    found: Results,
    targets: Mapping[type[Contender], float | None],
    unit: str = "",
    is_time: bool = False,
) -> Iterator[Figure | NotMeasured]:
    """Of the first column. More is better."""
    detail = _listed(found, 0, unit)
    for peer, target in targets.items():
        if peer in found:
            ratio = (found[Berth][0] / found[peer][0]) ** (-1 if is_time else 1)
            yield Figure(f"{title} against {peer.title}", ratio, "x", target, detail=detail)
        else:
            yield NotMeasured(f"{title} against {peer.title}", f"{peer.absence(clusters.stock)}. {detail}")


def _listed(found: Results, column: int, unit: str = "") -> str:
    return ", ".join(f"{kind.title} {values[column]:.4g}{unit}" for kind, values in found.items())


def _member(name: str, group: str) -> dict[str, Any]:
    keys = ("scheduling.k8s.io/group-name", "pod-group-name")  # Volcano's and KAI's.
    return pod_manifest(name, gpus=1, annotations=dict.fromkeys(keys, group))


async def _submit_job(contender: Contender, name: str) -> None:
    await contender.create_group(name, 1)
    await contender.rig.api.post(PODS, _member(name, name))


async def _warm_up(contender: Contender, binds: Binds, submit: Callable[[str], Awaitable[object]]) -> None:
    await submit("probe")
    await binds.until("probe")
    await contender.come_to_rest()


async def _writes(api: Api) -> float:
    return sum(map(float, _WRITES.findall((await api.get("/metrics")).decode())))


async def _gangs(clusters: Clusters, kind: type[Contender]) -> _Gangs:
    """The pods wait for their PodGroups, so creating them is no part of the time."""
    pods = GANGS * GANG_SIZE

    async def fill(api: Api) -> None:
        await create_nodes(api, (NodeSpec(f"node-{at}", gpus=8, plugin="plain") for at in range(NODES)))
        await for_each(
            range(pods), lambda at: api.post(PODS, _member(f"pod-{at}", f"gang-{at // GANG_SIZE}"))
        )

    async with clusters.start("gangs", fill) as rig, watching(rig.api) as binds, kind.running(rig) as it:
        await _warm_up(it, binds, partial(_submit_job, it))
        writes, start = await _writes(rig.api), time.monotonic()
        await for_each(range(GANGS), lambda at: it.create_group(f"gang-{at}", GANG_SIZE))
        await binds.reach(1 + pods)
        writes = await _writes(rig.api) - writes - GANGS
        seconds, mib = max(binds.at.values()) - start, it.proportional_mib()
        await it.verify()
    return _Gangs(pods / seconds, mib, writes / pods)


async def _shared_gpus(clusters: Clusters, kind: type[Contender]) -> tuple[float]:
    async def fill(api: Api) -> None:
        await create_nodes(api, (NodeSpec(f"node-{at}", gpus=CARDS) for at in range(SHARED_NODES)))

    async with clusters.start("quarters", fill) as rig:
        plugin = Plugin(rig.api, PLUGIN_SECONDS)

        def submit(name: str) -> Awaitable[bytes]:
            return rig.api.post(PODS, pod_manifest(name, gpus=1, gpumem=SHARE_MIB // 2, gpucores=25))

        async with watching(rig.api, plugin.on_bound) as binds, kind.running(rig) as it:
            await _warm_up(it, binds, submit)
            start = time.monotonic()
            await for_each(range(SHARED_PODS), lambda at: submit(f"pod-{at}"))
            await binds.reach(1 + SHARED_PODS)
            await plugin.finish()
            await it.verify()
    return (SHARED_PODS / (max(binds.at.values()) - start),)


async def _lone_jobs(clusters: Clusters, kind: type[Contender]) -> tuple[float]:
    """From the creation of the pod, whose PodGroup was made just before."""
    created_at: dict[str, float] = {}
    async with (
        whole_gpu_cluster(clusters, NODES, 0) as rig,
        watching(rig.api) as binds,
        kind.running(rig) as it,
    ):

        async def submit(at: int) -> None:
            await it.create_group(name := f"job-{at}", 1)
            created_at[name] = time.monotonic()
            await rig.api.post(PODS, _member(name, name))

        await _warm_up(it, binds, partial(_submit_job, it))
        await paced(LONE_JOBS, JOBS_PER_SECOND, submit)
        await binds.reach(1 + LONE_JOBS)
        await it.verify()
    return (1000 * statistics.median(binds.at[name] - at for name, at in created_at.items()),)
