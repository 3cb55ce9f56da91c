"""`kubectl berth` and the console with two tenants, through the real API server and the real kubectl."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import yaml

from berth_kube.client import ApiError
from berth_query.scope import HIDDEN
from berth_sandbox.workload import VOLCANO, group_manifest, pod_manifest, queue_manifest
from berth_servers.state import StateDir
from berth_visibility.resources import GROUP, PATH, VERSION
from tests.console.site import console_process
from tests.e2e.harness import condition_of, eventually
from tests.e2e.test_outages import nothing_restarts
from tests.team import LINK, QUEUE

MARKER = "zq7"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
REGISTRATION = f"/apis/apiregistration.k8s.io/v1/apiservices/{VERSION}.{GROUP}"


@dataclass
class Researcher:
    cluster: object
    kubeconfig: Path
    token: str

    async def kubectl(self, *arguments, stdin=None):
        tools = StateDir(self.cluster.sandbox.state_dir).tools
        environment = {
            "PATH": os.pathsep.join((str(tools), str(self.kubeconfig.parent))),
            "KUBECONFIG": str(self.kubeconfig),
            "HOME": str(self.kubeconfig.parent),
        }
        command = [tools / "kubectl", *arguments]
        return await asyncio.to_thread(
            subprocess.run, command, input=stdin, capture_output=True, text=True, env=environment
        )


async def researcher(cluster, namespace, folder):
    """Only a group of theirs may list the namespace's pods. Their second context has no namespace."""
    api, name = cluster.api, {"metadata": {"name": "researcher"}}
    await api.post(f"/api/v1/namespaces/{namespace}/serviceaccounts", name)
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}
    await api.post(f"{RBAC}/namespaces/{namespace}/roles", name | {"rules": [rule]})
    binding = {
        "roleRef": {"kind": "Role", "name": "researcher"},
        "subjects": [{"kind": "Group", "name": f"system:serviceaccounts:{namespace}"}],
    }
    await api.post(f"{RBAC}/namespaces/{namespace}/rolebindings", name | binding)
    issued = await api.post(f"/api/v1/namespaces/{namespace}/serviceaccounts/researcher/token", {"spec": {}})
    token, config = (
        json.loads(issued)["status"]["token"],
        yaml.safe_load(cluster.sandbox.endpoints.kubeconfig.read_text()),
    )
    config["users"][0]["user"] = {"token": token}
    plain = config["contexts"][0]["context"]
    config["contexts"] = [
        {"name": "own", "context": plain | {"namespace": namespace}},
        {"name": "bare", "context": plain},
    ]
    (folder / namespace).write_text(yaml.safe_dump(config | {"current-context": "own"}))
    # As pip would install it. A checkout's own scripts may be older than its code.
    plugin = folder / "kubectl-berth"
    plugin.write_text(f"#!{sys.executable}\nfrom berth_cli.kubectl_plugin import main\nmain()\n")
    plugin.chmod(0o700)
    return Researcher(cluster, folder / namespace, token)


def without_forecast(answer):
    """It depends on the moment of asking, and on the jobs of earlier tests."""
    return [line for line in answer.splitlines() if "expected start" not in line.lower()]


