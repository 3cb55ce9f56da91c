"""Plans a reservation for a gang that has waited too long, on the nodes that will free up best."""

from collections.abc import Sequence

from berth_model import events as e
from berth_model.objects import Allocation, AllocationState, Pod
from berth_model.sharing.groups import Group
from berth_model.sharing.limits import check_limits, counts_against
from berth_model.sharing.loans import run_limit_ms
from berth_model.sharing.plans import Docket
from berth_model.state import Plan, State
from berth_placement.clearing import Clearing, Quote, Rank
from berth_placement.gang_search import Failure, by_kind, seat_all
from berth_placement.regions import confinements, in_the_way
from berth_placement.seater import Seater


class _Blockers:
    """The `Remover` for waiting. Other schedulers' pods, such as a DaemonSet's, are expected to stay."""

    def __init__(self, docket: Docket, group: Group) -> None:
        self._state, self._group = docket.state, group
        self.awaited: list[Allocation] = []

    def candidates(self) -> dict[str, list[Allocation]]:
        by_node: dict[str, list[Allocation]] = {}
        for _, each in sorted(self._state.ledger.allocations.items()):
            if each.group not in ("", self._group.key) and each.state is not AllocationState.HELD:
                by_node.setdefault(each.node, []).append(each)
        return by_node

    def ends_at_ms(self, allocation: Allocation) -> int | None:
        pod = self._state.pods.get(allocation.pod)
        limit_ms = run_limit_ms(self._state, pod) if pod else 0
        return allocation.since_ms + limit_ms + pod.member.grace_ms if pod and limit_ms else None

    def rank(self, allocation: Allocation) -> Rank:
        """Known ends first, then work that ends some day, then servers, which are not meant to."""
        if ends_at_ms := self.ends_at_ms(allocation):
            return 0, ends_at_ms
        pod = self._state.pods.get(allocation.pod)
        return (2 if pod and pod.member.owner.startswith(("ReplicaSet/", "DaemonSet/")) else 1), 0

    def tie_break(self, allocation: Allocation) -> Rank:
        return (allocation.since_ms,)

    def quote(self, allocations: Sequence[Allocation]) -> Quote:
        return Quote(list(allocations), [])

    def remove(self, allocations: Sequence[Allocation]) -> None:
        self.awaited += allocations
        for allocation in allocations:
            self._state.ledger.remove(allocation.pod)


def _within_own_room(state: State, seater: Seater, group: Group, pods: Sequence[Pod]) -> list[Seater]:
    """A group at a limit waits for the pods under that limit anyway. Idle nodes stay open to other queues."""
    sharing = state.sharing
    limit = check_limits(sharing, group.terms.queue, group.namespace, state.least_need(pods))
    if limit is None:
        return []
    charged = state.ledger.allocations.values()
    nodes = frozenset(each.node for each in charged if counts_against(sharing, limit, each))
    return [seater.confined({pod.uid: nodes for pod in pods})]


def plan_reservation(docket: Docket, seater: Seater, group: Group, pods: Sequence[Pod]) -> Plan | Failure:
    """Call it in a trial from which the pods that are leaving anyway have been removed."""
    seater, blockers = seater.unlimited(), _Blockers(docket, group)
    if docket.state.fabric.policy(group).has_layout:
        seaters = confinements(seater, group, pods, blockers)
        if isinstance(seaters, Failure):
            return seaters
        seaters = seaters[:1]
    else:
        seaters = [*_within_own_room(docket.state, seater, group, pods), seater]
    for seater in seaters:
        blockers.awaited = []
        with docket.state.ledger.trial():
            order = [pod for kind in by_kind(seater, pods) for pod in kind]
            seats, stuck = Clearing(seater, blockers).seat_all(order)
        if not stuck:
            break
    else:
        # Node by node is only a heuristic, and "never" needs more than that.
        blockers.awaited = []
        with docket.state.ledger.trial():
            blockers.remove([each for allocations in blockers.candidates().values() for each in allocations])
            if isinstance(found := seat_all(seater, pods), Failure):
                return found
        seats, nodes = found, {seat.node for seat in found}
        blockers.awaited = [each for each in blockers.awaited if each.node in nodes]
    rivals = (each for each in in_the_way(docket.state, group, seats) if each not in blockers.awaited)
    blockers.awaited += list(rivals)
    settings = docket.state.config.gangs
    # Where an end is unknown, borrowers may delay the gang by as long as a gang waits before it reserves.
    unknown_ms = docket.now_ms + settings.reserve_after_seconds * 1000
    start_by_ms = max((blockers.ends_at_ms(each) or unknown_ms for each in blockers.awaited), default=1)
    terms = e.HoldTerms(docket.now_ms + settings.reservation_seconds * 1000, start_by_ms)
    return Plan(seats, terms, [each.pod for each in blockers.awaited])
