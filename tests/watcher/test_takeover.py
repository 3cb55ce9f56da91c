"""What a standby records when it takes over from its mirrors. The real services, in virtual time."""

import asyncio
from itertools import count
from unittest.mock import patch

import pytest

from berth_model.api import events as e
from berth_model.api.ascend import Health, HealthReport
from berth_model.api.batch import WATCHER, Batch, Header, fold
from berth_model.api.config import Config
from berth_model.errors import BadInput
from berth_model.state import State
from berth_plugins import default_registry
from berth_sandbox.fleet import NodeSpec, node_manifest
from berth_sandbox.objects import pods_path
from berth_watcher import config_file, sources, standby
from berth_watcher.derived_fields import DerivedFields
from berth_watcher.service import Watcher
from tests.faultsim.calm import Calm
from tests.faultsim.holdings import holdings
from tests.faultsim.loop import PROCESS
from tests.faultsim.test_leaks import SURROUNDINGS
from tests.world import node_fact

PATH = pods_path("default")


@pytest.fixture(autouse=True)
def mirror_a_small_cluster(monkeypatch):
    monkeypatch.setattr(standby, "SOURCES", [sources.PODS])
    monkeypatch.setattr(standby, "MIN_OBJECTS", 1)


class Pair(Calm):
    """Two watchers, each with a configuration file of its own, and a node of one card."""

    def __init__(self):
        super().__init__()
        self.files, self.lost = {}, b""  # The standby's watches lose the events with those bytes.
        self.berth._new[WATCHER] = lambda: Watcher(default_registry(), self.api, PROCESS.get().name)
        stream = self.api.stream

        async def lossy_stream(path, query, **options):
            async for chunk in stream(path, query, **options):
                if self.lost and PROCESS.get() is self.second:
                    chunk = b"".join(it for it in chunk.splitlines(keepends=True) if self.lost not in it)
                yield chunk

        self.api.stream = lossy_stream

    def _read(self, path):
        if isinstance(found := self.files.get(path, Config()), Exception):
            raise found
        return found

    def play(self, script):
        async def with_standby(_):
            await self.node("n", gpus=1)
            await self.pod("busy")
            changing = asyncio.create_task(self._keep_changing())
            self.berth._start(WATCHER)
            self.first, self.second = (it for it in self.berth.processes if it.service == WATCHER)
            await asyncio.sleep(3)
            await script()
            changing.cancel()

        seams = self.berth.seams()
        self.berth.seams = lambda: (*seams, patch.object(config_file, "read_config", self._read))
        super().play(with_standby)

    async def _keep_changing(self):
        """This API server sends no bookmarks."""
        for tick in count():
            await self.api.patch(f"{PATH}/busy", {"metadata": {"annotations": {"tick": str(tick)}}})
            await asyncio.sleep(1.01)

    async def take_over(self):
        synced_at = self.state.cluster_synced_at
        self.berth._kill(self.first)
        await self.until(lambda: self.state.cluster_synced_at > synced_at and self.state.ledger_synced, 60)

    def seen(self, kind):
        return [event for event in self.events if type(event) is kind]

    def recorded(self):
        return {it.name: it.status.node for it in self.state.pods.values() if it.name != "busy"}


@pytest.fixture
def taken(monkeypatch):
    """Whether each takeover could do without a list of pods."""
    found, take = [], standby.Standby.take

    async def note(self, source, position):
        mirrored = await take(self, source, position)
        found.extend([bool(mirrored)] if source is sources.PODS else ())
        return mirrored

    monkeypatch.setattr(standby.Standby, "take", note)
    return found


def test_what_changed_while_no_watcher_led_is_recorded_without_a_list(taken):
    run = Pair()

    async def script():
        await run.pod("old", gpus=1)
        await run.until(lambda: run.runs("old"))
        taking_over = asyncio.create_task(run.take_over())
        await asyncio.sleep(1)
        await run.api.delete(f"{PATH}/old", {"gracePeriodSeconds": 0})
        await run.pod("new", gpus=1)
        await taking_over
        await run.until(lambda: run.recorded() == {"new": "n"})

    run.play(script)
    assert taken == [True]


@pytest.mark.parametrize("lost", [b'"name":"holder"', b'"hami.io/bind-phase"'], ids=["the pod", "its bind"])
def test_a_mirror_whose_watch_lost_events_does_not_free_a_running_pods_card(lost):
    run = Pair()

    async def script():
        run.lost = lost
        await run.pod("holder", gpus=1)
        await run.until(lambda: run.runs("holder"))
        await run.pod("next", gpus=1)
        await asyncio.sleep(3)
        run.lost = b""
        await run.take_over()
        await asyncio.sleep(3)
        assert "nodeName" not in run.live("next")["spec"]
        assert run.recorded() == {"holder": "n", "next": ""}
        assert run.seen(e.AllocationReleased) == []

    run.play(script)


@pytest.mark.parametrize("lost", [b'"DELETED"', b'"Succeeded"'], ids=["its deletion", "its end"])
def test_nor_does_it_bring_back_a_pod_whose_card_another_has_now(lost):
    run = Pair()

    async def script():
        await run.pod("former", gpus=1)
        await run.until(lambda: run.runs("former"))
        run.lost = lost
        if b"DELETED" in lost:
            await run.api.delete(f"{PATH}/former", {"gracePeriodSeconds": 0})
        else:
            await run.api.patch(f"{PATH}/former/status", {"status": {"phase": "Succeeded"}})
        await run.pod("next", gpus=1)
        await run.until(lambda: run.runs("next"))
        await asyncio.sleep(3)
        run.lost = b""
        await run.take_over()
        assert {it.name for it in run.state.ledger.allocations.values()} == {"busy", "next"}

    run.play(script)


