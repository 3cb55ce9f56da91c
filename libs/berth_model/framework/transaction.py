"""The one check of a whole plan. Inventory commits by it; placement asks it before proposing any hold."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from berth_model.api.events import HoldTerms
from berth_model.api.faults import REPAIR
from berth_model.api.objects import Allocation, AllocationState, Pod, Seat, allocation_for
from berth_model.api.quantity import Resources
from berth_model.api.queues import PROMISE
from berth_model.api.reasons import Miss
from berth_model.framework.eviction_rules import EvictionRule
from berth_model.framework.filtering import COMMIT, run_filters
from berth_model.framework.layouts import layout_of
from berth_model.preemption.backfill import may_backfill
from berth_model.preemption.overdue import overdue_pods
from berth_model.preemption.policy import PreemptionPolicy, leaving_pods
from berth_model.preemption.preemptor import Preemptor
from berth_model.preemption.victims import VictimSet, VictimUnit
from berth_model.queues.elastic import are_elastic
from berth_model.queues.limits import ceiling, check_limits
from berth_model.queues.promises import after_takeover, awaits_promise, promised
from berth_model.queues.shares import Shares
from berth_model.queues.wording import describe_limit
from berth_model.state import Plan, State
from berth_model.state.faults.placeholders import are_held_for_move, placeholders, taken_over
from berth_model.state.queues.groups import Group
from berth_model.state.queues.usage import shares_of, total_usage, with_claims
from berth_model.wording import describe_miss

__all__ = ["CheckedPlan", "PlanTransaction", "charge_for", "total_usage"]


def charge_for(state: State, pod: Pod, seat: Seat, now_ms: int) -> Allocation:
    """The pod's allocation on that seat, with its part in the accounts of its group and queue."""
    group, account = state.queues.group_of.get(pod.uid), state.ledger.account(seat.node)
    devices = account.node.devices if account else ()
    former = account.allocations.get(pod.uid) if account else None
    shares = shares_of(pod.shape, seat.grants, devices, state.families, state.config)
    return replace(
        allocation_for(pod, seat, state.attempt(pod)),
        group=group.key if group else "",
        queue=group.settings.queue if group else "",
        shares=with_claims(shares, pod.shape.resources, seat.claims) if seat.claims else shares,
        since_ms=now_ms,
        post=seat.post or (former.post if former else pod.status.post),
    )


@dataclass
class CheckedPlan:
    allocations: list[Allocation] = field(default_factory=list)
    victims: list[VictimUnit] = field(default_factory=list)
    taken_over: list[str] = field(default_factory=list)  # From a repair's hold that goes on. Set by `apply`.
    placeholders: list[Allocation] = field(default_factory=list)  # For the victims that are moved.


