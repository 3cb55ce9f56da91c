"""Every node and device in a few numbers each: what a map of the cluster needs."""

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from typing import Literal, NamedTuple

from msgspec import Struct

from berth_model.api.devices import Device, charge_of
from berth_model.api.objects import Allocation, AllocationState, Node
from berth_model.api.quantity import CPU, MEMORY, PODS, counts_devices, format_amount
from berth_model.api.topology import Reach
from berth_model.ledger import Account
from berth_model.state import State
from berth_model.state.dra.shown import Shown, inputs_of, show
from berth_model.state.queues.usage import MILLI, only_counted, share_of
from berth_model.state.topology.tree import SUPER_POD, TOR, Domain, DomainTree
from berth_query.views.pod_faults import readiness_faults

# Of a plugin that only counts its devices. A larger count is one of time slices.
MAX_COUNTED = 256

_MODEL_LABEL = "nvidia.com/gpu.product"


class CellSegment(Struct, array_like=True, gc=False):
    queue: str  # Empty for the pods of other schedulers.
    thousandths: int
    held: bool  # A hold fills only what is free already, which may be nothing.


class DeviceCell(Struct, omit_defaults=True, gc=False):
    """One device. The mark says why the rest of it cannot be used."""

    fills: list[CellSegment]
    mark: Literal["", "fault", "cordoned", "stranded"] = ""

    @property
    def is_idle(self) -> bool:
        return not (self.mark or self.fills)


class NodeTile(Struct, omit_defaults=True, gc=False):
    name: str
    model: str
    cells: list[DeviceCell]
    cpu_thousandths: int
    fault: str = ""
    cordoned: bool = False
    short_of: str = ""  # The resource whose lack makes all its free devices unusable.


class DeviceCondition(Struct):
    """Why a device, or the rest of it, cannot be used."""

    mark: str
    why: str


class _PodSize(NamedTuple):
    """What a pod takes for each of its devices."""

    thousandths: int = 0
    cpu: int = 0
    memory: int = 0


class _NodeUsage(NamedTuple):
    inputs: object
    shown: Shown
    fills: list[list[CellSegment]]
    sizes: list[_PodSize]
    is_cordoned: bool  # Or drained, or in maintenance.


