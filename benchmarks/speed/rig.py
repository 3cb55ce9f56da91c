"""A real etcd and kube-apiserver, started from a saved cluster, so that every run finds the same one."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from berth_binder.api.cluster import Cluster
from berth_binder.status.defaults import install_defaults
from berth_kube.client import Api, connect
from berth_kube.watch import Changes, Undecodable, follow
from berth_servers.control_plane import ApiServer, Etcd
from berth_servers.programs import fetch_kubernetes

PODS = "/api/v1/namespaces/default/pods"
TIMEOUT_SECONDS = 900

Fill = Callable[[Api], Awaitable[None]]


class Metadata(msgspec.Struct):
    name: str
    uid: str


class Spec(msgspec.Struct, rename="camel"):
    node_name: str = ""


class Pod(msgspec.Struct):
    metadata: Metadata
    spec: Spec


@dataclass
class Rig:
    programs: Path
    folder: Path
    kubeconfig: Path
    api: Api
    stock: Path | None = None  # The folder of the peers' programs.


class Clusters:
    """Makes each cluster once, and starts copies of it."""

    def __init__(self, folder: Path, stock: Path | None = None) -> None:
        self._folder, self.stock = folder, stock

    @asynccontextmanager
    async def start(self, name: str, fill: Fill) -> AsyncIterator[Rig]:
        saved = self._folder / name
        if not saved.exists():
            draft = self._folder / f"{name}.draft"
            shutil.rmtree(draft, ignore_errors=True)
            async with _running(draft) as rig:
                await install_defaults(Cluster(rig.api))
                await fill(rig.api)
            (draft / "etcd-data").rename(saved)
            shutil.rmtree(draft)
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            shutil.copytree(saved, Path(folder) / "etcd-data")
            async with _running(Path(folder)) as rig:
                yield replace(rig, stock=self.stock)


@asynccontextmanager
async def _running(folder: Path) -> AsyncIterator[Rig]:
    programs = await fetch_kubernetes()
    etcd, server = Etcd(programs, folder, folder), ApiServer(programs, folder, folder)
    try:
        await etcd.start()
        await server.start()
        async with connect(server.kubeconfig) as api:
            yield Rig(programs, folder, server.kubeconfig, api)
    finally:
        await server.stop()
        await etcd.stop()


class Binds:
    """When a watch showed each pod bound, as a kubelet would see it."""

    def __init__(self, on_bound: Callable[[Pod], None]) -> None:
        self.at: dict[str, float] = {}
        self._on_bound = on_bound
        self._news = asyncio.Event()

    async def reach(self, count: int) -> None:
        await self._wait(lambda: len(self.at) >= count)

    async def until(self, name: str) -> None:
        await self._wait(lambda: name in self.at)

    async def _wait(self, is_done: Callable[[], bool]) -> None:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while not is_done():
                self._news.clear()
                await self._news.wait()

    def per_second(self) -> float:
        return (len(self.at) - 1) / (max(self.at.values()) - min(self.at.values()))

    async def watch(self, api: Api, labels: str, listed: asyncio.Event) -> None:
        async for update in follow(api, PODS, Pod, fieldSelector="spec.nodeName!=", labelSelector=labels):
            listed.set()
            now = time.monotonic()
            for pod in (it.item for it in update.items) if isinstance(update, Changes) else update.items:
                if not isinstance(pod, Undecodable) and pod.metadata.name not in self.at:
                    self.at[pod.metadata.name] = now
                    self._on_bound(pod)
            self._news.set()


@asynccontextmanager
async def watching(
    api: Api, on_bound: Callable[[Pod], None] = lambda pod: None, labels: str = ""
) -> AsyncIterator[Binds]:
    binds, listed = Binds(on_bound), asyncio.Event()
    async with asyncio.TaskGroup() as tasks:
        watch = tasks.create_task(binds.watch(api, labels, listed))
        await listed.wait()
        yield binds
        watch.cancel()


async def await_events(
    api: Api, count: int, quiet_seconds: float = 5, namespace: str = "default"
) -> tuple[int, float]:
    """How many Events arrived, and when the last did. kube-scheduler drops some under load."""
    found, grown_at = 0, time.monotonic()
    while found < count and time.monotonic() < grown_at + quiet_seconds:
        await asyncio.sleep(0.25)
        page = msgspec.json.decode(await api.get(f"/api/v1/namespaces/{namespace}/events", limit=1))
        if (now := len(page["items"]) + page["metadata"].get("remainingItemCount", 0)) > found:
            found, grown_at = now, time.monotonic()
    return found, grown_at
