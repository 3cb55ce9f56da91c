"""Room that is kept for a group, and the evictions that make it."""

from collections import deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from berth_model.api import events as e
from berth_model.api.batch import Record
from berth_model.api.config import Config
from berth_model.api.faults import REPAIR
from berth_model.api.objects import Allocation, PodStatus, Seat
from berth_model.api.pauses import Pauses
from berth_model.api.snapshot import HoldSnapshot, HoldsSnapshot

MINUTE_MS = 60_000
# How long a pod is left alone after the API server refused to evict it.
EVICTION_BACKOFF_MS = MINUTE_MS
# However long earlier victims hung, a hold is extended by no more than this.
MAX_VICTIM_WAIT_MS = 24 * 60 * MINUTE_MS

GIVES_WAY = "a queue with less past use goes first"


@dataclass(slots=True)
class Hold:
    offer: str
    group: str
    terms: e.HoldTerms
    seat_of: dict[str, Seat]  # By pod.
    victims: dict[str, str] = field(default_factory=dict)  # With their groups.
    broken: set[str] = field(default_factory=set)  # The groups that have lost a pod to it.
    refusal: str = ""  # Why it cannot be carried out.

    @property
    def is_repair(self) -> bool:
        """Its seats wait for pods that do not exist yet. Placeholders are charged for them meanwhile."""
        return self.offer.endswith(REPAIR)

    @property
    def is_move(self) -> bool:
        """It is a repair's kind of hold, for pods that were evicted to run elsewhere."""
        return self.terms.move is not None

    @property
    def awaits_victims(self) -> bool:
        """Its pods wait for others that are leaving their room."""
        return not (self.terms.is_reservation or self.is_repair or self.is_promise)

    @property
    def is_promise(self) -> bool:
        """It has placeholders too, for a group's `minResources`."""
        return self.terms.promise is not None

    @property
    def is_on_top(self) -> bool:
        """It is charged beside pods that nobody has asked to leave."""
        return self.terms.is_reservation or bool(self.terms.promise and self.terms.promise.is_on_top)

    @property
    def pods(self) -> list[str]:
        return list(self.seat_of)

    @property
    def seats(self) -> list[Seat]:
        return list(self.seat_of.values())

    def is_paused(self, pauses: Pauses) -> bool:
        """Its time stands still meanwhile."""
        needs_evictions = self.victims or self.is_repair or (self.is_on_top and not self.terms.is_reservation)
        return pauses.binds or (pauses.evictions and bool(needs_evictions))

    def has_lapsed(self, now_ms: int) -> bool:
        """It is a reservation that pods with no known end have outlasted."""
        return self.terms.blockers > 0 and now_ms >= self.terms.until_ms

    def renew_at_ms(self, config: Config) -> int:
        """Half way through a reservation."""
        return self.terms.until_ms - config.gangs.reservation_seconds * 500


def _postponed(terms: e.HoldTerms, by_ms: int) -> e.HoldTerms:
    stalled_since_ms = terms.stalled_since_ms + by_ms if terms.is_reservation else 0
    return replace(terms, until_ms=terms.until_ms + by_ms, stalled_since_ms=stalled_since_ms)


