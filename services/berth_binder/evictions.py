"""Carries out ordered evictions through the Eviction API, so that the API server enforces disruption budgets."""

import asyncio
from collections.abc import Iterable

from berth_binder.cluster import Notice, PodRef
from berth_binder.desk import Desk
from berth_binder.patience import is_passing, pause, persist
from berth_kube.client import ApiError
from berth_model import events as e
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
        self.follow(self._sharing.holds.evictions.values())

    def follow(self, events: Iterable[e.Event]) -> None:
        plans: dict[str, list[e.EvictionOrdered]] = {}
        for event in events:
            if isinstance(event, e.EvictionOrdered):
                plans.setdefault(event.offer, []).append(event)
        for orders in plans.values():
            self._tasks.create_task(self._carry_out(orders))

    async def _carry_out(self, orders: list[e.EvictionOrdered]) -> None:
        await self._desk.synced.wait()
        # If one victim is refused the others would go for nothing, so ask about all before any goes.
        if (
            orders[0].offer in self._sharing.holds.by_offer
            and len(orders) > 1
            and all(map(self._is_due, orders))
        ):
            refusals = await asyncio.gather(*(self._ask(order, dry_run=True) for order in orders))
            for order, why in zip(orders, refusals, strict=True):
                if why:
                    self._desk.report(e.EvictionRefused(order.pod, why))
                    return
        await asyncio.gather(*map(self._evict, orders))

    async def _evict(self, order: e.EvictionOrdered) -> None:
        desk = self._desk
        unbound = desk.agenda.to_bind.get(order.pod) if order.rule is e.Rule.UNDO else None
        if unbound and not isinstance(await desk.void(unbound, order.why, refused=False), e.PodBound):
            return
        group, failures = self._sharing.group_of.get(order.pod), 0
        while (why := await self._ask(order, dry_run=False)) is not None:
            if not why:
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
        """Why the API server refuses; empty if it agrees; None if there is nothing to evict any more."""

        async def attempt() -> str | None:
            try:
                async with self._slots:
                    if not self._is_due(order):
                        return None
                    await self._desk.cluster.evict(_reference(order), dry_run)
                    return ""
            except ApiError as error:
                # A pod under two budgets, or a webhook that is down, is a 500 for ever.
                if is_passing(error) and error.status != 500 and "DisruptionBudget" not in error.causes:
                    raise
                return None if error.status in (404, 409) else printable(str(error), 500)

        return await persist(f"evict pod {order.victim}", attempt)

    def _is_due(self, order: e.EvictionOrdered) -> bool:
        sharing = self._sharing
        return sharing.holds.evictions.get(order.pod) is order and order.pod not in sharing.deleting_since_ms


def _reference(order: e.EvictionOrdered) -> PodRef:
    namespace, name = order.victim.split("/")
    return PodRef(namespace, name, order.pod)
