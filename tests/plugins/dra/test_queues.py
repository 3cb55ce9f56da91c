"""Queues limit and share DRA devices by what is really granted."""

import pytest

from berth_model.api import events as e
from berth_model.api.reasons import Reason
from berth_model.queues.shares import Shares
from berth_sandbox.dra.drivers import HAMI, MIG_CLASS, NVIDIA, Driver
from berth_sandbox.dra.manifests import first_available, request
from tests.model.state.snapshots import Comparison, at_markers, mark, restored
from tests.plugins.dra.cluster import FABRIC, mig, share
from tests.team import GPU, counts

GIB = 1 << 30
GPUS, SHARES, MIGS = (f"deviceclass/{it}" for it in (NVIDIA, HAMI, MIG_CLASS))

COSTS = {
    "whole": ("nvidia", request(count=2), {GPU: 2000, GPUS: 2000, f"memory.{GPUS}": 160 * GIB}),
    "all": ("nvidia", request(allocationMode="All"), {GPU: 3000, GPUS: 3000, f"memory.{GPUS}": 240 * GIB}),
    "a share": ("hami", share(20), {GPU: 250, SHARES: 250, f"memory.{SHARES}": 20 * GIB}),
    "the alternative that was taken": (
        "nvidia",
        first_available("gpu", request(name="many", count=8), request(name="one")),
        {GPU: 1000, GPUS: 1000, f"memory.{GPUS}": 80 * GIB},
    ),
    "admin access": ("nvidia", request(adminAccess=True), {}),
}


@pytest.mark.parametrize(("driver", "wanted", "cost"), COSTS.values(), ids=COSTS)
def test_what_a_claim_costs(world, driver, wanted, cost):
    world.node("n", gpus=3, driver=driver)
    world.claim("c", wanted)
    world.pod("p", claims=["c"])
    world.settle()
    assert world.state.ledger.allocations["p"].shares == cost


def test_partitions_cost_their_part_of_a_gpu(world):
    world.node("n", gpus=1, driver="nvidia-mig")
    world.claim("c", mig("3g.40gb", count=2))
    world.pod("p", claims=["c"])
    world.settle()
    assert world.used(MIGS) == 2000
    assert 750 < world.used(GPU) <= world.state.queues.capacity.total[GPU] == 1000


@pytest.mark.parametrize(
    ("key", "limit", "placed"), [(SHARES, 1, 4), (f"memory.{SHARES}", "50Gi", 2), (GPU, "0.75", 3)]
)
def test_a_capability_limits_shares(world, key, limit, placed):
    world.node("n", gpus=2, driver="hami")
    world.queue("q", capability={key: limit})
    pods = world.lone("p", 6, "q", templates=["20gi"])
    world.advance(5000)
    assert len(world.placed(pods)) == placed
    assert key in world.reason(pods[-1])
    world.delete(pods[0])
    world.settle()
    assert len(world.placed(pods)) == placed


def test_one_limit_covers_plugins_claims_and_extended_resources(world):
    world.node("dra", gpus=4, driver="nvidia")
    world.node("plugin", gpus=1, plugin="plain")
    assert world.state.queues.capacity.total[GPU] == 5000
    world.queue("q", capability={GPU: 3})
    counted = world.lone("counted", 2, "q", gpus=1, annotations={"hami.io/node-scheduler-policy": "spread"})
    world.settle()
    claiming = world.lone("claiming", 2, "q", templates=["gpu"])
    world.settle()
    assert sorted(map(world.node_of, counted)) == ["dra", "plugin"]
    assert len(world.placed(claiming)) == 1


def test_another_class_for_the_same_devices_is_no_way_around_a_limit(world):
    world.node("n", gpus=4, driver="nvidia")
    world.device_class("mine", NVIDIA)
    world.template("mine", request("mine"))
    world.queue("q", capability={GPU: 1})
    pods = world.lone("p", 2, "q", templates=["mine"])
    world.settle()
    assert len(world.placed(pods)) == 1


def test_a_full_queue_may_still_share_the_claim_that_it_has(world):
    world.node("n", gpus=2, driver="nvidia")
    world.queue("q", capability={GPU: 1})
    world.claim("shared")
    pods = world.gang("gang", 3, queue="q", claims=["shared"])
    world.settle()
    pods += world.lone("late", 1, "q", claims=["shared"])
    world.settle()
    assert (world.placed(pods), world.used(GPU, "q")) == (pods, 1000)


