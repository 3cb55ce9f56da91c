"""A child process that never outlives its parent, and can be stopped and started again."""

import asyncio
import contextlib
import ctypes
import os
import pwd
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from berth_model.errors import BerthError

POLL_S = 0.05
STOP_GRACE_S = 10
_LAST_WORDS_BYTES = 64 * 1024
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


class ProcessFailed(BerthError):
    """A child ended when it should have run. The message quotes its last output."""


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    environment: Mapping[str, str]
    folder: Path | None = None
    account: pwd.struct_passwd | None = None
    stdin: Path = Path(os.devnull)


class Process:
    """Belongs to no event loop, so one loop may start it and another stop it.

    Start it from a thread that lives as long as it should: Linux ties a child to the thread that forked it.
    """

    stop_signal = signal.SIGTERM
    orphan_signal = signal.SIGKILL

    def __init__(self, name: str, log: Path) -> None:
        self.name = name
        self.log = log
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def command(self) -> Command:
        raise NotImplementedError

    @property
    def pid(self) -> int | None:
        """None unless it runs. A child that is not yet reaped keeps its id, so this one is safe to signal."""
        return self._child.pid if self._child and self._child.poll() is None else None

    async def start(self) -> None:
        self._spawn()

    async def wait(self) -> int:
        assert self._child, f"{self.name} was never started"
        while (status := self._child.poll()) is None:  # noqa: ASYNC110
            await asyncio.sleep(POLL_S)
        return status

    async def run(self) -> None:
        """For a program that does one job and ends."""
        try:
            await self.start()
            if await self.wait() != 0:
                raise self.failure()
        finally:
            await self.kill()

    async def stop(self) -> None:
        if pid := self.pid:
            os.kill(pid, self.stop_signal)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.wait(), STOP_GRACE_S)
            await self.kill()

    async def kill(self) -> None:
        if pid := self.pid:
            os.killpg(pid, signal.SIGKILL)
            await self.wait()

    def output(self) -> str:
        """The end of what it wrote since it was last started."""
        with self.log.open("rb") as log:
            log.seek(max(self._log_start, self.log.stat().st_size - _LAST_WORDS_BYTES))
            return log.read().decode(errors="replace")

    def last_words(self) -> str:
        return self.output().strip().rpartition("\n")[2]

    def failure(self) -> ProcessFailed:
        assert self._child
        status = self._child.returncode
        if status < 0:
            return ProcessFailed(f"{self.name} was ended by signal {-status} (log: {self.log})")
        words = self.last_words() or f"exit status {status}"
        return ProcessFailed(f"{self.name} failed: {words} (log: {self.log})")

    def _spawn(self) -> None:
        assert self.pid is None, f"{self.name} is already running"
        command, parent = self.command(), os.getpid()
        account = command.account

        def end_with_parent() -> None:
            # Popen calls this after it has changed user, which would clear the setting.
            _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(self.orphan_signal))
            if os.getppid() != parent:
                os._exit(1)

        with self.log.open("ab") as log, command.stdin.open("rb") as stdin:
            self._log_start = log.tell()
            try:
                self._child = subprocess.Popen(
                    command.arguments,
                    env=command.environment,
                    cwd=command.folder,
                    stdin=stdin,
                    stdout=log,
                    stderr=log,
                    user=account.pw_uid if account else None,
                    group=account.pw_gid if account else None,
                    extra_groups=[] if account else None,
                    # Ctrl-C then reaches only the parent, which stops its children in order.
                    start_new_session=True,
                    preexec_fn=end_with_parent,
                )
            except OSError as error:
                raise ProcessFailed(f"cannot run {command.arguments[0]}: {error.strerror}") from error


class Program(Process):
    """A process whose command is known beforehand."""

    def __init__(self, name: str, log: Path, command: Command) -> None:
        super().__init__(name, log)
        self._command = command

    def command(self) -> Command:
        return self._command
