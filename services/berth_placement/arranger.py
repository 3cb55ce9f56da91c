"""Seats pods whose group asks for a layout: in the tightest domain that fits, and never outside its bounds."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from berth_model.fabric.check import nodes_by_subgroup
from berth_model.fabric.facts import Reach
from berth_model.fabric.posts import ranks_for
from berth_model.fabric.tree import SUPER_POD, Domain
from berth_model.fit import fit
from berth_model.ledger import Account
from berth_model.objects import Pod, Seat
from berth_model.sharing.gang import Subgroup
from berth_model.sharing.groups import Group
from berth_model.text import plural
from berth_placement.arrays import Column, Mask
from berth_placement.domains import fill_order, room_in, slots, slots_on
from berth_placement.gang_search import Failure, by_kind, seat_all
from berth_placement.seater import Seater
from berth_placement.servers import ServerSearch

# Both count only domains that seemed to have room and had not, which is rare.
MAX_FAILED_DOMAINS = 256
MAX_SUBGROUP_RETRIES = 512


class Prices(NamedTuple):
    """The cluster before it was emptied of all that could go."""

    free: Column  # Slots for the largest kind of pod.
    costs: Mapping[str, int]  # Of clearing a node.


class _Part(NamedTuple):
    """Pods that must lie together, and the nodes of those that they join."""

    pods: Sequence[Pod]
    reach: Reach | None
    placed: set[str]


class Arranger:
    def __init__(self, seater: Seater, group: Group, prices: Prices | None = None) -> None:
        """With prices it looks for what is cheap to clear, where otherwise it looks for what is tight."""
        self._seater, self._group, self._prices = seater, group, prices
        self._state, self._columns = seater.state, seater.columns
        self._policy, self._tree = self._state.fabric.policy(group), self._state.fabric.tree
        self._retries_left = 0
        self.regions: dict[
            str, frozenset[str]
        ] = {}  # By pod, where else it could go in the last layout found.

    def seat_all(self, pods: Sequence[Pod]) -> list[Seat] | Failure:
        """On success the seats are charged in the enclosing trial."""
        failures = []
        for nodes in islice(self.scopes(pods), MAX_FAILED_DOMAINS):
            answer = self.seat_in(nodes, pods)
            if not isinstance(answer, Failure) or answer.limit:
                return answer
            failures.append(answer)
        noted = [each for each in failures if each.note] or failures
        if noted and (noted[0].note or not (self._policy.reach and self._policy.reach.is_hard)):
            return noted[-1]
        best = max(failures, key=lambda failure: len(failure.seats), default=Failure(pods[0], [], len(pods)))
        return best._replace(note=self._shortfall("Its pods", self._whole(pods), self._everywhere()))

    def scopes(self, pods: Sequence[Pod]) -> Iterator[frozenset[str]]:
        """The sets of nodes to try for the whole group."""
        return self._scopes(self._whole(pods), self._everywhere())

    def seat_in(self, nodes: frozenset[str], pods: Sequence[Pod]) -> list[Seat] | Failure:
        self._retries_left = MAX_SUBGROUP_RETRIES
        with self._state.ledger.trial() as trial:
            if self._policy.takes_servers:
                answer = self._on_servers(nodes, pods)
            else:
                answer = self._in_parts(nodes, self._parts(pods))
            if isinstance(answer, Failure):
                return answer._replace(wanted=len(pods))
            trial.keep()
        return answer

    def _everywhere(self) -> frozenset[str]:
        self._columns.refresh()
        return self._columns.labels.names

    def _mask(self, nodes: frozenset[str]) -> Mask:
        return self._columns.labels.mask_of(nodes) & ~self._columns.labels.mask_of(
            frozenset(self._seater.withheld_nodes)
        )

    def _whole(self, pods: Sequence[Pod]) -> _Part:
        staying = {each.node for each in self._state.fabric.staying(self._group)}
        return _Part(pods, self._policy.reach, staying & self._state.ledger.nodes.keys())

    def _parts(self, pods: Sequence[Pod]) -> list[_Part]:
        """Subgroups with a reach, the largest first, and then all other pods."""
        minimum, members = self._group.terms.minimum, dict[Subgroup | None, list[Pod]]()
        for pod in pods:
            subgroup = minimum.subgroup_of(pod)
            members.setdefault(
                subgroup if subgroup and minimum.subgroups[subgroup[0]].reach else None, []
            ).append(pod)
        staying = [
            it for it in self._state.fabric.staying(self._group) if it.node in self._state.ledger.nodes
        ]
        placed = nodes_by_subgroup(self._state, self._group, staying)
        parts = [
            _Part(members[key], minimum.subgroups[key[0]].reach, placed.get(key, set()))
            for key in members
            if key
        ]
        parts.sort(
            key=lambda part: (not part.placed, not (part.reach and part.reach.is_hard), -len(part.pods))
        )
        # The one pod of a SuperPoD job is a block of its own.
        reach = Reach(tier_name=SUPER_POD) if self._policy.blocks else None
        rest = members.get(None, [])
        for some, own in (
            ([it for it in rest if it.npu_count], reach),
            ([it for it in rest if not it.npu_count], None),
        ):
            if some and reach:
                parts.append(_Part(some, own, set()))
        return parts if reach or not rest else [*parts, _Part(rest, None, set())]

    def _scopes(self, part: _Part, within: frozenset[str]) -> Iterator[frozenset[str]]:
        reach, columns = part.reach, self._columns
        if reach is None or (self._prices and not reach.is_hard):
            yield within
            return
        if reach.tier_name == SUPER_POD and len(part.pods) == 1 and not part.placed and self._policy.blocks:
            yield within.intersection(self._tree.super_pod_of)
            return
        bounds = [it for it in self._tree.bounds(reach) if part.placed <= it.nodes] if reach.is_hard else []
        domains = [] if self._prices else [it for it in self._tree.tiered if part.placed <= it.nodes]
        if reach.tier_name:
            domains = [it for it in domains if any(it.nodes < bound.nodes for bound in bounds)] + bounds
        elif reach.is_hard:
            domains = bounds
        mask, kinds = self._mask(within), by_kind(self._seater, part.pods)
        rooms = [slots(columns, kind[0].shape, mask) for kind in kinds]
        for kind, room in zip(kinds, rooms, strict=True):
            domains = [it for it in domains if room_in(columns, it, room) >= len(kind)]
        domains.sort(
            key=lambda it: (
                self._price(it, rooms[0], len(kinds[0])),
                it.tier,
                room_in(columns, it, rooms[0]),
                it.name,
            )
        )
        yield from dict.fromkeys(it.nodes & within for it in domains)
        if not reach.is_hard:
            yield within

    def _price(self, domain: Domain, room: Column, count: int) -> int:
        if self._prices is None:
            return 0
        rows, (free, costs), price = self._columns.rows, self._prices, 0
        count -= room_in(self._columns, domain, np.minimum(free, room))
        for node in sorted(domain.nodes, key=lambda name: (costs.get(name, 0), name)):
            if count > 0 and (gain := int(room[rows[node]] - free[rows[node]])) > 0:
                count, price = count - gain, price + costs.get(node, 0)
        return price

    def _in_parts(self, within: frozenset[str], parts: Sequence[_Part]) -> list[Seat] | Failure:
        """Backtracks with a stack of its own, since a gang can have more subgroups than Python has frames."""
        ledger, seated = self._state.ledger, list[list[Seat]]()
        untried, failure = [self._scopes(parts[0], within)], None
        while untried and self._retries_left:
            part = parts[len(seated)]
            nodes = next(untried[-1], None)
            if nodes is None:
                untried.pop()
                failure = failure or Failure(part.pods[0], [], 0)
                if part.reach and part.reach.is_hard and not (failure.note or failure.limit):
                    failure = failure._replace(
                        note=self._shortfall(
                            "Its pod" if self._policy.blocks else "The pods of a subgroup", part, within
                        )
                    )
                for seat in seated.pop() if seated else ():
                    ledger.remove(seat.pod)
            elif isinstance(answer := self._seat(nodes, part), Failure):
                failure = answer if failure is None or not failure.note else failure
            else:
                seated.append(answer)
                if len(seated) == len(parts):
                    return [seat for seats in seated for seat in seats]
                untried.append(self._scopes(parts[len(seated)], within))
                continue
            self._retries_left -= 1
        assert failure
        return failure

    def _seat(self, nodes: frozenset[str], part: _Part) -> list[Seat] | Failure:
        regions, preference = dict.fromkeys((pod.uid for pod in part.pods), nodes), None
        self.regions |= regions
        if part.reach or self._policy.reach:
            kind = by_kind(self._seater, part.pods)[0]
            room = slots(self._columns, kind[0].shape, self._mask(nodes))
            inner = [it for it in self._tree.tiered if it.nodes < nodes]
            placed = part.placed or self._whole(()).placed
            preference = fill_order(self._columns, inner, room, len(kind), placed)
        return seat_all(self._seater.confined(regions, preference), part.pods)

    def _on_servers(self, within: frozenset[str], pods: Sequence[Pod]) -> list[Seat] | Failure:
        state, ranks = self._state, ranks_for(self._state, self._group, pods)
        regions = dict.fromkeys((pod.uid for pod in pods), within)
        if npu_pods := [pod for pod in pods if pod.uid in ranks]:
            samples = [kind[0] for kind in by_kind(self._seater, npu_pods)]
            rooms = [slots(self._columns, pod.shape, self._mask(within)) for pod in samples]
            accounts = (self._columns.accounts[row] for row in np.flatnonzero(np.logical_and.reduce(rooms)))
            able = [it for it in accounts if all(isinstance(fit(state, pod, it), Seat) for pod in samples)]
            nodes = [account.node.name for account in sorted(able, key=_is_sub_healthy)]
            costs = self._costs_of(nodes)
            search = ServerSearch(state, self._group, self._policy, nodes, costs)
            if (chosen := search.find(ranks.values())) is None:
                return Failure(samples[0], [], len(pods), note=search.shortfall(ranks.values()))
            regions |= {uid: frozenset([chosen[rank]]) for uid, rank in ranks.items()}
        self.regions |= regions
        return seat_all(self._seater.confined(regions), pods)

    def _costs_of(self, nodes: Sequence[str]) -> dict[str, int]:
        if self._prices is None:
            return {}
        free, costs = self._prices
        return {node: 0 if free[self._columns.rows[node]] else costs.get(node, 0) for node in nodes}

    def _shortfall(self, subject: str, part: _Part, within: frozenset[str]) -> str:
        reach, columns = part.reach, self._columns
        assert reach
        level = f"one {reach.tier_name}" if reach.tier_name else f"one domain of tier {reach.tier} or lower"
        rule, bounds = f"{subject} must lie in {level}", self._tree.bounds(reach)
        if not bounds:
            tiers = ", ".join(map(str, sorted({each.tier for each in self._tree.tiered})))
            return f"{rule}, and there is none. " + (
                f"The tiers are {tiers}." if tiers else "There are no tiers."
            )
        if not (bounds := [each for each in bounds if part.placed <= each.nodes]):
            return f"{rule}, and none holds those that are placed already."
        kinds = by_kind(self._seater, part.pods)
        rooms = [slots(columns, kind[0].shape, self._mask(within)) for kind in kinds]

        def lack(domain: Domain) -> tuple[int, int]:
            """Pods without room, and of which kind."""
            return max((len(kinds[at]) - room_in(columns, domain, room), at) for at, room in enumerate(rooms))

        best = min(bounds, key=lambda domain: (lack(domain)[0], domain[:2]))
        pods, kind = lack(best)
        if pods <= 0:
            return f"{rule}. The best, {best.name}, has the room but cannot take them all together."
        shape, ledger = kinds[kind][0].shape, self._state.ledger
        per_node = max(1, *(slots_on(Account(ledger.nodes[node].node), shape) for node in best.nodes))
        return f"{rule}. The best, {best.name}, lacks {plural(-(-pods // per_node), 'node')}."


def seat_group(seater: Seater, group: Group, pods: Sequence[Pod]) -> list[Seat] | Failure:
    """On success the seats are charged in the enclosing trial."""
    has_layout = seater.state.fabric.policy(group).has_layout
    return Arranger(seater, group).seat_all(pods) if has_layout else seat_all(seater, pods)


def _is_sub_healthy(account: Account) -> bool:
    health = account.node.health
    return bool(health and (health.degraded or health.sub_healthy))
