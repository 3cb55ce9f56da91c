"""What queues and namespaces are charged.

The units are those of `Resources`, except that devices count in thousandths, like CPUs. A shared device counts by
the larger of its memory and its core share, so eight half cards are four cards.
"""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from berth_model.api.claim_grants import ClaimGrant
from berth_model.api.config import Config
from berth_model.api.devices import WHOLE, Ask, Device, Grant, Use, charge_of
from berth_model.api.objects import Allocation, AllocationState, Node, Shape
from berth_model.api.quantity import (
    CLASS_RESOURCE,
    DEVICE_CLASS,
    Resources,
    add_to,
    counts_devices,
    format_amount,
)
from berth_model.api.value import fingerprint
from berth_model.devices.family import Families

MILLI = 1000

_MAX_CACHED_SHAPES = 10_000

K = TypeVar("K")


def only_counted(node: Node) -> list[str]:
    """The node's accelerators whose plugin says how many there are, and does not register each."""
    registered = {device.resource for device in node.devices}
    return [name for name in node.allocatable if counts_devices(name) and name not in registered]


def in_queue_units(resources: Resources) -> Resources:
    usage: Resources = {}
    for name, amount in resources.items():
        if counts_devices(name):
            usage[name.replace(CLASS_RESOURCE, DEVICE_CLASS)] = amount * MILLI
        else:
            usage[name] = amount
    return usage


