"""Which lines deserve an offer: those not parked, and those for which something helpful has changed."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from berth_model import events as e
from berth_model.batch import INVENTORY, WATCHER, Record
from berth_model.decider import earliest
from berth_model.fabric.book import changes_topology
from berth_model.fit import fit, has_amounts
from berth_model.ledger import Account
from berth_model.objects import Seat
from berth_model.reasons import Reason
from berth_model.sharing.facts import Queue, Quota
from berth_model.sharing.limits import check_limits
from berth_model.sharing.refusals import check_size
from berth_model.sharing.shares import Shares
from berth_model.snapshot import WakingMemory
from berth_model.state import State, pod_of
from berth_queue_manager.hurdles import Headroom, Hurdle, Scene, room_for
from berth_queue_manager.lines import Line, Lines, Parking, Request, Tenant, Ticket
from berth_queue_manager.pace import Pace
from berth_queue_manager.retries import Retries
from berth_queue_manager.sleepers import Sleepers


@dataclass
class Awake:
    now_ms: int
    for_room: set[Line] = field(default_factory=set)
    sure: set[Line] = field(default_factory=set)  # Those of them whose one pod was seen to have room.
    for_one_try: set[Line] = field(default_factory=set)  # To evict, borrow or reserve.
    next_at_ms: int | None = None

    def __contains__(self, line: Line) -> bool:
        return line in self.for_room or line in self.for_one_try


class Waking:
    def __init__(self, state: State, lines: Lines) -> None:
        self._state, self._lines = state, lines
        self._new_room: dict[str, int] = {}  # By node, the position of its last new room; oldest first.
        self._eased_at = 0  # The last new room anywhere.
        self._rules_changed_at = 0
        self._topology_changed_at = 0
        self._changed_at = 0
        # The rest is a cache. A pod that misses on a node goes on missing until that node has new room.
        self._for_room, self._in_doubt, self._retries = Sleepers(), Sleepers(), Retries(state, lines)
        self._asleep_through: dict[Line, int] = {}
        self._swept_at = 0
        self._all_restless = False

    def evolve(self, record: Record, new_room: Iterable[str]) -> None:
        for node in new_room:
            self._new_room.pop(node, None)
            self._new_room[node] = self._eased_at = record.position
        if record.header.writer in (WATCHER, INVENTORY):
            self._changed_at = record.position
        if pod_of(record.event):
            return
        match record.event:
            case e.NodeRemoved(node):
                self._new_room.pop(node, None)
                self._eased_at, self._all_restless = record.position, True  # Guarantees may no longer hold.
            case e.FactObserved(Queue() | Quota()) | e.FactRemoved("Queue" | "Quota") | e.ConfigChanged():
                self._rules_changed_at, self._all_restless = record.position, True
            case e.SchedulingPaused() | e.SchedulingResumed():
                self._rules_changed_at, self._all_restless = record.position, True
            case event if changes_topology(event):
                self._topology_changed_at, self._all_restless = record.position, True

    def memory(self) -> WakingMemory:
        return WakingMemory(
            tuple(self._new_room.items()),
            self._eased_at,
            self._rules_changed_at,
            self._topology_changed_at,
            self._changed_at,
        )

    def recall(self, memory: WakingMemory) -> None:
        self._new_room, self._eased_at, self._changed_at = (
            dict(memory.new_room),
            memory.eased_at,
            memory.changed_at,
        )
        self._rules_changed_at, self._topology_changed_at = (
            memory.rules_changed_at,
            memory.topology_changed_at,
        )

    def stir(self, line: Line) -> None:
        """Call it for any change to a line."""
        self._in_doubt.discard(line)
        self._retries.stir(line)
        if line.streams:
            self._for_room.stir(line)
        else:
            self._for_room.discard(line)
            self._asleep_through.pop(line, None)

    def awake(self, shares: Shares, now_ms: int, pace: Pace) -> Awake:
        awake, scene = Awake(now_ms), self._sweep(shares, now_ms)
        for line in [line for lines in self._for_room.restless.values() for line in lines]:
            if line.parking and line.parking.resting:
                self._for_room.discard(line)
            elif not self._could_be_sure(line):
                self._for_room.discard(line)
                self._in_doubt.stir(line)
            elif self._wakes(line):
                awake.sure.add(line)
        awake.for_room |= awake.sure
        for tenant in self._in_doubt.restless.keys() | self._retries.restless_tenants():
            ration = pace.ration(tenant, now_ms)
            if ration == 0:
                awake.next_at_ms = earliest(awake.next_at_ms, pace.next_ration_ms(tenant))
            else:
                self._add_doubtful(awake, scene, tenant, ration)
        awake.next_at_ms = earliest(awake.next_at_ms, self._retries.next_alarm_ms())
        return awake

    def reserving_queues(self) -> set[str]:
        """One reservation at a time in each queue, or waiting gangs would idle the whole cluster."""
        sharing = self._state.sharing
        holds = (hold for hold in sharing.holds.by_offer.values() if hold.terms.is_reservation)
        return {sharing.groups[hold.group].terms.queue for hold in holds if hold.group in sharing.groups}

    def _sweep(self, shares: Shares, now_ms: int) -> Scene:
        """Stirs the lines that may have been helped since the last decision."""
        opened = list(self._accounts_with_room_after(self._swept_at))
        scene = Scene(self._state, shares, now_ms, opened, self.reserving_queues())
        if self._all_restless:
            self._all_restless = False
            for line in self._lines.by_key.values():
                self.stir(line)
        elif self._eased_at > self._swept_at:
            labels = {label for account in opened for label in account.node.labels.items()}
            self._asleep_through.update(dict.fromkeys(self._for_room.rouse(scene, labels), self._swept_at))
        self._swept_at = self._state.position
        self._retries.rouse(scene)
        return scene

    def _add_doubtful(self, awake: Awake, scene: Scene, tenant: Tenant, ration: int | None) -> None:
        for_room = {line for line in list(self._in_doubt.restless.get(tenant, ())) if self._wakes(line)}
        due = set(for_room)
        for line, time_ms in self._retries.times(scene, tenant, self._changed_at, self._eased_at):
            if time_ms > scene.now_ms:
                awake.next_at_ms = earliest(awake.next_at_ms, time_ms)
            elif line not in awake.sure:
                due.add(line)
        for line in due if ration is None else heapq.nsmallest(ration, due, key=self._turn):
            (awake.for_room if line in for_room else awake.for_one_try).add(line)

    def _turn(self, line: Line) -> tuple[int, Ticket]:
        """Those never answered go first, and then those whose answer is oldest, so each has its turn."""
        return line.parking.seen if line.parking else -1, line.first_ticket

    def _could_be_sure(self, line: Line) -> bool:
        """Whether `_wakes` would have to see room for all of its request."""
        if line.parking is None or self._rules_changed_at > line.parking.seen:
            return False
        request = self._lines.any_request(line)
        return request.ticket.offer != request.group.key and not self._needs_more_than_a_seat(request)

    def _needs_more_than_a_seat(self, request: Request) -> bool:
        policy = self._state.fabric.policy(request.group)
        return bool(policy.has_layout or policy.switch_class or self._state.repairs.hold(request.group.key))

    def _wakes(self, line: Line) -> bool:
        """If not, it is put to sleep."""
        obstacle = self._obstacle(line, line.parking) if line.parking else None
        if obstacle:
            self._in_doubt.discard(line)
            self._for_room.put_to_sleep(line, *obstacle)
            self._asleep_through[line] = self._state.position
        return not obstacle

    def _obstacle(self, line: Line, parking: Parking) -> tuple[Hurdle, int] | None:
        """What it waits for, unless it has room."""
        state, request = self._state, self._lines.any_request(line)
        if self._may_be_helped_otherwise(request, parking):
            return None
        since, obstacle = max(parking.seen, self._asleep_through.get(line, 0)), (Hurdle(), 0)
        if parking.refusal.reason in (Reason.LIMIT, Reason.NEVER_FITS) and parking.refusal.limit:
            if limit := check_limits(state.sharing, line.queue, line.namespace, request.need):
                obstacle = Headroom(line.queue, line.namespace, limit.resource), limit.wanted
            elif self._eased_at > since and not check_size(state.sharing, request.group, request.need):
                return None
        else:
            missed = None
            for missed in self._accounts_with_room_after(since):
                for pod in request.samples:
                    if has_amounts(pod.shape, missed) and isinstance(fit(state, pod, missed), Seat):
                        return None
            if missed and len(request.samples) == 1:
                obstacle = room_for(request.samples[0].shape, missed)
        return (Hurdle(), 0) if self._needs_more_than_a_seat(request) else obstacle

    def _may_be_helped_otherwise(self, request: Request, parking: Parking) -> bool:
        state, policy = self._state, self._state.fabric.policy(request.group)
        if self._rules_changed_at > parking.seen:
            return True
        if policy.has_layout and self._topology_changed_at > parking.seen:
            return True
        # A job that leaves a switch can help, though its node has no room for this one. And a job's own
        # hold keeps it from fitting anywhere that it is meant to.
        return self._eased_at > parking.seen and bool(
            policy.switch_class or state.repairs.hold(request.group.key)
        )

    def _accounts_with_room_after(self, position: int) -> Iterator[Account]:
        for node, opened_at in reversed(self._new_room.items()):
            if opened_at <= position:
                return
            if account := self._state.ledger.nodes.get(node):
                yield account
