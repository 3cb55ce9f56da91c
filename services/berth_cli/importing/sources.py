"""Tells what each document is, and has it read in an order in which the more exact source wins."""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum, auto
from posixpath import basename
from typing import Any, NamedTuple

import msgspec

from berth_cli.importing import hami, volcano
from berth_cli.importing.translation import Translation, built_in, unsupported
from berth_model.errors import BadInput
from berth_model.text import printable, quoted
from berth_runtime.config.yaml_files import parse_documents

_FLAG = re.compile(r"(?:^|\s)--([\w-]+)(?:=(\S*)|\s+([^\s-]\S*))?")


class Kind(IntEnum):
    VOLCANO_FLAGS = auto()
    VOLCANO_VALUES = auto()
    VOLCANO_CONF = auto()
    HAMI_FLAGS = auto()
    HAMI_DEVICES = auto()
    HAMI_NODES = auto()
    HAMI_VALUES = auto()


class Part(NamedTuple):
    kind: Kind
    source: str
    content: Any
    file: str = ""  # Its key in a ConfigMap.


class _Container(msgspec.Struct):
    image: str = ""
    command: list[str | int] = []
    args: list[str | int] = []


class _VolcanoBasic(msgspec.Struct):
    scheduler_config_file: str = "config/volcano-scheduler.conf"


class _VolcanoCustom(msgspec.Struct):
    scheduler_name: str | None = None
    scheduler_config_override: str | None = None
    scheduler_sharding_mode: str | None = None
    ignored_provisioners: str | None = None


class _VolcanoValues(msgspec.Struct):
    basic: _VolcanoBasic | None = None
    custom: _VolcanoCustom | None = None


def parts_of(document: object, source: str) -> Iterator[Part]:
    """Of a whole installation's manifests, most objects have none."""
    match document:
        case {"items": [*items]} | [*items]:
            for item in items:
                yield from parts_of(item, source)
        case {"kind": "ConfigMap", "metadata": {"name": name}, "data": dict(data)}:
            yield from _in_config_map(data, f"{source} (ConfigMap {printable(str(name))})")
        case {
            "kind": "Deployment",
            "metadata": {"name": name},
            "spec": {"template": {"spec": {"containers": [*containers]}}},
        }:
            yield from _in_containers(containers, f"{source} (Deployment {printable(str(name))})")
        case {"kind": _}:
            pass
        case {"actions": _} | {"tiers": _}:
            yield Part(Kind.VOLCANO_CONF, source, document)
        case {"basic": _} | {"custom": _}:
            yield Part(Kind.VOLCANO_VALUES, source, document)
        case dict() if not hami.SECTIONS.isdisjoint(document):
            yield Part(Kind.HAMI_DEVICES, source, document)
        case dict() if not hami.TOP_KEYS.isdisjoint(document):
            yield Part(Kind.HAMI_VALUES, source, document)


def translate(parts: Iterable[Part]) -> Translation:
    translation, ordered = Translation(), sorted(parts, key=lambda part: part.kind)
    kinds = {part.kind for part in ordered}
    confs = _confs_in_use(ordered)
    if other := next((it for it in confs if it.content != confs[0].content), None):
        raise BadInput(f"{confs[0].source} and {other.source} are two configurations of Volcano; import one")
    if Kind.VOLCANO_FLAGS in kinds and kinds.isdisjoint((Kind.VOLCANO_CONF, Kind.VOLCANO_VALUES)):
        raise BadInput(
            f"{ordered[0].source}: its ConfigMap is missing, which says whether Volcano evicts pods"
        )
    for kind, translation.source, content, _ in ordered:
        match kind:
            case Kind.VOLCANO_FLAGS:
                volcano.import_flags(translation, content)
            case Kind.VOLCANO_VALUES:
                _import_volcano_values(translation, content, has_conf=bool(confs))
            case Kind.VOLCANO_CONF if content is confs[0].content:
                if kinds.isdisjoint((Kind.VOLCANO_FLAGS, Kind.VOLCANO_VALUES)):
                    volcano.import_flags(translation, {})
                volcano.import_conf(translation, content)
            case Kind.HAMI_FLAGS:
                hami.import_flags(translation, content)
            case Kind.HAMI_DEVICES:
                if kinds.isdisjoint((Kind.HAMI_FLAGS, Kind.HAMI_VALUES)):
                    hami.import_flags(translation, {})
                hami.import_device_config(translation, content)
            case Kind.HAMI_NODES:
                hami.import_node_configs(translation, content)
            case Kind.HAMI_VALUES:
                hami.import_values(translation, content, Kind.HAMI_DEVICES in kinds)
    _account_for_hami(translation, kinds)
    return translation


