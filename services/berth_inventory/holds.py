"""A hold commits once its room is really free. It ends early when it no longer can."""

from collections.abc import Iterator

from berth_inventory import moves, promises
from berth_inventory.plans import apply, end_hold
from berth_model.api import events as e
from berth_model.api.claim_grants import devices_of
from berth_model.api.objects import Seat
from berth_model.api.queues import PROMISE, Queue
from berth_model.api.reasons import RESOLVABLE_BY_PREEMPTION, Cause, Miss
from berth_model.failures import Deciding, describe_failure
from berth_model.framework.filtering import BIND, COMMIT, cluster_filters, run_filters
from berth_model.framework.held_room import SeatWatch, miss_on, plan_on_own_seats, starts_in_turn
from berth_model.framework.transaction import PlanTransaction
from berth_model.queues.budgets import check_budget
from berth_model.queues.refusals import check_group
from berth_model.state import State
from berth_model.state.queues.holds import GIVES_WAY, Hold
from berth_model.wording import describe_miss

_STEP = "check the room that is held for it"


class HoldReconciler:
    def __init__(self, state: State) -> None:
        self._state = state
        # By offer, why the hold can never commit. By a promise's placeholder, why that is of no use.
        self.invalid: dict[str, str] = {}
        self._seats = SeatWatch(state)

    def after_fold(self, event: e.Event, pod: str | None) -> None:
        state, holds = self._state, self._state.queues.holds
        if not (holds.by_offer or self.invalid):
            return
        match event:
            case e.HoldEnded(offer):
                self.invalid.pop(offer, None)
            case e.AllocationReleased(uid, e.Release.HOLD_ENDED):
                self.invalid.pop(uid, None)
            case e.EvictionCancelled(uid) | e.EvictionRefused(uid) if staying := state.ledger.allocations.get(
                uid
            ):
                account = state.ledger.account(staying.node)
                for other in sorted(holds.of_pod.keys() & account.allocations.keys()) if account else ():
                    if not (holds.of_pod[other].terms.is_reservation or holds.of_pod[other].is_promise):
                        self.invalid.setdefault(
                            holds.of_pod[other].offer, f"{staying.key} is staying after all"
                        )
            case e.OfferRefused() if hold := promises.disproved_by(state, event):
                self.invalid.setdefault(hold.offer, "its pods do not fit the room")
            case e.GangUndone(key) | e.ClaimRefused(key):
                self._review_unbindable(key)
            case e.EvictionOrdered(uid, rule=e.Rule.UNDO) if uid in state.queues.group_of:
                self._review_unbindable(state.queues.group_of[uid].key)
            case e.FactObserved(Queue()):
                for hold in holds.by_offer.values():
                    for uid in hold.seat_of if hold.is_promise else ():
                        self._review(hold, uid)
            case e.NodeObserved() | e.NodeRemoved() | e.NodeStalled() | e.NodeResumed() | e.CapacityLost():
                self._review_node(event.node.name if isinstance(event, e.NodeObserved) else event.node)
            case e.DrainStarted(name):
                self._review_node(name)
            case e.FactObserved() | e.FactRemoved() if holds.of_pod:
                for name in state.dra.changed_nodes:
                    self._review_node(name)
        if pod in holds.of_pod and not isinstance(event, e.AllocationHeld):
            self._review(holds.of_pod[pod], pod)
        # What changed between the inventory's decision and its record counts too, once the hold is whole.
        if isinstance(event, e.AllocationHeld) and pod == next(reversed(holds.by_offer[event.offer].seat_of)):
            for uid in holds.by_offer[event.offer].pods:
                self._review(holds.by_offer[event.offer], uid)

    def end_failed(self, transaction: PlanTransaction) -> Iterator[e.Event]:
        called_off = moves.called_off(transaction)
        for hold in self._state.queues.holds.by_offer.values():
            if why := self._failure(hold, transaction.now_ms) or called_off.get(hold.offer):
                transaction.remove_hold(hold.offer)
                transaction.ended.add(hold.offer)
                if why == promises.LAPSED:
                    yield e.AdmissionLapsed(hold.group)
                has_failed = hold.terms.is_reservation or not (hold.is_repair or hold.is_promise)
                yield from end_hold(transaction, hold, why, has_failed and why != GIVES_WAY)
            elif hold.is_promise:
                for uid in self._lost_placeholders(hold):
                    self._state.ledger.remove(uid)
                    transaction.taken_over.add(uid)
                    yield e.AllocationReleased(uid, e.Release.HOLD_ENDED)

    def commit_free(self, transaction: PlanTransaction) -> Iterator[e.Event]:
        state = self._state
        holds = state.queues.holds
        victims = (uid for offer in state.offers.values() if offer.plan for uid in offer.plan.victims)
        to_displace = {holds.of_pod[uid].offer for uid in victims if uid in holds.of_pod}
        for hold in holds.by_offer.values():
            # While it is on offer again, or a plan would displace it, that offer decides.
            if (
                hold.is_repair
                or hold.is_promise
                or starts_in_turn(state, hold)
                or hold.offer in transaction.ended
                or hold.offer in state.offers
                or hold.offer in to_displace
            ):
                continue
            with Deciding(_STEP, hold.offer):
                if self._seats.may_be_free(hold) and (found := plan_on_own_seats(transaction, hold)):
                    yield from apply(transaction, hold.offer, state.queues.groups[hold.group], *found)

    def next_deadline_ms(self) -> int | None:
        holds, pauses = self._state.queues.holds.by_offer.values(), self._state.pauses
        running = (hold for hold in holds if not hold.is_paused(pauses))
        return min((self._state.faults.hold_ends_ms(hold, pauses) for hold in running), default=None)

    def _failure(self, hold: Hold, now_ms: int) -> str:
        queues, pauses = self._state.queues, self._state.pauses
        if hold.is_repair:
            is_over = now_ms >= self._state.faults.hold_ends_ms(hold, pauses) and not hold.is_paused(pauses)
            return "the replacements did not come in time" if is_over else moves.why_over(self._state, hold)
        if hold.is_promise:
            # A group that has started gets no new promise, so it keeps what is left of this one.
            lost = self._lost_placeholders(hold)
            if lost and not (self._has_started(hold) and len(lost) < len(hold.seat_of)):
                return self.invalid[lost[0]]
            return self.invalid.get(hold.offer) or promises.why_over(self._state, hold, now_ms)
        if hold.refusal:
            return hold.refusal
        if refusal := queues.set_aside.refusal(hold.offer):
            return refusal.message
        if hold.offer in self.invalid:
            # If an exception made it invalid, it must be set aside, or it would be planned again at once.
            with Deciding(_STEP, hold.offer):
                for uid in hold.pods:
                    if uid in self._state.ledger.allocations:
                        self._why_invalid(hold, uid)
            return self.invalid[hold.offer]
        group = queues.groups[hold.group]
        if refusal := check_group(queues, group) or check_budget(self._state, group):
            return refusal.message
        is_overdue = now_ms >= hold.terms.until_ms and not hold.is_paused(pauses)
        if is_overdue and hold.has_lapsed(now_ms):
            return "it kept room idle, and the pods in its way did not end"
        return "its room did not come free in time" if is_overdue else ""

    def _lost_placeholders(self, hold: Hold) -> list[str]:
        return [uid for uid in hold.seat_of if uid in self.invalid] if self.invalid else []

    def _has_started(self, hold: Hold) -> bool:
        group = self._state.queues.groups.get(hold.group)
        return bool(group and group.placed)

    def _review_unbindable(self, key: str) -> None:
        """It backs off, and gets a new promise afterwards. One that has started would get none."""
        queues = self._state.queues
        hold, group = queues.holds.by_offer.get(key + PROMISE), queues.groups.get(key)
        if hold and group and not (group.placed or group.departed):
            self.invalid.setdefault(hold.offer, "its pods could not be bound")

    def _review_node(self, name: str) -> None:
        account, of_pod = self._state.ledger.account(name), self._state.queues.holds.of_pod
        for uid in sorted(of_pod.keys() & account.allocations.keys()) if account else ():
            self._review(of_pod[uid], uid)

    def _review(self, hold: Hold, uid: str) -> None:
        if hold.is_repair:
            return  # Its seats are checked when the replacements come.
        try:
            why = self._why_invalid(hold, uid)
        except Exception as error:
            why = describe_failure(_STEP, hold.offer, error)
        if why:
            self.invalid.setdefault(uid if hold.is_promise else hold.offer, why)

    def _why_invalid(self, hold: Hold, uid: str) -> str:
        state = self._state
        if hold.is_promise:
            placeholder = state.ledger.allocations[uid]
            may_return = placeholder.node in state.queues.capacity.away and self._has_started(hold)
            return "" if may_return else promises.why_lost(state, placeholder)
        pod, group = state.pods.get(uid), state.queues.group_of.get(uid)
        if pod is None or pod.obstacle or not pod.wants_node or group is None or group.key != hold.group:
            return f"pod {state.ledger.allocations[uid].key} no longer wants it"
        seat = hold.seat_of[uid]
        miss = miss_on(state, seat)
        if miss is None or miss.cause in RESOLVABLE_BY_PREEMPTION or self._is_transient(hold, seat, miss):
            return ""
        # Whatever cause such a filter gives, it may pass once the victims have left.
        filters = [it for it in cluster_filters(state, pod, BIND) if not it.has_exact_causes]
        if filters and seat.node in state.ledger.nodes:
            with state.ledger.trial():
                state.ledger.remove(uid)
                if run_filters(COMMIT, state, pod, seat, filters) == miss:
                    return ""
        return describe_miss(seat.node, miss)

    def _is_transient(self, hold: Hold, seat: Seat, miss: Miss) -> bool:
        """A new plan would evict others, for a preemptor whose victims are leaving already."""
        if hold.terms.is_reservation or (account := self._state.ledger.nodes.get(seat.node)) is None:
            return False
        pools = {(driver, pool) for driver, pool, _ in devices_of(seat.claims)}
        if miss.cause is Cause.DRA_POOL or not pools <= self._state.dra.catalog.pools.keys():
            return True  # A driver publishes a new generation slice by slice, and has no slices while it restarts.
        if miss.cause is Cause.BAD_REGISTRATION:
            # With its devices still listed, the register has only yet to say which one has failed.
            return any(it.id == grant.device for it in account.node.devices for grant in seat.grants)
        return miss.cause is Cause.PLUGIN_STALLED and 0 < account.rests_until_ms < hold.terms.until_ms
