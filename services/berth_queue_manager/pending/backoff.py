"""Exponential backoff for work that could not be bound, so that it cannot keep free room from others."""

from typing import NamedTuple

from berth_model.api import events as e
from berth_model.api.batch import Record
from berth_model.api.queues import PROMISE
from berth_model.api.reasons import Reason, Refusal

FIRST_DELAY_MS = 1000
MAX_DELAY_MS = 5 * 60_000
# A rejected plan is normally a lost race. This many in a row are something else.
REJECTIONS_BEFORE_BACKOFF = 5


class BackoffEntry(NamedTuple):
    failures: int
    until_ms: int
    refusal: Refusal


class Backoff:
    """By offer."""

    def __init__(self) -> None:
        self.latest: dict[str, BackoffEntry] = {}
        self.hold_failed_ms: dict[str, int] = {}
        self.rejections: dict[str, int] = {}

    def evolve(self, record: Record) -> str | None:
        """Returns the offer whose backoff has just begun."""
        match record.event:
            case (
                e.BindVoided(offer, why=why, refused=True)
                | e.GangUndone(offer, why)
                | e.ClaimRefused(offer, why)
            ):
                return self._add(offer, f"It could not be bound: {why}", record)
            case e.PlanRejected(offer, why):
                self.rejections[offer] = self.rejections.get(offer, 0) + 1
                if self.rejections[offer] >= REJECTIONS_BEFORE_BACKOFF:
                    return self._add(offer, f"Its plans keep being rejected: {why}", record)
            case e.AllocationCommitted(offer) | e.HoldStarted(offer) | e.OfferRefused(offer):
                self.rejections.pop(offer, None)
            case e.HoldEnded(offer, failed=True):
                self.hold_failed_ms[offer] = record.header.now_ms
        return None

    def of(self, offer: str) -> BackoffEntry | None:
        """A promise also waits out its gang's backoff, since it would keep the same room idle."""
        own = self.latest.get(offer)
        if not (offer.endswith(PROMISE) and (of_gang := self.latest.get(offer.removesuffix(PROMISE)))):
            return own
        return own if own and own.until_ms > of_gang.until_ms else of_gang

    def forget(self, offer: str) -> None:
        for table in (self.latest, self.hold_failed_ms, self.rejections):
            table.pop(offer, None)

    def _add(self, offer: str, message: str, record: Record) -> str:
        return self.begin(offer, Refusal(Reason.BIND_FAILED, message), record)

    def begin(self, offer: str, refusal: Refusal, record: Record) -> str:
        failures = self.latest[offer].failures + 1 if offer in self.latest else 1
        delay_ms = min(MAX_DELAY_MS, FIRST_DELAY_MS << min(failures - 1, 20))
        self.latest[offer] = BackoffEntry(failures, record.header.now_ms + delay_ms, refusal)
        return offer
