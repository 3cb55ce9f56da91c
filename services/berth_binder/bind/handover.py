"""One node's device handovers. Its plugin is not told which pod it serves, so they go one at a time."""

import asyncio
from functools import partial

from berth_binder.api.cluster import KubeEvent, PodRef
from berth_binder.bind import locks, stray_entries
from berth_binder.context import BindContext
from berth_binder.waiting import wait_for
from berth_kube.client import ApiError
from berth_model.api import events as e
from berth_model.api.objects import Allocation, Phase
from berth_model.api.snapshot import NodeBackoff
from berth_model.devices.family import NodeLock, handover_of
from berth_model.text import printable

# The log shows when a lock's pod is bound or admitted, but not that another scheduler freed its lock unused.
_LOCK_POLL_SECONDS = 0.5


class NodeHandovers:
    def __init__(self, context: BindContext, node: str) -> None:
        self._context, self._node = context, node
        self.news = asyncio.Event()
        self._tried: dict[str, Allocation] = {}  # Ended here, though the log may not show it yet.
        self._first: str | None = None
        self._blocked: tuple[str, int] | None = None  # What blocks the node, and since when.
        account = context.state.ledger.nodes.get(node)
        self._stalled = account.stall if account else ""  # The reason; empty if it is not stalled.

    async def run(self) -> None:
        """Returns when the node has nothing to bind and nothing to wait for."""
        while True:
            self.news.clear()
            queue = self._queue()
            awaited = self._context.work.awaited(self._node)
            backoff = self._context.work.admissions.backoffs.get(self._node)
            if self._node not in self._context.state.ledger.nodes:
                self._stalled = ""
                if not queue:
                    return
                await self._void(queue, f"node {self._node} is gone")
            elif awaited:
                await self._await_admission(awaited[0])
            elif backoff and backoff.until_ms > self._context.leadership.now_ms():
                await self._back_off(backoff)
            elif queue and not self._stalled:
                await self._hand_over(next((each for each in queue if each.pod == self._first), queue[0]))
            elif self._stalled:
                self.forget_stall()
                self._context.report(e.NodeResumed(self._node))
            elif self._tried:
                await self.news.wait()
            else:
                return

    def forget_stall(self) -> None:
        """Also called when the node is removed, since it may be back before `run` notices."""
        self._stalled, self._blocked = "", None

    def _queue(self) -> list[Allocation]:
        self._tried = {uid: each for uid, each in self._tried.items() if self._context.is_due(each)}
        return [each for each in self._context.work.handovers(self._node) if each.pod not in self._tried]

    async def _hand_over(self, allocation: Allocation) -> None:
        context = self._context
        if not context.synced.is_set():
            await context.synced.wait()
            return  # The sync may have shown another pod that is awaited, or a rejection.
        if not context.may_bind.is_set():
            self._blocked = None  # A pause does not count towards the timeout.
            await context.may_bind.wait()
            return
        pod = context.state.pods.get(allocation.pod)
        if pod is None or pod.shape.devices is None:
            await self._void([allocation], "the pod no longer asks for devices")
            return
        family, node = (
            context.state.families[pod.shape.devices.family],
            context.state.ledger.nodes[self._node].node,
        )
        handover = handover_of(family, pod, allocation, node, context.leadership.now_ms())
        if pod.status.node:
            # A former binder got this far. Only the report may be missing.
            self._tried[allocation.pod] = allocation
            await context.bind(allocation, handover)
            return
        if handover.alone and (starting := self._still_starting()):
            await self._await_start(allocation, starting)
            return
        if why := await self._withdraw_stray_entries():
            await self._void([allocation], why, refused=True)
            return
        if (node_lock := family.lock) is None:
            self._tried[allocation.pod], self._blocked = allocation, None
            if isinstance(await context.bind(allocation, handover), e.PodBound):
                await self._await_bind_and_admission(allocation)
            return
        async with context.lock_slots:
            lock = await context.retries.ask(
                f"lock node {self._node}",
                lambda: locks.take(
                    context.cluster, context.state, node_lock, allocation, context.leadership.now_ms()
                ),
                node=self._node,
            )
        if isinstance(lock, locks.Busy):
            await self._await_lock(lock)
            return
        self._tried[allocation.pod], self._blocked = allocation, None
        if isinstance(lock, ApiError):
            why = f"node {self._node} cannot be locked: {printable(str(lock), 400)}"
            await self._void([allocation], why, refused=True)
            return
        if isinstance(await context.bind(allocation, handover), e.PodBound):
            await self._await_bind_and_admission(allocation)
            if self._was_served(allocation.pod):
                return  # The plugin frees the lock.
        await self._free(node_lock, lock)

    async def _withdraw_stray_entries(self) -> str:
        """Returns why an entry could not be withdrawn, or an empty string."""
        context = self._context
        strays = context.work.admissions.stray_entries.on.get(self._node, ())
        for pod in [context.state.pods[uid] for uid in strays]:
            what = f"withdraw the stray device entry of pod {pod.key}"
            withdraw = partial(
                stray_entries.withdraw, context.cluster, context.state.registry, pod, self._node
            )
            async with context.lock_slots:
                refusal = await context.retries.ask(what, withdraw, pod=pod.uid)
            if refusal:
                return f"cannot {what}, which node {self._node} would serve: {printable(str(refusal), 400)}"
        return ""

    def _still_starting(self) -> str | None:
        """A pod here that has its devices and is still Pending, as while it pulls an image."""
        state = self._context.state
        account = state.ledger.account(self._node)
        pods = (state.pods.get(uid) for uid in (account.allocations if account else ()))
        return min(
            (pod.key for pod in pods if pod and pod.status.grants and pod.status.phase is Phase.PENDING),
            default=None,
        )

    async def _await_start(self, allocation: Allocation, starting: str) -> None:
        if (seconds := self._seconds_left_to_begin(allocation.pod)) > 0:
            await wait_for(self.news, seconds)
        else:
            self._blocked = None
            why = f"the device plugin of node {self._node} could mistake it for {starting}, which is Pending"
            await self._void([allocation], why, refused=True)

    async def _await_bind_and_admission(self, allocation: Allocation) -> None:
        """Until the log shows the pod bound, and then admitted, rejected or gone."""
        while self._context.is_due(allocation) or allocation.pod in self._context.work.awaited(self._node):
            if self._node not in self._context.state.ledger.nodes:
                return
            await self._await_admission(allocation.pod)

    def _was_served(self, uid: str) -> bool:
        pod = self._context.state.pods.get(uid)
        return pod is not None and not pod.status.finished

    async def _free(self, node_lock: NodeLock, lock: locks.Held) -> None:
        """If that is refused, the next pod replaces the lock."""
        free = partial(locks.free, self._context.cluster, node_lock, self._node, lock)
        async with self._context.lock_slots:
            await self._context.retries.ask(f"unlock node {self._node}", free, node=self._node)

    async def _back_off(self, backoff: NodeBackoff) -> None:
        """Returns at the next event for the node, or when the backoff is over."""
        if backoff.why not in ("", self._stalled):
            self._stall(backoff.why, "Check the device plugin.", backoff.until_ms)
        if self._stalled and (queue := self._queue()):
            await self._void(queue, f"the device plugin of node {self._node} is stalled")
        else:
            await wait_for(self.news, (backoff.until_ms - self._context.leadership.now_ms()) / 1000)

    async def _await_admission(self, uid: str) -> None:
        """Returns at the next event for the node, or when the wait has become a stall."""
        if self._stalled and (queue := self._queue()):
            await self._void(queue, f"the device plugin of node {self._node} is stalled")
            return
        await wait_for(self.news, None if self._stalled else self._seconds_left(uid))
        self.news.clear()
        if not self._stalled and self._seconds_left(uid) <= 0:
            if name := await self._confirm_awaited(uid):
                advice = "Check the kubelet and the device plugin, or delete that pod."
                self._stall(f"pod {name} has not been given its devices", advice)
            else:
                self._blocked = None  # The kubelet has answered, and the watcher is behind.

    async def _confirm_awaited(self, uid: str) -> str | None:
        context = self._context
        pod = context.state.pods.get(uid)
        if pod is None:
            return None
        live = await context.retries.until_success(
            f"read pod {pod.key}", lambda: context.cluster.read_pod(PodRef(pod.namespace, pod.name, uid))
        )
        return pod.key if live and live.awaits_admission_on(self._node) else None

    async def _await_lock(self, busy: locks.Busy) -> None:
        if busy.first and busy.first != self._first:
            self._first = busy.first
        elif self._seconds_left_to_begin("the lock") > 0:
            await wait_for(self.news, _LOCK_POLL_SECONDS)
        else:
            self._blocked = None
            await self._void(self._queue(), f"node {self._node} cannot be locked: {busy.why}", refused=True)

    def _seconds_left(self, blocker: str) -> float:
        """Of the handover timeout, which starts again for each new blocker."""
        now_ms = self._context.leadership.now_ms()
        if self._blocked is None or self._blocked[0] != blocker:
            self._blocked = (blocker, now_ms)
        return self._context.state.config.handover_timeout_seconds - (now_ms - self._blocked[1]) / 1000

    def _seconds_left_to_begin(self, blocker: str) -> float:
        """A pause may come and go within one wait, and the timeout starts again after that too."""
        if self._blocked:
            self._blocked = (self._blocked[0], max(self._blocked[1], self._context.state.pauses.since_ms))
        return self._seconds_left(blocker)

    def _stall(self, why: str, advice: str, until_ms: int = 0) -> None:
        self._stalled = why
        self._context.report(e.NodeStalled(self._node, why, until_ms))
        message = f"No pod gets devices here: {why}. {advice}"
        self._context.notify(
            KubeEvent("Node", "", self._node, self._node, "DevicePluginStalled", message, warning=True)
        )

    async def _void(self, allocations: list[Allocation], why: str, refused: bool = False) -> None:
        for allocation in allocations:
            self._tried[allocation.pod] = allocation
            await self._context.void(allocation, why, refused)
