"""Each case runs with cluster-autoscaler, and then with Karpenter."""

import signal
from dataclasses import replace

import pytest

from berth_kube.client import connect
from berth_model.api import events as e
from berth_sandbox.fleet import NodeSpec
from berth_sandbox.workload import group_manifest
from tests.stock.beside.autoscalers import MOST_NODES, ClusterAutoscaler, Karpenter
from tests.stock.beside.examples import example, like, nodes_of
from tests.stock.programs import Stock
from tests.stock.site import task, template, uids

GPU, MEMORY = "nvidia.com/gpu", "nvidia.com/gpumem"
WHOLE = NodeSpec("whole", cpu_milli=8000, gpus=4, plugin="plain")
SHARED = NodeSpec("shared", cpu_milli=8000, gpus=1, gpu_memory_mib=16_000)
QUEUE, JOB = example("autoscaling/job")
IN_QUEUE = {"scheduling.volcano.sh/queue-name": "cloud"}
PROTECTED = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}


@pytest.fixture(scope="module")
def stock(sandbox, run_aside, tmp_path_factory):
    programs = Stock(sandbox.endpoints.kubeconfig, tmp_path_factory.mktemp("stock"))

    async def start():
        async with connect(sandbox.endpoints.kubeconfig) as api:
            await programs.start_volcano(api)
            await programs.install_crds(api, "karpenter-manifests")

    try:
        run_aside(start())
        yield programs
    finally:
        run_aside(programs.stop())


@pytest.fixture(params=[ClusterAutoscaler, Karpenter])
async def autoscaler(request, site, tmp_path):
    autoscaler = request.param(site, tmp_path)
    await site.configure(**example("autoscaling/berth")[0])
    yield autoscaler
    await autoscaler.stop()


def unlimited(name, **changes):
    job = like(JOB, name, **changes)
    del job["metadata"]["annotations"]["scheduling.volcano.sh/queue-name"]
    return job


async def test_the_example_gets_its_nodes_from_none_and_they_go_when_it_ends(site, autoscaler):
    await autoscaler.start(WHOLE)
    await site.apply(QUEUE, JOB)
    pods = await site.pods_of("train", 2)
    await site.assert_clean_audit()
    await site.end(*pods)
    await autoscaler.has_nodes(0)
    assert autoscaler.added == set(nodes_of(pods))
    assert await site.recorded(e.FaultDetected) == []
    assert (await site.berth("status")).returncode == 0


async def test_pods_that_lack_more_than_nodes_get_none(site, autoscaler):
    await autoscaler.start(WHOLE, removes=False)
    await site.apply(QUEUE | {"spec": {"capability": {GPU: 4}}})
    berths = {"gpus": 4, "scheduler": "berth"}
    await site.pods("queued", 3, annotations=IN_QUEUE, **berths)
    await site.pod("gated", schedulingGates=[{"name": "example.com/wait"}], **berths)
    await site.pod("lost", annotations={"scheduling.volcano.sh/queue-name": "missing"}, **berths)
    await site.apply(group_manifest("pair", site.namespace, minMember=2))
    await site.pod("half", annotations={"scheduling.k8s.io/group-name": "pair"}, **berths)
    await site.running(count=1)
    await site.reasons(QueueLimit=2, SchedulingGated=1, InvalidQueue=1, NotEnoughTasks=1)
    await autoscaler.has_looked()
    assert len(autoscaler.added) == 1


@pytest.mark.parametrize("autoscaler", [ClusterAutoscaler], indirect=True)
async def test_unless_it_is_told_to_bypass_berth_and_sees_them_first(site, autoscaler):
    await autoscaler.start(WHOLE, removes=False, flags=["--bypassed-scheduler-names=berth"])
    await site.apply(QUEUE | {"spec": {"capability": {GPU: 4}}})
    site.signal("binder", signal.SIGSTOP)
    try:
        await site.pods("queued", 3, annotations=IN_QUEUE, gpus=4, scheduler="berth")
        await autoscaler.has_nodes(3)
    finally:
        site.signal("binder", signal.SIGCONT)
    await site.reasons(QueueLimit=2)


async def test_a_job_that_awaits_admission_gets_nodes_only_with_the_setting(site, autoscaler):
    await site.configure()
    await autoscaler.start(WHOLE, removes=False)
    await site.nodes(replace(WHOLE, name="own"))
    await site.pod("busy", gpus=4)
    await site.running("busy")
    pod = template(gpus=2)
    # Volcano's controller sums up the requests alone.
    pod["spec"]["containers"][0]["resources"]["requests"][GPU] = 2
    await site.job("job", task("w", 2, pod))
    await site.gets_no_room("job-w-0")
    await autoscaler.has_looked()
    assert autoscaler.added == set()
    await site.configure(**example("autoscaling/berth")[0])
    await site.job_in("job", "Running", running=2)
    assert len(autoscaler.added) == 1


async def test_a_gang_with_a_reservation_gets_the_nodes_that_it_lacks(site, autoscaler):
    await site.configure(gangs={"reserveAfterSeconds": 1})
    await site.nodes(replace(WHOLE, name="busy"), replace(WHOLE, name="idle"))
    await site.pod("busy", gpus=4, nodeSelector={"kubernetes.io/hostname": "busy"})
    await site.running("busy")
    await site.apply(unlimited("train"))
    await site.until(lambda state: state.queues.holds.by_offer)
    await autoscaler.start(WHOLE, removes=False)
    pods = await site.pods_of("train", 2)
    assert set(nodes_of(pods)) == {"idle", *autoscaler.added}


