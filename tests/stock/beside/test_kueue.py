"""Kueue admits, and Berth places. The example's ClusterQueue has four GPUs."""

import pytest

from berth_kube.client import connect
from berth_kube.watch import list_all
from berth_model.api import events as e
from tests.e2e.harness import eventually
from tests.stock.beside.examples import example, like, nodes_of
from tests.stock.beside.kueue import Kueue
from tests.stock.site import template, uids

KUEUE = "kueue.x-k8s.io/v1beta2"
GPU, QUEUED = "nvidia.com/gpu", {"kueue.x-k8s.io/queue-name": "research"}
(JOB,) = example("kueue/job")


@pytest.fixture(scope="module")
def stock(sandbox, run_aside, tmp_path_factory):
    kueue = Kueue(sandbox.endpoints.kubeconfig, tmp_path_factory.mktemp("stock"))

    async def start():
        async with connect(sandbox.endpoints.kubeconfig) as api:
            await kueue.install(api)

    try:
        run_aside(start())
        yield kueue
    finally:
        run_aside(kueue.stop())


@pytest.fixture
async def site(site):
    async def is_clear():
        kinds = ("clusterqueues", "resourceflavors", "topologies")
        return not any([await list_all(site.api, f"/apis/{KUEUE}/{kind}", dict) for kind in kinds])

    await eventually(is_clear)
    await site.configure(**example("kueue/berth")[0])
    return site


async def queues(site, gpus=4, by_rack=False):
    flavor, cluster_queue, local_queue = example("kueue/queues")
    cluster_queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][2]["nominalQuota"] = gpus
    if by_rack:
        levels = [{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]
        topology = {"apiVersion": KUEUE, "kind": "Topology", "metadata": {"name": "racks"}}
        await site.apply(topology | {"spec": {"levels": levels}})
        flavor["spec"]["topologyName"] = "racks"
    await site.apply(flavor, cluster_queue, local_queue)


async def workload_is(site, job, kind, status="True"):
    """Waits for that condition, and returns it."""

    async def check():
        for it in await list_all(site.api, f"/apis/{KUEUE}/namespaces/{site.namespace}/workloads", dict):
            if it["metadata"]["ownerReferences"][0]["name"] == job:
                conditions = it.get("status", {}).get("conditions", ())
                return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), None)
        return None

    return await eventually(check)


async def evicted_by_berth(site):
    return await site.recorded(e.EvictionOrdered)


async def test_the_example_runs_on_its_flavor_and_the_next_job_has_no_pods_until_there_is_quota(site):
    await site.node("a100", gpus=8)
    await site.node("t4", gpus=4, model="T4")
    await site.apply(*example("kueue/queues"), JOB)
    first = await site.pods_of("train", 2)
    assert nodes_of(first) == ["a100", "a100"]
    await site.apply(like(JOB, "next"))
    await workload_is(site, "next", "QuotaReserved", "False")
    assert uids(await site.all_pods()) == uids(first)
    assert (await site.berth("why", f"{site.namespace}/job/next")).returncode == 1
    await site.end(*first)
    await site.pods_of("next", 2)
    await site.assert_clean_audit()


async def test_a_gang_that_has_quota_but_no_room_binds_nothing(site):
    await site.node("three", gpus=3)
    await site.node("one", gpus=1)
    await queues(site)
    await site.apply(JOB)
    await site.reasons(Unschedulable=2)
    await site.node("two", gpus=2)
    assert nodes_of(await site.pods_of("train", 2)) == ["three", "two"]


async def test_a_gated_pod_is_left_alone_and_then_goes_by_the_selector_that_kueue_adds(site):
    await site.node("a100", gpus=8)
    await site.node("t4", gpus=4, model="T4")
    await queues(site)
    await site.pod("first", gpus=4, labels=QUEUED)
    await site.running("first")
    await site.pod("second", gpus=4, labels=QUEUED)
    await site.until(lambda state: state.waiting)
    assert "kueue.x-k8s.io/admission" in (await site.berth("why", f"{site.namespace}/second")).stdout
    await site.reasons(SchedulingGated=1)
    await site.end("first")
    assert nodes_of(await site.running("second")) == ["a100"]


@pytest.mark.parametrize("labels", [{}, {"fault-scheduling": "grace", "fault-retry-times": "3"}])
async def test_kueue_preempts_and_berth_neither_evicts_nor_keeps_the_victims_room(site, labels):
    await site.configure()  # Berth could preempt too.
    await site.node("n", gpus=4)
    await site.priority_class(site.namespace, 1000)
    await queues(site)
    await site.apply(like(JOB, "low", annotations=labels | {"sandbox.berth.dev/stop-seconds": "3"}))
    await site.pods_of("low", 2)
    await site.apply(like(JOB, "high", priorityClassName=site.namespace))
    await workload_is(site, "low", "Preempted")
    await site.end(*await site.pods_of("high", 2))
    await site.pods_of("low", 2)
    assert await evicted_by_berth(site) == []
    assert await site.recorded(e.RestartOrdered) == []


