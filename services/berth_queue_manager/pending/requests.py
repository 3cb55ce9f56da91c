"""Turns a group's waiting pods into requests."""

from collections.abc import Sequence

from berth_model.api.objects import Pod
from berth_model.api.value import fingerprint
from berth_model.framework.filtering import pod_signature
from berth_model.framework.layouts import layout_of
from berth_model.preemption.backfill import run_limit_ms
from berth_model.preemption.policy import consents
from berth_model.queues.elastic import are_elastic
from berth_model.queues.job_length import length_basis, reservation_delay_ms
from berth_model.queues.promises import completes_minimum, promise_of
from berth_model.state import State
from berth_model.state.queues.groups import Group
from berth_queue_manager.pending.backoff import Backoff
from berth_queue_manager.pending.equivalence import NEVER, Request, SortKey
from berth_queue_manager.pending.reserve_time import is_small_job, reserve_at_ms


def make_request(
    state: State,
    backoff: Backoff,
    offer: str,
    group: Group,
    chosen: Sequence[Pod],
    spare: Sequence[Pod],
    arrived_at: int,
) -> Request:
    """`spare` has a gang's other waiting pods, which could replace the chosen ones."""
    settings, is_gang = group.settings, offer == group.key
    need, priority = state.least_need(chosen), group.priority_of(chosen)
    complete_ms = max(pod.created_ms for pod in chosen)
    created_ms = (
        group.spec.created_ms if group.spec and settings.explicit else min(pod.created_ms for pod in chosen)
    )
    due_ms = created_ms + settings.sla_ms if settings.sla_ms else NEVER
    is_repaired = group.key in state.faults.open or state.faults.hold(group.key) is not None
    is_promised = promise_of(state, group) is not None
    is_completing = is_promised or completes_minimum(state, group, chosen)
    is_recovering = (
        is_repaired or is_completing or (is_gang and bool(group.placed and group.placed_count.shortfall()))
    )
    kinds: dict[bytes, Pod] = {}
    counts = [_count_kinds(state, pods, kinds) for pods in (spare, chosen)]
    is_elastic = are_elastic(state, group, chosen)
    basis = length_basis(state, group, chosen, need)
    is_small = is_small_job(group, need, is_one_pod=len(chosen) == 1)
    delay_ms = 0 if is_recovering else reservation_delay_ms(state, basis)
    reserves_ms = reserve_at_ms(
        state, backoff, offer, since_ms=complete_ms, due_ms=due_ms, delay_ms=delay_ms, is_small=is_small
    )
    backfill_terms = sorted({(consents(state, pod.uid), run_limit_ms(state, pod)) for pod in chosen})
    entry, awaits_victims = backoff.latest.get(offer), state.queues.holds.awaits_victims(offer)
    # All that placement's answer and its length depend on. A request with a hold or a backoff is in a class of its own.
    signature = (
        settings.queue,
        group.namespace,
        settings.priority,
        priority,
        settings.never_preempts,
        is_elastic,
        is_small and due_ms == NEVER,
        backfill_terms,
        layout_of(state, group).offer_signature(state, group, offer),
        counts,
        offer if entry or spare or offer in state.queues.holds.by_offer else "",
        offer in backoff.hold_failed_ms and offer,  # It may spare the mates of its earlier victims.
        entry and entry.failures,
        is_repaired and (offer, state.faults.hold(group.key) is None),
        offer in state.queues.holds.by_offer,
        awaits_victims,
        group.lapsed_reservations,
        is_promised and group.key,
        is_completing,
        basis,
    )
    return Request(
        sort_key=SortKey(-priority, not is_recovering, due_ms, 0, created_ms, arrived_at, offer),
        group=group,
        signature=fingerprint(signature),
        share_group="" if len(group.members) == len(chosen) else group.key,
        samples=list(kinds.values()),
        pods=[pod.uid for pod in (*chosen, *spare) if offer not in state.queues.holds.by_offer],
        need=need,
        reserve_at_ms=NEVER if is_elastic else reserves_ms,
        may_backfill=is_completing or all(map(any, backfill_terms)),
        length_basis=basis,
        awaits_victims=awaits_victims,
    )


def _count_kinds(state: State, pods: Sequence[Pod], samples: dict[bytes, Pod]) -> list[tuple[bytes, int]]:
    counts: dict[bytes, int] = {}
    for pod in pods:
        kind = pod_signature(state, pod)
        counts[kind], samples[kind] = counts.get(kind, 0) + 1, pod
    return sorted(counts.items())
