"""Carries out ordered evictions through the Eviction API, so that the API server enforces disruption budgets."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from berth_binder.api.cluster import KubeEvent, PodRef
from berth_binder.api.retry import Slots
from berth_binder.context import BindContext
from berth_kube.client import ApiError
from berth_model.api import events as e
from berth_model.api.objects import Pod
from berth_model.queues.wording import describe_eviction
from berth_model.state.queues.holds import Hold
from berth_model.text import printable

MAX_EVICTIONS_AT_ONCE = 16


class Evictions:
    def __init__(self, context: BindContext, tasks: asyncio.TaskGroup) -> None:
        self._context, self._tasks, self._queues = context, tasks, context.state.queues
        self._slots = Slots(context.retries, MAX_EVICTIONS_AT_ONCE)
        self._reasons = {it.recorded_as: it.event_reason for it in context.state.registry.eviction_rules}
        self._reasons[e.Rule.UNDO] = "GangUndone"
        self._begun: set[tuple[str, str]] = set()  # By offer, the gangs that have lost a pod.
        self.follow(self._queues.holds.evictions.values())

    def follow(self, events: Iterable[e.Event]) -> None:
        plans: dict[str, list[e.EvictionOrdered]] = {}
        for event in events:
            if isinstance(event, e.EvictionOrdered) and event.rule is not e.Rule.FAULT:
                plans.setdefault(event.offer, []).append(event)
        for orders in plans.values():
            self._tasks.create_task(self._execute(orders))

    async def _execute(self, orders: list[e.EvictionOrdered]) -> None:
        await self._context.synced.wait()
        hold = self._queues.holds.by_offer.get(orders[0].offer)
        if hold is None or hold.broken or await self._dry_run(hold, orders):
            await asyncio.gather(*map(self._evict, orders))
            self._begun -= {(order.offer, order.group) for order in orders}

    async def _dry_run(self, hold: Hold, orders: list[e.EvictionOrdered]) -> bool:
        """If the preemptor or one victim is refused, the others would go in vain. So all get a dry run first."""
        context, pods = self._context, self._context.state.pods
        claimants = [(pods[seat.pod], seat.node) for seat in hold.seats if seat.pod in pods]
        answers = await asyncio.gather(*(self._try_binding(*each) for each in claimants))
        if why := next(filter(None, answers), ""):
            context.report(e.ClaimRefused(hold.offer, why))
        if why or None in answers:
            return False
        refusals = await asyncio.gather(*(self._ask(order, dry_run=True) for order in orders))
        for order, refusal in zip(orders, refusals, strict=True):
            if refusal:
                context.report(e.EvictionRefused(order.pod, refusal))
                return False
        return True

    async def _evict(self, order: e.EvictionOrdered) -> None:
        context = self._context
        unbound = context.work.to_bind.get(order.pod) if order.rule is e.Rule.UNDO else None
        if unbound and not isinstance(await context.void(unbound, order.why, refused=False), e.PodBound):
            return
        group = self._queues.group_of.get(order.pod)
        is_gang = bool(group and group.settings.minimum.is_gang)
        # The rest of a gang is evicted however long it takes, since a partial gang is useless.
        why = await self._ask(order, dry_run=False, until_success=is_gang)
        if why:
            context.report(e.EvictionRefused(order.pod, why))
        elif why is not None:
            if is_gang and order.group:
                self._begun.add((order.offer, order.group))
            context.report(e.PodEvicted(order.pod))
            reason, message = self._reasons[order.rule], describe_eviction(order)
            context.notify(KubeEvent("Pod", *_reference(order), reason, message, True), group)

    async def _try_binding(self, pod: Pod, node: str) -> str | None:
        reference = PodRef(pod.namespace, pod.name, pod.uid)
        call = partial(self._context.cluster.try_binding, reference, node)
        attempt = partial(self._attempt, call, reference, lambda: pod.uid in self._context.state.pods)
        return await self._request(f"bind pod {pod.key}", attempt, pod.uid)

    async def _ask(self, order: e.EvictionOrdered, dry_run: bool, until_success: bool = False) -> str | None:
        evict = partial(self._context.cluster.evict, _reference(order), dry_run)
        attempt = partial(self._attempt, evict, _reference(order), lambda: self._is_due(order))
        return await self._request(f"evict pod {order.victim}", attempt, order.pod, until_success)

    async def _request(
        self, what: str, attempt: Callable[[], Awaitable[bool]], uid: str, until_success: bool = False
    ) -> str | None:
        """Why the API server refuses; empty if it agrees; None if the request is obsolete."""
        retries = self._context.retries
        async with self._slots:
            answer = await (
                retries.until_success(what, attempt, pod=uid)
                if until_success
                else retries.ask(what, attempt, pod=uid)
            )
        return printable(str(answer), 500) if isinstance(answer, ApiError) else "" if answer else None

    async def _attempt(
        self, call: Callable[[], Awaitable[None]], pod: PodRef, is_due: Callable[[], bool]
    ) -> bool:
        """False if it is obsolete."""
        await self._context.may_evict.wait()
        if not is_due():
            return False
        try:
            await call()
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            # A webhook or a proxy may answer so too.
            live = await self._context.cluster.read_pod(pod)
            if live and not live.metadata.deletion_timestamp:
                raise
            return False
        return True

    def _is_due(self, order: e.EvictionOrdered) -> bool:
        pod = self._context.state.pods.get(order.pod)
        if pod is None or pod.status.deleting or pod.status.finished:
            return False
        charged = self._context.state.ledger.allocations.get(order.pod)
        if charged and not pod.status.node and self._context.state.attempt(pod) > charged.attempt:
            return False  # It waits again, and is charged only until its claims are withdrawn.
        # A cancellation can cross the first eviction of a gang, whose rest must go all the same.
        return (
            self._queues.holds.evictions.get(order.pod) is order or (order.offer, order.group) in self._begun
        )


def _reference(order: e.EvictionOrdered) -> PodRef:
    namespace, name = order.victim.split("/")
    return PodRef(namespace, name, order.pod)
