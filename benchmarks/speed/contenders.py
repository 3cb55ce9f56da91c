"""Berth with its default settings, and the real kube-scheduler with its client limit lifted."""

import asyncio
import os
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import inf
from pathlib import Path
from typing import ClassVar, Self

import msgspec
from sqlalchemy import text

from benchmarks.speed.figures import Invalid
from benchmarks.speed.meters import cpu_seconds, proportional_mib, resident_mib
from benchmarks.speed.rig import TIMEOUT_SECONDS, Rig
from berth_log.nats.bus import check_bus
from berth_log.postgres.database import open_database
from berth_log.postgres.schema import migrate
from berth_log.store.batches import read_last_header, read_log
from berth_model.api.batch import SERVICES
from berth_model.api.events import LedgerSynced, SyncRequested
from berth_runtime.operator_events import append_as_operator
from berth_sandbox.audit.examine import audit
from berth_sandbox.workload import VOLCANO, group_manifest
from berth_servers.control_plane import FEATURE_GATES
from berth_servers.nats import Nats
from berth_servers.postgres import Postgres
from berth_servers.process import Command, Process, Program
from berth_servers.programs import fetch_nats, fetch_postgres
from berth_servers.server import ENVIRONMENT

CLIENT_QPS = 5000

_DATABASE_BYTES = text("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
_LAST_WORDS = re.compile(r"read (\d+) events from NATS and (\d+) from Postgres")


class Contender:
    title: ClassVar[str]
    is_periodic = False

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.servers: list[Process] = []
        self.services: list[Process] = []

    @classmethod
    @asynccontextmanager
    async def running(cls, rig: Rig) -> AsyncIterator[Self]:
        async with cls.prepared(rig) as contender:
            await contender.start()
            yield contender

    @classmethod
    @asynccontextmanager
    async def prepared(cls, rig: Rig) -> AsyncIterator[Self]:
        """Its servers run, and its services are still to be started."""
        contender = cls(rig)
        try:
            await contender.prepare()
            yield contender
        finally:
            await contender.stop()
            for server in contender.servers:
                await server.stop()

    @classmethod
    def absence(cls, stock: Path | None) -> str:
        """Why it cannot be run with that folder of programs, or nothing."""
        return ""

    async def prepare(self) -> None:
        raise NotImplementedError

    async def start(self) -> None:
        for service in self.services:
            await service.start()

    async def stop(self) -> None:
        await asyncio.gather(*(service.stop() for service in self.services))

    async def create_group(self, name: str, size: int) -> None:
        group = group_manifest(name, "default", minMember=size, queue="default")
        await self.rig.api.post(f"/apis/{VOLCANO}/namespaces/default/podgroups", group)

    async def verify(self) -> None:
        """Raises `Invalid` if what it did is wrong. It may stop the services."""

    async def busy_share(self, seconds: float) -> float:
        """Of one core."""
        before = sum(self.cpu_seconds().values())
        await asyncio.sleep(seconds)
        return (sum(self.cpu_seconds().values()) - before) / seconds

    async def come_to_rest(self) -> None:
        """A scheduler that works in periodic cycles never rests, so a steady load will do."""
        before = inf
        while (share := await self.busy_share(3)) > 0.2 and not (self.is_periodic and share > 0.8 * before):
            before = share

    def proportional_mib(self) -> float:
        return sum(proportional_mib(_pid(each)) for each in (*self.services, *self.servers))

    def cpu_seconds(self) -> dict[str, float]:
        return {each.name: cpu_seconds(_pid(each)) for each in (*self.services, *self.servers)}

    def resident_mib(self) -> dict[str, float]:
        return {each.name: resident_mib(_pid(each)) for each in self.services}


def kube_scheduler(rig: Rig, **more: object) -> Program:
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(rig.kubeconfig), "qps": CLIENT_QPS, "burst": CLIENT_QPS},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "berth"}],  # So that both place the very same pods.
    }
    (rig.folder / "scheduler.json").write_bytes(msgspec.json.encode(settings | more))
    arguments = [rig.programs / "kube-scheduler", "--config=scheduler.json", "--secure-port=0", FEATURE_GATES]
    return Program(
        "kube-scheduler", rig.folder / "kube-scheduler.log", Command(arguments, ENVIRONMENT, rig.folder)
    )


class KubeScheduler(Contender):
    title = "kube-scheduler"

    async def prepare(self) -> None:
        self.services = [kube_scheduler(self.rig)]


class Berth(Contender):
    title = "Berth"

    async def prepare(self) -> None:
        folder = self.rig.folder
        postgres = Postgres(await fetch_postgres(), folder / "postgres", folder)
        nats = Nats(await fetch_nats(), folder / "nats", folder)
        self.servers = [postgres, nats]
        for server in self.servers:
            await server.start()
        await migrate(postgres.url)
        await check_bus(nats.url)
        self._database_url, self._nats_url = postgres.url, nats.url
        self._environment = {key: value for key, value in os.environ.items() if not key.startswith("BERTH_")}
        self._environment |= {
            "BERTH_DATABASE_URL": postgres.url,
            "BERTH_NATS_URL": nats.url,
            "BERTH_KUBECONFIG": str(self.rig.kubeconfig),
        }
        self.services = [self._program(name, "run", name) for name in SERVICES]

    def standby(self, service: str, number: int) -> Program:
        return self._program(f"{service}-{number}", "run", service)

    async def sync(self) -> None:
        """Has the watcher list the cluster anew, and returns once the ledger is in line with that."""
        async with open_database(self._database_url) as database, asyncio.timeout(TIMEOUT_SECONDS):
            position = await append_as_operator(database, self._nats_url, SyncRequested("a benchmark asked"))
            order = await read_last_header(database, position)
            while True:
                await asyncio.sleep(1)
                async for batch in read_log(database, after=order):
                    if LedgerSynced() in batch.events:
                        return

    async def log_statistics(self) -> tuple[float, int]:
        """Stops the services. The share of events that reached them over NATS, and the database's bytes."""
        await self.stop()
        counts = [map(int, _LAST_WORDS.findall(service.output())[-1]) for service in self.services]
        from_nats, from_postgres = map(sum, zip(*counts, strict=True))
        async with open_database(self._database_url) as database:
            [(size,)] = await database.run(_DATABASE_BYTES)
        return from_nats / (from_nats + from_postgres), int(size)

    async def verify(self) -> None:
        await self.stop()
        if findings := (await audit(self.rig.api)).findings:
            raise Invalid(f"the audit has {len(findings)} findings, such as {findings[0]}")
        await self._program("replay", "replay", "--verify").run()

    def _program(self, name: str, *arguments: str) -> Program:
        command = Command([sys.executable, "-m", "berth_cli", *arguments], self._environment)
        return Program(name, self.rig.folder / f"{name}.log", command)


def _pid(process: Process) -> int:
    if process.pid is None:
        raise process.failure()
    return process.pid
