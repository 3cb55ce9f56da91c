"""cluster-autoscaler and Karpenter with their kwok providers, which make Node objects and call no cloud.

Each may add up to three machines of one size, and is hurried: it removes a node seconds after it is unneeded.
"""

import asyncio
import contextlib
import json
import re
import secrets
from dataclasses import replace
from urllib.parse import urlsplit

import aiohttp
import yaml

from berth_kube.client import ApiError
from berth_kube.watch import list_all
from berth_sandbox.fleet import NodeSpec, node_manifest
from berth_sandbox.objects import NODES, SIMULATED
from berth_servers.process import Command, Program
from berth_servers.server import free_port
from tests.e2e.harness import eventually
from tests.stock.beside.examples import example
from tests.stock.confined import confined
from tests.stock.programs import listening_addresses, stock_file

MOST_NODES = 3
TYPE = "node.kubernetes.io/instance-type"
NODE_CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"
_PROBE = NodeSpec("probe", cpu_milli=500, allocatable={"example.com/probe": 1})


class Autoscaler:
    def __init__(self, site, folder):
        self.site, self.folder, self.api = site, folder, site.api
        self.added = set()
        self._program = self._booting = None

    async def start(self, machine, *, as_documented=True, removes=True, **options):
        """`as_documented` is with the example's settings, and not with the program's own."""
        self._sizes = {"machine": machine, "probe": _PROBE}
        command = await self._prepare(as_documented, removes, **options)
        self._program = Program(type(self).__name__, self.folder / "autoscaler.log", command)
        await self._program.start()
        self._booting = asyncio.create_task(self._boot_nodes())

    async def stop(self):
        if not self._program:
            return
        self._booting.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._booting
        if self._program.pid is None:
            raise self._program.failure()
        addresses = listening_addresses(self._program.pid)
        await self._program.kill()
        assert all(it.startswith("127.0.0.1:") for it in addresses)

    async def nodes(self):
        return {name for name, it in (await self.site.all_nodes()).items() if _size_of(it) == "machine"}

    async def has_nodes(self, count):
        async def check():
            return len(await self.nodes()) == count

        await eventually(check)

    async def _boot_nodes(self):
        """As a kubelet and its device plugin would. From then on the sandbox runs the node's pods."""
        while True:
            for name, node in (await self.site.all_nodes()).items():
                if _size_of(node) and SIMULATED not in node["metadata"]["labels"]:
                    self.added.update([name] * (_size_of(node) == "machine"))
                    with contextlib.suppress(ApiError):
                        await self._boot(node_manifest(replace(self._sizes[_size_of(node)], name=name)))
            await asyncio.sleep(0.3)

    async def _boot(self, manifest):
        path = f"{NODES}/{manifest['metadata']['name']}"
        node = json.loads(await self.api.patch(f"{path}/status", {"status": manifest["status"]}))
        taints = [it for it in node["spec"].get("taints", ()) if it["key"] != "node.kubernetes.io/not-ready"]
        metadata = manifest["metadata"] | {"resourceVersion": node["metadata"]["resourceVersion"]}
        await self.api.patch(path, {"metadata": metadata, "spec": {"taints": taints}})


def _size_of(node):
    return node["metadata"]["labels"].get(TYPE)


