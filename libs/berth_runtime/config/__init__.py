"""Reads the configuration file."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec
import msgspec.inspect as types
import yaml

from berth_model.api.config import NODE_POLICY, Config
from berth_model.errors import BadInput
from berth_model.text import advise, printable, quoted
from berth_plugins import default_registry
from berth_runtime.config.device_config import read_device_config
from berth_runtime.config.yaml_files import read_documents

# Set by `berth up --shadow`, so that no edit of the file can end shadow mode.
FORCE_SHADOW = "BERTH_SHADOW"
# With only Berth's own scheduler name, shadow mode would have no pods to compare.
_SHADOWED_SCHEDULERS = ["berth", "default-scheduler", "hami-scheduler", "volcano"]


def is_shadow_forced() -> bool:
    return os.environ.get(FORCE_SHADOW) == "true"


def read_config(path: Path | None) -> Config:
    documents = read_documents(path, words=True) if path else []
    if len(documents) > 1:
        raise BadInput(f"{path}: expected one YAML document, found {len(documents)}")
    try:
        written = documents[0] if documents else {}
        if path and isinstance(written, dict) and written.get("deviceConfig") is not None:
            written["deviceConfig"] = read_device_config(written["deviceConfig"], path.parent)
        config = convert_config(written)
        if not (config.shadow or is_shadow_forced()):
            return config
        names = written.get("schedulerNames") or _SHADOWED_SCHEDULERS
        return convert_config(written | {"schedulerNames": names, "shadow": True})
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def convert_config(written: object) -> Config:
    try:
        return msgspec.convert(_tidy(written, types.type_info(Config), ""), Config, strict=False)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$.")
        problem = re.sub(r"`str` matching regex .*", "a name of letters, digits, dashes and dots", problem)
        where = f"{key.rstrip('`')}: " if key else ""
        raise BadInput(f"{where}{printable(problem)}") from None


def _tidy(value: Any, expected: types.Type, key: str) -> Any:
    """Drops keys with no value. Refuses wrong enum values, and unknown keys, which the log's decoder would ignore."""
    match expected, value:
        case types.UnionType(types=(types.StructType() as section, types.NoneType())), dict():
            return _tidy(value, section, key)
        case types.StructType(fields=fields), dict():
            known = {field.encode_name: field.type for field in fields}
            prefix = f"{key}." if key else ""
            for name in value:
                if name not in known:
                    raise BadInput(
                        f"unknown key {quoted(f'{prefix}{name}')}; {advise(str(name), list(known))}"
                    )
            return {
                name: _tidy(item, known[name], prefix + name)
                for name, item in value.items()
                if item is not None
            }
        case types.VarTupleType(item_type=item_type), list():
            return [_tidy(item, item_type, f"{key}[{index}]") for index, item in enumerate(value)]
        case types.DictType(value_type=types.StrType()), dict():
            # Label values are text, whatever YAML makes of `80`.
            return {name: str(it) if isinstance(it, int) else it for name, it in value.items()}
        case types.BoolType(), str():
            return yaml.SafeLoader.bool_values.get(value.lower(), value)
        case types.Metadata(extra_json_schema={"title": title}), _ if title == NODE_POLICY:
            return _tidy(str(value), types.LiteralType(tuple(sorted(default_registry().policies))), key)
        case types.LiteralType(values=valid), str() if value not in valid:
            raise BadInput(
                f"{key}: {quoted(value)} is unknown; {advise(value, [str(word) for word in valid])}"
            )
        case _:
            return value
