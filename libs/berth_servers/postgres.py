"""Postgres, durable, for one superuser with a password."""

import asyncio
import os
import shutil
import signal
from pathlib import Path

import asyncpg

from berth_servers.files import write_private
from berth_servers.process import Command, ProcessFailed, Program
from berth_servers.programs import postgres_account
from berth_servers.server import ENVIRONMENT, LOOPBACK, TcpServer

# Under root, Postgres runs as an account that may not pass through the private folders above its data.
# It is started inside the data folder, and this path leads there without passing through them.
_DATA = "/proc/self/cwd"
_SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "max_connections": 200,
    "dynamic_shared_memory_type": "mmap",  # In the data folder, so a crash leaves nothing in /dev/shm.
}
_CRASH_ATTEMPTS = 50


class Postgres(TcpServer):
    stop_signal = signal.SIGINT  # Its fast shutdown. SIGTERM would wait for every client to leave.
    orphan_signal = signal.SIGQUIT  # Immediate, yet it ends the backends and frees shared memory.

    def __init__(self, programs: Path, folder: Path, logs: Path) -> None:
        super().__init__("postgres", folder, logs)
        self._programs = programs
        self._data = self.folder / "data"
        self._account = postgres_account()

    @property
    def url(self) -> str:
        return self.url_of("berth")

    def url_of(self, database: str) -> str:
        return f"postgresql://berth:{self.access.secret}@{LOOPBACK}:{self.access.port}/{database}"

    def command(self) -> Command:
        settings = [f"--{key}={value}" for key, value in (_SETTINGS | {"port": self.access.port}).items()]
        arguments: list[str | Path] = [self._programs / "postgres", "-D", _DATA, *settings]
        return Command(arguments, ENVIRONMENT, self._data, self._account)

    async def start(self) -> None:
        if not self._data.exists():
            await self._create_cluster()
        for attempts_left in reversed(range(_CRASH_ATTEMPTS)):
            try:
                await super().start()
                return
            except ProcessFailed:
                # The backends of a killed server take a moment to notice, and hold its memory until then.
                if "is still in use" not in self.output() or not attempts_left:
                    raise
                await asyncio.sleep(0.1)

    async def is_ready(self) -> bool:
        if "ready to accept connections" not in self.output():
            return False
        connection = await asyncpg.connect(self.url_of("postgres"), ssl=False)
        try:
            if not await connection.fetchval("SELECT true FROM pg_database WHERE datname = 'berth'"):
                await connection.execute("CREATE DATABASE berth")
        finally:
            await connection.close()
        return True

    def last_words(self) -> str:
        # The very last line is mostly "database system is shut down".
        causes = [line for line in self.output().splitlines() if "FATAL:" in line or "PANIC:" in line]
        return causes[-1] if causes else super().last_words()

    async def _create_cluster(self) -> None:
        # Made aside and renamed, so that an interrupted initdb is never taken for a database.
        draft, password = self.folder / "data.new", self.folder / "password"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        write_private(password, self.access.secret.encode())
        if self._account:
            for path in (draft, password):
                os.chown(path, self._account.pw_uid, self._account.pw_gid)
        arguments: list[str | Path] = [
            self._programs / "initdb",
            f"--pgdata={_DATA}",
            "--username=berth",
            "--pwfile=/dev/stdin",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-locale",
            "--no-instructions",
            "--no-clean",
        ]
        await Program(
            "initdb", self.log, Command(arguments, ENVIRONMENT, draft, self._account, password)
        ).run()
        password.unlink()
        draft.rename(self._data)
