"""Pods within a group's declared minimum are not elastic."""

import pytest

from berth_model.queues.elastic import Surplus
from tests.team import gpus


def spark(world, executors=5, **resources):
    """The driver runs, and a borrower has taken the rest by the time that it makes its executors."""
    world.node("n", gpus=8, cpu_milli=8000)
    world.queue("spark", deserved={"cpu": 6} | gpus(6))
    world.queue("other", deserved={"cpu": 2} | gpus(2))
    world.group("job", 1, queue="spark")
    world.members("job", 1, prefix="driver", **resources)
    world.lone("borrower", 7, "other", **resources)
    world.settle()
    return world.members("job", executors, prefix="executor", **resources)


@pytest.mark.parametrize(
    ("minimum", "resources"), [({"cpu": 4}, {"cpu": "1"}), (gpus(4), {"gpus": 1})], ids=["cpus", "gpus"]
)
def test_executors_reclaim_up_to_min_resources_and_no_further(world, minimum, resources):
    executors = spark(world, **resources)
    world.play_out()
    assert world.evicted() == []
    world.group("job", 1, queue="spark", minResources=minimum)
    world.play_out()
    assert (len(world.placed(executors)), len(world.evicted())) == (3, 3)


def test_an_executors_replacement_reclaims_too(world):
    executors = spark(world, executors=3, gpus=1)
    world.group("job", 1, queue="spark", minResources=gpus(4))
    world.play_out()
    world.lone("late", 1, "other", gpus=1)
    world.delete(executors[0])
    world.play_out()
    assert world.node_of("late-0")
    replacement = world.members("job", 1, prefix="replacement", gpus=1)
    world.play_out()
    assert world.placed(replacement) == replacement


SPARE = {
    "above minMember": ({}, 2, ["g-3", "g-2"]),
    "above minResources": ({"minResources": gpus(3)}, 1, ["g-3"]),
    "minResources that it has not reached": ({"minResources": gpus(5)}, 1, []),
    "minResources that its pods do not ask for": ({"minResources": {"services": 1}}, 3, ["g-3"]),
    "a task's minimum": ({"minTaskMember": {"worker": 3}}, 3, ["g-3"]),
}


@pytest.mark.parametrize(("spec", "minimum", "spare"), SPARE.values(), ids=SPARE.keys())
def test_what_a_group_can_spare(world, spec, minimum, spare):
    world.node("n", gpus=8)
    world.group("g", minimum, **spec)
    world.members("g", 4, gpus=1, annotations={"volcano.sh/task-spec": "worker"})
    world.settle()
    group, allocations = world.state.queues.groups["default/g"], world.state.ledger.allocations
    surplus = Surplus(group, allocations, ())
    assert surplus.covers(allocations[uid] for uid in spare)
    assert not surplus.covers(allocations[uid] for uid in {"g-0", *spare})
