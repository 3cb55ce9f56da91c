"""Reads the numbers in a container's limits."""

from collections.abc import Callable

from berth_devices.hami.register import MAX_INT32
from berth_model.api.devices import WHOLE, Ask
from berth_model.api.quantity import parse_quantity
from berth_model.devices.family import ContainerView, PodView
from berth_model.errors import BadInput
from berth_model.text import quoted


def read_asks(pod: PodView, read: Callable[[int, ContainerView], Ask | None]) -> tuple[Ask, ...]:
    asks = []
    for position, container in enumerate(pod.containers):
        try:
            if ask := read(position, container):
                asks.append(ask)
        except BadInput as error:
            raise BadInput(f"container {container.name}: {error}") from None
    return tuple(asks)


def guess_asks(pod: PodView, counts: tuple[str, ...]) -> tuple[Ask, ...]:
    """A whole device for each container that has any of the counts."""
    return tuple(
        Ask(position, 1, memory_percent=WHOLE, cores=WHOLE, stage=container.stage)
        for position, container in enumerate(pod.containers)
        if any(container.resources.get(count, "0") != "0" for count in counts)
    )


def read_number(container: ContainerView, resource: str, most: int = MAX_INT32, least: int = 0) -> int | None:
    text = container.resources.get(resource)
    if text is None:
        return None
    try:
        number = parse_quantity(text)
    except BadInput as error:
        raise BadInput(f"{resource}: {error}") from None
    if number.denominator != 1 or not least <= number.numerator <= most:
        raise BadInput(f"{resource}: {quoted(text)} is not a whole number from {least} to {most}")
    return number.numerator


def read_memory_mib(container: ContainerView, resource: str, unit_mib: int) -> int:
    text, unit_mib = container.resources.get(resource, ""), max(1, unit_mib)
    if text.endswith(("Mi", "Gi", "Ti", "M", "G")):
        # Whoever writes 4G of a card's memory means 4Gi.
        meant = -(-parse_quantity(text.removesuffix("i") + "i") // (2**20 * unit_mib))
        unit = "MiB" if unit_mib == 1 else f"units of {unit_mib} MiB"
        raise BadInput(f"{resource} is a plain number of {unit}, so {text} is far too much; write {meant}")
    return (read_number(container, resource, MAX_INT32 // unit_mib) or 0) * unit_mib


def require_whole(container: ContainerView, whole: dict[str, int], may_lack: bool = False) -> dict[str, str]:
    """Returns the sizes of whole cards as limits. The webhook adds those that are missing, and changes none."""
    named = (size for size in whole if size in container.resources or not may_lack)
    if any(read_number(container, size) != whole[size] for size in named):
        wanted = " and ".join(f"{size}: {amount}" for size, amount in whole.items())
        raise BadInput(f"it asks for whole cards, which need {wanted}")
    return {size: str(amount) for size, amount in whole.items()}


def first_size(container: ContainerView, sizes: tuple[str, ...]) -> str | None:
    return next((size for size in sizes if container.resources.get(size, "0") != "0"), None)


def require_count(container: ContainerView, count: str, sizes: tuple[str, ...]) -> None:
    # The kubelet calls a plugin only for its count, so the container would start with no device.
    if count not in container.resources and (size := first_size(container, sizes)):
        raise BadInput(f"{size} needs a number of cards; add {count}: 1")
