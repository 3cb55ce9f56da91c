"""Searches for victims. Nothing is proposed until the preemptor's whole placement is proven, on the exact cards."""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

from berth_model.api.objects import Allocation, AllocationState, Pod, Seat
from berth_model.framework.failure import Failure
from berth_model.framework.filtering import BIND, COMMIT, cluster_filters, run_filters
from berth_model.framework.layouts import Cost, layout_of
from berth_model.framework.node_picker import NodePicker
from berth_model.framework.transaction import PlanTransaction, total_usage
from berth_model.preemption.policy import PreemptionPolicy, leaving_pods
from berth_model.preemption.victims import VictimSet, VictimUnit
from berth_model.queues.limits import check_limits, counts_against
from berth_model.state import Plan
from berth_plugins.dra.alternatives import with_later_alternatives
from berth_plugins.gang.eviction_selector import EvictionSelector
from berth_plugins.gang.search import by_kind, seat_all, seat_group
from berth_plugins.gang.ties import are_interdependent, domains_to_clear, mates_first
from berth_plugins.gang.victim_search import VictimSearch

# To see whether a victim can be reprieved, a gang up to this size is seated anew; of a larger one, the pods beside it.
MAX_RESEATED_PODS = 16
# For a group with a layout: how many domains' plans are compared, and for how many victims it is laid out anew.
MAX_COMPARED_PLANS = 4
MAX_REARRANGEMENTS = 32
# A failed search starts over with other victims first, and for a large gang only once.
MAX_SEARCHES = 6
MAX_PODS_IN_ALL_SEARCHES = 128


class _Candidate(NamedTuple):
    seats: list[Seat]
    units: list[VictimUnit]


