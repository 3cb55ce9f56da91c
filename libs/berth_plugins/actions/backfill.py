"""Places pods on reserved room, if they will be out of the way in time."""

from collections.abc import Sequence

from berth_model.api.objects import Pod
from berth_model.api.quantity import Resources
from berth_model.framework.actions import Action
from berth_model.framework.failure import Failure
from berth_model.framework.scheduling_cycle import SchedulingCycle
from berth_model.framework.triggers import Demand
from berth_model.preemption.backfill import may_backfill
from berth_model.preemption.policy import consents
from berth_model.queues.limits import check_limits
from berth_model.queues.shares import Shares
from berth_model.state import Plan, State
from berth_model.state.queues.holds import Hold
from berth_plugins.gang.search import seat_group


class Backfill(Action):
    def plan(self, cycle: SchedulingCycle, pods: Sequence[Pod]) -> Plan | Failure | None:
        state, transaction = cycle.state, cycle.transaction
        reservations = [
            hold
            for hold in state.queues.holds.by_offer.values()
            if hold.group != cycle.group.key
            and all(may_backfill(state, hold, pod, transaction.now_ms) for pod in pods)
        ]
        plan = _borrowing(cycle, pods, reservations)
        if not isinstance(plan, Plan):
            return plan
        waiting = [hold for hold in reservations if not _can_start(cycle, hold)]
        return plan if len(waiting) == len(reservations) else _borrowing(cycle, pods, waiting)

    def could_help(self, state: State, shares: Shares, demand: Demand, need: Resources) -> bool:
        queues = state.queues
        return demand.may_backfill and any(
            hold.terms.is_reservation and hold.group in queues.groups
            for hold in queues.holds.by_offer.values()
        )


def _borrowing(cycle: SchedulingCycle, pods: Sequence[Pod], holds: Sequence[Hold]) -> Plan | Failure | None:
    with cycle.state.ledger.trial():
        borrows = tuple(hold.offer for hold in holds if cycle.transaction.remove_hold(hold.offer))
        if not borrows:
            return None
        seats = seat_group(cycle.picker, cycle.group, pods)
    return seats if isinstance(seats, Failure) else Plan(seats, borrows=borrows)


def _can_start(cycle: SchedulingCycle, hold: Hold) -> bool:
    """Its group may come later in this very round, and would then evict what was backfilled a moment ago."""
    state, ledger = cycle.state, cycle.state.ledger
    group, pods = (
        state.queues.groups.get(hold.group),
        [state.pods[it] for it in hold.pods if it in state.pods],
    )
    if group is None or hold.is_promise or not pods:
        return False
    with ledger.trial():
        cycle.transaction.remove_hold(hold.offer)
        cycle.transaction.remove_terminating(to_evict=True)
        for uid in [it.pod for it in ledger.allocations.values() if hold.offer in it.borrowed_from]:
            if consents(state, uid):
                ledger.remove(uid)
        if check_limits(state.queues, group.settings.queue, group.namespace, state.least_need(pods)):
            return False
        return not isinstance(seat_group(cycle.picker.on_all_nodes(), group, pods), Failure)
