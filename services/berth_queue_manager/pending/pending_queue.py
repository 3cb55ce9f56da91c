"""Keeps each pending pod either queued, in a request of some class, or out of the queue with a reason.

This is kube-scheduler's PreEnqueue: no offer could help a pod that is gated, short of its gang, or whose
group awaits a promise. For such a group, the promise is queued.
"""

from collections.abc import Iterator, Sequence

from berth_model.api import events as e
from berth_model.api.batch import Record
from berth_model.api.objects import Pod
from berth_model.api.queues import PROMISE, PodGroup, Queue
from berth_model.api.reasons import Reason, Refusal
from berth_model.api.snapshot import PendingQueueSnapshot
from berth_model.failures import describe_failure
from berth_model.framework.layouts import layout_of
from berth_model.queues.budgets import check_budget
from berth_model.queues.elastic import lacking_resources
from berth_model.queues.promises import awaits_promise, promise_of
from berth_model.queues.refusals import check_group, held, too_few_pods
from berth_model.queues.selection import pod_order, select
from berth_model.state import State, pod_of
from berth_model.state.queues.groups import Group
from berth_model.state.queues.set_aside import refusal_for
from berth_model.state.topology.topology_state import changes_topology
from berth_queue_manager.pending.backoff import Backoff, BackoffEntry
from berth_queue_manager.pending.equivalence import (
    EquivalenceClasses,
    FailedAttempt,
    Request,
)
from berth_queue_manager.pending.promises import make_promise_request
from berth_queue_manager.pending.queue_room import QueueRoom
from berth_queue_manager.pending.reasons import is_reported
from berth_queue_manager.pending.requests import make_request
from berth_queue_manager.pending.unschedulable import UnschedulableClasses

# A manifest's objects and a controller's pods arrive over a moment. These reasons wait that out.
SETTLE_MS = 1000
_OFTEN_TRANSIENT = (Reason.TOO_FEW_PODS, Reason.NO_GROUP, Reason.BAD_QUEUE, Reason.RESOURCE_CLAIM)