class ClusterAutoscaler(Autoscaler):
    async def has_looked(self):
        """Returns once it has had ample occasion to act on what the cluster has now."""
        enough = await eventually(self._loops) + 10

        async def check():
            await asyncio.sleep(0.5)
            return await self._loops() >= enough

        await eventually(check)

    async def _loops(self):
        with contextlib.suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"http://{self._address}/metrics") as response:
                found = re.search(r'seconds_count\{function="main"\} (\d+)', await response.text())
                return found and int(found[1])

    async def _prepare(self, as_documented, removes, flags=()):
        namespace, template = self.site.namespace, node_manifest(self._sizes["machine"])
        template["metadata"] |= {
            "labels": {TYPE: "machine", "kubernetes.io/os": "linux"},
            "annotations": {"cluster-autoscaler.kwok.nodegroup/max-count": str(MOST_NODES)},
        }
        config = {
            "readNodesFrom": "configmap",
            "configmap": {"name": "templates"},
            "nodegroups": {"fromNodeLabelKey": TYPE},
            "nodes": {
                "skipTaint": True,
                "gpuConfig": {"gpuLabelKey": "nvidia.com/gpu.product", "availableGPUTypes": {"A100": {}}},
            },
        }
        for name, data in {
            "kwok-provider-config": {"config": yaml.dump(config)},
            "templates": {"templates": json.dumps({"apiVersion": "v1", "kind": "List", "items": [template]})},
        }.items():
            await self.api.post(
                f"/api/v1/namespaces/{namespace}/configmaps", {"metadata": {"name": name}, "data": data}
            )
        self._address, kubeconfig = f"127.0.0.1:{free_port()}", str(self.site.sandbox.endpoints.kubeconfig)
        settings = {
            "cloud-provider": "kwok",
            "address": self._address,
            "kubeconfig": kubeconfig,
            "namespace": namespace,
            "leader-elect": False,
            "scan-interval": "1s",
            "scale-down-delay-after-add": "0s",
            "scale-down-unneeded-time": "3s" if removes else "1h",
            "unremovable-node-recheck-timeout": "1s",
            "v": 2,
        } | (example("autoscaling/cluster-autoscaler")[0]["extraArgs"] if as_documented else {})
        return Command(
            [stock_file("cluster-autoscaler"), *(f"--{key}={it}" for key, it in settings.items()), *flags],
            {"KWOK_PROVIDER_MODE": "local", "KUBECONFIG": kubeconfig, "POD_NAMESPACE": namespace},
        )


class Karpenter(Autoscaler):
    async def has_looked(self):
        """It plans for all pending pods at once, so it has seen the others when one more pod has its node."""
        name = f"probe-{secrets.token_hex(3)}"
        probe = self.site.manifest(name, cpu="10m", scheduler="berth", terminationGracePeriodSeconds=0)
        probe["spec"]["containers"][0]["resources"]["limits"] = {"example.com/probe": 1}
        await self.api.post(self.site.pods_path, probe)
        await self.site.running(name)
        await self.site.delete(name)
        claims = await list_all(self.api, NODE_CLAIMS, dict)

        async def all_have_nodes():
            made = sum("example.com/probe" not in it["spec"]["resources"]["requests"] for it in claims)
            return len(self.added) >= made

        await eventually(all_have_nodes)

    async def stop(self):
        await super().stop()
        for path in (NODE_CLAIMS, NODES):
            for it in await list_all(self.api, path, dict):
                await self.api.patch(f"{path}/{it['metadata']['name']}", {"metadata": {"finalizers": None}})
        await self.api.delete(NODE_CLAIMS)

    async def _prepare(self, as_documented, removes):
        """It listens on all addresses, so it runs confined."""
        (pool,) = example("autoscaling/nodepool")
        if not as_documented:
            pool["spec"]["disruption"] = {}
        pool["spec"]["disruption"]["consolidateAfter"] = "3s" if removes else "1h"
        pool["spec"]["limits"] = {"cpu": f"{MOST_NODES * self._sizes['machine'].cpu_milli + 2000}m"}
        node_class = {"apiVersion": "karpenter.kwok.sh/v1alpha1", "kind": "KWOKNodeClass"}
        await self.site.apply(node_class | {"metadata": {"name": "default"}}, pool)
        types = self.folder / "instance-types.json"
        types.write_text(json.dumps([_instance_type(*each) for each in self._sizes.items()]))
        command = Command(
            [
                stock_file("karpenter-kwok"),
                "--disable-leader-election",
                f"--instance-types-file-path={types}",
            ],
            {
                "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
                "KUBECONFIG": str(self.site.sandbox.endpoints.kubeconfig),
            },
        )
        return confined(command, urlsplit(self.api.server).port, self.folder, self.folder)


def _instance_type(name, size):
    where = {"karpenter.sh/capacity-type": "on-demand", "topology.kubernetes.io/zone": "a"}
    requirements = [{"key": key, "operator": "In", "values": [value]} for key, value in where.items()]
    return {
        "name": name,
        "architecture": "amd64",
        "operatingSystems": ["linux"],
        "resources": node_manifest(size)["status"]["capacity"],
        "offerings": [{"Price": size.cpu_milli / 1000, "Requirements": requirements}],
    }
