"""Which refused lines have seen new room that a pod of theirs fits."""

from berth_model.fit import fit, has_amounts
from berth_model.objects import Seat
from berth_model.reasons import Reason
from berth_model.sharing.limits import check_limits
from berth_model.sharing.refusals import check_size
from berth_model.state import State
from berth_queue_manager.changes import Changes
from berth_queue_manager.hurdles import Headroom, Hurdle, Scene, room_for
from berth_queue_manager.lines import Line, Parking, Request
from berth_queue_manager.sleepers import ByTenant, Sleepers


def needs_more_than_a_seat(state: State, request: Request) -> bool:
    policy = state.fabric.policy(request.group)
    return bool(policy.has_layout or policy.switch_class or state.repairs.hold(request.group.key))


class RoomWatch:
    """A cache. A pod that misses on a node goes on missing until that node has new room."""

    def __init__(self, state: State, changes: Changes) -> None:
        self._state, self._changes = state, changes
        self._sleepers = Sleepers()
        self._watched: dict[Line, tuple[Request, Parking]] = {}
        self._asleep_through: dict[Line, int] = {}
        self._swept_at = 0  # Up to here, no room is left for a line that sleeps.

    @property
    def restless(self) -> ByTenant:
        return self._sleepers.restless

    def add(self, line: Line, request: Request, parking: Parking) -> None:
        self._watched[line] = request, parking
        self._sleepers.stir(line)

    def discard(self, line: Line) -> None:
        self._sleepers.discard(line)
        self._watched.pop(line, None)
        if not line.streams:
            self._asleep_through.pop(line, None)

    def hopefuls(self, scene: Scene) -> list[Line]:
        """The sleepers whose hurdles are cleared. They sleep on, so those that nobody looks at cost nothing more."""
        eased_at = self._changes.eased_at
        if eased_at <= self._swept_at:
            return []
        opened = list(self._changes.accounts_with_room_after(self._swept_at))
        labels = {label for account in opened for label in account.node.labels.items()}
        cleared = self._sleepers.cleared(scene._replace(opened=opened), labels)
        return [line for line in cleared if self._asleep_through[line] < eased_at]

    def rouse(self, line: Line) -> None:
        if self._sleepers.is_asleep(line):
            self._asleep_through[line] = max(self._asleep_through[line], self._swept_at)
            self._sleepers.stir(line)

    def end_sweep(self) -> None:
        """Call it once every hopeful has been roused or looked at."""
        self._swept_at = self._state.position

    def has_room(self, line: Line) -> bool:
        """If not, it is put to sleep."""
        self.rouse(line)
        if obstacle := self._obstacle(line, *self._watched[line]):
            self._sleepers.put_to_sleep(line, *obstacle)
            self._asleep_through[line] = self._state.position
        return not obstacle

    def _obstacle(self, line: Line, request: Request, parking: Parking) -> tuple[Hurdle, int] | None:
        """What it waits for, unless it has room."""
        state, changes = self._state, self._changes
        # A job that leaves a switch can help, though its node has no room for this one. And a job's own
        # hold keeps it from fitting anywhere that it is meant to.
        if changes.eased_at > parking.seen and (
            state.fabric.policy(request.group).switch_class or state.repairs.hold(request.group.key)
        ):
            return None
        since = max(parking.seen, changes.rules_changed_at(request), self._asleep_through.get(line, 0))
        obstacle = Hurdle(), 0
        if parking.refusal.reason in (Reason.LIMIT, Reason.NEVER_FITS) and parking.refusal.limit:
            if limit := check_limits(state.sharing, line.queue, line.namespace, request.need):
                obstacle = Headroom(line.queue, line.namespace, limit.resource), limit.wanted
            elif changes.eased_at > since and not check_size(state.sharing, request.group, request.need):
                return None
        else:
            missed = None
            for missed in changes.accounts_with_room_after(since):
                for pod in request.samples:
                    if has_amounts(pod.shape, missed) and isinstance(fit(state, pod, missed), Seat):
                        return None
            if missed and len(request.samples) == 1:
                obstacle = room_for(request.samples[0].shape, missed)
        return (Hurdle(), 0) if needs_more_than_a_seat(state, request) else obstacle