class ClusterMap:
    """Cached for each node, so a refresh computes only the nodes that have changed."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._usages: dict[str, _NodeUsage] = {}
        self._tiles: dict[str, NodeTile] = {}
        self._small = _PodSize()
        self._tree: DomainTree | None = None
        self._paths: dict[str, list[str]] = {}

    def domains(self) -> dict[str, list[str]]:
        """By node, its domains from the widest to the narrowest."""
        if self._tree is not self._state.topology.tree:
            self._tree = self._state.topology.tree
            self._paths = _domain_paths(self._tree)
        return self._paths

    def tiles(self) -> list[NodeTile]:
        accounts = self._state.ledger.nodes
        self._usages = {name: self._usage(account) for name, account in accounts.items()}
        small = _small_pod([size for usage in self._usages.values() for size in usage.sizes])
        kept, self._small = self._tiles if small == self._small else {}, small
        self._tiles = {name: kept.get(name) or _tile(self._usages[name], small) for name in sorted(accounts)}
        return list(self._tiles.values())

    def conditions(self, node: str) -> dict[str, DeviceCondition]:
        """Of the devices that the map marks, by id. Those that a plugin only counts have one entry, with no id."""
        self.tiles()
        if node not in self._tiles:
            return {}
        tile, account = self._tiles[node], self._usages[node].shown.account
        return {
            device.id if device else "": DeviceCondition(
                cell.mark,
                _why_stranded(account, tile, device, self._small) if cell.mark == "stranded" else "",
            )
            for cell, device in zip_longest(tile.cells, account.node.devices)
            if cell.mark
        }

    def _usage(self, account: Account) -> _NodeUsage:
        name, claims = account.node.name, inputs_of(self._state, account)
        is_cordoned = account.node.cordoned or name in self._state.maintenance.closed
        inputs = (account.node, account.stall, is_cordoned, claims, *account.allocations.values())
        if name in self._usages and self._usages[name].inputs == inputs:
            return self._usages[name]
        self._tiles.pop(name, None)
        shown = show(self._state, account, accelerators_only=True)
        (shared, shared_sizes), (counted, counted_sizes) = _shared(shown), _counted(account)
        return _NodeUsage(inputs, shown, shared + counted, shared_sizes + counted_sizes, is_cordoned)


def _domain_paths(tree: DomainTree) -> dict[str, list[str]]:
    """SuperPoDs and switches are other networks than the tiers, so they place only the nodes that have no tier."""
    apart = [each for name in (SUPER_POD, TOR) for each in tree.bounds(Reach(tier_name=name))]
    return _paths_through(apart) | _paths_through(sorted(tree.tiered, key=lambda each: -each.tier))


def _paths_through(domains: list[Domain]) -> dict[str, list[str]]:
    paths: dict[str, list[str]] = {}
    for domain in domains:
        # One that comes from labels is named by all of them: example.com/zone=a,example.com/rack=7.
        label = domain.name.rpartition(",")[2].rpartition("/")[2].replace("=", " ")
        for node in domain.nodes:
            paths.setdefault(node, []).append(label)
    return paths


def _small_pod(sizes: list[_PodSize]) -> _PodSize:
    """Nine in ten pods take at least this much of each. Room that is smaller is stranded."""
    return _PodSize(*(sorted(amounts)[len(sizes) // 10] for amounts in zip(*sizes, strict=True)))


def _shared(shown: Shown) -> tuple[list[list[CellSegment]], list[_PodSize]]:
    account = shown.account
    devices = {device.id: device for device in account.node.devices}
    owners: dict[str, dict[tuple[bool, str], int]] = {name: {} for name in devices}
    for name, use in shown.cards.items():
        if use.unowned.slots:
            owners[name][False, ""] = share_of(use.unowned, devices[name])
    sizes = []
    for allocation in account.allocations.values():
        owner = (allocation.state is AllocationState.HELD, allocation.queue)
        shares = {
            name: share_of(use, devices[name])
            for name, use in charge_of(allocation.grants).items()
            if name in devices
        }
        for name, share in shares.items():
            owners[name][owner] = owners[name].get(owner, 0) + share
        if shares:
            sizes.append(_size(allocation, min(shares.values()), len(shares)))
    return [_fills(each) for each in owners.values()], sizes


def _fills(owners: dict[tuple[bool, str], int]) -> list[CellSegment]:
    """One pod may fill a device's memory and another its cores, so the shares can add up to more than it."""
    whole = max(MILLI, sum(share for (held, _), share in owners.items() if not held))
    fills, room = [], MILLI
    for (held, queue), share in sorted(owners.items()):
        fills.append(CellSegment(queue, min(room, share * MILLI // whole), held))
        room -= fills[-1].thousandths
    return fills


def _counted(account: Account) -> tuple[list[list[CellSegment]], list[_PodSize]]:
    """The plugin does not say which device a pod has, so they are filled from the first."""
    resources = only_counted(account.node)
    total = min(MAX_COUNTED, sum(account.node.allocatable[name] for name in resources))
    owners: Counter[tuple[bool, str]] = Counter()
    sizes = []
    for allocation in account.allocations.values() if resources else ():
        if count := sum(allocation.resources.get(name, 0) for name in resources):
            owners[allocation.state is AllocationState.HELD, allocation.queue] += min(count, total)
            sizes.append(_size(allocation, MILLI, count))
    taken = sorted(owners.elements())
    return [_fills(dict.fromkeys(taken[index::total], MILLI)) for index in range(total)], sizes


def _size(allocation: Allocation, thousandths: int, devices: int) -> _PodSize:
    return _PodSize(thousandths, *(allocation.resources.get(name, 0) // devices for name in (CPU, MEMORY)))


def _tile(usage: _NodeUsage, small: _PodSize) -> NodeTile:
    account, node = usage.shown.account, usage.shown.account.node
    needs = ((CPU, small.cpu), (MEMORY, small.memory), (PODS, 1))
    tile = NodeTile(
        name=node.name,
        model=_model(node),
        cells=[DeviceCell(each) for each in usage.fills],
        cpu_thousandths=min(
            MILLI, account.in_use().used.get(CPU, 0) * MILLI // (node.allocatable.get(CPU) or 1)
        ),
        fault="; ".join(node_faults(account)),
        cordoned=usage.is_cordoned,
        short_of=next((name for name, least in needs if account.free(name) < least), ""),
    )
    for cell, device in zip_longest(tile.cells, node.devices):
        has_room = sum(fill.thousandths for fill in cell.fills) < MILLI - len(cell.fills)
        if tile.fault or (device and not device.healthy):
            cell.mark = "fault"
        elif tile.cordoned or (device and device.cordoned):
            cell.mark = "cordoned"
        elif has_room and (tile.short_of or (device and _room(account, device) < max(1, small.thousandths))):
            cell.mark = "stranded"
    return tile


def _why_stranded(account: Account, tile: NodeTile, device: Device | None, small: _PodSize) -> str:
    if tile.short_of == PODS:
        return "the node is at its pod limit"
    if lacking := tile.short_of:
        amounts = max(0, account.free(lacking)), small.cpu if lacking == CPU else small.memory
        free, least = (format_amount(lacking, it) for it in amounts)
        return (
            f"the node has {free} {lacking} free, and nine in ten pods take {least} or more for each device"
        )
    assert device
    if room := _room(account, device):
        return f"{room / 10:g}% of it is free, and nine in ten pods take {small.thousandths / 10:g}% or more"
    return (
        "it has no free slot" if account.use(device.id).slots >= device.slots > 0 else "it takes no more pods"
    )


def _room(account: Account, device: Device) -> int:
    use = account.use(device.id)
    if not use.slots:
        return MILLI
    return MILLI - share_of(use, device) if use.slots < device.slots or not device.slots else 0


def node_faults(account: Account) -> Iterator[str]:
    node = account.node
    yield from filter(None, (node.fault, *node.problems.values()))
    yield from (f"it {each}" for each in readiness_faults(node))
    if account.stall:
        yield f"its device plugin is stalled: {account.stall}"


def _model(node: Node) -> str:
    if node.devices:
        # HAMi's older plugins put the vendor before a name that has it already.
        return node.devices[0].model.replace("NVIDIA-NVIDIA", "NVIDIA")
    counted = next(filter(counts_devices, node.allocatable), "")
    return node.labels.get(_MODEL_LABEL, counted) if counted else ""
