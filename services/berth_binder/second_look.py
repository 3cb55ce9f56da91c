"""A pod can wait long between its commit and its bind. This tells whether its seat has gone meanwhile. Pure."""

from collections.abc import Container

from berth_model import events as e
from berth_model.batch import Record
from berth_model.fit import check_commit
from berth_model.objects import Allocation, AllocationState, Pod
from berth_model.state import State
from berth_model.wording import describe, describe_miss


class SecondLook:
    def __init__(self, state: State) -> None:
        self._state = state
        # Positions. They are kept before any commit too, since the inventory may not have seen a change yet.
        self._node_changed_at: dict[str, int] = {}
        self._pod_changed_at: dict[str, int] = {}
        self._checked_at: dict[str, int] = {}  # By committed pod.
        self._let_through: set[str] = set()  # Their Bindings may be under way.

    def evolve(self, record: Record) -> None:
        """Call it after the state's own `evolve`."""
        match record.event:
            case e.NodeObserved(node):
                self._node_changed_at[node.name] = record.position
            case e.NodeRemoved(name):
                self._node_changed_at.pop(name, None)
            case e.PodObserved(pod) if not pod.status.node:
                self._pod_changed_at[pod.uid] = record.position
            case e.PodRemoved(uid):
                self._pod_changed_at.pop(uid, None)
            case e.AllocationCommitted(allocation=allocation):
                self._checked_at[allocation.pod] = record.header.seen
            case e.AllocationAdopted(allocation):
                if allocation.node in self._state.ledger.nodes:
                    self._node_changed_at[allocation.node] = record.position
                self._forget(allocation.pod)
            case e.AllocationConfirmed(uid) | e.AllocationReleased(uid):
                self._forget(uid)
            case e.PodBound(uid) if uid in self._checked_at:
                self._let_through.add(uid)

    def doubt_all(self, to_bind: Container[str]) -> None:
        """After a restore, when it is not known what has changed since each commit."""
        for uid, allocation in self._state.ledger.allocations.items():
            if allocation.state is AllocationState.COMMITTED:
                self._checked_at[uid] = -1
                if uid not in to_bind:
                    self._let_through.add(uid)

    def objection(self, allocation: Allocation) -> str:
        """Why the pod must not be bound. Without one it has its room, ahead of those who ask later."""
        uid, pod = allocation.pod, self._state.pods.get(allocation.pod)
        if pod is None or pod.status.node or uid not in self._checked_at:
            return ""  # The API server's answer settles it.
        if allocation.node not in self._state.ledger.nodes:
            return f"node {allocation.node} is gone"
        changed_at = max(self._node_changed_at.get(allocation.node, 0), self._pod_changed_at.get(uid, 0))
        if changed_at > self._checked_at[uid]:
            if why := self._examine(pod, allocation):
                self._let_through.discard(uid)
                return why
            self._checked_at[uid] = self._state.position
        self._let_through.add(uid)
        return ""

    def _examine(self, pod: Pod, allocation: Allocation) -> str:
        if pod.obstacle:
            return f"the pod has changed: {describe(pod.obstacle)}"
        if pod.other_scheduler or pod.shape.resources != allocation.resources:
            return "the pod has changed"
        ledger = self._state.ledger
        account = ledger.nodes[allocation.node]
        # If the others that wait here counted, all would be voided where one too many has to go.
        waiting = [each.pod for each in account.allocations.values() if self._is_waiting(each)]
        with ledger.trial():
            for uid in (pod.uid, *waiting):
                ledger.remove(uid)
            miss = check_commit(self._state, pod, allocation.grants, account)
        return describe_miss(allocation.node, miss) if miss else ""

    def _is_waiting(self, allocation: Allocation) -> bool:
        if allocation.state is AllocationState.BOUND or allocation.pod in self._let_through:
            return False
        pod = self._state.pods.get(allocation.pod)
        return not (pod and pod.status.node)

    def _forget(self, uid: str) -> None:
        self._checked_at.pop(uid, None)
        self._let_through.discard(uid)
