"""Which unschedulable classes have seen room freed that one of their pods fits."""

from berth_model.api.objects import Pod, Seat
from berth_model.api.quantity import is_accelerator
from berth_model.api.queues import PROMISE
from berth_model.api.reasons import Reason, Refusal
from berth_model.framework.filtering import PLAN, run_filters
from berth_model.framework.layouts import layout_of
from berth_model.ledger import Account
from berth_model.queues.limits import check_limits
from berth_model.queues.promises import promise_of
from berth_model.queues.refusals import check_size
from berth_model.state import State
from berth_model.state.queues.holds import Hold
from berth_queue_manager.pending.equivalence import EquivalenceClass, FailedAttempt, Request
from berth_queue_manager.pending.set_aside import deciding
from berth_queue_manager.requeue.changes import ClusterChanges
from berth_queue_manager.requeue.hint_index import ByTenant, HintIndex
from berth_queue_manager.requeue.hints import (
    HintContext,
    QueueingHint,
    QuotaHeadroom,
    label_of,
    resource_hint,
)


def is_over_a_limit(refusal: Refusal) -> bool:
    return refusal.reason in (Reason.LIMIT, Reason.NEVER_FITS) and refusal.limit is not None


def needs_more_than_a_node(state: State, request: Request) -> bool:
    return bool(layout_of(state, request.group).constrains_nodes or _has_placeholders(state, request))


def _has_placeholders(state: State, request: Request) -> bool:
    return bool(state.faults.hold(request.group.key) or promise_of(state, request.group))


def _samples_to_watch(request: Request, refusal: Refusal) -> list[Pod]:
    """A promise's samples include a lone CPU, which fits wherever a pod ends. That is no help if it lacks devices."""
    miss = refusal.survey.nearest if refusal.survey else None
    if request.offer.endswith(PROMISE) and miss and (miss.device or is_accelerator(miss.resource)):
        return [
            pod for pod in request.samples if any(map(is_accelerator, pod.shape.resources))
        ] or request.samples
    return request.samples


def _own_hold_may_hide_room(state: State, request: Request, account: Account) -> bool:
    """The hold is charged here, or its pods attract or repel each other."""
    held = state.queues.holds.by_offer[request.offer].seat_of
    return any(uid in held for uid in account.allocations) or any(it.shape.peers for it in request.samples)


def _fits_any(state: State, pods: list[Pod], account: Account) -> bool:
    for pod in pods:
        if account.has_free(pod.shape.resources) and isinstance(run_filters(PLAN, state, pod, account), Seat):
            return True
    return False


def _fits_without(state: State, hold: Hold, pods: list[Pod], account: Account) -> bool:
    """Its own reservation may be charged on the node for other devices than those that have come free."""
    with state.ledger.trial():
        for uid in [it for it in account.allocations if it in hold.seat_of]:
            state.ledger.remove(uid)
        return _fits_any(state, pods, account)


