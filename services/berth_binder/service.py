"""Starts a task for each piece of pending work, and appends what the tasks report."""

import asyncio
import logging

from berth_binder.api.cluster import Cluster, KubeEvent
from berth_binder.ascend.rank_tables import RankTables
from berth_binder.bind.handover import NodeHandovers
from berth_binder.bind.stray_locks import StrayLocks
from berth_binder.bind.volumes import VolumeBinding
from berth_binder.context import BindContext
from berth_binder.dra.gangs import ClaimBinding
from berth_binder.dra.withdraw import ClaimWithdrawals
from berth_binder.evict.evictions import Evictions
from berth_binder.evict.restarts import Restarts
from berth_binder.pending_work import PendingWork
from berth_binder.status.deletion_costs import DeletionCosts
from berth_binder.status.event_recorder import EventRecorder
from berth_binder.status.nominations import NominationWriter
from berth_binder.status.queue_gates import QueueGates
from berth_binder.status.statuses import Statuses
from berth_binder.waiting import wait_for
from berth_kube.client import Api
from berth_model.api import events as e
from berth_model.api.batch import BINDER, Record
from berth_model.api.facts import Claim, Volume
from berth_model.api.moves import MAINTENANCE_AT
from berth_model.api.objects import Allocation, Node
from berth_model.api.snapshot import BinderSnapshot, Snapshot
from berth_model.framework.registry import Registry
from berth_model.state import PASSING_EVENTS
from berth_model.state.node_pool import is_outside_pool
from berth_runtime.config import is_shadow_forced
from berth_runtime.leadership import ROUTINE_MS, Leadership

logger = logging.getLogger(__name__)


class _ShadowBegan(Exception):
    """Ends all the binder's tasks at once."""


class Binder:
    name = BINDER

    def __init__(self, registry: Registry, api: Api) -> None:
        self._work = PendingWork(registry)
        self.state = self._work.state
        self._cluster = Cluster(api)
        self._news: list[tuple[e.Event, set[str]]] | None = None  # Collected only while leading.

    def evolve(self, record: Record) -> None:
        nodes = self._work.evolve(record)
        if self._news is not None and (nodes or type(record.event) not in PASSING_EVENTS):
            self._news.append((record.event, nodes))

    def snapshot(self) -> BinderSnapshot:
        return self._work.snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        self._work.restore(snapshot)

    async def stand_by(self) -> None:
        pass

    async def lead(self, leadership: Leadership) -> None:
        while True:
            # Until a sync, the log may hold the configuration of an earlier run that was not in shadow mode.
            while is_shadow_forced() or self.state.config.shadow or not self.state.cluster_synced_at:
                await leadership.news()
            try:
                await self._write_until_shadow(leadership)
            except* _ShadowBegan:
                logger.info("shadow mode began, so nothing more is written to the cluster")

    async def _write_until_shadow(self, leadership: Leadership) -> None:
        self._news = []
        try:
            async with asyncio.TaskGroup() as tasks:
                context = BindContext(self._work, self._cluster, leadership, tasks)
                dispatcher = _Dispatcher(self._work, context, tasks)
                tasks.create_task(_append_reports(context))
                tasks.create_task(context.retries.report_problems(leadership.append))
                while not self.state.config.shadow:
                    news, self._news = self._news, []
                    dispatcher.follow(news)
                    await leadership.news()
                raise _ShadowBegan
        finally:
            self._news = None


async def _append_reports(context: BindContext) -> None:
    while True:
        await context.to_report.wait()
        await wait_for(context.to_report_now, ROUTINE_MS / 1000)
        context.to_report.clear()
        context.to_report_now.clear()
        reports, context.reports = context.reports, []
        await context.leadership.append(reports)


