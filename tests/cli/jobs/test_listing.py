"""A vcjob or a Deployment is listed by the name that its user gave it."""

import pytest

from berth_model.api import events as e
from berth_sandbox.workload import group_manifest, pod_manifest
from tests.cli.jobs.test_names import UID, in_group
from tests.console.conftest import start_console  # noqa: F401
from tests.world import World

JOBS = {
    f"lab/podgroup-{UID}": f"lab/podgroup-{UID}",  # Volcano makes it for a pod.
    f"lab/run-{UID}": f"lab/run-{UID}",  # A lone pod.
    f"lab/tuning-{UID}": "lab/tuning",
    "lab/web-5d8f": "lab/web",
}


@pytest.fixture
def day():
    """The Deployment evicts a pod, and then loses its node."""
    world = World()
    world.node("n", gpus=1)
    world.pod("low", namespace="other", gpus=1)
    world.settle()
    world.put(*(group_manifest(f"{it}-{UID}", "lab", minMember=1) for it in ("tuning", "podgroup")))
    world.pod("tuning-w-0", namespace="lab", gpus=9, annotations=in_group(f"tuning-{UID}"))
    world.pod(f"run-{UID}", namespace="lab", gpus=9)
    web = pod_manifest("web-5d8f-x", namespace="lab", gpus=1, labels={"pod-template-hash": "5d8f"})
    web["spec"]["priority"] = 10
    web["metadata"]["ownerReferences"] = [
        {"kind": "ReplicaSet", "name": "web-5d8f", "uid": "rs", "controller": True}
    ]
    world.put_pod(web)
    world.advance(1000)
    world.delete("low")
    world.advance(1000)
    world.observe(e.NodeRemoved("n"))
    return world


def test_text_has_the_jobs_name_and_json_has_both(installation):
    listed = [line.split()[0] for line in installation.run("get", "groups").stdout.splitlines()[1:]]
    assert listed == list(JOBS.values())
    assert {it["name"]: it["job"] for it in installation.json("get", "groups")} == JOBS
    for typed in ("tuning", "web", "tuning-w-0", f"run-{UID}"):
        assert installation.run("why", typed, "-n", "lab").stdout.startswith(f"lab/{typed}: ")


async def test_so_has_the_console_for_what_is_past(start_console):  # noqa: F811
    async with start_console() as console:
        (eviction,), (removal,) = await console.ask("evictions"), await console.ask("removals")
    assert (eviction["claimant"], eviction["job"]) == ("lab/web-5d8f", "lab/web")
    assert removal["jobs"] == [{"name": "lab/web-5d8f", "job": "lab/web", "pods": ["lab/web-5d8f-x"]}]
