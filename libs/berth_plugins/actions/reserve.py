"""Reserves room for a gang that has waited too long, on the nodes that will free up best.

A reservation is *stalled* while it keeps room idle and none of the pods in its way ends. It is then not renewed
beyond `gangs.reservationSeconds`, and the queue's later reservations do not wait for the pods that were running when
the stall began. So a pod that never ends costs one such time. Each lapse doubles the time for that group, so that it
cannot starve among pods that do end.
"""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from berth_model.api import events as e
from berth_model.api.objects import Allocation, AllocationState, Pod, Seat
from berth_model.api.quantity import CPU, is_accelerator
from berth_model.framework.actions import Action, RunCycle
from berth_model.framework.failure import Failure
from berth_model.framework.filtering import COMMIT, rivals_elsewhere, run_filters
from berth_model.framework.held_room import SeatWatch, plan_on_own_seats, starts_in_turn
from berth_model.framework.layouts import layout_of
from berth_model.framework.node_picker import NodePicker
from berth_model.framework.scheduling_cycle import (
    NeverFits,
    Outcome,
    Remark,
    SchedulingCycle,
    SchedulingRound,
    Unschedulable,
)
from berth_model.queues.limits import check_limits, counts_against
from berth_model.queues.refusals import held
from berth_model.state import Plan, State
from berth_model.state.queues.groups import Group
from berth_model.state.queues.usage import MILLI, share_of
from berth_plugins.dra.idleness import is_partly_idle
from berth_plugins.fair_share.reservations import reservations_behind
from berth_plugins.gang.search import by_kind, seat_all
from berth_plugins.gang.ties import domains_to_clear, mates_first
from berth_plugins.gang.victim_search import VictimSearch
from berth_plugins.gang.waiting_selector import WaitingSelector

_NEVER_FITS = "It can never fit as things are, even if all other work ended, so nothing is reserved."
_LAPSED = (
    "Its last reservation lapsed because the pods in its way ran on. It reserves again once they have ended."
)
_OUTLASTED = "Nothing is reserved for it while the pods that outlasted an earlier reservation are in its way."


class Reserve(Action):
    """It has no trigger: the queue manager marks an offer `reserve` once that has waited long enough."""

    def plan(self, cycle: SchedulingCycle, pods: Sequence[Pod]) -> Plan | Failure | None:
        state, queue = cycle.state, cycle.group.settings.queue
        selector = WaitingSelector(cycle, state.queues.holds.stalled_since_ms.get(queue))
        with state.ledger.trial():
            cycle.transaction.remove_terminating()
            cycle.round.effort += len(state.ledger.allocations)
            seats = _seats_to_reserve(cycle, selector, pods)
            under_limit = [] if isinstance(seats, Failure) else _under_its_limit(cycle, selector, pods)
            if isinstance(seats, Failure) or under_limit is None:
                # Only a failure that counts on every pod to end proves that it can never fit.
                if selector.has_skipped:
                    seats = _seats_to_reserve(cycle, WaitingSelector(cycle, None), pods)
                if isinstance(seats, Failure):
                    return seats
                cycle.remarks.setdefault(self, Remark(_OUTLASTED))
                return None
        terms = _terms(cycle, selector, seats, under_limit)
        return Plan(seats, terms, [each.pod for each in selector.awaited]) if terms else None

    def run(self, cycle: SchedulingCycle) -> Plan | Failure | None:
        if cycle.group.lapsed_reservations and cycle.offer not in cycle.state.queues.holds.by_offer:
            cycle.remarks[self] = Remark(_LAPSED)
        if not cycle.offered.reserve or cycle.too_large or cycle.awaits_victims:
            return None
        if _cannot_improve(cycle):
            return None
        result = (
            cycle.failure if cycle.fits_no_empty_node and cycle.failure else cycle.try_selections(self.plan)
        )
        if isinstance(result, Failure) and (cycle.fits_no_empty_node or not self._fits_but_for_holds(cycle)):
            cycle.never_fits = NeverFits(_NEVER_FITS, cycle.failure or result)
        elif isinstance(result, Failure):
            cycle.displaces = self._reservations_in_its_way(cycle)
        return result

    def intercept(
        self, round_: SchedulingRound, offered: e.GroupOffered, group: Group, run_cycle: RunCycle
    ) -> Outcome | None:
        """A group whose held seats are free takes those, which a new search might not find. So does a preemptor."""
        state, hold = round_.state, round_.state.queues.holds.by_offer.get(offered.offer)
        if hold and hold.terms.is_reservation and (hold.refusal or hold.offer in round_.displaced):
            return Unschedulable(held(hold))
        if hold is None or hold.offer in round_.transaction.ended or not starts_in_turn(state, hold):
            return None
        is_free = not offered.restart and SeatWatch(state).may_be_free(hold)
        return plan_on_own_seats(round_.transaction, hold) if is_free else None

    def _reservations_in_its_way(self, cycle: SchedulingCycle) -> tuple[str, ...]:
        if not cycle.state.queues.past_use.half_life_ms:
            return ()
        with cycle.state.ledger.trial():
            cycle.transaction.remove_terminating()
            behind = [it for it in reservations_behind(cycle) if cycle.transaction.remove_hold(it.offer)]
            plan = cycle.try_selections(self.plan) if behind else None
        nodes = {seat.node for seat in plan.seats} if isinstance(plan, Plan) else set()
        return tuple(it.offer for it in behind if any(seat.node in nodes for seat in it.seats))

    def _fits_but_for_holds(self, cycle: SchedulingCycle) -> bool:
        ledger = cycle.state.ledger
        with ledger.trial():
            # Also those that this round has planned.
            holds = [uid for uid, it in ledger.allocations.items() if it.state is AllocationState.HELD]
            for uid in holds:
                ledger.remove(uid)
            return bool(holds) and not isinstance(cycle.try_selections(self.plan), Failure)