async def test_a_pod_that_waits_for_its_victim_gets_none(site, autoscaler):
    await site.nodes(replace(WHOLE, name="own"))
    await site.priority_class(site.namespace, 1000)
    await autoscaler.start(WHOLE, removes=False)
    slow = {"sandbox.berth.dev/stop-seconds": "300"}
    await site.pod("low", gpus=4, annotations=slow, terminationGracePeriodSeconds=300)
    await site.running("low")
    await site.pod("high", gpus=4, priorityClassName=site.namespace)
    await site.status(
        lambda: site.read(f"{site.pods_path}/high"), lambda it: it["nominatedNodeName"] == "own"
    )
    await autoscaler.has_looked()
    assert autoscaler.added == set()


async def test_a_gang_that_is_larger_than_the_pool_keeps_all_of_it_idle(site, autoscaler):
    await autoscaler.start(WHOLE)
    await site.apply(unlimited("train", pods=MOST_NODES + 1))
    await autoscaler.has_nodes(MOST_NODES)
    await autoscaler.has_looked()
    await site.reasons(Unschedulable=MOST_NODES + 1)
    assert len(await autoscaler.nodes()) == MOST_NODES


async def test_but_a_capability_keeps_it_from_asking(site, autoscaler):
    await autoscaler.start(WHOLE)
    await site.apply(QUEUE, like(JOB, "train", pods=MOST_NODES + 1))
    await site.reasons(QueueLimit=MOST_NODES + 1)
    await autoscaler.has_looked()
    assert autoscaler.added == set()


async def test_a_pod_that_only_a_rule_of_berths_keeps_off_a_node_gets_none(site, autoscaler):
    await site.nodes(replace(WHOLE, name="own"))
    await autoscaler.start(WHOLE, removes=False)
    await site.queue("other", deserved={GPU: 4}, guarantee={"resource": {GPU: 4}})
    await site.until(lambda state: f"{site.namespace}-other" in state.queues.tree.paths)
    await site.pod("p", gpus=4)
    await site.reasons(Unschedulable=1)
    await autoscaler.has_looked()
    assert autoscaler.added == set()


async def spread_gang(site, **changes):
    """Two pods of one GPU, on two nodes that have nothing else."""
    fillers = await site.pods("filler", 2, gpus=3)
    await site.running(*fillers)
    await site.apply(unlimited("train", limits={GPU: 1}, **changes))
    pods = await site.pods_of("train", 2)
    assert len(set(nodes_of(pods))) == 2
    return fillers, pods


async def test_with_its_own_settings_it_evicts_part_of_a_running_gang(site, autoscaler):
    await autoscaler.start(WHOLE, as_documented=False)
    fillers, pods = await spread_gang(site)
    await site.end(*fillers)
    await autoscaler.has_nodes(1)
    now = await site.pods_of("train", 2)
    assert len(uids(now) & uids(pods)) == 1
    assert await site.recorded(e.EvictionOrdered) == []


@pytest.mark.parametrize("by_settings", [True, False], ids=["settings", "annotations"])
async def test_with_the_examples_it_removes_only_the_empty_node(site, autoscaler, by_settings):
    await autoscaler.start(WHOLE, as_documented=by_settings)
    fillers, pods = await spread_gang(site, annotations={} if by_settings else PROTECTED)
    await site.pod("third", gpus=4)
    await site.running("third")
    await site.end(*fillers, "third")
    await autoscaler.has_nodes(2)
    await autoscaler.has_looked()
    assert uids(await site.pods_of("train", 2)) == uids(pods)
    assert await autoscaler.nodes() == set(nodes_of(pods))


async def test_a_node_that_holds_only_a_promise_is_removed_and_the_pods_get_another(site, autoscaler):
    await site.configure()
    await autoscaler.start(WHOLE)
    await site.pod("first", gpus=4)
    await site.running("first")
    await site.apply(group_manifest("late", site.namespace, minMember=1, minResources={GPU: 4}))
    await site.end("first")
    await site.until(lambda state: state.queues.holds.by_offer)
    await autoscaler.has_nodes(0)
    await site.until(lambda state: not state.queues.holds.by_offer)
    await site.pod("late", gpus=4, annotations={"scheduling.k8s.io/group-name": "late"})
    await site.running("late")
    assert len(autoscaler.added) == 2


async def test_a_share_gets_no_node_while_nodes_do_not_advertise_gpu_memory(site, autoscaler):
    await autoscaler.start(SHARED, removes=False)
    await site.pod("share", gpus=1, gpumem=8000)
    await site.reasons(Unschedulable=1)
    await autoscaler.has_looked()
    assert autoscaler.added == set()


async def test_a_whole_gpu_gets_no_node_while_a_slot_is_free(site, autoscaler):
    await autoscaler.start(SHARED, removes=False)
    await site.pods("whole", 2, gpus=1)
    await site.running(count=1)
    await site.reasons(Unschedulable=1)
    await autoscaler.has_looked()
    assert len(autoscaler.added) == 1


async def test_both_get_nodes_once_nodes_and_pods_state_gpu_memory(site, autoscaler):
    await autoscaler.start(replace(SHARED, allocatable={MEMORY: 16_000}), removes=False)
    await site.pods("share", 2, gpus=1, gpumem=8000)
    await site.running(count=2)
    await site.pod("whole", gpus=1, gpumem=16_000)
    await site.running(count=3)
    assert len(autoscaler.added) == 2
    await site.assert_clean_audit()
