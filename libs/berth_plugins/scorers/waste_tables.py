"""What a mix of pods is expected to leave unused on each kind of card, as tables of integers.

Waste is in units of which a whole card has `CARD`. docs/packing.md explains the three terms.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from berth_model.api.devices import WHOLE
from berth_model.framework.index.arrays import MILLION, Column, np

PERCENT = 1000
CARD = WHOLE * PERCENT

# A card gets no further pod with about these odds, against those of a pod that fits. So a gap that only rare
# pods fit counts as mostly lost.
_ODDS_OF_NO_MORE = 16
# How much of the cards that a node could not use for lack of CPU or memory counts as lost:
# if the average pod came, and if each did.
_STRANDED_BY_AVERAGE_PERCENT = 20
_STRANDED_BY_EACH_PERCENT = 8
_IDLE_TOGETHER_PERCENT = 10
_IDLE_MARKUP_PERCENT = 30
_COMMON_PERCENT = 10

# Ratios are told apart in this many steps up to the average, and up to a multiple of it.
_STEPS = 64
_LAST_STEP = 8 * _STEPS


class CardDemand(NamedTuple):
    pods: int
    cards: int
    percent: int  # Of each card.
    host: tuple[int, ...]  # What it needs of the node beside the cards, such as CPU.


class HostNeed(NamedTuple):
    """For one resource, by kind of card. A pod's ratio is how much of the resource it needs per card."""

    per_card: Column  # The average ratio.
    # By step, sums in millionths over the larger ratios: their weights, and those divided by the ratio.
    above: Column
    relief: Column

    def stranded(self, kind: Column, supply: Column, free: Column) -> Column:
        """For each node, how much of its `free` cards counts as lost because the supply would run out first."""
        served = supply * CARD // self.per_card[kind]
        step = np.minimum(_STEPS * served // np.maximum(free, 1), _LAST_STEP)  # The ratio that it just meets.
        lost: Column = (free * self.above[kind, step] - served * self.relief[kind, step]) // MILLION
        return lost


class Tables(NamedTuple):
    """Each is indexed by kind of card first."""

    leftover: Column  # By a card's free percent.
    together: Column  # By a node's idle cards: what it is worth that they are on one node.
    host_needs: tuple[HostNeed, ...]


# Most changes to a node leave the demands as they were.
@lru_cache(maxsize=8)
def tables_for(by_kind: tuple[tuple[CardDemand, ...], ...], most_cards: int, resources: int) -> Tables:
    host_needs = (
        zip(*(_host_need(each, resource) for each in by_kind), strict=True) for resource in range(resources)
    )
    return Tables(
        np.stack([_leftover(each) for each in by_kind]),
        np.stack([_together(each, most_cards) for each in by_kind]),
        tuple(HostNeed(*map(np.array, fields)) for fields in host_needs),
    )


def _leftover(demands: Sequence[CardDemand]) -> Column:
    """What stays free of a card in the end, if it goes on taking shares of the mix that fit.

    A share is the likelier the more it leaves. Those that fit well are wanted by every card, and run out.
    """
    supply: dict[int, int] = {}
    for demand in demands:
        supply[demand.percent] = supply.get(demand.percent, 0) + demand.pods * demand.cards
    no_more = PERCENT * max(1, sum(supply.values()))
    leftover = [0]
    for free in range(1, WHOLE + 1):
        outcomes = [(no_more, free * PERCENT)]
        for percent, pods in supply.items():
            if percent <= free:
                left = leftover[free - percent]
                outcomes.append((_ODDS_OF_NO_MORE * pods * (PERCENT + left), left))
        leftover.append(sum(odds * left for odds, left in outcomes) // sum(odds for odds, _ in outcomes))
    leftover[WHOLE] += _idle_markup(leftover, supply)
    return np.array(leftover, np.int64)


def _idle_markup(leftover: list[int], supply: dict[int, int]) -> int:
    """Makes a share take an idle card sooner than spoil a gap that another share would fill better.

    It stays below the point, even if that is negative, where a common share would leave its best partner for
    an idle card. Past that point shares no longer pair up, and use up the cards that whole pods need.
    """
    parts = {percent: pods for percent, pods in supply.items() if percent < WHOLE}
    common = [it for it, pods in parts.items() if 100 * pods >= _COMMON_PERCENT * sum(parts.values())]
    markup = leftover[WHOLE] * _IDLE_MARKUP_PERCENT // 100
    for one in common:
        gaps = [WHOLE - other for other in common if one + other <= WHOLE]
        if gaps:
            on_idle = leftover[WHOLE - one] - leftover[WHOLE]
            gain = on_idle - min(leftover[gap - one] - leftover[gap] for gap in gaps)
            markup = min(markup, gain - max(abs(gain) // 8, PERCENT // 20))
    return markup


def _together(demands: Sequence[CardDemand], most_cards: int) -> Column:
    """Idle cards, weighted by the share of pods that need several and would find enough."""
    pods = max(1, sum(demand.pods for demand in demands))
    several = [demand for demand in demands if demand.cards > 1]
    served = [sum(it.pods for it in several if it.cards <= idle) for idle in range(most_cards + 1)]
    worth = [idle * PERCENT * _IDLE_TOGETHER_PERCENT * count // pods for idle, count in enumerate(served)]
    return np.array(worth, np.int64)


def _host_need(demands: Sequence[CardDemand], resource: int) -> tuple[int, Column, Column]:
    """One kind's part of a `HostNeed`."""
    percents = sum(it.pods * it.cards * it.percent for it in demands)
    needed = sum(it.pods * it.host[resource] for it in demands)
    weights = np.zeros(_LAST_STEP + 2, np.int64)  # In millionths, by ratio. The last stays 0.
    if needed:
        weights[_STEPS] = MILLION * _STRANDED_BY_AVERAGE_PERCENT // 100
        for demand in demands:
            size = demand.cards * demand.percent
            step = min(_STEPS * demand.host[resource] * percents // (size * needed), _LAST_STEP)
            weights[step] += MILLION * _STRANDED_BY_EACH_PERCENT * demand.pods * size // (100 * percents)
    relief = weights * _STEPS // np.maximum(np.arange(len(weights)), 1)
    return max(1, needed * WHOLE // max(1, percents)), _sums_after(weights), _sums_after(relief)


def _sums_after(values: Column) -> Column:
    return values[::-1].cumsum()[::-1][1:]
