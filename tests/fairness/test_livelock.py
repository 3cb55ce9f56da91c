"""Priority within queues and reclaim between them must not take turns for ever."""

from berth_model.api import events as e
from tests.plugins.filters.manifests import HOST
from tests.team import Team, gpus

QUEUES = ("red", "blue")


def test_a_job_within_its_share_starts_and_the_others_follow():
    """Each large job outranks its own queue's small one, and gives way to the other queue's."""
    world = Team()
    world.nodes(2, gpus=2)
    for queue in QUEUES:
        world.queue(queue, deserved=gpus(2))
    first = world.gang("first", 2, queue="red", gpus=2, annotations={"volcano.sh/preemptable": "false"})
    world.settle()
    small, large = [], []
    for queue in QUEUES:
        large += world.gang(f"{queue}-large", 2, queue=queue, priority=20, gpus=2)
        small += world.gang(f"{queue}-small", 1, queue=queue, gpus=2, nodeSelector={HOST: "n-0"})
        world.advance(1000)
    world.advance(3_600_000)
    world.delete(*first)
    world.advance(3_600_000)
    assert len(world.placed(small)) == 1
    assert sum(it.failed for it in world.events(e.HoldEnded)) <= 4
    for _ in range(4):
        running = world.placed(small + large)
        assert running
        world.delete(*running)
        world.advance(3_600_000)
    assert (world.state.pods, world.evicted()) == ({}, [])
