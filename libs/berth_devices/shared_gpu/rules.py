"""What one card can give one container. Choosing and rechecking both ask here, and nowhere else."""

from collections.abc import Sequence

from berth_model.api.devices import (
    IDLE,
    WHOLE,
    Ask,
    Device,
    DeviceFilter,
    DeviceRequest,
    Grant,
    Stage,
    Use,
    charge_of,
)
from berth_model.api.reasons import Cause, Miss
from berth_model.devices.id_reuse import reuse_on
from berth_model.ledger import Account
from berth_model.text import quoted, some_of

_TAKEN = Miss(Cause.DEVICE_EXCLUSIVE, detail="another container has all its cores")
_NOT_IDLE = Miss(Cause.DEVICE_EXCLUSIVE, detail="all its cores are wanted, and it is in use")
_MUTEX = Miss(Cause.DEVICE_EXCLUSIVE, detail="card policy mutex wants an idle one")
_SAME_GROUP = Miss(Cause.DEVICE_EXCLUSIVE, detail="it has a member of the same pod group")
_OTHER_SIZE = Miss(
    Cause.DEVICE_EXCLUSIVE, detail="its plugin would give this pod's containers on it one size"
)
_UNKNOWN_INSTANCE = Miss(Cause.DEVICE_LAYOUT, detail="a pod on it has no record of its MIG instance")