def test_sharing_the_claim_of_a_hold_is_no_way_around_a_limit(world):
    world.node("n", gpus=2, driver="nvidia")
    world.queue("q", capability={GPU: 1})
    world.lone("low", 1, "q", templates=["gpu"])
    world.settle()
    world.claim("shared")
    pods = world.lone("high", 2, "q", claims=["shared"], priority=9)
    world.settle()
    assert not world.placed(pods)
    world.play_out()
    assert (world.placed(pods), world.evicted()) == (pods, ["low-0"])


@pytest.mark.parametrize("key", [GPU, GPUS])
@pytest.mark.parametrize("others_key", [GPU, GPUS])
def test_a_queue_reclaims_what_it_deserves_under_either_name(world, key, others_key):
    world.node("n", gpus=4, driver="nvidia")
    world.queue("owner", deserved={key: 3})
    world.queue("borrower", deserved={others_key: 1})
    borrowed = world.lone("b", 4, "borrower", templates=["gpu"])
    world.settle()
    owned = world.lone("o", 4, "owner", templates=["gpu"])
    for _ in range(4):
        world.advance(60_000)
        world.play_out()
    assert counts(world, owned, borrowed) == [3, 1]


def test_queues_share_by_weight(world):
    world.node("n", gpus=2, driver="hami")
    lots = []
    for name in "ab":
        world.queue(name)
        lots.append(world.lone(name, 8, name, templates=["20gi"]))
        world.play_out()
    world.advance(60_000)
    world.play_out()
    assert counts(world, *lots) == [4, 4]


def test_a_queue_is_not_put_behind_for_having_the_few_gpus_with_a_dra_driver(world):
    world.node("dra", gpus=2, driver="nvidia")
    world.node("plugin", gpus=6, plugin="plain")
    for name in "ab":
        world.queue(name)
    world.lone("b-claims", 2, "b", templates=["gpu"])
    world.settle()
    world.lone("a-counts", 4, "a", gpus=1)
    world.settle()
    lots = [world.lone(name, 2, name, gpus=1) for name in "ab"]
    world.settle()
    assert (counts(world, *lots), world.evicted()) == ([0, 2], [])


def test_capacity_follows_the_slices(world):
    world.nodes(2, gpus=2, driver="nvidia")
    world.links(3)
    total = world.state.queues.capacity.total
    assert (total[GPU], total[GPUS], total[f"deviceclass/{FABRIC}"]) == (4000, 4000, 3000)
    world.publish("n-0", Driver("nvidia", 2, "A100", 81920, tainted=(1,)))
    world.settle()
    assert total[GPU] == 4000, "a fault may pass"
    world.advance(3_600_000)
    assert total[GPU] == 3000
    gang = world.gang("gang", 4, templates=["gpu"])
    world.advance(5000)
    assert world.state.waiting[gang[0]].refusal.reason is Reason.NEVER_FITS
    world.template("tolerant", request(tolerations=[{"operator": "Exists"}]))
    tolerant = world.gang("tolerant", 4, templates=["tolerant"])
    world.settle()
    assert world.placed(tolerant) == tolerant


def let_reclaim(world):
    for _ in range(3):
        world.advance(60_000)
        world.play_out()


def sharers(world, claim, queue, is_gang):
    world.claim(claim)
    if is_gang:
        return world.gang(claim, 3, queue=queue, claims=[claim])
    return world.lone(claim, 3, queue, claims=[claim])


@pytest.mark.parametrize("is_gang", [True, False])
@pytest.mark.parametrize(
    "terms", [{}, {"deserved": {GPU: 1}}, {"guarantee": {"resource": {GPU: 1}}}], ids=str
)
def test_a_queue_loses_a_shared_claim_once_and_not_with_each_pod(world, terms, is_gang):
    world.node("n", gpus=2, driver="nvidia")
    world.queue("owner")
    world.queue("borrower", **terms)
    lots = [sharers(world, claim, "borrower", is_gang) for claim in "xy"]
    world.settle()
    owned = world.lone("o", 2, "owner", templates=["gpu"])
    let_reclaim(world)
    assert (len(world.placed(owned)), world.evicted() in lots) == (1, True)