class PendingQueue:
    """Pods and groups are reviewed at the end of each batch, so a gang's many pods cost one review."""

    def __init__(
        self, state: State, classes: EquivalenceClasses, unschedulable: UnschedulableClasses, room: QueueRoom
    ) -> None:
        self._state, self._classes, self._unschedulable = state, classes, unschedulable
        self._room = room
        self.backoff = Backoff()
        self._arrived_at: dict[str, int] = {}  # By pod, and by PodGroup that has minResources.
        self._group_signatures: dict[str, object] = {}  # While one holds, its pods need no review.
        self._unreported: dict[str, Group] = {}  # Pods not queued, whose recorded reason is outdated.
        self._last_pod_ms: dict[str, int] = {}  # By group, when a pod of it was last observed.
        # By pod or group, why its review raised. It is yet to be set aside.
        self._failed: dict[str, str] = {}
        self._stale_groups: dict[str, None] = {}
        self._stale_pods: dict[str, None] = {}

    def after_fold(self, record: Record) -> None:
        queues, event = self._state.queues, record.event
        if offer := self.backoff.evolve(record):
            offer = offer.removesuffix(PROMISE)
            (self._stale_groups if offer in queues.groups else self._stale_pods)[offer] = None
        if pod := pod_of(event) or (event.pod if isinstance(event, e.PodWaiting) else None):
            self._stale_pods[pod] = None
        for changed in queues.changed:
            self._stale_groups[changed.key] = None
        match event:
            case e.PodObserved(pod=fact) if group := queues.group_of.get(fact.uid):
                self._arrived_at.setdefault(fact.uid, record.position)
                self._last_pod_ms[group.key] = record.header.now_ms
            case e.FactObserved(PodGroup() as spec) if spec.min_resources:
                self._arrived_at.setdefault(spec.key, record.position)
            case e.OfferRefused(key, refusal) if key + PROMISE in queues.holds.by_offer:
                self._on_promise_unused(key, refusal, record)
            case e.FactObserved(Queue()) | e.FactRemoved("Queue") | e.ConfigChanged():
                self._group_signatures.clear()
                self._stale_groups.update(dict.fromkeys(queues.groups))
            case e.OfferSetAside(offer) | e.OfferRetried(offer) if offer in self._state.pods:
                self._stale_pods[offer] = None
            case _ if changes_topology(event):
                self._stale_groups.update(
                    (key, None) for key, it in queues.groups.items() if it.uses_topology
                )
        if record.position == record.header.last:
            self._review_stale(record)

    def _on_promise_unused(self, key: str, refusal: Refusal, record: Record) -> None:
        """If the pods are refused where their stand-ins fitted, the same promise would be made again at once."""
        terms = self._state.queues.holds.by_offer[key + PROMISE].terms.promise
        if terms and terms.has_first_pods and refusal.reason is not Reason.WITHDRAWN:
            self.backoff.begin(key + PROMISE, refusal, record)

    def snapshot(self) -> PendingQueueSnapshot:
        pods, groups = self._unbound()
        return PendingQueueSnapshot(
            tuple((it, self._arrived_at.get(it, 0)) for it in (*pods, *self._with_min_resources())),
            tuple((key, self._last_pod_ms.get(key, 0)) for key in groups),
            tuple((offer, *entry) for offer, entry in self.backoff.latest.items()),
            tuple(self.backoff.hold_failed_ms.items()),
            tuple(self.backoff.rejections.items()),
        )

    def restore(self, snapshot: PendingQueueSnapshot, marker: Record) -> None:
        """Queues all that is pending anew."""
        self._arrived_at, self._last_pod_ms = dict(snapshot.arrived_at), dict(snapshot.last_pod_ms)
        self.backoff.latest = {each[0]: BackoffEntry(*each[1:]) for each in snapshot.backoff}
        self.backoff.hold_failed_ms = dict(snapshot.hold_failed_ms)
        self.backoff.rejections = dict(snapshot.rejections)
        self._stale_pods, self._stale_groups = self._unbound()
        for key in self._with_min_resources():
            self._arrived_at.setdefault(key, 0)
            self._stale_groups[key] = None
        self._review_stale(marker)

    def _with_min_resources(self) -> list[str]:
        return [key for key, spec in self._state.queues.pod_groups.items() if spec.min_resources]

    def _unbound(self) -> tuple[dict[str, None], dict[str, None]]:
        """Berth's pods that are not on a node yet or are part of a hold, and their groups."""
        group_of, held = self._state.queues.group_of, self._state.queues.holds.of_pod
        pods = [
            uid
            for uid, pod in self._state.pods.items()
            if (not pod.status.node or uid in held) and uid in group_of
        ]
        return dict.fromkeys(pods), dict.fromkeys(group_of[uid].key for uid in pods)

    def failures(self) -> Iterator[e.Event]:
        return (e.OfferSetAside(offer, why) for offer, why in self._failed.items())

    def reasons(self, now_ms: int) -> Iterator[e.PodWaiting]:
        for uid, group in self._unreported.items():
            if (refusal := self.reason_not_queued(group, group.members[uid])) and now_ms >= self._due_ms(
                group, refusal
            ):
                yield e.PodWaiting(uid, refusal)

    def next_reason_ms(self, now_ms: int) -> int | None:
        due = (self._last_pod_ms.get(group.key, 0) + SETTLE_MS for group in self._unreported.values())
        return min((at_ms for at_ms in due if at_ms > now_ms), default=None)

    def reason_not_queued(self, group: Group, pod: Pod) -> Refusal | None:
        state = self._state
        if hold := state.queues.holds.of_pod.get(pod.uid):
            return self._room.reason(hold.offer, pod.uid, held(hold))
        if refusal := self._check_pod(group, pod):
            return refusal
        if awaits_promise(state, group):
            if (hold := promise_of(state, group)) and hold.terms.is_reservation:
                return self._room.reason(hold.offer, pod.uid, held(hold))
            return state.queues.set_aside.refusal(group.key + PROMISE)
        if self._classes.of(pod.uid):
            return None
        if hold := state.queues.holds.by_offer.get(group.key):
            return self._room.reason(group.key, pod.uid, held(hold))
        if self._classes.of(group.key):
            return None
        entry = self.backoff.latest.get(group.key)
        return entry.refusal if entry and not group.placed else too_few_pods(group)

    def review_reason(self, group: Group, pod: Pod) -> None:
        if (refusal := self.reason_not_queued(group, pod)) and not is_reported(self._state, pod.uid, refusal):
            self._unreported[pod.uid] = group
        else:
            self._unreported.pop(pod.uid, None)

    def _check_pod(self, group: Group, pod: Pod) -> Refusal | None:
        return pod.obstacle or self._state.queues.set_aside.refusal(pod.uid) or self._check_group(group)

    def _check_group(self, group: Group) -> Refusal | None:
        if group.key in self._failed:
            return refusal_for(self._failed[group.key])
        state = self._state
        return (
            check_group(state.queues, group) or layout_of(state, group).refusal or check_budget(state, group)
        )

    def _due_ms(self, group: Group, refusal: Refusal) -> int:
        if refusal.reason is Reason.ERROR:
            return 0
        is_transient = refusal.reason in _OFTEN_TRANSIENT or refusal == layout_of(self._state, group).refusal
        return self._last_pod_ms.get(group.key, 0) + SETTLE_MS if is_transient else 0

    def _review_stale(self, record: Record) -> None:
        queues, pods = self._state.queues, self._stale_pods
        for key in self._stale_groups:
            group = queues.groups.get(key)
            self._failed.pop(key, None)
            if key in self._arrived_at:
                try:
                    self._review_promise(key, record)
                except Exception as error:
                    self._classes.leave(key + PROMISE)
                    self._fail(key, error)
            self._room.note_group(key)
            if group and (
                (group.settings.has_no_minimum and len(group.members) == 1) or key in queues.set_aside
            ):
                # The reviews of its pods cover all that its own would.
                self._classes.leave(key)
                self._group_signatures.pop(key, None)
                pods.update(dict.fromkeys(group.members))
            elif group:
                try:
                    pods.update(dict.fromkeys(self._review_group(group, record)))
                except Exception as error:
                    self._fail(key, error)
                    pods.update(dict.fromkeys(group.members))
            else:
                self._classes.leave(key)
                self.backoff.forget(key)
                for table in (self._group_signatures, self._last_pod_ms):
                    table.pop(key, None)
        for uid in pods:
            self._failed.pop(uid, None)
            try:
                self._review_pod(uid, record)
            except Exception as error:
                if uid not in self._state.pods or uid in queues.set_aside:
                    raise  # Setting it aside would not help.
                self._fail(uid, error)
        self._stale_groups, self._stale_pods = {}, {}

    def _fail(self, offer: str, error: Exception) -> None:
        self._failed[offer] = describe_failure("queue it", offer, error)
        self._group_signatures.pop(offer, None)
        self._classes.leave(offer)

    def _review_promise(self, key: str, record: Record) -> None:
        state, group, offer = self._state, self._state.queues.groups.get(key), key + PROMISE
        if (
            group
            and awaits_promise(state, group)
            and not (self._check_group(group) or offer in state.queues.set_aside)
        ):
            self._enqueue(make_promise_request(state, self.backoff, group, self._arrived_at[key]), record)
            return
        self._classes.leave(offer)
        if not (group and group.spec and group.spec.min_resources):
            del self._arrived_at[key]
        if key not in self._arrived_at or (group and group.placed):
            self.backoff.forget(offer)

    def _review_group(self, group: Group, record: Record) -> Sequence[str]:
        """Queues its gang request, if it has one. Returns the pods that need a review of their own."""
        queues = self._state.queues
        refusal, hold = self._check_group(group), queues.holds.by_offer.get(group.key)
        is_awaiting, promise = awaits_promise(self._state, group), promise_of(self._state, group)
        is_open = not (refusal or is_awaiting)
        chosen: list[Pod] = []
        is_short = bool(group.placed_count.shortfall())
        if is_open and not group.settings.has_no_minimum and (is_short or group.settings.minimum.subgroups):
            unplaced = [*group.pending, *(hold.pods if hold else ())]
            if hold or group.has_enough_pods:
                waiting = sorted(
                    (group.members[uid] for uid in unplaced if uid in group.members), key=pod_order
                )
                chosen = select(group.placed_count, waiting)
        if chosen:
            taken = {pod.uid for pod in chosen}
            spare = [
                pod
                for pod in waiting
                if pod.uid not in taken and (is_short or not _is_offered_alone(group, pod))
            ]
            self._join(group.key, group, chosen, spare, record)
        else:
            self._classes.leave(group.key)
        subgroups = sorted(
            each for each in group.placed_count.subgroups if group.placed_count.is_complete(each)
        )
        group_signature = (
            group.settings,
            layout_of(self._state, group).signature(self._state, group),
            refusal,
            is_awaiting and (True, queues.set_aside.refusal(group.key + PROMISE)),
            promise and promise.terms.promise,
            promise and promise.terms.is_reservation,
            is_short,
            lacking_resources(self._state, group),
            subgroups,
            hold and hold.terms,
            self._state.faults.signature(group.key),
            bool(chosen),
        )
        if group_signature == self._group_signatures.get(group.key):
            return ()
        self._group_signatures[group.key] = group_signature
        return list(group.members)

    def _review_pod(self, uid: str, record: Record) -> None:
        state = self._state
        pod, group = state.pods.get(uid), state.queues.group_of.get(uid)
        self._unreported.pop(uid, None)
        if pod is None:
            self._arrived_at.pop(uid, None)
        if pod is None or not pod.wants_node:
            self.backoff.forget(uid)
        if pod is None or group is None or not state.is_unplaced(pod):
            self._classes.leave(uid)
            return
        hold = state.queues.holds.of_pod.get(uid)
        is_open = not self._check_pod(group, pod)
        if is_open and _is_offered_alone(group, pod) and (hold is None or hold.offer == uid):
            self._join(uid, group, [pod], (), record)
        else:
            self._classes.leave(uid)
        self.review_reason(group, pod)

    def _join(
        self, offer: str, group: Group, chosen: Sequence[Pod], spare: Sequence[Pod], record: Record
    ) -> None:
        arrived_at = min(self._arrived_at.get(pod.uid, 0) for pod in chosen)
        self._enqueue(
            make_request(self._state, self.backoff, offer, group, chosen, spare, arrived_at), record
        )

    def _enqueue(self, request: Request, record: Record) -> None:
        offer = request.offer
        former = self._classes.of(offer)
        eq_class = self._classes.join(request, record.position)
        if self.backoff.latest and eq_class is not former and (entry := self.backoff.of(offer)):
            eq_class.unschedulable = FailedAttempt(
                entry.refusal, 0, record.header.now_ms, entry.until_ms, is_backoff=True
            )
        self._unschedulable.on_join(eq_class, request, eq_class is not former, record.header.now_ms)


def _is_offered_alone(group: Group, pod: Pod) -> bool:
    minimum, placed = group.settings.minimum, group.placed_count
    if group.settings.has_no_minimum:
        return True
    subgroup = minimum.subgroup_of(pod)
    return not placed.shortfall() and (subgroup is None or placed.is_complete(subgroup))