def in_request_units(usage: Resources) -> Resources:
    """The inverse, with a part of a device as a whole one."""
    requests: Resources = {}
    for name, amount in usage.items():
        if counts_devices(name):
            requests[name.replace(DEVICE_CLASS, CLASS_RESOURCE)] = -(-amount // MILLI)
        else:
            requests[name] = amount
    return requests


def device_thousandths(usage: Resources) -> int:
    """A DRA device may count both under its class and as a resource, and is still one device."""
    counts = {name: amount for name, amount in usage.items() if counts_devices(name)}
    by_class = sum(amount for name, amount in counts.items() if name.startswith(DEVICE_CLASS))
    return max(by_class, sum(counts.values()) - by_class)


def format_usage(resource: str, amount: int) -> str:
    if not counts_devices(resource):
        return format_amount(resource, amount)
    return f"{amount // MILLI}.{amount % MILLI:03}".rstrip("0").removesuffix(".")


def usage_of(allocation: Allocation) -> Resources:
    usage = in_queue_units(allocation.resources)
    usage.update(allocation.shares)
    return usage


def total_usage(allocations: Iterable[Allocation]) -> Resources:
    """A claim that several of them share counts once."""
    total: Resources = {}
    counted: set[str] = set()
    for allocation in allocations:
        add_to(total, usage_of(allocation))
        for claim in allocation.claims:
            if claim.uid in counted:
                add_to(total, claim.usage, -1)
            counted.add(claim.uid)
    return total


def with_claims(shares: Resources, resources: Resources, claims: Iterable[ClaimGrant]) -> Resources:
    """`Allocation.shares`, given those of the pod's other devices."""
    without, added = in_queue_units(resources) | shares, Resources()
    for claim in claims:
        add_to(added, claim.usage)
        for name in in_queue_units({request.name: 1 for request in claim.extended}):
            without.pop(name, None)
    return shares | {name: without.get(name, 0) + amount for name, amount in added.items()}


def shares_of(
    shape: Shape, grants: Iterable[Grant], devices: Iterable[Device], families: Families, config: Config
) -> Resources:
    """The part of a pod's usage that depends on the devices which it was granted."""
    grants = tuple(grants)
    if not (shape.devices and grants):
        return {}
    by_id, counts = {device.id: device for device in devices}, dict[str, int]()
    for name, use in charge_of(grants).items():
        device = by_id.get(name)
        resource = (
            device.resource if device and device.resource in shape.resources else shape.devices.resource
        )
        if resource in shape.resources and counts_devices(resource):
            counts[resource] = counts.get(resource, 0) + (share_of(use, device) if device else MILLI)
    return counts | families[shape.devices.family].quota_use(shape.devices, grants, config)


def share_of(use: Use, device: Device) -> int:
    """In thousandths of the device."""
    if use.exclusive:
        return MILLI
    return max(1, _thousandths(use.memory_mib, device.memory_mib), _thousandths(use.cores, device.cores))


def _thousandths(part: int, whole: int) -> int:
    return min(MILLI, (2 * MILLI * part + whole) // (2 * whole)) if whole else 0


def _size_of(device: Device) -> Device:
    """All that decides what a share of it costs."""
    return Device(
        device.family,
        "",
        0,
        "",
        1,
        device.memory_mib,
        device.cores,
        physical_mib=device.physical_mib,
        registered_mib=device.registered_mib,
        unit_mib=device.unit_mib,
        profiles=device.profiles,
        core_units=device.core_units,
    )


def _least_grant(ask: Ask, size: Device, device: str) -> Grant:
    """An instance has the cores of its profile, which can be fewer than were asked for."""
    memory_mib = ask.memory_on(size)
    asked = ask.cores_on(size)
    cores = min((asked, *(it.cores for it in size.profiles if it.memory_mib >= memory_mib)))
    return Grant(
        device, memory_mib, cores, ask.container, ask.stage, exclusive=cores < asked == ask.cores == WHOLE
    )


class DeviceSizes:
    """The sizes of all devices in the cluster, which decide how little a pod can cost."""

    def __init__(self) -> None:
        self._sizes: Counter[Device] = Counter()
        self._only_counted: Counter[str] = Counter()  # Nodes, by resource.
        self._least: dict[bytes, Resources] = {}  # A cache, for one configuration and one set of sizes.
        self._config: Config | None = None

    def count(self, node: Node, sign: int) -> None:
        self._least.clear()
        add_to(self._only_counted, {name: 1 for name in only_counted(node) if node.allocatable[name]}, sign)
        for device in node.devices:
            size = _size_of(device)
            self._sizes[size] += sign
            if not self._sizes[size]:
                del self._sizes[size]

    def least_usage(self, shape: Shape, families: Families, config: Config) -> Resources:
        """What a pod will be charged at least, on whichever devices it lands. Do not change it."""
        if config is not self._config or len(self._least) > _MAX_CACHED_SHAPES:
            self._least, self._config = {}, config
        key = fingerprint((shape.resources, shape.devices))
        if key not in self._least:
            self._least[key] = self._least_usage(shape, families, config)
        return self._least[key]

    def _least_usage(self, shape: Shape, families: Families, config: Config) -> Resources:
        usage, request = in_queue_units(shape.resources), shape.devices
        if request is None:
            return usage
        least: Resources = {}
        for size in self._sizes:
            if size.family == request.family:
                grants = [
                    _least_grant(ask, size, str(number))
                    for ask in request.asks
                    for number in range(ask.count)
                ]
                devices = [replace(size, id=name) for name in {grant.device for grant in grants}]
                for resource, amount in shares_of(shape, grants, devices, families, config).items():
                    least[resource] = min(amount, least.get(resource, amount))
        if request.count_only and self._only_counted[request.resource]:
            # On such a node it is charged its count, and no memory or cores.
            return {name: least.get(name, amount) for name, amount in usage.items()}
        return usage | least


class Usage:
    """Follows the ledger, in trials too. Charges are summed when somebody asks: most end first, in their trial."""

    def __init__(self) -> None:
        self.forget_charges()

    def forget_charges(self) -> None:
        self._of_queue: dict[str, Resources] = {}
        self._held_by_queue: dict[str, Resources] = {}
        self._of_namespace: dict[tuple[str, str], Resources] = {}
        self._held_by_namespace: dict[tuple[str, str], Resources] = {}
        self._of_group: dict[str, Resources] = {}
        self._unsummed: dict[str, Allocation] = {}
        # By claim and queue, the pods that have it. `_payer` says which of them pays.
        self._sharers: dict[tuple[str, str], dict[str, Allocation]] = {}

    @property
    def of_queue(self) -> dict[str, Resources]:
        """Holds included. The key "" has the pods of other schedulers."""
        return self._summed(self._of_queue)

    @property
    def held_by_queue(self) -> dict[str, Resources]:
        return self._summed(self._held_by_queue)

    @property
    def of_namespace(self) -> dict[tuple[str, str], Resources]:
        """By queue, then namespace."""
        return self._summed(self._of_namespace)

    @property
    def held_by_namespace(self) -> dict[tuple[str, str], Resources]:
        return self._summed(self._held_by_namespace)

    @property
    def of_group(self) -> dict[str, Resources]:
        return self._summed(self._of_group)

    def on_charge(self, allocation: Allocation, sign: int) -> None:
        if sign > 0:
            self._unsummed[allocation.pod] = allocation
        for claim in allocation.claims:
            self._share(claim.uid, allocation, sign)
        if sign < 0 and self._unsummed.pop(allocation.pod, None) is None:
            self._add([allocation], _nonzero_usage(allocation), -1)

    def added_by(self, allocations: Sequence[Allocation], evicted: Container[str]) -> Resources:
        """Their total, without the claims that other pods of their queue have and keep.

        A hold may still exceed a limit, and may be waiting for an evicted pod's claim to end.
        """
        total, own = total_usage(allocations), {it.pod for it in allocations}
        claims = {(claim.uid, it.queue): claim for it in allocations for claim in it.claims}
        for key, claim in claims.items():
            others = (it for it in self._sharers.get(key, {}).values() if it.pod not in own)
            if any(it.state is not AllocationState.HELD and it.pod not in evicted for it in others):
                add_to(total, claim.usage, -1)
        return total

    def _share(self, claim: str, allocation: Allocation, sign: int) -> None:
        """Each sharer's charge has the claim in it, so all but the payer get that back."""
        sharers = self._sharers.setdefault((claim, allocation.queue), {})
        sharers.pop(allocation.pod, None)
        if sharers:
            self._summed(self._of_queue)
            spared = max(allocation, min(sharers.values(), key=_payer), key=_payer)
            self._add([spared], next(it.usage for it in spared.claims if it.uid == claim), -sign)
        if sign > 0:
            sharers[allocation.pod] = allocation
        elif not sharers:
            del self._sharers[claim, allocation.queue]

    def on_new_state(self, allocation: Allocation) -> None:
        for claim in allocation.claims:
            self._sharers[claim.uid, allocation.queue][allocation.pod] = allocation
        if allocation.pod in self._unsummed:
            self._unsummed[allocation.pod] = allocation

    def _summed(self, table: dict[K, Resources]) -> dict[K, Resources]:
        if self._unsummed:
            # After a restore these are all charges. Equal amounts are mostly one object, so they are cheap to find.
            alike: dict[object, list[Allocation]] = {}
            for it in self._unsummed.values():
                kind = it.queue, it.namespace, it.state, id(it.resources), id(it.shares)
                alike.setdefault(kind, []).append(it)
            # What can raise comes first, so that no charge is ever summed twice.
            usages = [_nonzero_usage(allocations[0]) for allocations in alike.values()]
            self._unsummed = {}
            for allocations, usage in zip(alike.values(), usages, strict=True):
                self._add(allocations, usage, +1)
        return table

    def _add(self, alike: list[Allocation], usage: Resources, sign: int) -> None:
        first, times = alike[0], sign * len(alike)
        add_under(self._of_queue, first.queue, usage, times)
        add_under(self._of_namespace, (first.queue, first.namespace), usage, times)
        if first.state is AllocationState.HELD:
            add_under(self._held_by_queue, first.queue, usage, times)
            add_under(self._held_by_namespace, (first.queue, first.namespace), usage, times)
        for allocation in alike if usage else ():
            # Lone pods share one sum, so a group's is never changed in place.
            if total := self._of_group.get(allocation.group):
                self._of_group[allocation.group] = dict(total)
                add_under(self._of_group, allocation.group, usage, sign)
            elif allocation.group:
                self._of_group[allocation.group] = usage


def _payer(allocation: Allocation) -> tuple[bool, str]:
    """The least pays."""
    return allocation.state is AllocationState.HELD, allocation.pod


def _nonzero_usage(allocation: Allocation) -> Resources:
    return {resource: amount for resource, amount in usage_of(allocation).items() if amount}


def add_under(table: dict[K, Resources], key: K, usage: Resources, sign: int) -> None:
    total = table.setdefault(key, {})
    add_to(total, usage, sign)
    if not total:
        del table[key]
