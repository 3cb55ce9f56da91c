"""`why`, `history` and the console find a job by the name that its user gave it."""

import pytest

from berth_query.views.details import full_name, search
from berth_sandbox.workload import group_manifest, pod_manifest
from tests.console.conftest import start_console  # noqa: F401
from tests.world import World

UID = "0b5e2a52-7c1d-4c7e-9a53-3f6d1c2b8e90"
LWS = "leaderworkerset.sigs.k8s.io/name"


def in_group(name):
    return {"scheduling.k8s.io/group-name": name}


@pytest.fixture
def day():
    world = World()
    world.node("n", gpus=2, gpu_memory_mib=1000)
    for name in (f"tuning-{UID}", f"tuning-2-{UID}", "llm-0-abc", "llm-1-abc", "ray-sweep-pg"):
        world.put(group_manifest(name, "lab", minMember=1))
    world.put(group_manifest(f"huge-{UID}", "lab", minMember=1, queue="none"))
    world.pod("tuning-w-0", namespace="lab", gpus=9, annotations=in_group(f"tuning-{UID}"))
    world.pod("llm-0", namespace="lab", gpus=9, labels={LWS: "llm"}, annotations=in_group("llm-0-abc"))
    world.pod("llm-1", namespace="lab", labels={LWS: "llm"}, annotations=in_group("llm-1-abc"))
    for deployment, revision in (("web", "5d8f"), ("web-api", "77c9"), ("old", "66b4")):
        owner = f"{deployment}-{revision}"
        pod = pod_manifest(f"{owner}-x", namespace="lab", labels={"pod-template-hash": revision})
        reference = {"kind": "ReplicaSet", "name": owner, "uid": owner, "controller": True}
        pod["metadata"]["ownerReferences"] = [reference]
        world.put_pod(pod)
    world.settle()
    world.delete("old-66b4-x")
    world.settle()
    return world


GROUPS = {
    "tuning": f"tuning-{UID}",
    "vcjob/tuning": f"tuning-{UID}",
    "lab/tuning": f"tuning-{UID}",
    "lab/jobs.batch.volcano.sh/tuning": f"tuning-{UID}",
    "vcjob/huge": f"huge-{UID}",
    "deploy/web": "web-5d8f",
    "Deployment/web": "web-5d8f",
    "rayjob/sweep": "ray-sweep-pg",
    "lws/llm": "llm-0-abc",
}


def test_why_and_history(installation):
    for typed, group in GROUPS.items():
        assert installation.json("why", typed, "-n", "lab")["name"] == f"lab/{group}", typed
        events = installation.run("history", typed, "-n", "lab", "-o", "json").stdout
        assert group in events, typed
        assert not any(other in events for other in ("tuning-2", "web-api")), typed
    assert installation.json("why", "lab/huge")["message"].startswith("It has no pods, and it needs 1.")
    assert installation.json("why", "pod/llm-1", "-n", "lab")["name"] == "lab/llm-1"
    assert installation.json("history", "pod/llm-1", "-n", "lab") == installation.json("history", "lab/llm-1")
    assert "also covers lab/llm-1-abc" in installation.json("why", "lab/llm")["message"]
    assert "llm-1" in installation.run("history", "lab/lws/llm").stdout
    assert "old-66b4-x" in installation.run("history", "deploy/old", "-n", "lab").stdout
    assert f"Did you mean lab/tuning-{UID}?" in installation.json("why", "tuning")["message"]
    for command in ("why", "history"):
        for typed in ("deploy/tuning", "tun", "shop/tuning", "a/b/c/d", "vcjob/"):
            assert installation.run(command, typed, "-n", "lab").exit_code == 1, typed


async def test_the_console_shows_and_explains_it(start_console):  # noqa: F811
    async with start_console() as console:
        subject = await console.ask("subject", name="vcjob/tuning")
        assert (subject["standing"]["group"]["name"], bool(subject["timeline"])) == (
            f"lab/tuning-{UID}",
            True,
        )
        assert (await console.ask("why", name="tuning"))["state"] == "waiting"
        assert (await console.ask("subject", name="lab/deploy/old"))["timeline"]


def test_the_console_needs_no_namespace_while_only_one_has_the_name(day):
    for typed, group in GROUPS.items():
        assert full_name(day.state, None, typed) == f"lab/{group}"
        assert search(day.state, typed, 5)[0] == ("group", f"lab/{group}")
    day.put(group_manifest(f"tuning-{UID}", "shop", minMember=1))
    assert full_name(day.state, None, "vcjob/tuning") == "vcjob/tuning"
    assert len(search(day.state, "vcjob/tuning", 5)) == 2
