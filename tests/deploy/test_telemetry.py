"""Lineage, sampling and gauges, over the log of a cluster in memory."""

import logging
import subprocess
import sys

import pytest
from msgspec.structs import replace

from berth_devices import FAMILIES
from berth_model import events as e
from berth_model.batch import BINDER, SERVICES
from berth_model.errors import BadInput
from berth_model.state import State
from berth_model.traces import trace_id, trace_key
from berth_runtime.logs import JsonFormat, TextFormat
from berth_runtime.metrics.devices import handover_metrics
from berth_runtime.metrics.registry import attach_metrics
from berth_runtime.otel_settings import wants_traces
from berth_runtime.telemetry import Telemetry
from berth_runtime.tracing import Tracing
from berth_sandbox.workload import group_manifest
from tests.deploy.collector import Collector
from tests.sharing.team import LINK
from tests.world import World


def observe(world, observer, writers=SERVICES):
    state = State(FAMILIES)
    for batch in world.log:
        for record in batch.records():
            observer.note(state, record, batch.header.writer in writers)
            state.evolve(record)


@pytest.fixture
def collector(monkeypatch):
    with Collector() as running:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", running.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield running


def export(world):
    for service in SERVICES:
        tracing = Tracing(service)
        observe(world, tracing, [service])
        tracing.close()


def test_a_ratio_keeps_or_drops_whole_traces_and_other_schedulers_pods_have_none(collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    world = World()
    world.node("n")
    names = world.pods("p", 20)
    world.pods("foreign", 20, scheduler="default-scheduler", nodeName="n")
    world.settle()
    export(world)
    kept = {span.trace for span in collector.spans}
    assert set() < kept < {trace_id(trace_key(world.state, world.state.pods[name])) for name in names}
    for trace in kept:
        assert len({span.service for span in collector.spans if span.trace == trace}) == len(SERVICES)


def test_an_undone_gang_links_to_the_bind_that_failed(collector):
    world = World()
    world.node("n")
    world.put(group_manifest("gang", "default", minMember=2))
    world.pods("p", 2, annotations={LINK: "gang"})
    while not world.events(e.AllocationCommitted):
        assert any([world.step(service) for service in ("queue-manager", "placement", "inventory")])  # noqa: C419
    world.append(BINDER, [e.BindVoided("p-1", 0, "denied", refused=True)])
    world.step("inventory")
    export(world)
    (voided,), (undone,) = collector.named("bind.voided"), collector.named("gang.undone")
    assert undone.links == [voided.id]
    assert {tuple(order.links) for order in collector.named("eviction.ordered")} == {(undone.id,)}


def test_drift_counts_berths_pods_that_somebody_else_bound():
    world = World()
    world.node("n")
    world.pod("planned")
    world.settle()
    world.pod("foreign", scheduler="default-scheduler", nodeName="n")
    world.pod("taken", cpu="1000")
    world.settle()
    world.observe(e.PodProgressed("taken", replace(world.state.pods["taken"].status, node="n")))
    world.settle()
    telemetry = Telemetry()
    registry = attach_metrics("inventory", telemetry, ())
    observe(world, *telemetry.observers)
    assert [
        registry.get_sample_value("berth_drift_total", {"kind": it}) for it in ("unplanned", "moved")
    ] == [1, 0]


def test_lock_age_runs_while_a_bound_pod_awaits_its_plugin():
    world = World()
    world.node("n", gpus=1)
    world.pod("p", gpus=1)
    world.settle()
    for awaits, ages in ((True, [({"node": "n"}, 7)]), (False, [])):
        world.observe(e.PodProgressed("p", replace(world.state.pods["p"].status, awaits_devices=awaits)))
        (family,) = handover_metrics(world.state, {"p": 1000}, 8000)
        assert [(it.labels, it.value) for it in family.samples] == ages


ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}
SETTINGS = {
    "nothing set": ({}, False),
    "an endpoint": (ENDPOINT, True),
    "an empty endpoint": ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, False),
    "the exporter alone": ({"OTEL_TRACES_EXPORTER": "otlp"}, True),
    "no exporter": (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, False),
    "the SDK disabled": (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, False),
}


@pytest.mark.parametrize(("environment", "wanted"), SETTINGS.values(), ids=SETTINGS.keys())
def test_the_standard_variables_turn_traces_on(environment, wanted):
    assert wants_traces(environment) is wanted


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318"),
    ],
)
def test_a_setting_that_would_export_nothing_is_named(name, value):
    with pytest.raises(BadInput, match=name):
        wants_traces(ENDPOINT | {name: value})


def test_telemetry_that_is_off_has_no_observer_and_is_not_even_imported():
    script = """
import asyncio, sys
from berth_cli.services import Observing, observed

async def main():
    async with observed("placement", Observing()) as telemetry:
        print(telemetry.observers, telemetry.traceparent, {"opentelemetry", "prometheus_client"} & set(sys.modules))

asyncio.run(main())
"""
    result = subprocess.run([sys.executable, "-c", script], env={}, capture_output=True, text=True)
    assert result.stdout == "[] None set()\n", result.stderr


@pytest.mark.parametrize("formatter", [TextFormat, JsonFormat])
def test_a_librarys_message_loses_its_credentials(formatter):
    error = ValueError("bad postgresql://db/berth?password=hunter2")
    record = logging.makeLogRecord(
        {"msg": "lost nats://berth:hun@ter2@bus:4222", "exc_info": (ValueError, error, None)}
    )
    line = formatter("binder").format(record)
    assert "bus:4222" in line
    assert "ter2" not in line