def test_pods_that_share_a_claim_do_not_seem_to_exceed_their_groups_minimum(world):
    world.node("n", gpus=2, driver="nvidia")
    world.claim("shared")
    world.group("job", 1)
    world.members("job", 2, claims=["shared"])
    world.members("job", 1, "own", {"volcano.sh/preemptable": "true"}, templates=["gpu"])
    world.settle()
    world.group("job", 1, minResources={GPU: 2})
    world.gang("other", 1, templates=["gpu"])
    let_reclaim(world)
    assert (world.node_of("own-0"), world.evicted()) == ("n", [])


@pytest.mark.parametrize("is_gang", [True, False])
def test_a_claim_that_waiting_pods_share_is_demand_once(world, is_gang):
    world.node("n", gpus=4, driver="nvidia")
    for name in ("owner", "borrower"):
        world.queue(name)
    world.lone("b", 4, "borrower", templates=["gpu"])
    world.settle()
    owned = sharers(world, "x", "owner", is_gang)
    assert Shares(world.state.queues).entitlement("owner", GPU) == 1000
    mark(world)
    ((index, bodies, (folded, *_)),) = at_markers(world.log)
    assert not list(Comparison().differences(folded, restored(world.log[index].header, bodies)[0]))
    let_reclaim(world)
    assert (world.placed(owned), len(world.evicted())) == (owned, 1)


@pytest.mark.parametrize("gpus", [1, 2])
def test_a_shared_claim_counts_once_towards_min_resources(world, gpus):
    world.node("n", gpus=2, driver="nvidia")
    world.claim("shared")
    world.group("job", 2, minResources={GPU: gpus})
    job = world.members("job", 2, claims=["shared"])
    world.settle()
    others = world.pods("other", 2, templates=["gpu"])
    world.settle()
    assert counts(world, job, others) == [2, 2 - gpus]


def test_a_pod_that_is_adopted_while_its_driver_is_away_is_charged_once_that_is_back(world):
    world.node("n")
    world.node("other", gpus=1, driver="nvidia")
    world.pod("p", templates=["gpu"], nodeName="n")
    world.allocate("p-gpu", "n", "gpu-0", reserved_for=["p"])
    world.settle()
    world.publish("n", Driver("nvidia", 2, "A100", 81920))
    world.settle()
    assert world.used(GPU) == 1000
    world.observe(e.FactRemoved("ResourceSlice", f"n-{NVIDIA}-0"))
    world.settle()
    assert world.used(GPU) == 1000


@pytest.mark.parametrize(("running", "devices"), [(0, 4), (3, 1)])
@pytest.mark.parametrize("priority", [0, 9])
def test_at_a_limit_a_cheaper_alternative_is_taken_and_nobody_is_evicted(world, priority, running, devices):
    world.node("n", gpus=8, driver="nvidia")
    world.queue("q", capability={GPU: 4})
    world.template("any", first_available("gpu", request(name="many", count=4), request(name="one")))
    world.lone("low", running, "q", templates=["gpu"])
    world.settle()
    world.lone("p", 1, "q", templates=["any"], priority=priority)
    world.play_out()
    assert (world.evicted(), len(world.devices_of("p-0"))) == ([], devices)


FEWER = first_available("gpu", *(request(name=f"of-{it}", count=it) for it in (4, 2, 1)))
# The node's GPUs, the queue's limit, the pods of low priority, how many of them go, and what each of the gang gets.
ALTERNATIVES = {
    "the limit of an empty queue": (8, 4, 0, 0, 2),
    "a limit beside others": (8, 6, 2, 0, 2),
    "a node beside others": (6, 8, 2, 0, 2),
    "only the last fits": (5, 8, 3, 0, 1),
    "a full queue": (8, 4, 4, 2, 1),
    "a node with one free GPU": (4, 8, 3, 1, 1),
}


@pytest.mark.parametrize(
    ("cards", "limit", "running", "evicted", "each"), ALTERNATIVES.values(), ids=ALTERNATIVES
)
def test_a_gangs_first_pod_leaves_enough_for_the_rest(world, cards, limit, running, evicted, each):
    world.node("n", gpus=cards, driver="nvidia")
    world.queue("q", capability={GPU: limit})
    world.template("any", FEWER)
    world.lone("low", running, "q", templates=["gpu"])
    world.settle()
    gang = world.gang("gang", 2, queue="q", templates=["any"], priority=9)
    world.play_out()
    assert (len(world.evicted()), world.placed(gang)) == (evicted, gang)
    assert [len(world.devices_of(it)) for it in gang] == [each, each]


