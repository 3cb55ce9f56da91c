"""Tells users what happened: pod conditions and Events. Binds go first; these may lag, but arrive."""

from collections.abc import Awaitable, Callable
from functools import partial

from berth_binder.api.cluster import KubeEvent, PodRef
from berth_binder.context import BindContext
from berth_binder.status.fair_queue import FairQueue
from berth_binder.waiting import wait_for
from berth_kube.client import ApiError
from berth_model.api import events as e
from berth_model.api.objects import Pod
from berth_model.api.reasons import Cause, Reason, Refusal
from berth_model.wording import describe
from berth_query.scope.messages import for_namespace

MAX_WRITES_AT_ONCE = 32
# Writes yield this long to binds and no longer, so that endless binds cannot starve them.
YIELD_SECONDS = 2
# For this long after a bind, reasons are paced.
BUSY_MS = 1000
_PACED_SECONDS = 0.2

# Autoscalers add nodes for `Unschedulable` alone.
_CONDITION_REASONS = {
    Reason.NO_ROOM: "Unschedulable",
    Reason.NEVER_FITS: "Unschedulable",
    Reason.RESERVED: "Unschedulable",
    Reason.LIMIT: "QueueLimit",
    Reason.BUDGET: "QueueLimit",
    Reason.BEHIND: "QueueOrder",
    Reason.BAD_QUEUE: "InvalidQueue",
    Reason.NO_GROUP: "PodGroupNotFound",
    Reason.TOO_FEW_PODS: "NotEnoughTasks",
    Reason.AWAITS_VICTIMS: "WaitingForVictims",
    Reason.INVALID: "InvalidRequest",
    Reason.UNSUPPORTED: "UnsupportedFeature",
    Reason.VOLUME: "VolumeNotReady",
    Reason.RESOURCE_CLAIM: "ResourceClaimNotReady",
    Reason.STALE_SOURCE: "SchedulerError",
    Reason.BIND_FAILED: "SchedulerError",
    Reason.ERROR: "SchedulerError",
}
_CLAIM_CAUSES = (Cause.CLAIM_NOT_READY, Cause.CLAIM_IN_USE)


def condition_reason(refusal: Refusal) -> str | None:
    # Placement can find a claim unusable before the watcher has recorded that as the pod's obstacle.
    nearest = refusal.survey.nearest if refusal.survey else None
    claim_waits = refusal.reason is Reason.NO_ROOM and nearest and nearest.cause in _CLAIM_CAUSES
    return _CONDITION_REASONS.get(Reason.VOLUME if claim_waits else refusal.reason)


class EventRecorder:
    def __init__(self, context: BindContext) -> None:
        self._context = context
        self._queued = FairQueue(context.work.to_explain)
        self._conditions = context.writer(MAX_WRITES_AT_ONCE)
        self._events = context.writer(MAX_WRITES_AT_ONCE, gives_up=True)  # Events are best effort.
        self._writes, self._is_events_turn = 0, False
        for uid in context.work.to_explain:
            self.explain(uid)

    def explain(self, uid: str) -> None:
        if pod := self._context.state.pods.get(uid):
            self._queued.add(pod.namespace, uid)
            self._context.to_post.set()

    async def run(self) -> None:
        context = self._context
        while True:
            await wait_for(context.to_post, _PACED_SECONDS if self._queued else None)
            is_idle = await wait_for(context.no_binds, YIELD_SECONDS)
            context.to_post.clear()
            while self._writes < MAX_WRITES_AT_ONCE and (write := self._next_write(is_idle)):
                self._writes += 1
                context.tasks.create_task(self._write(write))

    def _next_write(self, is_idle: bool) -> Callable[[], Awaitable[None]] | None:
        """Reasons and other Events take turns."""
        context, now_ms = self._context, self._context.leadership.now_ms()
        # While binds are running, yielding to them is pacing enough.
        is_paced = is_idle and now_ms < context.last_bind_ms + BUSY_MS
        self._is_events_turn = bool(context.kube_events) and not self._is_events_turn
        if not self._is_events_turn and (uid := self._queued.take(now_ms, is_paced)):
            return partial(self._post_reason_in_turn, uid)
        return partial(self._post_event, context.kube_events.popleft()) if context.kube_events else None

    async def _write(self, write: Callable[[], Awaitable[None]]) -> None:
        await write()
        self._writes -= 1
        if self._queued or self._context.kube_events:
            self._context.to_post.set()

    async def _post_reason_in_turn(self, uid: str) -> None:
        await self._post_reason(uid)
        self._queued.finish(uid)

    async def _post_reason(self, uid: str) -> None:
        context = self._context
        if uid not in context.work.to_explain:
            return
        pod, refusal = context.state.pods[uid], context.state.waiting[uid].refusal
        await self._conditions.send(
            f"set the condition of pod {pod.key}", partial(self._show_reason, uid), pod=uid
        )
        if condition_reason(refusal) and uid in context.state.waiting:
            about = ("Pod", pod.namespace, pod.name, uid)
            await self._post_event(KubeEvent(*about, "FailedScheduling", self._describe(pod, refusal), True))

    def _describe(self, pod: Pod, refusal: Refusal) -> str:
        state = self._context.state
        return for_namespace(state, pod.namespace, state.queues.group_of.get(pod.uid), describe(refusal))

    async def _show_reason(self, uid: str) -> None:
        context = self._context
        if uid not in context.work.to_explain:
            return
        pod, (position, refusal) = context.state.pods[uid], context.state.waiting[uid]
        # The API server itself keeps the condition of a gated pod.
        if reason := condition_reason(refusal):
            await self._set_condition(pod, reason, self._describe(pod, refusal))
        context.report(e.ReasonPosted(uid, position), routine=True)

    async def _set_condition(self, pod: Pod, reason: str, message: str) -> None:
        """Under a version, or it could land after the bind and call a bound pod unscheduled."""
        cluster, versions = self._context.cluster, self._context.versions
        reference, version = PodRef(pod.namespace, pod.name, pod.uid), versions.of(pod)
        while True:
            try:
                now_ms = self._context.leadership.now_ms()
                return versions.note(
                    await cluster.set_unscheduled(reference, version, reason, message, now_ms)
                )
            except ApiError as error:
                if error.status != 409:
                    raise
                live = await cluster.read_pod(reference)
                if live is None or live.spec.node_name:
                    return None
                if live.metadata.resource_version == version:
                    raise
                version = live.metadata.resource_version

    async def _post_event(self, kube_event: KubeEvent) -> None:
        post = partial(self._context.cluster.post_event, kube_event, self._context.leadership.now_ms())
        name = f"{kube_event.namespace}/{kube_event.name}".removeprefix("/")
        uid = kube_event.uid if kube_event.kind == "Pod" else ""
        await self._events.send(f"post Events about {kube_event.kind} {name}", post, pod=uid, key=kube_event)
