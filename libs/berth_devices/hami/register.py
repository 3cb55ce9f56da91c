"""The node annotation in which a plugin lists its cards: JSON from v2.8, delimited text before."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated

import msgspec

from berth_model.api.devices import Device
from berth_model.errors import BadInput
from berth_model.text import printable, quoted

CORDON = "hami.io/device-cordon"

MAX_CARDS = 256
MAX_INT32 = 2**31 - 1

_Number = Annotated[int, msgspec.Meta(ge=0, le=MAX_INT32)]
_Slices = Annotated[int, msgspec.Meta(ge=0, le=64)]
_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), True) | dict.fromkeys(
    ("0", "f", "F", "false", "FALSE", "False"), False
)
# An id goes into device strings, which have no escaping.
_ID = re.compile(r"[^\s,:;]{1,128}")
_INTEGER = re.compile(r"[+-]?\d{1,10}", re.ASCII)


class MigPlacement(msgspec.Struct, frozen=True):
    start: _Slices
    size: Annotated[int, msgspec.Meta(ge=1, le=64)]


class RegisteredProfile(msgspec.Struct, frozen=True):
    name: Annotated[str, msgspec.Meta(pattern=r"^[!-~]{1,64}\Z")]
    memory_mib: _Number = msgspec.field(name="memoryMB")
    core: _Number = 0
    slices: _Slices = msgspec.field(default=0, name="sliceCount")
    placements: Annotated[tuple[MigPlacement, ...], msgspec.Meta(max_length=64)] | None = None


class CustomInfo(msgspec.Struct, frozen=True):
    network: _Number = msgspec.field(default=0, name="NetworkID")
    strategy: str | msgspec.UnsetType = msgspec.field(default=msgspec.UNSET, name="DeviceStrategy")
    board: str | msgspec.UnsetType = msgspec.field(default=msgspec.UNSET, name="AIC")


class RegisteredCard(msgspec.Struct, frozen=True):
    """JSON leaves out zero values, so a card with no `health` is unhealthy."""

    id: str
    index: _Number = 0
    count: _Number = 0
    devmem: _Number = 0
    devcore: _Number = 0
    type: str = ""
    numa: Annotated[int, msgspec.Meta(ge=-1, le=MAX_INT32)] = 0
    mode: str = ""
    health: bool = False
    profiles: Annotated[tuple[RegisteredProfile, ...], msgspec.Meta(max_length=64)] | None = msgspec.field(
        default=None, name="migProfiles"
    )
    custominfo: CustomInfo | None = None


def parse_boolean(text: str) -> bool:
    if text not in _BOOLEANS:
        raise BadInput(f"{quoted(text)} is not true or false")
    return _BOOLEANS[text]


def parse_integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise BadInput(f"{quoted(text)} is not a whole number")
    return int(text)


def decode_register(value: str) -> list[RegisteredCard]:
    """One bad card rejects the whole value, as it does upstream."""
    value = value.strip()
    try:
        if value.startswith("["):
            cards = msgspec.json.decode(value, type=list[RegisteredCard])
        elif ":" in value:
            cards = [_decode_text_card(piece) for piece in value.split(":") if piece]
        else:
            raise BadInput(f"{quoted(value)} is neither a JSON array nor cards that end in a colon")
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(printable(str(error), 200)) from None
    return checked(cards)


def checked(cards: list[RegisteredCard]) -> list[RegisteredCard]:
    if not 0 < len(cards) <= MAX_CARDS:
        raise BadInput(f"it lists {len(cards)} cards; expected 1 to {MAX_CARDS}")
    seen: set[str] = set()
    for card in cards:
        if not (_ID.fullmatch(card.id) and card.id.isprintable()):
            raise BadInput(f"{quoted(card.id)} is not a usable card id")
        if card.id in seen:
            raise BadInput(f"card {card.id} is listed twice")
        seen.add(card.id)
    return cards


def _decode_text_card(piece: str) -> RegisteredCard:
    fields = piece.split(",")
    if len(fields) == 7:
        fields += ["0", "hami-core"]
    if len(fields) != 9:
        raise BadInput(f"{quoted(piece)} has {len(fields)} fields; expected 7 or 9")
    card_id, count, memory, cores, model, numa, health, index, mode = fields
    numbers = {"count": count, "devmem": memory, "devcore": cores, "numa": numa, "index": index}
    card = {"id": card_id, "type": model, "health": parse_boolean(health), "mode": mode}
    return msgspec.convert(card | {key: parse_integer(text) for key, text in numbers.items()}, RegisteredCard)


def read_cards(
    annotations: Mapping[str, str], key: str, decode: Callable[[str], list[RegisteredCard]] = decode_register
) -> list[RegisteredCard]:
    """In order of index: a plugin lists them in a different order each time."""
    try:
        return sorted(decode(annotations[key]), key=lambda card: (card.index, card.id))
    except BadInput as error:
        raise BadInput(f"annotation {key}: {error}") from None


def as_device(card: RegisteredCard, family: str, resource: str, annotations: Mapping[str, str]) -> Device:
    return Device(
        family=family,
        id=card.id,
        index=card.index,
        model=printable(card.type, 128),
        slots=card.count,
        memory_mib=card.devmem,
        cores=card.devcore,
        numa=card.numa,
        healthy=card.health,
        mode=printable(card.mode, 32) or "hami-core",
        cordoned=card.id in map(str.strip, annotations.get(CORDON, "").split(",")),
        resource=resource,
    )
