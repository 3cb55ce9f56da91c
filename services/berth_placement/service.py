"""Placement's decision: answer every offer of the open round, in order."""

from collections.abc import Iterator

from berth_model import events as e
from berth_model.batch import PLACEMENT, Record
from berth_model.decider import Decision
from berth_model.family import Families
from berth_model.fit import fit, survey
from berth_model.objects import Pod, allocation_for
from berth_model.reasons import Miss, Reason, Refusal
from berth_model.state import Offer, State
from berth_model.value import fingerprint
from berth_placement.columns import Columns
from berth_placement.late_room import LateRoom
from berth_placement.ranking import ranked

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
        # Room only shrinks within a round, so a shape that was refused once stays refused.
        self._refused: dict[bytes, Refusal] = {}

    def to(self, offer: Offer) -> Iterator[e.Event]:
        answer = self._plan(offer)
        if isinstance(answer, Refusal):
            yield e.OfferRefused(offer.group, answer)
        else:
            for start in range(0, len(answer), SEATS_PER_EVENT):
                yield e.PlanProposed(offer.group, tuple(answer[start : start + SEATS_PER_EVENT]))

    def _plan(self, offer: Offer) -> list[e.Seat] | Refusal:
        state = self._state
        seats: list[e.Seat] = []
        with state.ledger.trial() as trial:
            for uid in offer.pods:
                pod = state.pods.get(uid)
                if pod is None or pod.obstacle or not state.is_pending(pod):
                    return Refusal(Reason.WITHDRAWN)
                shape = fingerprint(pod.shape)
                if shape in self._refused:
                    return self._refused[shape]
                seat = self._seat(pod)
                if seat is None:
                    refusal = Refusal(Reason.NO_ROOM, survey=survey(state, pod.shape))
                    return refusal if seats else self._refused.setdefault(shape, refusal)
                state.ledger.put(allocation_for(pod, seat.node, seat.grants))
                seats.append(seat)
            trial.keep()
        return seats

    def _seat(self, pod: Pod) -> e.Seat | None:
        columns = self._columns
        columns.refresh()
        for row in ranked(columns, pod.shape, self._state.config, columns.candidates(pod.shape)):
            account = columns.accounts[row]
            if account.node.name not in self._withheld_nodes:
                grants = fit(self._state, pod.shape, account)
                if not isinstance(grants, Miss):
                    return e.Seat(pod.uid, account.node.name, grants)
        return None
