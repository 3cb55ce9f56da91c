"""What a pod can ask for that Berth does not honour. It is reported, never ignored."""

from collections.abc import Iterator

from berth_watcher.manifests import PodManifest

# Ascend's layouts for hardware that Berth does not know.
_LAYOUT_KEYS = ("ra-block", "huawei.com/affinity-config")


def unsupported_requirements(pod: PodManifest) -> Iterator[str]:
    """Binding without these could break the pod, so it waits."""
    spec, metadata = pod.spec, pod.metadata
    for volume in spec.volumes:
        if volume.is_inline_disk:
            yield f"the disk {volume.name}, which is named in the pod (use a PersistentVolumeClaim)"
    if spec.resource_claims:
        yield "spec.resourceClaims (Berth does not allocate DRA claims)"
    if spec.scheduling_group is not None:
        yield "spec.schedulingGroup"
    for key in _LAYOUT_KEYS:
        if metadata.annotations.get(key, "").strip() or metadata.labels.get(key):
            yield key