class Holds:
    def __init__(self) -> None:
        self.by_offer: dict[str, Hold] = {}
        self.of_pod: dict[str, Hold] = {}
        self.evictions: dict[str, e.EvictionOrdered] = {}  # By victim, until it is released or cancelled.
        self.eviction_backoff_until_ms: dict[str, int] = {}
        # By queue, when the stall of its last lapsed reservation began.
        self.stalled_since_ms: dict[str, int] = {}
        self._plans_ms: deque[int] = deque()  # When the last minute's eviction plans were committed.

    @property
    def is_empty(self) -> bool:
        return not (self.by_offer or self.evictions or self.eviction_backoff_until_ms)

    def awaits_victims(self, offer: str) -> bool:
        return offer in self.by_offer and self.by_offer[offer].awaits_victims

    def recent_plans_ms(self, now_ms: int) -> list[int]:
        return [at_ms for at_ms in self._plans_ms if at_ms > now_ms - MINUTE_MS]

    def count_plan(self, now_ms: int) -> None:
        self._plans_ms = deque([*self.recent_plans_ms(now_ms), now_ms])

    def start(self, hold: Hold) -> None:
        self.by_offer[hold.offer] = hold
        self.of_pod.update(dict.fromkeys(hold.pods, hold))

    def add_placeholder(self, offer: str, held: Allocation) -> Hold:
        hold = self.of_pod[held.pod] = self.by_offer[offer]
        hold.seat_of[held.pod] = Seat(held.pod, held.node, held.grants, post=held.post, claims=held.claims)
        return hold

    def remove_placeholder(self, uid: str) -> None:
        """A repair's hold and a promise shrink as their pods come. Other holds end whole."""
        if hold := self.of_pod.pop(uid, None):
            del hold.seat_of[uid]

    def snapshot(self) -> HoldsSnapshot:
        holds = tuple(
            HoldSnapshot(
                it.offer,
                it.group,
                it.terms,
                tuple(it.seats),
                tuple(it.victims.items()),
                tuple(sorted(it.broken)),
                it.refusal,
            )
            for it in self.by_offer.values()
        )
        return HoldsSnapshot(
            holds,
            tuple(self.evictions.values()),
            tuple(self.eviction_backoff_until_ms.items()),
            tuple(self._plans_ms),
            tuple(self.stalled_since_ms.items()),
        )

    def restore(self, snapshot: HoldsSnapshot) -> None:
        for it in snapshot.holds:
            seats = {seat.pod: seat for seat in it.seats}
            self.start(Hold(it.offer, it.group, it.terms, seats, dict(it.victims), set(it.broken), it.why))
        self.evictions.update((order.pod, order) for order in snapshot.evictions)
        self.eviction_backoff_until_ms.update(snapshot.eviction_backoff_until_ms)
        self._plans_ms.extend(snapshot.plans_ms)
        self.stalled_since_ms.update(snapshot.stalled_since_ms)

    def extend_after_pause(self, pauses: Pauses, now_ms: int) -> None:
        """Gives back the time that the pause, which is ending, has taken from the holds."""
        lost_ms = max(0, now_ms - pauses.since_ms) if pauses.current else 0
        for hold in self.by_offer.values():
            if hold.is_paused(pauses):
                hold.terms = _postponed(hold.terms, lost_ms)

    def shift(self, by_ms: int) -> None:
        """Moves all deadlines by a step of the clock."""
        for hold in self.by_offer.values():
            terms = hold.terms
            start_by_ms = terms.start_by_ms + by_ms if terms.is_reservation else 0
            hold.terms = replace(_postponed(terms, by_ms), start_by_ms=start_by_ms)
        self.eviction_backoff_until_ms = {
            pod: at_ms + by_ms for pod, at_ms in self.eviction_backoff_until_ms.items()
        }
        self._plans_ms = deque(at_ms + by_ms for at_ms in self._plans_ms)

    def evolve(self, record: Record) -> None:
        now_ms = record.header.now_ms
        match event := record.event:
            case e.EvictionOrdered(pod, offer=offer):
                self.evictions[pod] = event
                if hold := self.by_offer.get(offer):
                    if not (hold.victims or hold.is_move):  # An operator's request counts once, as a whole.
                        self.count_plan(now_ms)
                    hold.victims[pod] = event.group
            case e.EvictionRefused(pod, why) if order := self.evictions.pop(pod, None):
                self.eviction_backoff_until_ms[pod] = now_ms + EVICTION_BACKOFF_MS
                if hold := self.by_offer.get(order.offer):
                    hold.refusal = f"an eviction was refused: {why}"
            case e.OfferRefused(displaces=offers):
                for hold in filter(None, map(self.by_offer.get, offers)):
                    if hold.terms.is_reservation:
                        hold.refusal = GIVES_WAY
            case e.ClaimRefused(offer, why) if offer in self.by_offer:
                self.by_offer[offer].refusal = f"its binding would be refused: {why}"
            case e.PodEvicted(pod) | e.PodProgressed(pod, PodStatus(deleting=True)) | e.PodRemoved(pod):
                if (order := self.evictions.get(pod)) and order.offer in self.by_offer:
                    self.by_offer[order.offer].broken.add(order.group)
                self.eviction_backoff_until_ms.pop(pod, None)
            case e.EvictionCancelled(pod) | e.AllocationReleased(pod):
                self.evictions.pop(pod, None)
            case e.PromiseRenewed(offer, until_ms) if hold := self.by_offer.get(offer):
                hold.terms = replace(hold.terms, until_ms=until_ms)
            case e.HoldEnded(offer) if offer in self.by_offer:
                for pod in self.by_offer.pop(offer).pods:
                    del self.of_pod[pod]
