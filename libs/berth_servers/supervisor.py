"""Keeps children running, records them in the state folder, and stops them in order."""

import asyncio
import contextlib
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Mapping

import msgspec

from berth_servers.process import POLL_S, Command, Process, ProcessFailed, Program
from berth_servers.server import LocalServer
from berth_servers.state import SUPERVISOR, Endpoints, Owner, ProcessId, StateDir, SupervisorRun

_FAILURES_BEFORE_READY = 3
_RESTART_DELAYS_S = (0, 0.5, 1, 2, 4, 8, 15)
_HEALTHY_AFTER_S = 10


def supervise(state: StateDir, owner: Owner, start: Callable[["Supervisor"], Awaitable[None]]) -> None:
    """Locks the folder, calls `start` to add the children, and returns once a signal has stopped them all."""
    with state.lock(owner):
        asyncio.run(Supervisor(state).run(start))


class Supervisor:
    def __init__(self, state: StateDir) -> None:
        self.state = state
        self._run = SupervisorRun()
        self._children: list[Process] = []
        self._pids: dict[str, int] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._outcome: asyncio.Future[None]

    async def run(self, start: Callable[["Supervisor"], Awaitable[None]]) -> None:
        loop = asyncio.get_running_loop()
        self._outcome = loop.create_future()
        loop.add_signal_handler(signal.SIGINT, self._end)
        loop.add_signal_handler(signal.SIGTERM, self._end)
        self._record()
        self._in_background(lambda: start(self))
        self._in_background(self._record_restarts)
        try:
            await self._outcome
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
            await self._stop_children()

    async def add(self, child: Process) -> None:
        """Starts it, and from then on restarts it whenever it ends."""
        self._children.append(child)
        await child.start()
        self._in_background(lambda: self._keep_running(child))

    async def add_module(
        self, name: str, *arguments: str, settings: Mapping[str, str], echo: bool = False
    ) -> None:
        """Adds `python -m ARGUMENTS`. Its only BERTH_ variables are `settings`."""
        # -P: a file in the current folder must not shadow a module.
        command = Command(
            [sys.executable, "-P", "-u", "-m", *arguments], {**inherited_environment(), **settings}
        )
        child = Program(name, self.state.logs / f"{name}.log", command)
        if echo:
            child.log.touch()
            old_bytes = child.log.stat().st_size
            self._in_background(lambda: _echo(child, old_bytes))
        await self.add(child)

    def report_step(self, step: str) -> None:
        self._record(step=step)

    def report_endpoints(self, endpoints: Endpoints) -> None:
        self._record(endpoints=endpoints)

    def report_ready(self) -> None:
        self._record(step="Running", ready=True)

    def _end(self, error: Exception | None = None) -> None:
        if self._outcome.done():
            return
        if error:
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result(None)

    def _in_background(self, work: Callable[[], Awaitable[None]]) -> None:
        async def end_on_error() -> None:
            try:
                await work()
            except Exception as error:
                self._end(error)

        self._tasks.append(asyncio.create_task(end_on_error()))

    async def _keep_running(self, child: Process) -> None:
        failures = 0
        while True:
            started = time.monotonic()
            try:
                if failures:
                    await child.start()
                await child.wait()
                failure = child.failure()
            except ProcessFailed as error:
                failure = error
            was_healthy = self._run.ready and time.monotonic() - started > _HEALTHY_AFTER_S
            failures = 1 if was_healthy else failures + 1
            delay_s = _RESTART_DELAYS_S[min(failures, len(_RESTART_DELAYS_S)) - 1]
            if self._run.ready:
                _say(f"{failure}; restarting it " + (f"in {delay_s:g} s" if delay_s else "now"))
            elif failures == _FAILURES_BEFORE_READY:
                raise failure
            await asyncio.sleep(delay_s)

    async def _record_restarts(self) -> None:
        while True:
            if self._current_pids() != self._pids:
                # A full disk is no reason to stop what still runs.
                with contextlib.suppress(OSError):
                    self._record()
            await asyncio.sleep(POLL_S)

    async def _stop_children(self) -> None:
        with contextlib.suppress(OSError):
            self._record(step="Stopping", ready=False)
        servers = [child for child in self._children if isinstance(child, LocalServer)]
        await asyncio.gather(*(child.stop() for child in self._children if child not in servers))
        for server in reversed(servers):
            await server.stop()

    def _current_pids(self) -> dict[str, int]:
        return {SUPERVISOR: os.getpid()} | {child.name: pid for child in self._children if (pid := child.pid)}

    def _record(self, **changes: object) -> None:
        pids = self._current_pids()
        processes = {name: ProcessId.of(pid) for name, pid in pids.items()}
        self._run = msgspec.structs.replace(self._run, processes=processes, **changes)
        self.state.write_run(self._run)
        self._pids = pids


def inherited_environment() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if not key.startswith("BERTH_")}


async def _echo(child: Process, old_bytes: int) -> None:
    with child.log.open("rb") as log:
        log.seek(old_bytes)
        unfinished = b""
        while True:
            *lines, unfinished = (unfinished + log.read()).split(b"\n")
            for line in lines:
                _say(f"{child.name:<13} | {line.decode(errors='replace')}")
            await asyncio.sleep(POLL_S)


def _say(line: str) -> None:
    # Scheduling goes on when the reader of a pipe has left.
    with contextlib.suppress(OSError):
        print(line, file=sys.stderr, flush=True)
