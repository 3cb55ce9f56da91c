"""The parts of Pods and Nodes that simulated kubelets and the audit read."""

from datetime import datetime
from typing import Any

import msgspec

PODS = "/api/v1/pods"
NODES = "/api/v1/nodes"
SIMULATED = "sandbox.berth.dev/simulated"


class _Part(msgspec.Struct, rename="camel", gc=False):
    pass


class Metadata(_Part):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str = ""
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Condition(_Part):
    type: str
    status: str = ""


class Resources(_Part):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class Port(_Part):
    host_port: int = 0


class Container(_Part):
    name: str
    image: str = ""
    resources: Resources = msgspec.field(default_factory=Resources)
    restart_policy: str = ""
    ports: list[Port] = []


class Requirement(_Part):
    key: str
    operator: str
    values: list[str] = []


class Term(_Part):
    match_expressions: list[Requirement] = []
    match_fields: list[Requirement] = []


class Selector(_Part):
    node_selector_terms: list[Term] | None = None


class NodeAffinity(_Part):
    required: Selector | None = msgspec.field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(_Part):
    node_affinity: NodeAffinity = msgspec.field(default_factory=NodeAffinity)
    pod_affinity: dict[str, Any] = {}
    pod_anti_affinity: dict[str, Any] = {}


class Toleration(_Part):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class PodSpec(_Part):
    containers: list[Container]
    init_containers: list[Container] = []
    node_name: str = ""
    scheduler_name: str = ""
    resources: Resources = msgspec.field(default_factory=Resources)
    overhead: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity = msgspec.field(default_factory=Affinity)
    tolerations: list[Toleration] = []
    volumes: list[dict[str, Any]] = []
    scheduling_gates: list[Any] = []
    scheduling_group: Any = None
    topology_spread_constraints: list[Any] = []
    resource_claims: list[Any] = []


class Terminated(_Part):
    exit_code: int = 0


class ContainerState(_Part):
    terminated: Terminated | None = None


class ContainerStatus(_Part):
    name: str
    state: ContainerState = msgspec.field(default_factory=ContainerState)


class PodStatus(_Part):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    start_time: datetime | None = None
    conditions: list[Condition] = []
    init_container_statuses: list[ContainerStatus] = []


class Pod(_Part):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = msgspec.field(default_factory=PodStatus)

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def path(self) -> str:
        return f"{pods_path(self.metadata.namespace)}/{self.metadata.name}"

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def all_containers(self) -> list[Container]:
        """In the order in which the kubelet serves them."""
        return self.spec.init_containers + self.spec.containers

    def runs_to_completion(self, container: Container) -> bool:
        """True for an init container that is not a sidecar."""
        return container.restart_policy != "Always" and container in self.spec.init_containers


class Taint(_Part):
    key: str
    effect: str
    value: str = ""


class NodeSettings(_Part):
    unschedulable: bool = False
    taints: list[Taint] = []


class Address(_Part):
    type: str
    address: str


class NodeStatus(_Part):
    addresses: list[Address] = []
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}
    conditions: list[Condition] = []


class Node(_Part):
    metadata: Metadata
    spec: NodeSettings = msgspec.field(default_factory=NodeSettings)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)

    @property
    def path(self) -> str:
        return f"{NODES}/{self.metadata.name}"


def pods_path(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods"
