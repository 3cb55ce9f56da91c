"""When a request may reserve. It is the same for a job's pods and for the promise that stands for them."""

from berth_model.api.quantity import Resources
from berth_model.state import State
from berth_model.state.queues.groups import Group
from berth_model.state.queues.usage import MILLI, device_thousandths
from berth_queue_manager.pending.backoff import Backoff
from berth_queue_manager.pending.equivalence import NEVER


def is_small_job(group: Group, need: Resources, is_one_pod: bool) -> bool:
    """No gang, and at most one device. `minResources` without devices may stand for any number of pods."""
    devices = device_thousandths(need)
    return not group.settings.minimum.is_gang and devices <= MILLI and (is_one_pod or devices > 0)


def reserve_at_ms(
    state: State, backoff: Backoff, offer: str, *, since_ms: int, due_ms: int, delay_ms: int, is_small: bool
) -> int:
    """`due_ms` is by its `sla-waiting-time`, and `delay_ms` is how long it lets shorter jobs pass."""
    wait_ms = state.config.gangs.reserve_after_seconds * 1000
    if is_small:
        # Only shares of a card or smaller CPU requests can pass it, so it reserves late.
        delay_ms = state.config.queues.overtake_seconds * 1000
    at_ms = since_ms + delay_ms + wait_ms if due_ms == NEVER else due_ms
    failed_ms = backoff.hold_failed_ms.get(offer)
    return at_ms if failed_ms is None else max(at_ms, failed_ms + wait_ms)
