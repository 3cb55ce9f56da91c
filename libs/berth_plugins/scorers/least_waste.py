"""The policy `least-waste`: the node and the card on which a pod adds least to the waste that is expected.

It only ranks. Whether the pod fits is still for the filters to say, so a rough estimate costs packing and no more.
"""

from collections.abc import Iterable
from typing import NamedTuple

from berth_model.api.config import LEAST_WASTE
from berth_model.api.devices import WHOLE, Ask, Device, DeviceRequest, Stage
from berth_model.api.objects import Shape
from berth_model.api.quantity import CPU, MEMORY
from berth_model.api.value import fingerprint
from berth_model.framework.index.arrays import Column, Mask, np
from berth_model.framework.index.node_index import NodeIndex
from berth_model.framework.scorer import Scoring
from berth_model.state.pod_mix import Edition
from berth_plugins.filters.node_rules import allowed_by
from berth_plugins.scorers.node_policies import ByLoad, load
from berth_plugins.scorers.resource_claims import tightest_fit
from berth_plugins.scorers.waste_tables import CARD, PERCENT, CardDemand, tables_for

# What cards need beside them, with units in which no product below overflows.
_HOST_UNITS = {CPU: 1, MEMORY: 1 << 20}
_MAX_HOST_AMOUNT = 1 << 26
_NO_ROOM = 1000 * CARD
_MAX_MEMOS = 256


class Waste(NamedTuple):
    added: Column
    # The best card's position among the node's, for a pod that wants part of one. Else, and elsewhere, -1.
    card: Column


class LeastWastePolicy(ByLoad):
    name = LEAST_WASTE

    def keys(self, scoring: Scoring) -> Iterable[Column]:
        gaps = [] if (fit := tightest_fit(scoring)) is None else [fit]
        return -_waste_of(scoring).added, *gaps, load(scoring)

    def device_for(self, scoring: Scoring, row: int) -> Device | None:
        request = scoring.pod.shape.devices
        if request is None or (position := _waste_of(scoring).card[row]) < 0:
            return None
        devices = scoring.index.accounts[row].node.devices
        return [device for device in devices if device.family == request.family][int(position)]

    def explain(self, scoring: Scoring, winner: int, loser: int) -> str:
        added = _waste_of(scoring).added
        if not (more := added[loser] - added[winner]):
            if (fit := tightest_fit(scoring)) is not None and fit[winner] != fit[loser]:
                return f"node policy {self.name} found a device that the pod fills better"
            return super().explain(scoring, winner, loser)
        cards = f"{more / CARD:.3f}" if 1000 * more >= CARD else "under 0.001"
        return f"node policy {self.name} expected {cards} of a card more to go unused with the pod there"


def _waste_of(scoring: Scoring) -> Waste:
    if not isinstance(waste := scoring.memo, Waste):
        edition, shape = scoring.state.mix.edition, scoring.pod.shape
        waste = scoring.memo = estimate(scoring.index, edition, shape, scoring.candidates)
    return waste


def estimate(index: NodeIndex, edition: Edition, shape: Shape, candidates: Mask) -> Waste:
    """Only the candidates' rows mean anything. A node with no registered devices adds no waste."""

    def for_family(family: str, shape: Shape) -> Waste:
        estimator = index.derived.get((LEAST_WASTE, family))
        if not (isinstance(estimator, _Estimator) and estimator.edition is edition):
            estimator = index.derived[LEAST_WASTE, family] = _Estimator(index, edition, family)
        return estimator.waste(shape, candidates)

    if shape.devices and shape.devices.family in index.devices:
        return for_family(shape.devices.family, shape)
    # It still takes CPU and memory from the cards of any family.
    bare, nothing = Shape(shape.resources), np.zeros(len(candidates), np.int64)
    return Waste(sum((for_family(family, bare).added for family in index.devices), nothing), nothing - 1)


class _Memo(NamedTuple):
    """For one shape. A row holds as long as the node's revision is the one that is noted here."""

    waste: Waste
    revisions: Column
    percent: Column  # Of a card, by kind.


