"""The columns of `berth get`."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from berth_model.api.quantity import CPU, MEMORY, PODS, counts_devices, format_amount, is_accelerator
from berth_model.state import State
from berth_model.text import some_of
from berth_query.explain.expected_start import ExpectedStart, span
from berth_query.views import nodes, queues


class Table(NamedTuple):
    header: str
    rows: Callable[[State], Sequence[Any]]
    cells: Callable[[Any], Sequence[object]]


def _node_cells(node: nodes.NodeRow) -> Sequence[object]:
    def use(resource: str) -> str:
        amounts = (node.used.get(resource, 0), node.allocatable.get(resource, 0))
        return "/".join(format_amount(resource, amount) for amount in amounts)

    def kept(held: int, reserved: int) -> list[str]:
        return [f"{held} held"] * bool(held) + [f"{reserved} reserved"] * bool(reserved)

    parts = [f"{node.available_devices} of {node.devices} idle"] * bool(node.devices)
    parts += kept(node.held_devices, node.reserved_devices)
    for name in node.counted_devices:
        free, reserved = (
            max(0, node.allocatable.get(name, 0) - node.used.get(name, 0)),
            node.reserved.get(name, 0),
        )
        firm = min(free, node.held.get(name, 0) - reserved)
        parts += [f"{use(name)} {name}", *kept(firm, min(free - firm, reserved))]
    unusable = {
        "stranded": round(node.stranded_devices, 2),
        "cordoned": node.cordoned_devices,
        "faulty": node.faulty_devices,
    }
    parts += [f"{count:g} {mark}" for mark, count in unusable.items() if count]
    holders = {"held": sorted(set(node.held_for) - set(node.reserved_for)), "reserved": node.reserved_for}
    held = [f"room is {how} for {some_of(pods)}" for how, pods in holders.items() if pods]
    notes = ["cordoned"] * node.cordoned + node.problems + held
    return node.name, use(CPU), use(MEMORY), use(PODS), ", ".join(parts), "; ".join(notes)


def _device_cells(device: nodes.DeviceRow) -> Sequence[object]:
    return (
        device.node or "(several)",
        device.id if device.pool else device.index,
        device.model.removeprefix("NVIDIA-") + ("" if device.healthy else " (unhealthy)"),
        f"{device.memory_used_mib}/{device.memory_mib}",
        f"{device.memory_used_mib}/{device.physical_memory_mib}",
        f"{device.cores_used}/{device.cores}",
        f"{device.slots_used}/{device.slots or '-'}",
        some_of(device.pods),
        "; ".join(device.notes),
    )


def _allocation_cells(allocation: nodes.AllocationRow) -> Sequence[object]:
    shares = list(map(_share, allocation.devices))
    whole = [f"{count} {name}" for name, count in allocation.resources.items() if is_accelerator(name)]
    return (
        f"{allocation.namespace}/{allocation.pod}",
        allocation.node,
        allocation.state,
        format_amount(CPU, allocation.resources.get(CPU, 0)),
        format_amount(MEMORY, allocation.resources.get(MEMORY, 0)),
        "unknown, so all are charged" if allocation.assumed else some_of(shares or whole, 2),
    )


def _share(share: nodes.ShareRow) -> str:
    if not share.driver:
        cores = f"{share.cores} units" if share.in_core_units else f"{share.cores}%"
        return f"{share.device} {share.memory_mib} MiB {cores}" + " (spare)" * share.spare
    terms = (
        ["admin access"] if share.admin else [f"{name} {amount}" for name, amount in share.capacity.items()]
    )
    return f"{share.device} ({', '.join(terms)})" if terms else share.device


def _queue_cells(queue: queues.QueueRow) -> Sequence[object]:
    name = "  " * (queue.depth - 1) + "\u2514 " * (queue.depth > 0) + queue.name
    settings = (
        ("capability", queue.capability),
        ("guarantee", queue.guarantee),
        ("held", queue.held),
        ("past use", queue.past_use),
    )
    notes = [f"{label} {_main_amounts(amounts)}" for label, amounts in settings if amounts]
    if queue.fair_share not in ({}, queue.entitled):
        notes.append(f"fair share {_main_amounts(queue.fair_share) or 0}")
    notes += map(_budget_note, queue.budgets)
    notes += [queue.state] * (queue.state != "Open") + [queue.problem] * bool(queue.problem)
    amounts = map(_main_amounts, (queue.used, queue.entitled, queue.borrowed))
    return name, queue.weight, *amounts, f"{queue.share:.0%}", queue.waiting_pods, "; ".join(notes)


def _budget_note(budget: queues.BudgetRow) -> str:
    used = f"{budget.used_hours:g} of {budget.hours:g} {budget.resource.rpartition('/')[2]}-hours in {budget.period}"
    return f"budget {used}" + f", spent until {budget.spent_until} at least" * bool(budget.spent_until)


def _group_cells(group: queues.GroupRow) -> Sequence[object]:
    counts = (group.priority, group.min_member, group.pods, group.bound, group.waiting)
    amounts = map(_main_amounts, (group.used, group.promised))
    return group.job, group.queue, group.phase, *counts, *amounts, group.expected_start or "", _basis(group)


def _basis(start: ExpectedStart) -> str:
    if not (start.expected_start and (between := start.expected_start_range)):
        return start.expected_start_basis or ""
    texts = between.earliest, start.expected_start, between.latest
    early, middle, late = (int(datetime.fromisoformat(it).timestamp() * 1000) for it in texts)
    return f"{start.expected_start_basis} (-{span(middle - early)}, +{span(late - middle)})"


def _main_amounts(amounts: queues.Quantities) -> str:
    """Devices if there are any, since they are what is scarce. JSON has all."""
    devices = [name for name, amount in amounts.items() if counts_devices(name) and amount != "0"]
    others = [name for name, amount in amounts.items() if name != PODS and amount != "0"]
    return ", ".join(f"{amounts[name]} {name.rpartition('/')[2]}" for name in devices or others)


TABLES = {
    "queues": Table(
        "QUEUE WEIGHT USED ENTITLED BORROWED SHARE WAITING NOTES", queues.queue_rows, _queue_cells
    ),
    "groups": Table(
        "GROUP QUEUE PHASE PRIORITY MINIMUM PODS BOUND WAITING USED PROMISED START BASIS",
        queues.group_rows,
        _group_cells,
    ),
    "nodes": Table("NODE CPU MEMORY PODS DEVICES NOTES", nodes.node_rows, _node_cells),
    "devices": Table(
        "NODE INDEX MODEL MEMORY-MIB PHYSICAL-MIB CORES SLOTS PODS NOTES", nodes.device_rows, _device_cells
    ),
    "allocations": Table(
        "POD NODE STATE CPU MEMORY DEVICES",
        lambda state: nodes.allocation_rows(state.ledger.allocations.values()),
        _allocation_cells,
    ),
}
