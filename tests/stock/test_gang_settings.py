"""What docs/other-tools.md says of the gangs that Volcano's and Kubeflow's controllers make."""

import pytest

from tests.e2e.harness import eventually
from tests.stock.site import task, template


async def gang_and_queue(site, prefix):
    await eventually(lambda: site.group(prefix))
    state = await site.until(lambda state: any(it.spec for it in state.queues.groups.values()) and state)
    (group,) = (it for it in state.queues.groups.values() if it.spec and it.namespace == site.namespace)
    return group.settings.minimum.members, group.settings.queue


@pytest.mark.parametrize(("spec", "minimum"), [({}, 3), ({"minAvailable": 4}, 4)])
async def test_a_vcjobs_gang_is_its_own_minimum_or_the_sum_of_its_tasks(berths_site, spec, minimum):
    queue = await berths_site.queue("q")
    await berths_site.job("job", task("a", 2, minAvailable=1), task("b", 2), queue=queue, **spec)
    assert await gang_and_queue(berths_site, "job") == (minimum, queue)


@pytest.mark.parametrize(("policy", "minimum"), [(None, 4), ({}, 4), ({"minAvailable": 2}, 2)])
async def test_a_pytorch_jobs_gang_is_all_its_pods_or_its_policys_minimum(berths_site, policy, minimum):
    site, pod = berths_site, template()
    pod["spec"]["containers"][0]["name"] = "pytorch"
    del pod["spec"]["schedulerName"]
    replicas = {role: {"replicas": count, "template": pod} for role, count in (("Master", 1), ("Worker", 3))}
    spec, queue = {"pytorchReplicaSpecs": replicas}, "default"
    if policy is not None:
        queue = await site.queue("q")
        spec["runPolicy"] = {"schedulingPolicy": policy | {"queue": queue}}
    manifest = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "torch"}}
    await site.create(
        f"/apis/kubeflow.org/v1/namespaces/{site.namespace}/pytorchjobs", manifest | {"spec": spec}
    )
    assert await gang_and_queue(site, "torch") == (minimum, queue)
    await site.running(count=4)


async def test_a_gang_that_counts_a_dependent_task_does_not_start(berths_site):
    site = berths_site
    await site.job("job", task("first", 2), task("later", 2, dependsOn={"name": ["first"]}))
    assert (await site.waiting("job-first-1"))["reason"] == "NotEnoughTasks"
    assert set(await site.all_pods()) == {"job-first-0", "job-first-1"}
