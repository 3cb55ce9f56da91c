"""What the seeded days have found, each cut down to a small case."""

import pytest
from msgspec.structs import replace

from berth_model.api import events as e
from berth_model.api.batch import PLACEMENT, QUEUE_MANAGER
from tests.fairness.oracle.cluster import MINUTE, SECOND
from tests.model.queues.test_capacity import GRACE_MS, on
from tests.team import QUEUE, gpus


def terminate(world, *names):
    for name in names:
        world.observe(e.PodProgressed(name, replace(world.state.pods[name].status, deleting=True)))


@pytest.mark.parametrize(("node", "capability"), [(8000, {}), (64_000, {"cpu": 8})], ids=["node", "limit"])
def test_a_promise_outlasts_the_terminating_pods_in_its_way(world, node, capability):
    world.node("n", cpu_milli=node)
    world.queue("q", capability=capability)
    old = world.gang("old", 2, queue="q", cpu="4")
    world.settle()
    world.group("spark", 1, queue="q", minResources={"cpu": 5})
    driver = world.members("spark", 1, cpu="2")
    world.advance(6 * MINUTE)
    terminate(world, *old)
    world.observe(e.FactRemoved("PodGroup", "default/old"))
    world.advance(25 * SECOND)
    world.delete(*old)
    world.settle()
    assert world.placed(driver) == driver


@pytest.mark.parametrize("leaving", ["own", "other"])
def test_terminating_pods_keep_no_promise_for_a_pod_that_fits_no_node(world, leaving):
    world.node("n", cpu_milli=16_000)
    world.queue("own", capability={"cpu": 4})
    world.queue("other")
    old = world.lone("old", 1, queue=leaving, cpu="2")
    world.settle()
    terminate(world, *old)
    world.group("job", 1, queue="own", minResources={"cpu": 2})
    world.settle()
    assert world.reserved() == {"n"}
    world.members("job", 1, cpu="3", nodeSelector={"pool": "none"})
    world.advance(SECOND)
    assert world.reserved() == set()


def test_only_terminating_pods_under_its_limit_keep_a_promise_that_is_over_it(world):
    world.node("n", cpu_milli=16_000)
    world.queue("own", capability={"cpu": 4})
    world.queue("other")
    world.lone("mate", 1, queue="own", cpu="2")
    old = world.lone("old", 1, queue="other", cpu="2")
    world.group("job", 1, queue="own", minResources={"cpu": 2})
    world.settle()
    terminate(world, *old)
    world.members("job", 1, cpu="3")
    world.advance(SECOND)
    assert world.reserved() == set()


def test_a_pod_that_hangs_on_a_live_node_is_waited_for_and_then_counts_against_its_queue(world):
    world.node("n", gpus=2)
    world.queue("borrower")
    world.queue("owner", deserved=gpus(1))
    hanging, live = world.lone("old", 2, queue="borrower", gpus=1, terminationGracePeriodSeconds=30)
    world.settle()
    terminate(world, hanging)
    new = world.lone("new", 1, queue="owner", gpus=1)
    world.advance(5 * MINUTE + 29 * SECOND)
    assert world.evicted() == []
    world.advance(15 * SECOND)
    assert world.evicted() == [live]
    world.delete(live)
    world.settle()
    assert world.placed(new) == new


@pytest.mark.parametrize(
    "rival", [{"queue": "low", "priority": 10}, {"queue": "owed"}], ids=["priority", "reclaim"]
)
def test_a_reservation_does_not_start_only_to_be_evicted(world, rival):
    world.node("n", gpus=2)
    world.queue("low")
    world.queue("owed", deserved=gpus(2))
    [blocker] = world.lone("blocker", 1, queue="low", gpus=1, annotations={"volcano.sh/preemptable": "false"})
    world.settle()
    reserving = world.gang("reserving", 2, queue="low", gpus=1)
    world.advance(6 * MINUTE)
    assert world.reserved() == {"n"}
    ahead = world.gang("ahead", 2, gpus=1, **rival)
    world.advance(MINUTE)
    world.finish(blocker)
    world.advance(15 * SECOND)
    assert (world.placed(ahead), world.placed(reserving), world.evicted()) == (ahead, [], [])


