"""The schedulers that Berth replaces, as their charts configure them, but with their clients' rate limits lifted.

Each answers to the name `berth`, so that all place the very same pods.
"""

from pathlib import Path
from typing import Any, ClassVar

from benchmarks.speed.contenders import CLIENT_QPS, Contender, kube_scheduler
from berth_sandbox.plugins import hami
from berth_sandbox.workload import VOLCANO
from berth_servers.process import Command, Program
from berth_servers.server import ENVIRONMENT, LOOPBACK, free_port
from tests.stock.installing import install_crds, write_settings


class Peer(Contender):
    files: ClassVar[tuple[str, ...]]

    @classmethod
    def absence(cls, stock: Path | None) -> str:
        if stock is None:
            return "pass --stock FOLDER"
        missing = [name for name in cls.files if not (stock / name).exists()]
        return f"{stock} has no {', '.join(missing)}" if missing else ""

    def _file(self, name: str) -> Path:
        assert self.rig.stock
        return self.rig.stock / name

    def _program(self, name: str, *flags: str) -> Program:
        folder = self.rig.folder
        environment = ENVIRONMENT | {"KUBECONFIG": str(self.rig.kubeconfig), "DEBUG_SOCKET_DIR": str(folder)}
        return Program(name, folder / f"{name}.log", Command([self._file(name), *flags], environment, folder))


class Volcano(Peer):
    title, files = "Volcano", ("vc-scheduler", "crds")
    is_periodic = True

    async def prepare(self) -> None:
        await install_crds(self.rig.api, self._file("crds").glob("*.yaml"))
        # Volcano's controller would open it.
        await self.rig.api.patch(f"/apis/{VOLCANO}/queues/default/status", {"status": {"state": "Open"}})
        tiers = ("priority gang conformance", "overcommit drf predicates proportion nodeorder binpack")
        settings = {
            "actions": "enqueue, allocate, backfill",
            "tiers": [{"plugins": [{"name": name} for name in tier.split()]} for tier in tiers],
        }
        flags = (
            f"--kubeconfig={self.rig.kubeconfig}",
            f"--scheduler-conf={write_settings(self.rig.folder, 'volcano', settings)}",
            "--scheduler-name=berth",
            "--leader-elect=false",
            "--cache-dumper=false",
            f"--kube-api-qps={CLIENT_QPS}",
            f"--kube-api-burst={CLIENT_QPS}",
        )
        self.services = [self._program("vc-scheduler", *flags)]


class Kai(Peer):
    title, files = "KAI", ("kai-scheduler", "kai-binder", "kai-crds")
    is_periodic = True

    async def prepare(self) -> None:
        await install_crds(self.rig.api, self._file("kai-crds").glob("*.yaml"))
        unlimited = {
            name: {"quota": -1, "limit": -1, "overQuotaWeight": 1} for name in ("cpu", "gpu", "memory")
        }
        for name, parent in (("parent", ""), ("default", "parent")):
            queue = {"metadata": {"name": name}, "spec": {"parentQueue": parent, "resources": unlimited}}
            await self._create("scheduling.run.ai/v2", "queues", "Queue", queue)
        flags = ("--scheduler-name=berth", f"--qps={CLIENT_QPS}", f"--burst={CLIENT_QPS}")
        ports = (f"--listen-address={LOOPBACK}:{free_port()}", f"--plugin-server-port={free_port()}")
        self.services = [
            self._program("kai-scheduler", *flags, *ports),
            self._program("kai-binder", *flags, "--metrics-bind-address=0", "--health-probe-bind-address=0"),
        ]

    async def create_group(self, name: str, size: int) -> None:
        group = {"metadata": {"name": name}, "spec": {"minMember": size, "queue": "default"}}
        await self._create("scheduling.run.ai/v2alpha2", "namespaces/default/podgroups", "PodGroup", group)

    async def _create(self, version: str, path: str, kind: str, manifest: dict[str, Any]) -> None:
        await self.rig.api.post(f"/apis/{version}/{path}", {"apiVersion": version, "kind": kind, **manifest})


class Hami(Peer):
    """An extender of kube-scheduler."""

    title, files = "HAMi", ("hami-scheduler",)

    async def prepare(self) -> None:
        names = {
            "resourceCountName": hami.COUNT,
            "resourceMemoryName": hami.MEMORY,
            "resourceMemoryPercentageName": hami.MEMORY_PERCENTAGE,
            "resourceCoreName": hami.CORES,
        }
        devices = {"nvidia": names | {"defaultGPUNum": 1, "memoryFactor": 1, "gpuCorePolicy": "default"}}
        address = f"{LOOPBACK}:{free_port()}"
        flags = (
            f"--http_bind={address}",
            f"--metrics-bind-address={LOOPBACK}:{free_port()}",
            f"--device-config-file={write_settings(self.rig.folder, 'hami', devices)}",
            "--scheduler-name=berth",
            f"--kube-qps={CLIENT_QPS}",
            f"--kube-burst={CLIENT_QPS}",
        )
        extender = {
            "urlPrefix": f"http://{address}",
            "filterVerb": "filter",
            "bindVerb": "bind",
            "nodeCacheCapable": True,
            "weight": 1,
            "httpTimeout": "30s",
            "managedResources": [{"name": name, "ignoredByScheduler": True} for name in names.values()],
        }
        self.services = [
            self._program("hami-scheduler", *flags),
            kube_scheduler(self.rig, extenders=[extender]),
        ]
