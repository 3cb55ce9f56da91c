"""Sums that show, with no search, that a pod's containers cannot all fit."""

from collections.abc import Sequence

from berth_devices.shared_gpu.rules import Fitting
from berth_model.api.devices import Stage


def cannot_fit(fitting: Fitting) -> bool:
    """Counts only shares that certainly run together, each at its smallest, so it never rules out a fit."""
    cards, pooled = fitting.cards, fitting.reuse.pools if fitting.reuse else {}
    asks = [ask for ask in fitting.asks() if ask.stage is not Stage.INIT and ask.container not in pooled]
    uses = [(card, fitting.account.use(card.id)) for card in cards]
    slots = [max(0, card.slots - use.slots) for card, use in uses]
    memory = [(min(map(ask.memory_on, cards)), ask.count) for ask in asks]
    if _overflows(memory, [card.memory_mib - use.memory_mib for card, use in uses], slots):
        return True
    # An instance's cores come with its slices.
    return not any(card.profiles for card in cards) and _overflows(
        [(min(map(ask.cores_on, cards)), ask.count) for ask in asks],
        [card.cores - use.cores for card, use in uses],
        slots,
    )


def _overflows(shares: list[tuple[int, int]], free: Sequence[int], slots: Sequence[int]) -> bool:
    """`shares` are sizes, each with how many of it are wanted."""
    free = [max(0, amount) for amount in free]
    wanted = 0
    for size, count in sorted(shares, reverse=True):
        wanted += count  # All of this size or more.
        places = (
            min(most, amount // size) if size else most for amount, most in zip(free, slots, strict=True)
        )
        if wanted > sum(places):
            return True
    return sum(size * count for size, count in shares) > sum(free)
