"""Who may be evicted for whom, one pod at a time. `victims` has the rules about sets of pods."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from berth_model.api.objects import Allocation, AllocationState, Phase, Pod
from berth_model.api.queues import Budget
from berth_model.preemption.overdue import spared_until_ms
from berth_model.preemption.preemptor import Preemptor
from berth_model.queues.staleness import describe_stale, stale_for_eviction
from berth_model.state import State
from berth_model.state.queues.groups import Group

if TYPE_CHECKING:
    from berth_model.framework.eviction_rules import EvictionRule


class PreemptionPolicy:
    """The eviction rules as they apply to one preemptor, and the protections that hold against all rules."""

    def __init__(
        self,
        preemptor: Preemptor,
        rules: Sequence[type["EvictionRule"]],
        gone: Collection[str],
        grown: Collection[str],
    ) -> None:
        """Earlier plans in the same decision evicted the pods `gone`, and added to the groups `grown`."""
        self.preemptor = preemptor
        self.state, self.group, self.now_ms = preemptor.state, preemptor.group, preemptor.now_ms
        self.allocations, self.gone, self.grown = preemptor.allocations, gone, grown
        self.rules = [rule(preemptor) for rule in rules]
        self._queues = self.state.queues
        self._unbound: dict[str, dict[str, Pod]] = {}

    def candidates(self) -> list[Allocation]:
        """All that a rule allows, protected or not, in order of uid."""
        uids = sorted({uid for rule in self.rules for uid in rule.candidates()})
        return [self.allocations[uid] for uid in uids if self.rule_for(self.allocations[uid])]

    def rule_for(self, victim: Allocation) -> "EvictionRule | None":
        return next(self.rules_for(victim), None)

    def rules_for(self, victim: Allocation) -> Iterator["EvictionRule"]:
        """Those that allow its eviction, whatever protects it."""
        group = self._queues.groups.get(victim.group)
        if group is not None and group is not self.group and victim.queue in self._queues.tree.paths:
            for rule in self.rules:
                if rule.allows(victim, group):
                    yield rule

    def unbound_of(self, group: Group) -> Mapping[str, Pod]:
        """Its pods that have room and no node yet."""
        if group.key not in self._unbound:
            self._unbound[group.key] = {uid: it for uid, it in group.placed.items() if not it.status.node}
        return self._unbound[group.key]

    def allows_terminating(self, uid: str) -> bool:
        group = self._queues.group_of.get(uid)
        return group is not None and any(rule.allows_terminating(group) for rule in self.rules)

    def protection(self, victim: Allocation) -> str:
        """Why it cannot be evicted now, or nothing."""
        if victim.state is AllocationState.HELD:
            hold, group = self._queues.holds.of_pod.get(victim.pod), self._queues.groups[victim.group]
            if hold and hold.is_move:
                return f"{victim.key} is being moved"
            has_started = hold and hold.is_promise and (group.placed or group.key in self.grown)
            return f"{group.title} has started, and needs what it was promised" if has_started else ""
        pod = self.state.pods.get(victim.pod)
        if pod is None or victim.state is not AllocationState.BOUND:
            return f"{victim.key} is still being bound"
        if pod.member.critical:
            return f"{victim.key} is a system pod"
        if why := self.lack_of_right(victim, pod):
            return why
        if source := stale_for_eviction(self.state, pod):
            return describe_stale(source)
        if self._spared_until_ms.get(victim.group, 0) > self.now_ms:
            return (
                f"the pods of {self._queues.groups[victim.group].title} that it evicted are still terminating"
            )
        if self.protected_until_ms(victim) > self.now_ms:
            refused = self._queues.holds.eviction_backoff_until_ms.get(victim.pod, 0) > self.now_ms
            return (
                f"evicting {victim.key} was just refused"
                if refused
                else f"{victim.key} has not run long enough"
            )
        if len(self.budgets_of(victim.pod)) > 1:
            return f"{victim.key} is under two disruption budgets, so Kubernetes will not evict it"
        return ""

    def lack_of_right(self, victim: Allocation, pod: Pod) -> str:
        """The part of `protection` that concerns this preemptor, or that the pod has asked for."""
        spec = self._queues.groups[victim.group].spec
        if setting := switched_off(self.state, self.preemptor.queue, victim.queue):
            return f"{setting} is off"
        if self.group.settings.never_preempts:
            return "its own preemptionPolicy is Never"
        if pod.member.preemptable is False or (spec and spec.preemptable is False):
            return f"{victim.key} is not preemptable"
        return ""

    def takes_whole(self, group: Group) -> bool:
        """Whether all of a victim's group goes with it, even if the rest would keep its minimum."""
        return group.is_evicted_whole

    def protected_until_ms(self, victim: Allocation) -> int:
        cooldown = cooldown_ms(self.state, self.state.pods[victim.pod])
        return max(
            victim.since_ms + cooldown if cooldown else 0,
            self._queues.holds.eviction_backoff_until_ms.get(victim.pod, 0),
            self._spared_until_ms.get(victim.group, 0),
        )

    @cached_property
    def _spared_until_ms(self) -> dict[str, int]:
        return spared_until_ms(self.state, self.preemptor.offer, self.now_ms)

    @cached_property
    def disruptions_under_way(self) -> dict[str, int]:
        """By budget. They count until the pod is gone, since a budget's status may not show them yet."""
        counts: dict[str, int] = {}
        for uid in {*self._queues.holds.evictions, *self.gone}:
            for budget in self.budgets_of(uid):
                counts[budget.key] = counts.get(budget.key, 0) + 1
        return counts

    def budgets_of(self, uid: str) -> list[Budget]:
        pod = self.state.pods.get(uid)
        if pod is None or pod.status.phase is not Phase.RUNNING:
            return []  # The API server lets a pending pod go whatever its budget says.
        budgets = self._budgets_by_namespace.get(pod.namespace, ())
        return [budget for budget in budgets if budget.selector and budget.selector.matches(pod.labels)]

    @cached_property
    def _budgets_by_namespace(self) -> dict[str, list[Budget]]:
        by_namespace: dict[str, list[Budget]] = {}
        for key, budget in self._queues.budgets.items():
            by_namespace.setdefault(key.partition("/")[0], []).append(budget)
        return by_namespace


