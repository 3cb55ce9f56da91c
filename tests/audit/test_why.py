from berth_devices import FAMILIES
from berth_model.batch import fold
from berth_query.why import explain
from berth_sandbox.workload import pod_manifest
from berth_simulator.inquiry import Inquiry
from tests.world import World


def why(world, key):
    inquiry = Inquiry(FAMILIES, key)
    for batch in world.log:
        fold(inquiry, batch)
    return explain(inquiry, key, world.now_ms)


def test_runners_up_are_those_of_the_moment_of_the_choice():
    world = World()
    for name in ("busy", "idle"):
        world.node(name, gpus=2)
    world.node("shy", gpus=2, taints=[{"key": "spare", "effect": "PreferNoSchedule"}])
    world.node("cpu")
    world.pod("first", gpus=1, gpumem_percentage=50)
    world.settle()
    world.pod("second", gpus=1, gpumem_percentage=50)
    world.pod("plain")
    world.settle()
    world.delete("first", "second")
    world.settle()

    answer = why(world, "default/second")
    assert (answer.state, answer.choice.fitting_nodes) == ("gone", 3)
    idle, shy = answer.choice.runners_up
    assert (idle.node, shy.node) == ("idle", "shy")
    assert "binpack preferred 0.5 of 2 nvidia.com/gpu in use to its 0 of 2" in idle.why
    assert "preferences" in shy.why
    assert "The other nodes: 1 without shareable devices." in answer.message
    assert "Runner-up idle: it was as full" in why(world, "default/first").message
    assert "Runner-up busy: it has accelerators" in why(world, "default/plain").message


def test_an_evicted_pod_names_its_claimant_until_its_name_is_used_again(day):
    answer = why(day, "007/batch")
    assert (answer.state, answer.eviction.claimant) == ("evicted", "shop/urgent")
    assert "It was on node gpu-b" in answer.message
    again = pod_manifest("batch", namespace="007", gpus=1, gpumem=1000)
    again["metadata"]["uid"] = "again"
    day.put_pod(again)
    day.settle()
    assert why(day, "007/batch").state == "waiting"


def test_a_shadow_says_that_a_pod_fits():
    world = World(shadow=True)
    world.node("a")
    world.pod("p")
    world.settle()
    assert why(world, "default/p").message.startswith("It fits, and waits for another scheduler")
