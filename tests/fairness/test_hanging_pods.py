"""Pods that hang in Terminating cost no eviction that could have been known to be in vain."""

import pytest

from berth_model.api import events as e
from tests.fairness.day import Day
from tests.fairness.oracle.cluster import MINUTE, SECOND
from tests.fairness.plan import plan_day
from tests.fairness.test_findings import terminate
from tests.model.queues.test_capacity import change, on
from tests.team import gpus

LOW = {"gpus": 1, "terminationGracePeriodSeconds": 30}


def test_a_preemptor_whose_victims_outlasted_its_hold_waits_long_enough_the_next_time(world):
    world.node("n", gpus=2)
    slow, quick = world.gang("low", 2, minimum=1, **LOW)
    world.settle()
    world.pod("high", gpus=2, priority=10)
    world.settle()
    world.delete(quick)
    [second] = world.members("low", 1, prefix="second", **LOW)
    world.advance(10 * MINUTE)
    assert (world.placed([second]), world.evicted()) == ([second], [slow, quick])
    world.delete(slow)
    world.advance(15 * SECOND)
    third = world.members("low", 1, prefix="third", **LOW)
    world.advance(10 * MINUTE)
    assert (world.placed(third), world.reserved()) == ([], {"n"})
    world.delete(second)
    world.settle()
    assert (world.node_of("high"), world.evicted()) == ("n", [slow, quick, second])
    assert world.state.queues.group_of["high"].victims_took_ms == 0


@pytest.mark.parametrize(
    ("hangs_for", "others", "victims"),
    [(179, 0, ["mate"]), (180, 0, []), (180, 2, ["other-0", "other-1"])],
    ids=["not yet overdue", "it waits", "it takes other victims"],
)
def test_nobody_is_evicted_on_the_strength_of_an_overdue_pods_room(world, hangs_for, others, victims):
    world.nodes(2 if others else 1, gpus=2)
    for name in ("hanging", "mate"):
        world.pod(name, **LOW, **on("n-0"))
    world.pods("other", others, **LOW, **on("n-1"))
    world.settle()
    terminate(world, "hanging")
    world.advance(hangs_for * SECOND)
    world.pod("high", gpus=2, priority=10)
    world.advance(MINUTE)
    assert world.evicted() == victims


@pytest.mark.parametrize(("hangs_for", "moved"), [(179, ["mate"]), (180, [])])
def test_nobody_is_moved_on_the_strength_of_an_overdue_pods_room(world, hangs_for, moved):
    world.node("n", gpus=2)
    world.pod("hanging", **LOW)
    world.owned("mate", 1, kind="ReplicaSet", annotations={"berth.dev/movable": "true"}, **LOW)
    world.settle()
    world.nodes(2, gpus=1)
    world.advance(60 * MINUTE)
    terminate(world, "hanging")
    world.advance(hangs_for * SECOND)
    world.pod("large", gpus=2)
    world.advance(MINUTE)
    assert world.evicted() == [f"{name}-0" for name in moved]


def test_an_overdue_pod_is_still_waited_for_if_its_room_is_enough(world):
    world.node("n", gpus=2)
    hanging, _ = world.pods("low", 2, **LOW)
    world.settle()
    terminate(world, hanging)
    world.advance(4 * MINUTE)
    world.pod("high", gpus=1, priority=10)
    world.advance(MINUTE)
    assert (world.evicted(), world.reserved()) == ([], {"n"})


def test_a_preemptor_whose_room_is_on_its_way_leaves_another_its_hold(world):
    world.node("n", gpus=3)
    old = world.pods("old", 2, **LOW)
    world.settle()
    world.pod("middle", gpus=2, priority=10)
    world.settle()
    [victim] = world.evicted()
    [other] = set(old) - {victim}
    terminate(world, other)
    world.pod("high", gpus=1, priority=20)
    world.advance(20 * SECOND)
    assert (world.placed(["middle", "high"]), world.events(e.HoldEnded)) == ([], [])
    world.play_out()
    assert (world.placed(["middle", "high"]), world.evicted()) == (["middle", "high"], [victim])


