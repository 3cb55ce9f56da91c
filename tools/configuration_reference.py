"""Writes docs/configuration.md from the fields of `Config`."""

import json
from collections.abc import Iterator

import msgspec
import msgspec.inspect as types

from berth_model.api.config import NODE_POLICY, Config
from berth_model.api.config.scaling import Selector
from berth_plugins import default_registry
from tools.markdown import GENERATED, table
from tools.meanings import meanings

_OPENING = f"""\
# Configuration

{GENERATED}

The configuration is one optional YAML file, given as `--config FILE` or `BERTH_CONFIG`. The chart's value `config` has
the same keys. Queues, eviction and topology need none of it: they act as soon as the objects that ask for them exist.

```yaml
schedulerNames: [berth, volcano]
nodeSchedulerPolicy: least-waste
eviction:
  minimumRunSeconds: 600
```

A change needs no restart. The watcher reads the file once a second, and records a change that it has seen twice as
`config.changed`, which is how the other services learn of it. Scheduling pauses while it reads the cluster again under
the new settings. Kubelets update a ConfigMap's file at different times, so a standby that takes over keeps the
leader's change for up to two minutes while its own file is behind.

A wrong key or value is refused at start, with the nearest valid spelling. If the file goes wrong later, the watcher
keeps the last good settings, and `berth status` says so. A file may have 16 MiB and 100 levels of nesting.

Below, `list[].key` is a key of each item of that list. A *label selector* is Kubernetes' own, with `matchLabels` and
`matchExpressions`."""

_HEADER = ("Key", "Type", "Default", "Meaning")
# Bounds from here on only guard against overflow, and would tell a reader nothing.
_HUGE = 10**9


def page() -> str:
    return "\n\n".join([_OPENING, "## General", *_section(Config, "")]) + "\n"


def _section(section: type[msgspec.Struct], path: str) -> Iterator[str]:
    """A table of its own keys, then each section inside it."""
    if rows := list(_rows(section, "")):
        yield table(_HEADER, rows)
    for field in _fields(section):
        if inner := _as_section(field.type):
            yield f"{'###' if path else '##'} `{path}{field.encode_name}`"
            yield meanings(section)[field.encode_name]
            yield from _section(inner, f"{path}{field.encode_name}.")


def _rows(section: type[msgspec.Struct], path: str) -> Iterator[tuple[str, ...]]:
    for field in _fields(section):
        if _as_section(field.type):
            continue
        key = path + field.encode_name
        yield f"`{key}`", _type(field.type), _default(field), meanings(section)[field.encode_name]
        if isinstance(field.type, types.VarTupleType) and (item := _as_section(field.type.item_type)):
            yield from _rows(item, f"{key}[].")


def _fields(section: type[msgspec.Struct]) -> tuple[types.Field, ...]:
    described = types.type_info(section)
    assert isinstance(described, types.StructType)
    return described.fields


def _as_section(kind: types.Type) -> type[msgspec.Struct] | None:
    if isinstance(kind, types.UnionType):  # With None, for a section that means something by being there.
        kind = kind.types[0]
    return kind.cls if isinstance(kind, types.StructType) and kind.cls is not Selector else None


def _type(kind: types.Type) -> str:
    match kind:
        case types.BoolType():
            return "boolean"
        case types.StrType():
            return "text"
        case types.IntType(ge=least, le=most):
            return "integer" + _bounds(least, most)
        case types.FloatType(ge=least, le=most):
            return "number" + _bounds(least, most)
        case types.LiteralType(values=values):
            return ", ".join(f"`{_yaml(value)}`" for value in values)
        case types.Metadata(extra_json_schema={"title": title}) if title == NODE_POLICY:
            return ", ".join(f"`{name}`" for name in sorted(default_registry().policies))
        case types.DictType():
            return "labels"
        case types.StructType(cls=section) if section is Selector:
            return "label selector"
        case types.VarTupleType(item_type=types.StrType(), max_length=most):
            return "list of text" + (f", up to {most}" if most else "")
        case types.VarTupleType():
            return "list"
        case types.UnionType(types=(first, types.NoneType())):
            return _type(first)
        case _:
            raise NotImplementedError(f"the reference has no word for {kind}")


def _bounds(least: float | None, most: float | None) -> str:
    if least is None or least <= -_HUGE:
        return ""
    return f", from {least:,}" if most is None or most >= _HUGE else f", {least:,} to {most:,}"


def _default(field: types.Field) -> str:
    if field.required:
        return "required"
    value = field.default_factory() if callable(field.default_factory) else field.default
    if value in (None, "", (), {}, Selector()):
        return ""
    if isinstance(value, tuple) and isinstance(value[0], msgspec.Struct):
        return "built in"
    return f"`{_yaml(value)}`"


def _yaml(value: object) -> str:
    match value:
        case tuple():
            return f"[{', '.join(map(_yaml, value))}]"
        case str() if value[0].isalpha():
            return value
        case _:
            return json.dumps(value)
