import json
from pathlib import Path

import msgspec
import pytest

from berth_devices.hami.device_string import Share, decode_device_string, encode_device_string, is_drained
from berth_devices.hami.lock import HamiLock
from berth_devices.hami.register import decode_register
from berth_model.errors import BadInput

VECTORS = json.loads(Path(__file__).with_name("hami-vectors.json").read_text())["vectors"]


def vectors(*formats, rejected=False):
    chosen = [each for each in VECTORS if each["format"] in formats and ("error" in each) == rejected]
    return pytest.mark.parametrize("vector", chosen, ids=[each["name"] for each in chosen])


@vectors("node-json", "node-text")
def test_registers(vector):
    for card, expected in zip(decode_register(vector["wire"]), vector["decoded"], strict=True):
        fields = json.loads(msgspec.json.encode(card))
        assert {key: value for key, value in fields.items() if value is not None} == expected


@vectors("pod-devices")
def test_device_strings(vector):
    decoded = [[Share(**share) for share in container] for container in vector["decoded"]]
    assert decode_device_string(vector["wire"]) == decoded
    if vector["direction"] == "both":
        assert encode_device_string(decoded) == vector["wire"]


@vectors("pod-devices-drain", "pod-devices-drain-compacting")
def test_a_string_is_drained_only_after_the_last_call(vector):
    assert [is_drained(each) for each in (vector["wire"], *vector["after_each_call"])] == [False, False, True]


@vectors("node-lock")
def test_locks(vector):
    holder, expected = HamiLock().decode(vector["wire"]), vector["decoded"]
    assert holder == (expected["unix_time"] * 1000, expected["namespace"] or "", expected["pod"] or "")
    if vector["direction"] == "both":
        assert HamiLock().encode(holder) == vector["wire"]


@vectors("node-text", "pod-devices", "node-lock", rejected=True)
def test_rejected_values(vector):
    decode = {
        "node-text": decode_register,
        "pod-devices": decode_device_string,
        "node-lock": HamiLock().decode,
    }
    with pytest.raises(BadInput):
        decode[vector["format"]](vector["wire"])


@pytest.mark.parametrize(
    "value",
    [
        "",
        "[]",
        "[{",
        "no colon",
        '[{"id":"a","devmem":-1}]',
        '[{"id":"a","devmem":99999999999999999999}]',
        '[{"id":"a"},{"id":"a"}]',
        '[{"id":"a,b"}]',
        '[{"id":"a\\u0000"}]',
        '[{"id":"a","x":' + "[" * 100_000,
        "a,10,lots,100,T4,0,true:",
        "a,10,100,100,T4,0,yes:",
        "a,10,100,100,T4,0,true,-1,hami-core:",
    ],
    ids=lambda value: value[:40],
)
def test_a_garbled_register_is_refused_in_printable_words(value):
    with pytest.raises(BadInput) as refusal:
        decode_register(value)
    assert str(refusal.value).isprintable()