def test_any_other_lost_event_is_mended_when_the_mirrors_own_list_is_old(monkeypatch):
    monkeypatch.setattr("tests.faultsim.berth.RELIST_MS", 60_000)
    run = Pair()

    async def script():
        run.lost = b'"name":"unseen"'
        await asyncio.sleep(35)
        taking_over = asyncio.create_task(run.take_over())
        await asyncio.sleep(1)
        await run.pod("unseen", scheduler="other")
        await taking_over
        assert run.recorded() == {}
        await run.until(lambda: run.recorded() == {"unseen": ""}, 25)

    run.play(script)


def test_pods_that_wait_for_a_slow_list_of_another_kind_are_not_recorded_as_they_were_before_it():
    run = Pair()
    call, stream = run.api._call, run.api.stream

    async def slow_list(method, path, *arguments, **options):
        if path.endswith("/storageclasses"):
            await asyncio.sleep(12)
        return await call(method, path, *arguments, **options)

    async def slow_watch(path, query, **options):
        await asyncio.sleep(0.5 if PROCESS.get() else 0)
        async for chunk in stream(path, query, **options):
            yield chunk

    async def script():
        run.api._call, run.api.stream = slow_list, slow_watch
        taking_over = asyncio.create_task(run.take_over())
        await run.until(lambda: not run.state.cluster_synced_at)
        await asyncio.sleep(2)
        await run.pod("meanwhile", scheduler="other")
        await taking_over

    run.play(script)
    [meanwhile] = (it for it in run.seen(e.PodObserved) if it.pod.name == "meanwhile")
    assert run.events.index(meanwhile) < run.events.index(run.seen(e.ClusterSynced)[-1])


def test_what_a_standby_remembers_of_deleted_pods_goes_with_its_next_list(monkeypatch):
    monkeypatch.setattr("tests.faultsim.berth.RELIST_MS", 20_000)
    run = Pair()

    def remembered():
        held = holdings(run.second.task, SURROUNDINGS, ())
        return held["Mirror._deleted"], held["_Copy.removed"]

    async def script():
        await run.pod("brief", scheduler="other")
        await asyncio.sleep(1)
        await run.api.delete(f"{PATH}/brief")
        await asyncio.sleep(3)
        assert remembered() == (1, 1)
        await asyncio.sleep(20)
        assert remembered() == (0, 0)

    run.play(script)


OLD, NEW, NEWER = Config(), Config(handover_timeout_seconds=7), Config(handover_timeout_seconds=8)
BROKEN = BadInput("it is not YAML")
# The standby's file at the takeover and 30 s later, and what the log says from the first change on.
FILES = {
    "its kubelet is behind": (OLD, NEW, [NEW]),
    "it went wrong without ever being the new one": (BROKEN, BROKEN, [NEW]),
    "it is ahead": (NEWER, NEWER, [NEW, NEWER]),
    "it skips a change": (OLD, NEWER, [NEW, NEWER]),
    "the change is undone later": (NEW, OLD, [NEW, OLD]),
    "the change was undone before it arrived": (OLD, OLD, [NEW, OLD]),
}


@pytest.mark.parametrize(("at_takeover", "later", "recorded"), FILES.values(), ids=FILES.keys())
def test_a_takeover_does_not_bring_back_a_configuration_that_was_just_replaced(at_takeover, later, recorded):
    run = Pair()

    async def script():
        run.files = {run.first.name: NEW, run.second.name: at_takeover}
        await run.until(lambda: run.state.config == NEW and run.state.ledger_synced)
        await run.take_over()
        await asyncio.sleep(30)
        run.files[run.second.name] = later
        await asyncio.sleep(3)
        await run.until(lambda: run.state.config == recorded[-1], 100 if at_takeover is later is OLD else 0)

    run.play(script)
    assert [it.config for it in run.seen(e.ConfigChanged)] == [OLD, *recorded]


class Log:
    """Folded by a watcher that stands by."""

    def __init__(self):
        self.fields = DerivedFields(State(default_registry()))

    def append(self, *events):
        fold(self.fields, Batch(Header("", "", 1, len(events), WATCHER, 1, 0, 0, 0, 0), events))


def report_and_node(name):
    report = HealthReport(f"kube-system/mindx-dl-deviceinfo-{name}", {name: Health(fault="it is too hot")})
    return report, node_fact(node_manifest(NodeSpec(name)))


def test_a_standby_forgets_the_nodes_that_health_reports_named_once_they_are_gone():
    log, held = Log(), []
    for name in "abc":
        report, node = report_and_node(name)
        log.append(e.FactObserved(report), e.NodeObserved(node))
        log.append(e.NodeRemoved(name), e.FactRemoved(report.kind(), report.key))
        held.append(holdings(log.fields, (State,), ()).total())
    assert held == [0, 0, 0]


def test_a_new_node_gets_the_health_that_was_reported_in_its_own_batch():
    log, (report, node) = Log(), report_and_node("a")
    log.append(e.FactObserved(report), e.NodeObserved(node))
    [amended] = log.fields.amendments()
    assert amended.node.health.fault == "it is too hot"
    log.append(amended)
    assert list(log.fields.amendments()) == []