def _cannot_improve(cycle: SchedulingCycle) -> bool:
    """Until it is renewed, it only moves to more free seats. For equal pods, those have just been counted."""
    state, failure = cycle.state, cycle.failure
    own = state.queues.holds.by_offer.get(cycle.offer)
    if own is None or cycle.transaction.now_ms >= own.renew_at_ms(state.config):
        return False
    if failure is None or failure.limit or failure.pod.shape.peers or cycle.has_other_selections:
        return False
    if layout_of(state, cycle.group).constrains_nodes or len(by_kind(cycle.picker, cycle.pods)) > 1:
        return False
    return not failure.seats or len(failure.seats) <= _count_free(cycle.picker, own.seats)


def _terms(
    cycle: SchedulingCycle, selector: WaitingSelector, seats: list[Seat], under_limit: list[Allocation]
) -> e.HoldTerms | None:
    """None if the group's present reservation is to stay as it is."""
    state, now_ms = cycle.state, cycle.transaction.now_ms
    period_ms = state.config.gangs.reservation_seconds * 1000
    # Where an end is unknown, backfilled pods may delay the gang by as long as a gang waits before it reserves.
    unknown_ms = now_ms + state.config.gangs.reserve_after_seconds * 1000
    start_by_ms = max((selector.ends_at_ms(each) or unknown_ms for each in selector.awaited), default=1)
    in_the_way = (each for each in (*selector.awaited, *under_limit) if cycle.offer not in each.borrowed_from)
    blockers = len({each.pod for each in in_the_way if not selector.has_deadline(each)})
    fresh = e.HoldTerms(now_ms + period_ms, start_by_ms, blockers=blockers, stalled_since_ms=now_ms)
    own = state.queues.holds.by_offer.get(cycle.offer)
    if own is None or _count_free(cycle.picker, seats) > _count_free(cycle.picker, own.seats):
        return fresh
    if now_ms < own.renew_at_ms(state.config):
        return None
    if not 0 < own.terms.blockers <= blockers or not any(_is_partly_idle(state, seat) for seat in own.seats):
        return fresh
    since_ms, lapses = own.terms.stalled_since_ms, state.queues.groups[own.group].lapsed_reservations
    until_ms = min(fresh.until_ms, since_ms + (period_ms << lapses))
    if until_ms <= own.terms.until_ms:
        return None
    return replace(fresh, until_ms=until_ms, blockers=own.terms.blockers, stalled_since_ms=since_ms)