class _Dispatcher:
    def __init__(self, work: PendingWork, context: BindContext, tasks: asyncio.TaskGroup) -> None:
        self._work, self._context, self._tasks = work, context, tasks
        self._recorder = EventRecorder(context)
        self._nodes: dict[str, NodeHandovers] = {}
        self._problems_notified: dict[str, dict[str, str]] = {}
        self._assumptions_notified: set[str] = set()
        tasks.create_task(self._recorder.run())
        self._volumes, self._costs = VolumeBinding(context), DeletionCosts(context)
        self._claims, self._withdrawals = ClaimBinding(context), ClaimWithdrawals(context)
        self._evictions, self._statuses = Evictions(context, tasks), Statuses(context)
        tasks.create_task(self._statuses.write_groups())
        tasks.create_task(self._statuses.write_progress())
        tasks.create_task(self._statuses.write_queues())
        self._nominations = NominationWriter(context)
        self._queue_gates = QueueGates(context)
        tasks.create_task(self._queue_gates.run())
        self._restarts = Restarts(context, tasks)
        tasks.create_task(RankTables(context).run())
        self._stray_locks = StrayLocks(context, self._nodes)
        tasks.create_task(self._stray_locks.run())
        for allocation in context.work.to_bind.values():
            self._begin(allocation)
        for node in sorted(context.work.busy_nodes()):
            self._wake(node)
        for account in context.state.ledger.nodes.values():
            self._notify_of_problems(account.node)
        for allocation in context.state.ledger.allocations.values():
            self._notify_of_assumption(allocation)

    def follow(self, news: list[tuple[e.Event, set[str]]]) -> None:
        self._context.sync_gates()
        self._costs.follow(event for event, _ in news)
        self._nominations.follow(event for event, _ in news)
        self._evictions.follow(event for event, _ in news)
        self._restarts.follow(event for event, _ in news)
        self._statuses.follow(event for event, _ in news)
        self._queue_gates.follow(event for event, _ in news)
        self._withdrawals.follow(event for event, _ in news)
        for event, nodes in news:
            match event:
                case e.AllocationCommitted(allocation=allocation):
                    self._begin(allocation)
                case e.AllocationAdopted(allocation):
                    self._notify_of_assumption(allocation)
                case e.AllocationConfirmed(uid):
                    self._context.versions.forget(uid)
                case e.PodRemoved(uid):
                    self._context.versions.forget(uid)
                    self._assumptions_notified.discard(uid)
                case e.FactObserved(Claim() | Volume()):
                    self._volumes.wake()
                case e.PodWaiting(pod):
                    self._recorder.explain(pod)
                case e.PodObserved(pod) if pod.other_scheduler and not pod.status.node:
                    for warning in pod.warnings:
                        self._context.notify(
                            KubeEvent("Pod", pod.namespace, pod.name, pod.uid, "Misconfigured", warning, True)
                        )
                case e.NodeObserved(node):
                    self._notify_of_problems(node)
                case e.NodeRemoved(name):
                    self._problems_notified.pop(name, None)
                    if name in self._nodes:
                        self._nodes[name].forget_stall()
            for name in sorted(nodes):
                self._wake(name)

    def _begin(self, allocation: Allocation) -> None:
        if self._work.needs_preparing(allocation):
            self._tasks.create_task(self._prepare_and_bind(allocation))
        elif not allocation.grants:
            self._tasks.create_task(self._context.bind(allocation, None))

    async def _prepare_and_bind(self, allocation: Allocation) -> None:
        if not await self._claims.prepare(allocation):
            return
        if allocation.volumes and not await self._volumes.prepare(allocation):
            return
        if allocation.grants:
            self._work.note_prepared(allocation)
            self._wake(allocation.node)
        else:
            await self._context.bind(allocation, None)

    def _wake(self, node: str) -> None:
        if node not in self._nodes:
            if is_outside_pool(self._context.state.ledger, node) and not self._work.handovers(node):
                return  # Its lock is another scheduler's business.
            self._nodes[node] = NodeHandovers(self._context, node)
            self._tasks.create_task(self._serve(node))
        self._nodes[node].news.set()

    async def _serve(self, node: str) -> None:
        await self._nodes[node].run()
        del self._nodes[node]
        self._stray_locks.check_later(node)

    def _notify_of_assumption(self, allocation: Allocation) -> None:
        if allocation.assumed and allocation.pod not in self._assumptions_notified:
            self._assumptions_notified.add(allocation.pod)
            message = (
                f"Berth cannot tell which devices it uses: {allocation.doubt}. "
                f"So its request is charged to each device of node {allocation.node} until it ends."
            )
            about = ("Pod", allocation.namespace, allocation.name, allocation.pod)
            self._context.notify(KubeEvent(*about, "DevicesAssumed", message, warning=True))

    def _notify_of_problems(self, node: Node) -> None:
        told = self._problems_notified.pop(node.name, {})
        if node.problems:
            self._problems_notified[node.name] = node.problems
        for what, problem in node.problems.items():
            if told.get(what) != problem:
                lack = "takes no pods" if what == MAINTENANCE_AT else f"offers no {what}"
                message = f"This node {lack} until this is mended: {problem}"
                self._context.notify(
                    KubeEvent("Node", "", node.name, node.name, "Unreadable", message, warning=True)
                )
