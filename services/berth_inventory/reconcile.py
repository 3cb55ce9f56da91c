"""The cluster is the truth about what runs: every bound pod is charged, until it is finished or gone."""

from collections import Counter
from collections.abc import Iterable
from itertools import compress

from msgspec.structs import replace

from berth_inventory.claim_records import claims_in_use
from berth_inventory.device_records import TrustedGrants, read_record
from berth_model.api import events as e
from berth_model.api.devices import Grant
from berth_model.api.objects import Allocation, AllocationState, Pod, Seat, allocation_for
from berth_model.devices.id_reuse import after_init
from berth_model.failures import describe_failure
from berth_model.framework.transaction import charge_for
from berth_model.state import State
from berth_model.state.node_pool import is_outside_pool


def correction(state: State, uid: str, now_ms: int) -> e.Event | None:
    """The one event that makes this pod's charge right, if it is wrong."""
    pod, charged = state.pods.get(uid), state.ledger.allocations.get(uid)
    if charged and charged.state is AllocationState.HELD:
        charged = None  # A hold ends whole.
    if charged and charged.claims and _awaits_its_claims(state, pod, charged):
        return None
    if pod is None or pod.status.finished:
        return e.AllocationReleased(uid, e.Release.FINISHED if pod else e.Release.GONE) if charged else None
    if not pod.status.node:
        # Only the void mark proves that no binder, however long it was frozen, can still bind the pod.
        return (
            e.AllocationReleased(uid, e.Release.VOID)
            if charged and state.attempt(pod) > charged.attempt
            else None
        )
    try:
        running = _as_running(state, pod, charged, now_ms)
    except Exception as error:
        running = _worst_case(state, pod, charged, now_ms, describe_failure("read them", pod.key, error))
    if charged is None or replace(charged, state=AllocationState.BOUND) != running:
        return e.AllocationAdopted(running)
    return None if charged.state is AllocationState.BOUND else e.AllocationConfirmed(uid)


def release_due_ms(state: State, uid: str, now_ms: int) -> int | None:
    """When a finished pod's plugin will have freed its devices, if that is still to come."""
    pod, since_ms = state.pods.get(uid), state.queues.deleting_since_ms.get(uid)
    if since_ms is None or not (pod and pod.status.finished and pod.shape.devices):
        return None
    if not (delay_ms := state.families[pod.shape.devices.family].release_delay_ms):
        return None
    # A terminating pod has counted as leaving since before it finished.
    due_ms = since_ms + delay_ms + (pod.member.grace_ms if pod.status.deleting else 0)
    # A clock that was set back must not prolong it.
    return due_ms if since_ms <= now_ms < due_ms else None


def _awaits_its_claims(state: State, pod: Pod | None, charged: Allocation) -> bool:
    """Pods and claims are watched apart, so the charge stays as it is until the claims have caught up with the pod."""
    is_withdrawn = charged.pod in state.withdrawals.done
    if charged.state is AllocationState.COMMITTED and not is_withdrawn:
        return state.withdrawals.is_due(charged) or not all(state.dra.shows_reserved(charged))
    if pod is None or pod.status.finished:
        # Like a terminating pod, it tells preemptors that its devices will soon be free.
        return any(state.dra.shows_reserved(charged))
    # A claim for extended resources may be another attempt's. It is the pod's obstacle once that is released.
    named = (not it.extended for it in charged.claims)
    return is_withdrawn and not pod.status.node and any(compress(state.dra.shows_reserved(charged), named))


def _as_running(state: State, pod: Pod, charged: Allocation | None, now_ms: int) -> Allocation:
    node = pod.status.node
    stays = charged is not None and charged.node == node
    if charged and stays and _charge_is_final(charged, pod.status.grants):
        trusted = TrustedGrants(charged.grants)
    else:
        trusted = read_record(pod, state.ledger.account(node), state.registry)
    grants, numa = trusted.grants, () if stays else state.rules.numa.predict_adopted(pod)
    if pod.status.init_done:
        grants = after_init(pod.shape.devices, grants)
    is_written = stays and pod.uid not in state.withdrawals.done
    claims = claims_in_use(state, pod, charged.claims if charged and is_written else ())
    allocation = charge_for(state, pod, Seat(pod.uid, node, grants, numa=numa, claims=claims), now_ms)
    allocation = _in_its_first_queue(state, allocation, charged)
    if charged:
        kept = [
            "attempt",
            "since_ms",
            "borrowed_from",
            *(("volumes", "numa") if stays else ()),
        ]
        allocation = replace(allocation, **{name: getattr(charged, name) for name in kept})
    if is_outside_pool(state.ledger, node):
        return replace(allocation, state=AllocationState.BOUND, resources={}, grants=(), shares={}, claims=())
    return replace(
        allocation, state=AllocationState.BOUND, assumed=trusted.assumed and bool(grants), doubt=trusted.doubt
    )


def _in_its_first_queue(state: State, allocation: Allocation, charged: Allocation | None) -> Allocation:
    """No edit moves a running pod to another queue, since that would be a way around the limits of both."""
    group = state.queues.group_of.get(allocation.pod)
    if group is None:
        return allocation
    if charged and charged.queue and not charged.awaits_group:
        return replace(allocation, queue=charged.queue)
    return replace(allocation, awaits_group=group.settings.explicit and group.spec is None)


def _worst_case(state: State, pod: Pod, charged: Allocation | None, now_ms: int, doubt: str) -> Allocation:
    """Asks no device family, since that is what may have failed. A running pod must never go uncharged."""
    node, group = pod.status.node, state.queues.group_of.get(pod.uid)
    account = state.ledger.account(node)
    if charged and charged.node == node and not charged.doubt:
        return replace(charged, state=AllocationState.BOUND)
    devices = account.node.devices if account and pod.shape.devices else ()
    grants = tuple(Grant(it.id, it.memory_mib, it.cores, exclusive=True) for it in devices)
    allocation = replace(
        allocation_for(pod, Seat(pod.uid, node, grants), state.attempt(pod)),
        state=AllocationState.BOUND,
        group=group.key if group else "",
        queue=group.settings.queue if group else "",
        since_ms=charged.since_ms if charged else now_ms,
        assumed=bool(grants),
        doubt=doubt,
    )
    return _in_its_first_queue(state, allocation, charged)


def _charge_is_final(charged: Allocation, annotated: Iterable[Grant]) -> bool:
    if charged.doubt or not charged.grants:
        return False
    # Its owner can edit the annotation of a running pod, which changes nothing on the device.
    return charged.state is AllocationState.BOUND or _shares(annotated) == _shares(charged.grants)


def _shares(grants: Iterable[Grant]) -> Counter[tuple[str, int, int]]:
    return Counter((grant.device, grant.memory_mib, grant.cores) for grant in grants if not grant.spare)
