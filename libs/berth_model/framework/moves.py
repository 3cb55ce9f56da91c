"""The one check of a plan that moves pods. Its moves name today's pods, and are held for their replacements.

A pod's new seat must hold whether the other moved pods have gone or not, since any one eviction can be refused.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from berth_model.api import events as e
from berth_model.api.moves import Grounds, MoveTerms
from berth_model.api.objects import Allocation, Pod, Seat
from berth_model.api.queues import PROMISE
from berth_model.api.reasons import Limit, Miss
from berth_model.failures import describe_failure
from berth_model.framework.filtering import COMMIT, run_filters
from berth_model.framework.layouts import layout_of
from berth_model.framework.move_policy import MovePolicy, moves_whole
from berth_model.framework.transaction import CheckedPlan, PlanTransaction, charge_for, total_usage
from berth_model.preemption.preemptor import Preemptor
from berth_model.preemption.victims import VictimSet, VictimUnit
from berth_model.queues.limits import check_limits, has_limits
from berth_model.queues.wording import describe_limit
from berth_model.state import Plan, State
from berth_model.state.faults.placeholders import placeholder_for
from berth_model.state.queues.groups import Group, GroupSettings
from berth_model.wording import describe_miss

# The longest that Kubernetes' Job controller waits before it replaces a pod.
_JOB_BACKOFF_MS = 600_000
_NOBODY = Group("", settings=GroupSettings(explicit=True))


@contextmanager
def moving(
    transaction: PlanTransaction, grounds: Grounds, offer: str, group: Group | None, pods: Sequence[Pod]
) -> Iterator[MovePolicy]:
    """A ledger trial without the terminating pods, in which to choose what to move. `group` is whom it is for."""
    state = transaction.state
    with transaction.looking_ahead():
        need = state.least_need(pods)
        mover = Preemptor(state, transaction.shares, offer, group or _NOBODY, pods, need, transaction.now_ms)
        yield MovePolicy(mover, grounds, transaction.gone, transaction.grown)


def check_with_moves(
    transaction: PlanTransaction, offer: str, group: Group | None, plan: Plan
) -> CheckedPlan | str:
    """As `PlanTransaction.check`. Without a group, the moves are for nobody and the plan has no seats."""
    if group and not plan.moves:
        return transaction.check(offer, group, plan)
    state, ledger = transaction.state, transaction.state.ledger
    if bool(group) != bool(plan.hold and plan.seats) or plan.victims != [it.pod for it in plan.moves]:
        return "the plan does not say where each pod goes"
    if state.queues.holds.awaits_victims(offer):
        return "room is being made for it already"
    pods = [state.pods[seat.pod] for seat in plan.seats if seat.pod in state.pods]
    with moving(transaction, plan.grounds, offer, group, pods) as policy:
        units = _victims(transaction, policy, plan)
    if isinstance(units, str):
        return units
    checked = CheckedPlan()
    with ledger.trial():
        if group:
            transaction.remove_hold(offer)
            transaction.remove_hold(group.key + PROMISE)
        with ledger.trial():
            transaction.remove_terminating(to_evict=True)  # A pod's affinity must not count on those either.
            for uid in plan.victims:
                ledger.remove(uid)
            held = hold_seats(transaction, plan.moves)
            if isinstance(held, str):
                return held
            found = transaction.check(offer, group, Plan(plan.seats, plan.hold)) if group else checked
            if isinstance(found, str):
                return found
            checked = found
        for allocation in checked.allocations:
            ledger.put(allocation)
        if isinstance(why := hold_seats(transaction, plan.moves, within_limits=False), str):
            return why
    checked.victims, checked.placeholders = units, held
    return checked


def hold_seats(
    transaction: PlanTransaction, moves: Sequence[Seat], within_limits: bool = True
) -> list[Allocation] | str:
    """Charges a placeholder for each seat, in the enclosing trial. Only the pods of its own job count as gone."""
    state, ledger, held = transaction.state, transaction.state.ledger, list[Allocation]()
    for group, seats in _by_job(state, moves):
        own = [ledger.allocations[seat.pod] for seat in seats if seat.pod in ledger.allocations]
        for allocation in own:
            ledger.remove(allocation.pod)
        if why := layout_of(state, group).check(state, group, seats):
            return why
        charges = [charge_for(state, state.pods[seat.pod], seat, transaction.now_ms) for seat in seats]
        if within_limits and (limit := _limit_on(state, group, charges)):
            return describe_limit(limit).rstrip(".")
        for seat, charge in zip(seats, charges, strict=True):
            if why := _recheck(state, seat):
                return why
            ledger.put(charge)
        for charge in charges:
            ledger.remove(charge.pod)
            held.append(placeholder_for(state.pods[charge.pod], charge))
            ledger.put(held[-1])
        for allocation in own:
            ledger.put(allocation)
    return held


def move_terms(transaction: PlanTransaction, group: Group, going: Iterable[str]) -> e.HoldTerms:
    """Long enough for the pods to terminate, and for their controller to make new ones."""
    pods = [group.members[uid] for uid in going]
    backoff_ms = _JOB_BACKOFF_MS * any(pod.member.owner.startswith("Job/") for pod in pods)
    terms = transaction.hold_for(pod.uid for pod in pods)
    return replace(terms, until_ms=terms.until_ms + backoff_ms, move=MoveTerms(running_count(group)))


def running_count(group: Group) -> int:
    return sum(not pod.status.finished for pod in group.placed.values())


def _limit_on(state: State, group: Group, charges: list[Allocation]) -> Limit | None:
    """The room that a pod leaves on a closed node is lost, so it cannot stand in for what others are guaranteed."""
    queues = state.queues
    if not has_limits(queues):
        return None
    with queues.capacity.without_vacated():
        return check_limits(queues, group.settings.queue, group.namespace, total_usage(charges))


def _recheck(state: State, seat: Seat) -> str:
    """An exception keeps this pod where it is, and must not set aside the work that the plan is for."""
    pod = state.pods[seat.pod]
    try:
        found = run_filters(COMMIT, state, pod, seat)
    except Exception as error:
        return describe_failure("check a move", pod.key, error)
    return describe_miss(seat.node, found) if isinstance(found, Miss) else ""


def _victims(transaction: PlanTransaction, policy: MovePolicy, plan: Plan) -> list[VictimUnit] | str:
    state, victim_set = transaction.state, VictimSet(policy)
    if state.config.shadow and policy.grounds is not Grounds.CONSENT:
        return "Berth is in shadow mode"
    if not transaction.may_evict:
        return "evictions are paused" if state.pauses.evictions else "the cap on evictions is reached"
    for seat in plan.moves:
        victim = policy.allocations.get(seat.pod)
        if victim is None or not transaction.is_on_record(victim):
            return "a pod to move is already leaving"
        if seat.node in state.maintenance.planned:
            return f"node {seat.node} is due for maintenance"
        if not victim_set.has(seat.pod) and isinstance(why := victim_set.take(victim), str):
            return why
    if sorted(each.pod for unit in victim_set.units for each in unit.allocations) != sorted(plan.victims):
        return "a gang would have to lose more pods than the plan names"
    pods = [state.pods[uid] for uid in plan.victims]
    counts = Counter(pod.member.workload for pod in pods)
    whys = (policy.beyond_retries(pod, counts[pod.member.workload]) for pod in pods)
    return next(filter(None, whys), "") or victim_set.units


def _by_job(state: State, moves: Sequence[Seat]) -> list[tuple[Group, list[Seat]]]:
    """The seats of a gang together, and each other one alone."""
    jobs: dict[str, tuple[Group, list[Seat]]] = {}
    for seat in moves:
        group = state.queues.group_of[seat.pod]
        jobs.setdefault(group.key if moves_whole(state, group) else seat.pod, (group, []))[1].append(seat)
    return list(jobs.values())
