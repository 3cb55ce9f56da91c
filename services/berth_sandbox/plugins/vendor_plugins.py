"""The plugins of HAMi's other vendors. Metax's and Enflame's take the kubelet's choice, so they need none.

Those of Hygon, AMD, Biren and Cambricon follow their source. The rest follow what HAMi's scheduler writes.
"""

import re

import msgspec

from berth_sandbox import rules
from berth_sandbox.objects import KubeNode, KubePod
from berth_sandbox.plugins import hami
from berth_sandbox.plugins.device_plugins import HamiPlugin, Plugin
from berth_sandbox.plugins.hami import AllocateFailed, DeviceEntry
from berth_sandbox.plugins.vendors import VENDORS, Vendor, cards_on
from berth_sandbox.retrying_api import RetryingApi

AMD_UNITS = "hami.io/amd-cu-allocated"
MLU_LOCK = "cambricon.com/dsmlu.lock"
MLU_PROFILE = "CAMBRICON_DSMLU_PROFILE"
MLU_ASSIGNED = "CAMBRICON_DSMLU_ASSIGHED"  # So spelled.
MTHREADS_INDEX = "mthreads.com/gpu-index"
MTHREADS_TIME = "mthreads.com/predicate-time"

_AMD, _MLU, _MTHREADS = VENDORS["amd"], VENDORS["cambricon"], VENDORS["mthreads"]


def vendor_plugins(api: RetryingApi) -> list[tuple[str, Plugin]]:
    instances: dict[str, str] = {}
    return [
        *(
            (VENDORS[name].names.count, LockingPlugin(api, VENDORS[name]))
            for name in ("hygon", "iluvatar", "vastai")
        ),
        (_AMD.names.count, AmdPlugin(api, _AMD)),
        (VENDORS["biren"].names.count, BirenPlugin(api, VENDORS["biren"])),
        (_MLU.names.cores, CambriconPlugin(api, instances, first=True)),
        (_MLU.names.memory, CambriconPlugin(api, instances, first=False)),
        (_MTHREADS.names.memory, MthreadsPlugin(api)),
    ]


class LockingPlugin(HamiPlugin):
    """Built on HAMi's library up to v2.8: it serves the pod that the lock names, and drops empty entries."""

    def __init__(self, api: RetryingApi, vendor: Vendor) -> None:
        super().__init__(api, vendor.names)
        self._vendor = vendor

    def runs_on(self, node: KubeNode) -> bool:
        return bool(cards_on(node, self._vendor))

    async def allocate(self, node: KubeNode, count: int) -> list[DeviceEntry]:
        vendor, pod = self._vendor, await self._find_pod(node, ("allocating",))
        try:
            left = pod.metadata.annotations.get(vendor.drained, "")
            position, grants, rest = hami.take_entry(left, vendor.names.kind, compacting=True)
            if len(grants) != count:
                raise ValueError(f"device number not matched: {count} wanted, {len(grants)} in the entry")
            if unknown := {it.uuid for it in grants} - {it.id for it in cards_on(node, vendor)}:
                raise ValueError(f"unknown device {min(unknown)}")
            grants = await self._prepare(node, pod, position, grants)
        except ValueError as error:
            await self._conclude(node, pod, "failed")
            raise AllocateFailed(f"{error} (pod {pod.key})") from None
        if not await self._annotate(pod, {vendor.drained: rest}):
            await self._conclude(node, pod, "failed")
            raise AllocateFailed(f"pod {pod.key} is gone")
        if self._is_done(rest):
            await self._conclude(node, pod, "success")
        return grants

    async def recover(self, node: KubeNode, pod: KubePod) -> list[list[DeviceEntry]]:
        vendor, annotations = self._vendor, pod.metadata.annotations
        served = hami.served_entries(annotations, vendor.record, vendor.drained, vendor.names.kind)
        if served and self._is_done(annotations[vendor.drained]):
            await self._release_lock(node, pod)
        return served

    async def _prepare(
        self, node: KubeNode, pod: KubePod, position: int, entry: list[DeviceEntry]
    ) -> list[DeviceEntry]:
        return entry

    async def _conclude(self, node: KubeNode, pod: KubePod, phase: str) -> None:
        await self._annotate(pod, {hami.BIND_PHASE: phase})
        await self._release_lock(node, pod)


class BirenPlugin(LockingPlugin):
    """Never reports success, and leaves the lock with a pod that it has failed."""

    async def _conclude(self, node: KubeNode, pod: KubePod, phase: str) -> None:
        if phase == "success":
            await self._release_lock(node, pod)
        else:
            await self._annotate(pod, {hami.BIND_PHASE: phase})


class AmdPlugin(LockingPlugin):
    """Is done after one container, and hands out real compute units, which terminating pods keep."""

    def _is_done(self, rest: str) -> bool:
        return True

    async def _prepare(
        self, node: KubeNode, pod: KubePod, position: int, entry: list[DeviceEntry]
    ) -> list[DeviceEntry]:
        holders = [it for it in await self._api.pods_on(node.metadata.name) if not it.finished]
        held = [_units_of(holder) for holder in holders]
        own = _units_of(pod)
        for grant in entry:
            free = set(range(_AMD.cores)).difference(*(units.get(grant.uuid, ()) for units in held))
            if not 0 < grant.cores <= len(free):
                raise ValueError(f"insufficient free CUs: need={grant.cores} free={len(free)}")
            own.setdefault(grant.uuid, []).extend(sorted(free)[: grant.cores])
        if not node.metadata.annotations.get(hami.LOCK, "").endswith(f",{pod.key.replace('/', ',')}"):
            raise ValueError("the node's lock does not name the pod before CU allocation commit")
        lists = {uuid: ",".join(map(str, units)) for uuid, units in own.items()}
        await self._annotate(pod, {AMD_UNITS: msgspec.json.encode(lists).decode()})
        return entry