async def test_each_tenant_sees_its_own_and_counts_of_the_rest(cluster, tmp_path):
    own, theirs = cluster.namespace, f"{MARKER}-{cluster.namespace}"
    await cluster.api.post("/api/v1/namespaces", {"metadata": {"name": theirs}})
    await cluster.create(f"/apis/{VOLCANO}/queues", queue_manifest(f"{MARKER}-queue"))
    await cluster.until(lambda state: f"{MARKER}-queue" in state.queues.specs)
    await cluster.node("n", gpus=1, gpu_memory_mib=1000)
    for index in range(2):
        fields = {"gpus": 1, "gpumem": 400, "annotations": {QUEUE: f"{MARKER}-queue"}}
        fields["annotations"]["volcano.sh/preemptable"] = "false"
        await cluster.api.post(
            f"/api/v1/namespaces/{theirs}/pods", pod_manifest(f"{MARKER}-{index}", namespace=theirs, **fields)
        )
    await cluster.until(lambda state: len(state.ledger.allocations) == 2)
    await cluster.pod("late", gpus=1, gpumem=500)
    await cluster.waiting("late", "short of GPU memory")
    alice, bob = await researcher(cluster, own, tmp_path), await researcher(cluster, theirs, tmp_path)
    manifest = pod_manifest("next", gpus=1, gpumem=500)
    del manifest["metadata"]["namespace"]

    why, whole, history, check, queues, resources = await asyncio.gather(
        alice.kubectl("berth", "why", "late"),
        cluster.berth("why", f"{own}/late"),
        alice.kubectl("berth", "history", "late", "--context=bare", "-n", own, "-o", "json"),
        alice.kubectl("berth", "check", "-f", "-", stdin=json.dumps(manifest)),
        alice.kubectl("berth", "get", "queues"),
        alice.kubectl("api-resources", f"--api-group={GROUP}", "-o", "name"),
    )
    holders = f"{theirs}/{MARKER}-0, {theirs}/{MARKER}-1"
    assert holders in whole.stdout
    assert (why.returncode, why.stderr) == (0, "")
    hidden = re.sub(
        rf"{theirs}/\S+", "<another tenant>", whole.stdout.replace(holders, "<2 of other tenants>")
    )
    assert without_forecast(why.stdout) == without_forecast(hidden)
    assert "pod.waiting" in [it["type"] for it in json.loads(history.stdout)], history.stderr
    assert check.returncode == 1
    assert "1 pod would wait" in check.stdout, check.stderr
    assert "held by <2 of other tenants>" in check.stdout
    assert "<other queues>" in queues.stdout, queues.stderr
    assert (resources.stderr, len(resources.stdout.split())) == ("", 4)
    assert MARKER not in why.stdout + history.stdout + check.stdout + queues.stdout

    of_bob, forbidden, absent, by_default = await asyncio.gather(
        bob.kubectl("berth", "why", f"{theirs}/{MARKER}-0", "--context=bare", "-o", "json"),
        bob.kubectl("berth", "why", f"{own}/late"),
        bob.kubectl("berth", "why", "late"),
        alice.kubectl("berth", "why", "late", "--context=bare"),
    )
    assert json.loads(of_bob.stdout)["group"]["queue"] == f"{MARKER}-queue"
    assert (forbidden.returncode, forbidden.stdout) == (2, "")
    assert forbidden.stderr.endswith(f'cannot list pods in the namespace "{own}"\n')
    assert (absent.returncode, "Did you mean" in absent.stdout) == (1, False)
    assert 'in the namespace "default"' in by_default.stderr

    endpoints = cluster.sandbox.endpoints
    with console_process(
        endpoints.database_url, "--kubernetes-tokens", f"--kubeconfig={endpoints.kubeconfig}"
    ) as page:

        async def ask(token, path):
            async with aiohttp.request(
                "GET", f"{page}api/{path}", headers={"Authorization": f"Bearer {token}"}
            ) as it:
                return it.status, await it.text()

        async def has_read_the_log():
            return (await ask(alice.token, "status"))[0] == 200

        await eventually(has_read_the_log)
        (status, of_alice), (_, of_bob) = [await ask(it.token, "subject?name=n") for it in (alice, bob)]
        assert (status, MARKER in of_alice, f"{theirs}/{MARKER}-0" in of_bob) == (200, False, True)
        assert (await ask(bob.token, f"why?name={own}/late"))[0] == 403
        assert (await ask("not-a-token", "status"))[0] == 401


