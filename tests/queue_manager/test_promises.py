"""A PodGroup's minResources are room that the ledger holds, for as long as the group can use it."""

import pytest

from berth_model.api import events as e
from berth_model.api.batch import BINDER, INVENTORY, PLACEMENT, QUEUE_MANAGER
from berth_model.api.objects import AllocationState, Phase
from berth_model.api.quantity import add_to
from berth_model.api.queues import Quota
from berth_model.api.reasons import Reason
from berth_model.queues.phases import progress_of
from berth_sandbox.fleet import NodeSpec, node_manifest
from berth_sandbox.workload import group_manifest, pod_manifest
from berth_simulator.explain.pod_explainer import dry_run_pod
from tests.model.queues.test_capacity import FAULTS, GRACE_MS, change
from tests.model.queues.test_queue_gate import GATED, lifted
from tests.plugins.ascend.site import Site, hard, npus
from tests.simulator.test_pause import BINDS, EVICTIONS, pause
from tests.team import GPU, LINK, Team, counts, gpus

MINUTE_MS = 60_000
GPUMEM = "nvidia.com/gpumem"


def promised(world, name, resource=GPU):
    """By node."""
    amounts = {}
    for each in world.state.ledger.allocations.values():
        if each.group == f"default/{name}" and each.state is AllocationState.HELD and each.stands_for:
            add_to(amounts, {each.node: each.resources.get(resource) or each.shares.get(resource, 0)})
    return amounts


def leader(world, name, **fields):
    return world.members(name, 1, prefix=f"{name}-leader", **fields)


def workers(world, name, count=1, **fields):
    return world.members(name, count, prefix=f"{name}-worker", **fields)


def phase(world, name):
    return progress_of(world.state, world.state.queues.groups[f"default/{name}"]).phase


def why_not(world, name):
    return world.state.queues.groups[f"default/{name}"].not_admitted


def high(world):
    world.put({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 10})
    return {"priorityClassName": "high"}


@pytest.mark.parametrize("waits_for_admission", [False, True])
def test_of_two_leader_first_groups_in_two_queues_one_runs_whole(world, waits_for_admission):
    world.nodes(2, gpus=8)
    for name in "ab":
        world.queue(name)
        world.group(name, 1, queue=name, minResources=gpus(16))
    if waits_for_admission:
        world.settle()
    a, b = (leader(world, name, gpus=8) for name in "ab")
    world.settle()
    assert (world.admitted(), counts(world, a, b)) == (["a"], [1, 0])
    assert "Its minResources cannot be held for it yet" in world.reason(b[0])
    a += workers(world, "a", gpus=8)
    world.settle()
    assert (counts(world, a, b), world.state.queues.holds.by_offer) == ([2, 0], {})
    world.delete(*a)
    world.settle()
    b += workers(world, "b", gpus=8)
    world.settle()
    assert world.placed(b) == b


@pytest.mark.parametrize("limit", ["queue", "parent", "node"])
def test_overdue_drivers_are_never_admitted_on_the_same_room(world, limit):
    world.node("n", cpu_milli=4000 if limit == "node" else 64_000)
    world.queue("top", **({"capability": {"cpu": 4}} if limit == "parent" else {}))
    for name in "ab":
        world.queue(name, parent="top", **({"capability": {"cpu": 4}} if limit == "queue" else {}))
    names = [f"job{index}" for index in range(4)]
    for index, name in enumerate(names):
        world.group(name, 1, queue="a" if limit == "queue" else "ab"[index % 2], minResources={"cpu": 4})
        leader(world, name, cpu="2")
    for _ in names:
        world.advance(6 * MINUTE_MS)
        (name,) = [it for it in names if world.placed([f"{it}-leader-0"])]
        executor = workers(world, name, cpu="2")
        world.settle()
        assert world.placed(executor) == executor
        world.delete(f"{name}-leader-0", *executor)
    assert sorted(world.admitted()) == names


