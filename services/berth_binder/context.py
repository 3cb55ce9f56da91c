"""What the binder's tasks share while it leads: the pending work, the API server, and the events to append."""

import asyncio
from collections import deque

from berth_binder.api.cluster import Cluster, KubeEvent
from berth_binder.api.pod_versions import PodVersions
from berth_binder.api.retry import Retrier, Slots
from berth_binder.api.writer import Writer
from berth_binder.bind.binding import BindResult, Obsolete, VoidRefused, bind, void
from berth_binder.pending_work import PendingWork
from berth_model.api import events as e
from berth_model.api.objects import VOID_MARK, Allocation
from berth_model.devices.family import Handover
from berth_model.state.queues.groups import Group
from berth_model.wording import describe_seat
from berth_query.scope.messages import for_namespace
from berth_runtime.leadership import Leadership

MAX_BINDS_AT_ONCE = 64
MAX_LOCKS_AT_ONCE = 64
# More than the slots of all sorts of requests together, so that no sort waits for another that hangs in a webhook.
MAX_CONNECTIONS = 512
# Kubernetes Events are best effort. Beyond this many unsent ones, the oldest are dropped.
MAX_KUBE_EVENTS = 100_000


class BindContext:
    def __init__(
        self, work: PendingWork, cluster: Cluster, leadership: Leadership, tasks: asyncio.TaskGroup
    ) -> None:
        self.work, self.state, self.cluster, self.leadership = work, work.state, cluster, leadership
        self.versions = PodVersions(work.state)
        self.reports: list[e.Event] = []
        self.to_report, self.to_report_now = asyncio.Event(), asyncio.Event()
        self.kube_events: deque[KubeEvent] = deque(maxlen=MAX_KUBE_EVENTS)
        self.to_post = asyncio.Event()
        self.synced = asyncio.Event()
        self.may_bind, self.may_evict = asyncio.Event(), asyncio.Event()
        self.no_binds = asyncio.Event()
        self.no_binds.set()
        self.last_bind_ms = 0
        # One group for all: a task in a nested one is cancelled a step late, and could add to this one as it ends.
        self.tasks, self.retries = tasks, Retrier(work.state)
        self._void_refused: set[tuple[str, int]] = set()  # Pods, with their attempts.
        self._binds = 0
        self._slots = Slots(self.retries, MAX_BINDS_AT_ONCE)
        self.lock_slots = Slots(self.retries, MAX_LOCKS_AT_ONCE)  # For the handovers of all nodes together.

    def sync_gates(self) -> None:
        """Opens and closes the gates at which tasks wait."""
        state = self.state
        for gate, is_open in (
            (self.synced, state.ledger_synced),
            (self.may_bind, not state.pauses.binds),
            (self.may_evict, state.ledger_synced and not state.pauses.evictions),
        ):
            if is_open:
                gate.set()
            else:
                gate.clear()

    def report(self, event: e.Event, routine: bool = False) -> None:
        """Nothing waits for a routine report, so it may be delayed and batched with others."""
        self.reports.append(event)
        self.to_report.set()
        if not routine:
            self.to_report_now.set()

    def notify(self, kube_event: KubeEvent, group: Group | None = None) -> None:
        """`group` is whom it is about, unless that is a pod which the state still has."""
        # `Scheduled`, which every bind posts, names nobody else. Nor does an Event about a queue.
        if kube_event.warning and kube_event.kind != "Queue":
            group = group or self.state.queues.group_of.get(kube_event.uid)
            message = for_namespace(self.state, kube_event.stored_in, group, kube_event.message)
            kube_event = kube_event._replace(message=message)
        self.kube_events.append(kube_event)
        self.to_post.set()

    def writer(self, at_once: int, gives_up: bool = False) -> Writer:
        return Writer(self.retries, self.tasks, at_once, gives_up)

    def is_due(self, allocation: Allocation) -> bool:
        return self.work.to_bind.get(allocation.pod) is allocation

    def is_wanted(self, allocation: Allocation) -> bool:
        """Whether anything may still be done towards this bind."""
        state, pod = self.state, self.state.pods.get(allocation.pod)
        return (
            pod is not None
            and self.is_due(allocation)
            and state.attempt(pod) <= allocation.attempt
            # Its gang was undone, and the eviction will mark it void.
            and pod.uid not in state.queues.holds.evictions
            and (pod.uid, allocation.attempt) not in self._void_refused
        )

    async def bind(self, allocation: Allocation, handover: Handover | None) -> BindResult:
        while (outcome := await self._bind_unless_paused(allocation, handover)) is None:
            self.sync_gates()
            await self.may_bind.wait()
        return outcome

    async def _bind_unless_paused(
        self, allocation: Allocation, handover: Handover | None
    ) -> BindResult | None:
        self._binds, self.last_bind_ms = self._binds + 1, self.leadership.now_ms()
        self.no_binds.clear()
        try:
            async with self._slots:
                await self.synced.wait()
                # A handover that has begun goes on, so that no node stays locked for a whole pause.
                if self.state.pauses.binds and handover is None:
                    return None
                return await self._bind(allocation, handover)
        finally:
            self._binds -= 1
            if not self._binds:
                self.no_binds.set()

    async def void(self, allocation: Allocation, why: str, refused: bool) -> BindResult:
        async with self._slots:
            return self._conclude(
                allocation, await void(self.cluster, self.retries, allocation, why, refused)
            )

    async def _bind(self, allocation: Allocation, handover: Handover | None) -> BindResult:
        if not self.is_wanted(allocation):
            return Obsolete()
        version = self.versions.of(self.state.pods[allocation.pod])
        outcome = await bind(
            self.cluster, self.retries, allocation, version, handover, self.work.pre_bind.objection
        )
        return self._conclude(allocation, outcome)

    def _conclude(self, allocation: Allocation, outcome: BindResult) -> BindResult:
        if isinstance(outcome, e.Event):
            self.report(outcome, routine=isinstance(outcome, e.PodBound) and not allocation.grants)
        elif (
            isinstance(outcome, VoidRefused)
            and (allocation.pod, allocation.attempt) not in self._void_refused
        ):
            self._void_refused.add((allocation.pod, allocation.attempt))
            self.tasks.create_task(self._keep_voiding(allocation, outcome))
        if isinstance(outcome, e.PodBound):
            about = ("Pod", allocation.namespace, allocation.name, allocation.pod)
            self.notify(
                KubeEvent(*about, "Scheduled", f"Assigned {allocation.key} to {describe_seat(allocation)}")
            )
            pod = self.state.pods.get(allocation.pod)
            for warning in pod.warnings if pod else ():
                self.notify(KubeEvent(*about, "SettingIgnored", warning, warning=True))
        return outcome

    async def _keep_voiding(self, allocation: Allocation, refusal: VoidRefused) -> None:
        """Runs in the background, so that the node's other pods go on."""
        message = (
            f"It keeps its room on node {allocation.node} until it is deleted or Berth may set its annotation "
            f"{VOID_MARK}: {refusal.answer}. It is not bound because {refusal.why}"
        )
        about = ("Pod", allocation.namespace, allocation.name, allocation.pod)
        self.notify(KubeEvent(*about, "CannotRelease", message, warning=True))
        with self.retries.backoff(f"release the room of pod {allocation.key}", pod=allocation.pod) as backoff:
            outcome: BindResult = refusal
            while isinstance(outcome, VoidRefused):
                await backoff.wait(outcome.answer)
                if not self.is_due(allocation):
                    break
                outcome = await void(self.cluster, self.retries, allocation, refusal.why, refusal.refused)
                self._conclude(allocation, outcome)
        self._void_refused.remove((allocation.pod, allocation.attempt))
