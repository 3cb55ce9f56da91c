"""Berth's five services, each in the real service loop, under a supervisor that restarts them."""

import asyncio
import contextlib
import contextvars
from itertools import count
from unittest.mock import patch

from berth_binder.service import Binder
from berth_inventory.service import Inventory
from berth_model.api.batch import BINDER, INVENTORY, PLACEMENT, QUEUE_MANAGER, SERVICES, WATCHER
from berth_placement.service import Placement
from berth_plugins import default_registry
from berth_queue_manager.service import QueueManager
from berth_runtime.service import DeciderService, serve
from berth_watcher.service import RELIST_MS, Watcher
from tests.faultsim.loop import PROCESS, Process
from tests.faultsim.network import Bus, Fault
from tests.faultsim.postgres import Database

STOP_SECONDS = 10
_SOON_RELIST_MS = 15_000


class Berth:
    def __init__(self, run, config):
        self._run, self._loop, self._random, self._config = run, run.loop, run.random, config
        self.processes, self._numbers = [], count(1)
        self._new = {
            WATCHER: lambda: Watcher(default_registry(), run.api, None),
            QUEUE_MANAGER: lambda: DeciderService(QueueManager(default_registry())),
            PLACEMENT: lambda: DeciderService(Placement(default_registry())),
            INVENTORY: lambda: DeciderService(Inventory(default_registry())),
            BINDER: lambda: Binder(default_registry(), run.api),
        }
        run.network.blows = {Fault.KILL: self._kill, Fault.FREEZE: self._freeze}

    def seams(self):
        """All that is replaced in the product. The JetStream copy and retention play no part in scheduling."""
        network, database = self._run.network, Database(self._run.postgres, self._run.network)
        # Only a fresh list mends a missed event. In other runs it could hide a watcher that is stuck.
        relist_ms = _SOON_RELIST_MS if Fault.WATCH_EVENT_MISSED in network.chances else RELIST_MS
        return (
            patch("berth_runtime.service.open_database", lambda _: contextlib.nullcontext(database)),
            patch("berth_runtime.service.Bus", lambda _: Bus(network)),
            patch("berth_runtime.service.keep_stream", _nothing),
            patch("berth_runtime.log_maintenance.LogMaintenance.trim", _nothing),
            patch("berth_watcher.config_file.read_config", lambda _: self._config),
            patch("berth_watcher.service.RELIST_MS", relist_ms),
        )

    def start_all(self):
        for service in SERVICES:
            self._start(service)

    async def roll(self, _):
        """As an upgrade does: a standby gets warm, and the leader is asked to stop."""
        old = self._random.choice(self.processes)
        self._start(old.service)
        await asyncio.sleep(1)
        self._stop(old)

    def cut_off_all(self):
        for process in self.processes:
            process.is_killed, process.fuse = True, None
            self._loop.thaw(process)

    def _start(self, service):
        process = Process(service, f"{service}-{next(self._numbers)}", self._random.uniform(-0.2, 0.2))
        self.processes.append(process)
        context = contextvars.Context()
        context.run(PROCESS.set, process)
        serving = serve(self._new[service], "", "", process.telemetry)
        process.task = self._loop.create_task(serving, context=context)
        process.task.add_done_callback(lambda _: self._on_exit(process), context=contextvars.Context())
        self._run.tell(f"{process.name} starts")

    def _peers(self, process):
        return [it for it in self.processes if it.service == process.service and it is not process]

    def _on_exit(self, process):
        error = None if process.task.cancelled() else process.task.exception()
        if not process.is_killed and (error or not process.is_stopping):
            self._run.fail("crash", f"{process.name} ended by itself", error)
        self._retire(process)

    def _retire(self, process):
        if process in self.processes and not self._run.is_over:
            self.processes.remove(process)
            if not self._peers(process):
                self._start(process.service)

    def _kill(self, process):
        """Its tasks unwind, but nothing that they do on the way reaches anybody."""
        self._run.tell(f"{process.name} is killed")
        process.is_killed = True
        process.task.cancel()
        self._retire(process)

    def _stop(self, process):
        if process.is_killed or process.is_stopping or process.missed is not None:
            return
        self._run.tell(f"{process.name} is asked to stop")
        process.is_stopping, process.fuse = True, None
        process.task.cancel()
        self._loop.outside(STOP_SECONDS, self._expect_exit, process)

    def _expect_exit(self, process):
        if not (process.task.done() or process.is_killed):
            self._run.fail("hang", f"{process.name} has not stopped within {STOP_SECONDS} s")

    def _freeze(self, process):
        """Often for longer than its lease, so that it wakes as a stale leader."""
        if process.is_stopping or process.is_killed:
            return
        self._run.tell(f"{process.name} freezes")
        self._loop.freeze(process)
        if not self._peers(process):
            self._start(process.service)
        self._loop.outside(self._random.uniform(2, 12), self._thaw, process)

    def _thaw(self, process):
        self._run.tell(f"{process.name} wakes")
        self._loop.thaw(process)
        self._loop.outside(2, self._stop_if_spare, process)

    def _stop_if_spare(self, process):
        """A standby costs as much to simulate as a leader."""
        if any(not it.is_stopping for it in self._peers(process)):
            self._stop(process)


async def _nothing(*_):
    pass