def _is_partly_idle(state: State, seat: Seat) -> bool:
    """By its devices, if it has any."""
    pod, account = state.pods.get(seat.pod), state.ledger.nodes.get(seat.node)
    if pod is None or account is None:
        return True
    if seat.claims:
        return is_partly_idle(state, seat.claims)
    granted = {grant.device for grant in seat.grants}
    if devices := [each for each in account.node.devices if each.id in granted]:
        return any(
            each.slots > account.use(each.id).slots and share_of(account.use(each.id), each) < MILLI
            for each in devices
        )
    wanted = pod.shape.resources
    return any(account.free(name) > 0 for name in [*filter(is_accelerator, wanted)] or (CPU,))


def _count_free(picker: NodePicker, seats: list[Seat]) -> int:
    state, free = picker.state, 0
    with state.ledger.trial():
        for seat in seats:
            pod = state.pods.get(seat.pod)
            if pod and isinstance(run_filters(COMMIT, state, pod, seat), Seat):
                picker.assume(seat)
                free += 1
    return free


def _under_its_limit(
    cycle: SchedulingCycle, selector: WaitingSelector, pods: Sequence[Pod]
) -> list[Allocation] | None:
    """A group at a limit waits for these too, wherever they run. None if their end would not be enough."""
    state, group = cycle.state, cycle.group
    check = partial(check_limits, state.queues, group.settings.queue, group.namespace, state.least_need(pods))
    if (limit := check()) is None:
        return []
    candidates = (each for on_node in selector.candidates().values() for each in on_node)
    counted = [each for each in candidates if counts_against(state.queues, limit, each)]
    with state.ledger.trial():
        for allocation in counted:
            state.ledger.remove(allocation.pod)
        return None if selector.has_skipped and check() else counted


def _within_own_room(state: State, picker: NodePicker, group: Group, pods: Sequence[Pod]) -> list[NodePicker]:
    """A group at a limit waits for the pods under that limit anyway. Idle nodes stay open to other queues."""
    queues = state.queues
    limit = check_limits(queues, group.settings.queue, group.namespace, state.least_need(pods))
    if limit is None:
        return []
    charged = state.ledger.allocations.values()
    nodes = frozenset(each.node for each in charged if counts_against(queues, limit, each))
    return [picker.confined({pod.uid: nodes for pod in pods})]


def _seats_to_reserve(
    cycle: SchedulingCycle, selector: WaitingSelector, pods: Sequence[Pod]
) -> list[Seat] | Failure:
    """On success the selector has the pods to wait for."""
    state, group, picker = cycle.state, cycle.group, cycle.picker.unlimited()
    layout = layout_of(state, group)
    if layout.constrains_nodes:
        pickers = layout.confine(picker, group, pods, selector.candidates(), selector.cost)
        if isinstance(pickers, Failure):
            return pickers
        pickers = pickers[:1]
    else:
        pickers = [
            each
            for wide in (*_within_own_room(state, picker, group, pods), picker)
            for each in (*domains_to_clear(wide, pods, selector.candidates, selector.cost), wide)
        ]
    for picker in pickers:
        selector.awaited = []
        with state.ledger.trial():
            order = [pod for kind in by_kind(picker, pods) for pod in kind]
            seats, stuck = VictimSearch(picker, selector).seat_all(mates_first(state, order))
        if not stuck:
            break
    else:
        # Node by node is only a heuristic, and "never" needs more than that.
        selector.awaited = []
        with state.ledger.trial():
            selector.remove([each for allocations in selector.candidates().values() for each in allocations])
            if isinstance(found := seat_all(picker, pods), Failure):
                return found
        seats, nodes = found, {seat.node for seat in found}
        accounts = state.ledger.nodes
        rivals = {
            uid for it in seats for uid in rivals_elsewhere(state, state.pods[it.pod], accounts[it.node])
        }
        selector.awaited = [each for each in selector.awaited if each.node in nodes or each.pod in rivals]
    conflicts = (each for each in layout.conflicts(state, group, seats) if each not in selector.awaited)
    selector.awaited += list(conflicts)
    return seats
