"""Takes servers from a pool so that each SuperPoD gives its quota and no position is used too often.

Taking them in order can use up a position that only another SuperPoD needed, so this is a small maximum flow:
source, SuperPoDs, positions, sink. The positions that may have one more server reach the sink through a hub.
"""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from itertools import pairwise

from berth_placement.pools import Pool, Server

_Vertex = tuple[str, int]
_SOURCE, _HUB, _SINK = ("source", 0), ("hub", 0), ("sink", 0)


class _Network:
    def __init__(self) -> None:
        self.left: dict[_Vertex, Counter[_Vertex]] = {}

    def connect(self, tail: _Vertex, head: _Vertex, capacity: int) -> None:
        self.left.setdefault(tail, Counter())[head] += capacity
        self.left.setdefault(head, Counter())

    def push(self, path: Sequence[_Vertex]) -> bool:
        if not path or any(self.left[tail][head] <= 0 for tail, head in pairwise(path)):
            return False
        for tail, head in pairwise(path):
            self.left[tail][head] -= 1
            self.left[head][tail] += 1
        return True

    def any_path(self) -> list[_Vertex]:
        paths, frontier = {_SOURCE: [_SOURCE]}, deque([_SOURCE])
        while frontier and _SINK not in paths:
            tail = frontier.popleft()
            for head, left in self.left[tail].items():
                if left > 0 and head not in paths:
                    paths[head] = [*paths[tail], head]
                    frontier.append(head)
        return paths.get(_SINK, [])


def take(pool: Pool, quotas: Mapping[int, int]) -> list[Server] | None:
    """The cheapest first, and otherwise in the pool's order, which the result keeps."""
    servers = sorted((each for each in pool.servers if each.super_pod in quotas), key=lambda each: each.cost)
    wanted = sum(quotas.values())
    if len(servers) < wanted:
        return None
    network = _Network()
    for super_pod, quota in quotas.items():
        network.connect(_SOURCE, ("pod", super_pod), quota)
    edges = [(("pod", it.super_pod), ("position", it.position if pool.positions else 0)) for it in servers]
    for edge in edges:
        network.connect(*edge, 1)
    network.connect(_HUB, _SINK, pool.positions.extra if pool.positions else 0)
    for position, left in enumerate(pool.positions.each if pool.positions else [wanted]):
        network.connect(("position", position), _SINK, max(0, left))
        network.connect(("position", position), _HUB, int(left >= 0))
    flow = sum(
        network.push((_SOURCE, *it, _SINK)) or network.push((_SOURCE, *it, _HUB, _SINK)) for it in edges
    )
    while flow < wanted:
        if not network.push(network.any_path()):
            return None
        flow += 1
    taken = set()
    for server, (tail, head) in zip(servers, edges, strict=True):
        if network.left[head][tail] > 0:
            network.left[head][tail] -= 1
            taken.add(server)
    return [server for server in pool.servers if server in taken]
