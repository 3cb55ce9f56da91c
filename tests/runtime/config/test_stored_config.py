"""A key that Berth does not know: passed over in what a newer one stored, and refused in the file."""

import gzip
import json

import msgspec
import msgspec.inspect as types
import pytest

from berth_log.bundle import read_bundle
from berth_log.codec import decode_events
from berth_log.store.snapshots import pack, unpack
from berth_model.api.batch import FORMAT, Header
from berth_model.api.config import Config
from berth_model.api.events import ConfigChanged
from berth_model.api.snapshot import Snapshot
from berth_model.errors import BadInput
from berth_model.state.snapshots import snapshot_state
from berth_runtime.config import read_config
from tests.world import World

SELECTOR = {"matchExpressions": [{"key": "a", "operator": "Exists"}]}
SETTINGS = {
    "deviceConfig": {name: {} for name in ("amd", "biren", "vastai", "metax", "enflame")},
    "overcommit": {"nodes": [{"selector": {"a": "b"}}]},
    "scaling": {
        "groups": [{"priority": 1, "nodeSelector": SELECTOR}],
        "policies": [
            {
                "namespaceSelector": SELECTOR,
                "workloads": [{"kind": "Job", "name": "a"}],
                "groups": [{"priority": 1, "nodeSelector": SELECTOR}],
            }
        ],
    },
}
CONFIG = msgspec.convert(SETTINGS, Config)
HEADER = Header("a", "", 1, 1, "watcher", 1, 0, 0, 0, FORMAT)


def sections(kind, path=()):
    """The path to each section, whatever type holds it."""
    match kind:
        case types.StructType(fields=fields):
            yield path
            for field in fields:
                yield from sections(field.type, (*path, field.encode_name))
        case types.CollectionType(item_type=item) | types.DictType(value_type=item):
            yield from sections(item, (*path, 0))
        case types.UnionType(types=members):
            for member in members:
                yield from sections(member, path)


PATHS = list(sections(types.type_info(Config)))


def with_new_key(*paths):
    document = json.loads(msgspec.json.encode(CONFIG))
    for path in paths:
        section = document
        for step in path:
            section = section[step]
        section["fromNextYear"] = {"a": [1]}
    return document


def newer(stored):
    """With a new key in every section of each configuration in it."""
    old = msgspec.json.encode(CONFIG)
    assert old in stored
    return stored.replace(old, msgspec.json.encode(with_new_key(*PATHS)))


def test_the_log_opens():
    assert decode_events(HEADER, newer(msgspec.json.encode([ConfigChanged(CONFIG)]))) == [
        ConfigChanged(CONFIG)
    ]


def test_a_snapshot_and_a_bundle_open(tmp_path):
    world = World(**SETTINGS)
    world.settle()
    image, fields = snapshot_state(world.state), msgspec.structs.fields(Snapshot)[2:]
    snapshot = Snapshot(HEADER, image, *(field.type() for field in fields))
    parts = [gzip.compress(newer(msgspec.json.encode(image))), *(pack(field.type()) for field in fields)]
    assert unpack(HEADER, parts) == snapshot

    heading = b'{"events": 1, "names_hashed": false, "snapshot_format": 1}\n'
    (tmp_path / "bundle").write_bytes(heading + newer(msgspec.json.encode(snapshot)))
    assert list(read_bundle(tmp_path / "bundle")) == [snapshot]


# HAMi's file holds its plugins' keys too.
@pytest.mark.parametrize("path", [it for it in PATHS if it[:1] != ("deviceConfig",)], ids=str)
def test_the_file_is_refused(tmp_path, path):
    (tmp_path / "berth.yaml").write_text(json.dumps(with_new_key(path)))
    with pytest.raises(BadInput, match=r"unknown key .*fromNextYear"):
        read_config(tmp_path / "berth.yaml")
