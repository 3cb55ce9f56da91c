"""An exception in the reading of one object stops nothing else. The real watcher, on a cluster in memory."""

import asyncio

import pytest

from berth_model.api import events as e
from berth_sandbox.objects import pods_path
from berth_sandbox.workload import VOLCANO, queue_manifest
from berth_watcher import decoding, derived_fields
from berth_watcher.readers import ascend
from berth_watcher.readers.alike import PodReader
from berth_watcher.sources import FACT_SOURCES
from tests.faultsim.calm import Calm
from tests.faultsim.stage import Planted

ODD, MENDED = ({"metadata": {"labels": {"odd": value}}} for value in ("yes", None))


def raising(function, labels_of):
    def planted(*arguments):
        if "odd" in labels_of(*arguments):
            raise Planted
        return function(*arguments)

    return planted


@pytest.fixture
def pod_reader(monkeypatch):
    monkeypatch.setattr(PodReader, "read", raising(PodReader.read, lambda _, it: it.metadata.labels))


def test_a_waiting_pod_says_why_and_goes_on_once_it_is_changed(pod_reader):
    async def script(it):
        await it.node("n", gpus=2)
        await it.pod("bad", gpus=1, **ODD["metadata"])
        await it.pod("good", gpus=1)
        await it.until(lambda: it.runs("good") and "Berth failed to read it (Planted)" in it.reason("bad"))
        assert list(it.problems()) == ["pods default/bad"]
        await it.api.patch(f"{pods_path('default')}/bad", MENDED)
        await it.until(lambda: it.runs("bad") and not it.problems())

    Calm().play(script)


def test_a_pod_that_others_placed_is_charged_every_card_until_it_ends(pod_reader):
    async def script(it):
        await it.node("n", gpus=2)
        await it.pod("bad", gpus=1, scheduler="other", nodeName="n", **ODD["metadata"])
        await it.api.patch(f"{pods_path('default')}/bad/status", {"status": {"phase": "Running"}})
        await it.until(lambda: it.state.ledger.allocations)
        await it.pod("next", gpus=1)
        await it.until(lambda: "held by default/bad" in it.reason("next"))
        await it.api.delete(f"{pods_path('default')}/bad", {"gracePeriodSeconds": 0})
        await it.until(lambda: it.runs("next") and not it.problems())

    Calm().play(script)


def test_a_running_pod_keeps_its_charge_and_its_end_is_seen(pod_reader):
    async def script(it):
        path = f"{pods_path('default')}/bad"
        await it.node("n", gpus=2)
        await it.pod("bad", gpus=1)
        await it.until(lambda: it.runs("bad"))
        await asyncio.sleep(1)
        charged = dict(it.state.ledger.allocations)
        await it.api.patch(path, ODD)
        await it.until(it.problems)
        await asyncio.sleep(1)
        assert it.state.ledger.allocations == charged
        await it.api.patch(f"{path}/status", {"status": {"phase": "Succeeded"}})
        await it.until(lambda: not it.state.ledger.allocations)

    Calm().play(script)


def test_any_other_object_keeps_its_last_state(monkeypatch):
    source = FACT_SOURCES["Queue"]
    monkeypatch.setitem(vars(source), "read", raising(source.read, lambda it, *_: it.metadata.labels))

    async def script(it):
        queues = it.state.queues.specs
        await it.api.post(f"/apis/{VOLCANO}/queues", queue_manifest("bad", weight=1))
        await it.until(lambda: "bad" in queues)
        await it.api.patch(f"/apis/{VOLCANO}/queues/bad", ODD | {"spec": {"weight": 2}})
        await it.api.post(f"/apis/{VOLCANO}/queues", queue_manifest("good"))
        await it.until(lambda: "good" in queues and it.problems())
        assert queues["bad"].weight == 1
        await it.api.patch(f"/apis/{VOLCANO}/queues/bad", MENDED)
        await it.until(lambda: queues["bad"].weight == 2 and not it.problems())

    Calm().play(script)


LATER_STEPS = {
    "decoding a pod": (decoding, "decode_pod", lambda raw: bytes(raw).decode()),
    "amending a pod": (derived_fields, "stale_obstacle", lambda _, pod: pod.labels),
    "adding a node's health": (ascend, "with_health", lambda _, node: node.labels),
}


@pytest.mark.parametrize(("module", "name", "labels_of"), LATER_STEPS.values(), ids=LATER_STEPS)
def test_no_step_on_the_way_to_the_log_can_stop_the_watcher(monkeypatch, module, name, labels_of):
    monkeypatch.setattr(module, name, raising(getattr(module, name), labels_of))

    async def script(it):
        await it.node("n")
        await it.api.patch("/api/v1/nodes/n", ODD)
        await it.pod("bad", **ODD["metadata"])
        await it.pod("good")
        await it.until(lambda: it.runs("good"))
        await it.until(lambda: "(Planted)" in str(it.problems()) + it.reason("bad"))
        assert sum(type(event) is e.SyncRequested for event in it.events) == 1

    Calm().play(script)
