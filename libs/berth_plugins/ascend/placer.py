"""Places an NPU job that has logical SuperPoDs or switch affinity, inside its network domain if it has one."""

from collections.abc import Iterator, Mapping, Sequence

from berth_model.api.objects import Pod, Seat
from berth_model.api.reasons import Miss
from berth_model.api.topology import Reach
from berth_model.framework.failure import Failure
from berth_model.framework.filtering import PLAN, prefilter, run_filters
from berth_model.framework.index.arrays import Column, Mask, np
from berth_model.framework.layouts import shape_in_job
from berth_model.framework.node_picker import NodePicker
from berth_model.ledger import Account
from berth_model.state.queues.groups import Group
from berth_model.state.topology.tree import SUPER_POD
from berth_plugins.ascend.policy import JobPolicy
from berth_plugins.ascend.posts import ranks_for
from berth_plugins.ascend.servers import ServerSearch
from berth_plugins.gang.search import by_kind, seat_all
from berth_plugins.topology.parts import Part, parts_of
from berth_plugins.topology.placer import RemovalCosts, TopologyPlacer


class AscendPlacer(TopologyPlacer):
    _part_subject = "Its pod"

    def __init__(
        self,
        picker: NodePicker,
        group: Group,
        reach: Reach | None,
        prices: RemovalCosts | None,
        policy: JobPolicy,
    ) -> None:
        super().__init__(picker, group, reach, prices)
        self._policy = policy

    def _seat_within(self, nodes: frozenset[str], pods: Sequence[Pod]) -> list[Seat] | Failure:
        if self._policy.takes_servers:
            return self._on_servers(nodes, pods)
        return self._in_parts(nodes, list(self._parts(pods)))

    def _parts(self, pods: Sequence[Pod]) -> Iterator[Part]:
        """The one NPU pod of a SuperPoD job is a block of its own."""
        for part in parts_of(self._picker, self._group, pods):
            if part.reach:
                yield part
                continue
            if block := [pod for pod in part.pods if pod.is_ranked]:
                yield Part(block, [block], Reach(tier_name=SUPER_POD), set())
            if others := [pod for pod in part.pods if not pod.is_ranked]:
                yield Part(others, by_kind(self._picker, others), None, set())

    def _scopes(self, part: Part, within: frozenset[str], to_follow: int = 0) -> Iterator[frozenset[str]]:
        in_a_super_pod = part.reach and part.reach.tier_name == SUPER_POD
        if in_a_super_pod and len(part.pods) == 1 and not part.placed and self._policy.blocks:
            return iter([within.intersection(self._tree.super_pod_of)])
        return super()._scopes(part, within, to_follow)

    def _on_servers(self, within: frozenset[str], pods: Sequence[Pod]) -> list[Seat] | Failure:
        state, ranks = self._state, ranks_for(self._state, self._group, pods)
        self.regions |= dict.fromkeys((pod.uid for pod in pods), within)
        if not ranks:
            return seat_all(self._picker.confined(dict(self.regions)), pods)
        samples = [kind[0] for kind in by_kind(self._picker, [pod for pod in pods if pod.uid in ranks])]
        likely = self._likely_servers(within, samples)
        chosen = self._search(likely).find(ranks.values())
        seats = self._on_nodes({uid: chosen[rank] for uid, rank in ranks.items()}, pods) if chosen else None
        if seats is None:
            # Running the filters on every node is slow, so it waits until the node index has proved not to be enough.
            able = [
                it
                for it in likely
                if all(isinstance(run_filters(PLAN, state, pod, it), Seat) for pod in samples)
            ]
            search = self._search(able)
            chosen = search.find(ranks.values()) if len(able) < len(likely) else chosen
            if chosen is None:
                return Failure(samples[0], [], len(pods), note=search.shortfall(ranks.values()))
        assert chosen
        self.regions |= {uid: frozenset([chosen[rank]]) for uid, rank in ranks.items()}
        return seats or seat_all(self._picker.confined(dict(self.regions)), pods)

    def _on_nodes(self, nodes: Mapping[str, str], pods: Sequence[Pod]) -> list[Seat] | None:
        """The pods whose nodes are known need no ranking. None leaves it to the search that tries other orders."""
        picker, seats = self._picker.confined(dict(self.regions)), []
        with self._state.ledger.trial() as trial:
            for pod in (pod for pod in pods if pod.uid in nodes):
                if not isinstance(seat := picker.on_node(pod, nodes[pod.uid]), Seat):
                    return None
                picker.assume(seat)
                seats.append(seat)
            others = [pod for pod in pods if pod.uid not in nodes]
            if isinstance(rest := seat_all(picker, others) if others else [], Failure):
                return None
            trial.keep()
        return seats + rest

    def _likely_servers(self, within: frozenset[str], samples: Sequence[Pod]) -> list[Account]:
        state, index, rows = self._state, self._index, self._mask(within)
        for pod in samples:
            rows = prefilter(state, index, pod, rows)
            rows = rows & (self._has_chips(pod, rows) > 0)
        return [index.accounts[row] for row in np.flatnonzero(rows).tolist()]

    def _has_chips(self, pod: Pod, rows: Mask) -> Column:
        state, request = self._state, shape_in_job(self._state, pod).devices
        assert request
        choose = state.families[request.family].choose
        return self._index.labels.of_accounts(
            ("has chips", request), lambda it: not isinstance(choose(request, it, state.config), Miss), rows
        )

    def _search(self, accounts: Sequence[Account]) -> ServerSearch:
        nodes = [account.node.name for account in sorted(accounts, key=_is_sub_healthy)]
        return ServerSearch(self._state, self._group, self._policy, nodes, self._costs_of(nodes))

    def _costs_of(self, nodes: Sequence[str]) -> dict[str, int]:
        if self._prices is None:
            return {}
        free, costs = self._prices.free, self._prices.by_node
        return {node: 0 if free[self._index.rows[node]] else costs.get(node, 0) for node in nodes}


def _is_sub_healthy(account: Account) -> bool:
    health = account.node.health
    return bool(health and (health.degraded or health.sub_healthy))
