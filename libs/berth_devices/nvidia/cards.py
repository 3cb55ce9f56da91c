"""Fits containers to cards, in the order of the card policy."""

from collections.abc import Sequence

from msgspec.structs import replace

from berth_devices.nvidia.request import FAMILY, WHOLE
from berth_model.devices import IDLE, Ask, Device, DeviceRequest, Grant, Stage, Use, charge_of
from berth_model.ledger import Account
from berth_model.reasons import Cause, Miss

_MILLION = 1_000_000


def check_card(ask: Ask, card: Device, use: Use) -> Miss | None:
    if not card.healthy:
        return Miss(Cause.DEVICE_UNHEALTHY)
    if card.mode == "mig":
        return Miss(Cause.DEVICE_MODE, detail=card.mode)
    memory_mib = ask.memory_on(card)
    if memory_mib > card.memory_mib:
        return Miss(Cause.DEVICE_TOO_SMALL, wanted=memory_mib, free=card.memory_mib)
    if memory_mib > card.memory_mib - use.memory_mib:
        return Miss(Cause.DEVICE_MEMORY, wanted=memory_mib, free=max(0, card.memory_mib - use.memory_mib))
    if use.slots >= card.slots:
        return Miss(Cause.DEVICE_SLOTS, detail=str(card.slots))
    free_cores = card.cores - use.cores
    if ask.cores > free_cores or (card.cores and free_cores <= 0):
        return Miss(Cause.DEVICE_CORES, wanted=max(1, ask.cores), free=max(0, free_cores))
    # Cores alone would not say so on a card whose cores are overcommitted.
    if use.exclusive:
        return Miss(Cause.DEVICE_EXCLUSIVE, detail="another container has all its cores")
    if ask.cores == WHOLE and use.slots:
        return Miss(Cause.DEVICE_EXCLUSIVE, detail="all its cores are wanted, and it is in use")
    return None


def choose(request: DeviceRequest, account: Account, policy: str) -> tuple[Grant, ...] | Miss:
    cards = cards_of(account)
    grants: list[Grant] = []
    for ask in _in_fitting_order(request):
        if ask.count > len(cards):
            return Miss(Cause.TOO_FEW_DEVICES, wanted=ask.count, free=len(cards))
        beside = _running_beside(ask, grants)
        # An init container costs nothing extra on a card that the pod holds anyway.
        held = {grant.device for grant in grants} if ask.stage is Stage.INIT else set()
        fitting, misses = [], []
        for card in cards:
            use = account.use(card.id).plus(beside[card.id]) if card.id in beside else account.use(card.id)
            if miss := check_card(ask, card, use):
                misses.append((miss, card))
            else:
                load = _load(card, use) if policy == "spread" else -_load(card, use)
                fitting.append(((card.id not in held, load, -card.numa, card.index, card.id), card))
        if len(fitting) < ask.count:
            miss, card = max(misses, key=lambda pair: pair[0].nearness())
            return replace(miss, device=card.id, devices_wanted=ask.count, devices_found=len(fitting))
        fitting.sort(key=lambda pair: pair[0])
        grants += (grant_for(ask, card) for _, card in fitting[: ask.count])
    return tuple(sorted(grants, key=lambda grant: grant.container))


def recheck(request: DeviceRequest, grants: Sequence[Grant], account: Account) -> Miss | None:
    cards = {card.id: card for card in cards_of(account)}
    checked: list[Grant] = []
    for ask in _in_fitting_order(request):
        own = [grant for grant in grants if grant.container == ask.container]
        if len({grant.device for grant in own}) != ask.count or len(own) != ask.count:
            return Miss(Cause.CHANGED)
        beside = _running_beside(ask, checked)
        for grant in own:
            card = cards.get(grant.device)
            if card is None or grant != grant_for(ask, card):
                return Miss(Cause.CHANGED)
            if miss := check_card(ask, card, account.use(card.id).plus(beside.get(card.id, IDLE))):
                return replace(miss, device=card.id)
        checked += own
    return None if len(checked) == len(grants) else Miss(Cause.CHANGED)


def cards_of(account: Account) -> list[Device]:
    return [device for device in account.node.devices if device.family == FAMILY]


def grant_for(ask: Ask, card: Device) -> Grant:
    return Grant(card.id, ask.memory_on(card), ask.cores, ask.container, ask.stage, ask.cores == WHOLE)


def _in_fitting_order(request: DeviceRequest) -> list[Ask]:
    return sorted(request.asks, key=lambda ask: ask.stage is Stage.INIT)


def _running_beside(ask: Ask, grants: Sequence[Grant]) -> dict[str, Use]:
    """What the pod's own containers use while this one runs."""
    if ask.stage is Stage.INIT:
        return charge_of(grant for grant in grants if grant.stage is Stage.SIDECAR)
    return charge_of(grants) if grants else {}


def _load(card: Device, use: Use) -> int:
    """HAMi's card score, in millionths."""
    if not (card.slots and card.cores and card.memory_mib):
        return 0
    return (
        _MILLION * use.slots // card.slots
        + _MILLION * use.cores // card.cores
        + _MILLION * use.memory_mib // card.memory_mib
    )
