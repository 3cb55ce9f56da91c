"""Whether the seats of a hold have come free, and the plan that starts its pods there."""

from berth_model.api.objects import Seat, allocation_for
from berth_model.api.queues import PROMISE
from berth_model.api.reasons import Miss
from berth_model.framework.filtering import COMMIT, repick, run_filters
from berth_model.framework.transaction import CheckedPlan, PlanTransaction
from berth_model.state import Plan, State
from berth_model.state.queues.holds import Hold


def starts_in_turn(state: State, hold: Hold) -> bool:
    """Whether an offer starts its pods, and not the inventory.

    A group that outranks it may have come to fit there, and would evict it once it ran. But the offer may never come
    in a first-in, first-out queue, or for a gang whose minimum has been lowered meanwhile.
    """
    group = state.queues.groups.get(hold.group)
    if group is None or hold.is_promise or hold.is_repair:
        return False
    queue = state.queues.tree.queues.get(group.settings.queue)
    is_queued = hold.offer != group.key or group.settings.minimum.subgroups or group.placed_count.shortfall()
    return bool(is_queued) and queue is not None and not queue.fifo


def miss_on(state: State, seat: Seat) -> Miss | None:
    with state.ledger.trial():
        state.ledger.remove(seat.pod)
        pod = state.pods[seat.pod]
        found = run_filters(COMMIT, state, pod, repick(state, pod, seat))
        return found if isinstance(found, Miss) else None


class SeatWatch:
    """A cache: by offer, the seat most likely to be taken still."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._last_missed: dict[str, str] = {}

    def may_be_free(self, hold: Hold) -> bool:
        """Necessary, and not enough: other holds and limits are left to `plan_on_own_seats`."""
        likely = hold.seat_of.get(self._last_missed.pop(hold.offer, ""))
        for seat in (likely, *hold.seat_of.values()):
            if seat and self._is_taken(hold, seat):
                self._last_missed[hold.offer] = seat.pod
                if len(self._last_missed) > 2 * len(holds := self._state.queues.holds.by_offer):
                    self._last_missed = {it: uid for it, uid in self._last_missed.items() if it in holds}
                return False
        return True

    def _is_taken(self, hold: Hold, seat: Seat) -> bool:
        state, hold_of = self._state, self._state.queues.holds.of_pod
        if seat.pod not in state.pods or (account := state.ledger.account(seat.node)) is None:
            return True
        with state.ledger.trial():
            for uid in [it for it in account.allocations if hold_of.get(it, hold) is not hold]:
                state.ledger.remove(uid)
            return miss_on(state, seat) is not None


def plan_on_own_seats(transaction: PlanTransaction, hold: Hold) -> tuple[Plan, CheckedPlan] | None:
    state, seats = transaction.state, []
    with state.ledger.trial():
        transaction.remove_hold(hold.offer)
        transaction.remove_hold(hold.group + PROMISE)
        for other in _holds_behind(state, hold):
            if other.is_on_top:
                transaction.remove_hold(other.offer)
        for seat in hold.seats:
            seats.append(repick(state, state.pods[seat.pod], seat))
            state.ledger.put(allocation_for(state.pods[seat.pod], seats[-1]))
    checked = check_on_own_seats(transaction, hold, plan := Plan(seats))
    return None if isinstance(checked, str) else (plan, checked)


def is_on_own_seats(hold: Hold, plan: Plan) -> bool:
    held, planned = ([(it.pod, it.node, it.grants) for it in seats] for seats in (hold.seats, plan.seats))
    return plan.hold is None and planned == held


def check_on_own_seats(transaction: PlanTransaction, hold: Hold, plan: Plan) -> CheckedPlan | str:
    """Holds behind it are charged on top of the pods that they wait for, and must not count twice against it.

    One that awaits victims is first left in, since it may be using the guarantee that would otherwise be kept idle.
    """
    state = transaction.state
    group, behind = state.queues.groups[hold.group], _holds_behind(state, hold)
    with state.ledger.trial():
        for other in behind:
            if other.is_on_top:
                transaction.remove_hold(other.offer)
        checked = transaction.check(hold.offer, group, plan)
        removed = [transaction.remove_hold(it.offer) for it in behind if it.awaits_victims]
        is_worth_retry = isinstance(checked, str) and any(removed)
        return transaction.check(hold.offer, group, plan) if is_worth_retry else checked


def _holds_behind(state: State, hold: Hold) -> list[Hold]:
    """Later ones, and its own group's."""
    holds = list(state.queues.holds.by_offer.values())
    at = next(index for index, other in enumerate(holds) if other is hold)
    return [other for other in holds[:at] if other.group == hold.group] + holds[at + 1 :]
