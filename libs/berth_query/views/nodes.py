"""Nodes, devices and allocations as `berth get` lists them."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from berth_model.api.devices import WHOLE, Device, charge_of
from berth_model.api.dra import MILLI
from berth_model.api.moves import MAINTENANCE_AT
from berth_model.api.objects import Allocation
from berth_model.api.quantity import Resources, add_to
from berth_model.dra.cards import memory_mib_in
from berth_model.dra.results import format_quantity
from berth_model.ledger import Account
from berth_model.state import State
from berth_model.state.dra.shown import Shown, show, show_all
from berth_model.state.queues.usage import only_counted
from berth_model.text import rfc3339, some_of
from berth_query.views.cluster_map import ClusterMap, NodeTile, node_faults


class NodeRow(Struct):
    name: str
    cordoned: bool
    allocatable: Resources
    used: Resources
    devices: int
    idle_devices: int  # Healthy, with no pod or hold. A pod may still be unable to have them.
    problems: list[str]
    held: Resources  # For pods that wait for it. It may overlap `used`.
    held_for: list[str]
    counted_devices: list[
        str
    ]  # Resources whose devices are not among `devices`, as their plugin only counts them.
    # Devices that nothing runs on, and that are not idle either.
    held_devices: int
    reserved_devices: int
    reserved: Resources  # The part of `held` that is only reserved, so that short pods may still use it.
    reserved_for: list[str]  # Those of `held_for`.
    # As the console counts them. The first is what it and the table call idle, and the others include counted devices.
    available_devices: int
    stranded_devices: float  # With the stranded rest of those in use.
    cordoned_devices: int
    faulty_devices: int


class CoreShare(Struct):
    pod: str
    cores: int  # As asked for. 0 is no limit.
    under_contention: float  # Percent of the physical device, while every pod on it is busy.


class DeviceRow(Struct):
    """`memory_mib` and `cores` are logical: they include overcommit."""

    node: str
    id: str
    index: int
    family: str
    model: str
    numa: int
    healthy: bool
    slots: int  # 0 for a DRA device that any number of claims may share.
    slots_used: int
    memory_mib: int
    memory_used_mib: int
    cores: int
    cores_used: int
    pods: list[str]
    mode: str
    cordoned: bool
    physical_memory_mib: int
    memory_at_risk_mib: int  # Given out beyond what the device has.
    core_shares: list[CoreShare]
    notes: list[str]
    held_for: list[str]  # Pods that wait for room on it. They count in none of the figures.
    # Only for DRA devices, whose `family` is their driver. `node` is empty if several nodes reach the device.
    pool: str = ""
    claims: list[str] = []


class ShareRow(Struct, omit_defaults=True):
    device: str
    container: int | None  # None for a DRA device.
    memory_mib: int | None  # These two are None for all of a DRA device or partition.
    cores: int | None
    spare: bool = False  # Charged only because the kubelet may run the container here.
    in_core_units: bool = False  # `cores` is in the device's own units, and not in percent.
    driver: str = ""
    pool: str = ""
    claim: str = ""  # Empty for an extended resource, whose name is then the request.
    request: str = ""
    capacity: dict[str, str] = {}  # What a share consumes.
    admin: bool = False


class AllocationRow(Struct):
    namespace: str
    pod: str
    uid: str
    node: str
    state: str
    resources: Resources
    devices: list[ShareRow]
    assumed: bool


def node_rows(state: State) -> list[NodeRow]:
    return [_node_row(state, tile) for tile in ClusterMap(state).tiles()]


def _node_row(state: State, tile: NodeTile) -> NodeRow:
    shown = show(state, state.ledger.nodes[tile.name], accelerators_only=True)
    account = shown.account
    in_use, holds = account.in_use(), account.holds()
    reservations = [it for it in holds if _is_reserved(state, it)]
    unused = {it.id for it in account.node.devices if it.healthy and not in_use.use(it.id).slots}
    held = {it.device for hold in holds if not _is_reserved(state, hold) for it in hold.grants} & unused
    taken = {device for device in unused if account.use(device).slots}
    stranded = (
        MILLI - sum(it.thousandths for it in cell.fills) for cell in tile.cells if cell.mark == "stranded"
    )
    return NodeRow(
        name=account.node.name,
        cordoned=account.node.cordoned,
        allocatable=account.node.allocatable,
        used=dict(sorted(in_use.used.items())),
        devices=len(account.node.devices),
        idle_devices=sum(each.healthy and not account.use(each.id).slots for each in account.node.devices),
        problems=list(dict.fromkeys((*node_problems(state, shown), *node_faults(account)))),
        held=_total(holds),
        held_for=sorted(hold.key for hold in holds),
        counted_devices=only_counted(account.node),
        held_devices=len(held),
        reserved_devices=len(taken - held),
        reserved=_total(reservations),
        reserved_for=sorted(hold.key for hold in reservations),
        available_devices=sum(cell.is_idle for cell in tile.cells[: len(account.node.devices)]),
        stranded_devices=sum(stranded) / MILLI,
        cordoned_devices=sum(cell.mark == "cordoned" for cell in tile.cells),
        faulty_devices=sum(cell.mark == "fault" for cell in tile.cells),
    )


def _is_reserved(state: State, allocation: Allocation) -> bool:
    hold = state.queues.holds.of_pod.get(allocation.pod)
    return bool(hold and hold.terms.is_reservation)


def _total(allocations: Iterable[Allocation]) -> Resources:
    total = Resources()
    for each in allocations:
        add_to(total, each.resources)
    return dict(sorted(total.items()))


def device_rows(state: State) -> list[DeviceRow]:
    return [row for shown in show_all(state) for row in device_rows_of(shown)]


def device_rows_of(shown: Shown) -> list[DeviceRow]:
    in_use, holds = shown.account.in_use(), shown.account.holds()
    rows = [_device_row(in_use, device, holds) for device in in_use.node.devices]
    for row in rows:
        if use := shown.cards.get(row.id):
            row.pool, row.claims = use.card.pool.id[1], sorted(use.claims)
            row.pods = sorted(it.key for it in use.users.values())
            row.notes += use.notes + [f"WARNING: overbooked: {it}" for it in (use.excess,) if it]
    return rows


def _device_row(account: Account, device: Device, holds: list[Allocation]) -> DeviceRow:
    use, holders = account.use(device.id), account.holders(device.id)
    physical_mib = device.memory_mib if device.profiles else device.physical_mib or device.memory_mib
    row = DeviceRow(
        node=account.node.name,
        id=device.id,
        index=device.index,
        family=device.family,
        model=device.model,
        numa=device.numa,
        healthy=device.healthy,
        slots=device.slots,
        slots_used=use.slots,
        memory_mib=device.memory_mib,
        memory_used_mib=use.memory_mib,
        cores=device.cores,
        cores_used=use.cores,
        pods=[holder.key for holder in holders],
        mode=device.mode,
        cordoned=device.cordoned,
        physical_memory_mib=physical_mib,
        memory_at_risk_mib=max(0, use.memory_mib - physical_mib),
        core_shares=_core_shares(device, holders),
        notes=[],
        held_for=sorted(hold.key for hold in holds if any(it.device == device.id for it in hold.grants)),
    )
    row.notes += _device_notes(device, row)
    return row


def _core_shares(device: Device, holders: list[Allocation]) -> list[CoreShare]:
    """Busy pods get equal parts, none more than it asked for. What one leaves goes to the others."""
    if any(grant.profile for each in holders for grant in each.grants if grant.device == device.id):
        return []  # Instances have cores of their own.
    whole = device.core_units or WHOLE
    asked = {each.key: charge_of(each.grants)[device.id].cores * WHOLE // whole for each in holders}
    left, given = float(WHOLE), dict[str, float]()
    for pod in sorted(asked, key=lambda pod: asked[pod] or WHOLE):
        given[pod] = min(asked[pod] or WHOLE, left / (len(asked) - len(given)))
        left -= given[pod]
    return [CoreShare(pod, cores, round(float(given[pod]), 1)) for pod, cores in asked.items()]


def _device_notes(device: Device, row: DeviceRow) -> Iterator[str]:
    if device.cordoned:
        yield "cordoned"
    if device.profiles:
        yield "MIG"
    if row.held_for:
        yield f"room is held for {some_of(row.held_for)}"
    registered_mib, registered_cores = (
        device.registered_mib or device.memory_mib,
        device.registered_cores or device.cores,
    )
    for who, what, logical, base in (
        ("the plugin", "memory", registered_mib, row.physical_memory_mib),
        ("Berth", "memory", device.memory_mib, registered_mib),
        ("the plugin", "cores", registered_cores, device.core_units or WHOLE),
        ("Berth", "cores", device.cores, registered_cores),
    ):
        if base and (ratio := round(logical / base, 2)) > 1:
            yield f"{who} overcommits {what} x{ratio:g}"
    if row.memory_at_risk_mib:
        yield f"WARNING: {row.memory_at_risk_mib} MiB at risk, so pods may run out of memory"
    if row.cores_used > (device.core_units or WHOLE) and row.core_shares:
        shares = (f"{each.pod} {each.under_contention:g}%" for each in row.core_shares)
        yield f"under full contention: {', '.join(shares)}"


def allocation_rows(allocations: Iterable[Allocation]) -> list[AllocationRow]:
    return [allocation_row(each) for each in sorted(allocations, key=lambda it: (it.key, it.pod))]


def allocation_row(allocation: Allocation) -> AllocationRow:
    return AllocationRow(
        namespace=allocation.namespace,
        pod=allocation.name,
        uid=allocation.pod,
        node=allocation.node,
        state=allocation.state,
        resources=allocation.resources,
        devices=[
            *(
                ShareRow(
                    it.device, it.container, it.memory_mib, it.cores, it.spare, in_core_units=it.in_core_units
                )
                for it in allocation.grants
            ),
            *_claimed(allocation),
        ],
        assumed=allocation.assumed,
    )


def _claimed(allocation: Allocation) -> Iterator[ShareRow]:
    for claim in allocation.claims:
        for it in claim.allocation.results:
            yield ShareRow(
                it.device,
                None,
                memory_mib_in(it.consumed) if "memory" in it.consumed else None,
                it.consumed["cores"] // MILLI if "cores" in it.consumed else None,
                driver=it.driver,
                pool=it.pool,
                claim=claim.claim,
                request=it.request,
                capacity={name: format_quantity(amount) for name, amount in sorted(it.consumed.items())},
                admin=it.admin,
            )


def node_problems(state: State, shown: Shown) -> list[str]:
    account, node = shown.account.in_use(), shown.account.node
    problems = list(node.problems.values())
    if node.maintenance_ms and MAINTENANCE_AT not in node.problems:
        problems.append(f"maintenance at {rfc3339(node.maintenance_ms)}")
    if node.name in state.maintenance.drained:
        problems.append("drained")
    if account.stall:
        problems.append(f"its device plugin is stalled: {account.stall}")
    problems += (
        f"{resource} is used above capacity, by {-account.free(resource)}"
        for resource in sorted(account.used)
        if resource in node.allocatable and account.free(resource) < 0
    )
    problems += (
        f"device {device.id} is unhealthy" + (" and in use" if account.use(device.id).slots else "")
        for device in node.devices
        if not device.healthy
    )
    problems += sorted(
        f"the devices of {each.key} are unknown, so all are charged for it"
        for each in account.allocations.values()
        if each.assumed
    )
    return problems + shown.problems
