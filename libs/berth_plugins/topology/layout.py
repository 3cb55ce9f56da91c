"""The layout of a group that must, or would like to, lie in one network domain."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

from berth_model.api.objects import Pod, Seat
from berth_model.api.topology import TOPOLOGY_MODE, TOPOLOGY_TIER, TOPOLOGY_TIER_NAME, Reach
from berth_model.framework.failure import Failure
from berth_model.framework.index.arrays import np
from berth_model.framework.layouts import CostOf, GroupLayout, Removable
from berth_model.framework.node_picker import NodePicker
from berth_model.state import State
from berth_model.state.queues.groups import Group
from berth_model.state.topology.marks import merge_marks, one_of, whole_number
from berth_model.text import advise, quoted
from berth_plugins.gang.search import by_kind
from berth_plugins.topology.domains import slots
from berth_plugins.topology.parts import nodes_by_subgroup
from berth_plugins.topology.placer import RemovalCosts, TopologyPlacer

MAX_REGIONS = 16


@dataclass(frozen=True)
class NetworkLayout(GroupLayout):
    reach: Reach | None = None
    subgroups_have_reach: bool = False

    @classmethod
    def applies(cls, state: State, group: Group) -> bool:
        return True

    @classmethod
    def read(cls, state: State, group: Group) -> Self:
        marks = merge_marks(state.topology.members(group))
        return cls(
            reach=(group.spec.reach if group.spec else None) or _reach(marks),
            subgroups_have_reach=any(each.reach for each in group.settings.minimum.subgroups),
        )

    def missing_objects(self, state: State, group: Group) -> Iterator[str]:
        for reach in filter(None, (self.reach, *(each.reach for each in group.settings.minimum.subgroups))):
            if reach.is_label:
                continue
            tree = state.topology.tree
            if tree.problem:
                yield f"the HyperNode tree is unusable: {tree.problem}"
            if reach.tier_name and reach.tier is not None:
                yield "networkTopology has both a highest tier and its name; use one"
            if reach.tier_name and reach.tier_name not in tree.tier_names:
                yield f"no tier is named {quoted(reach.tier_name)}; {advise(reach.tier_name, tree.tier_names)}"

    @property
    def constrains_nodes(self) -> bool:
        return bool(self.reach or self.subgroups_have_reach)

    @property
    def tells_pods_apart(self) -> bool:
        return self.subgroups_have_reach

    def _placer(self, picker: NodePicker, group: Group, prices: RemovalCosts | None = None) -> TopologyPlacer:
        return TopologyPlacer(picker, group, self.reach, prices)

    def place(self, picker: NodePicker, group: Group, pods: Sequence[Pod]) -> list[Seat] | Failure:
        return self._placer(picker, group).seat_all(pods)

    def confine(
        self, picker: NodePicker, group: Group, pods: Sequence[Pod], removable: Removable, cost_of: CostOf
    ) -> list[NodePicker] | Failure:
        """Room that is made in several domains would be of no use to the group."""
        state, index = picker.state, picker.index
        index.refresh()
        free = slots(index, by_kind(picker, pods)[0][0].shape, np.ones(len(index.accounts), np.bool_))
        placer, found = self._placer(picker.unlimited(), group, RemovalCosts(free, removable, cost_of)), []
        with state.ledger.trial():
            for allocations in removable.values():
                for allocation in allocations:
                    state.ledger.remove(allocation.pod)
            for nodes in islice(placer.scopes(pods), MAX_REGIONS):
                with state.ledger.trial():
                    if not isinstance(placer.seat_in(nodes, pods), Failure):
                        found.append(picker.confined(dict(placer.regions)))
            if not found and isinstance(failure := placer.seat_all(pods), Failure):
                return failure
        return found or [picker.confined(dict(placer.regions))]

    def check(self, state: State, group: Group, seats: Sequence[Seat]) -> str:
        return self.problem or self._check_domains(state, group, seats) or super().check(state, group, seats)

    def _check_domains(self, state: State, group: Group, seats: Sequence[Seat]) -> str:
        if not (self.reach or self.subgroups_have_reach):
            return ""

        def is_kept(reach: Reach | None, nodes: set[str]) -> bool:
            return not (reach and reach.is_hard) or any(
                nodes <= it.nodes for it in state.topology.tree.bounds(reach)
            )

        staying = [each for each in state.topology.staying(group) if each.node in state.ledger.nodes]
        if not is_kept(self.reach, {each.node for each in staying} | {seat.node for seat in seats}):
            return "its pods would not lie in one network domain"
        if self.subgroups_have_reach:
            before = nodes_by_subgroup(state, group, staying)
            for subgroup, nodes in nodes_by_subgroup(state, group, seats).items():
                if not is_kept(
                    group.settings.minimum.subgroups[subgroup[0]].reach, nodes.union(before.get(subgroup, ()))
                ):
                    return "a subgroup would not lie in one network domain"
        return ""

    def describe(self, state: State, group: Group) -> Iterator[str]:
        if not (self.reach or self.subgroups_have_reach):
            return
        if nodes := {each.node for each in state.topology.staying(group)}:
            tree = state.topology.tree
            named = tree.bounds(self.reach) if self.reach and self.reach.tier_name else ()
            domain = next((each for each in (*tree.tiered, *named) if nodes <= each.nodes), None)
            yield (
                f"The group lies in {domain.name}, at tier {domain.tier}."
                if domain
                else "No domain holds the whole group."
            )


def _reach(marks: Mapping[str, str]) -> Reach | None:
    if not marks.keys() & {TOPOLOGY_MODE, TOPOLOGY_TIER, TOPOLOGY_TIER_NAME}:
        return None
    mode = {TOPOLOGY_MODE: marks.get(TOPOLOGY_MODE, "").lower()}
    if one_of(mode, TOPOLOGY_MODE, ("hard", "soft")) == "soft":
        return Reach()
    return Reach(whole_number(marks, TOPOLOGY_TIER, 0), marks.get(TOPOLOGY_TIER_NAME, ""))
