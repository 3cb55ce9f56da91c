"""What `berth check` predicts for a job is what happens under its real controller."""

import json
from collections import Counter

import pytest

from berth_cli.check.manifests import Object
from berth_cli.jobs.kinds import read_job
from tests.cli.jobs.manifests import manifest
from tests.e2e.harness import eventually
from tests.stock.site import BATCH, task, template

LARGE = template(cpu="3")
AFTER_A = {"dependsOn": {"name": ["a"]}}


def vcjob(*tasks, **spec):
    return manifest(BATCH, "Job", {"tasks": list(tasks), **spec})


def pytorch(workers, **policy):
    pod = template()
    pod["spec"]["containers"][0]["name"] = "pytorch"
    roles = {"Master": {"template": pod}, "Worker": {"replicas": workers, "template": pod}}
    spec = {"pytorchReplicaSpecs": roles} | ({"runPolicy": {"schedulingPolicy": policy}} if policy else {})
    return manifest("kubeflow.org/v1", "PyTorchJob", spec)


# On one node of four CPUs, with the pods of each task that start, or words of why none does.
JOBS = {
    "minimums add up": (vcjob(task("a", 6, minAvailable=1), task("b", 3)), {"a": 1, "b": 3}),
    "they do not fit": (vcjob(task("a", 6, minAvailable=2), task("b", 3)), "wanted 5"),
    "the first pods are the minimum": (vcjob(task("a", 2, LARGE), task("b", 2), minAvailable=2), "wanted 6"),
    "a task follows": (vcjob(task("a", 2), task("b", 3, **AFTER_A), minAvailable=2), {"a": 2, "b": 2}),
    "it follows too few": (vcjob(task("a", 5), task("b", 1, **AFTER_A), minAvailable=2), {"a": 4}),
    "a later task is reserved": (
        vcjob(task("b", 2, LARGE, **AFTER_A), task("a", 2), minAvailable=2),
        "wanted 6",
    ),
    "a later task has a minimum": (vcjob(task("a", 3, minAvailable=1), task("b", 1, **AFTER_A)), "of role b"),
    "without it, it follows": (
        vcjob(task("a", 3, minAvailable=1), task("b", 1, minAvailable=0, **AFTER_A)),
        {"a": 3, "b": 1},
    ),
    "PyTorch without a policy": (pytorch(3), {"master": 1, "worker": 3}),
    "it does not fit": (pytorch(4), "wanted 5"),
    "its minResources do not": (pytorch(1, minResources={"cpu": "5"}), "wanted 5"),
}


@pytest.mark.parametrize(("job", "outcome"), JOBS.values(), ids=JOBS.keys())
async def test_check_predicts_the_pods_that_start(berths_site, tmp_path, job, outcome):
    site, file = berths_site, tmp_path / "job.json"
    job = job | {"metadata": {"name": "j", "namespace": site.namespace}}
    file.write_text(json.dumps(job))
    results = json.loads((await site.berth("check", "-f", file, "-o", "json")).stdout)
    seats = [seat for it in results if it["forecast"] for seat in it["forecast"]["seats"]]
    assert by_task(it["pod"] for it in seats) == ({} if isinstance(outcome, str) else outcome)

    await site.submit(f"/apis/{job['apiVersion']}/namespaces/{site.namespace}/{job['kind'].lower()}s", job)
    if isinstance(outcome, str):
        await eventually(lambda: is_told(site, outcome))
    pods = await site.running(count=len(seats))
    assert by_task(pods) == by_task(it["pod"] for it in seats)
    if not results[0]["errors"]:
        made, predicted = (await site.group("j"))["spec"], read_job(Object("file", job)).gang.spec
        assert all(made.get(key) == predicted.get(key) for key in ("minMember", "minTaskMember"))


def by_task(names):
    return Counter(name.split("-")[-2] for name in names)


async def is_told(site, words):
    return words in (await site.berth("why", "j", "-n", site.namespace)).stdout
