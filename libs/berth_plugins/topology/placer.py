"""Places pods whose group asks for a layout: in the tightest domain that fits, and never outside its bounds."""

from collections.abc import Iterator, Sequence
from itertools import islice

from berth_model.api.objects import Pod, Seat
from berth_model.api.topology import Reach
from berth_model.framework.failure import Failure
from berth_model.framework.filtering import loose_signature
from berth_model.framework.index.arrays import Column, Mask, np
from berth_model.framework.layouts import Cost, CostOf, Removable
from berth_model.framework.node_picker import NodePicker
from berth_model.state.queues.groups import Group
from berth_model.state.topology.tree import Domain
from berth_plugins.gang.fill import can_fill, fill
from berth_plugins.gang.search import by_kind, seat_all
from berth_plugins.topology.domains import fill_order, room_in, rooms_in, slots
from berth_plugins.topology.parts import Part, parts_of, shortfall, subgroup_shortfall

# These count only domains that seemed to have room and had not, which is rare.
MAX_FAILED_DOMAINS = 256
MAX_SUBGROUP_RETRIES = 512  # In one domain.
MAX_SUBGROUP_RETRIES_IN_ALL = 2048  # After that, a domain gets one retry for each subgroup.


class RemovalCosts:
    """The cluster before it was emptied of all that could go."""

    def __init__(self, free: Column, removable: Removable, cost_of: CostOf) -> None:
        self.free = free  # Slots for the largest kind of pod.
        self._removable, self._cost_of = removable, cost_of
        self._known: dict[tuple[str, ...], Cost] = {}
        costs = {node: self.of_clearing((node,)) for node in removable}
        steps = {rank: step for step, rank in enumerate(sorted({it.rank for it in costs.values()}), start=1)}
        step = sum(it.work for it in costs.values()) + 1
        # Each node's cost as one number, in which no amount of work outweighs a rank.
        self.by_node = {node: steps[cost.rank] * step + cost.work for node, cost in costs.items()}

    def of_clearing(self, nodes: tuple[str, ...]) -> Cost:
        """A gang that spans them counts once."""
        if nodes not in self._known:
            self._known[nodes] = self._cost_of([it for node in nodes for it in self._removable.get(node, ())])
        return self._known[nodes]