def test_one_queues_limit_does_not_rank_the_nodes_for_anothers_alternatives(world):
    for name, cards in (("a", 3), ("b", 4)):
        world.node(name, gpus=cards, driver="nvidia")
    world.queue("q", capability={GPU: 1})
    world.template("any", FEWER)
    [limited] = world.lone("limited", 1, "q", templates=["any"])
    world.settle()
    [free] = world.lone("free", 1, templates=["any"])
    world.settle()
    assert [len(world.devices_of(it)) for it in (limited, free)] == [1, 4]


def test_a_pod_preempts_for_a_later_alternative_if_the_first_is_beyond_its_limit(world):
    world.node("n", gpus=8, driver="nvidia")
    world.queue("q", capability={GPU: 2})
    world.template("any", FEWER)
    world.lone("low", 2, "q", templates=["gpu"])
    world.settle()
    [pod] = world.lone("p", 1, "q", templates=["any"], priority=9)
    world.play_out()
    assert (len(world.evicted()), world.placed([pod])) == (1, [pod])


@pytest.mark.parametrize(("cards", "limit"), [(1, 8), (2, 1)], ids=["for the device", "for the limit"])
def test_nobody_is_evicted_from_a_claim_that_a_pod_with_a_node_name_is_about_to_join(world, cards, limit):
    world.node("n", gpus=cards, driver="nvidia")
    world.queue("q", capability={GPU: limit})
    world.claim("named")
    low = world.lone("low", 1, "q", claims=["named"])
    world.settle()
    pinned = world.lone("pinned", 1, "q", claims=["named"], nodeName="n", priority=9)
    world.settle()
    high = world.lone("high", 1, "q", templates=["gpu"], priority=9)
    world.settle()
    assert (world.claim_named("named").reserved_for, world.evicted()) == (tuple(low), [])
    world.delete(*pinned)
    world.advance(1000)
    world.play_out()
    assert (world.evicted(), world.placed(high)) == (low, high)


@pytest.mark.parametrize("was_reserved", [False, True])
def test_a_pod_with_a_node_name_keeps_a_cleared_claims_device_only_if_it_had_joined(world, was_reserved):
    world.node("n", gpus=1, driver="nvidia")
    world.claim("named")
    world.allocate("named", "n", "gpu-0", reserved_for=["other"])
    world.pod("pinned", claims=["named"], nodeName="n")
    world.settle()
    if was_reserved:
        world.edit_claim("named", reserved_for=("other", "pinned"))
        world.settle()
    world.edit_claim("named", allocation=None, reserved_for=())
    world.settle()
    assert world.devices_of("pinned") == (["gpu-0"] if was_reserved else [])


def test_a_victims_replacement_cannot_keep_its_claim_at_the_preemptors_expense(world):
    world.node("n", gpus=2, driver="nvidia")
    world.queue("q", capability={GPU: 1})
    world.claim("named")
    low = world.lone("low", 1, "q", claims=["named"])
    world.settle()
    high = world.lone("high", 1, "q", templates=["gpu"], priority=9)
    world.settle()
    replacement = world.lone("replacement", 1, "q", claims=["named"])
    let_reclaim(world)
    assert (world.evicted(), world.placed(high + replacement)) == (low, high)
    world.delete(*high)
    world.settle()
    assert world.placed(replacement) == replacement


def test_queues_share_partitions_by_weight(world):
    world.node("n", gpus=2, driver="nvidia-mig")
    lots = []
    for name in "ab":
        world.queue(name)
        lots.append(world.lone(name, 4, name, templates=["3g"]))
        let_reclaim(world)
    assert (counts(world, *lots), len(world.evicted())) == ([2, 2], 2)


SELECTORS = {
    "profile == '3g.40gb'": "3g.40gb",
    "profile in ['3g.40gb', '7g.80gb']": "3g.40gb",
    "?parentUUID.orValue('') != ''": "1g.10gb",
}


@pytest.mark.parametrize(("selector", "smallest"), SELECTORS.items())
def test_the_least_that_a_partition_costs_follows_its_selector(world, selector, smallest):
    world.node("n", gpus=1, driver="nvidia-mig")
    world.claim("asked", request(MIG_CLASS, f"device.attributes['{NVIDIA}'].{selector}"))
    world.claim("smallest", mig(smallest))
    world.pod("p", claims=["smallest"])
    world.settle()
    assert world.state.dra.kinds.least_usage(world.claim_named("asked").spec)[GPU] == world.used(GPU)
