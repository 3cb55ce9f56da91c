"""Nodes, devices and allocations as `berth get` lists them."""

from msgspec import Struct

from berth_model.ledger import Account
from berth_model.objects import Allocation
from berth_model.quantity import Resources
from berth_model.state import State


class NodeRow(Struct):
    name: str
    cordoned: bool
    allocatable: Resources
    used: Resources
    devices: int
    idle_devices: int
    problems: list[str]


class DeviceRow(Struct):
    node: str
    id: str
    index: int
    family: str
    model: str
    numa: int
    healthy: bool
    slots: int
    slots_used: int
    memory_mib: int
    memory_used_mib: int
    cores: int
    cores_used: int
    pods: list[str]


class ShareRow(Struct):
    device: str
    container: int
    memory_mib: int
    cores: int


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
    return [
        NodeRow(
            name=name,
            cordoned=account.node.cordoned,
            allocatable=account.node.allocatable,
            used=dict(sorted(account.used.items())),
            devices=len(account.node.devices),
            idle_devices=sum(
                each.healthy and not account.use(each.id).slots for each in account.node.devices
            ),
            problems=_problems(account),
        )
        for name, account in sorted(state.ledger.nodes.items())
    ]


def device_rows(state: State) -> list[DeviceRow]:
    return [
        DeviceRow(
            node=name,
            id=device.id,
            index=device.index,
            family=device.family,
            model=device.model,
            numa=device.numa,
            healthy=device.healthy,
            slots=device.slots,
            slots_used=account.use(device.id).slots,
            memory_mib=device.memory_mib,
            memory_used_mib=account.use(device.id).memory_mib,
            cores=device.cores,
            cores_used=account.use(device.id).cores,
            pods=[holder.key for holder in account.holders(device.id)],
        )
        for name, account in sorted(state.ledger.nodes.items())
        for device in account.node.devices
    ]


def allocation_rows(state: State) -> list[AllocationRow]:
    return [allocation_row(each) for each in sorted(state.ledger.allocations.values(), key=lambda it: it.key)]


def allocation_row(allocation: Allocation) -> AllocationRow:
    return AllocationRow(
        namespace=allocation.namespace,
        pod=allocation.name,
        uid=allocation.pod,
        node=allocation.node,
        state=allocation.state,
        resources=allocation.resources,
        devices=[
            ShareRow(each.device, each.container, each.memory_mib, each.cores) for each in allocation.grants
        ],
        assumed=allocation.assumed,
    )


def _problems(account: Account) -> list[str]:
    node = account.node
    problems = list(node.problems.values())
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
    return problems
