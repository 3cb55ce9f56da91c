"""Reads a node's NVIDIA cards: what the plugin registered, how they are linked, and their real size."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Annotated, NamedTuple

import msgspec
from msgspec.structs import replace

from berth_devices.hami.register import MAX_INT32, RegisteredCard, as_device, parse_integer, read_cards
from berth_devices.nvidia.mig import profiles_of
from berth_devices.nvidia.request import FAMILY, PLAIN_COUNT, count_names
from berth_model.api.config import Config
from berth_model.api.devices import WHOLE, Device
from berth_model.devices.family import NodeView
from berth_model.errors import BadInput
from berth_model.text import printable, quoted

REGISTER = "hami.io/node-nvidia-register"
HANDSHAKE = "hami.io/node-handshake"
SCORES = "hami.io/node-nvidia-score"
PHYSICAL_MEMORY = "nvidia.com/gpu.memory"
PHYSICAL_COUNT = "nvidia.com/gpu.count"
REPLICAS = "nvidia.com/gpu.replicas"  # Of each card, where NVIDIA's own plugin shares by time.


class _Scores(msgspec.Struct):
    uuid: str
    score: dict[str, Annotated[int, msgspec.Meta(ge=0, le=MAX_INT32)]] | None = None


class _Sign(NamedTuple):
    seen: str
    remedy: str  # If HAMi's plugin has left the node for good.


class _Ratios(NamedTuple):
    cores: Fraction
    memory: Fraction
    plugin_memory: Fraction


def read_devices(node: NodeView, config: Config) -> tuple[Device, ...]:
    names = count_names(config.device_config.nvidia)
    # Where both are advertised, the usual name belongs to NVIDIA's own plugin.
    resource = next((name for name in reversed(names) if name in node.allocatable), names[0])
    if REGISTER not in node.annotations:
        if resource in node.allocatable and (signs := list(_signs_of_hami(node, resource, config))):
            # Its count is one of slots. Taking it for whole cards would fail pods at the kubelet.
            raise BadInput(
                f"annotation {REGISTER} is missing though the node {' and '.join(it.seen for it in signs)}; "
                "restart HAMi's device plugin or, if NVIDIA's own has replaced it, "
                + " and ".join(it.remedy for it in signs)
            )
        return ()
    cards, ratios = read_cards(node.annotations, REGISTER), _ratios(node, config)
    scores: dict[str, dict[str, int]] = {}
    labelled_mib = 0
    with suppress(BadInput):
        scores = read_scores(node)
    # The label has one value, so it cannot describe a node with cards of several sizes.
    if len({card.devmem for card in cards}) == 1:
        with suppress(BadInput):
            labelled_mib = _read_label(node)
    devices = []
    for card in cards:
        device = as_device(card, FAMILY, resource, node.annotations)
        if scores:
            device = replace(device, links=tuple(_link(scores, card.id, other.id) for other in cards))
        devices.append(_carved(device, card) if card.mode == "mig" else _scaled(device, ratios, labelled_mib))
    return tuple(devices)


def _signs_of_hami(node: NodeView, resource: str, config: Config) -> Iterator[_Sign]:
    """Each may be left over from a plugin that is gone, but looks the same while that is only down."""
    if HANDSHAKE in node.annotations:
        yield _Sign("has HAMi's handshake", f"remove the annotation {HANDSHAKE}")
    if resource != PLAIN_COUNT:
        return
    # From v2.8 the plugin writes no handshake.
    if config.hami_node_selector and config.hami_node_selector.items() <= node.labels.items():
        yield _Sign("matches hamiNodeSelector", "change its labels or hamiNodeSelector")
    with suppress(BadInput):
        cards = parse_integer(node.labels.get(PHYSICAL_COUNT) or "0")
        replicas = max(1, parse_integer(node.labels.get(REPLICAS) or "1"))
        if 0 < cards * replicas < node.allocatable[resource]:
            yield _Sign(
                f"offers more {resource} than its label {PHYSICAL_COUNT} allows", "correct that label"
            )


def lint(node: NodeView) -> dict[str, str]:
    readers: dict[str, Callable[[NodeView], object]] = {"link scores": read_scores, "card size": _read_label}
    problems = {}
    for what, read in readers.items() if REGISTER in node.annotations else ():
        try:
            read(node)
        except BadInput as error:
            problems[what] = str(error)
    return problems


def read_scores(node: NodeView) -> dict[str, dict[str, int]]:
    try:
        rows = msgspec.json.decode(node.annotations.get(SCORES) or "null", type=list[_Scores] | None)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"annotation {SCORES}: {printable(str(error), 200)}") from None
    return {row.uuid: row.score or {} for row in rows or ()}


def _link(scores: dict[str, dict[str, int]], one: str, other: str) -> int:
    return 0 if one == other else max(scores.get(one, {}).get(other, 0), scores.get(other, {}).get(one, 0))


def _read_label(node: NodeView) -> int:
    text = node.labels.get(PHYSICAL_MEMORY) or "0"
    with suppress(BadInput):
        if 0 <= (memory_mib := parse_integer(text)) <= MAX_INT32:
            return memory_mib
    raise BadInput(f"label {PHYSICAL_MEMORY}: {quoted(text)} is not a number of MiB")


def _ratios(node: NodeView, config: Config) -> _Ratios:
    settings = config.overcommit
    ratios = [settings.cores, settings.memory, config.device_config.nvidia.device_memory_scaling or 1]
    if own := next((each for each in settings.nodes if each.selector.items() <= node.labels.items()), None):
        overrides = (own.cores, own.memory, own.device_memory_scaling)
        ratios = [override or ratio for override, ratio in zip(overrides, ratios, strict=True)]
    # Through the text, so that 1.1 is eleven tenths and not the float next to it.
    return _Ratios(*(Fraction(str(ratio)) for ratio in ratios))


def _scaled(device: Device, ratios: _Ratios, labelled_mib: int) -> Device:
    """The registered figures include the plugin's ratios, so only Berth's own are applied."""
    memory_mib, cores = int(device.memory_mib * ratios.memory), int(device.cores * ratios.cores)
    physical_mib = labelled_mib or math.ceil(device.memory_mib / ratios.plugin_memory)
    return replace(
        device,
        memory_mib=memory_mib,
        cores=cores,
        physical_mib=0 if physical_mib == memory_mib else physical_mib,
        registered_mib=0 if device.memory_mib == memory_mib else device.memory_mib,
        registered_cores=0 if device.cores == cores else device.cores,
    )


def _carved(device: Device, card: RegisteredCard) -> Device:
    profiles = profiles_of(card)
    # Even the profile that takes the whole card is a little smaller, and "100%" must still fit it.
    whole_mib = profiles[-1].memory_mib if profiles and profiles[-1].cores >= WHOLE else 0
    return replace(device, profiles=profiles, physical_mib=whole_mib)