@pytest.mark.parametrize(
    "rival", [{"queue": "low", "priority": 10}, {"queue": "owed"}], ids=["priority", "reclaim"]
)
def test_a_preemptor_does_not_start_only_to_be_evicted(world, rival):
    world.node("n", gpus=2)
    world.queue("low")
    world.queue("owed", deserved=gpus(2))
    blocker = world.lone("blocker", 1, queue="low", gpus=1, annotations={"volcano.sh/preemptable": "false"})
    old = world.lone("old", 1, queue="low", gpus=1)
    world.settle()
    preemptor = world.gang("preemptor", 1, queue="low", gpus=1, priority=5)
    world.settle()
    ahead = world.gang("ahead", 2, gpus=1, **rival)
    world.settle()
    world.delete(*old, *blocker)
    world.advance(15 * SECOND)
    assert (world.placed(ahead), world.placed(preemptor), world.evicted()) == (ahead, [], old)


def test_a_preemptor_starts_once_a_victim_on_another_node_has_left_its_limit(world):
    world.node("small", gpus=1)
    world.queue("q", capability=gpus(2))
    old = world.lone("old", 1, queue="q", gpus=1)
    world.settle()
    world.node("large", gpus=2)
    new = world.lone("new", 1, queue="q", gpus=2, priority=10)
    world.play_out()
    assert (world.placed(new), world.evicted()) == (new, old)


def test_a_preemptor_starts_though_its_minimum_was_lowered_meanwhile(world):
    world.node("n", gpus=2)
    world.lone("old", 2, gpus=1)
    world.settle()
    gang = world.gang("gang", 2, gpus=1, priority=10)
    world.settle()
    world.group("gang", 0, queue="default")
    world.play_out()
    assert world.placed(gang) == gang


def test_a_reservation_starts_at_once_beside_a_preemptor_that_cannot_use_its_room(world):
    world.node("n", gpus=2)
    [blocker] = world.lone("blocker", 1, gpus=1, priority=10)
    world.settle()
    reserving = world.gang("reserving", 2, gpus=1)
    world.advance(6 * MINUTE)
    world.gang("ahead", 3, gpus=1, priority=10)
    world.advance(MINUTE)
    world.finish(blocker)
    world.settle()
    assert world.placed(reserving) == reserving


def test_a_preemptor_does_not_wait_for_a_later_ones_victim(world):
    world.node("n", cpu_milli=16_000)
    world.queue("q", capability={"cpu": 2})
    old = world.lone("old", 2, queue="q", cpu="1")
    world.settle()
    first, second = world.lone("new", 2, queue="q", cpu="1", priority=10)
    world.settle()
    assert world.evicted() == old
    world.delete(old[0])
    world.settle()
    assert world.placed([first, second]) == [first]
    world.delete(old[1])
    world.settle()
    assert world.placed([second]) == [second]


def test_a_worker_does_not_wait_for_its_mates_victim(world):
    world.nodes(2, gpus=1)
    world.queue("q", capability=gpus(2))
    old = world.lone("old", 2, queue="q", gpus=1)
    world.settle()
    workers = world.owned("job", 2, gpus=1, priority=10, annotations={QUEUE: "q"})
    world.settle()
    assert world.evicted() == old
    world.delete(*world.state.queues.holds.by_offer[workers[1]].victims)
    world.settle()
    assert world.placed(workers) == workers[1:]


def test_a_preemptor_starts_beside_a_later_hold_that_uses_its_own_guarantee(world):
    world.node("large", gpus=5)
    world.node("small", gpus=3)
    world.queue("q")
    quick, slow = world.lone("quick", 1, queue="q", gpus=5), world.lone("slow", 1, queue="q", gpus=3)
    world.settle()
    world.queue("sure", guarantee={"resource": gpus(2)})
    terminate(world, *quick, *slow)
    first = world.lone("first", 1, queue="q", gpus=5, priority=10)
    world.settle()
    world.delete(*quick)
    world.settle()
    assert world.placed(first) == []
    world.lone("later", 1, queue="sure", gpus=2)
    world.settle()
    assert world.placed(first) == first


def test_a_hold_does_not_start_while_a_plan_to_displace_it_awaits_its_check(world):
    world.node("n", gpus=1)
    old = world.lone("old", 1, gpus=1)
    world.settle()
    low = world.lone("low", 1, gpus=1, priority=10)
    world.settle()
    high = world.lone("high", 1, gpus=1, priority=20)
    world.step(QUEUE_MANAGER)
    assert world.step(PLACEMENT)
    world.delete(*old)
    world.settle()
    assert (world.placed(low + high), world.evicted()) == (high, old)