async def test_nothing_that_is_written_into_a_namespace_names_another_tenant(cluster):
    api, own, theirs = cluster.api, cluster.namespace, f"{MARKER}-{cluster.namespace}"
    await api.post("/api/v1/namespaces", {"metadata": {"name": theirs}})
    await cluster.create(f"/apis/{VOLCANO}/queues", queue_manifest(own))
    await cluster.until(lambda state: own in state.queues.specs)
    await cluster.priority_class(own, 10)
    await cluster.node("n", gpus=1, gpu_memory_mib=1000)
    fields = {"gpus": 1, "gpumem": 800, "annotations": {QUEUE: own}}
    await cluster.pod("victim", terminationGracePeriodSeconds=0, **fields)
    await cluster.running("victim")
    urgent = pod_manifest(MARKER, namespace=theirs, priorityClassName=own, **fields)
    await api.post(f"/api/v1/namespaces/{theirs}/pods", urgent)
    await cluster.until(lambda state: any(it.name == MARKER and it.status.node for it in state.pods.values()))
    groups = f"/apis/{VOLCANO}/namespaces/{own}/podgroups"
    await cluster.create(groups, group_manifest("gang", own, minMember=1, queue=own))
    await cluster.pod("late", gpus=1, gpumem=500, annotations={LINK: "gang"})

    async def written():
        lists = [
            await cluster.read(it) for it in (f"/api/v1/namespaces/{own}/events", cluster.pods_path, groups)
        ]
        events, *objects = (it["items"] for it in lists)
        said = [(it["reason"], it["message"]) for it in events]
        for it in (it for items in objects for it in items):
            said += [
                (each["type"], each.get("message", "")) for each in it.get("status", {}).get("conditions", ())
            ]
        # `Unschedulable` is both the group's condition and its Event.
        places = [where for where, message in said if f"held by {HIDDEN}" in message]
        is_all = {"FailedScheduling", "PodScheduled"} <= set(places) and places.count("Unschedulable") >= 2
        return is_all and "Preempted" in dict(said) and (dict(said), json.dumps(lists))

    said, everything = await eventually(written)
    assert MARKER not in everything
    assert (
        said["Preempted"] == f"Evicted for {HIDDEN} (priority): its priority of 10 is above 0 in queue {own}."
    )
    for name in ("victim", "late"):
        assert f"{theirs}/{MARKER}" in (await cluster.berth("why", f"{own}/{name}")).stdout


async def test_its_outage_stops_nothing_else_for_longer_than_it_lasts(cluster, tmp_path):
    api, doomed = cluster.api, f"/api/v1/namespaces/{cluster.namespace}-doomed"
    alice = await researcher(cluster, cluster.namespace, tmp_path)
    await api.post("/api/v1/namespaces", {"metadata": {"name": doomed.rpartition("/")[2]}})
    await cluster.node("n", gpus=1)
    maps = f"/api/v1/namespaces/{cluster.namespace}/configmaps"
    owner = json.loads(await api.post(maps, {"metadata": {"name": "owner"}}))["metadata"]
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["uid"]}
    await api.post(maps, {"metadata": {"name": "dependent", "ownerReferences": [reference]}})

    async def is_gone(path):
        with contextlib.suppress(ApiError):
            return not await api.get(path)
        return True

    async def is_available(wanted):
        return condition_of(await cluster.read(REGISTRATION), "Available")["status"] == str(wanted)

    async def discovery_is_clean():
        result = await alice.kubectl("api-resources", "-o", "name")
        return result.stderr == "" and f"explanations.{GROUP}" in result.stdout

    with nothing_restarts(cluster):
        cluster.signal("visibility")
        # In a cluster, the change of its endpoints has the API server look at once.
        await api.patch(REGISTRATION, {"metadata": {"labels": {"outage": cluster.namespace}}})
        await eventually(lambda: is_available(False))
        await api.delete(doomed)
        await api.delete(f"{maps}/owner")
        await cluster.pod("p", gpus=1)
        await cluster.running("p")
        await eventually(lambda: is_gone(f"{maps}/dependent"))
        why, listed, resources = await asyncio.gather(
            alice.kubectl("berth", "why", "p"),
            alice.kubectl("get", "pods", "-o", "name"),
            alice.kubectl("api-resources", "-o", "name"),
        )
        assert (why.returncode, "API is down" in why.stderr) == (2, True), why.stderr
        assert listed.stdout == "pod/p\n"
        assert {"pods", "jobs.batch", "queues.scheduling.volcano.sh"} <= set(resources.stdout.split())

    await eventually(lambda: is_available(True))
    await eventually(lambda: is_gone(doomed))
    await eventually(discovery_is_clean)
    assert (await cluster.read(f"{PATH}/namespaces/{cluster.namespace}/explanations/p"))["status"][
        "state"
    ] == "bound"
