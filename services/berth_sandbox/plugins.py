"""Simulated device plugins. Like the real ones, they are never told which pod they serve."""

import re
from typing import Protocol

from berth_sandbox import hami
from berth_sandbox.hami import Grant
from berth_sandbox.objects import Node, Pod, pods_path
from berth_sandbox.patient import PatientApi

PLUGIN_VERSION = "sandbox.berth.dev/plugin-version"

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")


class AllocateFailed(Exception):
    """The kubelet fails the pod that it was admitting, for good."""


class Plugin(Protocol):
    def runs_on(self, node: Node) -> bool:
        """If not, the node's resource is a plain count, as with NVIDIA's own plugin."""

    async def allocate(self, node: Node, count: int) -> list[Grant]:
        """Serve one container. `node` was read from the API server for this call."""

    async def recover(self, node: Node, pod: Pod) -> list[list[Grant]]:
        """What this pod's first containers were given before a restart cut their admission short.

        It stands in for the checkpoint file of a real kubelet.
        """


def plugins_by_resource(api: PatientApi) -> dict[str, Plugin]:
    return {hami.COUNT: HamiNvidiaPlugin(api)}


class HamiNvidiaPlugin:
    """Gives the caller the next entry of whichever pod the node lock names, and never checks capacity."""

    def __init__(self, api: PatientApi) -> None:
        self._api = api

    def runs_on(self, node: Node) -> bool:
        return hami.REGISTER in node.metadata.annotations

    async def allocate(self, node: Node, count: int) -> list[Grant]:
        old = node.metadata.annotations.get(PLUGIN_VERSION) == "2.8"
        pod = await self._find_pod(node, ("allocating",) if old else ("allocating", "success"))
        try:
            grants, rest = hami.take_entry(pod.metadata.annotations.get(hami.TO_ALLOCATE, ""), compacting=old)
            if len(grants) != count:
                raise ValueError(f"device number not matched: {count} wanted, {len(grants)} in the entry")
        except ValueError as error:
            await self._annotate(pod, {hami.BIND_PHASE: "failed"})
            await self._release_lock(node, pod)
            raise AllocateFailed(f"{error} (pod {pod.key})") from None
        if hami.is_drained(rest):
            await self._annotate(pod, {hami.TO_ALLOCATE: rest, hami.BIND_PHASE: "success"})
            await self._release_lock(node, pod)
        else:
            await self._annotate(pod, {hami.TO_ALLOCATE: rest})
        return grants

    async def recover(self, node: Node, pod: Pod) -> list[list[Grant]]:
        try:
            allocated, left = (
                [entry for entry in hami.decode_devices(pod.metadata.annotations[key]) if entry]
                for key in (hami.ALLOCATED, hami.TO_ALLOCATE)
            )
        except (KeyError, ValueError):
            return []
        if allocated and not left:
            await self._release_lock(node, pod)
        return allocated[: max(0, len(allocated) - len(left))]

    async def _find_pod(self, node: Node, phases: tuple[str, ...]) -> Pod:
        lock = node.metadata.annotations.get(hami.LOCK)
        try:
            holder = None if lock is None else hami.lock_holder(lock)
        except ValueError as error:
            raise AllocateFailed(str(error)) from None
        if holder:
            namespace, name = holder
            possible = _NAME.fullmatch(namespace) and _NAME.fullmatch(name)
            if possible and (pod := await self._api.read(f"{pods_path(namespace)}/{name}", Pod)):
                return pod
            raise AllocateFailed(f"the node lock names the pod {namespace}/{name}, which does not exist")
        for pod in await self._api.pods_on(node.metadata.name):
            annotations = pod.metadata.annotations
            if (
                pod.status.phase == "Pending"
                and hami.BIND_TIME in annotations
                and annotations.get(hami.ASSIGNED_NODE) == node.metadata.name
                and annotations.get(hami.BIND_PHASE) in phases
            ):
                return pod
        raise AllocateFailed(f"no binding pod found on node {node.metadata.name}")

    async def _annotate(self, pod: Pod, annotations: dict[str, str]) -> None:
        await self._api.patch(pod.path, {"metadata": {"annotations": annotations}})

    async def _release_lock(self, node: Node, pod: Pod) -> None:
        current: Node | None = node
        while current and (lock := current.metadata.annotations.get(hami.LOCK)) is not None:
            if "," in lock and not lock.endswith(f",{pod.metadata.namespace},{pod.metadata.name}"):
                return
            removal = {"resourceVersion": current.metadata.resource_version, "annotations": {hami.LOCK: None}}
            if await self._api.patch(node.path, {"metadata": removal}):
                return
            current = await self._api.read(node.path, Node)
