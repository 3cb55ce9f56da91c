"""What the log leaves for the binder to do. Pure: a new leader finds the same work as the old one."""

from collections.abc import Collection
from typing import TypeVar

from berth_binder.bind.kubelet_admission import KubeletAdmissions
from berth_binder.bind.pre_bind import PreBindCheck
from berth_model.api import events as e
from berth_model.api.batch import Record
from berth_model.api.objects import Allocation, Phase
from berth_model.api.snapshot import BinderSnapshot, Snapshot
from berth_model.framework.registry import Registry
from berth_model.state import State, pod_of
from berth_model.state.queues.queue_state import OFFER_EVENTS
from berth_model.state.snapshots import restore_state

K = TypeVar("K")


class PendingWork:
    def __init__(self, registry: Registry) -> None:
        self.state = State(registry)
        self.pre_bind = PreBindCheck(self.state)
        self.admissions = KubeletAdmissions(self.state)
        self.to_bind: dict[str, Allocation] = {}  # Committed, and not yet reported bound or void.
        self.to_explain: dict[str, int] = {}  # By pod, the position of a reason that it does not show yet.
        self._handovers: dict[str, dict[str, Allocation]] = {}  # The part of `to_bind` with devices, by node.
        # The part of it with ResourceClaims, by group and time of commit.
        self._with_claims: dict[tuple[str, int], dict[str, Allocation]] = {}
        self._prepared: set[str] = set()

    def handovers(self, node: str) -> list[Allocation]:
        """In the order of their commits, without those whose volumes or claims are not ready."""
        due = self._handovers.get(node, {}).values()
        return [each for each in due if each.pod in self._prepared or not self.needs_preparing(each)]

    def needs_preparing(self, allocation: Allocation) -> bool:
        return bool(allocation.volumes or allocation.claims or self.gang_with_claims(allocation))

    def note_prepared(self, allocation: Allocation) -> None:
        if self.to_bind.get(allocation.pod) is allocation:
            self._prepared.add(allocation.pod)

    def gang_with_claims(self, allocation: Allocation) -> Collection[Allocation]:
        """The unbound pods with ResourceClaims that were committed with this one as a gang."""
        mates = self._with_claims.get((allocation.group, allocation.since_ms))
        group = self.state.queues.groups.get(allocation.group) if mates else None
        return mates.values() if mates and group and group.settings.minimum.is_gang else ()

    def awaited(self, node: str) -> list[str]:
        """The bound pods with devices that the node's kubelet has yet to admit or reject."""
        return list(self.admissions.awaited.on.get(node, ()))

    def busy_nodes(self) -> set[str]:
        stalled = {name for name, account in self.state.ledger.nodes.items() if account.stall}
        return stalled.union(self._handovers, self.admissions.awaited.on, self.admissions.backoffs)

    def evolve(self, record: Record) -> set[str]:
        """Returns the nodes whose handover the event concerns."""
        if type(record.event) in OFFER_EVENTS:
            self.state.evolve(record)
            return set()
        pod = pod_of(record.event)
        before = self.state.pods.get(pod) if pod else None
        self.state.evolve(record)
        self.pre_bind.after_fold(record)
        event, nodes = record.event, set()
        match event:
            case e.AllocationCommitted(allocation=allocation):
                nodes = self._add(allocation)
            case e.PodBound(uid, attempt=attempt) | e.BindVoided(uid, attempt):
                if uid in self.to_bind and self.to_bind[uid].attempt == attempt:
                    if isinstance(event, e.PodBound) and self.to_bind[uid].grants:
                        self.admissions.bound_unseen[uid] = event.node
                    nodes |= self._drop(uid) | self._review(uid)
            case e.PodWaiting(uid) if uid in self.state.waiting:
                self.to_explain[uid] = record.position
            case e.ReasonPosted(uid, position) if self.to_explain.get(uid) == position:
                del self.to_explain[uid]
            case e.NodeStalled(node) | e.NodeResumed(node):
                nodes.add(node)
            case e.NodeRemoved(node):
                self.admissions.backoffs.pop(node, None)
                nodes.add(node)
            case e.ClockStepped():
                nodes = self.admissions.note_clock_step(record.header.now_ms)
        if before and before.shape.devices:
            nodes |= self.admissions.note_change(before, record.header.now_ms)
        if before and self._handovers and before.status.phase is Phase.PENDING:
            # The node's next handover may be waiting for it to start, or for its lock.
            nodes |= {self.state.pods.get(before.uid, before).status.node} & self._handovers.keys()
        if pod:
            nodes |= self._review(pod)
        return nodes

    def snapshot(self) -> BinderSnapshot:
        return BinderSnapshot(
            tuple(self.to_bind.values()),
            tuple(self.to_explain.items()),
            tuple(self.admissions.bound_unseen.items()),
            tuple(self.admissions.backoffs.values()),
        )

    def restore(self, snapshot: Snapshot) -> None:
        restore_state(self.state, snapshot)
        memory = snapshot.binder
        self.to_explain = dict(memory.to_explain)
        for allocation in memory.to_bind:
            self._add(allocation)
        self.admissions.restore(memory.bound_unseen, memory.backoffs)
        self.pre_bind.doubt_all(self.to_bind)

    def _add(self, allocation: Allocation) -> set[str]:
        self.to_bind[allocation.pod] = allocation
        if allocation.claims:
            self._with_claims.setdefault((allocation.group, allocation.since_ms), {})[allocation.pod] = (
                allocation
            )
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
        return nodes | self.admissions.review(uid)

    def _drop(self, uid: str) -> set[str]:
        allocation = self.to_bind.pop(uid)
        self._prepared.discard(uid)
        if allocation.claims:
            _remove(self._with_claims, (allocation.group, allocation.since_ms), uid)
        if not allocation.grants:
            return set()
        _remove(self._handovers, allocation.node, uid)
        return {allocation.node}


def _remove(index: dict[K, dict[str, Allocation]], key: K, uid: str) -> None:
    del index[key][uid]
    if not index[key]:
        del index[key]
