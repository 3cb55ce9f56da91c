"""Which pods are elastic: those that a group can do without and still have all of its declared minimum.

That minimum is `minMember`, the minimums of tasks and subgroups, and `minResources`. A pod that a group can spare
has a replacement that is elastic too, and elastic pods evict nothing. A workload that declares nothing has none.
"""

from collections.abc import Container, Iterable, Mapping, Sequence

from berth_model.api.objects import Allocation, Phase, Pod
from berth_model.api.quantity import Resources, add_to
from berth_model.api.queues import PROMISE
from berth_model.state import State
from berth_model.state.queues.groups import Group
from berth_model.state.queues.usage import total_usage, usage_of


def are_elastic(state: State, group: Group, waiting: Sequence[Pod]) -> bool:
    """Of pods that wait for room. Those that have it are judged by `Surplus`."""
    if group.settings.has_no_minimum or group.placed_count.shortfall():
        return False
    lacking = lacking_resources(state, group, waiting)
    return not any(state.least_usage(pod.shape).get(name) for name in lacking for pod in waiting)


def lacking_resources(state: State, group: Group, without: Iterable[Pod] = ()) -> list[str]:
    """Those of which it has less than its `minResources`. Held room counts, but no promise or leaving pod."""
    if not (minimum := _min_resources(group)):
        return []
    queues = state.queues
    charged, used = queues.charged.get(group.key, {}), dict(queues.used_by_group.get(group.key, {}))
    promise = queues.holds.by_offer.get(group.key + PROMISE)
    others = dict.fromkeys((*(pod.uid for pod in without), *(promise.seat_of if promise else ())))
    uncounted = (queues.holds.evictions, queues.deleting_since_ms, others)
    for uid in {uid for pods in uncounted for uid in charged.keys() & pods.keys()}:
        if uid not in queues.charges.lost:  # What is on a lost node was never counted.
            add_to(used, usage_of(charged[uid]), -1)
    return [name for name, amount in minimum.items() if used.get(name, 0) < amount]


class Surplus:
    """What a group has above its minimum, if of its placed pods only those in `allocations` stay."""

    def __init__(
        self, group: Group, allocations: Mapping[str, Allocation], on_lost_nodes: Container[str]
    ) -> None:
        self._group, self._count = group, group.placed_count.copy()
        self._on_lost_nodes = on_lost_nodes  # These are no part of its `minResources`.
        self._minimum = _min_resources(group)
        present = (
            allocations[uid] for uid in group.placed if uid in allocations and uid not in on_lost_nodes
        )
        self._used = total_usage(present) if self._minimum else {}
        for uid, pod in group.placed.items():
            if uid not in allocations and pod.status.phase is not Phase.SUCCEEDED:
                self._count.add(pod, -1)

    def covers(self, going: Iterable[Allocation]) -> bool:
        """Whether these pods of the group are elastic, all of them together."""
        if self._group.settings.has_no_minimum:
            return False
        count, lost, placed = self._count.copy(), Resources(), self._group.placed
        for allocation in going:
            if allocation.pod in placed:
                count.add(placed[allocation.pod], -1)
                if self._minimum and allocation.pod not in self._on_lost_nodes:
                    add_to(lost, usage_of(allocation))
        return not count.shortfall() and self.covers_amounts(lost)

    def covers_amounts(self, lost: Resources) -> bool:
        """Whether it keeps its `minResources`, of those that it loses any of."""
        return all(
            self._used.get(name, 0) - lost[name] >= amount
            for name, amount in self._minimum.items()
            if name in lost
        )


def _min_resources(group: Group) -> Resources:
    """Volcano's controller fills them in from one pod, on a PodGroup that nobody wrote."""
    return group.spec.min_resources if group.spec and group.settings.explicit else {}
