"""What the log leaves for the binder to do. Pure: a new leader finds the same work as the old one."""

from typing import TypeVar

from berth_binder.second_look import SecondLook
from berth_model import events as e
from berth_model.batch import Record
from berth_model.family import Families
from berth_model.imaging import restore_state
from berth_model.objects import Allocation
from berth_model.sharing.book import OFFER_EVENTS
from berth_model.snapshot import BinderMemory, Snapshot
from berth_model.state import State, pod_of

V = TypeVar("V")


class Agenda:
    def __init__(self, families: Families) -> None:
        self.state = State(families)
        self.second_look = SecondLook(self.state)
        self.to_bind: dict[str, Allocation] = {}  # Committed, and not yet reported bound or void.
        self.to_explain: dict[str, int] = {}  # By pod, the position of a reason that it does not show yet.
        self._handovers: dict[str, dict[str, Allocation]] = {}  # The part of `to_bind` with devices, by node.
        self._unserved: dict[str, dict[str, None]] = {}
        self._unserved_on: dict[str, str] = {}
        self._bound_unseen: dict[str, str] = {}  # Bound with devices, ahead of the watcher.

    def handovers(self, node: str) -> list[Allocation]:
        """In the order of their commits."""
        return list(self._handovers.get(node, {}).values())

    def unserved(self, node: str) -> list[str]:
        """The bound pods that the node's plugin has yet to serve, whoever bound them."""
        return list(self._unserved.get(node, ()))

    def busy_nodes(self) -> set[str]:
        stalled = {name for name, account in self.state.ledger.nodes.items() if account.stall}
        return stalled.union(self._handovers, self._unserved)

    def evolve(self, record: Record) -> set[str]:
        """Returns the nodes whose handover the event concerns."""
        self.state.evolve(record)
        if type(record.event) in OFFER_EVENTS:
            return set()
        self.second_look.evolve(record)
        event, nodes = record.event, set()
        match event:
            case e.AllocationCommitted(allocation=allocation):
                nodes = self._add(allocation)
            case e.PodBound(uid, attempt=attempt) | e.BindVoided(uid, attempt):
                if uid in self.to_bind and self.to_bind[uid].attempt == attempt:
                    if isinstance(event, e.PodBound) and self.to_bind[uid].grants:
                        self._bound_unseen[uid] = event.node
                    nodes |= self._drop(uid) | self._review(uid)
            case e.PodWaiting(uid) if uid in self.state.waiting:
                self.to_explain[uid] = record.position
            case e.ReasonPosted(uid, position) if self.to_explain.get(uid) == position:
                del self.to_explain[uid]
            case e.NodeStalled(node) | e.NodeResumed(node) | e.NodeRemoved(node):
                nodes.add(node)
        if pod := pod_of(event):
            nodes |= self._review(pod)
        return nodes

    def memory(self) -> BinderMemory:
        return BinderMemory(
            tuple(self.to_bind.values()), tuple(self.to_explain.items()), tuple(self._bound_unseen.items())
        )

    def restore(self, snapshot: Snapshot) -> None:
        restore_state(self.state, snapshot)
        memory = snapshot.binder
        self.to_explain, self._bound_unseen = dict(memory.to_explain), dict(memory.bound_unseen)
        for allocation in memory.to_bind:
            self._add(allocation)
        for uid, pod in self.state.pods.items():
            if pod.status.awaits_devices or uid in self._bound_unseen:
                self._review(uid)
        self.second_look.doubt_all(self.to_bind)

    def _add(self, allocation: Allocation) -> set[str]:
        self.to_bind[allocation.pod] = allocation
        if not allocation.grants:
            return set()
        self._handovers.setdefault(allocation.node, {})[allocation.pod] = allocation
        return {allocation.node}

    def _review(self, uid: str) -> set[str]:
        state, nodes = self.state, set()
        if uid not in state.waiting:
            self.to_explain.pop(uid, None)
        charged, job = state.ledger.allocations.get(uid), self.to_bind.get(uid)
        if job and (charged is None or charged.node != job.node):
            nodes |= self._drop(uid)
        pod = state.pods.get(uid)
        if pod is None or pod.status.node:
            self._bound_unseen.pop(uid, None)
        awaits_on = pod.status.node if pod and pod.status.awaits_devices else self._bound_unseen.get(uid, "")
        if (before := self._unserved_on.get(uid, "")) != awaits_on:
            if before:
                del self._unserved_on[uid]
                _remove(self._unserved, before, uid)
            if awaits_on:
                self._unserved_on[uid] = awaits_on
                self._unserved.setdefault(awaits_on, {})[uid] = None
            nodes |= {before, awaits_on} - {""}
        return nodes

    def _drop(self, uid: str) -> set[str]:
        allocation = self.to_bind.pop(uid)
        if not allocation.grants:
            return set()
        _remove(self._handovers, allocation.node, uid)
        return {allocation.node}


def _remove(by_node: dict[str, dict[str, V]], node: str, uid: str) -> None:
    del by_node[node][uid]
    if not by_node[node]:
        del by_node[node]
