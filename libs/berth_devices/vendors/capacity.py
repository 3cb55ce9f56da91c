"""Backends whose plugins register no cards. Those follow from the node's capacity, and are known by index."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import ClassVar

from berth_devices.hami.register import CORDON, MAX_CARDS, MAX_INT32, RegisteredCard, as_device
from berth_devices.vendors.backend import Backend, Row
from berth_model.api.config import Config
from berth_model.api.devices import WHOLE, Device, DeviceRequest
from berth_model.api.objects import Allocation, Node
from berth_model.api.quantity import parse_amount
from berth_model.devices.family import NodeView
from berth_model.errors import BadInput

_SLOTS = 100


def capacity_of(node: NodeView, resource: str, most: int) -> int:
    try:
        amount = parse_amount(resource, node.capacity.get(resource, "0"))
    except BadInput as error:
        raise BadInput(f"status.capacity: {error}") from None
    if amount > most:
        raise BadInput(f"status.capacity: {resource} is {amount}; expected 0 to {most}")
    return amount


def indexes_of(allocation: Allocation, node: Node) -> Iterator[int]:
    indexes = {card.id: card.index for card in node.devices}
    # The node may have lost the card since. The check before the bind then stops the pod.
    return (indexes[grant.device] for grant in allocation.grants if grant.device in indexes)


class SizedByCapacity(Backend):
    """The plugin advertises the sum of its cards' cores and that of their memory."""

    advertises_count = False
    id_infix: ClassVar[str]
    cores_per_card: ClassVar[int] = WHOLE

    def virtual_resources(self, config: Config) -> frozenset[str]:
        return frozenset()  # The kubelet counts them too.

    def read_cards(self, row: Row, node: NodeView) -> list[Device]:
        if not (cores := capacity_of(node, row.cores, MAX_CARDS * self.cores_per_card)):
            return []
        units = capacity_of(node, row.memory, MAX_INT32 // row.unit_mib)
        cards = (
            RegisteredCard(
                id=f"{node.name}-{self.id_infix}-{index}",
                index=index,
                count=_SLOTS,
                devmem=units * row.unit_mib * self.cores_per_card // cores,
                devcore=self.cores_per_card,
                type=row.type,
                health=True,
            )
            for index in range(-(-cores // self.cores_per_card))
        )
        return [as_device(card, self.name, row.count, node.annotations) for card in cards]

    def failed_devices(self, request: DeviceRequest, held: Sequence[str], node: Node) -> list[str]:
        return []  # When the capacity falls, it is the last card that goes here, whichever has failed.

    def lint_node(self, node: NodeView, config: Config) -> dict[str, str]:
        (row,) = self.rows(config.device_config)
        with suppress(BadInput):  # That is the node's problem already.
            cards = self.read_cards(row, node)
            in_service = sum(not card.cordoned for card in cards)
            for size in row.sizes:
                offered, had = node.allocatable.get(size, 0), capacity_of(node, size, MAX_INT32)
                # With none at all, no pod fits anyway.
                if offered and offered * len(cards) < had * in_service:
                    short = f"the kubelet offers {offered} of {had} {size}"
                    return {self.name: f"{short}; name the failed card in the annotation {CORDON}"}
        return {}