def test_placement_and_inventory_agree_on_a_reservation_beside_another_that_uses_a_guarantee(world):
    world.node("n", gpus=4)
    world.node("spare", gpus=2, labels={"pool": "x"})
    world.queue("q")
    world.queue("sure", guarantee={"resource": gpus(2)})
    world.lone("old", 1, queue="q", gpus=4, annotations={"volcano.sh/preemptable": "false"})
    world.settle()
    world.gang("first", 2, queue="q", gpus=1, nodeSelector={"pool": "x"})
    world.advance(MINUTE)
    world.lone("later", 1, queue="sure", gpus=4)
    world.advance(6 * MINUTE)
    assert len(world.events(e.HoldStarted)) >= 2
    assert world.events(e.PlanRejected) == []


def test_an_elastic_pod_that_is_refused_beside_its_mates_does_not_end_their_promise(world):
    world.node("n", gpus=2)
    world.group("spark", 1, minResources=gpus(2))
    world.members("spark", 1, prefix="driver")
    world.settle()
    executors = world.members("spark", 3, gpus=1)
    world.settle()
    assert world.placed(executors) == executors[:2]
    assert [it.why for it in world.events(e.HoldEnded)] == ["its pods have come"]


def test_a_mate_that_hangs_on_a_lost_node_does_not_let_an_elastic_pod_evict(world):
    world.nodes(3, gpus=1)
    world.lone("low", 1, gpus=1, **on("n-2"))
    world.group("spark", 1, minResources=gpus(1))
    [lost] = world.members("spark", 1, prefix="lost", gpus=1, priority=10, **on("n-0"))
    world.members("spark", 1, prefix="live", gpus=1, priority=10, **on("n-1"))
    world.settle()
    world.observe(e.NodeRemoved("n-0"))
    world.advance(GRACE_MS)
    terminate(world, lost)
    world.advance(6 * MINUTE)
    world.members("spark", 1, prefix="more", gpus=1, priority=10)
    world.advance(MINUTE)
    assert world.evicted() == []


@pytest.mark.parametrize("is_lost", [False, True])
def test_a_pod_does_not_yield_as_elastic_on_the_strength_of_a_mate_on_a_lost_node(world, is_lost):
    world.nodes(2, gpus=1)
    world.group("spark", 1, minResources=gpus(1))
    yields = {"gpus": 1, "annotations": {"volcano.sh/preemptable": "true"}}
    world.members("spark", 1, prefix="mate", **yields, **on("n-0"))
    live = world.members("spark", 1, prefix="live", **yields, **on("n-1"))
    world.settle()
    if is_lost:
        world.observe(e.NodeRemoved("n-0"))
    world.advance(GRACE_MS)
    world.gang("other", 1, gpus=1, **on("n-1"))
    world.advance(MINUTE)
    assert world.evicted() == ([] if is_lost else live)


def test_a_reserving_pod_starts_on_other_cards_of_its_reserved_node(world):
    world.node("n", gpus=4, cpu_milli=8000)
    old = world.lone("old", 4, gpus=1, cpu="2")
    world.settle()
    [pod] = world.lone("large", 1, gpus=2, cpu="4")
    world.advance(6 * MINUTE)
    reserved = {it.device for it in world.state.ledger.allocations[pod].grants}
    world.delete(*(it for it in old if world.state.ledger.allocations[it].grants[0].device not in reserved))
    world.settle()
    assert world.placed([pod]) == [pod]


def test_a_promise_in_pieces_is_displaced_by_the_piece_that_was_borrowed(world):
    world.node("gpus", gpus=2, cpu_milli=1000)
    world.node("cpus", cpu_milli=8000)
    world.queue("borrower", deserved={"cpu": 1} | gpus(2))
    world.queue("owner", deserved={"cpu": 8})
    world.group("spark", 1, queue="borrower", minResources={"cpu": 8} | gpus(2))
    world.settle()
    assert world.reserved() == {"gpus", "cpus"}
    owed = world.lone("owed", 1, queue="owner", cpu="8")
    world.settle()
    assert world.placed(owed) == owed
