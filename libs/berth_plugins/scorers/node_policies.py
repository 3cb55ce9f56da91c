"""The node policies that go by how full a node is."""

from collections.abc import Iterable

from berth_model.api.config.card_policy import BINPACK, SPREAD
from berth_model.api.devices import WHOLE
from berth_model.api.quantity import CPU, MEMORY, PODS, format_amount, is_accelerator
from berth_model.framework.index.arrays import MILLION, Column, np
from berth_model.framework.index.node_index import NodeIndex
from berth_model.framework.scorer import NodePolicy, Scoring
from berth_model.state.queues.usage import MILLI, format_usage, usage_of
from berth_plugins.scorers.resource_claims import claimed_load

_MAX_CPU = 1 << 40  # Keeps products within 64 bits.


class ByLoad(NodePolicy):
    def explain(self, scoring: Scoring, winner: int, loser: int) -> str:
        ours, theirs = _use(scoring, winner), _use(scoring, loser)
        if ours == theirs:
            return f"it was as full ({theirs}), so a finer point of node policy {self.name}, or the name, decided"
        return f"node policy {self.name} preferred {ours} to its {theirs}"


class BinpackPolicy(ByLoad):
    name = card_policy = BINPACK
    stays_on_node = True

    def keys(self, scoring: Scoring) -> Iterable[Column]:
        return (load(scoring),)


class SpreadPolicy(ByLoad):
    name = card_policy = SPREAD
    packs_domains = False

    def keys(self, scoring: Scoring) -> Iterable[Column]:
        emptiness, request = [-load(scoring), -scoring.index.used(PODS)], scoring.pod.shape.devices
        return reversed(emptiness) if request and request.spread_by_pods else emptiness


class BestFitPolicy(ByLoad):
    name, card_policy = "best-fit", BINPACK

    def keys(self, scoring: Scoring) -> Iterable[Column]:
        return (-_room(scoring),)

    def explain(self, scoring: Scoring, winner: int, loser: int) -> str:
        if (room := _room(scoring))[winner] == room[loser]:
            return super().explain(scoring, winner, loser)
        return f"it had more CPU and devices free, and node policy {self.name} takes the tightest node"


def load(scoring: Scoring) -> Column:
    """How full each node is, by the pod's accelerator, or by CPU and memory if it wants none."""
    if (claimed := claimed_load(scoring)) is None:
        return _plugin_load(scoring)
    # On the scale of a plugin's devices, since nodes of both kinds may compete for the pod.
    has_accelerator = any(map(is_accelerator, scoring.pod.shape.resources))
    return np.maximum(3 * claimed, _plugin_load(scoring)) if has_accelerator else 3 * claimed


def _plugin_load(scoring: Scoring) -> Column:
    index, shape, request = scoring.index, scoring.pod.shape, scoring.pod.shape.devices
    accelerator = (request and request.resource) or next(filter(is_accelerator, shape.resources), None)
    if accelerator is None:
        return index.fullness(CPU) + index.fullness(MEMORY)
    devices = index.devices.get(request.family) if request else None
    if request and devices and not request.count_only:
        return devices.load  # Nodes that register none cannot take the pod.
    # A whole device uses its slots, cores and memory alike: three times its share.
    whole = 3 * index.fullness(accelerator)
    return np.where(devices.registered, devices.load, whole) if devices else whole


def _room(scoring: Scoring) -> Column:
    """Free CPU plus free devices, each as a share of the largest node's."""
    index = scoring.index
    cpu = index.free(CPU)
    room: Column = MILLION * np.clip(cpu, 0, _MAX_CPU) // np.clip((cpu + index.used(CPU)).max(), 1, _MAX_CPU)
    for devices in index.devices.values():
        free = devices.free_percent(np.arange(len(cpu))).sum(axis=0)
        room = room + MILLION * free // (WHOLE * max(1, int(devices.present.sum(axis=0).max())))
    if (claimed := claimed_load(scoring)) is not None:
        room = room + (MILLION - claimed) * _has_dra_devices(index)
    return room


def _has_dra_devices(index: NodeIndex) -> Column:
    return index.labels.of_accounts("has DRA devices", lambda it: bool(it.supply.amounts), index.all_rows)


def _use(scoring: Scoring, row: int) -> str:
    account = scoring.index.accounts[row]
    if account.supply.amounts and (claimed := claimed_load(scoring)) is not None:
        return f"{claimed[row] * WHOLE // MILLION}% of the DRA devices in use"
    accelerator = next(filter(is_accelerator, scoring.pod.shape.resources), None)
    resource = accelerator or CPU
    used = format_usage(resource, sum(usage_of(it).get(resource, 0) for it in account.allocations.values()))
    if accelerator and account.node.devices:
        total = format_usage(resource, len(account.node.devices) * MILLI)
    else:
        total = format_amount(resource, account.node.allocatable.get(resource, 0))
    return f"{used} of {total} {resource} in use"
