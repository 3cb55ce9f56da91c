"""The kubelet's topology manager must be able to align the pod, or it would reject it."""

from collections.abc import Iterable

from berth_model.api import facts as f
from berth_model.api.batch import Record
from berth_model.api.objects import Pod
from berth_model.api.reasons import Miss
from berth_model.api.value import fingerprint
from berth_model.framework.filter import Filter, NodeClasses, Picks, Reads
from berth_model.framework.index.arrays import Column, Mask, np
from berth_model.framework.index.node_index import NodeIndex
from berth_model.ledger import Account
from berth_model.state import State
from berth_model.state.rules.moves import moves_in

_REJECTED = -1


class NumaFilter(Filter):
    reads = Reads.NODE_AND_ITS_PODS  # And the report on that node.
    repicks = reports_last = True

    def applies(self, state: State, pod: Pod) -> bool:
        return pod.shape.numa is not None or state.rules.numa.has_reports

    def filter(self, state: State, pod: Pod, account: Account, picks: Picks) -> Miss | None:
        shares = state.rules.numa.predict(pod.shape, account)
        if isinstance(shares, Miss):
            return shares
        picks.numa = shares
        return None

    def signature(self, state: State, pod: Pod) -> None:
        return None

    def mask(self, state: State, pod: Pod, index: NodeIndex, rows: Mask) -> Mask:
        if not state.rules.numa.has_reports:
            return rows
        return rows & np.not_equal(extra_numa_nodes(state, pod, index, rows), _REJECTED)

    def node_classes(self, state: State, pod: Pod, index: NodeIndex) -> NodeClasses | None:
        return None if state.rules.numa.has_reports else NodeClasses()

    def requeue_nodes(self, state: State, record: Record) -> Iterable[str]:
        if isinstance(fact := state.rules.fact_in(record.event), f.NumaReport):
            return (fact.key,)
        if not state.rules.numa.has_reports:
            return ()
        # A deduction may end. And when one NUMA node fills, the kubelet turns to another, which may suit.
        return [
            node
            for node, before, after in moves_in(record.event, state.ledger, state.rules.placed)
            if after and state.rules.numa.report(node) and (not before or before.status != after.status)
        ]


def extra_numa_nodes(state: State, pod: Pod, index: NodeIndex, rows: Mask) -> Column:
    """How many more than one the pod would span."""

    def extra(account: Account) -> int:
        shares = state.rules.numa.predict(pod.shape, account)
        return _REJECTED if isinstance(shares, Miss) else max(0, len(shares) - 1)

    devices = [item for item in pod.shape.resources.items() if "/" in item[0]]
    return index.labels.of_accounts(fingerprint((pod.shape.numa, devices)), extra, rows)
