"""Volcano's, Kubeflow's and Huawei's own programs, from the folder that BERTH_STOCK names, beside a sandbox."""

import base64
import contextlib
import json
import os
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from berth_kube.client import ApiError
from berth_sandbox.workload import VOLCANO, queue_manifest
from berth_servers.process import Command, Program
from berth_servers.server import free_port
from tests.e2e.harness import eventually
from tests.e2e.webhook import write_certificate
from tests.stock.confined import confined
from tests.stock.installing import install_crds, write_settings

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
QUEUE_GATES = "--feature-gates=SchedulingGatesQueueAdmission=true"
# By path: the API group, and the operations.
WEBHOOKS = {
    "/jobs/mutate": ("batch.volcano.sh", ["CREATE"]),
    "/jobs/validate": ("batch.volcano.sh", ["CREATE", "UPDATE"]),
    "/podgroups/validate": ("scheduling.volcano.sh", ["CREATE"]),
    "/queues/mutate": ("scheduling.volcano.sh", ["CREATE"]),
    "/queues/validate": ("scheduling.volcano.sh", ["CREATE", "UPDATE", "DELETE"]),
    "/pods/mutate": ("", ["CREATE"]),
}
# What Berth does with no configuration. Without `enablePreemptable: false`, a gang would never lose its minimum.
SCHEDULER_CONFIGURATION = {
    "actions": "enqueue, allocate, backfill, reclaim, preempt",
    "tiers": [
        {
            "plugins": [
                {"name": "priority"},
                {"name": "gang", "enablePreemptable": False},
                {"name": "conformance"},
            ]
        },
        {"plugins": [{"name": name} for name in ("predicates", "capacity", "nodeorder", "binpack")]},
    ],
}


def stock_file(name):
    folder = os.environ.get("BERTH_STOCK")
    assert folder, "Set BERTH_STOCK to the folder of programs that docs/testing.md lists"
    path = Path(folder, name)
    assert path.exists(), f"{folder} has no {name}"
    return path


def listening_addresses(pid):
    table = subprocess.run(["ss", "-Hltunp"], capture_output=True, text=True, check=True).stdout
    return [line.split()[4] for line in table.splitlines() if f"pid={pid}," in line]


class Stock:
    def __init__(self, kubeconfig, folder):
        self.programs = []
        self._kubeconfig, self._folder = kubeconfig, folder
        self._authority = base64.b64encode(write_certificate(folder)).decode()

    async def start_volcano(self, api):
        await self.install_crds(api)
        port, folder = free_port(), self._folder
        for path, (group, operations) in WEBHOOKS.items():
            rule = {"apiGroups": [group], "apiVersions": ["*"], "resources": [path.split("/")[1]]}
            await self._register(
                api,
                "mutating" if path.endswith("mutate") else "validating",
                "volcano-admission-service" + path.replace("/", "-"),
                f"https://127.0.0.1:{port}{path}",
                [rule | {"operations": operations}],
            )
        await self._start(
            "vc-webhook-manager",
            "--listen-address=127.0.0.1",
            f"--port={port}",
            f"--webhook-url=https://127.0.0.1:{port}",
            f"--ca-cert-file={folder}/tls.crt",
            f"--tls-cert-file={folder}/tls.crt",
            f"--tls-private-key-file={folder}/tls.key",
            f"--admission-conf={write_settings(folder, 'admission', {})}",
            f"--enabled-admission={','.join(WEBHOOKS)}",
            QUEUE_GATES,
        )
        await self._start("vc-controller-manager", "--leader-elect=false")

        async def webhooks_answer():
            self.check()
            with contextlib.suppress(ApiError):
                probe = await api.post(f"/apis/{VOLCANO}/queues?dryRun=All", queue_manifest("probe"))
                return "reclaimable" in json.loads(probe)["spec"]

        await eventually(webhooks_answer)
        assert listening_addresses(self.programs[0].pid) == [f"127.0.0.1:{port}"]

    async def start_scheduler(self):
        file = write_settings(self._folder, "scheduler", SCHEDULER_CONFIGURATION)
        flags = ("--leader-elect=false", "--cache-dumper=false", f"--scheduler-conf={file}", QUEUE_GATES)
        await self._start("vc-scheduler", *flags)

    async def start_training_operator(self, api):
        """It insists on serving a webhook, on all addresses. None is sent to it, and it runs confined."""
        await api.post("/api/v1/namespaces", {"metadata": {"name": "kubeflow"}})
        secret = {"metadata": {"name": "training-operator-webhook-cert"}}
        await api.post("/api/v1/namespaces/kubeflow/secrets", secret)
        await self._register(
            api, "validating", "validator.training-operator.kubeflow.org", "https://127.0.0.1", []
        )
        command = self._command(
            "training-operator",
            "--enable-scheme=pytorchjob",
            "--gang-scheduler-name=volcano",
            "--metrics-bind-address=0",
            "--health-probe-bind-address=0",
        )
        certificates = "/tmp/k8s-webhook-server/serving-certs"
        await self._run(
            "training-operator", confined(command, urlsplit(api.server).port, self._folder, certificates)
        )

    async def start_ascend_operator(self):
        """It listens nowhere. It writes files only for a job with a volume named `ranktable`, and none has one."""
        await self._start("ascend-operator", f"--logFile={self._folder}/ascend/operator.log")

    def check(self):
        for program in self.programs:
            if program.pid is None:
                raise program.failure()
            addresses = listening_addresses(program.pid)
            assert all(it.startswith("127.0.0.1:") for it in addresses), f"{program.name} is on {addresses}"

    async def stop(self):
        for program in self.programs:
            await program.kill()

    async def install_crds(self, api, folder="crds", files="*.yaml"):
        await install_crds(api, stock_file(folder).glob(files))

    async def _register(self, api, kind, name, url, rules):
        webhook = {
            "name": "stock.berth.dev",
            "clientConfig": {"url": url, "caBundle": self._authority},
            "rules": rules,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
        }
        await api.post(
            f"{ADMISSION}/{kind}webhookconfigurations", {"metadata": {"name": name}, "webhooks": [webhook]}
        )

    def _command(self, name, *flags):
        environment = {"PATH": os.environ["PATH"], "DEBUG_SOCKET_DIR": str(self._folder)}
        return Command([stock_file(name), f"--kubeconfig={self._kubeconfig}", *flags], environment)

    async def _start(self, name, *flags):
        await self._run(name, self._command(name, *flags))

    async def _run(self, name, command):
        self.programs.append(Program(name, self._folder / f"{name}.log", command))
        await self.programs[-1].start()
