"""The loop of every service: fold the log, stand by, lead, and start over if the log was rewound."""

import asyncio
import contextlib
import logging
import os
import socket
import uuid
from collections.abc import Callable
from functools import partial
from typing import Protocol

from berth_log import leases
from berth_log.clock import CLOCK, Clock
from berth_log.feed import Feed
from berth_log.nats.bus import STREAM, Bus
from berth_log.nats.stream import keep_stream
from berth_log.postgres.database import Database, Fenced, Rewound, open_database
from berth_model.api.batch import INVENTORY, WATCHER, Batch, Header, Record
from berth_model.api.events import ClockStepped, ProblemKind, SyncRequested
from berth_model.api.snapshot import Part, Snapshot, Snapshotting
from berth_model.errors import BerthError, Unreachable, first_error
from berth_model.framework.decider import Decider
from berth_model.state import State
from berth_runtime.leadership import Interrupted, Leadership
from berth_runtime.log_maintenance import LogMaintenance
from berth_runtime.status.reports import Reporter
from berth_runtime.telemetry import ReplicaStatus, Telemetry

_CLAIM_SECONDS = 0.25
_RENEW_SECONDS = 1.0
# A standby watcher takes over well within this many checks.
_WATCHER_CHECK_SECONDS, _MAX_FAILED_CHECKS = 5, 3

logger = logging.getLogger(__name__)


class Service(Snapshotting, Protocol):
    name: str
    state: State

    async def lead(self, leadership: Leadership) -> None:
        """Runs until it is cancelled. It may be called again, in a later term."""

    async def stand_by(self) -> None:
        """Runs while another replica leads, for what folding the log does not keep warm."""


class DeciderService:
    """Runs a pure decider as a service."""

    def __init__(self, decider: Decider) -> None:
        self.name, self.state, self._decider = decider.name, decider.state, decider

    def evolve(self, record: Record) -> None:
        self._decider.evolve(record)

    def snapshot(self) -> Part:
        return self._decider.snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        self._decider.restore(snapshot)

    async def stand_by(self) -> None:
        pass

    async def lead(self, leadership: Leadership) -> None:
        while True:
            now_ms = leadership.now_ms()
            decision = self._decider.decide(now_ms)
            if decision.events:
                await leadership.append(decision.events, now_ms, self._decider.version)
            await leadership.news(decision.wake_at_ms)


async def serve(
    new_service: Callable[[], Service], database_url: str, nats_url: str, telemetry: Telemetry
) -> None:
    """Runs until it is cancelled. The schema must have been checked. Outages are waited out."""
    bus, holder, rewound = Bus(nats_url), str(uuid.uuid4()), False
    async with open_database(database_url) as database:
        clock = Clock(database, holder)
        CLOCK.set(clock)
        while True:
            try:
                await _Replica(new_service(), database, bus, clock, holder, rewound, telemetry).run()
            except* Rewound as errors:
                logger.warning("%s; reading the log anew", first_error(errors))
                rewound = True


