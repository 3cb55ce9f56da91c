"""HAMi's scheduler and webhook. The tests call its extender as kube-scheduler would."""

import base64
import contextlib
import json
import os
import re
import ssl

import aiohttp
import yaml

from berth_kube.client import ApiError
from berth_sandbox.workload import pod_manifest
from berth_servers.process import Command, Program
from berth_servers.server import free_port
from tests.e2e.harness import eventually
from tests.e2e.webhook import REGISTRATIONS, write_certificate
from tests.stock.programs import listening_addresses, stock_file
from tests.vendor_pods import names_of

NAME = "hami-scheduler"


def section(vendor):
    names = names_of(vendor)
    keys = {
        "resourceCountName": names.count,
        "resourceMemoryName": names.memory,
        "resourceMemoryPercentageName": names.percentage,
        "resourceCoreName": names.cores,
    }
    return {key: name for key, name in keys.items() if name}


# The names are the defaults of HAMi's chart.
DEVICES = {
    **{it: section(it) for it in ("hygon", "amd", "biren", "vastai", "cambricon", "mthreads", "metax")},
    "nvidia": section("nvidia") | {"defaultGPUNum": 1, "memoryFactor": 1, "gpuCorePolicy": "default"},
    "iluvatars": [section("iluvatar") | {"chipName": "BI-V150", "commonWord": "BI-V150"}],
    "enflame": {"resourceNameGCU": names_of("enflame").count},
}


class Hami:
    """Its webhook sees one namespace, which Berth's skips."""

    def __init__(self, cluster, session):
        self.namespace = f"{cluster.namespace}-hami"
        self.pods_path = f"/api/v1/namespaces/{self.namespace}/pods"
        self.address, self.metrics_address = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self._api, self._session = cluster.api, session

    async def create(self, name, query="", **fields):
        manifest = pod_manifest(name, namespace=self.namespace, scheduler="default-scheduler", **fields)
        return json.loads(await self._api.post(self.pods_path + query, manifest))

    async def filter(self, pod, node):
        """Whether the pod fits. If so, HAMi has annotated it."""
        answer = await self._call("filter", {"Pod": pod, "NodeNames": [node]})
        return answer["NodeNames"] == [node]

    async def bind(self, pod, node):
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        await self._call(
            "bind", {"PodName": name, "PodNamespace": self.namespace, "PodUID": uid, "Node": node}
        )

    async def knows_nodes(self, names):
        await self._shows("hami_gpu_shared_count", "node", names)

    async def knows_pods(self, names):
        """Waits until it charges exactly these pods."""
        await self._shows("hami_vgpu_core_allocated_ratio", "pod", names)

    async def _shows(self, metric, label, values):
        async def check():
            async with self._session.get(f"http://{self.metrics_address}/metrics") as response:
                found = re.findall(rf'^{metric}{{.*\b{label}="([^"]*)"', await response.text(), re.MULTILINE)
            return set(found) == set(values)

        await eventually(check)

    async def _call(self, verb, arguments):
        async with self._session.post(f"https://{self.address}/{verb}", json=arguments) as response:
            answer = await response.json(content_type=None)
        assert not answer["Error"], answer["Error"]
        return answer


@contextlib.asynccontextmanager
async def running_hami(cluster, folder):
    authority = write_certificate(folder)
    (folder / "devices.yaml").write_text(yaml.dump(DEVICES))
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=authority.decode()))
    async with aiohttp.ClientSession(connector=connector) as session:
        hami = Hami(cluster, session)
        arguments = [
            stock_file(NAME),
            f"--http_bind={hami.address}",
            f"--metrics-bind-address={hami.metrics_address}",
            f"--cert_file={folder}/tls.crt",
            f"--key_file={folder}/tls.key",
            f"--device-config-file={folder}/devices.yaml",
            f"--scheduler-name={NAME}",
            "--enable-iluvatar",
            "--kube-qps=1000",
            "--kube-burst=1000",
        ]
        environment = {"PATH": os.environ["PATH"], "KUBECONFIG": str(cluster.sandbox.endpoints.kubeconfig)}
        program = Program(NAME, folder / f"{NAME}.log", Command(arguments, environment))
        await program.start()
        try:
            await _register(cluster, hami, authority)

            async def in_force():
                if program.pid is None:
                    raise program.failure()
                with contextlib.suppress(ApiError):
                    probe = await hami.create("probe", "?dryRun=All", gpus=1)
                    return probe["spec"]["schedulerName"] == NAME

            await eventually(in_force)
            assert sorted(listening_addresses(program.pid)) == sorted([hami.address, hami.metrics_address])
            yield hami
        finally:
            await program.kill()


async def _register(cluster, hami, authority):
    namespace = {"name": hami.namespace, "labels": {"hami.io/webhook": "ignore"}}
    await cluster.api.post("/api/v1/namespaces", {"metadata": namespace})
    webhook = {
        "name": "vgpu.hami.io",
        "clientConfig": {
            "url": f"https://{hami.address}/webhook",
            "caBundle": base64.b64encode(authority).decode(),
        },
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": hami.namespace}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    await cluster.create(REGISTRATIONS, {"metadata": {"name": "hami"}, "webhooks": [webhook]})
