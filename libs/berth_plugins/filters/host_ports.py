"""Two pods on a node cannot have the same host port."""

from berth_model.api.objects import Pod
from berth_model.api.reasons import Cause, Miss
from berth_model.framework.filter import Filter, Picks, Reads
from berth_model.framework.index.arrays import Mask, np
from berth_model.framework.index.node_index import NodeIndex
from berth_model.ledger import Account
from berth_model.state import State


class HostPortsFilter(Filter):
    reads = Reads.NODE_AND_ITS_PODS
    reports_last = True

    def applies(self, state: State, pod: Pod) -> bool:
        return bool(pod.shape.ports)

    def filter(self, state: State, pod: Pod, account: Account, picks: Picks) -> Miss | None:
        return _clash(state, pod, account)

    def signature(self, state: State, pod: Pod) -> None:
        return None

    def mask(self, state: State, pod: Pod, index: NodeIndex, rows: Mask) -> Mask:
        clashes = index.labels.of_accounts(pod.shape.ports, lambda it: bool(_clash(state, pod, it)), rows)
        return rows & np.equal(clashes, 0)


def _clash(state: State, pod: Pod, account: Account) -> Miss | None:
    in_use = state.rules.placed.ports_on.get(account.node.name, ())
    clash = next((port for port in pod.shape.ports if port.clashes_with(in_use)), None)
    return Miss(Cause.HOST_PORT, detail=str(clash)) if clash else None
