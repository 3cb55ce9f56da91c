"""The victims of one plan, and the rules about them as a set: whole gangs and disruption budgets."""

from collections import ChainMap
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from berth_model.api.objects import Allocation, AllocationState
from berth_model.preemption.losses import Losses
from berth_model.preemption.policy import PreemptionPolicy
from berth_model.state.queues.gang import MemberCount
from berth_model.state.queues.groups import Group
from berth_model.text import printable

if TYPE_CHECKING:
    from berth_model.framework.eviction_rules import EvictionRule


class VictimUnit(NamedTuple):
    """Allocations that go together: a pod, a subgroup, the rest of a gang, or a hold."""

    allocations: tuple[Allocation, ...]
    rule: "EvictionRule"
    ends_group: bool = False
    dependents: tuple[Allocation, ...] = ()  # They are not evicted, but cannot live without these.


class VictimSet:
    def __init__(self, policy: PreemptionPolicy, parent: "VictimSet | None" = None) -> None:
        self._policy = policy
        self.units: list[VictimUnit] = []
        self._taken: ChainMap[str, None] = parent._taken.new_child() if parent else ChainMap()
        self._ending: ChainMap[str, None] = parent._ending.new_child() if parent else ChainMap()
        self._losses: Losses = parent._losses if parent else Losses()
        # By rule, the queues from which it evicts running pods.
        self._evicts_from: dict[EvictionRule, frozenset[str]] = parent._evicts_from if parent else {}
        self._spent: ChainMap[str, int] = parent._spent.new_child() if parent else ChainMap()
        self._staying: ChainMap[str, MemberCount] = parent._staying.new_child() if parent else ChainMap()

    def branch(self) -> "VictimSet":
        """To try more victims without changing this one."""
        return VictimSet(self._policy, self)

    def has(self, pod: str) -> bool:
        return pod in self._taken

    def take(self, victim: Allocation) -> VictimUnit | str:
        """Adds the victim with all that must go with it, or says why not and changes nothing."""
        policy = self._policy
        rules = [rule for rule in policy.rules_for(victim) if rule.still_allows(victim, self._losses)]
        if not rules:
            return f"{victim.key} is within its rights"
        group = policy.state.queues.groups[victim.group]
        unit, staying = self._unit_of(victim, group, rules[0])
        if group.settings.minimum.is_gang and (
            group.key in policy.grown if unit.ends_group else self._leaves_too_few_bound(unit, group, staying)
        ):
            return f"a mate of {victim.key} is still being bound"
        spent = self._budget_use(unit)
        why = next(filter(None, map(policy.protection, unit.allocations)), "")
        if why := why or self._check_budgets(spent):
            return why
        unit = unit._replace(dependents=self._dependents_of(unit))
        ending = tuple(each for each in (*unit.allocations, *unit.dependents) if each.pod not in self._ending)
        losses, objections = self._losses.plus(policy.preemptor, unit.allocations, ending), []
        for rule in rules:
            evicts_from = self._evicts_from_with(rule, victim)
            to_plan = (each.objection_to_plan(queues, losses) for each, queues in evicts_from.items())
            if not (why := rule.objection(victim, unit, losses) or next(filter(None, to_plan), "")):
                break
            objections.append(why)
        else:
            return objections[0]
        unit = unit._replace(rule=rule)
        self.units.append(unit)
        self._losses, self._evicts_from = losses, evicts_from
        self._spent.update(spent)
        if staying:
            self._staying[group.key] = staying
        self._taken.update(dict.fromkeys(each.pod for each in unit.allocations))
        self._ending.update(dict.fromkeys(each.pod for each in ending))
        return unit

    def _dependents_of(self, unit: VictimUnit) -> tuple[Allocation, ...]:
        state = self._policy.state
        running = (each.pod for each in unit.allocations if each.state is not AllocationState.HELD)
        uids = {uid for pod in running if pod in state.pods for uid in state.dependents.of(state.pods[pod])}
        others = self._present(sorted(uids.difference(each.pod for each in unit.allocations))) if uids else ()
        return tuple(
            it for it in others if it.state is not AllocationState.HELD and it.group in state.queues.groups
        )

    def _evicts_from_with(
        self, rule: "EvictionRule", victim: Allocation
    ) -> dict["EvictionRule", frozenset[str]]:
        if victim.state is AllocationState.HELD:
            return self._evicts_from
        return self._evicts_from | {rule: self._evicts_from.get(rule, frozenset()) | {victim.queue}}

    def _unit_of(
        self, victim: Allocation, group: Group, rule: "EvictionRule"
    ) -> tuple[VictimUnit, MemberCount | None]:
        """Also returns what would be left of its group.

        The victim comes first, since a plan's check takes a unit by its first pod, and no rule may allow the rest.
        """
        policy = self._policy
        if victim.state is AllocationState.HELD:
            hold = policy.state.queues.holds.of_pod.get(victim.pod)
            return VictimUnit(self._present((victim.pod, *(hold.pods if hold else ()))), rule), None
        staying = self._count_of(group)
        pods, minimum = list[str](), group.settings.minimum
        if victim.pod in group.placed and (subgroup := minimum.subgroup_of(group.placed[victim.pod])):
            pods = [uid for uid, pod in group.placed.items() if minimum.subgroup_of(pod) == subgroup]
        allocations = self._present((victim.pod, *pods))
        for allocation in allocations:
            if allocation.pod in group.placed:
                staying.add(group.placed[allocation.pod], -1)
        if staying.shortfall() or policy.takes_whole(group):
            return VictimUnit(self._present((victim.pod, *group.placed)), rule, ends_group=True), staying
        return VictimUnit(allocations, rule), staying

    def _leaves_too_few_bound(self, unit: VictimUnit, group: Group, staying: MemberCount | None) -> bool:
        """A binding can still fail, so a bound pod is not spare on the strength of one that is not."""
        unbound, going = self._policy.unbound_of(group), {each.pod for each in unit.allocations}
        if not (staying and unbound) or going <= unbound.keys():
            return False
        bound = staying.copy()
        for uid, pod in unbound.items():
            if uid not in going and uid not in self._taken and uid not in self._policy.gone:
                bound.add(pod, -1)
        return bool(bound.shortfall())

    def _count_of(self, group: Group) -> MemberCount:
        if group.key in self._staying:
            return self._staying[group.key].copy()
        count = group.placed_count.copy()
        for uid in self._policy.gone:
            if uid in group.placed:
                count.add(group.placed[uid], -1)
        return count

    def _present(self, pods: Iterable[str]) -> tuple[Allocation, ...]:
        allocations = self._policy.allocations
        present = (uid for uid in dict.fromkeys(pods) if uid in allocations and uid not in self._taken)
        return tuple(allocations[uid] for uid in present)

    def _budget_use(self, unit: VictimUnit) -> dict[str, int]:
        spent: dict[str, int] = {}
        for allocation in unit.allocations:
            for budget in self._policy.budgets_of(allocation.pod):
                spent[budget.key] = spent.get(budget.key, self._spent.get(budget.key, 0)) + 1
        return spent

    def _check_budgets(self, spent: dict[str, int]) -> str:
        for key, count in spent.items():
            allowed = self._policy.state.queues.budgets[key].allowed - self._policy.disruptions_under_way.get(
                key, 0
            )
            if count > allowed:
                return f"the disruption budget {printable(key, 317)} allows {max(0, allowed)} more"
        return ""
