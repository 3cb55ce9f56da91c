"""The groups that have pods waiting, in queue order."""

from collections.abc import Iterator
from itertools import islice
from typing import Protocol

from msgspec import Struct

from berth_model.api.objects import Pod
from berth_model.queues.selection import pod_order
from berth_model.state import State
from berth_model.state.queues.groups import Group
from berth_model.state.queues.promises import is_completed
from berth_model.wording import describe
from berth_query.explain.expected_start import ExpectedStart
from berth_query.job_names import job_of
from berth_query.views.queues import Quantities, quantities, waiting_pods

# Working out the order costs time for each place, and nobody counts further.
MAX_PLACE = 1000


class OfferOrder(Protocol):
    """What only the queue manager can compute."""

    state: State

    def offer_for(self, pod: str) -> str | None: ...

    def offers_in_order(self, queue: str) -> Iterator[str]: ...


class WaitingRow(ExpectedStart):
    key: str
    name: str
    job: str
    is_group: bool  # Otherwise it is a lone pod.
    queue: str
    priority: int
    pods: int
    wanted: Quantities
    since_ms: int
    place: (
        int | None
    )  # Of its first request in its queue; MAX_PLACE + 1 for any later one. None if it is not queued.
    reason: str  # As recorded, with the numbers of that time.


class WaitingList(Struct):
    total: int
    rows: list[WaitingRow]
    is_forecasting: bool = False  # The expected starts are missing, or a little old.


def waiting_work(order: OfferOrder, queue: str, limit: int) -> WaitingList:
    """In this queue and below it, or without one in all. The heads of all queues come first."""
    state = order.state
    below = set(state.queues.tree.below.get(queue, [queue]))
    waiting = [
        (group, pods)
        for group in state.queues.groups.values()
        if not queue or group.settings.queue in below
        if (pods := waiting_pods(state, group)) or not (group.is_admitted or is_completed(group))
    ]
    places = {
        offer: place
        for name in {group.settings.queue for group, _ in waiting}
        for place, offer in enumerate(islice(order.offers_in_order(name), MAX_PLACE), start=1)
    }

    def place_of(pods: list[Pod]) -> int | None:
        offers = filter(None, (order.offer_for(pod.uid) for pod in pods))
        return min((places.get(offer, MAX_PLACE + 1) for offer in offers), default=None)

    placed = [(place_of(pods), group, pods) for group, pods in waiting]
    # A group that is not queued is about to start or needs somebody's help, so it comes first.
    placed.sort(key=lambda each: (each[0] or 0, each[1].settings.queue, each[1].key))
    return WaitingList(
        len(placed), [_row(state, group, pods, place) for place, group, pods in placed[:limit]]
    )


def is_waiting(state: State, group: Group) -> bool:
    return bool(waiting_pods(state, group)) or not (group.is_admitted or group.placed or is_completed(group))


def waiting_key(state: State, name: str) -> str | None:
    """The uid of the pod or the key of the group that has this name, if it waits. A pod goes first."""
    if pod := next((it for it in reversed(state.pods.values()) if it.key == name), None):
        return pod.uid if state.is_unplaced(pod) else None
    group = next((it for it in reversed(state.queues.groups.values()) if name in (it.key, it.title)), None)
    return group.key if group and is_waiting(state, group) else None


def _row(state: State, group: Group, pods: list[Pod], place: int | None) -> WaitingRow:
    told = (state.waiting[pod.uid].refusal for pod in sorted(pods, key=pod_order) if pod.uid in state.waiting)
    refusal = next(told, None if group.is_admitted else group.not_admitted)
    return WaitingRow(
        key=group.key,
        name=group.title,
        job=job_of(group),
        is_group=[pod.key for pod in group.members.values()] != [group.title],
        queue=group.settings.queue,
        priority=group.settings.priority,
        pods=len(pods),
        wanted=quantities(state.least_need(pods)),
        since_ms=min((pod.created_ms for pod in pods), default=0),
        place=place,
        reason=describe(refusal) if refusal else "",
    )
