"""How long waiting work is expected to run, for queues that serve the shortest first."""

from collections.abc import Sequence
from typing import NamedTuple

from berth_model.api.config.queues import SHORTEST_FIRST, QueueOrder
from berth_model.api.objects import Pod
from berth_model.api.quantity import Resources
from berth_model.state import State
from berth_model.state.queues.groups import Group
from berth_model.state.run_times import JobKind, job_kind


class LengthBasis(NamedTuple):
    """What is known of a job before it runs. The estimate for its kind changes as other jobs end."""

    limit_ms: int = 0
    kind: JobKind | None = None  # None with a limit, and for a server.

    def expected_ms(self, state: State) -> int | None:
        return state.run_times.mean_ms(self.kind) if self.kind else self.limit_ms or None


def order_of(state: State, queue: str) -> QueueOrder:
    """The nearest setting on the way up. A first-in, first-out queue keeps to that."""
    tree = state.queues.tree
    if queue in tree.queues and tree.queues[queue].fifo:
        return "arrival"
    written = (tree.queues[name].order for name in tree.paths.get(queue, ()))
    return next(filter(None, written), state.config.queues.order)


def length_basis(state: State, group: Group, pods: Sequence[Pod], need: Resources) -> LengthBasis | None:
    """None if its queue goes by arrival. A gang has a limit only if each of its pods has one."""
    settings = group.settings
    if order_of(state, settings.queue) != SHORTEST_FIRST:
        return None
    own = [pod.member.run_limit_ms for pod in pods]
    limits = (max(own) if own and all(own) else 0, settings.run_limit_ms)
    if limit_ms := min(filter(None, limits), default=0):
        return LengthBasis(limit_ms)
    if any(pod.member.is_server for pod in pods):
        return LengthBasis()
    return LengthBasis(kind=job_kind(settings.queue, group.namespace, need))


def reservation_delay_ms(state: State, basis: LengthBasis | None) -> int:
    """A reservation keeps shorter jobs out, so a job first lets them pass for as long as it would run itself."""
    expected_ms = basis.expected_ms(state) if basis else None
    return min(expected_ms or 0, state.config.queues.overtake_seconds * 1000)
