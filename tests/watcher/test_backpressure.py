"""The bound on the watcher's memory."""

import asyncio
from types import SimpleNamespace

import msgspec

from berth_kube.watch import Change, Changes
from berth_model.api.config import Config
from berth_plugins import default_registry
from berth_sandbox.fleet import NodeSpec, node_manifest
from berth_watcher import service
from berth_watcher.decoding import Decoders
from berth_watcher.owners import Owners
from berth_watcher.problems import ProblemTracker
from berth_watcher.readers.manifests import NodeManifest
from berth_watcher.sources import NODES
from tests.e2e.harness import eventually


async def test_a_watch_waits_while_too_much_is_unrecorded(monkeypatch):
    read = []

    async def endless_churn(*_):
        while True:
            read.append(msgspec.convert(node_manifest(NodeSpec(f"n-{len(read)}")), NodeManifest))
            assert len(read) < 100, "it never waits"
            yield Changes([Change(read[-1], deleted=True)])

    monkeypatch.setattr(service, "follow_with", endless_churn)
    monkeypatch.setattr(service, "MAX_UNRECORDED", 10)
    watcher, unrecorded = service.Watcher(default_registry(), None, None), {}
    watcher._unrecorded, watcher._owners, watcher._others_listed = (
        {NODES: unrecorded},
        Owners(None, {}),
        asyncio.Event(),
    )
    watcher._is_urgent, watcher._problem_tracker = False, ProblemTracker(watcher.state, lambda: None)
    watcher._unlisted, watcher._decoders = set(), Decoders(Config(), default_registry())
    following = asyncio.create_task(
        watcher._follow(NODES, Config(), SimpleNamespace(wake=lambda: None, now_ms=int))
    )
    await eventually(lambda: following.result() if following.done() else len(read) == 11)
    unrecorded.clear()
    await eventually(lambda: len(read) == 22)
    following.cancel()
