"""Shared-GPU pods, each handed over under its node's lock."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

from benchmarks.speed.backlog import in_bare_loop, post_binding
from benchmarks.speed.contenders import Berth
from benchmarks.speed.figures import Figure, medians
from benchmarks.speed.rig import PODS, Clusters, Pod, watching
from berth_kube.client import Api
from berth_sandbox.fleet import NodeSpec, create_nodes, for_each
from berth_sandbox.node.registration import card_uuid
from berth_sandbox.plugins import hami
from berth_sandbox.workload import pod_manifest

NODES, CARDS, PODS_PER_CARD, BACKLOG = 1000, 8, 2, 2048
SHARE_MIB = 40960


def shared_pod(name: str, **fields: Any) -> dict[str, Any]:
    return pod_manifest(name, gpus=1, gpumem=SHARE_MIB, gpucores=100 // PODS_PER_CARD, **fields)


def handover(node: str, card: int) -> dict[str, str]:
    devices = f"{card_uuid(node, card)},NVIDIA,{SHARE_MIB},{100 // PODS_PER_CARD}:;"
    return {
        hami.TO_ALLOCATE: devices,
        hami.ALLOCATED: devices,
        hami.ASSIGNED_NODE: node,
        hami.BIND_PHASE: "allocating",
        hami.BIND_TIME: str(int(time.time())),
    }


class Plugin:
    """Makes the stock plugin's writes for each pod that is bound, and then the kubelet's."""

    def __init__(self, api: Api, delay_seconds: float = 0) -> None:
        self._api, self._delay_seconds = api, delay_seconds
        self._serving: list[asyncio.Task[None]] = []
        self.served: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def on_bound(self, pod: Pod) -> None:
        self._serving.append(asyncio.create_task(self._serve(pod.metadata.name, pod.spec.node_name)))

    async def finish(self) -> None:
        await asyncio.gather(*self._serving)

    async def _serve(self, pod: str, node: str) -> None:
        await asyncio.sleep(self._delay_seconds)
        for annotations in ({hami.TO_ALLOCATE: ";"}, {hami.BIND_PHASE: "success"}):
            await self._api.patch(f"{PODS}/{pod}", {"metadata": {"annotations": annotations}})
        await self._api.patch(f"/api/v1/nodes/{node}", {"metadata": {"annotations": {hami.LOCK: None}}})
        await self._api.patch(f"{PODS}/{pod}/status", {"status": {"startTime": _now()}})
        self.served[pod].set()


async def measure(clusters: Clusters, runs: int) -> AsyncIterator[Figure]:
    ours, limit = medians([[await _berth(clusters), await _bare_loop(clusters)] for _ in range(runs)])
    rates = f"Berth {ours:.0f}, bare loop {limit:.0f}"
    yield Figure("Shared-GPU binds/s against a bare loop", ours / limit, "x", at_least=0.5, detail=rates)


def _now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


async def _fill(api: Api) -> None:
    async def create(at: int) -> None:
        await api.post(PODS, shared_pod(f"pod-{at}"))

    await create_nodes(api, (NodeSpec(f"node-{at}", gpus=CARDS) for at in range(NODES)))
    await for_each(range(BACKLOG), create)


async def _berth(clusters: Clusters) -> float:
    async with clusters.start("shared", _fill) as rig:
        plugin = Plugin(rig.api)
        async with watching(rig.api, plugin.on_bound) as binds, Berth.running(rig) as berth:
            await binds.reach(BACKLOG)
            await plugin.finish()
            await berth.verify()
    return binds.per_second()


async def _bare_loop(clusters: Clusters) -> float:
    """Fills the same number of nodes as `binpack` does: lock, label, bind, and wait for the kubelet."""
    per_node = CARDS * PODS_PER_CARD

    async def fill_node(number: int) -> None:
        node = f"node-{number}"
        for at in range(per_node):
            pod = f"pod-{number * per_node + at}"
            lock = f"{_now()},default,{pod}"
            await rig.api.patch(f"/api/v1/nodes/{node}", {"metadata": {"annotations": {hami.LOCK: lock}}})
            await rig.api.patch(f"{PODS}/{pod}", {"metadata": {"labels": {hami.ASSIGNED_NODE: node}}})
            await post_binding(rig.api, pod, node, handover(node, at % CARDS))
            await plugin.served[pod].wait()

    async with clusters.start("shared", _fill) as rig:
        plugin = Plugin(rig.api)
        async with watching(rig.api, plugin.on_bound) as binds:
            await in_bare_loop(range(BACKLOG // per_node), fill_node)
    return binds.per_second()