class TopologyPlacer:
    _part_subject = "The pods of a subgroup"  # Begins the sentence about a part that fits nowhere.

    def __init__(
        self, picker: NodePicker, group: Group, reach: Reach | None, prices: RemovalCosts | None
    ) -> None:
        """With `prices` it prefers the domain that is cheapest to clear, and otherwise the tightest."""
        self._picker, self._group, self._prices = picker, group, prices
        self._state, self._index = picker.state, picker.index
        self._reach, self._tree = reach, self._state.topology.tree
        self._retries = 0
        # By pod, where else it could go in the last layout found.
        self.regions: dict[str, frozenset[str]] = {}

    def seat_all(self, pods: Sequence[Pod]) -> list[Seat] | Failure:
        """On success the seats are charged in the enclosing trial."""
        failures = []
        for nodes in islice(self.scopes(pods), MAX_FAILED_DOMAINS):
            answer = self.seat_in(nodes, pods)
            if not isinstance(answer, Failure) or answer.limit:
                return answer
            failures.append(answer)
        noted = [each for each in failures if each.note] or failures
        if noted and (noted[0].note or not (self._reach and self._reach.is_hard)):
            return noted[-1]
        best = max(failures, key=lambda failure: len(failure.seats), default=Failure(pods[0], [], len(pods)))
        everywhere = self._mask(self._everywhere())
        return best._replace(note=shortfall(self._picker, "Its pods", self._whole(pods), everywhere))

    def scopes(self, pods: Sequence[Pod]) -> Iterator[frozenset[str]]:
        """The sets of nodes to try for the whole group."""
        return self._scopes(self._whole(pods), self._everywhere(), self._to_follow(pods))

    def seat_in(self, nodes: frozenset[str], pods: Sequence[Pod]) -> list[Seat] | Failure:
        with self._state.ledger.trial() as trial:
            answer = self._seat_within(nodes, pods)
            if isinstance(answer, Failure):
                return answer._replace(wanted=len(pods))
            trial.keep()
        return answer

    def _seat_within(self, nodes: frozenset[str], pods: Sequence[Pod]) -> list[Seat] | Failure:
        return self._in_parts(nodes, parts_of(self._picker, self._group, pods))

    def _everywhere(self) -> frozenset[str]:
        self._index.refresh()
        return self._index.labels.names

    def _mask(self, nodes: frozenset[str]) -> Mask:
        labels, withheld = self._index.labels, self._picker.withheld_nodes
        mask = labels.mask_of(nodes)
        return mask & ~labels.mask_of(frozenset(withheld)) if withheld else mask

    def _placed(self) -> set[str]:
        return {each.node for each in self._state.topology.staying(self._group)} & self._everywhere()

    def _whole(self, pods: Sequence[Pod]) -> Part:
        return Part(pods, by_kind(self._picker, pods, loose_signature), self._reach, self._placed())

    def _to_follow(self, pods: Sequence[Pod]) -> int:
        """Pods beyond the minimum are offered later, and are then bound to the domain that these choose."""
        return 0 if self._prices else max(0, len(self._group.pending) - len(pods))

    def _scopes(self, part: Part, within: frozenset[str], to_follow: int = 0) -> Iterator[frozenset[str]]:
        reach = part.reach
        if reach is None or (self._prices and not reach.is_hard):
            yield within
            return
        tried = set()
        for domain in self._domains(part, within, to_follow):
            if (nodes := domain.nodes & within) not in tried:
                tried.add(nodes)
                yield nodes
        if not reach.is_hard and within not in tried:
            yield within

    def _domains(self, part: Part, within: frozenset[str], to_follow: int) -> list[Domain]:
        """Those that seem to have room, the best first."""
        assert part.reach
        index, tree, mask, count = self._index, self._tree, self._mask(within), len(part.kinds[0])
        domains = tree.bounds(part.reach) if self._prices else tree.choices(part.reach)
        by_node = [slots(index, kind[0].shape, mask) for kind in part.kinds]
        rooms = [rooms_in(index, domains, room) for room in by_node]
        able = np.logical_and.reduce([it >= len(kind) for it, kind in zip(rooms, part.kinds, strict=True)])
        room = rooms[0].tolist()
        keys = sorted(
            (
                self._price(domains[at], by_node[0], count),
                max(0, count + to_follow - room[at]),
                domains[at].tier,
                room[at],
                domains[at].name,
                at,
            )
            for at in np.flatnonzero(able).tolist()
            if part.placed <= domains[at].nodes
        )
        return [domains[key[-1]] for key in keys]

    def _price(self, domain: Domain, room: Column, count: int) -> Cost | tuple[()]:
        if self._prices is None:
            return ()
        rows, free, costs, cleared = self._index.rows, self._prices.free, self._prices.by_node, []
        count -= room_in(self._index, domain, np.minimum(free, room))
        for node in sorted(domain.nodes, key=lambda name: (costs.get(name, 0), name)):
            if count > 0 and (gain := int(room[rows[node]] - free[rows[node]])) > 0:
                count -= gain
                cleared.append(node)
        return self._prices.of_clearing(tuple(cleared))

    def _in_parts(self, within: frozenset[str], parts: Sequence[Part]) -> list[Seat] | Failure:
        """Backtracks with a stack of its own, since a gang can have more subgroups than Python has frames."""
        if why := subgroup_shortfall(self._picker, parts, self._mask(within)):
            return Failure(parts[0].pods[0], [], 0, note=why)
        allowed = min(MAX_SUBGROUP_RETRIES, max(len(parts), MAX_SUBGROUP_RETRIES_IN_ALL - self._retries))
        ledger, seated, most_retries = self._state.ledger, list[list[Seat]](), self._retries + allowed
        to_follow = self._to_follow(parts[0].pods) if len(parts) == 1 and not parts[0].reach else 0
        untried, failure = [self._scopes(parts[0], within)], None
        while untried and self._retries < most_retries:
            part = parts[len(seated)]
            nodes = next(untried[-1], None)
            if nodes is None:
                untried.pop()
                failure = failure or Failure(part.pods[0], [], 0)
                if part.is_hard and not (failure.note or failure.limit):
                    failure = failure._replace(
                        note=shortfall(self._picker, self._part_subject, part, self._mask(within))
                    )
                for seat in seated.pop() if seated else ():
                    ledger.remove(seat.pod)
            elif isinstance(answer := self._seat(nodes, part, to_follow), Failure):
                failure = answer if failure is None or not failure.note else failure
            else:
                seated.append(answer)
                if len(seated) == len(parts):
                    return [seat for seats in seated for seat in seats]
                untried.append(self._scopes(parts[len(seated)], within))
                continue
            self._retries += 1
        assert failure
        return failure

    def _seat(self, nodes: frozenset[str], part: Part, to_follow: int) -> list[Seat] | Failure:
        regions, preference = dict.fromkeys((pod.uid for pod in part.pods), nodes), None
        self.regions |= regions
        kind = part.kinds[0]
        room = slots(self._index, kind[0].shape, self._mask(nodes))
        if (part.reach or self._reach) and (inner := self._tree.inside(nodes)):
            placed = part.placed or self._placed()
            preference = fill_order(self._index, inner, room, len(kind) + to_follow, placed)
        picker = self._picker.confined(regions, preference)
        if len(kind) == len(part.pods) > 1 and room.any() and can_fill(picker, kind[0], room):
            return fill(picker, kind, room)
        return seat_all(picker, part.pods)