class Fitting:
    """One request on one node. `grants` are those that the pod's containers have so far."""

    def __init__(self, request: DeviceRequest, account: Account) -> None:
        self.request, self.account = request, account
        self.grants: list[Grant] = []
        self._own: dict[str, list[Grant]] = {}  # The same, by card.
        self.cards = [
            card
            for card in account.node.devices
            if card.family == request.family and card.resource == request.resource
        ]
        self.reuse = reuse_on(request, self.cards)

    def asks(self) -> Sequence[Ask]:
        """Unless the kubelet's order matters, init containers come last, to take what the others will use."""
        if self.reuse:
            return self.reuse.asks
        asks = self.request.asks
        return asks if len(asks) == 1 else sorted(asks, key=lambda ask: ask.stage is Stage.INIT)

    def push(self, grant: Grant) -> None:
        self.grants.append(grant)
        self._own.setdefault(grant.device, []).append(grant)

    def pop(self, count: int = 1) -> None:
        for _ in range(count):
            self._own[self.grants.pop().device].pop()

    def own_on(self, card: Device) -> Sequence[Grant]:
        return self._own.get(card.id, ())

    def share(self, ask: Ask, card: Device) -> Grant:
        return share_of(self.request, ask, card, self._pool(ask))

    def use(self, ask: Ask, card: Device) -> Use:
        """What others use, and the pod's own containers while this one runs."""
        use = self.account.device_use.get(card.id, IDLE)
        if not (own := self._own.get(card.id)):
            return use
        pool, is_init = self._pool(ask), ask.stage is Stage.INIT
        beside = (
            grant
            for grant in own
            if grant.stage is not Stage.INIT
            and not (pool and grant.pool == pool)
            and (not is_init or grant.container < ask.container or grant.placement)
        )
        return use.plus(charge_of(beside).get(card.id, IDLE))

    def check(self, ask: Ask, card: Device, use: Use) -> Miss | None:
        request = self.request
        for rule in request.filters:
            if not rule.allows(card):
                return Miss(Cause.DEVICE_EXCLUDED, detail=rule.key)
        if card.cordoned:
            return Miss(Cause.DEVICE_CORDONED)
        if not card.healthy:
            return Miss(Cause.DEVICE_UNHEALTHY)
        if card.mode == "mig" and not card.profiles:
            return Miss(Cause.DEVICE_MODE, detail="fixed-geometry MIG")
        memory_mib = ask.memory_on(card)
        if memory_mib > card.memory_mib or card.physical_mib or card.profiles:
            largest_mib = card.profiles[-1].memory_mib if card.profiles else card.largest_share_mib
            if memory_mib > largest_mib:
                return Miss(Cause.DEVICE_TOO_SMALL, wanted=memory_mib, free=largest_mib)
        if memory_mib > card.memory_mib - use.memory_mib:
            return Miss(Cause.DEVICE_MEMORY, wanted=memory_mib, free=max(0, card.memory_mib - use.memory_mib))
        if use.slots >= card.slots:
            return Miss(Cause.DEVICE_SLOTS, detail=str(card.slots))
        cores, free_cores = ask.cores_on(card) if card.core_units else ask.cores, card.cores - use.cores
        # An instance's cores come with its slices.
        if not card.profiles and (cores > free_cores or (card.cores and free_cores <= 0)):
            free_percent = max(0, free_cores) * WHOLE // (card.core_units or WHOLE)
            return Miss(Cause.DEVICE_CORES, wanted=max(1, ask.cores), free=free_percent)
        choosy = use.exclusive or ask.cores == WHOLE or request.idle_only or request.apart
        if choosy and not use.is_idle and (miss := self._check_sharing(ask, card, use)):
            return miss
        if request.one_size_per_device and any(
            (grant.memory_mib, grant.cores) != (memory_mib, cores) for grant in self.own_on(card)
        ):
            return _OTHER_SIZE
        return self._check_instances(ask, card, use) if card.profiles else None

    def options(self, ask: Ask, card: Device, use: Use) -> list[Grant]:
        """For a card that passed `check`: its one share, or each instance that it has room for."""
        if not card.profiles:
            return [self.share(ask, card)]
        taken = _slices_in_use([*self._others_on(card), *self.own_on(card)])
        # The plugin keeps an init container's instance until the pod ends.
        stage = Stage.SIDECAR if ask.stage is Stage.INIT else ask.stage
        exclusive = ask.cores == WHOLE
        return [
            Grant(
                card.id, profile.memory_mib, profile.cores, ask.container, stage, exclusive, profile.name, at
            )
            for profile in card.profiles
            if ask.memory_on(card) <= profile.memory_mib <= card.memory_mib - use.memory_mib
            for at in profile.placements
            if not taken & _slices(at)
        ]

    def explain(self, ask: Ask, card: Device, miss: Miss) -> Miss:
        """Adds what is too dear to find out about every card, once the miss to report is known."""
        cause, detail = miss.cause, miss.detail
        if cause is Cause.DEVICE_EXCLUDED:
            detail = self._describe(next(rule for rule in self.request.filters if rule.key == detail))
        elif (
            cause is Cause.DEVICE_MEMORY
            and ask.container not in self.request.unsized
            and any(grant.unsized for grant in self._others_on(card))
        ):
            cause = Cause.DEVICE_EXCLUSIVE
            detail = (
                f"it is short of GPU memory (wanted {miss.wanted} MiB, free {miss.free} MiB), "
                "as a container whose limits name no GPU memory got all of it by default"
            )
        return Miss(cause, wanted=miss.wanted, free=miss.free, detail=detail, device=card.id)

    def _pool(self, ask: Ask) -> int:
        return self.reuse.pools.get(ask.container, 0) if self.reuse else 0

    def _check_sharing(self, ask: Ask, card: Device, use: Use) -> Miss | None:
        # Cores alone would not say so on a card whose cores are overcommitted.
        if use.exclusive:
            return _TAKEN
        if ask.cores == WHOLE:
            return _NOT_IDLE
        if self.request.idle_only:
            return _MUTEX
        if self.request.apart and any(grant.apart == self.request.apart for grant in self._others_on(card)):
            return _SAME_GROUP
        return None

    def _check_instances(self, ask: Ask, card: Device, use: Use) -> Miss | None:
        if any(grant.placement is None for grant in self._others_on(card)):
            return _UNKNOWN_INSTANCE
        if self.options(ask, card, use):
            return None
        detail = f"no MIG profile of {ask.memory_on(card)} MiB or more has a free placement"
        return Miss(Cause.DEVICE_LAYOUT, detail=detail)

    def _others_on(self, card: Device) -> list[Grant]:
        if not self.account.use(card.id).slots:
            return []
        allocations = self.account.allocations.values()
        return [grant for each in allocations for grant in each.grants if grant.device == card.id]

    def _describe(self, rule: DeviceFilter) -> str:
        written = f"{rule.key} {quoted(','.join(rule.values))}"
        if rule.exclude or any(map(rule.allows, self.cards)):
            return f"by {written}"
        found = some_of(list(dict.fromkeys(getattr(card, rule.by) for card in self.cards)), 2)
        return f"{written} matches no card of the node, which has {found}"


def share_of(request: DeviceRequest, ask: Ask, card: Device, pool: int = 0) -> Grant:
    return Grant(
        card.id,
        ask.memory_on(card),
        ask.cores_on(card),
        ask.container,
        ask.stage,
        exclusive=ask.cores == WHOLE,
        profile=ask.profile,
        apart=request.apart,
        unsized=ask.container in request.unsized,
        pool=pool,
        in_core_units=bool(card.core_units),
    )


def _slices_in_use(grants: Sequence[Grant]) -> int:
    """One bit for each slice in use."""
    taken = 0
    for grant in grants:
        taken |= _slices(grant.placement) if grant.placement else 0
    return taken


def _slices(placement: tuple[int, int]) -> int:
    start, size = placement
    return ((1 << size) - 1) << start
