"""Terminating pods that are still waited for, but too late to evict others on the strength of their room."""

from berth_model.state import State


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
