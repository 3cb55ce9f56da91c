"""A gang is decided at once and bound over time. One that cannot be bound in full is undone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from berth_model.api import events as e
from berth_model.api.batch import Record
from berth_model.api.objects import AllocationState, Phase
from berth_model.api.snapshot import GangBindingSnapshot
from berth_model.queues.staleness import after_catching_up, stale_for_restart
from berth_model.state import State, pod_of


@dataclass(slots=True)
class _GangBinding:
    """One gang's way from its commit until all its pods are bound."""

    since_ms: int
    pods: dict[str, None] = field(default_factory=dict)  # Only these are undone, not members that ran before.
    unbound: set[str] = field(default_factory=set)
    lost_a_pod: bool = False
    refusal: str = ""


class GangBindings:
    def __init__(self, state: State) -> None:
        self._state = state
        self._by_group: dict[str, _GangBinding] = {}
        self._group_of: dict[str, str] = {}
        # Gangs that are bound. Their `unbound` has the pods that a kubelet may yet reject.
        self._starting: dict[str, _GangBinding] = {}

    def after_fold(self, record: Record) -> None:
        match record.event:
            case e.AllocationCommitted(offer, allocation) if offer == allocation.group:
                binding = self._by_group.setdefault(offer, _GangBinding(record.header.now_ms))
                binding.pods[allocation.pod] = None
                binding.unbound.add(allocation.pod)
                self._group_of[allocation.pod] = offer
            case e.AllocationCommitted(allocation=allocation) if allocation.group in self._by_group:
                # An elastic pod. If the gang is undone, it would be left to run alone.
                self._by_group[allocation.group].pods[allocation.pod] = None
            case e.BindVoided(pod, why=why, refused=True) if pod in self._group_of:
                self._by_group[self._group_of[pod]].refusal = why
            case e.AllocationConfirmed(pod) if pod in self._group_of:
                self._finish_pod(pod, lost=False)
            case e.AllocationAdopted(allocation) if allocation.pod in self._group_of:
                self._finish_pod(allocation.pod, lost=False)
            case e.AllocationReleased(pod, why) if pod in self._group_of:
                self._finish_pod(pod, lost=why is not e.Release.FINISHED)
            case e.GangUndone(group) if group in self._by_group:
                for pod in self._by_group.pop(group).unbound:
                    del self._group_of[pod]
        for changed in self._state.queues.changed:
            if changed.key in self._by_group or changed.key in self._starting:
                self._review_admission(changed.key, pod_of(record.event) or "")
            if changed.key in self._by_group:
                self._end_if_over(changed.key)

    def snapshot(self) -> tuple[GangBindingSnapshot, ...]:
        return tuple(
            GangBindingSnapshot(
                key,
                it.since_ms,
                tuple(it.pods),
                tuple(sorted(it.unbound)),
                it.lost_a_pod,
                it.refusal,
                is_bound,
            )
            for is_bound, bindings in ((False, self._by_group), (True, self._starting))
            for key, it in bindings.items()
        )

    def restore(self, bindings: Iterable[GangBindingSnapshot]) -> None:
        for it in bindings:
            (self._starting if it.is_bound else self._by_group)[it.group] = _GangBinding(
                it.since_ms, dict.fromkeys(it.pods), set(it.unbound), it.lost_a_pod, it.why
            )
            self._group_of.update(dict.fromkeys(() if it.is_bound else it.unbound, it.group))

    def undo_failed(self, now_ms: int) -> Iterator[e.Event]:
        state = self._state
        overdue_since_ms = now_ms - state.config.gangs.bind_timeout_seconds * 1000
        for key, binding in self._by_group.items():
            if binding.since_ms > overdue_since_ms and not binding.refusal:
                continue
            deadline_ms = self._deadline_ms(key, now_ms)
            if deadline_ms is None or not (binding.refusal or now_ms >= deadline_ms):
                continue
            timeout = f"not all its pods were bound within {state.config.gangs.bind_timeout_seconds} s"
            why = f"a binding was refused: {binding.refusal}" if binding.refusal else timeout
            yield e.GangUndone(key, why)
            for uid in binding.pods:
                allocation = state.ledger.allocations.get(uid)
                if (
                    allocation
                    and allocation.state is not AllocationState.HELD
                    and not state.queues.is_leaving(uid)
                ):
                    yield e.EvictionOrdered(
                        uid, allocation.key, e.Rule.UNDO, why, state.queues.groups[key].title
                    )

    def next_deadline_ms(self, now_ms: int) -> int | None:
        """A later gang never has an earlier deadline, so the first that has one is enough."""
        oldest_first = sorted(self._by_group, key=lambda key: self._by_group[key].since_ms)
        deadlines = (self._deadline_ms(key, now_ms) for key in oldest_first)
        return next((it for it in deadlines if it is not None), None)

    def _deadline_ms(self, key: str, now_ms: int) -> int | None:
        state, binding, group = self._state, self._by_group[key], self._state.queues.groups.get(key)
        deadline_ms = state.pauses.deadline_ms(binding.since_ms, state.config.gangs.bind_timeout_seconds)
        if group is None or deadline_ms is None or stale_for_restart(state, group):
            return None
        deadline_ms = after_catching_up(state, deadline_ms)
        if binding.refusal or now_ms >= deadline_ms:
            # Elastic pods may have made up the minimum, or the last bindings are only now being confirmed.
            bound = (pod for pod in group.placed.values() if pod.status.node)
            if not group.count_with(bound).shortfall():
                return None
        return deadline_ms

    def _finish_pod(self, pod: str, lost: bool) -> None:
        key = self._group_of.pop(pod)
        binding = self._by_group[key]
        binding.unbound.remove(pod)
        binding.lost_a_pod |= lost
        self._end_if_over(key)

    def _end_if_over(self, key: str) -> None:
        """A lost pod may yet be replaced, until the deadline."""
        binding, group = self._by_group[key], self._state.queues.groups.get(key)
        if not binding.unbound and not (
            binding.lost_a_pod and group and group.placed and group.placed_count.shortfall()
        ):
            del self._by_group[key]
            if starting := set(filter(self._is_pending, binding.pods)):
                self._starting[key] = _GangBinding(binding.since_ms, binding.pods, starting)

    def _review_admission(self, key: str, uid: str) -> None:
        """A pod that its kubelet rejects never started, so its gang was never whole."""
        pod, starting = self._state.pods.get(uid), self._starting.get(key)
        is_rejected = bool(pod and pod.status.rejected)
        if starting and uid in starting.unbound and not self._is_pending(uid):
            starting.unbound.remove(uid)
            if is_rejected:
                self._by_group.setdefault(key, _GangBinding(starting.since_ms)).pods |= starting.pods
            if not starting.unbound:
                del self._starting[key]
        if is_rejected and key in self._by_group and uid in self._by_group[key].pods:
            self._by_group[key].lost_a_pod = True

    def _is_pending(self, uid: str) -> bool:
        return uid in self._state.pods and self._state.pods[uid].status.phase is Phase.PENDING
