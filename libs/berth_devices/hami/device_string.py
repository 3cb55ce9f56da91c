"""The pod annotation that says which share of which card each container gets."""

from collections.abc import Sequence
from typing import NamedTuple

from berth_devices.hami.register import MAX_INT32, parse_integer
from berth_model.errors import BadInput
from berth_model.text import quoted


class Share(NamedTuple):
    uuid: str
    type: str
    memory: int
    cores: int


def encode_device_string(containers: Sequence[Sequence[Share]]) -> str:
    """One entry for every container, init containers first, also for those with no card."""
    return "".join(
        "".join(f"{share.uuid},{share.type},{share.memory},{share.cores}:" for share in shares) + ";"
        for shares in containers
    )


def decode_device_string(value: str) -> list[list[Share]]:
    entries = value.removesuffix(";").split(";") if value else []
    return [[_decode_share(piece) for piece in entry.split(":") if "," in piece] for entry in entries]


def _decode_share(piece: str) -> Share:
    fields = piece.split(",")
    if len(fields) < 4:
        raise BadInput(f"{quoted(piece)} has {len(fields)} fields; expected 4")
    share = Share(fields[0], fields[1], parse_integer(fields[2]), parse_integer(fields[3]))
    if not (0 <= share.memory <= MAX_INT32 and 0 <= share.cores <= MAX_INT32):
        raise BadInput(f"{quoted(piece)} has an amount out of range")
    if len(share.uuid) > 160 or not share.uuid.isprintable():
        raise BadInput(f"{quoted(share.uuid)} is not a usable card id")
    return share


def is_drained(value: str) -> bool:
    """The plugin empties one entry for each container that it serves."""
    return "," not in value
