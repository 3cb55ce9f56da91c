"""Tied members, replacements, rollouts and what autoscalers see, with the real controllers."""

from berth_sandbox.fleet import NodeSpec
from berth_sandbox.workload import VOLCANO, queue_manifest, workload_manifest
from tests.e2e.harness import condition_of, eventually
from tests.plugins.filters.manifests import ZONE, near, term
from tests.team import QUEUE, gpus

MINIMUM = "scheduling.volcano.sh/group-min-member"


async def test_a_tied_job_finds_its_zone_and_replaces_a_pod_whose_mates_are_done_and_deleted(cluster):
    names = ("a-0", "a-1", "b-0", "b-1", "b-2", "b-3")
    await cluster.nodes(*(NodeSpec(name, gpus=1, labels={ZONE: name[0]}) for name in names))
    pod = cluster.manifest("train", gpus=1, annotations={MINIMUM: "3"}, **near(term(ZONE, "train")))
    path, job = workload_manifest("Job", pod, 3)
    await cluster.create(path, job)
    await cluster.running(count=3)
    pods = (await cluster.read(cluster.pods_path))["items"]
    assert {it["spec"]["nodeName"][0] for it in pods} == {"b"}

    *mates, lost = (it["metadata"]["name"] for it in pods)
    for name in mates:
        await cluster.api.patch(f"{cluster.pods_path}/{name}/status", {"status": {"phase": "Succeeded"}})

    async def are_counted():
        return (await cluster.read(f"{path}/train"))["status"].get("succeeded") == 2

    await eventually(are_counted)
    for name in (*mates, lost):
        await cluster.delete(name)

    async def is_replaced():
        left = (await cluster.read(cluster.pods_path))["items"]
        return [(it["metadata"]["name"] == lost, it["status"]["phase"]) for it in left] == [
            (False, "Running")
        ]

    await eventually(is_replaced)


async def test_a_gang_deployment_that_cannot_roll_says_so_and_rolls_once_mended(cluster):
    await cluster.node("a")
    path, deployment = workload_manifest("Deployment", cluster.manifest("serve"), 4)
    deployment["metadata"]["annotations"] = {MINIMUM: "4"}
    await cluster.create(path, deployment)
    await cluster.running(count=4)
    await cluster.api.patch(f"{path}/serve", {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})

    async def new_pods():
        pods = (await cluster.read(cluster.pods_path))["items"]
        return [it for it in pods if "v" in it["metadata"]["labels"]]

    name = (await eventually(new_pods))[0]["metadata"]["name"]
    await cluster.waiting(name, "cannot roll: with a maxSurge of 1")
    await cluster.api.patch(f"{path}/serve", {"spec": {"strategy": {"rollingUpdate": {"maxSurge": 4}}}})

    async def has_rolled():
        return [it["status"]["phase"] for it in await new_pods()] == ["Running"] * 4

    await eventually(has_rolled)


async def test_pods_are_unschedulable_only_as_far_as_their_queue_could_run_them(cluster):
    await cluster.node("a", gpus=1)
    await cluster.pod("busy", gpus=1, annotations={"volcano.sh/preemptable": "false"})
    await cluster.running("busy")
    queues = f"/apis/{VOLCANO}/queues"
    await cluster.create(queues, queue_manifest("team", capability=gpus(1)))
    await cluster.until(lambda state: "team" in state.queues.specs)
    names = [f"p-{index}" for index in range(4)]
    for name in names:
        await cluster.pod(name, gpus=1, annotations={QUEUE: "team"})

    async def until_unschedulable(count):
        async def check():
            pods = [await cluster.read(f"{cluster.pods_path}/{name}") for name in names]
            reasons = [condition_of(pod).get("reason") for pod in pods]
            return reasons == ["Unschedulable"] * count + ["QueueLimit"] * (4 - count)

        await eventually(check)

    await until_unschedulable(1)
    await cluster.api.patch(f"{queues}/team", {"spec": {"capability": gpus(3)}})
    await until_unschedulable(3)
    await cluster.node("b", gpus=2)
    await cluster.running("busy", "p-0", "p-1")
    assert (await cluster.waiting("p-2"))["reason"] == "Unschedulable"
    assert (await cluster.waiting("p-3"))["reason"] == "QueueLimit"


async def test_a_traces_replicas_are_loaded_as_gangs(cluster, tmp_path):
    await cluster.node("n", gpus=4)
    header = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,replicas"
    (tmp_path / "pods.csv").write_text(f"{header}\npair,100,100,1,1000,2\nfive,100,100,1,1000,5\n")
    try:
        report = await cluster.json("sandbox", "load", "--pods", tmp_path / "pods.csv")
    finally:
        await cluster.api.delete(f"/apis/{VOLCANO}/namespaces/default/podgroups")
    assert (report["running"], report["waiting"]) == (2, 5)