def test_a_promise_is_packed_with_cpus_beside_its_gpus_and_keeps_others_out(world):
    world.nodes(3, gpus=8, cpu_milli=32_000)
    world.group("job", 1, minResources={GPU: 12, "cpu": 24})
    world.settle()
    assert sorted(promised(world, "job").values()) == [4, 8]
    assert promised(world, "job", "cpu") == {node: 2000 * it for node, it in promised(world, "job").items()}
    others = world.lone("other", 24, gpus=1)
    world.settle()
    assert len(world.placed(others)) == 12
    for index in range(6):
        pod = world.members("job", 1, prefix=f"pod{index}", gpus=2, cpu="4")
        world.settle()
        assert (world.placed(pod), sum(promised(world, "job").values())) == (pod, 10 - 2 * index)
    assert (len(world.placed(others)), world.state.queues.holds.by_offer) == (12, {})


def test_a_promise_counts_against_the_guarantees_of_others(world):
    world.node("n", gpus=8)
    world.queue("idle", guarantee={"resource": gpus(2)})
    for name in "ab":
        world.group(name, 1, minResources=gpus(4))
    world.settle()
    assert (world.admitted(), why_not(world, "b").reason) == (["a"], Reason.LIMIT)


def test_a_promise_keeps_to_its_queues_node_groups(world):
    for name in "ab":
        world.node(name, gpus=8, labels={"volcano.sh/nodegroup-name": name})
    required = {"requiredDuringSchedulingIgnoredDuringExecution": ["b"]}
    world.queue("q", affinity={"nodeGroupAffinity": required})
    for name in ("first", "second"):
        world.group(name, 1, queue="q", minResources=gpus(8))
    world.settle()
    assert (world.admitted(), promised(world, "first")) == (["first"], {"b": 8})


