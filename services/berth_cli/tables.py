"""The columns of `berth get`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from berth_model.quantity import CPU, MEMORY, PODS, format_amount, is_accelerator
from berth_model.state import State
from berth_model.text import some_of
from berth_query import views


class Table(NamedTuple):
    header: str
    rows: Callable[[State], Sequence[Any]]
    cells: Callable[[Any], Sequence[object]]


def _node_cells(node: views.NodeRow) -> Sequence[object]:
    def use(resource: str) -> str:
        amounts = (node.used.get(resource, 0), node.allocatable.get(resource, 0))
        return "/".join(format_amount(resource, amount) for amount in amounts)

    if node.devices:
        devices = f"{node.idle_devices} of {node.devices} idle"
    else:
        devices = ", ".join(f"{use(name)} {name}" for name in node.allocatable if is_accelerator(name))
    notes = ["cordoned"] * node.cordoned + node.problems
    return node.name, use(CPU), use(MEMORY), use(PODS), devices, "; ".join(notes)


def _device_cells(device: views.DeviceRow) -> Sequence[object]:
    return (
        device.node,
        device.index,
        device.model + ("" if device.healthy else " (unhealthy)"),
        f"{device.memory_used_mib}/{device.memory_mib}",
        f"{device.memory_used_mib}/{device.physical_memory_mib}",
        f"{device.cores_used}/{device.cores}",
        f"{device.slots_used}/{device.slots}",
        some_of(device.pods),
        "; ".join(device.notes),
    )


def _allocation_cells(allocation: views.AllocationRow) -> Sequence[object]:
    shares = [f"{each.device} {each.memory_mib} MiB {each.cores}%" for each in allocation.devices]
    whole = [f"{count} {name}" for name, count in allocation.resources.items() if is_accelerator(name)]
    return (
        f"{allocation.namespace}/{allocation.pod}",
        allocation.node,
        allocation.state,
        format_amount(CPU, allocation.resources.get(CPU, 0)),
        format_amount(MEMORY, allocation.resources.get(MEMORY, 0)),
        "unknown, so all are charged" if allocation.assumed else some_of(shares or whole, 2),
    )


TABLES = {
    "nodes": Table("NODE CPU MEMORY PODS DEVICES NOTES", views.node_rows, _node_cells),
    "devices": Table(
        "NODE INDEX MODEL MEMORY-MIB PHYSICAL-MIB CORES SLOTS PODS NOTES", views.device_rows, _device_cells
    ),
    "allocations": Table("POD NODE STATE CPU MEMORY DEVICES", views.allocation_rows, _allocation_cells),
}
