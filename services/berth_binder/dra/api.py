"""The binder's requests about ResourceClaims, one call each."""

from collections.abc import Mapping
from typing import Any

import msgspec

from berth_binder.api.checked_api import CheckedApi
from berth_binder.api.cluster import LiveObject, PodRef
from berth_kube.client import Patch
from berth_model.api.dra import CLAIM_FINALIZER

RESOURCE_API = "/apis/resource.k8s.io/v1"
# Its value means nothing. It is written to change the claim's version.
FENCE = "berth.dev/fence"

Json = dict[str, Any]


class _Part(msgspec.Struct, rename="camel", frozen=True):
    pass


class _Metadata(_Part, frozen=True):
    namespace: str
    name: str
    uid: str
    resource_version: str
    deletion_timestamp: str | None = None
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Json, ...] = ()


class Request(_Part, frozen=True):
    """A request, its `exactly`, or one of its `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    tolerations: tuple[Json, ...] = ()
    exactly: "Request | None" = None
    first_available: "tuple[Request, ...]" = ()


class _Devices(_Part, frozen=True):
    requests: tuple[Request, ...] | None = None  # The API server gives null for none.
    config: tuple[Json, ...] = ()


class _Spec(_Part, frozen=True):
    devices: _Devices = _Devices()


class _Result(_Part, frozen=True):
    request: str
    driver: str
    pool: str
    device: str
    share_id: str = msgspec.field(default="", name="shareID")
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class _Results(_Part, frozen=True):
    results: tuple[_Result, ...] = ()


class _Allocation(_Part, frozen=True):
    devices: _Results = _Results()


class _Condition(_Part, frozen=True):
    type: str
    status: str


class _DeviceStatus(_Part, frozen=True):
    driver: str
    pool: str
    device: str
    share_id: str = msgspec.field(default="", name="shareID")
    conditions: tuple[_Condition, ...] | None = None


class _Status(_Part, frozen=True):
    allocation: _Allocation | None = None
    reserved_for: tuple[Json, ...] = ()
    devices: tuple[_DeviceStatus, ...] = ()


class LiveClaim(_Part, frozen=True):
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def path(self) -> str:
        return claim_path(self.metadata.namespace, self.metadata.name)

    @property
    def is_protected(self) -> bool:
        """Whoever removes its last consumer is to clear its allocation."""
        return CLAIM_FINALIZER in self.metadata.finalizers

    @property
    def controller(self) -> str:
        return next((each["uid"] for each in self.metadata.owner_references if each.get("controller")), "")

    @property
    def consumers(self) -> set[str]:
        return {each["uid"] for each in self.status.reserved_for}


class _Resources(_Part, frozen=True):
    limits: dict[str, str] = {}  # An extended resource always has one, equal to its request.


class _Container(_Part, frozen=True):
    name: str
    resources: _Resources = _Resources()
    restart_policy: str = ""


class _PodSpec(_Part, frozen=True):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()
    node_name: str = ""


class _PodStatus(_Part, frozen=True):
    phase: str = ""
    extended_resource_claim_status: Json | None = None


class LivePod(_Part, frozen=True):
    metadata: _Metadata
    spec: _PodSpec
    status: _PodStatus = _PodStatus()


class _ClassSpec(_Part, frozen=True):
    config: tuple[Json, ...] = ()


class _Class(_Part, frozen=True):
    spec: _ClassSpec = _ClassSpec()


def claim_path(namespace: str, name: str = "") -> str:
    return f"{RESOURCE_API}/namespaces/{namespace}/resourceclaims/{name}".removesuffix("/")


_decode = msgspec.json.Decoder(LiveClaim).decode


class ClaimApi:
    """A write that is given a live object lands only on that very version of it."""

    def __init__(self, api: CheckedApi) -> None:
        self._api = api

    async def read(self, path: str) -> LiveClaim | None:
        return await self._api.read(path, LiveClaim)

    async def class_config(self, name: str) -> tuple[Json, ...] | None:
        live = await self._api.read(f"{RESOURCE_API}/deviceclasses/{name}", _Class)
        return live.spec.config if live else None

    async def create(self, namespace: str, manifest: Json) -> LiveClaim:
        return _decode(await self._api.post(claim_path(namespace), manifest))

    async def delete(self, claim: LiveClaim) -> None:
        await self._api.delete(claim.path, {"preconditions": {"uid": claim.metadata.uid}})

    async def protect(self, path: str, version: str) -> LiveClaim:
        metadata = {"resourceVersion": version, "finalizers": [CLAIM_FINALIZER]}
        return _decode(await self._api.patch(path, {"metadata": metadata}, Patch.STRATEGIC))

    async def unprotect(self, claim: LiveClaim) -> LiveClaim:
        others = [each for each in claim.metadata.finalizers if each != CLAIM_FINALIZER]
        metadata = {"resourceVersion": claim.metadata.resource_version, "finalizers": others}
        return _decode(await self._api.patch(claim.path, {"metadata": metadata}))

    async def fence(self, path: str, mark: str, version: str = "") -> LiveClaim:
        """Fails every write that is under way. An empty version stands for any."""
        metadata = {"annotations": {FENCE: mark}} | ({"resourceVersion": version} if version else {})
        return _decode(await self._api.patch(path, {"metadata": metadata}))

    async def set_status(self, claim: LiveClaim, status: Mapping[str, object]) -> LiveClaim:
        patch = {"metadata": {"resourceVersion": claim.metadata.resource_version}, "status": status}
        return _decode(await self._api.patch(f"{claim.path}/status", patch))

    async def read_pod(self, pod: PodRef) -> LivePod | None:
        live = await self._api.read(pod.path, LivePod)
        return live if live and live.metadata.uid == pod.uid else None

    async def set_extended_claim(self, pod: LivePod, status: Json | None) -> LiveObject | None:
        """Returns the pod as written, or None if it had that status."""
        if pod.status.extended_resource_claim_status == status:
            return None
        it = pod.metadata
        patch = {
            "metadata": {"resourceVersion": it.resource_version},
            "status": {"extendedResourceClaimStatus": status},
        }
        written = await self._api.patch(f"{PodRef(it.namespace, it.name, it.uid).path}/status", patch)
        return msgspec.json.decode(written, type=LiveObject)