def test_the_first_pod_moves_the_promise_to_where_the_group_can_run(world):
    for index in range(4):
        world.node(f"n-{index}", gpus=8, labels={"pool": "xy"[index // 2]})
    for name in "ab":
        world.group(name, 1, minResources=gpus(16))
    world.settle()
    assert world.admitted() == ["a", "b"]
    a, b = (leader(world, name, gpus=8, nodeSelector={"pool": "y"}) for name in "ab")
    world.settle()
    assert sorted(counts(world, a, b)) == [0, 1]
    name = "a" if world.placed(a) else "b"
    worker = workers(world, name, gpus=8, nodeSelector={"pool": "y"})
    world.settle()
    assert world.placed(worker) == worker


def test_a_drivers_rules_do_not_keep_its_executors_off_tainted_gpu_nodes(world):
    world.node("cpu", labels={"pool": "drivers"})
    manifest = node_manifest(NodeSpec("gpu", gpus=4))
    manifest.setdefault("spec", {})["taints"] = [{"key": GPU, "effect": "NoSchedule"}]
    world.put_node(manifest)
    world.group("spark", 1, minResources={GPU: 4, "cpu": 5})
    driver = leader(world, "spark", cpu="1", nodeSelector={"pool": "drivers"})
    world.settle()
    assert (world.placed(driver), promised(world, "spark")) == (driver, {"gpu": 4})


def test_executors_that_could_never_fit_the_drivers_pool_are_promised_other_nodes(world):
    world.node("small", cpu_milli=2000, labels={"pool": "drivers"})
    world.node("large", cpu_milli=16_000)
    world.group("spark", 1, minResources={"cpu": 10})
    driver = leader(world, "spark", cpu="2", nodeSelector={"pool": "drivers"})
    world.advance(5 * MINUTE_MS)
    assert (world.placed(driver), promised(world, "spark", "cpu")) == (driver, {"large": 8000})


def test_a_leader_waits_while_only_fragments_are_left_for_a_worker_like_it(world):
    world.nodes(3, gpus=8)
    for node in ("n-1", "n-2"):
        world.pod(f"on-{node}", gpus=4, nodeSelector={"kubernetes.io/hostname": node})
    world.settle()
    world.group("job", 1, minResources=gpus(16))
    first = leader(world, "job", gpus=8)
    world.settle()
    assert world.placed(first) == []
    world.delete("on-n-1")
    world.settle()
    assert world.placed(first) == first


@pytest.mark.parametrize("minimum", [{GPU: 4, GPUMEM: 1600}, {GPUMEM: 1600}])
def test_shared_gpus_are_promised_by_their_memory(world, minimum):
    world.node("n", gpus=2, gpu_memory_mib=1000)
    for name in "ab":
        world.group(name, 1, minResources=minimum)
    world.settle()
    assert (world.admitted(), promised(world, "a", GPUMEM)) == (["a"], {"n": 1600})
    for index in range(4):
        pod = world.members("a", 1, prefix=f"pod{index}", gpus=1, gpumem=400)
        world.settle()
        assert (world.placed(pod), sum(promised(world, "a", GPUMEM).values())) == (pod, 1200 - 400 * index)


def test_pods_that_share_gpus_are_all_that_a_bare_count_stands_for(world):
    world.node("n", gpus=1, gpu_memory_mib=1000)
    world.group("job", 4, minResources=gpus(4))
    pods = world.members("job", 4, gpus=1, gpumem=250)
    world.settle()
    assert (world.placed(pods), world.events(e.HoldStarted)) == (pods, [])


@pytest.mark.parametrize("minimum", [{}, {"minResources": gpus(2)}])
def test_a_group_with_no_pods_to_come_costs_one_offer(world, minimum):
    world.node("n", gpus=2)
    world.group("job", 2, **minimum)
    pods = world.members("job", 2, gpus=1)
    world.settle()
    assert (world.placed(pods), len(world.events(e.GroupOffered))) == (pods, 1)


def gated(name, group, **fields):
    manifest = pod_manifest(name, annotations={LINK: group}, **fields)
    manifest["spec"]["schedulingGates"] = [{"name": "example.com/wait"}]
    return manifest


def completed(name, **spec):
    manifest = group_manifest(name, "default", minMember=1, **spec) | {"status": {"phase": "Completed"}}
    manifest["metadata"]["uid"] = name
    return manifest


def finish_driver(world):
    (driver,) = leader(world, "job", gpus=1)
    world.settle()
    world.finish(driver, Phase.FAILED)


USELESS = {
    "its only pod fits no node": lambda world: leader(world, "job", gpus=8, nodeSelector={"no": "such"}),
    "its leader fits no node": lambda world: leader(world, "job", gpus=4, nodeSelector={"no": "such"}),
    "its pods are gated": lambda world: world.put_pod(gated("pod", "job", gpus=4)),
    "its pods are invalid": lambda world: leader(world, "job", gpus=1, gpumem="16Gi"),
    "its pods have another scheduler": lambda world: leader(world, "job", gpus=4, scheduler="volcano"),
    "its pods have finished": finish_driver,
    "it is completed": lambda world: world.put(completed("job", queue="q", minResources=gpus(8))),
    "its queue is gone": lambda world: world.observe(e.FactRemoved("Queue", "q")),
    "its queue shrinks": lambda world: world.queue("q", capability=gpus(4)),
    "its quota shrinks": lambda world: world.observe(e.FactObserved(Quota("default/quota", {GPU: 4000}))),
    "it is gone": lambda world: world.observe(e.FactRemoved("PodGroup", "default/job")),
}


@pytest.mark.parametrize("was_promised", [False, True])
@pytest.mark.parametrize("spoil", USELESS.values(), ids=USELESS)
def test_a_group_that_cannot_use_a_promise_keeps_nobody_off_the_cluster(world, spoil, was_promised):
    world.node("n", gpus=8)
    world.queue("q")
    world.group("job", 1, queue="q", minResources=gpus(8))
    if was_promised:
        world.settle()
        assert promised(world, "job") == {"n": 8}
    spoil(world)
    world.settle()
    assert promised(world, "job") == {}
    world.group("small", 1, minResources=gpus(1))
    small = world.members("small", 1, gpus=1)
    world.settle()
    assert world.placed(small) == small
    world.advance(20 * MINUTE_MS)
    assert promised(world, "job") == {}


def test_leftover_completed_groups_hold_nothing_and_stay_completed(world):
    world.node("n", gpus=8)
    world.put(*(completed(f"old{index}", minResources=gpus(8)) for index in range(20)))
    world.group("small", 1, minResources=gpus(1))
    world.settle()
    assert (world.admitted(), phase(world, "old0")) == (["small"], "Completed")
    again = world.members("old0", 1, gpus=8)
    world.advance(10 * MINUTE_MS)
    assert (world.placed(again), phase(world, "old0")) == (again, "Running")


@pytest.mark.parametrize("found_as", ["Inqueue", "Running", "scheduler-plugins"])
def test_groups_whose_pods_do_not_wait_for_admission_are_promised_nothing_until_one_comes(world, found_as):
    world.node("n", gpus=8)
    link = {"annotations": {LINK: "old0"}}
    for index in range(20):
        manifest = completed(f"old{index}", minResources=gpus(8)) | {"status": {"phase": found_as}}
        if found_as == "scheduler-plugins":
            manifest |= {"kind": "PodGroup@scheduler-plugins", "status": {}}
            link = {"labels": {"scheduling.x-k8s.io/pod-group": "old0"}}
        world.put(manifest)
    world.advance(1000)
    assert (len(world.admitted()), world.state.ledger.allocations) == (20, {})
    world.pod("leader", gpus=4, **link)
    world.settle()
    other = world.lone("other", 1, gpus=1)
    world.settle()
    assert world.placed(["leader", *other]) == ["leader"]


def test_groups_that_an_earlier_release_admitted_on_the_same_room_start_one_at_a_time(world):
    world.nodes(2, gpus=8)
    for name in "ab":
        world.group(name, 1, minResources=gpus(16))
        world.append(QUEUE_MANAGER, [e.GroupAdmitted(f"default/{name}")], version=3)
    world.settle()
    a, b = (leader(world, name, gpus=8) for name in "ab")
    world.settle()
    assert (counts(world, a, b), sum(promised(world, "a").values())) == ([1, 0], 8)


def test_a_lapsed_group_starts_only_with_a_new_promise(world):
    world.nodes(2, gpus=8)
    for name in "ab":
        world.group(name, 1, minResources=gpus(16))
    world.advance(10 * MINUTE_MS)
    assert (world.admitted(), world.events(e.AdmissionLapsed)) == (
        ["a", "b"],
        [e.AdmissionLapsed("default/a")],
    )
    a, b = (leader(world, name, gpus=8) for name in "ab")
    world.settle()
    assert counts(world, a, b) == [0, 1]


def test_each_pod_that_comes_gives_the_rest_their_time_anew(world):
    world.node("n", gpus=8)
    world.group("job", 1, minResources=gpus(8))
    for index in range(2):
        world.members("job", 1, prefix=f"pod{index}", gpus=2)
        world.advance(10 * MINUTE_MS - 1)
    assert promised(world, "job") == {"n": 4}
    world.advance(1)
    assert promised(world, "job") == {}


def test_pods_that_take_nothing_of_a_promise_do_not_renew_it(world):
    start_on_three_nodes(world)
    for index in range(2):
        world.members("job", 1, prefix=f"helper{index}")
        world.advance(5 * MINUTE_MS)
    assert promised(world, "job") == {}


@pytest.mark.parametrize(("paused", "left"), [(BINDS, {"n": 8}), (EVICTIONS, {})])
def test_a_promise_of_free_room_outlasts_only_a_pause_that_keeps_its_pods_out(world, paused, left):
    world.node("n", gpus=8)
    world.group("job", 1, minResources=gpus(8))
    world.settle()
    pause(world, paused)
    world.advance(20 * MINUTE_MS)
    assert promised(world, "job") == left


def test_a_reservation_does_not_keep_out_the_executor_whose_job_it_waits_for(world):
    world.node("n", cpu_milli=4000)
    for name in "ab":
        world.group(name, 1, minResources={"cpu": 4})
        leader(world, name, cpu="2")
    world.advance(30 * MINUTE_MS)
    assert (promised(world, "a", "cpu"), promised(world, "b", "cpu")) == ({}, {"n": 4000})
    executor = workers(world, "a", cpu="2")
    world.settle()
    assert world.placed([*executor, "b-leader-0"]) == executor


@pytest.mark.parametrize("how", ["removed", "cordoned"])
def test_a_promise_ends_with_its_node(world, how):
    world.nodes(2, gpus=8)
    world.group("job", 1, minResources=gpus(8))
    world.settle()
    (node,) = promised(world, "job")
    manifest = node_manifest(NodeSpec(node, gpus=8)) | {"spec": {"unschedulable": True}}
    world.observe(e.NodeRemoved(node)) if how == "removed" else world.put_node(manifest)
    world.settle()
    assert promised(world, "job") == {}


def start_on_three_nodes(world):
    world.nodes(3, gpus=8)
    world.group("job", 1, minResources=gpus(24))
    leader(world, "job", gpus=8)
    world.settle()
    assert promised(world, "job") == {"n-0": 8, "n-1": 8}


@pytest.mark.parametrize("returns", [False, True])
@pytest.mark.parametrize("how", FAULTS)
def test_a_started_group_loses_only_the_room_on_a_node_that_stays_away(world, how, returns):
    start_on_three_nodes(world)
    FAULTS[how](world)
    world.advance(GRACE_MS - 1)
    if returns:
        world.node("n-1", gpus=8)
    other = world.lone("other", 1, gpus=1)
    world.advance(MINUTE_MS)
    assert (promised(world, "job"), world.placed(other)) == ({"n-0": 8} | ({"n-1": 8} if returns else {}), [])
    pods = workers(world, "job", 2, gpus=8)
    world.settle()
    assert (counts(world, pods), world.state.queues.holds.by_offer) == ([1 + returns], {})


def test_a_started_group_loses_its_room_cordon_by_cordon(world):
    start_on_three_nodes(world)
    for node, left in (("n-0", {"n-1": 8}), ("n-1", {})):
        change(world, node, cordoned=True)
        world.settle()
        assert promised(world, "job") == left
    assert world.state.queues.holds.by_offer == {}


def test_a_pod_that_the_promise_is_not_for_does_not_end_it_by_fitting_nowhere(world):
    start_on_three_nodes(world)
    world.members("job", 1, prefix="dashboard", nodeSelector={"no": "such"})
    world.settle()
    assert promised(world, "job") == {"n-0": 8, "n-1": 8}
    workers(world, "job", gpus=8, nodeSelector={"no": "such"})
    world.settle()
    assert promised(world, "job") == {}


def test_a_group_that_is_larger_than_its_quota_reserves_nothing(world):
    world.nodes(2, gpus=8)
    world.observe(e.FactObserved(Quota("default/quota", {GPU: 8000})))
    world.group("to-come", 1, minResources=gpus(16))
    pods = world.gang("whole", 2, gpus=8)
    world.advance(10 * MINUTE_MS)
    assert (world.events(e.HoldStarted), "to-come" in world.admitted()) == ([], False)
    assert "never fit as things are. ResourceQuota default/quota" in world.reason(pods[0])
    world.observe(e.FactRemoved("Quota", "default/quota"))
    world.settle()
    assert "to-come" in world.admitted()


@pytest.mark.parametrize("plugin", ["hami", "plain"])
def test_a_promise_is_tried_again_only_when_what_it_lacks_is_freed(world, plugin):
    world.node("cpu", cpu_milli=2000)
    world.node("gpu", gpus=8, plugin=plugin)
    hog = world.lone("hog", 1, gpus=8)
    small = world.lone("small", 2, cpu="1", nodeSelector={"kubernetes.io/hostname": "cpu"})
    world.settle()
    world.group("job", 1, minResources={GPU: 8, "cpu": 9})
    driver = leader(world, "job", cpu="2", nodeSelector={"kubernetes.io/hostname": "cpu"})
    world.settle()
    offers = len(world.events(e.GroupOffered))
    world.delete(small[0])
    world.settle()
    assert len(world.events(e.GroupOffered)) == offers
    for pod in (*hog, small[1]):
        assert world.placed(driver) == []
        world.delete(pod)
        world.settle()
    assert world.placed(driver) == driver


def test_an_overdue_group_reserves_and_is_admitted_when_its_room_is_free(world):
    world.node("n", gpus=8)
    small = world.lone("small", 8, gpus=1)
    world.settle()
    world.group("large", 8, minResources=gpus(8))
    world.advance(5 * MINUTE_MS)
    later = world.lone("later", 8, gpus=1)
    for pod in small:
        assert (world.admitted(), why_not(world, "large").reason) == ([], Reason.RESERVED)
        world.delete(pod)
        world.settle()
    assert (world.admitted(), world.placed(later)) == (["large"], [])


def test_nobody_is_evicted_until_the_pods_exist_and_no_two_groups_count_on_the_same_victims(world):
    world.nodes(2, gpus=8)
    low = world.lone("low", 2, gpus=8)
    world.settle()
    for name in "ab":
        world.group(name, 1, minResources=gpus(16), **high(world))
    world.settle()
    assert (world.admitted(), world.evicted()) == (["a"], [])
    job = leader(world, "a", gpus=8)
    world.play_out()
    assert (world.placed(job), len(world.evicted())) == (job, 1)
    job += workers(world, "a", gpus=8)
    world.play_out()
    assert (world.placed(job), world.evicted(), world.admitted()) == (job, low, ["a"])


PROTECTIONS = {
    "not preemptable": {"annotations": {"volcano.sh/preemptable": "false"}},
    "cooling down": {"annotations": {"volcano.sh/cooldown-time": "1h"}},
    "under a budget": {"labels": {"app": "server"}},
}


@pytest.mark.parametrize("fields", PROTECTIONS.values(), ids=PROTECTIONS)
def test_what_eviction_would_not_take_is_not_counted_on(world, fields):
    world.node("n", gpus=8)
    world.budget("server", 0, app="server")
    world.lone("low", 1, gpus=8, **fields)
    world.settle()
    world.group("job", 1, minResources=gpus(8), **high(world))
    world.settle()
    assert world.admitted() == []


def test_a_group_with_no_pods_has_a_share_by_weight_to_reclaim(world):
    world.node("n", gpus=8)
    for name in "ab":
        world.queue(name)
    world.lone("hog", 8, "a", gpus=1)
    world.settle()
    world.group("job", 1, queue="b", minResources=gpus(4))
    world.settle()
    assert (world.admitted(), world.evicted()) == (["job"], [])


@pytest.mark.parametrize("spec", [{}, {"deserved": gpus(8)}], ids=["weight", "deserved"])
@pytest.mark.parametrize("first", [0, 4], ids=["driver", "leader"])
def test_a_promise_of_all_of_a_queues_share_is_reclaimed_pod_by_pod(world, first, spec):
    world.nodes(2, gpus=8)
    for name in "ab":
        world.queue(name, **spec)
    world.lone("hog", 24, "b", gpus=1)
    world.settle()
    world.group("job", 1, queue="a", minResources=gpus(8))
    pods = leader(world, "job", gpus=first)
    for taken in range(first, 9, 2):
        world.play_out()
        assert (world.placed(pods), len(world.evicted())) == (pods, taken)
        assert sum(promised(world, "job").values()) == 8 - taken
        pods += world.members("job", 1, prefix=f"after{taken}", gpus=2)


@pytest.mark.parametrize(("nodes", "size", "minimum", "victims"), [(2, 8, 6, 1), (3, 4, 5, 2)])
def test_victims_that_are_worth_the_whole_promise_go_for_its_small_pods(world, nodes, size, minimum, victims):
    world.nodes(nodes, gpus=size)
    for name in "ab":
        world.queue(name)
    world.lone("hog", nodes, "b", gpus=size)
    world.settle()
    world.group("job", 1, queue="a", minResources=gpus(minimum))
    for index in range(minimum):
        pod = world.members("job", 1, prefix=f"pod{index}", gpus=1)
        world.play_out()
        assert world.placed(pod) == pod
    assert len(world.evicted()) == victims


@pytest.mark.parametrize("has_started", [False, True])
def test_a_higher_priority_displaces_a_promise_until_its_group_has_started(world, has_started):
    world.nodes(2, gpus=8)
    world.group("job", 1, minResources=gpus(16))
    if has_started:
        leader(world, "job", gpus=8, annotations={"volcano.sh/preemptable": "false"})
    world.settle()
    urgent = world.lone("urgent", 1, gpus=1, priority=10)
    world.settle()
    assert (bool(world.placed(urgent)), bool(promised(world, "job"))) == (not has_started, has_started)


def test_promises_keep_the_order_of_a_fifo_queue(world):
    world.node("n", gpus=8)
    world.queue("q", dequeueStrategy="fifo")
    for name, count in (("z", 4), ("y", 8), ("x", 1)):
        world.group(name, 1, queue="q", minResources=gpus(count))
    world.settle()
    assert (world.admitted(), why_not(world, "x").reason) == (["z"], Reason.BEHIND)


@pytest.mark.parametrize(("autoscaling", "wait_ms"), [(False, 5 * MINUTE_MS), (True, 0)])
@pytest.mark.parametrize("nodes", [0, 1])
def test_a_group_larger_than_the_cluster_is_admitted_holds_nothing_and_starts_whole(
    autoscaling, wait_ms, nodes
):
    world = Team(gangs={"autoscaling": autoscaling})
    world.nodes(nodes, gpus=8)
    world.queue("capped", capability=gpus(12))
    for name in "abc":
        world.group(name, 1, queue="capped" if name == "c" else "default", minResources=gpus(16))
    if wait_ms:
        world.advance(wait_ms - 1)
        assert world.admitted() == []
    world.advance(1)
    assert sorted(world.admitted()) == ["a", "b"]
    a, b = (leader(world, name, gpus=8) for name in "ab")
    world.settle()
    assert world.state.ledger.allocations == {}
    world.nodes(2, gpus=8)
    world.settle()
    assert counts(world, a, b) == [1, 0]


def test_in_shadow_mode_nothing_is_promised():
    world = Team(shadow=True)
    world.node("n", gpus=8)
    world.group("job", 1, minResources=gpus(8))
    first = leader(world, "job", gpus=4)
    world.settle()
    assert [it.pod for plan in world.events(e.PlanShadowed) for it in plan.allocations] == first
    manager = world.deciders[QUEUE_MANAGER]
    why = dry_run_pod(manager, manager.state.pods[first[0]], world.now_ms)
    assert [seat.pod for seat in why.seats] == first


@pytest.mark.parametrize("minimum", [{"cpu": "1T"}, {GPU: 10**9, GPUMEM: 1}, {"example.com/none": 1}])
def test_absurd_min_resources_are_refused(world, minimum):
    world.node("n", gpus=8)
    world.group("job", 1, minResources=minimum)
    world.settle()
    assert (world.admitted(), world.events(e.HoldStarted)) == ([], [])
    assert why_not(world, "job").message


def test_a_group_of_another_schedulers_pods_is_promised_nothing(world):
    world.node("n", gpus=8)
    world.group("job", 1, minResources=gpus(8))
    leader(world, "job", gpus=4, scheduler="volcano")
    world.advance(10 * MINUTE_MS)
    assert world.events(e.GroupOffered) == []


def test_npus_are_promised_in_sizes_that_a_server_gives_out():
    site, resource = Site(), "huawei.com/Ascend910"
    for name in "ab":
        site.server(name)
        site.group(name, 1, minResources={resource: 12})
    site.settle()
    assert (site.admitted(), sorted(promised(site, "a", resource).values())) == (["a"], [4, 8])
    a, b = (leader(site, name, containers=[npus(4)]) for name in "ab")
    site.settle()
    a += workers(site, "a", 2, containers=[npus(4)])
    site.settle()
    assert (counts(site, a, b), promised(site, "a", resource)) == ([3, 0], {})
    assert site.replay().differences == []


def test_a_promise_keeps_to_one_network_domain():
    site = Site(topology={"levels": ["rack"]})
    for index in range(4):
        site.node(f"n-{index}", gpus=8, labels={"rack": "xyzy"[index]})
    site.group("job", 2, minResources=gpus(16), networkTopology=hard(1))
    site.settle()
    assert promised(site, "job") == {"n-1": 8, "n-3": 8}


def test_the_queue_gate_lets_pods_through_to_their_promise(world):
    world.node("n", gpus=8)
    world.queue("q", capability=gpus(4))
    world.group("job", 2, queue="q", minResources=gpus(4))
    world.settle()
    pods = world.members("job", 3, **GATED | {"gpus": 2})
    assert (lifted(world), promised(world, "job")) == (pods[:2], {"n": 4})


def test_pods_that_are_refused_where_their_stand_ins_fit_back_off():
    """Stand-ins know nothing of super-pods."""
    site = Site()
    site.super_pods(1, 1, 1)
    site.group("job", 2, minResources={"huawei.com/Ascend910": 48})
    site.members("job", 2, containers=[npus(16)], annotations={"sp-block": "32"})
    site.advance(MINUTE_MS)
    assert 1 < len(site.events(e.HoldStarted)) < 10
    assert promised(site, "job", "huawei.com/Ascend910") == {}


def refuse_next_binding(world):
    while not world.to_bind:
        assert any(map(world.step, (INVENTORY, PLACEMENT, QUEUE_MANAGER)))
    charge = world.to_bind.popleft()
    world.bind()
    world.append(BINDER, [e.BindVoided(charge.pod, charge.attempt, "denied by policy", refused=True)])
    world.settle()


def test_a_group_whose_binding_was_refused_is_promised_nothing_during_its_backoff(world):
    world.node("n", gpus=4)
    world.group("job", 1, minResources=gpus(4))
    first = leader(world, "job", gpus=1)
    refuse_next_binding(world)
    assert promised(world, "job") == {}
    assert "denied by policy" in world.reason(first[0])
    other = world.lone("other", 1, gpus=4)
    world.advance(999)
    assert world.placed(other) == other
    world.delete(*other)
    world.advance(1)
    assert (world.placed(first), promised(world, "job")) == (first, {"n": 3})


def test_a_gang_that_was_bound_in_part_loses_its_promise_with_its_binding_refused(world):
    world.node("n", gpus=4)
    world.group("job", 2, minResources=gpus(4))
    leader(world, "job", gpus=1)
    mate = workers(world, "job", gpus=1)
    refuse_next_binding(world)
    assert (world.evicted(), promised(world, "job")) == (mate, {})


def test_a_group_that_has_started_keeps_its_promise_when_a_binding_is_refused(world):
    world.node("n", gpus=4)
    world.group("job", 1, minResources=gpus(4))
    leader(world, "job", gpus=1)
    world.settle()
    workers(world, "job", gpus=1)
    refuse_next_binding(world)
    assert promised(world, "job") == {"n": 2}


# A job's minMember, its minResources, each of its pods, and after how many minutes it reserves.
RESERVING = {
    "one pod of one device": (1, gpus(1), {"gpus": 1}, 15),
    "one pod of no device": (1, {"cpu": 2, "pods": 1}, {"cpu": "2"}, 15),
    "one pod of two devices": (1, gpus(2), {"gpus": 2}, 5),
    "a gang that adds up to one device": (2, gpus(1), {"gpus": 1, "gpumem": 500}, 5),
    "a gang of no device": (2, {"cpu": 2}, {"cpu": "1"}, 5),
}


@pytest.mark.parametrize("has_pods", [True, False], ids=["pods", "promise"])
@pytest.mark.parametrize(("size", "least", "pod", "minutes"), RESERVING.values(), ids=RESERVING)
def test_a_job_reserves_at_the_same_time_with_or_without_its_pods(size, least, pod, minutes, has_pods):
    world = Team(queues={"overtakeSeconds": 600})
    world.node("n", gpus=2, gpu_memory_mib=1000, cpu_milli=4000)
    world.pod("blocker", gpus=2, cpu="4")
    world.settle()
    if has_pods:
        world.gang("job", size, **pod)
    else:
        world.group("job", size, minResources=least)
    world.advance(minutes * MINUTE_MS - 1)
    assert world.reserved() == set()
    world.advance(1)
    assert world.reserved() == {"n"}
