"""`berth defrag`: its plans, and the inventory's answers to them."""

import pytest

from berth_model.api import events as e
from berth_model.api.batch import OPERATOR, QUEUE_MANAGER
from berth_simulator.moves.defrag import plan_defrag
from tests.moves.site import HOUR_MS, Site, fragment, routes


@pytest.mark.parametrize("waited_ms", [0, HOUR_MS // 6], ids=["at once", "with a reservation"])
def test_it_shows_a_move_and_makes_it_only_when_told_to(site, waited_ms):
    fragment(site)
    site.pod("big", gpus=4)
    site.advance(waited_ms)
    plan = site.defrag()
    assert (routes(plan), plan.starts) == ([("one", "n-one", "n-three")], ["default/big"])
    site.settle()
    assert site.evicted() == []
    assert site.defrag(apply=True) == plan
    site.finish_moves()
    assert site.where() == {"three": "n-three", "onex": "n-three", "two": "n-two", "big": "n-one"}
    assert not site.state.queues.holds.by_offer
    assert site.defrag().moves == []


def test_a_small_old_pod_stays_and_a_larger_new_one_moves(site):
    site.nodes(3, gpus=4)
    site.run("old", "n-0", gpus=1)
    site.run("bare", "n-1", gpus=2, kind=None)
    site.advance(HOUR_MS)
    site.run("new", "n-2", gpus=2, priority=1000)
    site.pod("big", gpus=4)
    site.settle()
    assert routes(site.defrag()) == [("new", "n-2", "n-1")]


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": None},
        {"kind": "Experiment"},
        {"annotations": {"berth.dev/movable": "false"}},
        {"annotations": {"volcano.sh/preemptable": "false"}},
        {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}},
        {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
    ],
    ids=str,
)
def test_it_leaves_alone(site, fields):
    fragment(site, **fields)
    site.pod("big", gpus=4)
    site.settle()
    assert site.defrag().moves == site.defrag(nodes=1).moves == []


def test_two_plans_do_not_count_on_the_same_room(site):
    site.nodes(4, gpus=4)
    for index in range(4):
        site.run(f"p{index}", f"n-{index}", gpus=2)
    big = site.pods("big", 3, gpus=4)
    site.settle()
    assert len(site.defrag(apply=True).starts) == 2
    site.finish_moves()
    assert [pod for pod, node in site.where().items() if not node] == big[2:]
    assert len(site.evicted()) == 2


def test_a_gang_gets_several_nodes(site):
    site.nodes(3, gpus=4)
    for index in range(3):
        site.run(f"p{index}", f"n-{index}", gpus=1)
    site.gang("g", 2, gpus=4)
    site.settle()
    assert site.defrag(apply=True).starts == ["default/g"]
    site.finish_moves()
    assert all(site.where().values())


@pytest.mark.parametrize(("wanted", "freed"), [(1, ["n-one"]), (2, ["n-one"])])
def test_it_frees_the_nodes_with_the_least_work_and_uses_no_free_one(wanted, freed):
    site = Site(nodeSchedulerPolicy="spread")
    fragment(site)
    site.node("idle", gpus=4)
    assert site.defrag(wanted, apply=True).frees == freed
    site.finish_moves()
    assert set(site.where().values()) == {"n-two", "n-three"}


def test_one_deployment_leaves_two_nodes_in_one_plan(site):
    site.nodes(3, gpus=4)
    for index in range(3):
        site.run(f"web-{index}", f"n-{index}", owner="web", gpus=1)
    assert site.defrag(2, apply=True).frees == ["n-0", "n-1"]
    site.finish_moves()
    assert list(site.where().values()) == ["n-2"] * 3
    assert len(site.state.queues.holds.recent_plans_ms(0)) == 1


def wait_a_minute(site):
    site.now_ms += 60_000


REJECTIONS = {
    "a pod of the plan is gone": lambda site: site.delete("one"),
    "node n-three has changed meanwhile": lambda site: site.observe(e.NodeRemoved("n-three")),
    "evictions are paused": lambda site: site.append(OPERATOR, [e.SchedulingPaused(e.Pausable.EVICTIONS)]),
    "the disruption budget default/all allows 0 more": lambda site: site.budget("all", 0, app="any"),
    "it has waited too long": wait_a_minute,
}


@pytest.mark.parametrize(("why", "change"), REJECTIONS.items(), ids=REJECTIONS)
def test_the_inventory_checks_a_request_again(site, why, change):
    fragment(site, labels={"app": "any"})
    site.pod("big", gpus=4)
    site.settle()
    site.send(plan_defrag(site.deciders[QUEUE_MANAGER], site.now_ms)[1])
    change(site)
    site.settle()
    assert [it.why for it in site.events(e.MovesRejected)] == [why]
    assert site.evicted() == []


def test_a_request_that_is_sent_twice_moves_once(site):
    fragment(site)
    site.pod("big", gpus=4)
    site.settle()
    site.send(plan_defrag(site.deciders[QUEUE_MANAGER], site.now_ms)[1] * 2)
    site.finish_moves()
    assert (len(site.events(e.MovesAccepted)), site.evicted()) == (1, ["one"])
    assert site.node_of("big") == "n-one"


@pytest.mark.parametrize("waited_ms", [0, HOUR_MS // 6], ids=["at once", "with a reservation"])
def test_it_makes_room_for_a_podgroup_that_awaits_its_min_resources(site, waited_ms):
    fragment(site)
    site.group("job", 1, minResources={"nvidia.com/gpu": 5})  # One more pod is to come.
    site.members("job", 1, gpus=4)
    site.advance(waited_ms)
    assert routes(site.defrag(apply=True)) == [("one", "n-one", "n-two")]
    site.advance(10_000)
    rivals = site.pods("rival", 3, gpus=1)
    site.finish_moves()
    nodes = [site.node_of(it) for it in ("job-0", "onex", *rivals)]
    assert (nodes, site.evicted()) == (["n-one", "n-two", "n-two", None, None], ["one"])
    assert site.events(e.MovesRequested)[0].promise
