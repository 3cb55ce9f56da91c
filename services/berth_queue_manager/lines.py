"""Equal requests wait in one line. They park together, and wake in order until one is refused."""

from bisect import bisect_left, insort
from dataclasses import dataclass, field
from typing import NamedTuple

from berth_model.fit import likeness
from berth_model.objects import Pod
from berth_model.reasons import Refusal
from berth_model.value import fingerprint


class Ticket(NamedTuple):
    """A place in the order of all waiting work. Lower goes first."""

    negative_priority: int
    created_ms: int
    arrived_at: int  # Creation times have whole seconds, so the log position breaks ties.
    pod: str


class Parking(NamedTuple):
    refusal: Refusal
    seen: int  # The position that the refused round saw. Only a later change can help.
    at_ms: int


@dataclass(slots=True, eq=False)
class Line:
    key: bytes
    tickets: list[Ticket] = field(default_factory=list)
    parking: Parking | None = None
    stride: int = 1  # How many to offer at once while parked. Each success adds one.
    untold: dict[str, None] = field(default_factory=dict)  # Pods whose recorded reason may be outdated.


class Lines:
    def __init__(self) -> None:
        self.by_key: dict[bytes, Line] = {}
        self._places: dict[str, tuple[Line, Ticket, int]] = {}

    def of(self, pod: str) -> Line | None:
        return self._places[pod][0] if pod in self._places else None

    def joined_at(self, pod: str) -> int:
        return self._places[pod][2]

    def join(self, pod: Pod, ticket: Ticket, position: int) -> Line:
        key = fingerprint(pod.priority) + likeness(pod)
        if (line := self.of(pod.uid)) and line.key == key:
            return line
        self.leave(pod.uid)
        line = self.by_key.get(key) or self.by_key.setdefault(key, Line(key))
        insort(line.tickets, ticket)
        line.untold[pod.uid] = None
        self._places[pod.uid] = (line, ticket, position)
        return line

    def leave(self, pod: str) -> None:
        if pod in self._places:
            line, ticket, _ = self._places.pop(pod)
            del line.tickets[bisect_left(line.tickets, ticket)]
            line.untold.pop(pod, None)
            if not line.tickets:
                del self.by_key[line.key]
