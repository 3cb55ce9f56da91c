"""One set of domains, from HyperNodes, node labels, switches and SuperPoDs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from berth_model.errors import BadInput
from berth_model.fabric.facts import HyperNode, Reach, SwitchMap
from berth_model.objects import Node
from berth_model.text import printable

HYPERNODE_LABEL = "volcano.sh/hypernode"
SUPER_POD, TOR = "superpod", "tor"

_MAX_DEPTH = 32


class Domain(NamedTuple):
    tier: int
    name: str
    tier_name: str
    nodes: frozenset[str]


class Port(NamedTuple):
    switch: str
    position: int


class Tree:
    """Switches and SuperPoDs are other networks than the tiers, so they count only when asked for by name."""

    def __init__(
        self,
        nodes: Mapping[str, Node],
        hypernodes: Mapping[str, HyperNode],
        switch_map: SwitchMap | None,
        levels: Sequence[str],
    ) -> None:
        self.problem = ""
        try:
            tiered = list(_from_hypernodes(nodes, hypernodes))
        except BadInput as error:
            self.problem, tiered = str(error), []
        for labels in (levels, () if HYPERNODE_LABEL in levels else (HYPERNODE_LABEL,)):
            tiered += _from_labels(nodes, labels)
        self.tiered = sorted((each for each in tiered if each.nodes), key=lambda each: each[:3])
        self.ports = _ports(nodes, switch_map)
        self.super_pod_of = {
            name: node.health.super_pod
            for name, node in nodes.items()
            if node.health and node.health.super_pod is not None
        }
        self._apart = {
            SUPER_POD: _gather(
                1, SUPER_POD, {node: f"SuperPoD {it}" for node, it in self.super_pod_of.items()}
            ),
            TOR: _gather(1, TOR, {node: f"switch {it.switch}" for node, it in self.ports.items()}),
        }
        named = {each.tier_name for each in hypernodes.values()}.union(levels, self._apart, [HYPERNODE_LABEL])
        self.tier_names = sorted(named - {""})
        by_tier: dict[int, list[Domain]] = {}
        for domain in self.tiered:
            by_tier.setdefault(domain.tier, []).append(domain)
        # What pods with no request are packed by, first things first.
        self.layers = [layer for layer in (*by_tier.values(), *self._apart.values()) if len(layer) > 1]

    def bounds(self, reach: Reach) -> list[Domain]:
        """The pods of a hard request must all lie in one of these."""
        if reach.tier is not None:
            return [each for each in self.tiered if each.tier <= reach.tier]
        if reach.tier_name in self._apart:
            return self._apart[reach.tier_name]
        return [each for each in self.tiered if each.tier_name == reach.tier_name]


def _gather(tier: int, tier_name: str, domain_of: Mapping[str, str]) -> list[Domain]:
    members: dict[str, set[str]] = {}
    for node, domain in domain_of.items():
        members.setdefault(domain, set()).add(node)
    return [Domain(tier, name, tier_name, frozenset(members[name])) for name in sorted(members)]


def _from_labels(nodes: Mapping[str, Node], levels: Sequence[str]) -> Iterator[Domain]:
    """A domain is named by its whole path, since every zone may have its own rack 1."""
    for depth, level in enumerate(levels):
        paths = {
            name: ",".join(f"{key}={node.labels[key]}" for key in levels[: depth + 1] if key in node.labels)
            for name, node in nodes.items()
            if level in node.labels
        }
        yield from _gather(len(levels) - depth, level, paths)


def _from_hypernodes(nodes: Mapping[str, Node], hypernodes: Mapping[str, HyperNode]) -> Iterator[Domain]:
    parents: dict[str, str] = {}
    for name, hypernode in sorted(hypernodes.items()):
        if hypernode.problem:
            raise BadInput(f"HyperNode {name}: {hypernode.problem}")
        for child in hypernode.children:
            if parents.setdefault(child, name) != name:
                raise BadInput(f"HyperNode {printable(child)} has two parents, {parents[child]} and {name}")
    members: dict[str, set[str]] = {name: set() for name in hypernodes}
    for name, hypernode in sorted(hypernodes.items()):
        own, path = _own_nodes(nodes, hypernode), [name]
        while path[-1] in parents:
            if parents[path[-1]] in path or len(path) == _MAX_DEPTH:
                raise BadInput(f"HyperNodes form a cycle or too long a chain: {', '.join(path)}")
            path.append(parents[path[-1]])
        for ancestor in path:
            members[ancestor] |= own
    for name, hypernode in hypernodes.items():
        yield Domain(hypernode.tier, name, hypernode.tier_name, frozenset(members[name]))


def _own_nodes(nodes: Mapping[str, Node], hypernode: HyperNode) -> set[str]:
    own = {name for name in hypernode.nodes if name in nodes}
    for pattern in hypernode.patterns:
        own.update(filter(re.compile(pattern).search, nodes))
    for selector in hypernode.selectors:
        own.update(name for name, node in nodes.items() if selector.matches(node.labels))
    return own


def _ports(nodes: Mapping[str, Node], switch_map: SwitchMap | None) -> dict[str, Port]:
    by_address = {
        address: Port(switch.address, position)
        for switch in (switch_map.switches if switch_map else ())
        for position, address in enumerate(switch.servers)
    }
    return {name: by_address[node.address] for name, node in nodes.items() if node.address in by_address}