class PlanTransaction:
    """The plans of one decision, in order. It lives inside a ledger trial, where `apply` takes effect."""

    def __init__(self, state: State, now_ms: int) -> None:
        self.state, self.now_ms = state, now_ms
        self.shares = Shares(state.queues)
        self.gone: dict[str, None] = {}  # Evicted by an earlier plan.
        self.withheld: list[str] = []  # Charges for room that came free too late for this round.
        self.cancelled: set[str] = set()  # Pods whose eviction was cancelled earlier in this decision.
        self.grown: set[str] = set()  # The groups that an earlier plan has added to.
        self.ended: set[str] = set()  # Holds.
        self.taken_over: set[str] = set()  # Placeholders that an earlier plan has released.
        self.shrunk: dict[str, list[Allocation]] = {}  # By promise, its placeholders as they were before.
        self.plans_ms = state.queues.holds.recent_plans_ms(now_ms)
        self.restarts = 0  # Ordered in this decision.

    @property
    def may_evict(self) -> bool:
        if self.state.pauses.evictions:
            return False
        return len(self.plans_ms) < self.state.config.eviction.plans_per_minute

    def remove_hold(self, offer: str) -> list[Allocation]:
        """Takes a hold out of the ledger, if there is one."""
        hold, ledger = self.state.queues.holds.by_offer.get(offer), self.state.ledger
        pods = hold.seat_of if hold and offer not in self.ended else ()
        removed = [ledger.allocations[uid] for uid in pods if uid in ledger.allocations]
        for allocation in removed:
            ledger.remove(allocation.pod)
        return removed

    def remove_reservations_after(self, offer: str) -> None:
        """Those that were made after this offer's hold. They may be charged on top of it."""
        holds = self.state.queues.holds.by_offer
        for hold in list(holds.values())[list(holds).index(offer) + 1 :] if offer in holds else ():
            if hold.terms.is_reservation:
                self.remove_hold(hold.offer)

    def remove_terminating(self, to_evict: bool = False) -> None:
        """Takes out of the ledger the pods that are terminating anyway, and the holds of pods that are gone.

        For a plan that is to evict or move others, overdue pods stay: its victims might go for nothing.
        """
        state = self.state
        staying = self.cancelled | overdue_pods(state, self.now_ms) if to_evict else self.cancelled
        for uid in (*leaving_pods(state, self.now_ms), *self.gone, *self.withheld):
            if uid not in staying:
                state.ledger.remove(uid)
        for hold in state.queues.holds.by_offer.values():
            if hold.is_repair or hold.is_promise:
                continue
            if not all(uid in state.pods and state.pods[uid].wants_node for uid in hold.seat_of):
                self.remove_hold(hold.offer)

    @contextmanager
    def looking_ahead(self) -> Iterator[None]:
        """A ledger trial without the terminating pods, unless overdue. Pods that are planned in it may have to wait."""
        state = self.state
        due = (uid for node in state.maintenance.planned for uid in state.ledger.nodes[node].allocations)
        delay_ms = self.hold_for(due).until_ms - self.now_ms if state.maintenance.planned else 0
        with state.ledger.trial(), state.maintenance.delayed_by(delay_ms):
            self.remove_terminating(to_evict=True)
            yield

    @contextmanager
    def preempting(
        self, offer: str, group: Group, pods: Sequence[Pod], rules: Sequence[type[EvictionRule]]
    ) -> Iterator[PreemptionPolicy]:
        """A ledger trial without the terminating pods, in which to look for victims."""
        with self.looking_ahead():
            yield self._policy(offer, group, pods, self.state.least_need(pods), rules)

    def hold_for(self, victims: Iterable[str], at_least_ms: int = 0) -> HoldTerms:
        """Long enough for these pods to terminate, and those that are terminating already."""
        pods, going = self.state.pods, (*victims, *self.gone, *leaving_pods(self.state, self.now_ms))
        grace_ms = max((pods[uid].member.grace_ms for uid in going if uid in pods), default=0)
        return HoldTerms(
            self.now_ms + max(grace_ms, at_least_ms) + self.state.config.eviction.hold_seconds * 1000
        )

    def check(self, offer: str, group: Group, plan: Plan) -> CheckedPlan | str:
        """Changes nothing. A string says why the plan does not hold."""
        state = self.state
        with state.ledger.trial():
            self.remove_hold(offer)
            self.remove_hold(group.key + PROMISE)
            if are_held_for_move(state, group.key, plan.seats):
                self.remove_reservations_after(group.key + REPAIR)
            for uid in taken_over(state, offer, group.key, plan.seats):
                state.ledger.remove(uid)
            if why := self._check_pods(group, plan):
                return why
            pods = [state.pods[seat.pod] for seat in plan.seats]
            checked = CheckedPlan(
                [charge_for(state, *each, self.now_ms) for each in zip(pods, plan.seats, strict=True)]
            )
            need = state.queues.usage.added_by(checked.allocations, state.queues.holds.evictions)
            why = self._make_room(offer, group, plan, need, checked) or self._check_backfill(plan, pods)
            why = why or layout_of(state, group).check(state, group, plan.seats)
            why = why or self._check_limits(group, plan, need) or self._check_seats(pods, plan, checked)
        if why:
            return why
        if not (plan.hold or plan.borrows):
            return checked
        changes = {"state": AllocationState.HELD} if plan.hold else {"borrowed_from": plan.borrows}
        checked.allocations = [replace(each, **changes) for each in checked.allocations]
        return checked

    def apply(self, offer: str, plan: Plan, checked: CheckedPlan) -> list[str]:
        """Returns the holds that this ends: the offer's own, and those that it displaces."""
        holds = self.state.queues.holds
        victims = [each for unit in checked.victims for each in unit.allocations]
        displaced = (holds.of_pod[each.pod].offer for each in victims if each.state is AllocationState.HELD)
        ending = [each for each in dict.fromkeys((offer, *displaced)) if self.remove_hold(each)]
        if holds.by_offer and checked.allocations:
            ending += self._take_over(offer, plan, checked)
        if holds.by_offer and checked.allocations and not offer.endswith(PROMISE):
            ending += self._shrink_promise(checked.allocations)
        self.ended.update(ending)
        if evicted := [each.pod for each in victims if each.state is not AllocationState.HELD]:
            self.gone.update(dict.fromkeys(evicted))
            self.plans_ms.append(self.now_ms)
        for allocation in (*checked.allocations, *checked.placeholders):
            self.state.ledger.put(allocation)
            self.grown.add(allocation.group)
        return ending

    def _take_over(self, offer: str, plan: Plan, checked: CheckedPlan) -> list[str]:
        """Returns the repair's hold, if nothing is left of it."""
        state, group = self.state, checked.allocations[0].group
        taken = taken_over(state, offer, group, plan.seats)
        for uid in taken:
            state.ledger.remove(uid)
        if taken and not placeholders(state, group):
            return [group + REPAIR]
        checked.taken_over = taken
        self.taken_over.update(taken)
        return []

    def _shrink_promise(self, charges: list[Allocation]) -> list[str]:
        """Returns the group's promise, if nothing is left of it."""
        queues, ledger = self.state.queues, self.state.ledger
        group = queues.groups[charges[0].group]
        if not (group.spec and (before := promised(self.state, group))):
            return []
        offer = group.key + PROMISE
        self.shrunk.setdefault(offer, before)
        # Pods that had a hold of their own have taken their part already.
        new = (each for each in charges if each.pod not in queues.holds.of_pod)
        left = {each.pod: each for each in after_takeover(group.spec, before, new)}
        for each in before:
            if each.pod not in left:
                ledger.remove(each.pod)
            elif left[each.pod] is not each:
                ledger.put(left[each.pod])
        return [] if left else [offer]

    def _check_pods(self, group: Group, plan: Plan) -> str:
        state, pods = self.state, []
        if (
            group.settings.problem
            or awaits_promise(state, group)
            or state.queues.tree.refuses_work(group.settings.queue)
        ):
            return f"group {group.title} can no longer be scheduled"
        for uid in dict.fromkeys(seat.pod for seat in plan.seats):
            pod = group.members.get(uid)
            if pod is None or pod.obstacle or not state.is_pending(pod):
                return f"pod {pod.key if pod else uid} no longer wants a node"
            pods.append(pod)
        if len(pods) != len(plan.seats):
            return "the plan seats a pod twice"
        if group.settings.has_no_minimum:
            return ""
        staying = (pod for uid, pod in group.placed.items() if uid not in self.gone)
        after = group.count_with(staying) if self.gone else group.placed_count.copy()
        for pod in pods:
            after.add(pod)
        if lack := after.shortfall():
            return f"the gang would have only {lack}"
        subgroups = filter(None, map(group.settings.minimum.subgroup_of, pods))
        return "" if all(map(after.is_complete, subgroups)) else "a subgroup would be incomplete"

    def _make_room(self, offer: str, group: Group, plan: Plan, need: Resources, checked: CheckedPlan) -> str:
        ledger = self.state.ledger
        if plan.hold is None:
            return "only a hold can have victims" if plan.victims else ""
        self.remove_terminating(to_evict=bool(plan.victims) and not plan.hold.is_reservation)
        if plan.hold.is_reservation:
            # Nothing is evicted: these only have to end some day.
            for uid in plan.victims:
                if uid in ledger.allocations and ledger.allocations[uid].state is not AllocationState.HELD:
                    ledger.remove(uid)
            return ""
        pods = [group.members[seat.pod] for seat in plan.seats]
        if are_elastic(self.state, group, pods):
            return "elastic pods evict nothing"
        policy = self._policy(offer, group, pods, need, self.state.registry.eviction_rules)
        victim_set = VictimSet(policy)
        for uid in plan.victims:
            if uid not in policy.allocations or not self.is_on_record(policy.allocations[uid]):
                return "a victim is already leaving"
            if not victim_set.has(uid) and isinstance(why := victim_set.take(policy.allocations[uid]), str):
                return why
        taken = [each for unit in victim_set.units for each in unit.allocations]
        if len(taken) != len(plan.victims):
            return "a gang would have to lose more pods than the plan names"
        if not self.may_evict and any(each.state is not AllocationState.HELD for each in taken):
            return (
                "evictions are paused" if self.state.pauses.evictions else "the cap on evictions is reached"
            )
        for allocation in taken:
            ledger.remove(allocation.pod)
        checked.victims = victim_set.units
        return ""

    def _policy(
        self,
        offer: str,
        group: Group,
        pods: Sequence[Pod],
        need: Resources,
        rules: Sequence[type[EvictionRule]],
    ) -> PreemptionPolicy:
        preemptor = Preemptor(self.state, self.shares, offer, group, pods, need, self.now_ms)
        return PreemptionPolicy(preemptor, rules, self.gone, self.grown)

    def is_on_record(self, allocation: Allocation) -> bool:
        """False for what this very decision has added, and for pods that are stuck terminating."""
        queues = self.state.queues
        if allocation.state is AllocationState.HELD:
            hold = queues.holds.of_pod.get(allocation.pod)
            return hold is not None and hold.offer not in self.ended
        return allocation.pod in self.state.pods and not queues.is_leaving(allocation.pod)

    def _check_backfill(self, plan: Plan, pods: list[Pod]) -> str:
        for offer in plan.borrows:
            if hold := self.state.queues.holds.by_offer.get(offer):
                if not all(may_backfill(self.state, hold, pod, self.now_ms) for pod in pods):
                    return f"it would be in the way of the reservation of {hold.group}"
                self.remove_hold(offer)
        return ""

    def _check_limits(self, group: Group, plan: Plan, need: Resources) -> str:
        queues, queue = self.state.queues, group.settings.queue
        if plan.hold and plan.hold.is_reservation:
            # It also reserves its part of the queue's limit, which is checked when the hold commits.
            tops = ((ceiling(queues, queue, resource), amount) for resource, amount in need.items())
            return (
                "it is larger than its queue" if any(top and amount > top[2] for top, amount in tops) else ""
            )
        limit = check_limits(queues, queue, group.namespace, need)
        return describe_limit(limit) if limit else ""

    def _check_seats(self, pods: list[Pod], plan: Plan, checked: CheckedPlan) -> str:
        for pod, seat, allocation in zip(pods, plan.seats, checked.allocations, strict=True):
            if isinstance(miss := run_filters(COMMIT, self.state, pod, seat), Miss):
                return describe_miss(seat.node, miss)
            if seat is not plan.seats[-1]:
                self.state.ledger.put(allocation)
        return ""
