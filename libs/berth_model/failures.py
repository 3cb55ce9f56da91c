"""A fault in Berth's own code that one pod or group runs into must stop nothing but that pod or group."""

import logging
from collections.abc import Iterable
from traceback import walk_tb
from types import TracebackType

logger = logging.getLogger(__name__)

# Where each logged exception was raised. Only the code has so many places, so this stays small.
logged: set[object] = set()


class Undecided(Exception):
    """Deciding about these offers raised an exception."""

    def __init__(self, offers: Iterable[str], why: str) -> None:
        self.offers, self.why = sorted(offers), why
        super().__init__(self.offers, why)


class Deciding:
    """Turns an exception in its block into `Undecided`. A class, since a generator would cost three times as much."""

    __slots__ = ("_offers", "_step")

    def __init__(self, step: str, offers: str | Iterable[str]) -> None:
        self._step, self._offers = step, offers

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, Exception) and not isinstance(error, Undecided):
            offers = [self._offers] if isinstance(self._offers, str) else list(self._offers)
            raise Undecided(offers, describe_failure(self._step, offers[0], error)) from error


def describe_failure(step: str, subject: str, error: Exception) -> str:
    """Logs the traceback, once for each place in the code. `step` completes "Berth failed to ...".

    The sentence is recorded and must be the same in replay, so it has nothing of the exception but its type.
    """
    if isinstance(error, MemoryError):
        raise error  # It says nothing about the subject, and would not happen in replay.
    place = (step, type(error), *[(frame.f_code, line) for frame, line in walk_tb(error.__traceback__)][-1:])
    if place not in logged:
        logged.add(place)
        logger.error("failed to %s (%r); please report this", step, subject, exc_info=error)
    return f"Berth failed to {step} ({type(error).__name__})"
