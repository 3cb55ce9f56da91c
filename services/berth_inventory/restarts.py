"""Orders pods off their nodes for a fault: a restart whose plan holds, or a gang that stays broken."""

from collections.abc import Iterator

from berth_inventory.plans import end_hold
from berth_model import events as e
from berth_model.objects import Phase
from berth_model.repair.cast import cast_of
from berth_model.repair.restarts import barrier, check_restart, enact_restart, grace_ms, own_holds
from berth_model.repair.wording import cause_of, describe_fault, describe_restart
from berth_model.sharing.groups import Group
from berth_model.sharing.holds import MINUTE_MS
from berth_model.sharing.plans import Docket
from berth_model.state import Plan, State


def judge_restart(docket: Docket, offered: e.GroupOffered, plan: Plan) -> Iterator[e.Event]:
    state, offer, restart = docket.state, offered.offer, offered.restart
    assert restart
    group = state.sharing.groups.get(offered.group)
    approval = check_restart(docket, group, restart, plan) if group else "its group is gone"
    if group is None or isinstance(approval, str):
        yield e.PlanRejected(offer, str(approval))
        return
    size, cause = cast_of(state, group, restart).size, cause_of(state, group, restart)
    for ended in enact_restart(docket, group, plan, approval):
        yield from end_hold(docket, state.sharing.holds.by_offer[ended], "its job restarts", failed=False)
    summary = describe_restart(restart, len(plan.victims), len(plan.seats))
    until_ms = plan.hold.until_ms if plan.hold and plan.seats else 0
    yield e.RestartOrdered(offer, group.key, restart, size, summary, until_ms)
    yield from (e.AllocationHeld(offer, allocation) for allocation in approval.allocations)
    force_at_ms = docket.now_ms + grace if (grace := grace_ms(state, group, restart)) else 0
    for uid in plan.victims:
        why = describe_fault(fault) if (fault := state.repairs.fault_of(uid)) else cause
        yield e.EvictionOrdered(
            uid, state.pods[uid].key, e.Rule.FAULT, why, group.title, group=group.key, force_at_ms=force_at_ms
        )


def release_broken(docket: Docket) -> Iterator[e.Event]:
    state = docket.state
    for key, since_ms in state.repairs.watch.broken_since_ms.items():
        group = state.sharing.groups[key]
        if docket.now_ms < since_ms + _patience_ms(state) or _may_be_mended(state, group):
            continue
        if barrier(state, docket.restarts, docket.now_ms):
            return
        docket.restarts += 1
        why = f"it has had only {group.standing_tally.lack()} for {(docket.now_ms - since_ms) // 1000} s"
        yield e.GangReleased(key, why)
        for uid, pod in group.standing.items():
            yield e.EvictionOrdered(uid, pod.key, e.Rule.UNDO, why, group.title, group=key)


def next_release_ms(state: State, now_ms: int) -> int | None:
    book = state.repairs
    if not book.watch.broken_since_ms:
        return None
    due = [since_ms + _patience_ms(state) for since_ms in book.watch.broken_since_ms.values()]
    due += (at_ms + MINUTE_MS for at_ms in book.recent_restarts_ms(now_ms)[:1])
    return min((at_ms for at_ms in due if at_ms > now_ms), default=None)


def _patience_ms(state: State) -> int:
    return state.config.faults.release_broken_after_seconds * 1000


def _may_be_mended(state: State, group: Group) -> bool:
    """Room is being made for it, or it is short only because it is finishing."""
    holds = state.sharing.holds.by_offer
    return (
        state.repairs.hold(group.key) is not None
        or group.key in state.offers
        or any(not holds[offer].terms.is_reservation for offer in own_holds(state, group))
        or any(pod.status.phase is Phase.SUCCEEDED for pod in group.standing.values())
    )
