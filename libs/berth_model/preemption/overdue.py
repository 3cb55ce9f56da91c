"""Terminating pods that are still waited for, but too late to evict others on the strength of their room."""

from berth_model.api.events import Rule
from berth_model.api.queues import PROMISE
from berth_model.state import State
from berth_model.state.queues.holds import MAX_VICTIM_WAIT_MS


def overdue_pods(state: State, now_ms: int) -> set[str]:
    """They have used up their grace period and half of `eviction.holdSeconds`, and may well never go."""
    patience_ms, pods = state.config.eviction.hold_seconds * 500, state.pods
    return {
        uid
        for uid, since_ms in state.queues.deleting_since_ms.items()
        if (pod := pods.get(uid))
        and not pod.status.finished
        and now_ms >= since_ms + pod.member.grace_ms + patience_ms
    }


def spared_until_ms(state: State, offer: str, now_ms: int) -> dict[str, int]:
    """By group that has overdue victims of two of this offer's plans.

    The first time, a node or a device may be to blame. After the second, more victims would only hang too.
    """
    queues, offers = state.queues, {offer}
    # A promise must not count on victims that its pods will spare.
    if offer.endswith(PROMISE) and (group := queues.groups.get(offer.removesuffix(PROMISE))):
        offers = {group.key, *group.pending}
    orders = [it for it in queues.holds.evictions.values() if it.offer in offers and it.rule is not Rule.MOVE]
    overdue = overdue_pods(state, now_ms) if orders else set()
    since_ms: dict[str, list[int]] = {}
    for order in orders:
        if order.pod in overdue:
            since_ms.setdefault(order.group, []).append(queues.deleting_since_ms[order.pod])
    # One plan's victims go together, and the plan that follows a lapse comes at least this much later.
    apart_ms = state.config.eviction.hold_seconds * 500
    return {
        key: max(it) + MAX_VICTIM_WAIT_MS for key, it in since_ms.items() if max(it) - min(it) >= apart_ms
    }