def test_a_pod_is_tried_again_when_a_hold_takes_up_an_idle_guarantee(world):
    world.node("n", gpus=4)
    world.queue("borrower")
    world.queue("owner", guarantee={"resource": gpus(2)})
    world.node("elsewhere", gpus=1)
    world.lone("running", 3, queue="borrower", **LOW, **on("n"))
    world.settle()
    terminate(world, "running-0")
    waiting = world.lone("waiting", 1, queue="borrower", gpus=1, **on("elsewhere"))
    world.advance(MINUTE)
    assert world.placed(waiting) == []
    world.lone("owed", 1, queue="owner", gpus=2)
    world.settle()
    assert (world.reserved(), world.placed(waiting)) == ({"n"}, waiting)


def test_the_oracle_finds_evictions_that_repeat_in_vain(monkeypatch):
    monkeypatch.setattr("berth_model.state.queues.queue_state.MAX_VICTIM_WAIT_MS", 0)
    assert "in vain twice" in str(Day(plan_day(53), ["eviction"]).play(replays=False))


def test_no_pod_is_backfilled_into_a_reservation_that_waits_only_for_a_terminating_pod(world):
    world.node("n", gpus=2)
    world.queue("first", priority=10)
    world.queue("default", reclaimable=False)
    world.pod("old", **LOW)
    world.settle()
    world.pod("large", gpus=2)
    world.advance(6 * MINUTE)
    assert world.reserved() == {"n"}
    terminate(world, "old")
    world.lone("small", 1, queue="first", annotations={"volcano.sh/preemptable": "true"}, **LOW)
    world.advance(20 * SECOND)
    assert (world.placed(["small-0"]), world.evicted()) == ([], [])


def outlast_two_holds(world):
    world.nodes(4, gpus=1)
    world.gang("low", 4, minimum=1, **LOW)
    world.settle()
    world.pod("high", gpus=1, priority=10)
    world.advance(60 * MINUTE)
    return world.evicted()


def test_a_job_that_outlasts_two_holds_loses_no_more_pods_to_that_preemptor(world):
    assert outlast_two_holds(world) == ["low-2", "low-3"]
    assert "still terminating" in world.reason("high")
    world.delete("low-3")
    world.settle()
    assert (world.placed(["high"]), world.evicted()) == (["high"], ["low-2", "low-3"])


def test_a_job_whose_pods_hang_for_ever_is_spared_for_only_a_day(world):
    hanging = outlast_two_holds(world)
    world.advance(23 * 60 * MINUTE)
    assert world.evicted() == hanging
    world.advance(8 * MINUTE)
    assert world.evicted() == ["low-1", *hanging]


def test_a_slow_job_is_not_spared_by_other_preemptors(world):
    hanging = outlast_two_holds(world)
    world.pod("another", gpus=1, priority=10)
    world.advance(MINUTE)
    assert world.evicted() == ["low-1", *hanging]


def test_a_slow_job_is_not_spared_once_its_pods_have_gone_from_nodes_of_no_use(world):
    hanging = outlast_two_holds(world)
    for name in hanging:
        change(world, world.node_of(name), cordoned=True)
    world.advance(MINUTE)
    for name in hanging:
        world.delete(name)
    world.advance(MINUTE)
    assert world.evicted() == ["low-1", *hanging]


def test_pods_that_hang_after_one_plan_do_not_spare_their_mates(world):
    world.nodes(6, gpus=1)
    world.gang("low", 6, minimum=1, **LOW)
    world.settle()
    world.gang("high", 2, gpus=1, priority=10)
    world.advance(60 * MINUTE)
    assert world.evicted() == ["low-2", "low-3", "low-4", "low-5"]


def test_a_group_is_not_promised_the_room_of_pods_that_it_spares(world):
    world.nodes(8, gpus=1)
    world.gang("low", 8, minimum=1, **LOW)
    world.settle()
    world.put({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 10})
    world.group("high", 1, minResources=gpus(2), priorityClassName="high")
    leader = world.members("high", 1, gpus=1)
    world.advance(30 * MINUTE)
    assert all(it.terms.is_reservation for it in world.state.queues.holds.by_offer.values())
    assert world.evicted() == ["low-6", "low-7"]
    world.delete(*world.evicted())
    world.advance(MINUTE)
    assert world.placed(leader) == leader
