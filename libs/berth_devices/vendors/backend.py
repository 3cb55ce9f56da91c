"""What these backends have in common. A row of the table says how one differs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from msgspec.structs import replace

from berth_devices.hami import amounts, record, selection
from berth_devices.hami.lock import HamiLock
from berth_devices.hami.register import MAX_CARDS, as_device, read_cards
from berth_devices.shared_gpu.family import SharedGpuFamily, quota_use
from berth_model.api.config import Config
from berth_model.api.config.devices import DeviceConfig
from berth_model.api.devices import WHOLE, Ask, Device, DeviceRequest, Grant
from berth_model.api.objects import Allocation
from berth_model.devices.family import (
    Amendment,
    ContainerView,
    Handover,
    Names,
    NodeLock,
    NodeView,
    PodView,
    UnservedEntry,
)
from berth_model.errors import BadInput
from berth_model.text import quoted


@dataclass(frozen=True, kw_only=True)
class Row:
    """One kind of card, which a pod asks for by one count."""

    word: str  # In the keys of the pod's annotations.
    type: str  # In device strings. A registered card counts only if its type has this in it.
    count: str
    memory: str = ""
    cores: str = ""
    unit_mib: int = 1
    default_cores: int = 0
    register: str = ""  # Empty where the cards follow from the node's capacity.
    handshake: str = ""
    by_id: tuple[str, ...] = ()  # The annotations that list cards to use and to avoid.
    by_model: tuple[str, ...] = ()
    # The vendor's own plugin hands out whole cards under the same count, and registers none.
    has_stock_plugin: bool = False
    is_configured: bool = False  # With such a plugin: device-config.yaml has the vendor's section.

    @property
    def sizes(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.memory, self.cores)))

    @property
    def pair(self) -> tuple[str, str]:
        return record.to_allocate_key(self.word), record.allocated_key(self.word)


class Backend(SharedGpuFamily):
    lock: NodeLock | None = HamiLock()
    own_keys: tuple[str, ...] = ()  # Annotations of its handover, besides HAMi's usual ones.
    unrelated: tuple[str, ...] = ()  # See `Names`.
    advertises_count = True
    reports_health = True

    def __init__(self, name: str, rows: Callable[[DeviceConfig], Sequence[Row]]) -> None:
        self.name, self.rows = name, lru_cache(maxsize=8)(rows)

    def names(self, settings: DeviceConfig) -> Names:
        rows = self.rows(settings)
        counts = tuple(row.count for row in rows)
        return Names(
            counts=counts if len(rows) == 1 else (),
            model_counts=() if len(rows) == 1 else counts,
            sizes=tuple(size for row in rows for size in row.sizes),
            annotations=tuple(key for row in rows for key in (*row.by_id, *row.by_model)),
            unadvertised=() if self.advertises_count else counts,
            unrelated=self.unrelated,
            without_health=() if self.reports_health else counts,
        )

    def keys(self, settings: DeviceConfig) -> frozenset[str]:
        rows = self.rows(settings)
        keys = (key for it in rows for key in (it.count, *it.sizes, it.register, it.handshake, *it.pair))
        return frozenset(filter(None, (*keys, *self.own_keys)))

    def virtual_resources(self, config: Config) -> frozenset[str]:
        return frozenset(self.names(config.device_config).sizes)

    def read_devices(self, node: NodeView, config: Config) -> tuple[Device, ...]:
        return tuple(card for row in self.rows(config.device_config) for card in self.read_cards(row, node))

    def read_cards(self, row: Row, node: NodeView) -> list[Device]:
        if row.register not in node.annotations:
            # HAMi's scheduler writes `Requesting` on every node. Only its plugins write `Reported`.
            is_reported = node.annotations.get(row.handshake, "").startswith("Reported")
            if is_reported and row.count in node.allocatable:
                raise BadInput(
                    f"annotation {row.register} is missing though the node has HAMi's handshake; "
                    "restart the device plugin"
                )
            return []
        listed = read_cards(node.annotations, row.register)
        if not (cards := [card for card in listed if row.type.lower() in card.type.lower()]):
            raise BadInput(
                f"annotation {row.register}: a card's type must contain {row.type}, "
                f"and {quoted(listed[0].type)} does not"
            )
        return [as_device(card, self.name, row.count, node.annotations) for card in cards]

    def read_request(self, pod: PodView, config: Config) -> DeviceRequest | None:
        requests = [
            self.request_for(row, asks, pod, config)
            for row in self.rows(config.device_config)
            if (asks := self._read_asks(row, pod))
        ]
        if len(requests) > 1:
            raise BadInput(f"it asks for both {requests[0].resource} and {requests[1].resource}; use one")
        return requests[0] if requests else None

    def _read_asks(self, row: Row, pod: PodView) -> tuple[Ask, ...]:
        def read(position: int, container: ContainerView) -> Ask | None:
            if count := amounts.read_number(container, row.count, MAX_CARDS):
                return self.read_ask(row, Ask(position, count, stage=container.stage), container, pod)
            amounts.require_count(container, row.count, row.sizes)
            return None

        return amounts.read_asks(pod, read)

    def read_ask(self, row: Row, ask: Ask, container: ContainerView, pod: PodView) -> Ask:
        """Adds the sizes to an ask that has its count."""
        memory_mib = amounts.read_memory_mib(container, row.memory, row.unit_mib)
        cores = self.read_cores(row, ask.count, container)
        return replace(ask, memory_mib=memory_mib, memory_percent=0 if memory_mib else WHOLE, cores=cores)

    def read_cores(self, row: Row, count: int, container: ContainerView) -> int:
        """In percent of each card."""
        cores = amounts.read_number(container, row.cores, WHOLE)
        return row.default_cores if cores is None else cores

    def request_for(self, row: Row, asks: tuple[Ask, ...], pod: PodView, config: Config) -> DeviceRequest:
        filters = (
            *(selection.list_filters(pod.annotations, "id", *row.by_id) if row.by_id else ()),
            *(selection.list_filters(pod.annotations, "model", *row.by_model) if row.by_model else ()),
        )
        is_sized = any(size in container.resources for container in pod.containers for size in row.sizes)
        count_only = row.has_stock_plugin and not (filters or is_sized)
        request = DeviceRequest(
            self.name,
            len(pod.containers),
            asks,
            count_only=count_only,
            ordinary=count_only and not row.is_configured,
            resource=row.count,
            model=row.word,
            filters=filters,
            unsized=tuple(ask.container for ask in asks if row.memory and not ask.memory_mib),
        )
        return selection.with_policy(request, pod.annotations, config)

    def guess_request(self, pod: PodView, config: Config) -> DeviceRequest | None:
        for row in self.rows(config.device_config):
            if asks := amounts.guess_asks(pod, (row.count,)):
                return DeviceRequest(self.name, len(pod.containers), asks, resource=row.count, model=row.word)
        return None

    def unsupported(self, pod: PodView, config: Config) -> list[str]:
        return []

    def lint(self, pod: PodView, config: Config) -> list[str]:
        return []

    def amend(self, container: ContainerView, pod: PodView, config: Config) -> Amendment:
        for row in self.rows(config.device_config):
            if row.count in container.resources:
                return self.amendment_for(row, container)
        return Amendment({}, {})

    def amendment_for(self, row: Row, container: ContainerView) -> Amendment:
        return Amendment({}, {})

    def is_handover_key(self, key: str, config: Config) -> bool:
        pairs = (row.pair for row in self.rows(config.device_config))
        return key in record.COMMON_KEYS or key in self.own_keys or any(key in pair for pair in pairs)

    def read_grants(self, pod: PodView, config: Config) -> tuple[Grant, ...]:
        stages, grants = [container.stage for container in pod.containers], list[Grant]()
        for row in self.rows(config.device_config):
            if not any(row.count in container.resources for container in pod.containers):
                continue
            entries = record.read_entries(pod.annotations, self.record_key(row, pod))
            unsized = [
                bool(row.memory) and not amounts.first_size(it, (row.memory,)) for it in pod.containers
            ]
            grants += (
                self.as_charged(replace(grant, unsized=any(unsized[grant.container : grant.container + 1])))
                for grant in record.as_grants(entries, stages)
            )
        return tuple(grants)

    def record_key(self, row: Row, pod: PodView) -> str:
        """The annotation of the pair that the plugin leaves whole."""
        return record.allocated_key(row.word)

    def as_charged(self, recorded: Grant) -> Grant:
        return recorded

    def find_entry(self, annotations: Mapping[str, str], bound_to: str, phase: str) -> UnservedEntry | None:
        return record.find_entry(annotations, bound_to, phase, (record.to_allocate_key(self.only.word),))

    def quota_use(self, request: DeviceRequest, grants: Sequence[Grant], config: Config) -> dict[str, int]:
        row = next((it for it in self.rows(config.device_config) if it.count == request.resource), None)
        return quota_use(grants, row.memory, row.cores, row.unit_mib) if row else {}

    def handover(self, request: DeviceRequest, allocation: Allocation, now_ms: int) -> Handover:
        return record.handover(request, allocation, self.only.word, self.only.type, now_ms)

    @property
    def only(self) -> Row:
        """For the words of a backend with one kind of card, which no setting changes."""
        return self.rows(_DEFAULTS)[0]


_DEFAULTS = DeviceConfig()
