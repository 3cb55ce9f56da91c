"""The one check of a restart's plan. Its seats name today's pods, and are held for their replacements."""

from msgspec.structs import replace

from berth_model import events as e
from berth_model.fabric.check import check_layout
from berth_model.fit import recheck
from berth_model.objects import Allocation, AllocationState, Pod, PodStatus, Seat
from berth_model.repair.cast import Cast, cast_of
from berth_model.repair.facts import REPAIR, Deferral, FaultKind, Restart
from berth_model.repair.wording import describe_deferral
from berth_model.sharing.gang import Tally
from berth_model.sharing.groups import Group
from berth_model.sharing.limits import check_limits
from berth_model.sharing.plans import Approval, Docket, charge_for, total_usage
from berth_model.sharing.refusals import check_group
from berth_model.sharing.wording import describe_limit
from berth_model.staleness import stale_for_restart
from berth_model.state import Plan, State
from berth_model.wording import describe_miss


def barrier(state: State, group: Group, restarts_under_way: int, now_ms: int) -> Deferral | None:
    """What keeps the job from losing a pod for a fault now."""
    if state.config.shadow:
        return Deferral.SHADOW
    if state.pauses.evictions:
        return Deferral.PAUSE
    if stale_for_restart(state, group):
        return Deferral.STALE_SOURCE
    restarts = len(state.repairs.recent_restarts_ms(now_ms)) + restarts_under_way
    return Deferral.RATE_LIMIT if restarts >= state.config.faults.restarts_per_minute else None


def grace_ms(state: State, group: Group, restart: Restart) -> int:
    """How long its pods get to leave by themselves."""
    policy = state.repairs.policy(group.key)
    kinds = {fault.kind for uid in restart.faulty if (fault := state.repairs.fault_of(uid))}
    gently = policy.sub_health == "graceExit" if kinds == {FaultKind.SUB_HEALTH} else policy.mode == "grace"
    return state.config.faults.grace_seconds * 1000 if gently else 0


def own_holds(state: State, group: Group) -> list[str]:
    """The offers of the claims and reservations that its waiting pods have."""
    holds = state.sharing.holds.of_pod
    return list(dict.fromkeys(holds[uid].offer for uid in group.members if uid in holds))


def vacate(docket: Docket, group: Group, pods: list[Pod]) -> None:
    """Takes out of the ledger these pods, and all else that the job is giving up."""
    state = docket.state
    for offer in own_holds(state, group):
        docket.lift(offer)
    for uid in (*state.repairs.deletions.get(group.key, ()), *(pod.uid for pod in pods)):
        state.ledger.remove(uid)


def check_restart(docket: Docket, group: Group, restart: Restart, plan: Plan) -> Approval | str:
    """Changes nothing. A string says why the plan does not hold."""
    state, cast = docket.state, cast_of(docket.state, group, restart)
    if not state.repairs.policy(group.key).deletes:
        return "the job no longer asks to be restarted"
    if deferral := barrier(state, group, docket.restarts, docket.now_ms):
        return describe_deferral(state, group.key, deferral)
    going = [*cast.faulty, *cast.healthy] if plan.seats else cast.faulty
    if not all(state.repairs.fault_of(uid) and not state.repairs.deletion_of(uid) for uid in restart.faulty):
        return "a fault has passed"
    if not (going or restart.faulty) or sorted(plan.victims) != sorted(pod.uid for pod in going):
        return "the job's pods have changed"
    if not plan.seats:
        return Approval()
    if why := _check_size(state, group, cast, plan):
        return why
    with state.ledger.trial():
        vacate(docket, group, going)
        if why := check_layout(state, group, plan.seats):
            return why
        charges = [charge_for(state, state.pods[seat.pod], seat, docket.now_ms) for seat in plan.seats]
        if limit := check_limits(state.sharing, group.terms.queue, group.namespace, total_usage(charges)):
            return describe_limit(limit)
        for seat, charge in zip(plan.seats, charges, strict=True):
            if miss := _recheck(state, seat):
                return miss
            state.ledger.put(charge)
    return Approval([_stand_in(state.pods[charge.pod], charge) for charge in charges])


def enact_restart(docket: Docket, group: Group, plan: Plan, approval: Approval) -> list[str]:
    """Returns the holds that this ends."""
    ending = [offer for offer in own_holds(docket.state, group) if plan.seats and docket.lift(offer)]
    docket.ended.update(ending)
    docket.gone.update(dict.fromkeys(plan.victims))
    docket.restarts += 1
    for allocation in approval.allocations:
        docket.state.ledger.put(allocation)
    return ending


def hold_terms(docket: Docket, group: Group, restart: Restart) -> e.HoldTerms:
    """This deadline is for pods that never go. The one that counts begins when they have."""
    patience_ms = grace_ms(docket.state, group, restart) + docket.state.config.faults.hold_seconds * 1000
    return e.HoldTerms(docket.now_ms + patience_ms)


def _check_size(state: State, group: Group, cast: Cast, plan: Plan) -> str:
    if check_group(state.sharing, group) or state.repairs.hold(group.key) or plan.hold is None:
        return f"no room can be held for {group.title}"
    seated = {seat.pod for seat in plan.seats}
    healthy, missing = {pod.uid for pod in cast.healthy}, {pod.uid for pod in cast.missing}
    if len(seated) < len(plan.seats) or not healthy <= seated <= healthy | missing:
        return "the plan does not seat the pods that the job needs"
    after = seated | (group.standing.keys() - set(plan.victims))
    if not healthy:
        return ""  # Holding a spare harms nobody.
    if group.terms.is_loose and len(after) < cast.size:
        return f"the job would have only {len(after)} of its {cast.size} pods"
    lack = Tally(group.terms.minimum, (group.members[uid] for uid in after)).lack()
    return f"the gang would have only {lack}" if lack else ""


def _recheck(state: State, seat: Seat) -> str:
    miss = recheck(state, state.pods[seat.pod], seat)
    return describe_miss(seat.node, miss) if miss else ""


def _stand_in(pod: Pod, charge: Allocation) -> Allocation:
    """It leaves the pod's claims alone, or the replacement would find them in use."""
    likeness = replace(pod, shape=replace(pod.shape, claims=()), status=PodStatus(pod.status.node))
    return replace(charge, pod=pod.uid + REPAIR, state=AllocationState.HELD, volumes=(), stands_for=likeness)