async def test_with_more_quota_than_gpus_berth_preempts_an_admitted_job_unless_that_is_off(site):
    await site.node("n", gpus=4)
    await site.priority_class(site.namespace, 1000)
    await queues(site, gpus=8)
    await site.apply(like(JOB, "low"))
    await site.pods_of("low", 2)
    await site.apply(like(JOB, "high", priorityClassName=site.namespace))
    await site.reasons(Unschedulable=2)
    assert await evicted_by_berth(site) == []
    await site.configure()
    await site.pods_of("high", 2)
    await workload_is(site, "low", "Admitted")
    jobs = f"/apis/batch/v1/namespaces/{site.namespace}/jobs"
    await site.status(lambda: site.read(f"{jobs}/low"), lambda it: it["failed"] == 2)


async def test_pods_go_to_the_nodes_that_kueues_topology_names(site):
    for name in ("a1", "b1", "b2"):
        await site.node(name, gpus=2, plugin="plain", labels={"rack": name[0]})
    await queues(site, by_rack=True)
    await site.apply(like(JOB, "train", annotations={"kueue.x-k8s.io/podset-required-topology": "rack"}))
    pods = await site.pods_of("train", 2)
    selected = sorted(it["spec"]["nodeSelector"]["kubernetes.io/hostname"] for it in pods.values())
    assert nodes_of(pods) == selected == ["b1", "b2"]


async def test_but_it_takes_hamis_slots_for_gpus_and_names_one_node_for_both(site):
    for name in ("b1", "b2"):
        await site.node(name, gpus=2, labels={"rack": "b"})
    await queues(site, by_rack=True)
    await site.apply(like(JOB, "train", annotations={"kueue.x-k8s.io/podset-required-topology": "rack"}))
    await site.reasons(Unschedulable=2)
    pods = (await site.all_pods()).values()
    assert len({it["spec"]["nodeSelector"]["kubernetes.io/hostname"] for it in pods}) == 1


async def test_a_share_of_a_gpu_takes_a_whole_one_of_the_quota(site):
    await site.node("n", gpus=1)
    await queues(site)
    share = {GPU: 1, "nvidia.com/gpumem": 8000, "nvidia.com/gpucores": 10}
    await site.apply(like(JOB, "four", pods=4, limits=share))
    await site.pods_of("four", 4)
    await site.apply(like(JOB, "fifth", pods=1, limits=share))
    assert GPU in (await workload_is(site, "fifth", "QuotaReserved", "False"))["message"]
    await site.assert_clean_audit()


async def test_a_job_that_is_admitted_in_part_starts_only_with_a_minimum_as_low(site):
    await site.node("n", gpus=8)
    await queues(site)
    job = like(JOB, "train", pods=4)
    job["metadata"]["annotations"]["kueue.x-k8s.io/job-min-parallelism"] = "2"
    path = await site.apply(job)
    await site.reasons(NotEnoughTasks=2)
    await site.api.patch(path, {"metadata": {"annotations": {"scheduling.volcano.sh/group-min-member": "2"}}})
    await site.pods_of("train", 2)


async def test_a_suspended_pytorch_job_has_no_pod_group_and_holds_nothing(site):
    await site.node("n", gpus=8)
    await queues(site)
    await site.apply(JOB)
    first = await site.pods_of("train", 2)
    pod = template(gpus=2)
    pod["spec"]["containers"][0]["name"] = "pytorch"
    replicas = {role: {"replicas": 1, "template": pod} for role in ("Master", "Worker")}
    torch = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"}
    await site.apply(
        torch | {"metadata": {"name": "torch", "labels": QUEUED}, "spec": {"pytorchReplicaSpecs": replicas}}
    )
    path = f"{site.path_of(torch)}/torch"
    await site.status(lambda: site.read(path), lambda it: it["conditions"][-1]["type"] == "Suspended")
    assert await site.group("torch") is None
    await site.end(*first)
    await site.group_in("torch", "Running", running=2)


async def test_a_gang_that_does_not_start_in_time_gives_its_quota_and_reservation_back(
    site, stock, run_aside
):
    async def restart(**changes):
        async with connect(site.sandbox.endpoints.kubeconfig) as api:
            await stock.restart(api, **changes)

    await site.configure(gangs={"reserveAfterSeconds": 1})
    await site.node("n", gpus=4)
    await site.pod("outsider", gpus=2)
    await site.running("outsider")
    await queues(site)
    await site.apply(JOB)
    await site.until(lambda state: state.queues.holds.by_offer)
    await site.apply(like(JOB, "small", pods=1))
    await workload_is(site, "small", "QuotaReserved", "False")
    try:
        run_aside(restart(waitForPodsReady={"timeout": "15s"}))
        assert (await workload_is(site, "train", "Evicted"))["reason"] == "PodsReadyTimeout"
        await site.pods_of("small", 1)
        assert not (await site.state()).queues.holds.by_offer
    finally:
        run_aside(restart())
