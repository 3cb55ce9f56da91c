"""The interface of a device family. Adding a vendor means writing one of these; no service changes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from berth_model.api.config import Config
from berth_model.api.config.devices import DeviceConfig
from berth_model.api.devices import Device, DeviceRequest, Grant, Stage
from berth_model.api.objects import Allocation, Node, Pod
from berth_model.api.quantity import Resources
from berth_model.api.reasons import Miss
from berth_model.ledger import Account


class NodeView(NamedTuple):
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    allocatable: Resources
    name: str = ""
    capacity: Mapping[str, str] = {}  # As written.


class ContainerView(NamedTuple):
    name: str
    stage: Stage
    resources: Mapping[str, str]  # Limits, else requests, as written.


class PodView(NamedTuple):
    annotations: Mapping[str, str]
    containers: Sequence[ContainerView]  # Init containers first.
    namespace: str


class Handover(NamedTuple):
    """What the plugin and its monitors must find on a bound pod."""

    annotations: dict[str, str]
    labels: dict[str, str]
    # The plugin finds this pod by searching the node's Pending ones, so there must be no other.
    alone: bool = False


class UnservedEntry(NamedTuple):
    """Devices in a pod's annotations that a plugin has not served, and would serve to any caller."""

    node: str  # Whose plugin.
    withdrawal: dict[str, str | None]  # The patch of the annotations after which it would not.


NODE_POLICY = "hami.io/node-scheduler-policy"
# Lists the limits that the webhook added, which the pod's author therefore did not ask for.
ADDED_LIMITS = "berth.dev/added-limits"


class Amendment(NamedTuple):
    """What the webhook sets for one container."""

    limits: Mapping[str, str]
    env: Mapping[str, str]
    runtime_class: str = ""
    default_env: Mapping[str, str] = {}  # Only where the container has no such variable.
    annotations: Mapping[str, str] = {}  # Of its pod.


class LockHolder(NamedTuple):
    since_ms: int
    namespace: str = ""  # Old forms of lock name no pod.
    name: str = ""


class NodeLock(Protocol):
    """A node annotation that tells the plugin which pod it serves."""

    annotation: str

    def encode(self, holder: LockHolder) -> str: ...

    def decode(self, value: str) -> LockHolder:
        """Raises BadInput."""


class Names(NamedTuple):
    """What users write for one family. Queues, quotas, the lint and the refusal of other vendors follow from it."""

    counts: tuple[str, ...] = ()  # Resources that ask for a number of devices.
    # Counts that are named after a model. A name that is nearly one of these is another model, not a typo.
    model_counts: tuple[str, ...] = ()
    sizes: tuple[str, ...] = ()  # Resources that ask for memory or cores on each device.
    annotations: tuple[str, ...] = ()  # Of a pod.
    device_classes: tuple[str, ...] = ()  # Of its DRA drivers. Queues count their devices as the first count.
    # Counts that a plugin need not advertise. The node then offers its slots.
    unadvertised: tuple[str, ...] = ()
    unrelated: tuple[str, ...] = ()  # Resources of the vendor's other plugins, which are no typos.
    # Counts whose plugin never says which device has failed. An operator says so by a cordon.
    without_health: tuple[str, ...] = ()


class Family(Hashable, Protocol):
    """Readers raise BadInput, which then affects that one object."""

    name: str
    # False if `choose` can tell two devices apart by more than their make and their use, such as by their wiring.
    devices_are_alike: bool
    # How long its plugin may keep the devices of a pod that has finished and is not deleted.
    release_delay_ms: int
    # False if the kubelet may count its virtual resources: an init container's then count until the pod ends.
    frees_after_init: bool

    @property
    def lock(self) -> NodeLock | None:
        """None if the plugin reads none."""

    @property
    def score(self) -> Callable[[DeviceRequest, Account], int] | None:
        """Where the hardware makes one fitting node better than another, whatever the node policy. Higher is better."""

    def names(self, settings: DeviceConfig) -> Names: ...

    def virtual_resources(self, config: Config) -> frozenset[str]:
        """Names that pods ask for and nodes do not advertise. The ordinary fit leaves them out."""

    def read_devices(self, node: NodeView, config: Config) -> tuple[Device, ...]: ...

    def lint_node(self, node: NodeView, config: Config) -> dict[str, str]:
        """What cannot be read though the devices still work, by what the node lacks for it."""

    def read_request(self, pod: PodView, config: Config) -> DeviceRequest | None: ...

    def unsupported(self, pod: PodView, config: Config) -> list[str]:
        """What the pod needs of this vendor that Berth cannot honour. It then waits."""

    def lint(self, pod: PodView, config: Config) -> list[str]:
        """Likely mistakes that do not keep the pod from running, as sentences. Misspelt `names` are found for it."""

    def amend(self, container: ContainerView, pod: PodView, config: Config) -> Amendment:
        """For a pod that is being created. BadInput refuses the pod."""

    def is_handover_key(self, key: str, config: Config) -> bool:
        """Whether only a scheduler or a plugin may write this annotation or label."""

    def read_grants(self, pod: PodView, config: Config) -> tuple[Grant, ...]:
        """What a bound pod's annotations say that it holds."""

    def guess_request(self, pod: PodView, config: Config) -> DeviceRequest | None:
        """The most that a bound pod may be using, when `read_request` refuses it."""

    def find_entry(self, annotations: Mapping[str, str], bound_to: str, phase: str) -> UnservedEntry | None:
        """As the plugin's search sees any pod, whatever that pod asks for."""

    def choose(self, request: DeviceRequest, account: Account, config: Config) -> tuple[Grant, ...] | Miss:
        """Devices for the request. Less room must never turn a miss into a fit: requeueing relies on it."""

    def recheck(self, request: DeviceRequest, grants: Sequence[Grant], account: Account) -> Miss | None:
        """Whether these very grants answer the request and fit, by the same rules as `choose`."""

    def assume_worst(self, request: DeviceRequest, account: Account) -> tuple[Grant, ...]:
        """Grants that cover wherever a running pod with no record may be."""

    def failed_devices(self, request: DeviceRequest, held: Sequence[str], node: Node) -> list[str]:
        """Of the devices that a running pod holds, those that have failed under it."""

    def quota_use(self, request: DeviceRequest, grants: Sequence[Grant], config: Config) -> dict[str, int]:
        """What the grants cost a namespace, by resource name, in the units of its ResourceQuota."""

    def handover(self, request: DeviceRequest, allocation: Allocation, now_ms: int) -> Handover: ...


@runtime_checkable
class HasKeys(Protocol):
    """A family that is asked only about the pods and nodes that name it. Any other is asked about all."""

    def keys(self, settings: DeviceConfig) -> frozenset[str]:
        """Its resources, the annotations of its nodes, and those of its handover that no other family writes."""


@runtime_checkable
class DescribesPods(Protocol):
    """A family whose tools read more on a bound pod than its grants."""

    def describe(self, pod: Pod, allocation: Allocation, node: Node) -> dict[str, str]:
        """Further annotations for the Binding. They replace the handover's own."""


def handover_of(family: Family, pod: Pod, allocation: Allocation, node: Node, now_ms: int) -> Handover:
    assert pod.shape.devices
    handover = family.handover(pod.shape.devices, allocation, now_ms)
    if isinstance(family, DescribesPods):
        return handover._replace(annotations=handover.annotations | family.describe(pod, allocation, node))
    return handover


Families = Mapping[str, Family]
