"""Moves under faults. `python -m tests.faultsim 1000000 1000500` runs more numbers."""

from collections import Counter
from functools import cache

import pytest
from msgspec.structs import replace

from berth_model.framework import moves
from berth_model.framework.move_policy import MovePolicy
from berth_model.state.moves import Moves
from berth_plugins.actions import restart
from berth_plugins.moves.destinations import Destinations
from tests.faultsim.moves import FIRST_NUMBER
from tests.faultsim.run import simulate

NUMBERS = range(FIRST_NUMBER, FIRST_NUMBER + 14)
HUNT = range(FIRST_NUMBER, FIRST_NUMBER + 100)

outcome_of = cache(simulate)


def test_no_number_fails_and_pods_are_moved_on_request_and_without():
    assert {number: outcome_of(number).failure for number in NUMBERS if outcome_of(number).failure} == {}
    tally = sum((outcome_of(number).tally for number in NUMBERS), Counter())
    assert tally["move.ordered"] > tally["moves.accepted"] > 0


def move_whoever_runs(monkeypatch):
    monkeypatch.setattr(Moves, "note_pod", lambda self, pod: self.movable.add(pod.uid))
    monkeypatch.setattr(MovePolicy, "lack_of_right", lambda *_: "")


def move_only_what_a_gang_can_spare(monkeypatch):
    monkeypatch.setattr(MovePolicy, "takes_whole", lambda *_: False)


def seat_it_on_a_busy_card_unchecked(monkeypatch):
    real = Destinations._search

    def on_a_busy_card(self, job, keeps_seats):
        busy = next(
            (it for it in self._state.ledger.allocations.values() if it.group != job[0].group), job[0]
        )
        return [
            replace(it, node=busy.node, grants=busy.grants) for it in real(self, job, keeps_seats) or ()
        ] or None

    monkeypatch.setattr(Destinations, "_search", on_a_busy_card)
    monkeypatch.setattr(moves, "run_filters", lambda stage, state, pod, seat: seat)


def keep_the_replacement_off_its_room(monkeypatch):
    monkeypatch.setattr(restart, "_held_seats", lambda *_: None)


BUGS = {
    move_whoever_runs: "moved without consent",
    move_only_what_a_gang_can_spare: "gang split",
    seat_it_on_a_busy_card_unchecked: "moved without room",
    keep_the_replacement_off_its_room: "replacement refused",
}


@pytest.mark.parametrize("plant", BUGS, ids=lambda plant: plant.__name__)
def test_a_planted_bug_is_caught(monkeypatch, plant):
    with monkeypatch.context() as planted:
        plant(planted)
        caught = next(outcome for outcome in map(simulate, HUNT) if outcome.failure)
    assert caught.failure.kind == BUGS[plant], caught
    assert outcome_of(caught.number).failure is None