class _Replica:
    """One reading of the log, with any number of terms as leader."""

    def __init__(
        self,
        service: Service,
        database: Database,
        bus: Bus,
        clock: Clock,
        holder: str,
        rewound: bool,
        telemetry: Telemetry,
    ) -> None:
        self._service, self._database, self._bus, self._holder = service, database, bus, holder
        self._clock, self._rewound = clock, rewound
        self._feed = Feed(database, bus, self._fold)
        self._maintenance = LogMaintenance(database, service.name, service, service.state)
        self._reporter = Reporter(database, service.state)
        self._last_of: dict[str, Header] = {}
        self._leadership: Leadership | None = None
        self._standing_by: asyncio.Task[None] | None = None
        self._telemetry = telemetry
        self._traceparent = partial(telemetry.traceparent, service.state) if telemetry.traceparent else None
        telemetry.status = self._status

    async def run(self) -> None:
        try:
            await self._run()
        finally:
            feed = self._feed
            logger.info(
                "read %d events from NATS and %d from Postgres",
                feed.events_from_bus,
                feed.events_from_postgres,
            )

    async def _run(self) -> None:
        if not self._rewound:
            await self._clock.start()
        if marker := await self._maintenance.restore(self._reporter.backlog.restore):
            logger.info("starting from the snapshot at position %d", marker.last)
            self._feed.start_after(marker)
            # The watcher wrote it, and no service's clock was far from the watcher's.
            self._last_of = dict.fromkeys((WATCHER, self._service.name), marker)
        for begin in self._telemetry.on_start:
            begin(self._service.state, marker.now_ms if marker else 0)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._feed.run())
            tasks.create_task(self._clock.follow())
            tasks.create_task(self._maintenance.store_parts())
            while True:
                try:
                    await self._try_to_lead(tasks)
                except* (Fenced, Unreachable, Interrupted) as errors:
                    if self._leadership:
                        logger.warning("standing by: %s", first_error(errors))
                self._leadership = None
                await asyncio.sleep(_CLAIM_SECONDS)

    def _fold(self, batch: Batch) -> None:
        own = self._leadership is not None and self._leadership.wrote(batch.header)
        self._telemetry.fold(self._service, self._service.state, batch, own)
        self._last_of[batch.header.writer] = batch.header
        if type(batch.events[0]) is ClockStepped:
            self._clock.note_step_of_peer(batch.header.now_ms)
        self._maintenance.on_batch(batch)
        self._reporter.on_batch(batch)
        if self._leadership:
            self._leadership.on_batch()

    def _status(self) -> ReplicaStatus:
        feed = self._feed
        return ReplicaStatus(
            self._service.state,
            leading=self._leadership is not None and not feed.database_unreachable,
            head=feed.head,
            caught_up=feed.caught_up,
            database_connected=not feed.database_unreachable,
            bus_connected=self._bus.connected,
            events_from_bus=feed.events_from_bus,
            events_from_postgres=feed.events_from_postgres,
            report=self._reporter.latest,
        )

    async def _try_to_lead(self, background: asyncio.TaskGroup) -> None:
        name = self._service.name
        await self._feed.catch_up()
        self._clock.step()
        process = f"{socket.gethostname()}/{os.getpid()}"
        lease = await leases.claim(self._database, name, self._holder, process, self._clock.now_ms())
        if lease is None:
            self._standing_by = self._standing_by or background.create_task(self._service.stand_by())
            return
        if self._standing_by:
            self._standing_by.cancel()
            self._standing_by = None
        try:
            # The former leader is fenced now, so this reads the last of its decisions.
            await self._feed.catch_up()
            self._leadership = Leadership(
                self._database, self._bus, self._feed, lease, self._clock, self._traceparent
            )
            logger.info("leading in epoch %d from position %d", lease.epoch, self._feed.position)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_lease(lease))
                await self._leadership.begin(self._last_of[name].now_ms if name in self._last_of else 0)
                tasks.create_task(self._leadership.end_when_due())
                if why := await self._why_log_may_lag():
                    await self._leadership.append([SyncRequested(why)])
                self._rewound = False
                tasks.create_task(self._reporter.report(self._leadership, lease))
                if name == INVENTORY:
                    tasks.create_task(self._end_without_a_watcher())
                elif name == WATCHER:
                    tasks.create_task(self._maintenance.mark(self._leadership))
                    tasks.create_task(self._maintenance.trim())
                    tasks.create_task(
                        keep_stream(
                            self._database, self._bus, partial(self._report_stream_problem, self._leadership)
                        )
                    )
                await self._service.lead(self._leadership)
        finally:
            with contextlib.suppress(BerthError, TimeoutError):
                await asyncio.wait_for(
                    leases.resign(self._database, lease, self._feed.position), _RENEW_SECONDS
                )

    async def _report_stream_problem(self, leadership: Leadership, why: str) -> None:
        if events := self._service.state.problems.replacing(ProblemKind.STREAM, {STREAM: why} if why else {}):
            await leadership.append(events)

    async def _why_log_may_lag(self) -> str | None:
        """Why the log may be behind the cluster, although it says that it is synced."""
        if self._service.name == WATCHER:
            return "a watcher started"
        if not self._service.state.cluster_synced_at:
            return None
        if self._rewound:
            return "the log was rewound"
        watcher = (await leases.read_leaders(self._database)).get(WATCHER)
        if not (watcher and watcher.alive and watcher.epoch == self._last_of[WATCHER].epoch):
            return "no watcher is running"
        return None

    async def _end_without_a_watcher(self) -> None:
        """The inventory must not evict for what the log fails to show. Its next term awaits a sync."""
        failed_checks = 0
        while True:
            await asyncio.sleep(_WATCHER_CHECK_SECONDS)
            with contextlib.suppress(Unreachable):
                why = await self._why_log_may_lag()
                failed_checks = failed_checks + 1 if why else 0
                if failed_checks == _MAX_FAILED_CHECKS:
                    raise Interrupted(why)

    async def _keep_lease(self, lease: leases.Lease) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            with contextlib.suppress(Unreachable):
                await leases.renew(self._database, lease, self._feed.position, self._clock.now_ms())