class RoomWatch:
    """A cache. A pod that does not fit a node will not until room is freed there, or a queue changes."""

    def __init__(self, state: State, changes: ClusterChanges) -> None:
        self._state, self._changes = state, changes
        self._hints = HintIndex()
        self._watched: dict[EquivalenceClass, tuple[Request, FailedAttempt]] = {}
        self._checked_through: dict[EquivalenceClass, int] = {}
        self._swept_at = 0  # No room freed up to this position can help a waiting class.

    @property
    def to_check(self) -> ByTenant:
        return self._hints.to_check

    def add(self, eq_class: EquivalenceClass, request: Request, attempt: FailedAttempt) -> None:
        self._watched[eq_class] = request, attempt
        self._hints.recheck(eq_class)

    def discard(self, eq_class: EquivalenceClass) -> None:
        self.recheck(eq_class)
        self._hints.discard(eq_class)
        self._watched.pop(eq_class, None)
        if not eq_class.by_group:
            self._checked_through.pop(eq_class, None)

    def assign_hints(self, context: HintContext) -> None:
        """Makes the classes to check wait, all at once, where no freed node meets their hints.

        After a snapshot or a change of rules, each would otherwise try every node freed since its refusal.
        """
        classes = [
            eq_class
            for classes in self.to_check.values()
            for eq_class in classes
            if self._needs_only_a_node(eq_class)
        ]
        since = min(map(self._missed_through, classes), default=self._changes.freed_at)
        if not (freed := list(self._changes.accounts_with_room_after(since))):
            return
        newest = {label: it for it in reversed(freed) for label in it.node.labels.items()}
        trial, hints = HintIndex(), {}
        for eq_class in classes:
            shape = self._watched[eq_class][0].samples[0].shape
            label = label_of(shape.rules)
            with deciding(eq_class):
                hints[eq_class] = resource_hint(shape, (label and newest.get(label)) or freed[0])
            trial.wait_for(eq_class, *hints[eq_class])
        for eq_class in hints.keys() - trial.met(context._replace(freed=freed), newest):
            self._wait_for(eq_class, *hints[eq_class])

    def candidates(self, context: HintContext) -> list[EquivalenceClass]:
        """The waiting classes whose hints are met. They stay filed, so those that are not checked cost no more."""
        freed_at = self._changes.freed_at
        if freed_at <= self._swept_at:
            return []
        freed = list(self._changes.accounts_with_room_after(self._swept_at))
        labels = {label for account in freed for label in account.node.labels.items()}
        met = self._hints.met(context._replace(freed=freed), labels)
        return [eq_class for eq_class in met if self._checked_through[eq_class] < freed_at]

    def recheck(self, eq_class: EquivalenceClass) -> None:
        if self._hints.is_waiting(eq_class):
            self._checked_through[eq_class] = max(self._checked_through[eq_class], self._swept_at)
            self._hints.recheck(eq_class)

    def end_sweep(self) -> None:
        """Later calls of `candidates` consider only the room that is freed from here on."""
        self._swept_at = self._state.position

    def has_room(self, eq_class: EquivalenceClass) -> bool:
        """If not, it waits for a hint."""
        self.recheck(eq_class)
        with deciding(eq_class):
            hint = self._hint_for(eq_class, *self._watched[eq_class])
        if hint:
            self._wait_for(eq_class, *hint)
        return not hint

    def _wait_for(self, eq_class: EquivalenceClass, hint: QueueingHint, amount: int) -> None:
        self._hints.wait_for(eq_class, hint, amount)
        self._checked_through[eq_class] = self._state.position

    def _missed_through(self, eq_class: EquivalenceClass) -> int:
        return max(self._watched[eq_class][1].seen, self._checked_through.get(eq_class, 0))

    def _needs_only_a_node(self, eq_class: EquivalenceClass) -> bool:
        request, attempt = self._watched[eq_class]
        return len(request.samples) == 1 and not (
            is_over_a_limit(attempt.refusal)
            or needs_more_than_a_node(self._state, request)
            or request.offer in self._state.queues.holds.by_offer
        )

    def _hint_for(
        self, eq_class: EquivalenceClass, request: Request, attempt: FailedAttempt
    ) -> tuple[QueueingHint, int] | None:
        """What it waits for, unless it has room."""
        state, changes = self._state, self._changes
        # A job that leaves a switch can help, though its node has no room for this one. And a job's own
        # hold keeps it from fitting anywhere that it is meant to.
        if changes.freed_at > attempt.seen and (
            layout_of(state, request.group).has_conflicts or _has_placeholders(state, request)
        ):
            return None
        since = self._missed_through(eq_class)
        hint = QueueingHint(), 0
        if is_over_a_limit(attempt.refusal):
            if limit := check_limits(state.queues, eq_class.queue, eq_class.namespace, request.need):
                hint = QuotaHeadroom(eq_class.queue, eq_class.namespace, limit.resource), limit.wanted
            elif changes.freed_at > since and not check_size(state.queues, request.group, request.need):
                return None
        else:
            missed, samples = None, _samples_to_watch(request, attempt.refusal)
            hold = state.queues.holds.by_offer.get(request.offer)
            for missed in changes.accounts_with_room_after(since):
                if request.awaits_victims and _own_hold_may_hide_room(state, request, missed):
                    return None
                if _fits_without(state, hold, samples, missed) if hold else _fits_any(state, samples, missed):
                    return None
            if missed and len(request.samples) == 1 and not hold:
                hint = resource_hint(request.samples[0].shape, missed)
        return (QueueingHint(), 0) if needs_more_than_a_node(state, request) else hint
