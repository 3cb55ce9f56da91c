"""Moore Threads' GPUs. A container's sizes are sums over its cards, and a card has 16 units of cores."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from berth_devices.hami import amounts, record
from berth_devices.hami.register import MAX_CARDS
from berth_devices.shared_gpu.order import sort_key
from berth_devices.vendors import table
from berth_devices.vendors.backend import Row
from berth_devices.vendors.capacity import SizedByCapacity, indexes_of
from berth_model.api.config import Config
from berth_model.api.devices import WHOLE, Ask, Device, DeviceRequest, Grant
from berth_model.api.objects import Allocation, Node, Pod
from berth_model.api.reasons import Cause, Miss
from berth_model.devices.family import Amendment, ContainerView, Handover, NodeView, PodView, UnservedEntry
from berth_model.errors import BadInput
from berth_model.ledger import Account

INDEXES = "mthreads.com/gpu-index"
NODE = "mthreads.com/predicate-node"
TIME = "mthreads.com/predicate-time"
CARDS_WANTED = "mthreads.com/request-gpu-num"

_CORES = 16
_MEMORY_SIZES = (2, 4, 8, 16, 32, 64, 96)


class MooreThreads(SizedByCapacity):
    lock = None
    own_keys = (INDEXES, NODE, TIME)
    unrelated = ("mthreads.com/gpu",)
    id_infix = "mthreads"
    cores_per_card = _CORES

    def __init__(self) -> None:
        super().__init__("mthreads", table.mthreads)

    def read_cards(self, row: Row, node: NodeView) -> list[Device]:
        return [replace(card, core_units=_CORES) for card in super().read_cards(row, node)]

    def read_ask(self, row: Row, ask: Ask, container: ContainerView, pod: PodView) -> Ask:
        if ask.count == 1 and row.memory in container.resources:
            units, cores = (
                _read_memory(row, container),
                amounts.read_number(container, row.cores, _CORES) or 0,
            )
            # Rounded up, so that `Ask.cores_on` gives the same units back.
            return replace(ask, memory_mib=units * row.unit_mib, cores=-(-cores * WHOLE // _CORES))
        amounts.require_whole(container, _whole_cards(row, ask.count))
        return replace(ask, memory_mib=_MEMORY_SIZES[-1] * row.unit_mib, cores=WHOLE)

    def request_for(self, row: Row, asks: tuple[Ask, ...], pod: PodView, config: Config) -> DeviceRequest:
        if len(asks) > 1 and any(ask.count > 1 for ask in asks):
            raise BadInput(f"its containers must share one card, so each may have only {row.count}: 1")
        return super().request_for(row, asks, pod, config)

    def amendment_for(self, row: Row, container: ContainerView) -> Amendment:
        count = amounts.read_number(container, row.count, MAX_CARDS, least=1) or 1
        if count == 1 and row.memory in container.resources:
            _read_memory(row, container)
            return Amendment({}, {})
        limits = amounts.require_whole(container, _whole_cards(row, count), may_lack=True)
        return Amendment(limits, {}, annotations={CARDS_WANTED: str(count)} if count > 1 else {})

    def as_charged(self, recorded: Grant) -> Grant:
        return replace(recorded, exclusive=recorded.cores >= _CORES, in_core_units=True)

    def find_entry(self, annotations: Mapping[str, str], bound_to: str, phase: str) -> UnservedEntry | None:
        return None  # Nothing on a pod says whether it has been served.

    def choose(self, request: DeviceRequest, account: Account, config: Config) -> tuple[Grant, ...] | Miss:
        """A pod has one annotation for its cards, so several containers share one."""
        if len(request.asks) == 1:
            return super().choose(request, account, config)
        key = sort_key(request.policy or config.gpu_scheduler_policy, request.layout, request.weights)
        cards = (card for card in account.node.devices if card.family == self.name)
        misses = []
        for card in sorted(cards, key=lambda card: key(card, account.use(card.id))):
            choice = super().choose(request, account.among({card.id}), config)
            if not isinstance(choice, Miss):
                return choice
            misses.append(choice)
        return max(misses, key=Miss.nearness, default=Miss(Cause.NO_DEVICES))

    def recheck(self, request: DeviceRequest, grants: Sequence[Grant], account: Account) -> Miss | None:
        if len(request.asks) > 1 and len({grant.device for grant in grants}) > 1:
            return Miss(Cause.CHANGED)
        return super().recheck(request, grants, account)

    def handover(self, request: DeviceRequest, allocation: Allocation, now_ms: int) -> Handover:
        handover = super().handover(request, allocation, now_ms)
        del handover.annotations[record.to_allocate_key(self.only.word)]
        handover.annotations.update({NODE: allocation.node, TIME: str(now_ms * 10**6)})
        return handover

    def describe(self, pod: Pod, allocation: Allocation, node: Node) -> dict[str, str]:
        return {INDEXES: ",".join(map(str, dict.fromkeys(indexes_of(allocation, node))))}


def _whole_cards(row: Row, count: int) -> dict[str, int]:
    return {row.cores: count * _CORES, row.memory: count * _MEMORY_SIZES[-1]}


def _read_memory(row: Row, container: ContainerView) -> int:
    units = amounts.read_memory_mib(container, row.memory, row.unit_mib) // row.unit_mib
    if units not in _MEMORY_SIZES:
        valid = ", ".join(map(str, _MEMORY_SIZES))
        raise BadInput(
            f"{row.memory} is {units}; the valid values are {valid}, in units of {row.unit_mib} MiB"
        )
    return units