def consents(state: State, uid: str) -> bool:
    """Whether the pod or its PodGroup is explicitly marked preemptable."""
    pod, group = state.pods.get(uid), state.queues.group_of.get(uid)
    if pod is None or group is None:
        return False
    answers = {pod.member.preemptable, group.spec.preemptable if group.spec else None}
    return True in answers and False not in answers


def cooldown_ms(state: State, pod: Pod) -> int:
    spec = state.queues.group_of[pod.uid].spec
    return max(
        state.config.eviction.minimum_run_seconds * 1000,
        (spec.cooldown_ms if spec else 0) or pod.member.cooldown_ms,
    )


def switched_off(state: State, preemptor_queue: str, victim_queue: str) -> str:
    """The setting that forbids it, if any. Eviction within a queue is preemption, and between queues reclaim."""
    if preemptor_queue == victim_queue:
        return "" if state.config.eviction.preempt else "eviction.preempt"
    return "" if state.config.eviction.reclaim else "eviction.reclaim"


def leaving_pods(state: State, now_ms: int) -> list[str]:
    """Those whose room will be free soon. One that is stuck terminating is not waited for for ever.

    One that has ended is: only its plugin or the controller manager keeps its devices, and would any victim's too.
    """
    queues, timeout_ms = state.queues, state.config.eviction.hold_seconds * 1000
    leaving = [uid for uid in queues.holds.evictions if uid not in queues.deleting_since_ms]
    for uid, since_ms in queues.deleting_since_ms.items():
        pod = state.pods.get(uid)
        if pod is None or pod.status.finished or now_ms < since_ms + pod.member.grace_ms + timeout_ms:
            leaving.append(uid)
    return leaving
