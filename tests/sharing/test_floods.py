"""One tenant's flood of pods that cannot start delays only itself, and what is cached for that decides nothing."""

from random import Random

import pytest

from berth_model import events as e
from berth_model.batch import QUEUE_MANAGER, fold
from berth_model.reasons import Reason
from berth_sandbox.workload import pod_manifest
from tests.sharing.team import QUEUE, Team, gpus

FLOOD = 300


def flood(world, count=FLOOD, **fields):
    """No two are alike, so each needs an answer of its own."""
    fields = {"namespace": "flood", "gpus": 2} | fields
    names = [f"flood-{at}" for at in range(count)]
    world.put_pod(*(pod_manifest(name, memory=f"{100 + at}Mi", **fields) for at, name in enumerate(names)))
    return names


def flooded():
    world = Team()
    world.nodes(2, gpus=1)
    world.pod("running", gpus=1)
    world.settle()
    names = flood(world)
    world.settle()
    return world, names


def test_another_tenant_goes_ahead_of_a_flood_and_all_of_it_is_answered_in_time():
    world, names = flooded()
    assert 0 < len(world.state.waiting) < FLOOD
    refusals = len(world.events(e.OfferRefused))
    world.pod("other", gpus=1)
    world.settle()
    assert world.node_of("other")
    assert len(world.events(e.OfferRefused)) == refusals

    world.advance(5000)
    assert sorted(event.offer for event in world.events(e.OfferRefused)) == sorted(names)
    assert world.state.waiting.keys() == set(names)
    assert world.replay().differences == []


def test_a_pod_that_fits_behind_its_own_namespace_s_flood_starts_in_its_turn():
    world, _ = flooded()
    world.pod("small", namespace="flood", gpus=1)
    world.pod("urgent", namespace="flood", priority=10)
    world.settle()
    assert world.placed(["small", "urgent"]) == ["urgent"]
    world.advance(5000)
    assert world.node_of("small")


def test_new_room_goes_at_once_to_the_oldest_refused_pod_whatever_its_tenant_owes():
    world, names = flooded()
    world.node("large", gpus=2)
    world.settle()
    assert world.placed(names) == names[:1]


def test_a_first_in_first_out_queue_keeps_its_order_in_a_flood():
    world = Team()
    world.queue("fifo", dequeueStrategy="fifo")
    world.nodes(1, gpus=1)
    names = flood(world, annotations={QUEUE: "fifo"})
    world.lone("small", 1, "fifo", gpus=1)
    world.advance(5000)
    assert [event.offer for event in world.events(e.OfferRefused)] == names[:1]
    assert world.state.waiting["small-0"].refusal.reason is Reason.BEHIND


def test_a_pod_that_no_empty_node_could_take_costs_no_search_for_victims():
    def effort(cards):
        world = Team()
        world.nodes(50, gpus=4)
        world.pods("low", 200, gpus=1, annotations={"volcano.sh/preemptable": "false"})
        world.settle()
        world.pod("high", gpus=cards, priority=10)
        world.settle()
        return world.events(e.OfferRefused)[-1].effort

    assert effort(5) + 200 <= effort(4)


class Jumble:
    """Whatever can wake a line or admit a group, at random."""

    def __init__(self, number):
        self.random, self.world = Random(number), Team(gangs={"reserveAfterSeconds": 20})
        for index in range(3):
            self.change_node(index)
        for name in "abc":
            self.change_queue(name)

    def change_node(self, index):
        random = self.random
        self.world.node(f"n-{index}", gpus=random.choice([2, 4]), labels={"zone": random.choice("xy")})

    def change_queue(self, name):
        limits = [{}, {"capability": gpus(3)}, {"deserved": gpus(4)}, {"dequeueStrategy": "fifo"}]
        self.world.queue(name, **self.random.choice(limits))

    def submit(self, name):
        random, queue = self.random, self.random.choice("abc")
        fields = random.choice([{"gpus": 1}, {"gpus": 2}, {"gpus": 5}, {"gpus": 1, "gpumem": 30_000}])
        fields |= {"priority": random.choice([0, 0, 10]), "namespace": random.choice(["one", "two"])}
        fields |= random.choice([{}, {}, {"nodeSelector": {"zone": random.choice("xy")}}])
        if random.random() < 0.6:
            self.world.lone(name, random.randint(1, 3), queue, **fields)
            return
        promise = gpus(random.randint(1, 4))
        self.world.group(name, 2, fields["namespace"], queue=queue, minResources=promise)
        if random.random() < 0.7:
            self.world.members(name, 2, **fields)

    def step(self, number):
        random, world = self.random, self.world
        roll = random.random()
        if roll < 0.1:
            self.submit(f"job{number}")
        elif roll < 0.2 and (pods := world.terminating() or sorted(world.state.ledger.allocations)):
            world.delete(random.choice(pods))
        elif roll < 0.22:
            self.change_node(random.randrange(4))
        elif roll < 0.23:
            self.change_queue(random.choice("abc"))
        elif roll < 0.4:
            world.bind()
            world.evict()
        else:
            world.step(random.choice(sorted(world.deciders)))
        world.now_ms += random.choice([0, 0, 50, 2000])


def forget_caches(manager):
    manager._waking._all_restless, manager._admission._tree = True, None
    manager._waking._asleep_through.clear()
    manager._rounds._first_lines.clear()
    for line in manager._lines.by_key.values():
        line.told_behind = False


@pytest.mark.parametrize("number", range(12))
def test_a_queue_manager_decides_as_one_that_looks_at_everything_each_time(number):
    jumble = Jumble(number)
    world, decisions = jumble.world, 0
    warm = world.deciders[QUEUE_MANAGER]
    cold, folded = Team().deciders[QUEUE_MANAGER], 0
    for step in range(600):
        jumble.step(step)
        world._catch_up(QUEUE_MANAGER, 0)
        for batch in world.log[folded:]:
            fold(cold, batch)
        folded = len(world.log)
        forget_caches(cold)
        expected = cold.decide(world.now_ms)
        assert warm.decide(world.now_ms).events == expected.events, f"step {step}"
        decisions += bool(expected.events)
    assert decisions > 50
