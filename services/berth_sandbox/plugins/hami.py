"""HAMi's annotations as its device plugins read and write them. Bad text raises ValueError."""

import re
from collections.abc import Mapping
from datetime import datetime

import msgspec

COUNT = "nvidia.com/gpu"
MEMORY = "nvidia.com/gpumem"
MEMORY_PERCENTAGE = "nvidia.com/gpumem-percentage"
CORES = "nvidia.com/gpucores"

REGISTER = "hami.io/node-nvidia-register"
DEVICE_CORDON = "hami.io/device-cordon"
LOCK = "hami.io/mutex.lock"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
ALLOCATED = "hami.io/vgpu-devices-allocated"
ASSIGNED_NODE = "hami.io/vgpu-node"
BIND_TIME = "hami.io/bind-time"
BIND_PHASE = "hami.io/bind-phase"
VNPU_MODE = "huawei.com/vnpu-mode"

TRUE = ("1", "t", "T", "true", "TRUE", "True")
FALSE = ("0", "f", "F", "false", "FALSE", "False")

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
_INTEGER = re.compile(r"[+-]?\d{1,10}", re.ASCII)


class AllocateFailed(Exception):
    """The kubelet fails the pod that it was admitting, for good."""


class PluginMigPlacement(msgspec.Struct, frozen=True):
    start: int
    size: int


class PluginMigProfile(msgspec.Struct, frozen=True):
    name: str
    memory_mib: int = msgspec.field(name="memoryMB")
    core: int
    slices: int = msgspec.field(name="sliceCount")
    placements: tuple[PluginMigPlacement, ...]


class PluginCard(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    index: int = 0
    count: int = 0
    devmem: int = 0
    devcore: int = 0
    type: str = ""
    numa: int = 0
    mode: str = ""
    health: bool = False
    profiles: tuple[PluginMigProfile, ...] = msgspec.field(default=(), name="migProfiles")
    custominfo: Mapping[str, int | str] | None = None


class DeviceEntry(msgspec.Struct, frozen=True):
    """One container's share of one device."""

    uuid: str
    memory_mib: int
    cores: int


def encode_register(cards: list[PluginCard], *, text: bool) -> str:
    if not text:
        return msgspec.json.encode(cards).decode()
    return "".join(
        f"{card.id},{card.count},{card.devmem},{card.devcore},NVIDIA-{card.type},{card.numa},"
        f"{str(card.health).lower()},{card.index},{card.mode}:"
        for card in cards
    )


def decode_register(value: str) -> list[PluginCard]:
    if value.startswith("["):
        return msgspec.json.decode(value, type=list[PluginCard])
    if ":" not in value:
        raise ValueError("it lists no card")
    cards = []
    for piece in filter(None, value.split(":")):
        fields = piece.split(",")
        if len(fields) == 7:
            fields += ["0", "hami-core"]
        if len(fields) != 9 or fields[6] not in TRUE + FALSE:
            raise ValueError(f"{piece!r} is not a card")
        uuid, count, memory, cores, model, numa, health, index, mode = fields
        cards.append(
            PluginCard(
                uuid, int(index), int(count), int(memory), int(cores), model, int(numa), mode, health in TRUE
            )
        )
    return cards


def decode_volcano_register(value: str) -> list[PluginCard]:
    cards = []
    for index, piece in enumerate(filter(None, value.split(":"))):
        uuid, count, memory, model, health, mode = piece.split(",")
        cards.append(PluginCard(uuid, index, int(count), int(memory), 100, model, 0, mode, health in TRUE))
    return cards


def decode_devices(value: str, kind: str = "NVIDIA") -> list[list[DeviceEntry]]:
    """One entry per container, and like the plugin one more for the empty text after the last `;`."""
    return [
        [_decode_grant(piece, kind) for piece in entry.split(":") if "," in piece]
        for entry in value.split(";")
    ]


def _decode_grant(piece: str, kind: str) -> DeviceEntry:
    fields = piece.split(",")
    if len(fields) < 4 or not all(_INTEGER.fullmatch(number) for number in fields[2:4]):
        raise ValueError(f"{piece!r} is not UUID,{kind},MiB,cores")
    if fields[0] and fields[1] != kind:
        raise ValueError(f"{piece!r} does not have the type {kind}")
    return DeviceEntry(fields[0], int(fields[2]), int(fields[3]))


def encode_devices(entries: list[list[DeviceEntry]], kind: str = "NVIDIA") -> str:
    return "".join(
        "".join(f"{grant.uuid},{kind},{grant.memory_mib},{grant.cores}:" for grant in entry) + ";"
        for entry in entries
    )


def take_entry(value: str, kind: str = "NVIDIA", *, compacting: bool) -> tuple[int, list[DeviceEntry], str]:
    """The first entry that holds cards, after its position, and the string as it is written back."""
    entries = [entry for entry in decode_devices(value, kind) if entry or not compacting]
    for position, entry in enumerate(entries):
        if entry:
            entries[position] = []
            return position, entry, encode_devices(entries, kind)
    raise ValueError("device request not found")


def served_entries(
    annotations: Mapping[str, str], allocated: str, to_allocate: str, kind: str = "NVIDIA"
) -> list[list[DeviceEntry]]:
    """The entries of the record that the plugin has emptied in the other string."""
    try:
        given, left = (
            [entry for entry in decode_devices(annotations[key], kind) if entry]
            for key in (allocated, to_allocate)
        )
    except (KeyError, ValueError):
        return []
    return given[: max(0, len(given) - len(left))]


def is_drained(value: str) -> bool:
    return "," not in value


def lock_holder(value: str) -> tuple[str, str] | None:
    """The namespace and name in a node lock, or None for the old form that is only a time."""
    taken_at, *holder = value.split(",")
    if not _RFC_3339.fullmatch(taken_at) or len(holder) not in (0, 2):
        raise ValueError(f"malformed node lock {value!r}")
    datetime.fromisoformat(taken_at)
    return (holder[0], holder[1]) if holder and all(holder) else None