class PreemptionSearch:
    """One search for these pods' victims, under the policy that `PlanTransaction.preempting` gives."""

    def __init__(
        self,
        transaction: PlanTransaction,
        picker: NodePicker,
        policy: PreemptionPolicy,
        pods: Sequence[Pod],
        selector: type[EvictionSelector] = EvictionSelector,
    ) -> None:
        self._transaction, self._picker, self._state = transaction, picker, transaction.state
        self._policy, self._group, self._pods = policy, policy.group, pods
        self._layout = layout_of(self._state, self._group)
        self._is_interdependent = are_interdependent(self._state, pods)
        self.victims = selector(transaction, policy)

    def plan(self) -> Plan | Failure | None:
        leaving = (*self._transaction.gone, *leaving_pods(self._state, self._transaction.now_ms))
        if not (self.victims.all or any(map(self._policy.allows_terminating, leaving))):
            return None
        # If the pods that are leaving anyway make enough room, nobody else need go.
        with self._state.ledger.trial() as trial:
            for uid in leaving:
                if uid not in self._transaction.cancelled:
                    self._state.ledger.remove(uid)  # Waiting for an overdue one harms nobody.
            if not isinstance(seats := seat_group(self._picker, self._group, self._pods), Failure):
                trial.keep()
                return Plan(seats, self._transaction.hold_for(()))
        if not isinstance(found := self._for_any_alternatives(), _Candidate):
            return found
        victims = [each.pod for unit in found.units for each in unit.allocations]
        return Plan(found.seats, self._transaction.hold_for(victims, self._group.victims_took_ms), victims)

    def _for_any_alternatives(self) -> _Candidate | Failure | None:
        """Later `firstAvailable` requests may need fewer victims, or be the only ones within a limit."""
        best = self._search()
        for pods in with_later_alternatives(self._pods):
            narrowed = copy(self)
            narrowed._pods = pods
            found = narrowed._search()
            if isinstance(found, _Candidate) and not (
                isinstance(best, _Candidate) and self._cost(best) <= self._cost(found)
            ):
                best = found
        return best

    def _search(self) -> _Candidate | Failure | None:
        """The cheapest victims can use up what a queue or a budget may lose, and still not make enough room."""
        for _ in range(max(2, min(MAX_SEARCHES, MAX_PODS_IN_ALL_SEARCHES // len(self._pods)))):
            with self._state.ledger.trial():
                found = self._in_one_domain() if self._layout.constrains_nodes else self._without_layout()
            if isinstance(found, _Candidate) or not self.victims.demote_those_in_the_way():
                break
        return found

    def _anywhere(self, picker: NodePicker) -> _Candidate | Failure | None:
        """Pod by pod, a gang looks costly although it may make room for them all. So that is tried too."""
        ledger, victims = self._state.ledger, self.victims
        with ledger.trial():
            first = self._candidate(picker)
        if not isinstance(first, _Candidate) or len(self._pods) == 1:
            return first
        cost, taken = self._cost(first), {each.pod for unit in first.units for each in unit.allocations}
        gangs = (each for each in victims.all if each.pod not in taken and victims.lost_work.ends_gang(each))
        if not any(victims.cost([each]) < cost for each in gangs):
            return first
        victims.shared_by = len(self._pods)
        with ledger.trial():
            second = self._candidate(picker)
        victims.shared_by = 1
        return second if isinstance(second, _Candidate) and self._cost(second) < cost else first

    def _candidate(self, picker: NodePicker) -> _Candidate | Failure | None:
        order = mates_first(self._state, [pod for kind in by_kind(picker, self._pods) for pod in kind])
        seats = self._seat_over_victims(picker.unlimited(), order)
        if isinstance(seats, Failure) and (packing := self._packing(picker.unlimited())):
            order = [self._state.pods[seat.pod] for seat in packing]
            seats = self._seat_over_victims(_on_nodes_of(packing, picker.unlimited()), order)
        if isinstance(seats, Failure):
            return seats
        self.victims.remove([each for each in self._conflicts(seats) if each in self.victims.all])
        if self._conflicts(seats) or not self._get_within_limits(seats):
            return None
        # A tie's domain was only a way to find victims, and the pods may need fewer outside it.
        picker = picker if self._layout.constrains_nodes else self._picker
        return self._reprieve(picker, seats, _whole_groups(self.victims.victim_set.units))

    def _seat_over_victims(self, picker: NodePicker, order: list[Pod]) -> list[Seat] | Failure:
        self.victims.victim_set = VictimSet(self._policy)
        with self._state.ledger.trial() as trial:
            seats, stuck = VictimSearch(picker, self.victims).seat_all(order)
            if stuck:
                return Failure(stuck, seats, len(order))
            trial.keep()
        return seats

    def _packing(self, picker: NodePicker) -> list[Seat] | None:
        """The seats if all victims went. The cheapest node for one kind of pod may be another's only one."""
        if len(by_kind(picker, self._pods)) == 1 and not self._is_interdependent:
            return None
        with self._state.ledger.trial():
            for allocation in self.victims.all:
                self._state.ledger.remove(allocation.pod)
            seats = seat_all(picker, self._pods)
        return None if isinstance(seats, Failure) else seats

    def _without_layout(self) -> _Candidate | Failure | None:
        """The cheapest node for the first of some tied pods may lie in a domain that is costly for the rest."""
        pickers = domains_to_clear(self._picker, self._pods, self.victims.candidates, self.victims.cost)
        return self._cheapest(pickers) or self._anywhere(self._picker)

    def _in_one_domain(self) -> _Candidate | Failure | None:
        pickers = self._layout.confine(
            self._picker, self._group, self._pods, self.victims.candidates(), self.victims.cost
        )
        return pickers if isinstance(pickers, Failure) else self._cheapest(pickers)

    def _cheapest(self, pickers: list[NodePicker]) -> _Candidate | None:
        found: list[_Candidate] = []
        for picker in pickers:
            with self._state.ledger.trial():
                if isinstance(candidate := self._candidate(picker), _Candidate):
                    found.append(self._rearrange(candidate) if self._layout.constrains_nodes else candidate)
            if len(found) == MAX_COMPARED_PLANS:
                break
        return min(found, key=self._cost, default=None)

    def _cost(self, candidate: _Candidate) -> Cost:
        return self.victims.cost([each for unit in candidate.units for each in unit.allocations])

    def _rearrange(self, candidate: _Candidate) -> _Candidate:
        """One victim can take a whole gang with it, and so free room that makes another victim needless."""
        ledger, (seats, units) = self._state.ledger, candidate
        costliest = sorted(units, key=lambda unit: self.victims.cost(unit.allocations), reverse=True)
        for unit in costliest[:MAX_REARRANGEMENTS] if len(units) > 1 else ():
            with ledger.trial() as trial:
                for seat in seats:
                    ledger.remove(seat.pod)
                for allocation in unit.allocations:
                    ledger.put(allocation)
                moved = self._layout.place(self._picker, self._group, self._pods)
                if not isinstance(moved, Failure) and not self._is_over_a_limit(moved):
                    seats, units = moved, [each for each in units if each is not unit]
                    trial.keep()
        return _Candidate(seats, units)

    def _conflicts(self, seats: list[Seat]) -> list[Allocation]:
        return list(self._layout.conflicts(self._state, self._group, seats))

    def _get_within_limits(self, seats: list[Seat]) -> bool:
        """Room on a node is not enough if the queue is full."""
        need, victims = total_usage(map(self._picker.charge, seats)), self.victims
        queues, queue, namespace = self._state.queues, self._group.settings.queue, self._group.namespace
        while limit := check_limits(queues, queue, namespace, need, charged=True):
            for allocation in victims.in_order:
                if not victims.victim_set.has(allocation.pod) and counts_against(queues, limit, allocation):
                    victims.remove([allocation])
                    if victims.victim_set.has(allocation.pod):
                        break
            else:
                return False
        return True

    def _reprieve(self, picker: NodePicker, seats: list[Seat], units: list[VictimUnit]) -> _Candidate:
        """Puts back every victim that the preemptor can do without, the most valued first."""
        ledger, victims = self._state.ledger, self.victims
        reprieved = set()
        for index in sorted(
            range(len(units)), key=lambda at: (victims.cost(units[at].allocations), at), reverse=True
        ):
            nodes = {each.node for each in units[index].allocations}
            moving = {seat.pod for seat in seats if seat.node in nodes or len(seats) <= MAX_RESEATED_PODS}
            staying = [seat for seat in seats if seat.pod not in moving]
            with ledger.trial() as trial:
                for uid in moving:
                    ledger.remove(uid)
                for allocation in units[index].allocations:
                    ledger.put(allocation)
                pods = [pod for pod in self._pods if pod.uid in moving]
                # Those that stay rely on where the others are, and on the order of the seats.
                is_pinned = self._is_interdependent and bool(staying)
                own = [seat for seat in seats if seat.pod in moving]
                moved = seat_all(_on_nodes_of(own, picker) if is_pinned else picker, pods) if pods else []
                if not isinstance(moved, Failure) and not (
                    self._is_over_a_limit(staying + moved)
                    or self._conflicts(staying + moved)
                    or not all(map(self._still_passes, staying))
                ):
                    new = {seat.pod: seat for seat in moved}
                    seats = [new.get(seat.pod, seat) for seat in seats] if is_pinned else staying + moved
                    reprieved.add(index)
                    trial.keep()
        return _Candidate(seats, [unit for index, unit in enumerate(units) if index not in reprieved])

    def _still_passes(self, seat: Seat) -> bool:
        """A victim that is put back on one node can be in the way of a seat on another."""
        state, pod = self._state, self._state.pods[seat.pod]
        # Volumes are picked in the order of the seats, so they cannot be checked one seat at a time.
        if not (
            filters := [
                it for it in cluster_filters(state, pod, COMMIT) if not it.repicks or BIND in it.stages
            ]
        ):
            return True
        with state.ledger.trial():
            state.ledger.remove(seat.pod)
            return isinstance(run_filters(BIND, state, pod, seat, filters), Seat)

    def _is_over_a_limit(self, seats: list[Seat]) -> bool:
        need = total_usage(self._state.ledger.allocations[seat.pod] for seat in seats)
        return bool(
            check_limits(self._state.queues, self._group.settings.queue, self._group.namespace, need, True)
        )


def _on_nodes_of(seats: list[Seat], picker: NodePicker) -> NodePicker:
    return picker.confined({seat.pod: frozenset((seat.node,)) for seat in seats})


def _whole_groups(units: list[VictimUnit]) -> list[VictimUnit]:
    """Once the rest of a gang goes, its elastic pods cannot be reprieved alone."""
    ending = {unit.allocations[0].group for unit in units if unit.ends_group}
    merged: list[VictimUnit] = []
    elastic: dict[str, list[Allocation]] = {}
    for unit in units:
        group = unit.allocations[0].group
        if unit.ends_group:
            merged.append(unit._replace(allocations=(*elastic.pop(group, ()), *unit.allocations)))
        elif group in ending and unit.allocations[0].state is not AllocationState.HELD:
            elastic.setdefault(group, []).extend(unit.allocations)
        else:
            merged.append(unit)
    return merged
