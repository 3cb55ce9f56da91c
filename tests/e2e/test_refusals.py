"""A validating webhook that refuses some objects for good, or hangs, on the real API server."""

import asyncio
import base64
import contextlib
import json
import ssl
import time
from collections import Counter

import pytest
from aiohttp import web

from berth_binder.context import MAX_LOCKS_AT_ONCE
from berth_kube.client import ApiError
from berth_model.api.events import ProblemKind
from berth_sandbox.fleet import NodeSpec
from berth_sandbox.plugins.hami import LOCK
from berth_sandbox.workload import VOLCANO, group_manifest, queue_manifest
from tests.e2e.harness import condition_of, eventually
from tests.e2e.webhook import write_certificate
from tests.plugins.filters.manifests import HOST

REGISTRATIONS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
QUEUES = f"/apis/{VOLCANO}/queues"
CODES = (403, 422, 500)
RULES = {
    "UPDATE": ["nodes", "pods/status", "podgroups", "queues/status"],
    "CREATE": ["events", "pods/binding"],
}


@contextlib.asynccontextmanager
async def validating(cluster, tmp_path, judge):
    """`judge` is given a write's resource, name and object, and returns the status to refuse it with, if any."""

    async def review(http):
        review = await http.json()
        request = review.pop("request")
        resource = f"{request['resource']['resource']}/{request.get('subResource', '')}".removesuffix("/")
        name = request["object"]["involvedObject"]["name"] if resource == "events" else request["name"]
        is_probe = (resource, name) == ("events", "probe")
        code = 403 if is_probe else await judge(resource, name, request["object"])
        response = {
            "uid": request["uid"],
            "allowed": not code,
            "status": {"code": code or 200, "message": "no"},
        }
        return web.json_response(review | {"response": response})

    authority, tls, app = (
        write_certificate(tmp_path),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        web.Application(),
    )
    tls.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    app.router.add_post("/", review)
    await (runner := web.AppRunner(app, shutdown_timeout=0)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    webhook = {
        "name": "refusals.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "failurePolicy": "Ignore",  # It stays registered for a moment, into the next test.
        "clientConfig": {
            "url": f"https://127.0.0.1:{runner.addresses[0][1]}/",
            "caBundle": base64.b64encode(authority).decode(),
        },
        "rules": [
            {"apiGroups": ["*"], "apiVersions": ["*"], "operations": [verb], "resources": resources}
            for verb, resources in RULES.items()
        ],
    }

    async def is_in_force():
        probe = {"metadata": {"name": "probe"}, "involvedObject": {"name": "probe", "namespace": "default"}}
        with contextlib.suppress(ApiError):
            await cluster.api.post("/api/v1/namespaces/default/events?dryRun=All", probe)
            return False
        return True

    try:
        await cluster.create(REGISTRATIONS, {"metadata": {"name": cluster.namespace}, "webhooks": [webhook]})
        await eventually(is_in_force)
        yield
    finally:
        await runner.cleanup()


@pytest.fixture
async def refused(cluster, tmp_path):
    """By resource and name, the status with which the webhook refuses a write."""
    codes = {}

    async def judge(resource, name, _):
        return codes.get((resource, name))

    async with validating(cluster, tmp_path, judge):
        yield codes


async def test_writes_that_hang_hold_up_no_bind(cluster, tmp_path):
    hanging, over = Counter(), asyncio.Event()

    async def judge(resource, name, written):
        if name.startswith("waiting") or LOCK in written["metadata"].get("annotations", ()):
            hanging[resource] += 1
            await over.wait()

    nodes = MAX_LOCKS_AT_ONCE + 8
    await cluster.nodes(*(NodeSpec(f"node-{number}", gpus=1) for number in range(nodes)))
    async with validating(cluster, tmp_path, judge):
        try:
            began = time.monotonic()
            await cluster.pods("locking", nodes, gpus=1)
            await cluster.pods("waiting", 32, gpus=9)
            await eventually(lambda: hanging.total() >= 100)
            await cluster.pod("plain")
            await cluster.running("plain")
            assert time.monotonic() - began < 30, "it was bound only when the API server gave up the webhook"
            assert hanging["nodes"] == MAX_LOCKS_AT_ONCE
        finally:
            over.set()
        await cluster.running(count=nodes + 1)


async def test_refused_writes_hold_up_no_others_and_are_named_until_they_pass(cluster, refused):
    namespace, groups = cluster.namespace, f"/apis/{VOLCANO}/namespaces/{cluster.namespace}/podgroups"
    await cluster.nodes(NodeSpec("good", gpus=1), *(NodeSpec(f"node-{code}", gpus=1) for code in CODES))

    async def submit(end, node):
        await cluster.create(QUEUES, queue_manifest(f"queue-{end}"))
        await cluster.create(groups, group_manifest(f"group-{end}", namespace, minMember=1))
        await cluster.pod(f"waiting-{end}", gpus=9)
        await cluster.pod(f"plain-{end}")
        await cluster.pod(f"locking-{end}", gpus=1, nodeSelector={HOST: node})

    async def landed(end):
        pods = await cluster.all_pods()
        return [
            "allocated" in (await cluster.read(f"{QUEUES}/queue-{end}")).get("status", {}),
            "phase" in (await cluster.read(f"{groups}/group-{end}")).get("status", {}),
            bool(condition_of(pods[f"waiting-{end}"])),
            *(pods[f"{name}-{end}"]["status"]["phase"] == "Running" for name in ("plain", "locking")),
        ]

    async def until_landed(*ends):
        async def check():
            return all([all(await landed(end)) for end in ends])

        await eventually(check)

    expected = {}
    for code in CODES:
        for resource, name, subject in (
            ("queues/status", f"queue-{code}", "write the status of Queue "),
            ("podgroups", f"group-{code}", f"write the status of PodGroup {namespace}/"),
            ("pods/status", f"waiting-{code}", f"set the condition of pod {namespace}/"),
            ("events", f"waiting-{code}", f"post Events about Pod {namespace}/"),
            ("pods/binding", f"plain-{code}", f"bind pod {namespace}/"),
            ("nodes", f"node-{code}", "lock node "),
        ):
            refused[resource, name] = expected[subject + name] = code
        await submit(code, f"node-{code}")
    await submit("good", "good")
    await until_landed("good")
    await cluster.event("waiting-good", "FailedScheduling")

    await cluster.until(lambda state: state.problems.of_kind(ProblemKind.WRITER).keys() == expected.keys())

    async def named():
        status = await cluster.berth("status", "-o", "json")
        shown = {it["subject"]: it["why"] for it in json.loads(status.stdout)["details"]}
        return status.returncode == 1 and shown.keys() >= expected.keys() and shown

    shown = await eventually(named)
    assert {it: code for it, code in expected.items() if f"answered {code}" in shown[it]} == expected
    assert [await landed(code) for code in CODES] == [[False] * 5] * 3

    refused.clear()
    await until_landed(*CODES)
    for code in CODES:
        await cluster.delete(f"waiting-{code}")  # A refused Event is not posted again.
    await cluster.until(lambda state: not state.problems.of_kind(ProblemKind.WRITER))
