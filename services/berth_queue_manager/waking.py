"""Which lines deserve an offer: those not parked, and those for which something helpful has changed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from berth_model import events as e
from berth_model.batch import INVENTORY, WATCHER, Record
from berth_model.decider import earliest
from berth_model.fabric.book import changes_topology
from berth_model.fit import fit, has_amounts
from berth_model.objects import Seat
from berth_model.reasons import Reason
from berth_model.sharing.facts import Queue, Quota
from berth_model.sharing.limits import check_limits
from berth_model.sharing.prospects import could_claim, could_outrank
from berth_model.sharing.refusals import check_size
from berth_model.sharing.shares import Shares
from berth_model.snapshot import WakingMemory
from berth_model.state import State, pod_of
from berth_queue_manager.lines import Line, Lines, Parking

# Nearly any change can help a group that may evict, so it is retried by the clock, less and less often.
FIRST_RETRY_MS = 100
MAX_RETRY_MS = 10_000


@dataclass
class Awake:
    now_ms: int
    for_room: list[Line] = field(default_factory=list)
    for_one_try: set[Line] = field(default_factory=set)  # To evict, borrow or reserve.
    next_at_ms: int | None = None

    def at(self, time_ms: int, line: Line) -> None:
        if time_ms <= self.now_ms:
            self.for_one_try.add(line)
        else:
            self.next_at_ms = earliest(self.next_at_ms, time_ms)


class Waking:
    def __init__(self, state: State, lines: Lines) -> None:
        self._state, self._lines = state, lines
        self._new_room: dict[str, int] = {}  # By node, the position of its last new room; oldest first.
        self._eased_at = 0  # The last new room anywhere.
        self._rules_changed_at = 0
        self._topology_changed_at = 0
        self._changed_at = 0
        # The rest is a cache. A pod that misses on a node goes on missing until that node has new room.
        self._restless: dict[bytes, None] = {}
        self._asleep_through: dict[Line, int] = {}
        self._all_restless = False

    def evolve(self, record: Record, new_room: Iterable[str]) -> None:
        for node in new_room:
            self._new_room.pop(node, None)
            self._new_room[node] = self._eased_at = record.position
            self._all_restless = True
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
        self._restless[line.key] = None

    def awake(self, shares: Shares, now_ms: int) -> Awake:
        awake, by_key = Awake(now_ms), self._lines.by_key
        if self._all_restless:
            self._restless, self._all_restless = dict.fromkeys(by_key), False
            self._asleep_through = {line: self._asleep_through.get(line, 0) for line in by_key.values()}
        restless = [by_key[key] for key in self._restless if key in by_key]
        self._restless = {}
        for line in restless:
            if line.parking and line.parking.resting:
                awake.at(line.parking.retry_at_ms, line)
            elif line.parking is None or self._has_room(line, line.parking):
                awake.for_room.append(line)
            else:
                continue
            self.stir(line)
        for line, time_ms in (*self._claims(shares), *self._reservations()):
            awake.at(time_ms, line)
        awake.for_one_try.difference_update(awake.for_room)
        return awake

    def reserving_queues(self) -> set[str]:
        """One reservation at a time in each queue, or waiting gangs would idle the whole cluster."""
        sharing = self._state.sharing
        holds = (hold for hold in sharing.holds.by_offer.values() if hold.terms.is_reservation)
        return {sharing.groups[hold.group].terms.queue for hold in holds if hold.group in sharing.groups}

    def _has_room(self, line: Line, parking: Parking) -> bool:
        if self._rules_changed_at > parking.seen:
            return True
        state, request = self._state, self._lines.any_request(line)
        policy = state.fabric.policy(request.group)
        if policy.has_layout and self._topology_changed_at > parking.seen:
            return True
        if policy.switch_class and self._eased_at > parking.seen:
            return True  # A job that leaves a switch can help, though its node has no room for this one.
        if self._eased_at > parking.seen and state.repairs.hold(request.group.key):
            return True  # Its own hold keeps it from fitting anywhere that it is meant to.
        since = max(parking.seen, self._asleep_through.get(line, 0))
        if parking.refusal.reason in (Reason.LIMIT, Reason.NEVER_FITS) and parking.refusal.limit:
            found = self._eased_at > since and not (
                check_limits(state.sharing, line.queue, line.namespace, request.need)
                or check_size(state.sharing, request.group, request.need)
            )
        else:
            accounts = (state.ledger.nodes.get(node) for node in self._nodes_with_room_after(since))
            found = any(
                has_amounts(pod.shape, it) and isinstance(fit(state, pod, it), Seat)
                for it in accounts
                if it
                for pod in request.samples
            )
        if not found:
            self._asleep_through[line] = state.position
        return found

    def _nodes_with_room_after(self, position: int) -> Iterator[str]:
        for node, opened_at in reversed(self._new_room.items()):
            if opened_at <= position:
                return
            yield node

    def _claims(self, shares: Shares) -> Iterator[tuple[Line, int]]:
        sharing, may_borrow = self._state.sharing, bool(self.reserving_queues())
        for (queue, priority), lines in self._lines.by_rank.items():
            for line in (
                lines.values() if may_borrow or could_outrank(sharing, shares, queue, priority) else ()
            ):
                parking, request = line.parking, self._lines.any_request(line)
                if parking is None or parking.resting:
                    continue
                if (may_borrow and request.may_borrow) or could_claim(
                    sharing, shares, request.ticket.offer, request.group, request.need
                ):
                    if parking.retry_at_ms:
                        yield line, parking.retry_at_ms
                    if self._changed_at > parking.seen:
                        yield (
                            line,
                            parking.at_ms
                            + min(MAX_RETRY_MS, FIRST_RETRY_MS << min(parking.refusals - 1, 20)),
                        )

    def _reservations(self) -> Iterator[tuple[Line, int]]:
        state, reserving = self._state, self.reserving_queues()
        wait_ms = state.config.gangs.reserve_after_seconds * 1000
        for line in self._lines.reservable.values():
            parking, head = line.parking, self._lines.head(line)
            if parking is None or parking.resting:
                continue
            if hold := state.sharing.holds.by_offer.get(head.ticket.offer):
                if parking.at_ms < (renew_at_ms := hold.renew_at_ms(state.config)):
                    yield line, renew_at_ms
            elif line.queue not in reserving:
                if not parking.tried_to_reserve:
                    yield line, head.reserve_at_ms
                elif self._eased_at > parking.seen:
                    yield line, max(head.reserve_at_ms, parking.at_ms + wait_ms)
