"""Devices and allocations, which the leading inventory reports, and handovers, which the binder does."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import Metric

from berth_model.devices import WHOLE, Device, Use
from berth_model.objects import AllocationState
from berth_model.state import State
from berth_runtime.metrics.gauges import MIB, gauge, single

_LABELS = ("node", "family", "model")
_SUMS: dict[str, tuple[str, Callable[[Device, Use], float]]] = {
    "memory_bytes": ("Memory that may be given out.", lambda device, _: device.memory_mib * MIB),
    "memory_allocated_bytes": ("Memory given out.", lambda _, use: use.memory_mib * MIB),
    "compute": ("Compute that may be given out, in devices.", lambda device, _: device.cores / WHOLE),
    "compute_allocated": ("Compute given out, in devices.", lambda _, use: use.cores / WHOLE),
}


def device_uses(state: State) -> list[tuple[str, Device, Use]]:
    return [
        (name, device, account.use(device.id))
        for name, account in state.ledger.nodes.items()
        for device in account.node.devices
    ]


def device_metrics(state: State) -> Iterator[Metric]:
    uses = device_uses(state)
    counts = Counter((node, it.family, it.model, _condition(it, use)) for node, it, use in uses)
    yield gauge("berth_devices", "Devices that a plugin has registered.", (*_LABELS, "state"), counts.items())
    for name, (meaning, measure) in _SUMS.items():
        sums: dict[tuple[str, ...], float] = {}
        for node, device, use in uses:
            key = (node, device.family, device.model)
            sums[key] = sums.get(key, 0) + measure(device, use)
        yield gauge(f"berth_device_{name}", meaning, _LABELS, sums.items())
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


def _condition(device: Device, use: Use) -> str:
    if not device.healthy:
        return "unhealthy"
    return "allocated" if use.slots else "cordoned" if device.cordoned else "idle"
