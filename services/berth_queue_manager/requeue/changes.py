"""Where in the log the cluster last changed, in each way that can help an unschedulable request."""

from collections.abc import Iterator

from berth_model.api import events as e
from berth_model.api.batch import INVENTORY, WATCHER, Record
from berth_model.api.queues import ROOT, Queue, Quota
from berth_model.api.snapshot import ChangesSnapshot
from berth_model.framework.layouts import layout_of
from berth_model.framework.requeue import nodes_with_new_room
from berth_model.ledger import Account
from berth_model.state import State, pod_of
from berth_model.state.topology.topology_state import changes_topology
from berth_queue_manager.pending.equivalence import Request


class ClusterChanges:
    def __init__(self, state: State) -> None:
        self._state = state
        self._new_room: dict[str, int] = {}  # By node, the position of its last new room; oldest first.
        self._rules_changed_at = 0
        self._topology_changed_at = 0
        self.freed_at = 0  # The last new room anywhere.
        self.changed_at = 0
        self.reservation_ended = (
            0,
            "",
        )  # The position and the queue of the last one that others may have met.

    def before_fold(self, record: Record) -> bool:
        """Returns whether the change may concern every class, so that no hint can be trusted."""
        for node in nodes_with_new_room(self._state, record):
            self._new_room.pop(node, None)
            self.freed_at = record.position
            # A pod can outlive its node, whose name would then stay here for good.
            if node in self._state.ledger.nodes or type(record.event) is e.NodeObserved:
                self._new_room[node] = record.position
        if record.header.writer in (WATCHER, INVENTORY):
            self.changed_at = record.position
        if pod_of(record.event):
            return False
        match record.event:
            case e.NodeRemoved(node):
                self._new_room.pop(node, None)
                self.freed_at = record.position  # Guarantees may no longer hold.
            case e.HoldStarted(offer) if self._uses_a_guarantee(offer):
                self.freed_at = record.position  # Room that was kept idle for it is anybody's now.
                return False
            case e.FactObserved(Queue() | Quota()) | e.FactRemoved("Queue" | "Quota") | e.ConfigChanged():
                self._rules_changed_at = record.position
            case e.SchedulingPaused() | e.SchedulingResumed() | e.CapacityLost() | e.UsageFaded():
                self._rules_changed_at = record.position
            case e.DrainStarted() | e.DrainEnded():
                self._rules_changed_at = record.position  # Queues have other shares.
            case e.ProblemCleared(e.ProblemKind.SOURCE):
                self._rules_changed_at = record.position  # Pods may be evicted again.
            case e.HoldEnded(offer) if queue := self._contested_reservation(offer):
                self.reservation_ended = (record.position, queue)
            case event if changes_topology(event):
                self._topology_changed_at = record.position
            case _:
                return False
        return True

    def _uses_a_guarantee(self, offer: str) -> bool:
        """A hold can do so without taking free room, since it lies on top of the pods that it waits for."""
        queues = self._state.queues
        if not (queues.tree.has_guarantees and (open_offer := self._state.offers.get(offer))):
            return False
        group = queues.groups.get(open_offer.event.group)
        path = queues.tree.paths.get(group.settings.queue, ()) if group else ()
        return any(queues.tree.guarantees[name] for name in path if name != ROOT)

    def _contested_reservation(self, offer: str) -> str:
        """Its queue, if the hold is a reservation and other queues wait."""
        queues = self._state.queues
        hold = queues.holds.by_offer.get(offer)
        group = queues.groups.get(hold.group) if hold and hold.terms.is_reservation else None
        waiting = (*queues.wanted, *queues.promises.wanted)
        return group.settings.queue if group and any(it != group.settings.queue for it in waiting) else ""

    def snapshot(self) -> ChangesSnapshot:
        return ChangesSnapshot(
            tuple(self._new_room.items()),
            self.freed_at,
            self._rules_changed_at,
            self._topology_changed_at,
            self.changed_at,
            self.reservation_ended,
        )

    def restore(self, snapshot: ChangesSnapshot) -> None:
        self._new_room = dict(snapshot.new_room)
        self._rules_changed_at = snapshot.rules_changed_at
        self._topology_changed_at = snapshot.topology_changed_at
        self.freed_at, self.changed_at = snapshot.freed_at, snapshot.changed_at
        self.reservation_ended = snapshot.reservation_ended

    def rules_changed_at(self, request: Request) -> int:
        """A refusal from before this position is outdated."""
        uses_network = layout_of(self._state, request.group).constrains_nodes
        return max(self._rules_changed_at, self._topology_changed_at if uses_network else 0)

    def accounts_with_room_after(self, position: int) -> Iterator[Account]:
        for node, freed_at in reversed(self._new_room.items()):
            if freed_at <= position:
                return
            if account := self._state.ledger.nodes.get(node):
                yield account
