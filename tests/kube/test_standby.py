"""When a standby's mirror may stand in for a list."""

import asyncio
from types import SimpleNamespace

import pytest

from berth_model.api.config import Config
from berth_plugins import default_registry
from berth_watcher import standby
from berth_watcher.decoding import Decoders
from berth_watcher.sources import NODES
from tests.e2e.harness import eventually
from tests.kube.mock import event, page, refusal, stream, thing

MIRRORED_AT = 7
ADDED_B = stream(event("ADDED", thing("b", "11")))
CASES = {
    "it is as new as the log": ([], MIRRORED_AT, [], ["a"]),
    "it catches up with a later log": ([], MIRRORED_AT + 1, [page(version="11"), ADDED_B], ["a", "b"]),
    "it cannot catch up with a later log": ([], MIRRORED_AT + 1, [page(version="12"), ADDED_B], None),
    "it lost its objects with an expired watch": ([page(version="12"), refusal(410)], MIRRORED_AT, [], None),
}


@pytest.mark.parametrize(("before", "position", "after", "taken"), CASES.values(), ids=CASES.keys())
async def test_a_mirror_is_taken_only_if_it_cannot_be_behind_the_log(
    server,
    mock_api,
    monkeypatch,
    before,
    position,
    after,
    taken,
):
    monkeypatch.setattr(standby, "SOURCES", [NODES])
    monkeypatch.setattr(standby, "MIN_OBJECTS", 1)
    monkeypatch.setattr(standby, "POLL_SECONDS", 0)
    monkeypatch.setattr(standby, "_MAX_AGE_SECONDS", 600)
    state = SimpleNamespace(position=MIRRORED_AT, ledger=SimpleNamespace(nodes=["a"]))
    it = standby.Standby(mock_api, state, Decoders(Config(), default_registry()), 600)
    server.answers = [page(thing("a"), version="10"), *before]
    running = asyncio.create_task(it.run())
    await eventually(lambda: len(server.requests) == len(before) + 2)
    running.cancel()
    server.answers = list(after)
    found = await it.take(NODES, position)
    assert (found and [node.name for node in found[0].items]) == taken