def _units_of(pod: KubePod) -> dict[str, list[int]]:
    """Raises ValueError."""
    lists = msgspec.json.decode(pod.metadata.annotations.get(AMD_UNITS, "{}"), type=dict[str, str])
    return {uuid: [int(unit) for unit in units.split(",")] for uuid, units in lists.items()}


class CambriconPlugin:
    """Is called for the cores and for the memory. One call makes the instance, and the next ends the handover."""

    def __init__(self, api: RetryingApi, instances: dict[str, str], *, first: bool) -> None:
        self._api, self._first = api, first
        self._made_for = instances  # By node, the name of the pod whose second call is due.

    def runs_on(self, node: KubeNode) -> bool:
        return bool(cards_on(node, _MLU))

    async def allocate(self, node: KubeNode, count: int) -> list[DeviceEntry]:
        made_for = self._made_for.pop(node.metadata.name, None)
        pods = await self._api.pods_on(node.metadata.name)
        candidates = [
            pod
            for pod in pods
            if pod.status.phase == "Pending"
            and _mlu_containers(pod)
            and pod.metadata.annotations.get(MLU_ASSIGNED) == "false"
        ]
        if len(candidates) != 1:
            raise AllocateFailed(f"{len(candidates)} dynamic smlu candidate pods, where one is needed")
        [pod] = candidates
        if _mlu_containers(pod) > 1:
            raise AllocateFailed(f"more than one container of pod {pod.key} asks for a dynamic smlu")
        if made_for == pod.metadata.name:
            await self._api.patch(pod.path, {"metadata": {"annotations": {MLU_ASSIGNED: "true"}}})
            await self._unlock(node)
            return []
        instance = _instance_of(node, pod)
        beside = [
            _instance_of(node, it)
            for it in pods
            if not it.finished and it.metadata.annotations.get(MLU_ASSIGNED) == "true"
        ]
        on_card = [it for it in (instance, *beside) if it.uuid == instance.uuid]
        if (
            not (instance.cores and instance.memory_mib)
            or sum(it.cores for it in on_card) > _MLU.cores
            or sum(it.memory_mib for it in on_card) > _MLU.memory_mib
        ):
            raise AllocateFailed(f"failed to create the smlu instance of pod {pod.key}")
        self._made_for[node.metadata.name] = pod.metadata.name
        return [instance]

    async def recover(self, node: KubeNode, pod: KubePod) -> list[list[DeviceEntry]]:
        if pod.metadata.annotations.get(MLU_ASSIGNED) != "true":
            return []
        await self._unlock(node)
        return [[_instance_of(node, pod)] if self._first else []]

    async def _unlock(self, node: KubeNode) -> None:
        await self._api.patch(node.path, {"metadata": {"annotations": {MLU_LOCK: None}}})


def _mlu_containers(pod: KubePod) -> int:
    limits = (rules.amounts(container.resources.limits) for container in pod.spec.containers)
    return sum(bool(each[_MLU.names.cores] or each[_MLU.names.memory]) for each in limits)


def _instance_of(node: KubeNode, pod: KubePod) -> DeviceEntry:
    cards, profile = cards_on(node, _MLU), pod.metadata.annotations.get(MLU_PROFILE, "")
    parts = re.fullmatch(r"([0-9]{1,9})_([0-9]{1,9})_([0-9]{1,9})", profile)
    if not parts or int(parts[1]) >= len(cards):
        raise AllocateFailed(f"invalid pod annotation {MLU_PROFILE}={profile!r} (pod {pod.key})")
    return DeviceEntry(cards[int(parts[1])].id, int(parts[3]) * _MLU.unit_mib, int(parts[2]))


class MthreadsPlugin:
    """Serves the oldest pod that the kubelet has yet to admit, on the cards of its one list of indexes."""

    def __init__(self, api: RetryingApi) -> None:
        self._api = api
        self._served: dict[
            str, tuple[str, int]
        ] = {}  # By node, the last pod's UID and its containers served.

    def runs_on(self, node: KubeNode) -> bool:
        return bool(cards_on(node, _MTHREADS))

    async def allocate(self, node: KubeNode, count: int) -> list[DeviceEntry]:
        name, names = node.metadata.name, _MTHREADS.names
        candidates = [
            pod
            for pod in await self._api.pods_on(name)
            if pod.status.phase == "Pending"
            and not pod.status.start_time
            and re.fullmatch(r"[0-9]{1,19}", pod.metadata.annotations.get(MTHREADS_TIME, ""))
        ]
        if not candidates:
            raise AllocateFailed(f"no pod on node {name} has {MTHREADS_TIME}")
        pod = min(candidates, key=lambda it: int(it.metadata.annotations[MTHREADS_TIME]))
        uid, served = self._served.get(name, ("", 0))
        served = served if uid == pod.metadata.uid else 0
        asks = [it for it in map(rules.container_requests, pod.all_containers) if it[names.memory]][served:]
        cards = {str(card.index): card.id for card in cards_on(node, _MTHREADS)}
        indexes = pod.metadata.annotations.get(MTHREADS_INDEX, "").split(",")
        if not asks or asks[0][names.memory] != count or not cards.keys() >= set(indexes):
            raise AllocateFailed(f"pod {pod.key} does not match the request")
        self._served[name] = pod.metadata.uid, served + 1
        memory_mib, cores = count * _MTHREADS.unit_mib // len(indexes), asks[0][names.cores] // len(indexes)
        return [DeviceEntry(cards[index], memory_mib, cores) for index in indexes]

    async def recover(self, node: KubeNode, pod: KubePod) -> list[list[DeviceEntry]]:
        return []
