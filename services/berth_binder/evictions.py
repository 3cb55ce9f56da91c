"""Carries out ordered evictions through the Eviction API, so that the API server enforces disruption budgets."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from berth_binder.cluster import Notice, PodRef
from berth_binder.desk import Desk
from berth_binder.patience import is_passing, pause, persist
from berth_kube.client import ApiError
from berth_model import events as e
from berth_model.sharing.holds import Hold
from berth_model.sharing.wording import describe_eviction
from berth_model.text import printable

MAX_EVICTIONS_AT_ONCE = 16

_REASONS = {
    e.Rule.PRIORITY: "Preempted",
    e.Rule.RECLAIM: "Reclaimed",
    e.Rule.LOAN: "Reclaimed",
    e.Rule.UNDO: "GangUndone",
}


class Evictions:
    def __init__(self, desk: Desk, tasks: asyncio.TaskGroup) -> None:
        self._desk, self._tasks, self._sharing = desk, tasks, desk.state.sharing
        self._slots = asyncio.Semaphore(MAX_EVICTIONS_AT_ONCE)
        self._begun: set[tuple[str, str]] = set()  # By offer, the gangs that have lost a pod.
        self.follow(self._sharing.holds.evictions.values())

    def follow(self, events: Iterable[e.Event]) -> None:
        plans: dict[str, list[e.EvictionOrdered]] = {}
        for event in events:
            if isinstance(event, e.EvictionOrdered) and event.rule is not e.Rule.FAULT:
                plans.setdefault(event.offer, []).append(event)
        for orders in plans.values():
            self._tasks.create_task(self._carry_out(orders))

    async def _carry_out(self, orders: list[e.EvictionOrdered]) -> None:
        await self._desk.synced.wait()
        hold = self._sharing.holds.by_offer.get(orders[0].offer)
        if hold is None or hold.broken or await self._rehearse(hold, orders):
            await asyncio.gather(*map(self._evict, orders))
            self._begun -= {(order.offer, order.group) for order in orders}

    async def _rehearse(self, hold: Hold, orders: list[e.EvictionOrdered]) -> bool:
        """If the claimant or one victim is refused the others would go for nothing, so all are dry runs first."""
        desk, pods = self._desk, self._desk.state.pods
        claimants = [(pods[seat.pod], seat.node) for seat in hold.seats if seat.pod in pods]
        tries = [
            partial(desk.cluster.try_binding, PodRef(pod.namespace, pod.name, pod.uid), node)
            for pod, node in claimants
        ]
        answers = await asyncio.gather(
            *(self._request(f"try a binding of {hold.group}", each) for each in tries)
        )
        if why := next(filter(None, answers), ""):
            desk.report(e.ClaimRefused(hold.offer, why))
        if why or None in answers:
            return False
        refusals = await asyncio.gather(*(self._ask(order, dry_run=True) for order in orders))
        for order, refusal in zip(orders, refusals, strict=True):
            if refusal:
                desk.report(e.EvictionRefused(order.pod, refusal))
                return False
        return True

    async def _evict(self, order: e.EvictionOrdered) -> None:
        desk = self._desk
        unbound = desk.agenda.to_bind.get(order.pod) if order.rule is e.Rule.UNDO else None
        if unbound and not isinstance(await desk.void(unbound, order.why, refused=False), e.PodBound):
            return
        group, failures = self._sharing.group_of.get(order.pod), 0
        while (why := await self._ask(order, dry_run=False)) is not None:
            if not why:
                if group and group.terms.minimum.is_gang and order.group:
                    self._begun.add((order.offer, order.group))
                desk.report(e.PodEvicted(order.pod))
                desk.notify(
                    Notice("Pod", *_reference(order), _REASONS[order.rule], describe_eviction(order), True)
                )
                return
            # The rest of a gang goes however long it takes, since it is useless without its mates.
            if not (group and group.terms.minimum.is_gang):
                desk.report(e.EvictionRefused(order.pod, why))
                return
            await pause(failures)
            failures += 1

    async def _ask(self, order: e.EvictionOrdered, dry_run: bool) -> str | None:
        evict = partial(self._desk.cluster.evict, _reference(order), dry_run)
        return await self._request(f"evict pod {order.victim}", evict, lambda: self._is_due(order))

    async def _request(
        self, what: str, call: Callable[[], Awaitable[None]], is_due: Callable[[], bool] = lambda: True
    ) -> str | None:
        """Why the API server refuses; empty if it agrees; None if the request has become moot."""

        async def attempt() -> str | None:
            try:
                async with self._slots:
                    await self._desk.may_evict.wait()
                    if not is_due():
                        return None
                    await call()
                    return ""
            except ApiError as error:
                # A pod under two budgets, or a webhook that is down, is a 500 for ever.
                if is_passing(error) and error.status != 500 and "DisruptionBudget" not in error.causes:
                    raise
                return None if error.status in (404, 409) else printable(str(error), 500)

        return await persist(what, attempt)

    def _is_due(self, order: e.EvictionOrdered) -> bool:
        pod = self._desk.state.pods.get(order.pod)
        if pod is None or pod.status.deleting or pod.status.finished:
            return False
        # A cancellation can cross the first eviction of a gang, whose rest must go all the same.
        return (
            self._sharing.holds.evictions.get(order.pod) is order or (order.offer, order.group) in self._begun
        )


def _reference(order: e.EvictionOrdered) -> PodRef:
    namespace, name = order.victim.split("/")
    return PodRef(namespace, name, order.pod)
