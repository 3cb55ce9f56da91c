"""The queue manager's decision: the next round of offers, and the reasons of the pods that wait."""

import heapq
from collections.abc import Iterator
from itertools import islice

from berth_model import events as e
from berth_model.batch import QUEUE_MANAGER, Record
from berth_model.decider import Decision
from berth_model.family import Families
from berth_model.reasons import Reason, Refusal
from berth_model.state import State, nodes_with_new_room, pod_of
from berth_queue_manager.backoff import Setback, after_refusal
from berth_queue_manager.lines import Line, Lines, Parking, Ticket
from berth_queue_manager.waking import Waking

MAX_OFFERS = 256
MAX_REASONS = 1000
# A pod that joins a parked line is given the line's reason, unless that is older than this.
FRESH_REASON_MS = 10_000


class QueueManager:
    name = QUEUE_MANAGER
    version = 1

    def __init__(self, families: Families) -> None:
        self.state = State(families)
        self._lines = Lines()
        self._waking = Waking(self.state, self._lines)
        self._arrived_at: dict[str, int] = {}
        self._nodes_changed_at = 0
        self._untold_lines: dict[bytes, None] = {}
        self._untold_pods: dict[str, Refusal] = {}  # Those that stand in no line.
        self._setbacks: dict[str, Setback] = {}
        self._resting: dict[str, Setback] = {}

    def evolve(self, record: Record) -> None:
        state, event = self.state, record.event
        self._waking.note_room(nodes_with_new_room(state, event), record.position)
        match event:
            case e.OfferRefused(group, refusal) if refusal.reason is Reason.NO_ROOM:
                self._park(group, refusal, record)
            case e.AllocationCommitted(allocation=allocation) if line := self._lines.of(allocation.pod):
                line.stride += 1
            case e.BindVoided(pod, why=why, refused=True):
                self._setbacks[pod] = after_refusal(self._setbacks.get(pod), why, record.header.now_ms)
                self._resting[pod] = self._setbacks[pod]
            case e.NodeObserved() | e.NodeRemoved():
                self._nodes_changed_at = record.position
                if isinstance(event, e.NodeRemoved):
                    self._waking.forget_node(event.node)
        state.evolve(record)
        match event:
            case e.GroupOffered(pods=pods):
                for uid in pods:
                    if self._resting.pop(uid, None):
                        self._review(uid, record)
            case e.PodWaiting(uid):
                self._review(uid, record)
            case _ if changed := pod_of(event):
                self._review(changed, record)

    def decide(self, now_ms: int) -> Decision:
        if not self.state.ledger_synced or self.state.offers:
            return Decision()
        awake = self._waking.awake()
        offers = islice(self._round(awake, now_ms), MAX_OFFERS)
        reasons = islice(self._reasons(awake), MAX_REASONS)
        wake_at_ms = min(
            (each.until_ms for each in self._resting.values() if each.until_ms > now_ms), default=None
        )
        return Decision([*reasons, *(e.GroupOffered(pod, (pod,)) for pod in offers)], wake_at_ms)

    def _round(self, awake: list[Line], now_ms: int) -> Iterator[str]:
        rested = sorted(
            self._ticket(uid) for uid, each in self._resting.items() if self._has_rested(uid, each, now_ms)
        )
        offered: dict[Line, int] = {}
        for ticket in heapq.merge(rested, *(line.tickets for line in awake)):
            if line := self._lines.of(ticket.pod):
                offered[line] = offered.get(line, 0) + 1
                if line.parking and offered[line] > line.stride:
                    return  # Going on without this pod would give its room to one behind it.
            yield ticket.pod

    def _reasons(self, awake: list[Line]) -> Iterator[e.Event]:
        for uid, refusal in self._untold_pods.items():
            yield e.PodWaiting(uid, refusal)
        about_to_try = set(awake)
        for key in self._untold_lines:
            line = self._lines.by_key.get(key)
            if line and line.parking and line not in about_to_try:
                yield from (e.PodWaiting(uid, line.parking.refusal) for uid in line.untold)

    def _review(self, uid: str, record: Record) -> None:
        """Puts the pod where it belongs now: in a line, aside with a reason of its own, or nowhere."""
        pod, before = self.state.pods.get(uid), self._lines.of(uid)
        self._untold_pods.pop(uid, None)
        if pod is None or not pod.wants_node:
            for table in (self._arrived_at, self._setbacks, self._resting):
                table.pop(uid, None)
        else:
            self._arrived_at.setdefault(uid, record.position)
        if pod is None or not self.state.is_pending(pod):
            self._lines.leave(uid)
        elif refusal := pod.obstacle or (self._resting[uid].refusal if uid in self._resting else None):
            self._lines.leave(uid)
            if not self._was_told(uid, refusal):
                self._untold_pods[uid] = refusal
        else:
            line = self._lines.join(pod, self._ticket(uid), record.position)
            if line is not before:
                if line.parking and not self._is_fresh(line.parking, record):
                    line.parking = None
                self._waking.stir(line)
            if line.parking and self._was_told(uid, line.parking.refusal):
                line.untold.pop(uid, None)
            self._track_untold(line)
        if before:
            self._track_untold(before)

    def _park(self, group: str, refusal: Refusal, record: Record) -> None:
        offer = self.state.offers.get(group)
        line = self._lines.of(offer.pods[0]) if offer else None
        # Placement read the pod as it was then. If it has changed since, the refusal says nothing of it.
        if offer is None or line is None or self._lines.joined_at(offer.pods[0]) > record.header.seen:
            return
        if line.parking is None or line.parking.refusal.kind() != refusal.kind():
            line.untold = {each.pod: None for each in line.tickets if not self._was_told(each.pod, refusal)}
        line.parking, line.stride = Parking(refusal, offer.seen, record.header.now_ms), 1
        self._waking.stir(line)
        self._track_untold(line)

    def _track_untold(self, line: Line) -> None:
        if line.parking and line.untold:
            self._untold_lines[line.key] = None
        else:
            self._untold_lines.pop(line.key, None)

    def _was_told(self, uid: str, refusal: Refusal) -> bool:
        told = self.state.waiting.get(uid)
        return told is not None and told.refusal.kind() == refusal.kind()

    def _is_fresh(self, parking: Parking, record: Record) -> bool:
        return (
            self._nodes_changed_at <= parking.seen and record.header.now_ms < parking.at_ms + FRESH_REASON_MS
        )

    def _has_rested(self, uid: str, setback: Setback, now_ms: int) -> bool:
        pod = self.state.pods[uid]
        return setback.until_ms <= now_ms and self.state.is_pending(pod) and not pod.obstacle

    def _ticket(self, uid: str) -> Ticket:
        pod = self.state.pods[uid]
        return Ticket(-pod.priority, pod.created_ms, self._arrived_at[uid], uid)
