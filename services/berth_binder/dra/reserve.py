"""Gives a committed pod's claims their devices, and reserves them for it.

Every write names a version of the claim that is older than any withdrawal of this allocation: the commit's, or one
that was read before this binder made sure that it still leads and that the allocation is still wanted. A withdrawal
changes the version. So no binder, however long it was frozen, can write an allocation whose room was given away.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from berth_binder.api.retry import Slots
from berth_binder.bind.binding import reference
from berth_binder.context import MAX_BINDS_AT_ONCE, BindContext
from berth_binder.dra.api import ClaimApi, Json, LiveClaim, claim_path
from berth_binder.dra.claim_status import (
    allocation_status,
    binding_conditions,
    chosen_requests,
    has_devices_of,
)
from berth_binder.dra.extended import extended_claim, extended_claim_name
from berth_kube.client import ApiError
from berth_model.api.claim_grants import ClaimGrant
from berth_model.api.dra import ClaimAllocation
from berth_model.api.objects import Allocation

T = TypeVar("T")

# Kubernetes' own timeout. A gang is undone sooner, by `gangs.bindTimeoutSeconds`.
BINDING_CONDITIONS_SECONDS = 600
# The log does not have the conditions of devices.
POLL_SECONDS = 1.0
_LOG_POLL_SECONDS = 0.2
# Drivers and controllers write to a claim too. Beyond this many conflicts in a row, a webhook is making them up.
MAX_CONFLICTS = 20


class CannotReserve(Exception):
    def __init__(self, why: str, refused: bool = True) -> None:
        """One that is `refused` would likely fail again, so the pod gets a backoff."""
        self.why, self.refused = why, refused


class NoLongerWanted(Exception):
    """The pod is void or gone, or its gang is undone."""


class _LogIsBehind(Exception):
    """It shows an allocation that the claim has lost. The filter trusts a shown one, so nothing proves it free."""


async def until_no_conflict(write: Callable[[], Awaitable[None]]) -> None:
    """`write` reads anew each time."""
    for _ in range(MAX_CONFLICTS):
        try:
            return await write()
        except ApiError as error:
            if not (error.is_gone or (error.is_status and error.reason in ("Conflict", "AlreadyExists"))):
                raise
    return await write()


def claim_name(allocation: Allocation, grant: ClaimGrant) -> str:
    return extended_claim_name(allocation) if grant.extended else grant.claim


class ClaimReserver:
    def __init__(self, context: BindContext) -> None:
        self._context, self._api = context, ClaimApi(context.cluster.api)
        self._slots = Slots(context.retries, MAX_BINDS_AT_ONCE)
        # The pods of a shared claim take turns, or all but one of each round would meet a conflict.
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def reserve(self, allocation: Allocation) -> None:
        """Returns once the pod can be bound."""
        for grant in allocation.claims:
            write = (
                partial(self._write_extended, allocation, grant)
                if grant.extended
                else partial(self._write_named, allocation, grant, iter([grant.version]))
            )
            async with self._turns.setdefault(grant.uid, asyncio.Lock()):
                while True:
                    try:
                        await self._ask(allocation, grant, partial(until_no_conflict, write))
                        break
                    except _LogIsBehind:
                        await asyncio.sleep(_LOG_POLL_SECONDS)
        for grant in allocation.claims:
            if any(each.binding_conditions for each in grant.allocation.results):
                await self._await_binding_conditions(allocation, grant)

    async def _ask(self, allocation: Allocation, grant: ClaimGrant, call: Callable[[], Awaitable[T]]) -> T:
        context = self._context

        async def when_allowed() -> T:
            await context.synced.wait()
            await context.may_bind.wait()
            self._check_wanted(allocation)
            return await call()

        what = f"reserve the ResourceClaim {allocation.namespace}/{claim_name(allocation, grant)}"
        async with self._slots:
            answer = await context.retries.ask(what, when_allowed, pod=allocation.pod)
        if isinstance(answer, ApiError):
            raise CannotReserve(f"cannot {what}: {answer}")
        return answer

    def _check_wanted(self, allocation: Allocation) -> None:
        context, state = self._context, self._context.state
        if not context.is_wanted(allocation) or state.withdrawals.is_due(allocation):
            raise NoLongerWanted
        if state.pods[allocation.pod].status.deleting:
            raise CannotReserve("the pod is being deleted", refused=False)
        if why := context.work.pre_bind.objection(allocation):
            raise CannotReserve(why, refused=False)

    async def _trust_versions_read(self, allocation: Allocation) -> None:
        await self._context.leadership.confirm()
        self._check_wanted(allocation)

    async def _write_named(self, allocation: Allocation, grant: ClaimGrant, untried: Iterator[str]) -> None:
        path = claim_path(allocation.namespace, grant.claim)
        claims, key = self._context.state.dra.claims, f"{allocation.namespace}/{grant.claim}"
        if (version := next(untried, "")) and key in claims and not claims[key].allocation:
            claim = await self._api.protect(path, version)  # Its answer saves a read.
        else:
            claim = await self._read(allocation, grant)
            await self._trust_versions_read(allocation)
            if key in claims and claims[key].allocation and not claim.status.allocation:
                raise _LogIsBehind
        await self._allocate(allocation, claim, grant.allocation)

    async def _write_extended(self, allocation: Allocation, grant: ClaimGrant) -> None:
        pod = await self._api.read_pod(reference(allocation))
        if pod is None:
            raise NoLongerWanted
        wanted = extended_claim(allocation, grant, pod)
        path = claim_path(allocation.namespace, extended_claim_name(allocation))
        claim = await self._api.read(path) or await self._api.create(allocation.namespace, wanted.manifest)
        if claim.controller != allocation.pod:
            raise CannotReserve(f"the ResourceClaim {claim.metadata.name} is not this pod's")
        await self._trust_versions_read(allocation)
        await self._allocate(allocation, claim, wanted.granted)
        if written := await self._api.set_extended_claim(pod, wanted.pod_status):
            self._context.versions.note(written)

    async def _read(self, allocation: Allocation, grant: ClaimGrant) -> LiveClaim:
        claim = await self._api.read(claim_path(allocation.namespace, name := claim_name(allocation, grant)))
        if claim is None or not (grant.extended or claim.metadata.uid == grant.uid):
            raise CannotReserve(f"the ResourceClaim {name} is gone", refused=False)
        return claim

    async def _allocate(self, allocation: Allocation, claim: LiveClaim, granted: ClaimAllocation) -> None:
        name = claim.metadata.name
        if claim.status.allocation and not has_devices_of(claim, granted):
            raise CannotReserve(f"the ResourceClaim {name} was given other devices meanwhile")
        if allocation.pod in claim.consumers:
            # It may be from another scheduler's failed bind, with a request to deallocate it under way.
            mark = f"reserved {allocation.pod}/{allocation.attempt}"
            await self._api.fence(claim.path, mark, claim.metadata.resource_version)
            return
        if claim.metadata.deletion_timestamp:
            raise CannotReserve(f"the ResourceClaim {name} is being deleted", refused=False)
        consumer = {"resource": "pods", "name": allocation.name, "uid": allocation.pod}
        status: Json = {"reservedFor": [*claim.status.reserved_for, consumer]}
        if not claim.status.allocation:
            configs, now_ms = await self._class_configs(claim, granted), self._context.leadership.now_ms()
            status["allocation"] = allocation_status(claim, granted, configs, allocation.attempt, now_ms)
            if not claim.is_protected:
                claim = await self._api.protect(claim.path, claim.metadata.resource_version)
        await self._api.set_status(claim, status)

    async def _class_configs(self, claim: LiveClaim, granted: ClaimAllocation) -> dict[str, tuple[Json, ...]]:
        known, configs = self._context.state.dra.catalog.classes, {}
        for name in dict.fromkeys(it.device_class_name for it in chosen_requests(claim, granted).values()):
            if name not in known or known[name].has_config:
                if (config := await self._api.class_config(name)) is None:
                    raise CannotReserve(f"the DeviceClass {name} is gone")
                configs[name] = config
        return configs

    async def _await_binding_conditions(self, allocation: Allocation, grant: ClaimGrant) -> None:
        now_ms = self._context.leadership.now_ms
        deadline_ms = now_ms() + 1000 * BINDING_CONDITIONS_SECONDS
        while True:
            claim = await self._ask(allocation, grant, partial(self._read, allocation, grant))
            pending, failed = binding_conditions(claim)
            if allocation.pod not in claim.consumers:
                raise CannotReserve(f"the ResourceClaim {claim.metadata.name} was deallocated")
            if failed:
                raise CannotReserve(f"the driver reports {failed[0]}")
            if not pending:
                return
            if now_ms() >= deadline_ms:
                raise CannotReserve(f"{pending[0]} was not true within {BINDING_CONDITIONS_SECONDS} s")
            await asyncio.sleep(POLL_SECONDS)
