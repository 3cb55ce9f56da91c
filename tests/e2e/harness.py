"""Drives a running sandbox as a user would: through the API server, SQL and the `berth` command."""

import asyncio
import contextlib
import inspect
import json
import os
import secrets
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import text

from berth_kube.client import ApiError
from berth_kube.watch import list_all
from berth_log.store.batches import read_page
from berth_model.api.batch import Header, fold
from berth_model.api.events import LedgerSynced, SyncRequested
from berth_model.state import State
from berth_plugins import default_registry
from berth_runtime.config import read_config
from berth_runtime.operator_events import append_as_operator
from berth_runtime.status.health import wait_until_ready
from berth_sandbox.audit.examine import audit
from berth_sandbox.dra.manifests import claim_manifest, template_manifest
from berth_sandbox.dra.objects import CLAIMS, CLASSES, SLICES, TAINT_RULES, claims_path, templates_path
from berth_sandbox.fleet import NodeSpec, create_nodes, for_each
from berth_sandbox.workload import pod_manifest
from berth_servers.state import Endpoints, read_endpoints, read_pids
from berth_simulator.replay import Replay

TIMEOUT_SECONDS = 90


def berth(*arguments):
    environment = {
        name: value
        for name, value in os.environ.items()
        if name == "BERTH_CACHE_DIR" or not name.startswith("BERTH_")
    }
    command = [sys.executable, "-m", "berth_cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment)


async def eventually(condition):
    """Returns the first true result of a function, which may be async."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, f"still false after {TIMEOUT_SECONDS} s"
        await asyncio.sleep(0.05)


def condition_of(pod, kind="PodScheduled"):
    return next((each for each in pod["status"].get("conditions", ()) if each["type"] == kind), {})


@dataclass
class Sandbox:
    state_dir: Path
    config_file: Path
    endpoints: Endpoints
    state: State = field(default_factory=lambda: State(default_registry()))
    replay: Replay = field(default_factory=lambda: Replay(default_registry()))
    last: Header | None = None
    log_offsets: dict = field(default_factory=dict)


@contextlib.contextmanager
def running_sandbox(folder, settings):
    """A sandbox with no nodes, which is taken down even if it failed to start."""
    state, config = folder / "state", folder / "config.yaml"
    config.write_text(json.dumps(settings))
    try:
        started = berth("sandbox", "up", "--nodes=0", f"--config={config}", f"--state-dir={state}")
        assert started.returncode == 0, started.stderr
        yield Sandbox(state, config, read_endpoints(state))
    finally:
        berth("sandbox", "down", f"--state-dir={state}")


class Cluster:
    """Pods go into a namespace of the test's own. What `create` and `nodes` made is removed afterwards."""

    def __init__(self, sandbox, api, database):
        self.sandbox, self.api, self.database = sandbox, api, database
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.pods_path = f"/api/v1/namespaces/{self.namespace}/pods"
        self._created = []
        self._recorded = []

    async def open(self):
        await self.api.post("/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        await self.state()
        self._recorded.clear()

    async def close(self):
        for path in reversed(self._created):
            with contextlib.suppress(ApiError):
                await self.api.delete(path, {"propagationPolicy": "Background"})
        await self.api.delete("/api/v1/nodes")
        for path in (SLICES, TAINT_RULES, CLASSES):
            await self.api.delete(path)
        await eventually(self._emptied)
        await self.configure()
        assert self.sandbox.replay.verdict.differences == []
        for log in (self.sandbox.state_dir / "logs").glob("*.log"):
            written = log.read_bytes()
            news, self.sandbox.log_offsets[log] = (
                written[self.sandbox.log_offsets.get(log, 0) :],
                len(written),
            )
            assert b"Traceback" not in news, f"{log.name}: {news.decode()[-3000:]}"

    async def _emptied(self):
        for namespace in {
            pod["metadata"]["namespace"] for pod in await list_all(self.api, "/api/v1/pods", dict)
        }:
            await self.api.delete(f"/api/v1/namespaces/{namespace}/pods", {"gracePeriodSeconds": 0})
        claims = await list_all(self.api, CLAIMS, dict)
        for namespace in {claim["metadata"]["namespace"] for claim in claims}:
            await self.api.delete(claims_path(namespace))
        state = await self.state()
        return not (claims or state.pods or state.ledger.nodes or state.ledger.allocations or state.offers)

    # Acting

    async def configure(self, **settings):
        file = self.sandbox.config_file
        file.with_suffix(".new").write_text(json.dumps(settings))
        file.with_suffix(".new").replace(file)
        await self.until(lambda state: state.config == read_config(file) and state.ledger_synced)

    async def sync(self):
        """Returns once the log holds all that the cluster has now."""
        before = len(await self.recorded(LedgerSynced))
        await append_as_operator(
            self.database, self.sandbox.endpoints.nats_url, SyncRequested("a test asked")
        )

        async def is_done():
            return len(await self.recorded(LedgerSynced)) > before

        await eventually(is_done)

    async def nodes(self, *specs):
        await create_nodes(self.api, specs)
        await self.until(
            lambda state: all(
                each.name in state.ledger.nodes
                and len(state.ledger.nodes[each.name].node.taints) == len(each.taints)
                for each in specs
            )
        )

    async def node(self, name, **fields):
        await self.nodes(NodeSpec(name, **fields))

    async def annotate_node(self, name, annotations):
        await self.api.patch(f"/api/v1/nodes/{name}", {"metadata": {"annotations": annotations}})

    async def create(self, path, manifest):
        created = json.loads(await self.api.post(path, manifest))
        self._created.append(f"{path}/{created['metadata']['name']}")
        return created

    async def priority_class(self, name, value):
        """Admission learns of a class from a cache of its own, and until then refuses its pods."""
        await self.create(
            "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": name}, "value": value}
        )

        async def is_known():
            with contextlib.suppress(ApiError):
                return await self.api.post(
                    f"{self.pods_path}?dryRun=All", self.manifest("probe", priorityClassName=name)
                )

        await eventually(is_known)

    def manifest(self, name, **fields):
        return pod_manifest(name, namespace=self.namespace, **fields)

    async def pod(self, name, **fields):
        return json.loads(await self.api.post(self.pods_path, self.manifest(name, **fields)))

    async def pods(self, prefix, count, **fields):
        names = [f"{prefix}-{index}" for index in range(count)]
        await for_each(names, lambda name: self.pod(name, **fields))
        return names

    async def claim(self, name, *requests, **devices):
        manifest = claim_manifest(name, *requests, **devices)
        return json.loads(await self.api.post(claims_path(self.namespace), manifest))

    async def template(self, name, *requests, **devices):
        await self.create(templates_path(self.namespace), template_manifest(name, *requests, **devices))

    async def delete(self, name):
        await self.api.delete(f"{self.pods_path}/{name}")

    def signal(self, process, number=signal.SIGKILL):
        pid = read_pids(self.sandbox.state_dir)[process]
        os.kill(pid, number)
        return pid

    async def lose_log(self):
        """As if the database were restored from a backup made before the first event."""
        await self.state()
        await self.sql("""DO $$ BEGIN
            UPDATE log_head SET position = 0, batch = NULL;
            DELETE FROM events; DELETE FROM batches; DELETE FROM allocations;
        END $$""")
        assert self.sandbox.replay.verdict.differences == []
        self.sandbox.state, self.sandbox.replay, self.sandbox.last = (
            State(default_registry()),
            Replay(default_registry()),
            None,
        )

    async def berth(self, *arguments):
        return await asyncio.to_thread(berth, *arguments, f"--state-dir={self.sandbox.state_dir}")

    async def json(self, *arguments):
        result = await self.berth(*arguments, "-o", "json")
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout)

    # Looking

    async def read(self, path):
        return json.loads(await self.api.get(path))

    async def all_pods(self):
        return {pod["metadata"]["name"]: pod for pod in await list_all(self.api, self.pods_path, dict)}

    async def all_claims(self):
        claims = await list_all(self.api, claims_path(self.namespace), dict)
        return {claim["metadata"]["name"]: claim for claim in claims}

    async def running(self, *names, count=None):
        """Waits until the named pods run, or that many of any name, and returns all that run."""

        async def check():
            pods = {
                name: pod
                for name, pod in (await self.all_pods()).items()
                if pod["status"]["phase"] == "Running"
            }
            return set(names) <= set(pods) and count in (None, len(pods)) and [pods]

        return (await eventually(check))[0]

    async def waiting(self, name, words=""):
        """Waits until the pod says why it waits, with these words, and returns its condition."""

        async def check():
            condition = condition_of(await self.read(f"{self.pods_path}/{name}"))
            return condition.get("status") == "False" and words in condition["message"] and condition

        return await eventually(check)

    async def event(self, name, reason):
        """Waits for a Kubernetes Event."""
        selector = f"involvedObject.name={name},reason={reason}"

        async def check():
            events = await list_all(self.api, "/api/v1/events", dict, fieldSelector=selector)
            return [
                each for each in events if each["involvedObject"].get("namespace", "") in ("", self.namespace)
            ]

        return (await eventually(check))[-1]

    async def state(self):
        """The log so far, folded."""
        while page := await read_page(self.database, self.sandbox.last):
            for batch in page:
                fold(self.sandbox.state, batch)
                self.sandbox.replay.add(batch)
                self._recorded += batch.events
            self.sandbox.last = page[-1].header
        return self.sandbox.state

    async def until(self, condition):
        async def check():
            return condition(await self.state())

        return await eventually(check)

    async def recorded(self, kind):
        """This test's events of one type."""
        await self.state()
        return [event for event in self._recorded if isinstance(event, kind)]

    async def sql(self, query, **parameters):
        return await self.database.run(text(query), **parameters)

    async def ready(self):
        await asyncio.wait_for(wait_until_ready(self.sandbox.endpoints.database_url), TIMEOUT_SECONDS)

    async def assert_clean_audit(self):
        """A lock that is just being freed is a finding too, so findings get time to pass."""
        findings = []

        async def clean():
            findings[:] = (await audit(self.api)).findings
            return not findings

        with contextlib.suppress(AssertionError):
            await eventually(clean)
        assert findings == [], findings