class _Estimator:
    """One family's tables, and what was worked out from them. It holds until the mix or a node changes."""

    def __init__(self, index: NodeIndex, edition: Edition, family: str) -> None:
        self.edition, self._index, self._devices = edition, index, index.devices[family]
        demands = _demands_by_kind(index, edition, family)
        self._tables = tables_for(demands, len(self._devices.kind), len(_HOST_UNITS))
        self._memos: dict[bytes, _Memo] = {}

    def waste(self, shape: Shape, candidates: Mask) -> Waste:
        key, revisions = fingerprint((shape.resources, shape.devices)), self._index.revisions
        memo = self._memos.pop(key, None) or self._new_memo(shape.devices)
        if len(self._memos) >= _MAX_MEMOS:
            del self._memos[next(iter(self._memos))]
        self._memos[key] = memo
        if len(rows := np.flatnonzero(candidates & self._devices.registered & (memo.revisions != revisions))):
            memo.waste.added[rows], memo.waste.card[rows] = self._work_out(shape, memo.percent, rows)
            memo.revisions[rows] = revisions[rows]
        return memo.waste

    def _new_memo(self, request: DeviceRequest | None) -> _Memo:
        zeros = np.zeros_like(self._index.revisions)
        percent = [_percent(request, card) if request else 0 for card in self._devices.kinds]
        return _Memo(Waste(zeros, zeros - 1), zeros - 1, np.array(percent, np.int64))

    def _work_out(self, shape: Shape, percent: Column, rows: Column) -> Waste:
        """In the terms that concern a whole node, the kind of its first card speaks for all."""
        kinds, free = self._devices.kind.take(rows, axis=1), self._devices.free_percent(rows)
        added, taken, card = np.zeros_like(rows), np.zeros_like(rows), np.full_like(rows, -1)
        if shape.devices:
            added, taken, card = self._take_cards(shape.devices, rows, kinds, free, percent[kinds])
        # From here on there are two lines: before, and with the pod.
        total = free.sum(axis=0)
        cards = PERCENT * np.maximum([total, total - taken], 0)
        for resource, wanted, need in zip(
            _HOST_UNITS, _host_amounts(shape), self._tables.host_needs, strict=True
        ):
            supply = np.minimum(self._index.free(resource)[rows] // _HOST_UNITS[resource], _MAX_HOST_AMOUNT)
            before, after = need.stranded(kinds[0], np.maximum([supply, supply - wanted], 0), cards)
            added += after - before
        return Waste(added, card)

    def _take_cards(
        self, request: DeviceRequest, rows: Column, kinds: Column, free: Column, percent: Column
    ) -> tuple[Column, Column, Column]:
        """For each node: the waste that the best cards add, the percent taken of them, and `Waste.card`."""
        leftover, together, _ = self._tables
        added = leftover[kinds, np.maximum(free - percent, 0)] - leftover[kinds, free]
        is_idle = free == WHOLE
        idle, each_row = is_idle.sum(axis=0), np.arange(len(rows))

        def splitting(cards: Column | int) -> Column:
            lost: Column = together[kinds[0], idle] - together[kinds[0], np.maximum(idle - cards, 0)]
            return lost

        fitting = self._devices.fitting(request, request.asks[0]).take(rows, axis=1)
        cost = np.where(fitting, added + is_idle * splitting(1), _NO_ROOM)
        if (count := _cards(request)) == 1:
            best = cost.argmin(axis=0)
            taken = percent[best, each_row]
            # Whole cards are all alike here, which leaves the choice to the card policy.
            return cost[best, each_row], taken, np.where((taken < WHOLE) & (len(request.asks) == 1), best, -1)
        chosen = cost.argsort(axis=0, kind="stable")[:count], each_row
        total = added[chosen].sum(axis=0) + splitting(is_idle[chosen].sum(axis=0))
        return total, percent[chosen].sum(axis=0), np.full_like(rows, -1)


def _demands_by_kind(index: NodeIndex, edition: Edition, family: str) -> tuple[tuple[CardDemand, ...], ...]:
    """A pod counts for a kind of card if its rules let it onto any node that has one."""
    devices = index.devices[family]
    has_kind = np.array(
        [(devices.present & (devices.kind == it)).any(axis=0) for it in devices.kinds.values()]
    )
    demands: list[list[CardDemand]] = [[] for _ in devices.kinds]
    for shape, pods in edition:
        if (request := shape.devices) and request.family == family:
            reachable = (has_kind & allowed_by(index, shape.rules)).any(axis=1)
            count, host = _cards(request), _host_amounts(shape)
            for card, kind in devices.kinds.items():
                if reachable[kind] and _may_use(request, card):
                    demands[kind].append(CardDemand(pods, count, _percent(request, card), host))
    return tuple(map(tuple, demands))


def _running(request: DeviceRequest) -> list[Ask]:
    return [ask for ask in request.asks if ask.stage is not Stage.INIT] or [request.asks[0]]


def _cards(request: DeviceRequest) -> int:
    return sum(ask.count for ask in _running(request))


def _percent(request: DeviceRequest, card: Device) -> int:
    """Of each card, by the scarcer of memory and cores. Several containers count as their average."""

    def percent(ask: Ask) -> int:
        if ask.cores == WHOLE:
            return WHOLE
        memory = -(-WHOLE * ask.memory_on(card) // max(1, card.memory_mib))
        cores = -(-WHOLE * ask.cores_on(card) // card.cores) if card.cores else 0
        return min(WHOLE, max(1, memory, cores))

    return sum(ask.count * percent(ask) for ask in _running(request)) // _cards(request)


def _may_use(request: DeviceRequest, card: Device) -> bool:
    fits = all(ask.memory_on(card) <= card.largest_share_mib for ask in request.asks)
    return fits and all(rule.allows(card) for rule in request.filters if rule.by != "id")


def _host_amounts(shape: Shape) -> tuple[int, ...]:
    return tuple(
        min(shape.resources.get(name, 0) // unit, _MAX_HOST_AMOUNT) for name, unit in _HOST_UNITS.items()
    )
