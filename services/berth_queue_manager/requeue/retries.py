"""When an unschedulable class is retried without freed room: to preempt, backfill or reserve, or after a backoff."""

from collections.abc import Iterator

from berth_model.api.reasons import Reason
from berth_model.framework.decider import earliest
from berth_model.framework.held_room import SeatWatch, plan_on_own_seats, starts_in_turn
from berth_model.framework.transaction import PlanTransaction
from berth_model.framework.triggers import demand_of
from berth_model.state import State
from berth_model.state.queues.holds import Hold
from berth_queue_manager.pending.equivalence import (
    NEVER,
    EquivalenceClass,
    EquivalenceClasses,
    FailedAttempt,
    Tenant,
)
from berth_queue_manager.pending.set_aside import deciding
from berth_queue_manager.requeue.changes import ClusterChanges
from berth_queue_manager.requeue.hint_index import HintIndex
from berth_queue_manager.requeue.hints import (
    ActionCouldHelp,
    HintContext,
    ReservationEnded,
    TimeReached,
    could_help,
)

# Nearly any change can help a group that may evict, so it is retried by the clock, less and less often.
FIRST_RETRY_MS = 100
MAX_RETRY_MS = 10_000
# In one round, of one tenant. Retries come back by the clock, so thousands would leave no time for anybody behind them.
MAX_RETRIES = 8


class Retries:
    """All that it keeps is a cache."""

    def __init__(self, state: State, classes: EquivalenceClasses, changes: ClusterChanges) -> None:
        self._state, self._classes, self._changes = state, classes, changes
        self._to_preempt, self._to_reserve = HintIndex(), HintIndex()
        self._seats = SeatWatch(state)

    def invalidate(self, eq_class: EquivalenceClass) -> None:
        for index in (self._to_preempt, self._to_reserve):
            if eq_class.by_group:
                index.recheck(eq_class)
            else:
                index.discard(eq_class)

    def recheck_met(self, context: HintContext) -> None:
        for index in (self._to_preempt, self._to_reserve):
            for eq_class in index.met(context):
                index.recheck(eq_class)

    def tenants_to_check(self) -> set[Tenant]:
        return self._to_preempt.to_check.keys() | self._to_reserve.to_check.keys()

    def next_timer_ms(self) -> int | None:
        return earliest(self._to_preempt.next_timer_ms(), self._to_reserve.next_timer_ms())

    def times(
        self, context: HintContext, tenant: Tenant, changed_at: int, freed_at: int
    ) -> Iterator[tuple[EquivalenceClass, int]]:
        """`changed_at` is the position of the last change to the cluster, and `freed_at` of the last new room."""
        for index, time_of, helped_at in (
            (self._to_preempt, self._preemption_ms, changed_at),
            (self._to_reserve, self._reservation_ms, freed_at),
        ):
            for eq_class in list(index.to_check.get(tenant, ())):
                if (attempt := eq_class.unschedulable) is None:
                    index.discard(eq_class)
                    continue
                with deciding(eq_class):
                    time_ms = time_of(context, eq_class, attempt, helped_at > attempt.seen)
                if time_ms is not None:
                    yield eq_class, time_ms

    def _preemption_ms(
        self, context: HintContext, eq_class: EquivalenceClass, attempt: FailedAttempt, was_helped: bool
    ) -> int | None:
        if attempt.is_backoff:
            return _due_or_wait(self._to_preempt, context, eq_class, attempt.retry_at_ms, attempt.retry_at_ms)
        request = self._classes.any_request(eq_class)
        if request.awaits_victims:
            hold = self._state.queues.holds.by_offer[request.offer]
            return context.now_ms if was_helped and self._can_start(hold, context.now_ms) else None
        need = request.need
        demand = demand_of(self._state, request.offer, request.group, request.samples, request.may_backfill)
        demand = demand._replace(priority=eq_class.tenant.priority)  # The samples include spare pods.
        if not could_help(context, demand, need):
            for resource in context.shares.measure(eq_class.queue, need):
                hint = ActionCouldHelp(demand, resource)
                if not hint.is_met(context, need[resource]):
                    self._to_preempt.wait_for(eq_class, hint, need[resource])
                    break
            return None
        backoff_ms = attempt.at_ms + min(MAX_RETRY_MS, FIRST_RETRY_MS << min(attempt.attempts - 1, 20))
        soonest_ms = min(backoff_ms, attempt.retry_at_ms or NEVER)
        time_ms = soonest_ms if was_helped else attempt.retry_at_ms or None
        return _due_or_wait(self._to_preempt, context, eq_class, soonest_ms, time_ms)

    def _reservation_ms(
        self, context: HintContext, eq_class: EquivalenceClass, attempt: FailedAttempt, was_helped: bool
    ) -> int | None:
        state, head = self._state, self._classes.head(eq_class)
        hold = state.queues.holds.by_offer.get(head.offer)
        if attempt.is_backoff or head.awaits_victims or (head.reserve_at_ms == NEVER and not hold):
            self._to_reserve.discard(eq_class)
            return None
        if hold:
            if was_helped and self._can_start(hold, context.now_ms):
                return context.now_ms
            renew_at_ms = hold.renew_at_ms(state.config)
            if attempt.at_ms < renew_at_ms:
                return renew_at_ms
            # It was not renewed, and will be if a pod in its way has ended since.
            return attempt.at_ms + MAX_RETRY_MS if was_helped else None
        if eq_class.queue in context.reserving:
            self._to_reserve.wait_for(eq_class, ReservationEnded(eq_class.queue))
            return None
        # Otherwise a queue could pass its room from one reservation to the next for ever.
        ended_at, ended_in = self._changes.reservation_ended
        was_in_its_way = (
            ended_at > attempt.seen
            and ended_in != eq_class.queue
            and attempt.refusal.reason is Reason.NO_ROOM
        )
        if was_in_its_way or not attempt.tried_to_reserve:
            return _due_or_wait(self._to_reserve, context, eq_class, head.reserve_at_ms, head.reserve_at_ms)
        soonest_ms = max(head.reserve_at_ms, attempt.at_ms + state.config.gangs.reserve_after_seconds * 1000)
        return _due_or_wait(
            self._to_reserve, context, eq_class, soonest_ms, soonest_ms if was_helped else None
        )

    def _can_start(self, hold: Hold, now_ms: int) -> bool:
        state = self._state
        is_free = starts_in_turn(state, hold) and self._seats.may_be_free(hold)
        return is_free and plan_on_own_seats(PlanTransaction(state, now_ms), hold) is not None


def _due_or_wait(
    index: HintIndex, context: HintContext, eq_class: EquivalenceClass, soonest_ms: int, time_ms: int | None
) -> int | None:
    """`soonest_ms` is the time that no change to the cluster can bring forward."""
    if soonest_ms <= context.now_ms:
        return time_ms
    index.wait_for(eq_class, TimeReached(), soonest_ms)
    return None
