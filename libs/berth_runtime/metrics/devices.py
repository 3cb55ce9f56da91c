"""Devices and allocations, which the leading inventory reports, and handovers, which the binder does."""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client import Metric

from berth_model.api.devices import WHOLE, Device, Use
from berth_model.api.objects import AllocationState
from berth_model.ledger import Account
from berth_model.state import State
from berth_model.state.dra.shown import show_all
from berth_runtime.metrics.gauges import MIB, gauge, single

_LABELS = ("node", "family", "model")
# Name, meaning, and the fraction that turns the ledger's unit into the gauge's.
_SUMS = (
    ("memory_bytes", "Memory that may be given out.", MIB, 1),
    ("memory_allocated_bytes", "Memory given out.", MIB, 1),
    ("compute", "Compute that may be given out, in devices.", 1, WHOLE),
    ("compute_allocated", "Compute given out, in devices.", 1, WHOLE),
)


def device_uses(state: State) -> list[tuple[str, Device, Use]]:
    return [
        (account.node.name, device, account.use(device.id))
        for account in map(Account.in_use, state.ledger.nodes.values())
        for device in account.node.devices
    ]


def device_metrics(state: State) -> Iterator[Metric]:
    counts: Counter[tuple[str, ...]] = Counter()
    sums: dict[tuple[str, ...], list[float]] = {}
    for shown in show_all(state):  # In one pass: no decision is made meanwhile.
        account = shown.account
        node, in_use = account.node.name, account.in_use()
        for device in account.node.devices:
            use, key = in_use.use(device.id), (node, device.family, device.model)
            counts[*key, _condition(device, use, account.use(device.id))] += 1
            total = sums.setdefault(key, [0, 0, 0, 0])
            total[0] += device.memory_mib
            total[1] += use.memory_mib
            total[2] += device.cores * WHOLE / (device.core_units or WHOLE)
            total[3] += use.cores * WHOLE / (device.core_units or WHOLE)
    yield gauge(
        "berth_devices",
        "Devices that a plugin or DRA driver has published.",
        (*_LABELS, "state"),
        counts.items(),
    )
    for index, (name, meaning, times, over) in enumerate(_SUMS):
        rows = ((key, total[index] * times / over) for key, total in sums.items())
        yield gauge(f"berth_device_{name}", meaning, _LABELS, rows)
    states = Counter(allocation.state for allocation in state.ledger.allocations.values())
    live = (((each,), states[each]) for each in AllocationState if each is not AllocationState.RELEASED)
    yield gauge("berth_allocations", "Pods that are charged to a node.", ("state",), live)
    yield single("berth_nodes", "Nodes.", len(state.ledger.nodes))
    stalled = sum(bool(account.stall) for account in state.ledger.nodes.values())
    yield single("berth_nodes_stalled", "Nodes whose device plugin leaves a pod unserved.", stalled)


def handover_metrics(state: State, bound_at_ms: Mapping[str, int], now_ms: int) -> Iterator[Metric]:
    """The binder locks a node just before it binds, and the plugin frees it when it has served the pod."""
    ages_ms: dict[str, int] = {}
    for uid, since_ms in bound_at_ms.items():
        status = state.pods[uid].status
        if status.awaits_devices and not (status.finished or status.deleting):
            ages_ms[status.node] = max(ages_ms.get(status.node, 0), now_ms - since_ms)
    rows = (((node,), age_ms / 1000) for node, age_ms in ages_ms.items())
    yield gauge(
        "berth_node_lock_age_seconds", "How long a bound pod has awaited its plugin.", ("node",), rows
    )


def _condition(device: Device, use: Use, with_holds: Use) -> str:
    if not device.healthy:
        return "unhealthy"
    if with_holds.slots:
        return "allocated" if use.slots else "held"
    return "cordoned" if device.cordoned else "idle"
