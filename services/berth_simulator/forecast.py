"""Whether new pods would start now, where, and at whose cost. Field names are the JSON that scripts rely on."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from berth_model.objects import Pod
from berth_model.reasons import Refusal
from berth_model.wording import describe
from berth_simulator.inquiry import outlook
from berth_simulator.rehearsal import Rehearsal


class Start(Struct):
    pod: str
    node: str
    devices: list[str]


class Forecast(Struct):
    starts: Literal["now", "after-eviction", "partly", "no"]
    pods: int
    seats: list[Start]
    evicts: list[str]
    reason: str  # Why the first of the others would wait.


def forecast(rehearsal: Rehearsal, pods: Sequence[Pod]) -> Forecast:
    """For pods that the rehearsal has played."""
    state = rehearsal.state
    seats, victims, waiting, is_delayed = [], set[str](), [], False
    for pod in pods:
        seat, hold = state.ledger.allocations.get(pod.uid), state.sharing.holds.of_pod.get(pod.uid)
        if seat is None or (hold and hold.terms.is_reservation):
            waiting.append(pod)
            continue
        seats.append(Start(pod.key, seat.node, sorted({grant.device for grant in seat.grants})))
        if hold:
            is_delayed = True
            victims.update(state.ledger.allocations[uid].key for uid in hold.victims)
    if not waiting:
        return Forecast("after-eviction" if is_delayed else "now", len(pods), seats, sorted(victims), "")
    answer = outlook(rehearsal.queue_manager, state.pods[waiting[0].uid], rehearsal.now_ms)
    reason = describe(answer) if isinstance(answer, Refusal) else "It waits for its turn."
    return Forecast("partly" if seats else "no", len(pods), seats, sorted(victims), reason)
