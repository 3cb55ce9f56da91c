"""Shadow mode and the node pool, on the deciding services in memory."""

import pytest
from msgspec.structs import replace

from berth_model.api import events as e
from berth_model.api.batch import fold
from berth_model.api.devices import Grant
from berth_model.api.objects import Phase, PodStatus
from berth_plugins import default_registry
from berth_sandbox.workload import group_manifest, pod_manifest
from berth_simulator.explain.shadow import EvictingGroup, Eviction, ShadowComparison
from tests.cli.conftest import Installation
from tests.world import World


@pytest.fixture
def world():
    world = World(shadow=True)
    world.node("a", gpus=1, gpu_memory_mib=1000)
    world.settle()
    yield world
    assert world.replay().differences == []


def bind_as_another_scheduler(world, name, node, memory_mib):
    grant = Grant(world.state.ledger.nodes[node].node.devices[0].id, memory_mib, 0)
    world.observe(e.PodProgressed(name, PodStatus(node, Phase.RUNNING, grants=(grant,))))
    world.settle()


def report(world):
    comparison = ShadowComparison(default_registry())
    for batch in world.log:
        fold(comparison, batch)
    return comparison.report(world.now_ms)


def switch(world, **settings):
    world.observe(e.ConfigChanged(replace(world.state.config, **settings)))
    world.settle()


def test_each_pod_is_answered_once_against_the_true_state(world):
    names = world.pods("p", 3, gpus=1, gpumem=600)
    world.advance(600_000)
    assert [each.offer for each in world.events(e.PlanShadowed)] == names
    assert world.state.ledger.allocations == {}
    assert [each.pod for each in report(world).placeable] == ["default/p-0"]


def test_a_gang_is_recorded_whole_and_placed_when_shadow_mode_ends(world):
    world.put(group_manifest("g", "default", minMember=2))
    names = world.pods("g", 2, gpus=1, gpumem=500, annotations={"scheduling.k8s.io/group-name": "g"})
    world.advance(600_000)
    assert [len(each.allocations) for each in world.events(e.PlanShadowed)] == [2]
    switch(world, shadow=False)
    assert world.placed(names) == names


def test_a_shadow_names_its_victims_and_evicts_nobody(world):
    world.pod("low", gpus=1, gpumem=1000)
    bind_as_another_scheduler(world, "low", "a", 1000)
    world.pod("high", gpus=1, gpumem=1000, priority=10)
    world.advance(600_000)
    assert world.events(e.PlanShadowed)[-1].victims == ("default/low",)
    assert world.events(e.EvictionOrdered) == []
    assert [(each.pod, each.evicts) for each in report(world).placeable] == [
        ("default/high", ["default/low"])
    ]
    assert report(world).evictions == [Eviction("default/low", "to make room for default/high")]


def test_a_group_without_pods_is_named_if_its_pods_would_evict(world):
    world.pod("low", gpus=1, gpumem=1000)
    bind_as_another_scheduler(world, "low", "a", 1000)
    world.put({"kind": "PriorityClass", "metadata": {"name": "top"}, "value": 10})
    for name, resource in (("evicts", "nvidia.com/gpu"), ("fits", "cpu")):
        world.put(
            group_manifest(
                name, "default", minMember=1, minResources={resource: "1"}, priorityClassName="top"
            )
        )
    world.settle()
    assert report(world).evicting_groups == [EvictingGroup("default/evicts", ["a"])]
    switch(world, eviction=replace(world.state.config.eviction, preempt=False))
    assert report(world).evicting_groups == []


def test_the_report_leads_with_whom_a_takeover_would_evict(world, run_aside, database_url):
    manifest = pod_manifest("job", gpus=1, gpumem=1000, labels={"fault-scheduling": "force"})
    manifest["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "j", "uid": "j", "controller": True}]
    world.put_pod(manifest)
    bind_as_another_scheduler(world, "job", "a", 1000)
    world.observe(e.NodeRemoved("a"))
    world.settle()
    run_aside((installation := Installation(database_url)).record(world))
    assert " ".join(installation.run("shadow").stdout.split()).startswith(
        "If Berth took over now, it would evict 1 pod. POD WHY default/job its node a is gone, so its job is restarted"
    )


def test_holds_end_when_shadow_mode_begins(world):
    switch(world, shadow=False)
    world.pod("low", gpus=1, gpumem=1000)
    world.settle()
    world.pod("high", gpus=1, gpumem=1000, priority=10)
    world.advance(60_000)
    assert "high" in world.state.ledger.allocations
    switch(world, shadow=True)
    assert list(world.state.ledger.allocations) == ["low"]


def test_the_report_has_differences_and_overbooked_cards(world):
    world.node("b", gpus=1, gpu_memory_mib=1000)
    for name, node, memory_mib in (("same", "a", 600), ("apart", "b", 300), ("over", "a", 600)):
        world.pod(name, gpus=1, gpumem=memory_mib)
        bind_as_another_scheduler(world, name, node, memory_mib)
    found = report(world)
    assert found.compared == 3
    assert [(each.pod, each.node, each.berth_node, bool(each.objection)) for each in found.differences] == [
        ("default/apart", "b", "a", False),
        ("default/over", "a", "b", True),
    ]
    assert [(each.excess, each.ongoing) for each in found.overbooked] == [("1200 of 1000 MiB", True)]
    world.delete("over")
    world.settle()
    assert [(each.pods, each.ongoing) for each in report(world).overbooked] == [
        (["default/over", "default/same"], False)
    ]


def test_the_report_in_words(world, run_aside, database_url):
    for name in ("first", "second"):
        world.pod(name, gpus=1, gpumem=600)
        bind_as_another_scheduler(world, name, "a", 600)
    world.pod("small")
    installation = Installation(database_url)
    run_aside(installation.record(world))
    words = " ".join(installation.run("shadow").stdout.split())
    assert "placed 1 of 2 pods differently" in words
    assert "would wait node a is short of GPU memory" in words
    assert "1200 of 1000 MiB ongoing default/first, default/second" in words
    assert words.endswith("default/small a -")


def test_nodes_outside_the_pool_take_no_pod_and_cost_no_queue():
    world = World(nodeSelector={"pool": "berth"})
    world.node("in", cpu_milli=1000, labels={"pool": "berth"})
    world.node("out", cpu_milli=64000)
    world.pod("theirs", cpu="60", nodeName="out")
    world.pods("p", 2, cpu="1", tolerations=[{"operator": "Exists"}])
    world.pod("plain", cpu="1")
    world.settle()
    assert [world.node_of(name) for name in ("p-0", "p-1", "plain")] == ["in", None, None]
    assert world.state.queues.usage.of_queue["default"]["cpu"] == 1000

    switch(world, node_selector={})
    world.node("out", cpu_milli=61000)
    world.settle()
    assert [world.node_of(name) for name in ("p-1", "plain")] == ["out", None]
