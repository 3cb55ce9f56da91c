"""The fields of Kubernetes objects that Berth reads. Commands, secrets and all else are never decoded."""

from datetime import datetime

import msgspec

from berth_model.selectors import Requirement, Taint, Toleration

Quantities = dict[str, str]


class Manifest(msgspec.Struct, frozen=True, rename="camel", gc=False):
    pass


class Metadata(Manifest, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}

    @property
    def created_ms(self) -> int:
        return int(self.creation_timestamp.timestamp()) * 1000 if self.creation_timestamp else 0


class Named(Manifest, frozen=True):
    name: str = ""


class ResourceRequirements(Manifest, frozen=True):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(Manifest, frozen=True):
    host_port: int = 0


class Container(Manifest, frozen=True):
    name: str = ""
    resources: ResourceRequirements = ResourceRequirements()
    restart_policy: str = ""
    ports: tuple[Port, ...] = ()


class NodeSelectorTerm(Manifest, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Manifest, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class NodeAffinity(Manifest, frozen=True):
    required: NodeSelector | None = msgspec.field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[Manifest, ...] = msgspec.field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class PodAffinity(Manifest, frozen=True):
    required: tuple[Manifest, ...] = msgspec.field(
        default=(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[Manifest, ...] = msgspec.field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Manifest, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Manifest, frozen=True):
    when_unsatisfiable: str = "DoNotSchedule"


class Volume(Manifest, frozen=True):
    name: str = ""
    persistent_volume_claim: Manifest | None = None
    ephemeral: Manifest | None = None


class PodSpec(Manifest, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements = ResourceRequirements()
    overhead: Quantities = {}
    scheduler_name: str = "default-scheduler"
    scheduling_gates: tuple[Named, ...] = ()
    priority: int = 0
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[Named, ...] = ()
    scheduling_group: Manifest | None = None


class Condition(Manifest, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""


class ContainerStatus(Manifest, frozen=True):
    name: str = ""
    resources: ResourceRequirements = ResourceRequirements()
    allocated_resources: Quantities = {}


class PodStatusManifest(Manifest, frozen=True):
    phase: str = "Pending"
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()

    def has(self, condition: str, status: str) -> bool:
        return any(each.type == condition and each.status == status for each in self.conditions)


class PodManifest(Manifest, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()
    status: PodStatusManifest = PodStatusManifest()


class NodeSpec(Manifest, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class NodeStatus(Manifest, frozen=True):
    allocatable: Quantities = {}


class NodeManifest(Manifest, frozen=True):
    metadata: Metadata = Metadata()
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()
