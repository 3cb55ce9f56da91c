"""What is recorded of a pod whose reader raised an exception. It must show why it waits, or be charged if it runs."""

from contextlib import suppress

from msgspec.structs import replace

from berth_model.api.config import Config
from berth_model.api.devices import DeviceRequest
from berth_model.api.objects import VOID_MARK, Phase, Pod, Shape, lacks_verdict, read_void_mark
from berth_model.api.quantity import PODS
from berth_model.devices.index import index_of
from berth_model.framework.registry import Registry
from berth_model.state.queues.set_aside import refusal_for
from berth_model.text import printable
from berth_watcher.readers.manifests import PodManifest
from berth_watcher.readers.pods import pod_view
from berth_watcher.readers.requests import pod_request

_PHASES = {phase.value: phase for phase in Phase}


def salvage_pod(
    manifest: PodManifest, known: Pod | None, why: str, config: Config, registry: Registry
) -> Pod:
    """Its last fact stands, so that its gang stays whole. Only where it is and whether it runs are read anew."""
    metadata, node = manifest.metadata, manifest.spec.node_name
    pod, phase = (
        known or _guess(manifest, config, registry),
        _PHASES.get(manifest.status.phase, Phase.RUNNING),
    )
    status = replace(
        pod.status,
        node=node,
        phase=phase,
        deleting=metadata.deletion_timestamp is not None,
        awaits_devices=bool(node and pod.shape.devices) and lacks_verdict(phase, manifest.status.start_time),
    )
    return replace(
        pod,
        status=status,
        version=metadata.resource_version,
        voided=read_void_mark(metadata.annotations.get(VOID_MARK, "")),
        obstacle=None if node or pod.other_scheduler else refusal_for(why),
    )


def _guess(manifest: PodManifest, config: Config, registry: Registry) -> Pod:
    """Each part is read alone, since any may be the one that raised. With no grants, every device is charged."""
    metadata, spec = manifest.metadata, manifest.spec
    resources = {PODS: 1}
    with suppress(Exception):
        resources = pod_request(manifest, index_of(registry.families, config).virtual_resources)[0]
    requests: list[DeviceRequest] = []
    named = (it.resources.requests | it.resources.limits for it in (*spec.init_containers, *spec.containers))
    for family in index_of(registry.families, config).having(*named):
        for read in (family.read_request, family.guess_request):
            with suppress(Exception):
                requests += filter(None, [read(pod_view(manifest)._replace(annotations={}), config)])
                break
    return Pod(
        metadata.uid,
        metadata.namespace,
        metadata.name,
        Shape(resources, requests[0] if requests else None),
        labels=metadata.labels,
        created_ms=metadata.created_ms,
        priority=spec.priority,
        other_scheduler=""
        if spec.scheduler_name in config.scheduler_names
        else printable(spec.scheduler_name, 253),
        other_devices=tuple(requests[1:]),
    )
