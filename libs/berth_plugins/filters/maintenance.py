"""A node with a time for maintenance takes only pods that can be off it by then. A drained node takes none."""

from collections.abc import Iterable

from berth_model.api import events as e
from berth_model.api.batch import Record
from berth_model.api.moves import MAINTENANCE_AT
from berth_model.api.objects import Pod
from berth_model.api.reasons import Cause, Miss
from berth_model.framework.filter import COMMIT, PLAN, Filter, NodeClasses, Picks, Reads
from berth_model.framework.index.arrays import Mask, np
from berth_model.framework.index.node_index import NodeIndex
from berth_model.ledger import Account
from berth_model.preemption.backfill import run_limit_ms
from berth_model.preemption.policy import consents
from berth_model.state import State
from berth_model.text import rfc3339

_FOR_EVER_MS = 2**60


class MaintenanceFilter(Filter):
    stages = (PLAN, COMMIT)
    reads = Reads.NODE

    def applies(self, state: State, pod: Pod) -> bool:
        return bool(state.maintenance.planned or state.maintenance.drained) and not pod.member.is_daemon

    def filter(self, state: State, pod: Pod, account: Account, picks: Picks) -> Miss | None:
        node = account.node
        if node.name in state.maintenance.drained:
            return Miss(Cause.DRAINED)
        if not node.maintenance_ms or _off_by_ms(state, pod) <= node.maintenance_ms:
            return None
        if problem := node.problems.get(MAINTENANCE_AT):
            return Miss(Cause.MAINTENANCE, detail=f"at a time that cannot be read ({problem})")
        if node.maintenance_ms <= state.now_ms:
            return Miss(Cause.MAINTENANCE, detail=f"since {rfc3339(node.maintenance_ms)}")
        terms = "takes only pods that end by then, or are movable or preemptable"
        return Miss(Cause.MAINTENANCE, detail=f"at {rfc3339(node.maintenance_ms)}, and {terms}")

    def signature(self, state: State, pod: Pod) -> int:
        return _stay_ms(state, pod)

    def mask(self, state: State, pod: Pod, index: NodeIndex, rows: Mask) -> Mask:
        return rows & _in_time(state, pod, index) & ~index.labels.mask_of(state.maintenance.drained)

    mask_if_empty = mask

    def node_classes(self, state: State, pod: Pod, index: NodeIndex) -> NodeClasses:
        drained = index.labels.mask_of(state.maintenance.drained)
        return NodeClasses([np.where(drained, 2, ~_in_time(state, pod, index))])

    def requeue_nodes(self, state: State, record: Record) -> Iterable[str]:
        return (record.event.node,) if type(record.event) is e.DrainEnded else ()


def _stay_ms(state: State, pod: Pod) -> int:
    """How long it must be able to stay."""
    member = pod.member
    if member.is_daemon:
        return 0
    if member.movable or consents(state, pod.uid):
        return 1
    limit_ms = run_limit_ms(state, pod)
    return min(limit_ms + member.grace_ms, _FOR_EVER_MS) if limit_ms else _FOR_EVER_MS


def _off_by_ms(state: State, pod: Pod) -> int:
    return state.now_ms + state.maintenance.delay_ms + _stay_ms(state, pod)


def _in_time(state: State, pod: Pod, index: NodeIndex) -> Mask:
    at_ms = index.labels.of_nodes(("maintenance",), lambda node: node.maintenance_ms)
    return (at_ms <= 0) | (at_ms >= _off_by_ms(state, pod))
