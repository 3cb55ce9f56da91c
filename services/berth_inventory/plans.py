"""Rechecks a plan against the ledger as it is now, and commits or holds it whole, or not at all."""

from collections.abc import Iterator

from berth_model import events as e
from berth_model.objects import Allocation, AllocationState
from berth_model.repair.facts import REPAIR
from berth_model.sharing.groups import Group
from berth_model.sharing.holds import Hold
from berth_model.sharing.plans import Approval, Docket
from berth_model.state import Plan, State


def judge(docket: Docket, offered: e.GroupOffered, plan: Plan) -> list[e.Event]:
    approval = approve(docket, offered, plan)
    if isinstance(approval, str):
        return [e.PlanRejected(offered.offer, approval)]
    return list(enact(docket, offered.offer, docket.state.sharing.groups[offered.group], plan, approval))


def approve(docket: Docket, offered: e.GroupOffered, plan: Plan) -> Approval | str:
    """A string says why the plan does not hold."""
    offer, group = offered.offer, docket.state.sharing.groups.get(offered.group)
    if group is None:
        return "its group is gone"
    if offer != group.key and [seat.pod for seat in plan.seats] != [offer]:
        return "the plan does not seat the pod that was offered"
    return docket.check(offer, group, plan)


def enact(docket: Docket, offer: str, group: Group, plan: Plan, approval: Approval) -> Iterator[e.Event]:
    state = docket.state
    for ended in docket.enact(offer, plan, approval):
        if ended == offer:
            why = "it has a new plan" if plan.hold else "its room is free"
        else:
            why = (
                "the replacements have come" if ended == group.key + REPAIR else f"{group.title} displaced it"
            )
        hold = state.sharing.holds.by_offer[ended]
        yield from end_hold(docket, hold, why, failed=ended != offer and not hold.is_repair)
    yield from (e.AllocationReleased(uid, e.Release.HOLD_ENDED) for uid in approval.taken_over)
    if plan.hold is None:
        yield from (e.AllocationCommitted(offer, allocation) for allocation in approval.allocations)
        return
    yield e.HoldStarted(offer)
    yield from (e.AllocationHeld(offer, allocation) for allocation in approval.allocations)
    for unit in approval.victims:
        for victim in unit.allocations:
            if victim.state is not AllocationState.HELD:
                why = _explain(state, unit.rule, victim, group)
                yield e.EvictionOrdered(
                    victim.pod, victim.key, unit.rule, why, group.title, offer, victim.group
                )


def end_hold(docket: Docket, hold: Hold, why: str, failed: bool) -> Iterator[e.Event]:
    yield e.HoldEnded(hold.offer, why, failed)
    yield from (
        e.AllocationReleased(uid, e.Release.HOLD_ENDED) for uid in hold.pods if uid not in docket.taken_over
    )
    sharing = docket.state.sharing
    spared = [
        uid for uid in hold.victims if uid in sharing.holds.evictions and uid not in sharing.deleting_since_ms
    ]
    for uid in spared:
        group = sharing.group_of.get(uid)
        # Sparing the rest of a gang that has begun to go would leave it below its minimum.
        if not (group and group.key in hold.broken and group.terms.minimum.is_gang):
            docket.spared.add(uid)
            yield e.EvictionCancelled(uid)


def _explain(state: State, rule: e.Rule, victim: Allocation, claimant: Group) -> str:
    terms = claimant.terms
    if rule is e.Rule.PRIORITY:
        own = state.sharing.groups[victim.group].terms.priority
        return f"its priority of {terms.priority} is above {own} in queue {terms.queue}"
    if rule is e.Rule.RECLAIM:
        return f"queue {terms.queue} takes back its share, which queue {victim.queue} had borrowed"
    return "it takes back the reserved room that it had lent"
