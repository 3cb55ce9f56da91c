"""The binder's requests to the API server, one call each. Callers retry them and interpret the result."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from berth_binder.api.checked_api import CheckedApi
from berth_kube.client import Api, ApiError, Patch
from berth_model.api.objects import VOID_MARK, lacks_verdict, read_void_mark
from berth_model.api.pod_rules import SELECTED_NODE
from berth_model.state.rules.scaling import DELETION_COST, WRITTEN_COST
from berth_model.text import timestamp

_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"


class _Metadata(msgspec.Struct, rename="camel"):
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    annotations: dict[str, str] = {}


class _Reference(msgspec.Struct):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _Taint(msgspec.Struct):
    key: str = ""


class _Spec(msgspec.Struct, rename="camel"):
    node_name: str = ""
    volume_name: str = ""
    claim_ref: _Reference | None = None
    taints: tuple[_Taint, ...] = ()


class _Status(msgspec.Struct, rename="camel"):
    phase: str = ""
    start_time: str | None = None


class LiveObject(msgspec.Struct):
    """A pod, node, claim or volume as the API server has it now, which may be ahead of the log."""

    metadata: _Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def voided(self) -> int:
        return read_void_mark(self.metadata.annotations.get(VOID_MARK, ""))

    def awaits_admission_on(self, node: str) -> bool:
        return self.spec.node_name == node and lacks_verdict(self.status.phase, self.status.start_time)


class PodRef(NamedTuple):
    namespace: str
    name: str
    uid: str

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"


class KubeEvent(NamedTuple):
    """A Kubernetes Event."""

    kind: str
    namespace: str
    name: str
    uid: str
    reason: str
    message: str
    warning: bool = False
    api_version: str = "v1"

    @property
    def stored_in(self) -> str:
        return self.namespace or "default"


_decode = msgspec.json.Decoder(LiveObject).decode


class Cluster:
    def __init__(self, api: Api) -> None:
        self.api = CheckedApi(api)

    async def read_pod(self, pod: PodRef) -> LiveObject | None:
        """None if it is gone. With an empty uid, any pod of that name counts."""
        live = await self._read(pod.path)
        return live if live and pod.uid in ("", live.metadata.uid) else None

    async def read_node(self, name: str) -> LiveObject | None:
        return await self._read(f"/api/v1/nodes/{name}")

    async def bind(self, pod: PodRef, version: str, node: str, annotations: dict[str, str]) -> None:
        """The API server checks uid and version, and copies the annotations to the pod in the same write."""
        metadata = {"name": pod.name, "uid": pod.uid, "resourceVersion": version, "annotations": annotations}
        target = {"apiVersion": "v1", "kind": "Node", "name": node}
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}
        await self.api.post(f"{pod.path}/binding", binding)

    async def try_binding(self, pod: PodRef, node: str) -> None:
        """A dry run, which passes through admission like the real thing."""
        binding = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"kind": "Node", "name": node}}
        await self.api.post(f"{pod.path}/binding?dryRun=All", binding)

    async def mark_void(self, pod: PodRef, version: str, mark: int, subresource: str = "") -> LiveObject:
        metadata = {"uid": pod.uid, "resourceVersion": version, "annotations": {VOID_MARK: str(mark)}}
        return _decode(await self.api.patch(pod.path + subresource, {"metadata": metadata}))

    async def label(self, pod: PodRef, version: str, labels: dict[str, str]) -> LiveObject:
        metadata = {"uid": pod.uid, "resourceVersion": version, "labels": labels}
        return _decode(await self.api.patch(pod.path, {"metadata": metadata}))

    async def annotate(self, pod: PodRef, version: str, annotations: Mapping[str, str | None]) -> None:
        """Through the status, which policies on pods seldom cover. An empty version stands for any."""
        metadata = {"uid": pod.uid, "annotations": annotations} | (
            {"resourceVersion": version} if version else {}
        )
        await self.api.patch(f"{pod.path}/status", {"metadata": metadata})

    async def set_unscheduled(
        self, pod: PodRef, version: str, reason: str, message: str, now_ms: int
    ) -> LiveObject:
        condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
        status = {"conditions": [condition | {"lastTransitionTime": timestamp(now_ms)}]}
        patch = {"metadata": {"uid": pod.uid, "resourceVersion": version}, "status": status}
        return _decode(await self.api.patch(f"{pod.path}/status", patch, Patch.STRATEGIC))

    async def nominate(self, pod: PodRef, version: str, node: str) -> LiveObject:
        metadata = {"uid": pod.uid, "resourceVersion": version}
        patch = {"metadata": metadata, "status": {"nominatedNodeName": node or None}}
        return _decode(await self.api.patch(f"{pod.path}/status", patch))

    async def evict(self, pod: PodRef, dry_run: bool = False) -> None:
        options = {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if dry_run else []}
        metadata = {"name": pod.name, "namespace": pod.namespace}
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": metadata,
            "deleteOptions": options,
        }
        await self.api.post(f"{pod.path}/eviction", eviction)

    async def set_status(self, path: str, status: Mapping[str, object]) -> None:
        await self.api.patch(path, {"status": status})

    async def create_if_absent(self, path: str, manifest: Mapping[str, Any]) -> None:
        """Looks first, so that an account which may not create it hears no refusal when it exists."""
        if await self._read(f"{path}/{manifest['metadata']['name']}") is None:
            try:
                await self.api.post(path, manifest)
            except ApiError as error:
                if error.reason != "AlreadyExists":
                    raise

    async def set_deletion_cost(self, pod: PodRef, version: str, cost: int) -> None:
        annotations = dict.fromkeys((DELETION_COST, WRITTEN_COST), str(cost) if cost else None)
        metadata = {"uid": pod.uid, "resourceVersion": version, "annotations": annotations}
        await self.api.patch(pod.path, {"metadata": metadata})

    async def read_claim(self, claim: str) -> LiveObject | None:
        return await self._read(_claim_path(claim))

    async def read_volume(self, name: str) -> LiveObject | None:
        return await self._read(f"/api/v1/persistentvolumes/{name}")

    async def select_node(self, claim: str, version: str, node: str) -> None:
        metadata = {"resourceVersion": version, "annotations": {SELECTED_NODE: node}}
        await self.api.patch(_claim_path(claim), {"metadata": metadata})

    async def reserve_volume(self, volume: str, version: str, claim: str, claim_uid: str) -> None:
        """The volume controller completes the binding. The annotation lets it undo one that it cannot."""
        namespace, name = claim.split("/")
        reference = {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "namespace": namespace,
            "name": name,
        }
        patch = {
            "metadata": {"resourceVersion": version, "annotations": {_BOUND_BY_CONTROLLER: "yes"}},
            "spec": {"claimRef": reference | {"uid": claim_uid}},
        }
        await self.api.patch(f"/api/v1/persistentvolumes/{volume}", patch)

    async def swap_node_annotation(self, node: str, key: str, old: str | None, new: str | None) -> bool:
        """Compare and set, in one request. None stands for no annotation."""
        path = "/metadata/annotations/" + key.replace("~", "~0").replace("/", "~1")
        change = {"op": "remove", "path": path} if new is None else {"op": "add", "path": path, "value": new}
        try:
            await self.api.patch(
                f"/api/v1/nodes/{node}", [{"op": "test", "path": path, "value": old}, change], Patch.JSON
            )
        except ApiError as error:
            if not (error.is_status and error.status in (404, 409, 422)):
                raise
            # A failed test is a 422, and so may a denial be. Only a write without the test tells them apart.
            return await self._swap_under_version(node, key, old, new)
        return True

    async def _swap_under_version(self, node: str, key: str, old: str | None, new: str | None) -> bool:
        live = await self.read_node(node)
        if live is None or live.metadata.annotations.get(key) != old:
            return False
        metadata = {"resourceVersion": live.metadata.resource_version, "annotations": {key: new}}
        try:
            await self.api.patch(f"/api/v1/nodes/{node}", {"metadata": metadata})
        except ApiError as error:
            if error.is_gone or (error.is_status and (error.status, error.reason) == (409, "Conflict")):
                return False
            raise
        return True

    async def post_event(self, kube_event: KubeEvent, now_ms: int) -> None:
        involved = {
            "apiVersion": kube_event.api_version,
            "kind": kube_event.kind,
            "name": kube_event.name,
            "uid": kube_event.uid,
        }
        event = {
            "metadata": {"generateName": f"{kube_event.name[:200].rstrip('.-')}-"},
            "involvedObject": involved | {"namespace": kube_event.namespace},
            "type": "Warning" if kube_event.warning else "Normal",
            "reason": kube_event.reason,
            "message": kube_event.message,
            "source": {"component": "berth"},
            "reportingComponent": "berth",
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), timestamp(now_ms)),
            "count": 1,
        }
        await self.api.post(f"/api/v1/namespaces/{kube_event.stored_in}/events", event)

    async def _read(self, path: str) -> LiveObject | None:
        return await self.api.read(path, LiveObject)


def _claim_path(claim: str) -> str:
    namespace, name = claim.split("/")
    return f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}"
