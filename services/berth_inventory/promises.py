"""A promise lasts only while its group can use it."""

from collections.abc import Iterator

from berth_model.api import events as e
from berth_model.api.claim_grants import ClaimGrant
from berth_model.api.dra import ClaimSpec
from berth_model.api.objects import Allocation, Pod
from berth_model.api.queues import PROMISE
from berth_model.api.reasons import Cause, Reason, Refusal
from berth_model.framework.filtering import is_unresolvable, pod_signature
from berth_model.framework.transaction import PlanTransaction
from berth_model.queues.budgets import check_budget
from berth_model.queues.elastic import are_elastic
from berth_model.queues.limits import counts_against
from berth_model.queues.promises import awaits_promise, promise_of, promised
from berth_model.queues.queue_gate import AT_QUEUE_GATE
from berth_model.queues.refusals import check_group, check_size
from berth_model.state import State
from berth_model.state.queues.groups import Group
from berth_model.state.queues.holds import Hold
from berth_model.state.queues.promises import is_completed

LAPSED = "its controller did not bring the pods in time"


def why_over(state: State, hold: Hold, now_ms: int) -> str:
    """Empty while the group can use it."""
    queues, group = state.queues, state.queues.groups.get(hold.group)
    if not (group and group.spec and hold.terms.promise):
        return "its PodGroup is gone"
    if (
        refusal := check_group(queues, group)
        or check_budget(state, group)
        or queues.set_aside.refusal(hold.offer)
    ):
        return refusal.message
    queue = state.ledger.allocations[next(iter(hold.seat_of))].queue
    if (group.spec.min_resources, group.settings.queue) != (hold.terms.promise.min_resources, queue):
        return "its PodGroup has changed"
    # A cluster that shrinks shows in `why_lost`.
    if (refusal := check_size(queues, group, group.spec.min_resources)) and refusal.reason is Reason.LIMIT:
        return refusal.message
    if is_completed(group) or queues.promises.is_foreign(group):
        return "no pods are to come"
    if hold.terms.is_reservation and not awaits_promise(state, group):
        return "it needs no promise any more"
    has_had_pods = group.members or hold.terms.promise.has_first_pods
    if has_had_pods and not (group.pending or any(map(_can_run, group.members.values()))):
        return "none of its pods can run"
    if now_ms < hold.terms.until_ms or hold.is_paused(state.pauses):
        return ""
    return "its room did not come free in time" if hold.terms.is_reservation else LAPSED


def _can_run(pod: Pod) -> bool:
    return not (pod.status.finished or pod.status.deleting) and pod.obstacle in (None, AT_QUEUE_GATE)


def why_lost(state: State, placeholder: Allocation) -> str:
    """Why its node can no longer serve it, whoever leaves."""
    account, queues = state.ledger.nodes.get(placeholder.node), state.queues
    if account is None:
        return f"node {placeholder.node} is gone"
    usable = {it.id for it in account.node.devices if it.healthy and not it.cordoned}
    node_groups = (
        queues.tree.node_groups(placeholder.queue) if placeholder.queue in queues.tree.paths else None
    )
    if (
        not usable.issuperset(grant.device for grant in placeholder.grants)
        or any(_has_lost_devices(state, placeholder, it) for it in placeholder.claims)
        or (node_groups and not node_groups.allows(account.node.labels))
        or (placeholder.stands_for and is_unresolvable(state, placeholder.stands_for, account))
    ):
        return f"node {placeholder.node} can no longer take its pods"
    return ""


def _has_lost_devices(state: State, placeholder: Allocation, claim: ClaimGrant) -> bool:
    catalog, needs = (
        state.dra.catalog,
        placeholder.stands_for.shape.resource_claims if placeholder.stands_for else (),
    )
    spec = next((it.spec for it in needs if it.entry == claim.entry), ClaimSpec())
    for result in claim.allocation.results:
        pool, request = catalog.pools.get((result.driver, result.pool)), spec.request(result.request)
        if pool and pool.problem:
            continue  # It lists no devices while a new generation is being published.
        device, tolerations = catalog.device(result), request.tolerations if request else ()
        if device is None or not all(
            any(it.tolerates(taint) for it in tolerations) for taint in device.taints
        ):
            return True
    return False


def disproved_by(state: State, refused: e.OfferRefused) -> Hold | None:
    """The promise that this refusal shows to be of no use, since placement counted its room as free."""
    queues, refusal = state.queues, refused.refusal
    group = queues.group_of.get(refused.offer) or queues.groups.get(refused.offer.removesuffix(PROMISE))
    if group is None or (hold := promise_of(state, group)) is None:
        return None
    if hold.terms.is_reservation:
        return hold if refusal.reason is Reason.NEVER_FITS else None
    if refusal.reason not in (Reason.NO_ROOM, Reason.NEVER_FITS, Reason.LIMIT):
        return None
    if refused.offer in queues.holds.by_offer and refused.offer != hold.offer:
        return None  # These pods keep the room that they have reserved.
    if any(it.plan and it.event.group == group.key for it in state.offers.values()):
        return None  # Beside its mates it may be elastic. It is tried again once they have their room.
    if (pod := group.members.get(refused.offer)) and are_elastic(state, group, [pod]):
        return None  # The room is not held for this one.
    return None if (group.placed and _may_pass(refusal)) or _awaits_exits(state, group, refusal) else hold


def _may_pass(refusal: Refusal) -> bool:
    """A plugin may be resting, or another's hold may be charged on top of the pods that it waits for."""
    counts = refusal.survey.counts if refusal.survey else ()
    return refusal.reason is Reason.LIMIT or any(
        it.cause in (Cause.PLUGIN_STALLED, Cause.CHANGED) for it in counts
    )


def _awaits_exits(state: State, group: Group, refusal: Refusal) -> bool:
    """A promise can be made on the room of terminating pods, which its own pods have to wait for."""
    queues, charges = state.queues, state.ledger.allocations
    accounts = filter(None, map(state.ledger.nodes.get, {each.node for each in promised(state, group)}))
    kinds = {pod_signature(state, pod): pod for pod in map(group.members.__getitem__, group.pending)}
    usable = [it for it in accounts if not all(is_unresolvable(state, pod, it) for pod in kinds.values())]
    if refusal.reason is Reason.NEVER_FITS or not usable:
        return False
    if limit := refusal.limit:
        leaving = (uid for uid in (*queues.holds.evictions, *queues.deleting_since_ms) if uid in charges)
        return any(counts_against(queues, limit, charges[uid]) for uid in leaving)
    return any(queues.is_leaving(uid) for account in usable for uid in account.allocations)


def record_takeovers(transaction: PlanTransaction) -> Iterator[e.Event]:
    """Once in a decision, however many pods have come. Each that it was for gives the rest their time anew."""
    state = transaction.state
    charges, holds = state.ledger.allocations, state.queues.holds.by_offer
    until_ms = transaction.now_ms + state.config.gangs.admission_timeout_seconds * 1000
    for offer, before in transaction.shrunk.items():
        if offer in transaction.ended:
            continue
        changed = [it.pod for it in before if charges.get(it.pod) != it]
        for uid in changed:
            yield e.AllocationReleased(uid, e.Release.HOLD_ENDED)
            yield from [e.AllocationHeld(offer, charges[uid])] if uid in charges else ()
        # Pods that had a hold of their own took their part when that began.
        if changed or any(holds[it].group == holds[offer].group for it in transaction.ended):
            yield e.PromiseRenewed(offer, until_ms)