def _confs_in_use(parts: Sequence[Part]) -> list[Part]:
    """A ConfigMap may hold several, of which the scheduler's flag names one."""
    confs = [part for part in parts if part.kind is Kind.VOLCANO_CONF]
    named = {basename(it.content["scheduler-conf"][-1]) for it in parts if it.kind is Kind.VOLCANO_FLAGS}
    used = [it for it in confs if it.file in named]
    return [it for it in confs if it in used or it.source not in {each.source for each in used}]


def _account_for_hami(translation: Translation, kinds: set[Kind]) -> None:
    """What changes whatever its settings are."""
    if max(kinds) < Kind.HAMI_FLAGS:
        return
    if translation.settings.get("eviction", {}).get("preempt", True):
        change = (
            "Berth also preempts for shared devices; set eviction.preempt to false to stop all preemption"
        )
    else:
        change = "eviction.preempt is false for Volcano's sake, so that ends"
    translation.note(
        "HAMi's preemption", unsupported(f"it was kube-scheduler's, for CPU and memory. {change}")
    )
    if min(kinds) < Kind.HAMI_FLAGS and "nodeSelector" in translation.settings:
        why = "nodeSelector confines the pods of both. If they use different nodes, remove it"
        translation.note("a node selector for each scheduler", unsupported(why))


def _import_volcano_values(translation: Translation, written: object, has_conf: bool) -> None:
    values = translation.read("the values", written, _VolcanoValues)
    custom, file = values.custom or _VolcanoCustom(), (values.basic or _VolcanoBasic()).scheduler_config_file
    flags = {
        "scheduler-name": custom.scheduler_name,
        "scheduler-sharding-mode": custom.scheduler_sharding_mode,
        "ignored-provisioners": custom.ignored_provisioners,
    }
    volcano.import_flags(translation, {flag: [value] for flag, value in flags.items() if value})
    translation.note(
        "the other values",
        built_in("they say how Volcano is deployed, or concern its controllers, which stay"),
    )
    if has_conf:
        return
    if text := custom.scheduler_config_override:
        translation.source += " (custom.scheduler_config_override)"
        volcano.import_conf(translation, _only_document(text, translation.source))
    elif conf := volcano.shipped_conf(file):
        translation.source += f" (the chart's {file})"
        volcano.import_conf(translation, conf)
    else:
        raise BadInput(
            f"{translation.source}: it names {quoted(file)}, which the chart does not ship; import that file too"
        )


def _in_config_map(data: dict[Any, Any], source: str) -> Iterator[Part]:
    for key, text in data.items():
        match str(key), text:
            case "device-config.yaml", str():
                yield Part(Kind.HAMI_DEVICES, source, _only_document(text, source))
            case "config.json", str() if "nodeconfig" in text:
                yield Part(Kind.HAMI_NODES, source, text)
            # Volcano's admission, controllers and agent scheduler have such files too.
            case name, str() if name.endswith(".conf") and "tiers" in text and not name.startswith("agent-"):
                yield Part(Kind.VOLCANO_CONF, source, _only_document(text, source), name)


def _in_containers(containers: list[object], source: str) -> Iterator[Part]:
    for written in containers:
        try:
            container = msgspec.convert(written, _Container)
        except msgspec.ValidationError as error:
            raise BadInput(f"{source}: {printable(str(error))}") from None
        # Ascend-for-volcano starts it through a shell.
        line = " ".join(map(str, (*container.command, *container.args)))
        flags: dict[str, list[str]] = {}
        for flag in _FLAG.finditer(line):
            flags.setdefault(flag[1], []).append(
                (flag[3] or "true") if flag[2] is None else flag[2].strip("\"'")
            )
        if "scheduler-conf" in flags and "agent" not in f"{container.image} {flags['scheduler-conf']}":
            yield Part(Kind.VOLCANO_FLAGS, source, flags)
        elif "http_bind" in flags and "scheduler-name" in flags:
            yield Part(Kind.HAMI_FLAGS, source, flags)


def _only_document(text: str, source: str) -> object:
    documents = parse_documents(text.encode(), source)
    if len(documents) != 1:
        raise BadInput(f"{source}: expected one YAML document, found {len(documents)}")
    return documents[0]
