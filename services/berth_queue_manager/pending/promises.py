"""The request for a promise. It waits in the same classes, and is offered in the same order, as pods are."""

from berth_model.api.quantity import PODS
from berth_model.api.queues import PROMISE
from berth_model.api.value import fingerprint
from berth_model.framework.filtering import pod_signature
from berth_model.queues.job_length import length_basis, reservation_delay_ms
from berth_model.queues.promises import promise_of
from berth_model.state import State
from berth_model.state.queues.groups import Group
from berth_plugins.promise.stand_ins import StandIns
from berth_queue_manager.pending.backoff import Backoff
from berth_queue_manager.pending.equivalence import NEVER, Request, SortKey
from berth_queue_manager.pending.reserve_time import is_small_job, reserve_at_ms


def make_promise_request(state: State, backoff: Backoff, group: Group, arrived_at: int) -> Request:
    assert group.spec, "only a PodGroup has minResources"
    settings, spec, offer = group.settings, group.spec, group.key + PROMISE
    stand_ins, hold, entry = StandIns(state, group), promise_of(state, group), backoff.of(offer)
    need = state.least_need(stand_ins.existing)
    need |= {name: max(it, need.get(name, 0)) for name, it in spec.min_resources.items() if name != PODS}
    basis = length_basis(state, group, stand_ins.existing, need)
    due_ms = spec.created_ms + settings.sla_ms if settings.sla_ms else NEVER
    is_small = is_small_job(group, need, is_one_pod=spec.min_resources.get(PODS) == 1)
    delay_ms = reservation_delay_ms(state, basis)
    reserves_ms = reserve_at_ms(
        state, backoff, offer, since_ms=spec.created_ms, due_ms=due_ms, delay_ms=delay_ms, is_small=is_small
    )
    # All that placement's answer depends on. A request with a hold or a backoff is in a class of its own.
    signature = (
        PROMISE,
        settings.queue,
        group.namespace,
        settings.priority,
        settings.never_preempts,
        is_small and not settings.sla_ms,
        group.lapsed_reservations,
        spec.reach,
        spec.min_resources,
        stand_ins.remainder,
        stand_ins.pods_to_come,
        sorted(pod_signature(state, pod) for pod in stand_ins.existing),
        (hold or entry) and (offer, hold and hold.terms.is_reservation, entry and entry.until_ms),
        any(it in backoff.hold_failed_ms for it in (group.key, *group.pending)) and offer,
        basis,
    )
    has_room = hold is not None and not hold.terms.is_reservation
    return Request(
        sort_key=SortKey(-settings.priority, not has_room, due_ms, 0, spec.created_ms, arrived_at, offer),
        group=group,
        signature=fingerprint(signature),
        share_group="",
        samples=list({fingerprint(pod.shape): pod for pod in stand_ins.samples()}.values()),
        pods=[] if hold else [*group.pending, *([] if group.is_admitted else [offer])],
        need=need,
        reserve_at_ms=reserves_ms,
        may_backfill=False,
        length_basis=basis,
    )
