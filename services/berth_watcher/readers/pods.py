"""Turns a pod into its fact. Whatever is wrong with it becomes that pod's own obstacle or warning."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from berth_devices.hami.selection import read_policy
from berth_model.api.ascend import NPU
from berth_model.api.config import Config
from berth_model.api.devices import DeviceRequest, Stage
from berth_model.api.objects import VOID_MARK, Phase, Pod, PodStatus, Shape, lacks_verdict, read_void_mark
from berth_model.api.queues import Membership
from berth_model.api.reasons import Reason, Refusal
from berth_model.devices.family import NODE_POLICY, ContainerView, PodView
from berth_model.devices.index import index_of
from berth_model.devices.limits import beyond_limits
from berth_model.devices.lint import lint_devices
from berth_model.devices.names import unsupported_devices
from berth_model.errors import BadInput
from berth_model.framework.registry import Registry
from berth_model.queues.queue_gate import AT_QUEUE_GATE, QUEUE_GATE
from berth_model.state.faults.policy import lint as lint_recovery
from berth_model.state.rules.scaling import read_deletion_cost
from berth_model.text import advise, printable, quoted, some_of
from berth_watcher.readers.dra_claims import read_claim_refs
from berth_watcher.readers.groups import read_link, read_membership
from berth_watcher.readers.list_limits import exceeded_limits, without_own_rules
from berth_watcher.readers.manifests import Container, PodManifest
from berth_watcher.readers.moves import lint_movable
from berth_watcher.readers.node_features import may_restart_all
from berth_watcher.readers.numa import read_numa_request
from berth_watcher.readers.pod_rules import read_claims, read_node_rules, read_peers, read_ports
from berth_watcher.readers.recovery import with_failure
from berth_watcher.readers.requests import pod_request
from berth_watcher.readers.scaling import read_controller
from berth_watcher.readers.support import unknown_requirements, unsupported_requirements
from berth_watcher.readers.topology import lint_marks, read_post

_PHASES = {phase.value: phase for phase in Phase}


def read_pod(manifest: PodManifest, config: Config, registry: Registry) -> Pod:
    metadata, spec = manifest.metadata, manifest.spec
    ours = spec.scheduler_name in config.scheduler_names
    view = pod_view(manifest)
    virtual = index_of(registry.families, config).virtual_resources
    resources, problems = pod_request(manifest, virtual)
    requests = _read_devices(view, config, registry, problems, bound=bool(spec.node_name))
    devices = requests[0] if requests else None
    unsupported = unsupported_devices(registry.families, view, config)
    node_policy = _read_node_policy(view, registry, problems)
    warnings = lint_devices(registry.families, view, config)
    if (
        devices
        and not (devices.count_only or spec.node_name)
        and spec.scheduler_name == "default-scheduler"
        and not ours
    ):
        warnings.append(
            f"default-scheduler cannot place shared devices; set schedulerName: {config.scheduler_names[0]}."
        )
    has_npus = devices is not None and devices.family == NPU
    if ours:
        warnings += lint_movable(metadata)
        warnings += lint_marks(metadata, has_npus, devices is not None and not has_npus)
    member = (
        read_membership(manifest, problems, has_npus)
        if ours
        else Membership(foreign_group=read_link(manifest))
    )
    warnings += lint_recovery(member.recovery) if member.recovery else ()
    numa = read_numa_request(manifest, virtual, problems, warnings)
    status = read_status(manifest, config, registry, requests, warnings)
    shape = Shape(
        resources,
        devices,
        read_node_rules(spec, config.ignored_pod_fields) if ours else None,
        node_policy,
        peers=read_peers(manifest, ours),
        ports=read_ports(spec),
        claims=read_claims(manifest),
        numa=numa,
        card_policy=_read_card_policy(view, problems)
        if ours and spec.resource_claims and not devices
        else "",
    )
    if ours and (exceeded := list(exceeded_limits(shape))):
        shape, unsupported = without_own_rules(shape, bool(spec.node_name)), unsupported + exceeded
    obstacle = None
    if ours:
        obstacle = _find_obstacle(manifest, problems, unsupported)
        obstacle = obstacle or unknown_requirements(spec, config.ignored_pod_fields)
    return Pod(
        uid=metadata.uid,
        namespace=metadata.namespace,
        name=metadata.name,
        shape=shape,
        status=status,
        version=metadata.resource_version,
        labels=metadata.labels,
        created_ms=metadata.created_ms,
        priority=spec.priority,
        member=member,
        other_scheduler="" if ours else printable(spec.scheduler_name, 253),
        obstacle=None if spec.node_name else obstacle,
        is_unsupported=bool(spec.node_name and obstacle),
        warnings=tuple(warnings),
        voided=read_void_mark(metadata.annotations.get(VOID_MARK, "")),
        controller=read_controller(metadata) if ours else "",
        deletion_cost=read_deletion_cost(metadata.annotations) if ours else 0,
        other_devices=tuple(requests[1:]),
        resource_claims=read_claim_refs(manifest),
        extended_claim=manifest.status.extended_claim,
    )


def pod_view(manifest: PodManifest) -> PodView:
    def view(container: Container, stage: Stage) -> ContainerView:
        return ContainerView(container.name, stage, container.resources.requests | container.resources.limits)

    spec = manifest.spec
    init = [
        view(c, Stage.SIDECAR if c.restart_policy == "Always" else Stage.INIT) for c in spec.init_containers
    ]
    containers = init + [view(c, Stage.APP) for c in spec.containers]
    return PodView(manifest.metadata.annotations, containers, manifest.metadata.namespace)


def _read_devices(
    view: PodView, config: Config, registry: Registry, problems: list[str], bound: bool
) -> list[DeviceRequest]:
    requests = []
    for family in index_of(registry.families, config).of_pod(view):
        try:
            request = family.read_request(view, config)
        except BadInput as error:
            problems.append(str(error))
            request = family.guess_request(view, config)
            if bound:
                # A mistyped annotation leaves its sizes known, and it is charged no less than these.
                with suppress(BadInput):
                    request = family.read_request(view._replace(annotations={}), config)
        if request:
            requests.append(request)
            problems += beyond_limits(request)
    if len(requests) < 2:
        return requests
    first, *others = sorted(requests, key=lambda request: request.ordinary)
    if not others[0].ordinary:
        problems.append(f"it asks for both {first.family} and {others[0].family} devices; use one kind")
    return [replace(first, beside=tuple(it.family for it in others if it.ordinary)), *others]


def _read_node_policy(view: PodView, registry: Registry, problems: list[str]) -> str | None:
    written = view.annotations.get(NODE_POLICY, "").strip()
    if written and written not in registry.policies:
        problems.append(
            f"annotation {NODE_POLICY}: {quoted(written)} is unknown; {advise(written, list(registry.policies))}"
        )
    return written if written in registry.policies else None


def _read_card_policy(view: PodView, problems: list[str]) -> str:
    try:
        return ",".join(read_policy(view.annotations))
    except BadInput as error:
        problems.append(str(error))
        return ""


def read_status(
    manifest: PodManifest,
    config: Config,
    registry: Registry,
    requests: Sequence[DeviceRequest],
    warnings: list[str],
) -> PodStatus:
    node, phase = manifest.spec.node_name, _PHASES.get(manifest.status.phase, Phase.RUNNING)
    status = PodStatus(node, phase, deleting=manifest.metadata.deletion_timestamp is not None)
    if manifest.spec.scheduler_name in config.scheduler_names:
        status = with_failure(status, manifest.status)
    if manifest.status.nominated_node_name and not node:
        status = replace(status, nominated=printable(manifest.status.nominated_node_name, 253))
    if node and manifest.spec.active_deadline_seconds and manifest.status.start_time:
        with suppress(ValueError):  # Only a file can have another form.
            started = int(datetime.fromisoformat(manifest.status.start_time).timestamp())
            status = replace(
                status, deadline_ms=(started + min(manifest.spec.active_deadline_seconds, 2**32)) * 1000
            )
    awaits = bool(node and requests) and lacks_verdict(phase, manifest.status.start_time)
    if stray_entry_on := _find_stray_entry(manifest, config, registry, node if awaits else ""):
        status = replace(status, stray_entry_on=stray_entry_on)
    if requests and not node:
        is_handover_key = registry.families[requests[0].family].is_handover_key
        if any(is_handover_key(key, config) for key in manifest.metadata.annotations):
            status = replace(status, has_old_record=True)
    # No plugin is called for a pod that asks for no device, whatever annotations it was copied with.
    if not (node and requests):
        return status
    view = pod_view(manifest)
    for request in requests:
        try:
            status = replace(
                status, grants=status.grants + registry.families[request.family].read_grants(view, config)
            )
        except BadInput as error:
            warnings.append(f"Its devices are unknown: {error}.")
    frees_cards = (
        any(it.stage is Stage.INIT for it in status.grants)
        and all(registry.families[it.family].frees_after_init for it in requests)
        and not may_restart_all(manifest.spec)
    )
    return replace(
        status,
        awaits_devices=awaits,
        init_done=frees_cards and manifest.status.has("Initialized", "True"),
        post=read_post(manifest.metadata) if any(it.family == NPU for it in requests) else None,
    )


def _find_stray_entry(manifest: PodManifest, config: Config, registry: Registry, awaited_on: str) -> str:
    annotations = manifest.metadata.annotations
    for family in index_of(registry.families, config).having(annotations) if annotations else ():
        entry = family.find_entry(annotations, manifest.spec.node_name, manifest.status.phase)
        if entry and entry.node != awaited_on:
            return printable(entry.node, 253)
    return ""


def _find_obstacle(manifest: PodManifest, problems: list[str], unsupported: list[str]) -> Refusal | None:
    if gates := [gate.name for gate in manifest.spec.scheduling_gates]:
        if gates == [QUEUE_GATE] and manifest.metadata.annotations.get(QUEUE_GATE) == "true":
            return AT_QUEUE_GATE
        return Refusal(Reason.GATED, f"It has scheduling gates: {some_of(gates)}.")
    if problems:
        return Refusal(Reason.INVALID, f"The pod is invalid: {some_of(problems)}.")
    if needs := list(dict.fromkeys((*unsupported_requirements(manifest), *unsupported))):
        return Refusal(
            Reason.UNSUPPORTED, f"Berth does not support what this pod needs: {some_of(needs, 10)}."
        )
    return None
