"""What a pod can ask for that Berth does not honour. It is reported, never ignored."""

from collections.abc import Iterator

from berth_watcher.manifests import PodManifest

_GROUP_KEYS = (
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "scheduling.volcano.sh/queue-name",
    "scheduling.x-k8s.io/pod-group",
    "huawei.com/schedule_minAvailable",
)
_TOPOLOGY_KEYS = (
    "volcano.sh/numa-topology-policy",
    "volcano.sh/network-topology-mode",
    "volcano.sh/network-topology-highest-tier",
)


def unsupported_requirements(pod: PodManifest) -> Iterator[str]:
    """Binding without these could break the pod, so it waits."""
    spec, metadata = pod.spec, pod.metadata
    containers = spec.init_containers + spec.containers
    if spec.affinity.pod_affinity.required or spec.affinity.pod_anti_affinity.required:
        yield "required pod affinity or anti-affinity"
    if any(each.when_unsatisfiable == "DoNotSchedule" for each in spec.topology_spread_constraints):
        yield "spec.topologySpreadConstraints with DoNotSchedule"
    if any(port.host_port for container in containers for port in container.ports):
        yield "hostPort"
    for volume in spec.volumes:
        if volume.persistent_volume_claim is not None or volume.ephemeral is not None:
            yield f"the volume claim {volume.name}"
    if spec.resource_claims:
        yield "spec.resourceClaims (dynamic resource allocation)"
    if spec.scheduling_group is not None:
        yield "spec.schedulingGroup"
    for key in _GROUP_KEYS + _TOPOLOGY_KEYS:
        if metadata.annotations.get(key, "").strip() or metadata.labels.get(key):
            yield key


def unsupported_preferences(pod: PodManifest) -> Iterator[str]:
    """The pod is placed without these, and gets a warning."""
    affinity = pod.spec.affinity
    if affinity.node_affinity.preferred:
        yield "preferred node affinity"
    if affinity.pod_affinity.preferred or affinity.pod_anti_affinity.preferred:
        yield "preferred pod affinity or anti-affinity"
    if any(each.when_unsatisfiable != "DoNotSchedule" for each in pod.spec.topology_spread_constraints):
        yield "spec.topologySpreadConstraints with ScheduleAnyway"
