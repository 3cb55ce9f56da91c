"""Seats for pods that must start together. The order in which they are tried must not decide whether they fit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product, zip_longest
from typing import NamedTuple

from berth_model.config import NODE_POLICIES
from berth_model.fit import likeness
from berth_model.objects import Pod, Seat
from berth_model.reasons import Limit
from berth_model.sharing.groups import Group
from berth_model.sharing.selection import select
from berth_model.sharing.shares import dominant_share
from berth_placement.seater import Seater

MAX_SELECTIONS = 8
MAX_REORDERINGS = 6
# Backtracking mends mistakes near the end of the order, which in a larger gang are rarely the ones that matter.
MAX_BACKTRACKING_PODS = 32
MAX_BACKTRACKING_STEPS = 2000


class Failure(NamedTuple):
    """The pod that found no seat, and the seats that those before it had."""

    pod: Pod
    seats: list[Seat]
    wanted: int
    limit: Limit | None = None
    note: str = ""  # Says it all, where the layout is what failed.


def selections(group: Group, pending: Sequence[Pod], failures: list[Failure]) -> Iterator[list[Pod]]:
    """The first pods in order; then, after each failure added to the list, fewer of the kind that did not fit."""
    for _ in range(MAX_SELECTIONS):
        if not (chosen := select(group.standing_tally, pending)):
            return
        yield chosen
        kind, seated = likeness(failures[-1].pod), {seat.pod for seat in failures[-1].seats}
        pending = [pod for pod in pending if pod.uid in seated or likeness(pod) != kind]


def by_kind(seater: Seater, pods: Sequence[Pod]) -> list[list[Pod]]:
    """Equal pods together, the largest kind first."""
    kinds: dict[bytes, list[Pod]] = {}
    for pod in pods:
        kinds.setdefault(likeness(pod), []).append(pod)
    if len(kinds) == 1:
        return list(kinds.values())
    state = seater.state
    total = state.sharing.capacity.total
    return sorted(kinds.values(), key=lambda kind: -dominant_share(state.least_usage(kind[0].shape), total))


def seat_all(seater: Seater, pods: Sequence[Pod]) -> list[Seat] | Failure:
    """On success the seats are charged in the enclosing trial."""
    if len(pods) == 1:
        return _seat_in_order(seater, pods)
    kinds = by_kind(seater, pods)
    first = answer = _seat_in_order(seater, [pod for kind in kinds for pod in kind])
    if not isinstance(first, Failure) or len(kinds) == 1:
        return first
    for _ in range(MAX_REORDERINGS):
        assert isinstance(answer, Failure)
        stuck = next(kind for kind in kinds if likeness(kind[0]) == likeness(answer.pod))
        others, peers = [kind for kind in kinds if kind is not stuck], stuck[0].shape.peers
        if peers and peers.affinity and stuck is not kinds[-1]:
            kinds = [*others, stuck]  # It may need a mate to be there first.
        elif stuck is kinds[0]:
            return answer  # That kind does not fit even alone.
        else:
            kinds = [stuck, *others]
        answer = _seat_in_order(seater, [pod for kind in kinds for pod in kind])
        if not isinstance(answer, Failure):
            return answer
    kinds = by_kind(seater, pods)
    in_turn = [pod for row in zip_longest(*kinds) for pod in row if pod]
    in_sequence = [pod for kind in kinds for pod in kind]
    for order, policy in product((in_sequence, in_turn), NODE_POLICIES):
        answer = _seat_in_order(seater, [seater.under_policy(pod, policy) for pod in order])
        if not isinstance(answer, Failure):
            return answer
    if len(pods) <= MAX_BACKTRACKING_PODS and (seats := _Backtracking(seater).seat(in_sequence)):
        return seats
    return first


def _seat_in_order(seater: Seater, pods: Sequence[Pod]) -> list[Seat] | Failure:
    seats: list[Seat] = []
    with seater.state.ledger.trial() as trial:
        for pod in pods:
            seat = seater.best(pod)
            if not isinstance(seat, Seat):
                return Failure(seater.state.pods[pod.uid], seats, len(pods), seat)
            seater.take(seat)
            seats.append(seat)
        trial.keep()
    return seats


class _Backtracking:
    def __init__(self, seater: Seater) -> None:
        self._seater = seater
        self._steps_left = MAX_BACKTRACKING_STEPS
        self._tried: set[frozenset[tuple[object, int]]] = set()

    def seat(self, pods: Sequence[Pod], before: tuple[object, ...] = ()) -> list[Seat] | None:
        if not pods:
            return []
        for seat in self._seater.alternatives(pods[0]):
            # Equal pods that swap seats arrive at the same place.
            placed = (*before, (likeness(pods[0]), seat.node, seat.grants))
            if (key := frozenset(Counter(placed).items())) in self._tried:
                continue
            self._tried.add(key)
            self._steps_left -= 1
            if self._steps_left < 0:
                return None
            with self._seater.state.ledger.trial() as trial:
                self._seater.take(seat)
                if (rest := self.seat(pods[1:], placed)) is not None:
                    trial.keep()
                    return [seat, *rest]
        return None
