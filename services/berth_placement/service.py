"""Placement's decision: answer every offer of the open round, in order."""

from collections.abc import Iterator

from berth_model import events as e
from berth_model.batch import PLACEMENT, Record
from berth_model.decider import Decision
from berth_model.family import Families
from berth_model.fit import likeness, survey
from berth_model.objects import Seat, allocation_for
from berth_model.reasons import Reason, Refusal
from berth_model.state import Offer, State
from berth_placement.columns import Columns
from berth_placement.late_room import LateRoom
from berth_placement.seating import seats_for

# Keeps each event of a large plan well within one NATS message.
SEATS_PER_EVENT = 128


class Placement:
    name = PLACEMENT
    version = 1

    def __init__(self, families: Families) -> None:
        self.state = State(families)
        self._columns = Columns(self.state.ledger)
        self._late_room = LateRoom()

    def evolve(self, record: Record) -> None:
        self._late_room.evolve(self.state, record)
        self.state.evolve(record)

    def decide(self, now_ms: int) -> Decision:
        offers = list(self.state.offers.values())
        # A round is answered in one batch, so one plan means that all are answered.
        if not offers or any(offer.seats for offer in offers):
            return Decision()
        with self.state.ledger.trial():
            answers = _Answers(self.state, self._columns, self._late_room.withhold(self.state))
            return Decision([event for offer in offers for event in answers.to(offer)])


class _Answers:
    """One round's answers. Each plan stays charged in the trial, so later offers count it as taken."""

    def __init__(self, state: State, columns: Columns, withheld_nodes: set[str]) -> None:
        self._state, self._columns, self._withheld_nodes = state, columns, withheld_nodes
        # A survey asks every node, so equal pods share one.
        self._refused: dict[bytes, Refusal] = {}

    def to(self, offer: Offer) -> Iterator[e.Event]:
        answer = self._plan(offer)
        if isinstance(answer, Refusal):
            yield e.OfferRefused(offer.group, answer)
        else:
            for start in range(0, len(answer), SEATS_PER_EVENT):
                yield e.PlanProposed(offer.group, tuple(answer[start : start + SEATS_PER_EVENT]))

    def _plan(self, offer: Offer) -> list[Seat] | Refusal:
        state = self._state
        seats: list[Seat] = []
        with state.ledger.trial() as trial:
            for uid in offer.pods:
                pod = state.pods.get(uid)
                if pod is None or pod.obstacle or not state.is_pending(pod):
                    return Refusal(Reason.WITHDRAWN)
                found = seats_for(state, self._columns, pod)
                seat = next((each for each in found if each.node not in self._withheld_nodes), None)
                if seat is None:
                    if likeness(pod) not in self._refused:
                        self._refused[likeness(pod)] = Refusal(Reason.NO_ROOM, survey=survey(state, pod))
                    return self._refused[likeness(pod)]
                state.ledger.put(allocation_for(pod, seat))
                seats.append(seat)
            trial.keep()
        return seats
