"""The family of Volcano's vGPU plugin: HAMi's isolation, behind other names and another handover."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from berth_devices.hami import amounts, record, selection
from berth_devices.hami.device_string import encode_device_string, is_drained
from berth_devices.hami.lock import TimeLock
from berth_devices.hami.register import (
    RegisteredCard,
    as_device,
    checked,
    parse_boolean,
    parse_integer,
    read_cards,
)
from berth_devices.shared_gpu import search
from berth_devices.shared_gpu.family import SharedGpuFamily
from berth_devices.volcano_vgpu import request as requests
from berth_model.api.config import Config
from berth_model.api.config.card_policy import BINPACK, policy_words
from berth_model.api.config.devices import DeviceConfig
from berth_model.api.devices import WHOLE, Device, DeviceRequest, Grant
from berth_model.api.objects import Allocation
from berth_model.api.reasons import Miss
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
from berth_model.ledger import Account
from berth_model.text import printable, quoted

REGISTER = "volcano.sh/node-vgpu-register"
TO_ALLOCATE = "volcano.sh/devices-to-allocate"
ALLOCATED = "volcano.sh/vgpu-ids-new"
NODE = "volcano.sh/vgpu-node"
BIND_PHASE = "volcano.sh/bind-phase"
_TIMES = ("volcano.sh/vgpu-time", "volcano.sh/bind-time")

# Volcano packs by the memory in use, and spreads by the number of containers.
_BY_MEMORY, _BY_SLOTS, _EVENLY = (0, 0, 1), (1, 0, 0), (1, 1, 1)


def decode_register(value: str) -> list[RegisteredCard]:
    """Old plugins leave out the last field, the mode."""
    cards = []
    for index, piece in enumerate(filter(None, value.strip().split(":"))):
        fields = piece.split(",")
        if len(fields) not in (5, 6):
            raise BadInput(f"{quoted(piece)} has {len(fields)} fields; expected 6")
        card_id, count, memory, model, health, mode = [*fields, "hami-core"][:6]
        numbers = {"index": index, "count": parse_integer(count), "devmem": parse_integer(memory)}
        card = {"id": card_id, "devcore": WHOLE, "type": model, "health": parse_boolean(health), "mode": mode}
        try:
            cards.append(msgspec.convert(card | numbers, RegisteredCard))
        except msgspec.ValidationError as error:
            raise BadInput(printable(str(error), 200)) from None
    return checked(cards)


class VolcanoVgpu(SharedGpuFamily):
    name = requests.FAMILY
    lock: NodeLock = TimeLock("hamivgpu")

    def names(self, settings: DeviceConfig) -> Names:
        own = (requests.USE_UUID, requests.NO_USE_UUID, requests.MODE, requests.GROUP_POLICY)
        return Names(counts=(requests.COUNT,), sizes=requests.SIZES, annotations=(*selection.KEYS, *own))

    def virtual_resources(self, config: Config) -> frozenset[str]:
        return frozenset((requests.MEMORY_PERCENT,))  # The kubelet enforces the others.

    def read_devices(self, node: NodeView, config: Config) -> tuple[Device, ...]:
        if REGISTER not in node.annotations:
            return ()
        unit_mib = config.volcano_vgpu.gpu_memory_factor
        serving = all(name in node.allocatable for name in (requests.COUNT, requests.MEMORY, requests.CORES))
        return tuple(
            replace(
                as_device(card, self.name, requests.COUNT, node.annotations),
                memory_mib=card.devmem * unit_mib,
                unit_mib=unit_mib,
                healthy=card.health and serving,
                unserved=card.health and not serving,
            )
            for card in read_cards(node.annotations, REGISTER, decode_register)
        )

    def read_request(self, pod: PodView, config: Config) -> DeviceRequest | None:
        return requests.read_request(pod, config)

    def guess_request(self, pod: PodView, config: Config) -> DeviceRequest | None:
        asks = amounts.guess_asks(pod, (requests.COUNT,))
        return DeviceRequest(self.name, len(pod.containers), asks, resource=requests.COUNT) if asks else None

    def unsupported(self, pod: PodView, config: Config) -> list[str]:
        return []

    def lint(self, pod: PodView, config: Config) -> list[str]:
        return []

    def amend(self, container: ContainerView, pod: PodView, config: Config) -> Amendment:
        implied = requests.COUNT not in container.resources and amounts.first_size(container, requests.SIZES)
        return Amendment({requests.COUNT: "1"} if implied else {}, {})

    def is_handover_key(self, key: str, config: Config) -> bool:
        return key in (TO_ALLOCATE, ALLOCATED, NODE, BIND_PHASE, *_TIMES)

    def read_grants(self, pod: PodView, config: Config) -> tuple[Grant, ...]:
        entries, apart = record.read_entries(pod.annotations, ALLOCATED), requests.group_kept_apart(pod)
        grants = record.as_grants(entries, (), config.volcano_vgpu.gpu_memory_factor)
        return tuple(replace(grant, apart=apart) for grant in grants)

    def find_entry(self, annotations: Mapping[str, str], bound_to: str, phase: str) -> UnservedEntry | None:
        # This plugin searches every pod of the cluster, in every phase, bound or not.
        if NODE not in annotations or is_drained(annotations.get(TO_ALLOCATE, "")):
            return None
        return UnservedEntry(annotations[NODE], {TO_ALLOCATE: None})

    def choose(self, request: DeviceRequest, account: Account, config: Config) -> tuple[Grant, ...] | Miss:
        policy, weights = request.policy or config.gpu_scheduler_policy, request.weights
        if weights == _EVENLY:
            weights = _BY_MEMORY if BINPACK in policy_words(policy) else _BY_SLOTS
        return search.choose(request, account, policy, weights)

    def quota_use(self, request: DeviceRequest, grants: Sequence[Grant], config: Config) -> dict[str, int]:
        return {}  # These are ordinary extended resources, which Kubernetes' own quota covers.

    def handover(self, request: DeviceRequest, allocation: Allocation, now_ms: int) -> Handover:
        containers = record.shares_by_container(request, allocation.grants, "NVIDIA")
        devices = encode_device_string(containers[request.init_containers :]).removesuffix(";")
        annotations = {
            TO_ALLOCATE: devices,
            ALLOCATED: devices,
            NODE: allocation.node,
            BIND_PHASE: "allocating",
        }
        return Handover(annotations | dict.fromkeys(_TIMES, str(now_ms // 1000)), labels={})
