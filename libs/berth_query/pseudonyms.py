"""Stand-ins for the names in events. Any text counts as a name unless its field is known to hold none."""

import hmac
import re
from bisect import bisect
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from berth_model import events as e
from berth_model.config import Config
from berth_model.devices import DeviceFilter
from berth_model.fabric.facts import SWITCH_MAP, HyperNode
from berth_model.fabric.forms import FORMS
from berth_model.repair.facts import REPAIR
from berth_model.rules.facts import Fact, StorageDriver
from berth_model.sharing.facts import DEFAULT_QUEUE, PLUGINS_DIALECT, ROOT
from berth_model.sharing.selection import ORDINAL
from berth_model.snapshot import Image, Part

T = TypeVar("T")

# Fields with words that the rules read, or that a vendor or Berth chose.
_VOCABULARY = frozenset(
    """access_modes batch by driver effect family form keys kind marks mode model node_policy operator
    phase policy profile profiles protocol provisioner recovery rejected repelled_on resource state
    tier_name topology_key version""".split()  # noqa: SIM905
)
# Fields with label values, which selectors may compare as numbers.
_LABELS = frozenset(
    ("hami_node_selector", "labels", "match_labels", "node_selector", "selector", "value", "values")
)
# Mappings whose keys are such words, or those of labels. The keys of any other are names.
_KEYED_BY_WORDS = _LABELS | frozenset(
    """allocatable by_driver capability capacity deserved free guarantee hard min_resources problems resources
    shares""".split()  # noqa: SIM905
)
# Fields with sentences, which may quote names.
_PROSE = frozenset(
    ("about", "detail", "doubt", "holders", "message", "problem", "problems", "warnings", "why")
)
_AUTOMATIC_GROUP = "podgroup-"
# Names that the rules know. The letter that a stand-in starts with keeps its place among them.
_LANDMARKS, _LETTERS = (DEFAULT_QUEUE, _AUTOMATIC_GROUP, ROOT), "aeqs"
_KEPT = frozenset(("", DEFAULT_QUEUE, ROOT, "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job"))
_KEPT_WHOLE = frozenset(
    ("Separate", "SubHealth", SWITCH_MAP, *(form.node_label[1] for form in FORMS.values() if form.node_label))
)
# Huawei's chips have the same names on every node, and placement spells them itself.
_CHIP = re.compile(r"Ascend[0-9]{3}[A-Z]?-[0-9]{1,3}")
_NUMBER = re.compile(r"-?[0-9]{1,18}")


class Pseudonyms:
    """`note` every event first, since a stand-in holds the rank of its name among all names."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._names: set[str] = set()
        self._nodes: set[str] = set()
        self._ordinals: dict[str, str] = {}  # The number that ends a pod's name orders it within its group.
        self._stand_ins: dict[str, str] = {}

    def note(self, event: e.Event | Part) -> None:
        def collect(name: str, is_number: bool) -> str:
            if not is_number:
                self._names.add(name)
            return name

        _rewrite(event, collect, str)
        if isinstance(event, e.NodeObserved):
            self._nodes.add(event.node.name)
        elif isinstance(event, e.PodObserved) and (ordinal := ORDINAL.search(event.pod.name)):
            self._ordinals[event.pod.name] = ordinal[0]
        elif isinstance(event, Image):
            for each in (*map(e.NodeObserved, event.nodes), *map(e.PodObserved, event.pods)):
                self.note(each)

    def hide(self, event: T) -> T:
        if not self._stand_ins:
            digits = len(str(len(self._names)))
            self._stand_ins = {
                name: f"{_LETTERS[bisect(_LANDMARKS, name)]}{rank:0{digits}}{self._hash(name)}"
                + self._ordinals.get(name, "")
                for rank, name in enumerate(sorted(self._names))
            }
        return _rewrite(self._without_patterns(event), self._stand_in, self._hash)

    def _without_patterns(self, event: T) -> T:
        """No pattern would match the stand-ins, so a HyperNode lists the nodes instead."""
        if isinstance(event, Image):
            return replace(event, facts=tuple(map(self._without_patterns, event.facts)))
        if not (isinstance(event, e.FactObserved) and isinstance(fact := event.fact, HyperNode)):
            return event
        matched = {
            name for pattern in fact.patterns for name in filter(re.compile(pattern).search, self._nodes)
        }
        return replace(event, fact=replace(fact, nodes=(*fact.nodes, *sorted(matched)), patterns=()))

    def _stand_in(self, name: str, is_number: bool) -> str:
        return self._stand_ins.get(name, name) if is_number else self._stand_ins[name]

    def _hash(self, text: str) -> str:
        return text and hmac.digest(self._secret, text.encode(), "sha256").hex()[:10]


def without_prose(event: e.Event) -> e.Event:
    return _rewrite(event, lambda name, _: name, lambda _: "")


def _rewrite(event: T, rename: Callable[[str, bool], str], reword: Callable[[str], str]) -> T:
    """`rename` is told whether its text is a number in a label."""

    def part(name: str) -> str:
        if name.endswith(REPAIR):
            return part(name.removesuffix(REPAIR)) + REPAIR
        if name.startswith(_AUTOMATIC_GROUP):
            return _AUTOMATIC_GROUP + part(name.removeprefix(_AUTOMATIC_GROUP))
        if name.endswith(PLUGINS_DIALECT):
            return part(name.removesuffix(PLUGINS_DIALECT)) + PLUGINS_DIALECT
        return name if name in _KEPT or _CHIP.fullmatch(name) else rename(name, False)

    def path(text: str) -> str:
        return text if text in _KEPT_WHOLE else "/".join(map(part, text.split("/")))

    def label(text: str) -> str:
        return rename(text, True) if _NUMBER.fullmatch(text) else path(text)

    def walk(value: Any, change: Callable[[str], str]) -> Any:
        match value:
            case Enum():
                return value
            case str():
                return change(value)
            case tuple() | list() | frozenset():
                return type(value)(walk(item, change) for item in value)
            case dict():
                return {walk(key, path): walk(item, change) for key, item in value.items()}
            case Struct():
                return replace(value, **{name: field(value, name) for name in _fields_with_names(value)})
            case _:
                return value

    def field(owner: Struct, name: str) -> Any:
        value, change = getattr(owner, name), reword if name in _PROSE else label if name in _LABELS else path
        if isinstance(value, dict) and name in _KEYED_BY_WORDS:
            return {key: walk(item, change) for key, item in value.items()}
        return walk(value, change)

    rewritten: T = walk(event, path)
    return rewritten


def _fields_with_names(value: Struct) -> list[str]:
    if isinstance(value, Config):
        return ["node_selector", "hami_node_selector", "scaling"]
    if isinstance(value, DeviceFilter):
        return ["values"] if value.by == "id" else []
    if (value.kind() if isinstance(value, Fact) else getattr(value, "kind", "")) == StorageDriver.kind():
        return []
    # The `key` of anything but a fact is that of a label, a taint or an annotation.
    has_named_key = isinstance(value, Fact | e.FactRemoved)
    return [it for it in value.__struct_fields__ if it not in _VOCABULARY and (it != "key" or has_named_key)]
