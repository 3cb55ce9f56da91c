"""Seats for pods that must start together. The order in which they are tried must not decide whether they fit."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import product, zip_longest

from berth_model.api.claim_grants import devices_of
from berth_model.api.objects import Pod, Seat
from berth_model.framework.failure import Failure
from berth_model.framework.filtering import loose_signature, pod_signature
from berth_model.framework.layouts import layout_of
from berth_model.framework.node_picker import OPPOSITE_POLICIES, NodePicker
from berth_model.queues.shares import dominant_share
from berth_model.state import State
from berth_model.state.queues.groups import Group
from berth_plugins.dra.alternatives import with_later_alternatives
from berth_plugins.gang.room import Room
from berth_plugins.gang.ties import Tie, are_interdependent, mates_first, ties_among, ties_to_one_node

MAX_REORDERINGS = 6
# Backtracking corrects mistakes near the end of the order, which in a larger gang are rarely the ones that matter.
MAX_BACKTRACKING_PODS = 32
MAX_BACKTRACKING_STEPS = 2000
# Rules between pods make each step dearer, and even a gang of equal pods gets here each time that it is refused.
MAX_STEPS_IN_ANY_ORDER = 500
# Only domains that seem to have room count, and a large gang still gets a few of them.
MAX_PODS_TRIED_IN_DOMAINS = 1000
MIN_DOMAINS_TRIED = 8


def by_kind(
    picker: NodePicker, pods: Sequence[Pod], signature: Callable[[State, Pod], bytes] = pod_signature
) -> list[list[Pod]]:
    """Equal pods together, the largest kind first."""
    kinds: dict[bytes, list[Pod]] = {}
    for pod in pods:
        kinds.setdefault(signature(picker.state, pod), []).append(pod)
    if len(kinds) == 1:
        return list(kinds.values())
    state = picker.state
    total = state.queues.capacity.total
    return sorted(kinds.values(), key=lambda kind: -dominant_share(state.least_usage(kind[0].shape), total))


def seat_all(picker: NodePicker, pods: Sequence[Pod]) -> list[Seat] | Failure:
    """On success the seats are charged in the enclosing trial, and pass the filters in their order."""
    if len(pods) == 1:
        return _seat_in_order(picker, pods)
    answer = _seat_several(picker, pods)
    for narrowed in with_later_alternatives(pods) if isinstance(answer, Failure) else ():
        if not isinstance(seats := _seat_several(picker, narrowed), Failure):
            return seats
    return answer


def _seat_several(picker: NodePicker, pods: Sequence[Pod]) -> list[Seat] | Failure:
    if (ties := ties_to_one_node(picker.state, pods)) and (
        seats := _DomainSearch(len(pods)).seat(picker, pods, ties)
    ):
        return seats
    kinds = by_kind(picker, pods, loose_signature)
    answer = _seat_greedily(picker, kinds)
    if not isinstance(answer, Failure):
        return answer
    if picker.state.registry.filters_without_signature and len(exact := by_kind(picker, pods)) > len(kinds):
        answer = _seat_greedily(picker, exact)
        if not isinstance(answer, Failure):
            return answer
    if are_interdependent(picker.state, pods):
        return _seat_interdependent(picker, pods) or answer
    if len(pods) > MAX_BACKTRACKING_PODS or _fails_alone(picker, answer):
        return answer
    return _Backtracking(picker, in_any_order=False).seat(by_kind(picker, pods)) or answer


def _seat_greedily(picker: NodePicker, kinds: list[list[Pod]]) -> list[Seat] | Failure:
    """Each pod takes its best seat, in several orders and under both policies."""
    in_sequence = [pod for kind in kinds for pod in kind]
    in_turn = [pod for row in zip_longest(*kinds) for pod in row if pod]
    first = answer = _seat_in_order(picker, mates_first(picker.state, in_sequence))
    if not isinstance(first, Failure) or len(kinds) == 1:
        return first
    for _ in range(MAX_REORDERINGS):
        assert isinstance(answer, Failure)
        stuck = next(kind for kind in kinds if any(pod.uid == answer.pod.uid for pod in kind))
        others, peers = [kind for kind in kinds if kind is not stuck], stuck[0].shape.peers
        if peers and peers.affinity and stuck is not kinds[-1]:
            kinds = [*others, stuck]  # It may need a mate to be there first.
        elif stuck is not kinds[0]:
            kinds = [stuck, *others]
        elif peers and peers.spread:
            break  # It may need its mates to take turns with it.
        else:
            return answer  # That kind does not fit even alone.
        answer = _seat_in_order(picker, [pod for kind in kinds for pod in kind])
        if not isinstance(answer, Failure):
            return answer
    for order, policy in product((in_sequence, in_turn), OPPOSITE_POLICIES):
        pods = [picker.under_policy(pod, policy) for pod in mates_first(picker.state, order)]
        if not isinstance(answer := _seat_in_order(picker, pods), Failure):
            return answer
    return first


def _fails_alone(picker: NodePicker, failure: Failure) -> bool:
    state = picker.state
    kind = pod_signature(state, failure.pod)
    return all(pod_signature(state, state.pods[seat.pod]) == kind for seat in failure.seats)


def _seat_interdependent(picker: NodePicker, pods: Sequence[Pod]) -> list[Seat] | None:
    """Rules out what it can by counting, tries each tie in each of its domains, and then backtracks."""
    room, ties = Room(picker, pods, pods), ties_among(picker.state, pods)
    if not room.may_hold(room.nodes):
        return None
    if ties and (seats := _DomainSearch(len(pods)).seat(picker, pods, ties)):
        return seats
    if len(pods) > MAX_BACKTRACKING_PODS:
        return None
    for tie in ties:
        if tie.is_strict:
            if not (domains := tie.domains(picker, pods)):
                return None
            picker = tie.confine(picker, frozenset[str]().union(*domains))
    return _Backtracking(picker, in_any_order=True).seat(by_kind(picker, pods))


def _seat_in_order(picker: NodePicker, pods: Sequence[Pod]) -> list[Seat] | Failure:
    seats: list[Seat] = []
    with picker.state.ledger.trial() as trial:
        for pod in pods:
            seat = picker.best(pod)
            if not isinstance(seat, Seat):
                return Failure(picker.state.pods[pod.uid], seats, len(pods), seat)
            picker.assume(seat)
            seats.append(seat)
        trial.keep()
    return seats


class _DomainSearch:
    """Chooses a domain for one tie after another, and goes back on a choice that leaves no room for the rest."""

    def __init__(self, size: int) -> None:
        self._pods_left = max(MAX_PODS_TRIED_IN_DOMAINS, MIN_DOMAINS_TRIED * size)

    def seat(self, picker: NodePicker, pods: Sequence[Pod], ties: Sequence[Tie]) -> list[Seat] | None:
        tie, *later = ties
        own, unsettled = {pod.uid for pod in tie.pods}, {pod.uid for it in later for pod in it.pods}
        # Pods are seated as soon as all their ties have domains, so that later ties see what room is left.
        is_ready = own.isdisjoint(unsettled)
        ready = [pod for pod in pods if is_ready and (not later or pod.uid in own)]
        rest = [pod for pod in pods if not (is_ready and pod.uid in own)]
        for domain in tie.best_first(picker, pods):
            if self._pods_left <= 0:
                return None
            self._pods_left -= len(ready or tie.pods)
            confined = tie.confine(picker, domain)
            with picker.state.ledger.trial() as trial:
                seats = _seat_greedily(confined, by_kind(confined, ready)) if ready else []
                if isinstance(seats, Failure):
                    continue
                if (others := self.seat(confined, rest, later) if later else []) is not None:
                    trial.keep()
                    return [*seats, *others]
        return None


class _Backtracking:
    def __init__(self, picker: NodePicker, in_any_order: bool) -> None:
        self._picker, self._in_any_order = picker, in_any_order
        self._steps_left = MAX_STEPS_IN_ANY_ORDER if in_any_order else MAX_BACKTRACKING_STEPS
        self._tried: set[frozenset[tuple[object, int]]] = set()

    def seat(self, kinds: list[list[Pod]], before: tuple[object, ...] = ()) -> list[Seat] | None:
        if not kinds:
            return []
        for at, (pod, *equals) in enumerate(kinds if self._in_any_order else kinds[:1]):
            remaining = [kind for kind in (*kinds[:at], equals, *kinds[at + 1 :]) if kind]
            signature = pod_signature(self._picker.state, pod)
            self._steps_left -= bool(at)  # The first kind is paid for by the step that led here.
            for seat in self._picker.alternatives(pod) if self._steps_left > 0 else ():
                # Equal pods that swap seats arrive at the same place.
                placed = (*before, (signature, seat.node, seat.grants, seat.volumes, devices_of(seat.claims)))
                if (key := frozenset(Counter(placed).items())) in self._tried:
                    continue
                self._tried.add(key)
                self._steps_left -= 1
                if self._steps_left < 0:
                    return None
                with self._picker.state.ledger.trial() as trial:
                    self._picker.assume(seat)
                    if (rest := self.seat(remaining, placed)) is not None:
                        trial.keep()
                        return [seat, *rest]
        return None


def seat_group(picker: NodePicker, group: Group, pods: Sequence[Pod]) -> list[Seat] | Failure:
    """As the group's layout asks. On success the seats are charged in the enclosing trial."""
    layout = layout_of(picker.state, group)
    return layout.place(picker, group, pods) if layout.constrains_nodes else seat_all(picker, pods)
