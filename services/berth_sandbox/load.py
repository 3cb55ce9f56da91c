"""Puts a workload through the API server, waits until it is scheduled, and audits the result."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from berth_kube.client import Api, ApiError
from berth_kube.watch import Change, Listing, Undecodable, follow
from berth_model.errors import BadInput, BerthError
from berth_sandbox import rules
from berth_sandbox.audit.examine import AuditReport, audit
from berth_sandbox.audit.finding import FindingKind
from berth_sandbox.fleet import MODEL_LABEL, NodeSpec, create_nodes, for_each
from berth_sandbox.objects import PODS, KubePod, pods_path
from berth_sandbox.workload import VOLCANO, group_manifest, pod_manifest

QUIET_SECONDS = 1.0
# How long a scheduler may lie still before a pod that fits, or a lock, is held against it.
TIMEOUT_SECONDS = 10.0
STALL_SECONDS = 120.0
POLL_SECONDS = 0.1


class Stalled(BerthError):
    """Pods are neither started nor refused."""


@dataclass
class LoadProgress:
    nodes_created: int = 0
    pods_created: int = 0
    pods_settled: int = 0


@dataclass(frozen=True)
class LoadResult:
    report: AuditReport
    seconds: float
    """From the first request to the last change of a pod's state."""


def share_manifest(
    name: str, cpu_milli: int, memory_mib: int, gpus: int, gpu_milli: int, models: Sequence[str]
) -> dict[str, Any]:
    """A pod that wants thousandths of a card. HAMi counts in percent, so they are rounded up to that."""
    percent = -(-gpu_milli // 10) if gpus else None
    manifest = pod_manifest(
        name,
        cpu=f"{cpu_milli}m",
        memory=f"{memory_mib}Mi",
        gpus=gpus,
        gpumem_percentage=percent,
        gpucores=percent,
    )
    if models:
        term = {"matchExpressions": [{"key": MODEL_LABEL, "operator": "In", "values": list(models)}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        manifest["spec"]["affinity"] = {"nodeAffinity": required}
    return manifest


def gang_manifests(pod: dict[str, Any], replicas: int) -> list[dict[str, Any]]:
    """A PodGroup with the pod's name, and its pods `NAME-0` and so on."""
    metadata = pod["metadata"]
    name, link = metadata["name"], {"scheduling.k8s.io/group-name": metadata["name"]}
    pods = (
        pod | {"metadata": metadata | {"name": f"{name}-{index}", "annotations": link}}
        for index in range(replicas)
    )
    return [group_manifest(name, metadata["namespace"], minMember=replicas), *pods]


async def load(
    api: Api,
    nodes: Sequence[NodeSpec],
    manifests: Sequence[dict[str, Any]],
    on_progress: Callable[[LoadProgress], None] = lambda _: None,
) -> LoadResult:
    """Of pods and PodGroups. What exists already is kept, so a second run resumes the first."""
    started = time.monotonic()
    pods, groups = ([it for it in manifests if it["kind"] == kind] for kind in ("Pod", "PodGroup"))
    keys = Counter(msgspec.convert(manifest, KubePod).key for manifest in pods)
    if twice := [key for key, count in keys.items() if count > 1]:
        raise BadInput(f"two pods would be named {twice[0]}; rename one")
    tracker = _Tracker(list(keys), on_progress)
    await create_nodes(api, nodes, tracker.node_created)
    await for_each(groups, lambda group: _create_group(api, group))

    async def create(manifest: dict[str, Any]) -> None:
        await _create_pod(api, manifest)
        tracker.pod_created()

    following = asyncio.create_task(tracker.follow(api))
    try:
        await for_each(pods, create)
        await tracker.settle(QUIET_SECONDS)
        report = await audit(api)
        if any(
            finding.kind in (FindingKind.WOULD_FIT, FindingKind.LEFTOVER_LOCK) for finding in report.findings
        ):
            await tracker.settle(TIMEOUT_SECONDS)
            report = await audit(api)
    finally:
        following.cancel()
        await asyncio.wait([following])
    return LoadResult(report, round(tracker.changed_at - started, 1))


async def _create_group(api: Api, manifest: dict[str, Any]) -> None:
    namespace, name = (manifest["metadata"][key] for key in ("namespace", "name"))
    path = f"/apis/{VOLCANO}/namespaces/{namespace}/podgroups"
    try:
        await api.post(path, manifest)
    except ApiError as error:
        if error.status != 409:
            raise
        existing = msgspec.json.decode(await api.get(f"{path}/{name}"))
        if existing["spec"].get("minMember") != manifest["spec"]["minMember"]:
            raise BadInput(
                f"a different PodGroup named {namespace}/{name} exists; delete it or use a new sandbox"
            ) from None


async def _create_pod(api: Api, manifest: dict[str, Any]) -> None:
    try:
        await api.post(pods_path(manifest["metadata"]["namespace"]), manifest)
    except ApiError as error:
        if error.status != 409:
            raise
        pod = msgspec.convert(manifest, KubePod)
        existing = msgspec.json.decode(await api.get(pod.path), type=KubePod)
        if (
            rules.pod_requests(existing) != rules.pod_requests(pod)
            or existing.spec.affinity != pod.spec.affinity
        ):
            raise BadInput(
                f"a different pod named {pod.key} exists; delete it or use a new sandbox"
            ) from None


class _Tracker:
    def __init__(self, keys: list[str], on_progress: Callable[[LoadProgress], None]) -> None:
        self.changed_at = time.monotonic()
        self._states = dict.fromkeys(keys, "undecided")
        self._unsettled = set(keys)
        self._progress = LoadProgress()
        self._on_progress = on_progress

    def node_created(self) -> None:
        self._progress.nodes_created += 1
        self._changed()

    def pod_created(self) -> None:
        self._progress.pods_created += 1
        self._changed()

    async def follow(self, api: Api) -> None:
        async for update in follow(api, PODS, KubePod):
            if isinstance(update, Listing):
                changes = [Change(item, deleted=False) for item in update.items]
                listed = {item.key for item in update.items if not isinstance(item, Undecodable)}
                for key in self._states.keys() - listed:
                    if self._states[key] != "undecided":
                        self._record(key, "deleted")
            else:
                changes = update.items
            for change in changes:
                if not isinstance(change.item, Undecodable):
                    self._record(change.item.key, "deleted" if change.deleted else _state(change.item))

    async def settle(self, quiet_seconds: float) -> None:
        while (idle := time.monotonic() - self.changed_at) < quiet_seconds or self._unsettled:
            if idle > STALL_SECONDS:
                counts = Counter(self._states[key] for key in self._unsettled)
                raise Stalled(
                    f"nothing has moved for {STALL_SECONDS:.0f} s, with {counts['undecided']} pods undecided "
                    f"and {counts['bound']} bound but not started, such as {min(self._unsettled)}; "
                    "see `berth status` and the logs in the state folder"
                )
            await asyncio.sleep(POLL_SECONDS)

    def _record(self, key: str, state: str) -> None:
        if self._states.get(key, state) == state:
            return
        self._states[key] = state
        if state in ("undecided", "bound"):
            self._unsettled.add(key)
        else:
            self._unsettled.discard(key)
        self._progress.pods_settled = len(self._states) - len(self._unsettled)
        self._changed()

    def _changed(self) -> None:
        self.changed_at = time.monotonic()
        self._on_progress(self._progress)


def _state(pod: KubePod) -> str:
    if pod.status.phase != "Pending":
        return pod.status.phase
    if pod.spec.node_name:
        return "bound"
    refused = any(c.type == "PodScheduled" and c.status == "False" for c in pod.status.conditions)
    return "refused" if refused else "undecided"
