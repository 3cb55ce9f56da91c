"""Accelerators in terms that all vendors share. Memory is in MiB, cores in percent unless noted."""

from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec.structs import replace

from berth_model.api.value import Value

WHOLE = 100


class Profile(Value, frozen=True):
    """A size of instance that a device can be carved into."""

    name: str
    memory_mib: int
    cores: int
    placements: tuple[tuple[int, int], ...]  # First slice and number of slices, in the order to try.


class SetRating(Value, frozen=True):
    """What a node says of its best free set of devices of one size."""

    size: int
    loss: int | None = None  # What taking it costs the sets that are left.
    score: int | None = None  # How well it is linked.


class Device(Value, frozen=True):
    family: str
    id: str
    index: int
    model: str
    slots: int
    memory_mib: int  # What may be given out in all. Like `cores`, it includes overcommit.
    cores: int
    numa: int = 0  # Or another group of devices that are close to each other.
    healthy: bool = True
    mode: str = ""
    cordoned: bool = False
    unserved: bool = False  # It is not healthy only because its plugin is away.
    resource: str = ""  # The name under which its plugin counts it.
    # These three are 0 where they do not differ from `memory_mib` and `cores`.
    physical_mib: int = 0
    registered_mib: int = 0  # With the plugin's overcommit, and without Berth's.
    registered_cores: int = 0
    unit_mib: int = 1  # The plugin counts memory in multiples of this.
    links: tuple[int, ...] = ()  # How well it reaches each of the family's devices on the node.
    profiles: tuple[Profile, ...] = ()  # Smallest first. With any, it serves only whole instances.
    core_units: int = 0  # Where its cores and its grants' are not in percent: how many the whole device has.
    set_ratings: tuple[SetRating, ...] = ()  # On the first device of its family.

    @property
    def largest_share_mib(self) -> int:
        """Overcommit lets more containers in. It never makes one larger than the device."""
        return min(self.physical_mib or self.memory_mib, self.memory_mib)


def devices_among(devices: Sequence[Device], keep: Callable[[Device], bool]) -> tuple[Device, ...]:
    """Some of a node's devices, with their links to each other. Links go by position, so they are cut too."""

    def relinked(device: Device) -> Device:
        peers = (each for each in devices if each.family == device.family)
        links = (link for link, peer in zip(device.links, peers, strict=True) if keep(peer))
        return replace(device, links=tuple(links))

    return tuple(relinked(device) if device.links else device for device in devices if keep(device))


class Stage(StrEnum):
    """When a container runs. Init containers run one at a time, beside the sidecars that precede them."""

    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


