"""Within a queue, higher priority evicts lower."""

from collections.abc import Iterable
from functools import cached_property

from berth_model.api.events import Rule
from berth_model.api.objects import Allocation
from berth_model.api.quantity import Resources
from berth_model.framework.eviction_rules import EvictionRule
from berth_model.framework.triggers import Demand
from berth_model.preemption.losses import Losses
from berth_model.preemption.victims import VictimUnit
from berth_model.queues.shares import Shares
from berth_model.state import State
from berth_model.state.queues.groups import Group
from berth_model.state.queues.usage import total_usage


class LowerPriority(EvictionRule):
    recorded_as = Rule.PRIORITY
    switch = "preempt"

    @staticmethod
    def could_apply(state: State, shares: Shares, demand: Demand, need: Resources) -> bool:
        return any(other < demand.priority for other in state.queues.by_priority.get(demand.queue, ()))

    def candidates(self) -> Iterable[str]:
        queues = self.state.queues
        for priority, groups in queues.by_priority.get(self.preemptor.queue, {}).items():
            if priority < self.preemptor.priority:
                yield from (uid for key in groups for uid in queues.charged.get(key, ()))

    def allows(self, victim: Allocation, group: Group) -> bool:
        return victim.queue == self.preemptor.queue and self._is_lower(victim)

    def objection(self, victim: Allocation, unit: VictimUnit, after: Losses) -> str:
        if self._would_be_reclaimed:
            return "it would take its queue beyond its share, while another queue waits to reclaim that"
        mate = next(
            (each for each in (*unit.allocations, *unit.dependents) if not self._is_lower(each)), None
        )
        return f"{mate.key} would have to go with {victim.key}, and its priority is not lower" if mate else ""

    def allows_terminating(self, group: Group) -> bool:
        lowest = group.settings.priority if group.settings.explicit else group.lowest_priority
        return group.settings.queue == self.preemptor.queue and lowest < self.preemptor.priority

    def explain(self, victim: Allocation) -> str:
        mine, theirs = self.preemptor.priority, self.preemptor.priority_of(victim)
        return f"its priority of {mine} is above {theirs} in queue {victim.queue}"

    @cached_property
    def _would_be_reclaimed(self) -> bool:
        """Large groups of two queues can each displace their own queue's small group, and be displaced by the other's.

        So once it has lost a hold, it does not preempt in order to borrow while an entitled group that lost one waits.
        """
        preemptor, shares = self.preemptor, self.preemptor.shares
        if not preemptor.group.has_lost_hold:
            return False
        lower = total_usage(filter(None, map(preemptor.allocations.get, self.candidates())))
        more = {name: max(0, amount - lower.get(name, 0)) for name, amount in preemptor.need.items()}
        measure = shares.measure(preemptor.queue, preemptor.need)
        if not any(more[name] for name in measure) or shares.is_owed(preemptor.queue, more):
            return False
        waiting = (it for it in self.state.queues.groups.values() if it.has_lost_hold and it.wanted)
        others = self.state.queues.tree.paths.keys() - {preemptor.queue}
        return any(
            it.settings.queue in others and shares.is_owed(it.settings.queue, it.wanted) for it in waiting
        )

    def _is_lower(self, victim: Allocation) -> bool:
        return self.preemptor.priority_of(victim) < self.preemptor.priority
