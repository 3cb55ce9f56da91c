"""Reads HAMi's device-config.yaml as it is. Much of it is for the plugins."""

from pathlib import Path
from typing import Any

import msgspec.inspect as types

from berth_model.api.config.devices import DeviceConfig
from berth_model.api.config.section import Section
from berth_model.errors import BadInput
from berth_model.text import nearest_spelling, quoted
from berth_runtime.config.yaml_files import parse_documents, read_documents

_FILE = "device-config.yaml"


def read_device_config(written: Any, folder: Path) -> Any:
    """The keys that concern Berth, from the file's content, or from the path of the file or its ConfigMap."""
    source = "deviceConfig"
    if isinstance(written, str):
        source = str(folder / written)
        written = _only(read_documents(folder / written), source)
    if isinstance(written, dict) and written.get("kind") == "ConfigMap":
        data = written.get("data")
        if not (isinstance(data, dict) and isinstance(data.get(_FILE), str)):
            raise BadInput(f"{source}: the ConfigMap has no key {_FILE}")
        source = f"{source} ({_FILE})"
        written = _only(parse_documents(data[_FILE].encode(), source), source)
    if isinstance(written, dict) and isinstance(written.get("vnpus"), list):
        written = written | {"vnpus": {"configs": written["vnpus"]}}  # Its form in older versions.
    known = _known(written, types.type_info(DeviceConfig), source)
    if written and not known:
        raise BadInput(f"{source}: it has no section such as nvidia or vnpus, so it is not HAMi's {_FILE}")
    return known


def _only(documents: list[Any], source: str) -> Any:
    if len(documents) != 1:
        raise BadInput(f"{source}: expected one YAML document, found {len(documents)}")
    return documents[0]


def _known(value: Any, expected: types.Type, source: str) -> Any:
    match expected, value:
        case types.UnionType(types=(section, types.NoneType())), dict():
            return _known(value, section, source)
        case types.StructType(cls=section_type, fields=fields), dict() if issubclass(section_type, Section):
            known = {field.encode_name: field.type for field in fields}
            for name in (it for it in value if it not in section_type.unread_keys):
                if name not in known and (meant := nearest_spelling(str(name), known, cutoff=0.9)):
                    raise BadInput(f"{source}: unknown key {quoted(str(name))}; did you mean {meant}?")
            # The chart writes an empty string for a value that is not set.
            return {
                name: _known(item, known[name], source)
                for name, item in value.items()
                if name in known and item != ""
            }
        case types.VarTupleType(item_type=item_type), list():
            return [_known(item, item_type, source) for item in value]
        case _:
            return value