class Ask(Value, frozen=True):
    """What one container wants of each of `count` distinct devices."""

    container: int  # Position in the pod, init containers first.
    count: int
    memory_mib: int = 0
    memory_percent: int = 0
    cores: int = 0
    stage: Stage = Stage.APP
    profile: str = ""  # The template that its size was rounded up to.

    def memory_on(self, device: Device) -> int:
        if self.memory_mib:
            return self.memory_mib
        share = (device.registered_mib or device.memory_mib) * self.memory_percent // 100
        # A plugin reads a limit of 0 as no limit.
        return max(1, min(share, device.largest_share_mib) // device.unit_mib) * device.unit_mib

    def cores_on(self, device: Device) -> int:
        """In the device's own units."""
        if not (device.core_units and self.cores):
            return self.cores
        return max(1, device.core_units * self.cores // WHOLE)


class DeviceFilter(Value, frozen=True):
    """Keeps a pod to, or off, the devices that match any of the values."""

    key: str  # The annotation that asked for it.
    by: Literal["id", "model", "mode"]
    values: tuple[str, ...]
    exclude: bool = False

    def allows(self, device: Device) -> bool:
        if self.by == "model":
            model = device.model.lower()
            return any(value.lower() in model for value in self.values) != self.exclude
        return ((device.id if self.by == "id" else device.mode) in self.values) != self.exclude


class Layout(StrEnum):
    """How the devices of one container are to lie."""

    ANY = "any"
    ONE_GROUP = "one-group"
    LARGEST_GROUP = "largest-group"  # A preference: what does not fit spills into the next.
    PAIRS = "pairs"  # Several come only as 0 and 1, 2 and 3, and so on.


class DeviceRequest(Value, frozen=True):
    family: str
    containers: int  # In the whole pod: plugins expect one entry for each.
    asks: tuple[Ask, ...]
    policy: str = ""  # Empty for the configured one.
    # A bare count can also be served by a plugin that hands out whole devices and registers none.
    count_only: bool = False
    resource: str = ""  # The name of the count.
    model: str = ""  # Where the plugin's annotations are named after it.
    unit_mib: int = 1
    filters: tuple[DeviceFilter, ...] = ()
    layout: Layout = Layout.ANY
    idle_only: bool = False
    apart: str = ""  # It shares no device with a pod that has the same word here.
    one_size_per_device: bool = False  # The plugin cannot tell its containers on one device apart.
    weights: tuple[int, int, int] = (1, 1, 1)  # Of slots, cores and memory in a device's load.
    spread_by_pods: bool = False  # Node policy spread counts pods before it looks at devices.
    unsized: tuple[int, ...] = ()  # Containers that get all memory because they name none.
    init_containers: int = 0  # Where the plugin has no entries for them.
    follows_ids: bool = False  # The plugin may run a container on the cards of its ids, in their order.
    # A bare count with no sign that the cluster shares such devices. The webhook treats it as any other resource.
    ordinary: bool = False
    beside: tuple[
        str, ...
    ] = ()  # The families of the pod's other, ordinary counts. Its node must register none.
    nominal: bool = False  # The kubelet picks the devices, so a pod with no record is charged only its count.
    best_links: bool = False  # Of a `SetRating`, the score counts and not the loss.


class Grant(Value, frozen=True):
    """One container's share of one device."""

    device: str
    memory_mib: int
    cores: int
    container: int = 0
    stage: Stage = Stage.APP
    exclusive: bool = False
    profile: str = ""
    placement: tuple[int, int] | None = None
    apart: str = ""
    unsized: bool = False
    # The plugin is not told of this share. It is charged since a reused id can take the container here.
    spare: bool = False
    pool: int = 0  # Of a pod's grants with the same pool, other than 0, at most one is in use on a device.
    in_core_units: bool = False  # See `Device.core_units`.

    @property
    def cores_unit(self) -> str:
        return " units" if self.in_core_units else "%"

    @property
    def is_slot_only(self) -> bool:
        """It stands for the id of an init container that has ended. Nothing of the pod runs there."""
        return self.spare and not self.memory_mib


class Use(NamedTuple):
    slots: int = 0
    memory_mib: int = 0
    cores: int = 0
    exclusive: int = 0  # Grants that admit no other.

    @property
    def is_idle(self) -> bool:
        """Slots alone do not count. See `Grant.is_slot_only`."""
        return not (self.memory_mib or self.cores)

    def plus(self, other: "Use", sign: int = 1) -> "Use":
        # Most charges fill an idle device, and most releases leave one.
        if sign == 1 and self is IDLE:
            return other
        if sign == -1 and self == other:
            return IDLE
        return Use(
            self.slots + sign * other.slots,
            self.memory_mib + sign * other.memory_mib,
            self.cores + sign * other.cores,
            self.exclusive + sign * other.exclusive,
        )

    def peak(self, other: "Use") -> "Use":
        return Use(*map(max, self, other))


IDLE = Use()
_shared_use = lru_cache(maxsize=4096)(Use)


def use_of(grant: Grant) -> Use:
    return _shared_use(1, grant.memory_mib, grant.cores, int(grant.exclusive))


def charge_of(grants: Iterable[Grant]) -> dict[str, Use]:
    """What a pod costs each device: the most that its containers use at one time."""
    grants = tuple(grants)
    charge = {grant.device: use_of(grant) for grant in grants}
    if len(charge) == len(grants):
        return charge
    running: dict[str, Use] = {}  # Sidecars and app containers that have started.
    pools: dict[tuple[str, int], Use] = {}
    inits: dict[tuple[str, int], Use] = {}
    for grant in sorted(grants, key=lambda grant: (grant.stage is Stage.APP, grant.container)):
        device, use = grant.device, use_of(grant)
        if grant.pool:
            counted = pools.get((device, grant.pool), IDLE)
            use = use.peak(counted)
            if grant.stage is not Stage.INIT:
                pools[device, grant.pool] = use
            use = use.plus(counted, -1)
        beside = running.get(device, IDLE)
        if grant.stage is Stage.INIT:
            total = inits[device, grant.container] = inits.get((device, grant.container), beside).plus(use)
        else:
            total = running[device] = beside.plus(use)
        charge[device] = charge[device].peak(total)
    return charge
