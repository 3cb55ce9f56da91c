"""Biren's and Vastai's cards, of which a container gets a slot with no limit on memory or cores."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from berth_devices.hami import record
from berth_devices.hami.device_string import is_drained
from berth_devices.hami.register import MAX_INT32, CustomInfo, read_cards
from berth_devices.vendors import table
from berth_devices.vendors.backend import Backend, Row
from berth_model.api.config import Config
from berth_model.api.devices import WHOLE, Ask, Device, DeviceRequest, Grant, Layout
from berth_model.api.objects import Allocation
from berth_model.api.reasons import Cause, Miss
from berth_model.devices.family import Handover, NodeView, PodView, UnservedEntry
from berth_model.errors import BadInput
from berth_model.ledger import Account

DIE = "die"


class _BySlots(Backend):
    def read_cards(self, row: Row, node: NodeView) -> list[Device]:
        return [_with_memory_for_each_slot(row, card) for card in super().read_cards(row, node)]

    def handover(self, request: DeviceRequest, allocation: Allocation, now_ms: int) -> Handover:
        unlimited = tuple(replace(grant, memory_mib=0, cores=0) for grant in allocation.grants)
        return super().handover(request, replace(allocation, grants=unlimited), now_ms)


def _with_memory_for_each_slot(row: Row, card: Device) -> Device:
    """Each slot may use all of the card, so several slots are an overcommit, and are shown as one."""
    size_mib, slots = max(1, card.memory_mib), max(1, card.slots)
    if size_mib * slots > MAX_INT32:
        raise BadInput(f"annotation {row.register}: count times devmem of {card.id} is above {MAX_INT32}")
    return replace(card, memory_mib=size_mib * slots, physical_mib=size_mib * (slots > 1), cores=WHOLE)


class Biren(_BySlots):
    """Its plugin has the pair the other way round: it empties `allocated`, and leaves `to-allocate`."""

    def __init__(self) -> None:
        super().__init__("biren", table.biren)

    def record_key(self, row: Row, pod: PodView) -> str:
        to_allocate, allocated = row.pair
        return allocated if is_drained(pod.annotations.get(to_allocate, "")) else to_allocate

    def find_entry(self, annotations: Mapping[str, str], bound_to: str, phase: str) -> UnservedEntry | None:
        return record.find_entry(annotations, bound_to, phase, (record.allocated_key(self.only.word),))


class Vastai(_BySlots):
    """A node may register each die of a board as a card. Their board then takes the place of the NUMA node."""

    def __init__(self) -> None:
        super().__init__("vastai", table.vastai)

    def read_cards(self, row: Row, node: NodeView) -> list[Device]:
        if not (cards := super().read_cards(row, node)):
            return []
        about = {it.id: it.custominfo or CustomInfo() for it in read_cards(node.annotations, row.register)}
        if about[cards[0].id].strategy != DIE:
            return cards
        boards = list(dict.fromkeys(about[card.id].board or card.id for card in cards))
        return [replace(it, mode=DIE, numa=boards.index(about[it.id].board or it.id)) for it in cards]

    def request_for(self, row: Row, asks: tuple[Ask, ...], pod: PodView, config: Config) -> DeviceRequest:
        return replace(super().request_for(row, asks, pod, config), layout=Layout.LARGEST_GROUP)

    def choose(self, request: DeviceRequest, account: Account, config: Config) -> tuple[Grant, ...] | Miss:
        if not any(card.mode == DIE for card in account.node.devices):
            return super().choose(replace(request, layout=Layout.ANY), account, config)
        choice = super().choose(request, account, config)
        if isinstance(choice, Miss) or not (barred := _on_busy_boards(request, account)):
            return choice
        others = {card.id for card in account.node.devices} - barred
        choice = super().choose(request, account.among(others), config)
        return _BUSY_BOARDS if isinstance(choice, Miss) else choice

    def recheck(self, request: DeviceRequest, grants: Sequence[Grant], account: Account) -> Miss | None:
        is_barred = not _on_busy_boards(request, account).isdisjoint(grant.device for grant in grants)
        return super().recheck(request, grants, account) or (_BUSY_BOARDS if is_barred else None)


_BUSY_BOARDS = Miss(Cause.DEVICE_EXCLUSIVE, detail="card policy mutex wants dies on idle boards")


def _on_busy_boards(request: DeviceRequest, account: Account) -> set[str]:
    """The dies that card policy mutex rules out."""
    dies = [card for card in account.node.devices if request.idle_only and card.mode == DIE]
    busy = {die.numa for die in dies if not account.use(die.id).is_idle}
    return {die.id for die in dies if die.numa in busy}
