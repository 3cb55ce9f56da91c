"""Admits PodGroups. Many controllers create a job's pods only then, so a group is judged by its `minResources`."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from berth_model import events as e
from berth_model.decider import earliest
from berth_model.quantity import PODS, Resources, add_to
from berth_model.reasons import Limit, Reason, Refusal
from berth_model.sharing.groups import Group
from berth_model.sharing.limits import ceiling
from berth_model.sharing.refusals import check_group, check_size, refuse_for
from berth_model.state import State
from berth_model.text import some_of


class Admission:
    def __init__(self, state: State) -> None:
        self._state, self._sharing = state, state.sharing
        self._waiting: dict[str, Group] = {}
        self._expected: dict[str, Group] = {}  # Admitted, and yet to start.
        self._holding: dict[str, dict[str, Group]] = {}  # Admitted and not over, by queue.
        self._holding_in: dict[str, str] = {}

    def evolve(self) -> None:
        """Call it after the state's own `evolve`."""
        self.review(self._sharing.changed)

    def review(self, groups: Iterable[Group]) -> None:
        for group in groups:
            key = group.key
            self._expected.pop(key, None)
            if key in self._holding_in:
                del self._holding[self._holding_in.pop(key)][key]
            if group.spec is None or group.is_admitted:
                self._waiting.pop(key, None)
            else:
                self._waiting[key] = group
            if group.spec and group.terms.explicit and group.is_admitted:
                is_active = key in self._sharing.charged
                is_over = any(pod.status.finished for pod in (group.lead,) if pod) and not group.pending
                if not (is_active or is_over or group.lapsed):
                    self._expected[key] = group
                if is_active or key in self._expected:
                    self._holding.setdefault(group.terms.queue, {})[key] = group
                    self._holding_in[key] = group.terms.queue

    def decide(self, now_ms: int) -> Iterator[e.Event]:
        yield from (
            e.AdmissionLapsed(key)
            for key, group in self._expected.items()
            if (lapses_ms := self._lapses_ms(group)) is not None and lapses_ms <= now_ms
        )
        admitted: dict[str, list[Group]] = {}
        heads: dict[str, Group] = {}  # By queue, the first that was refused.
        for group in sorted(self._waiting.values(), key=_turn):
            queue = group.terms.queue
            refusal = self._refusal(group, admitted.get(queue, []), heads.get(queue), now_ms)
            if refusal is None:
                admitted.setdefault(queue, []).append(group)
                yield e.GroupAdmitted(group.key)
                continue
            if refusal.reason is Reason.LIMIT and refusal.about != "size":
                heads.setdefault(queue, group)
            if group.not_admitted is None or group.not_admitted.kind() != refusal.kind():
                yield e.GroupWaiting(group.key, refusal)

    def next_deadline_ms(self, now_ms: int) -> int | None:
        times_ms = (
            *map(self._lapses_ms, self._expected.values()),
            *map(self._overdue_ms, self._waiting.values()),
        )
        return earliest(*(time_ms for time_ms in times_ms if time_ms and time_ms > now_ms))

    def _lapses_ms(self, group: Group) -> int | None:
        seconds = self._state.config.gangs.admission_timeout_seconds
        return self._state.pauses.deadline_ms(group.admitted_ms or 0, seconds)

    def _overdue_ms(self, group: Group) -> int:
        wait_ms = group.terms.sla_ms or self._state.config.gangs.reserve_after_seconds * 1000
        return (group.spec.created_ms if group.spec else 0) + wait_ms

    def _refusal(
        self, group: Group, admitted: list[Group], head: Group | None, now_ms: int
    ) -> Refusal | None:
        sharing, queue, need = self._sharing, group.terms.queue, _minimum(group)
        if group.key in sharing.charged:
            return None  # It ran before this log began.
        if refusal := check_group(sharing, group) or check_size(sharing, group, need):
            return refusal
        if head and sharing.tree.queues[queue].fifo:
            return Refusal(
                Reason.BEHIND,
                f"Queue {queue} is first in, first out, and {head.title} is ahead.",
                about="fifo",
            )
        others = [*self._holding.get(queue, {}).values(), *admitted] if need else []
        # Smaller groups would pass a large one for ever. Once admitted it can reserve, so one at a time is.
        if now_ms >= self._overdue_ms(group) and not head and all(each.standing for each in others):
            return None
        claimed = self._claimed(group, others) if need else {}
        for resource, wanted in need.items():
            top = ceiling(sharing, queue, resource) if resource != PODS else None
            if top and claimed.get(resource, 0) + wanted > top[2]:
                limit = Limit(top[0], top[1], resource, wanted, claimed[resource], top[2])
                refusal = refuse_for(sharing, group, limit)
                promised = some_of([each.title for each in others if _minimum(each).get(resource)])
                note = f" That counts the minResources promised to {promised}." if promised else ""
                return replace(refusal, message=f"It is not admitted yet. {refusal.message}{note}")
        return None

    def _claimed(self, group: Group, admitted: list[Group]) -> Resources:
        """What the group's queue has promised or given away for good. What could be taken back does not count."""
        sharing, terms = self._sharing, group.terms
        claimed = dict(sharing.usage.of_queue.get(terms.queue, {}))
        for other in admitted:
            add_to(claimed, sharing.used_by_group.get(other.key, {}), -1)
            if other.terms.priority >= terms.priority:
                add_to(claimed, _minimum(other))
        for priority, groups in sharing.by_priority.get(terms.queue, {}).items():
            for key, other in groups.items() if priority < terms.priority else ():
                if not other.terms.explicit:
                    add_to(claimed, sharing.used_by_group.get(key, {}), -1)
        return claimed


def _minimum(group: Group) -> Resources:
    return group.spec.min_resources if group.spec else {}


def _turn(group: Group) -> tuple[int, int, str]:
    return -group.terms.priority, group.spec.created_ms if group.spec else 0, group.key
