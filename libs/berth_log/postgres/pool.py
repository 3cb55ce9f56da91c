"""As few connections as keep statements from waiting: each is a process of several MiB on the server."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import asyncpg

from berth_log.postgres.connector import DRIVER_ERRORS

MAX_CONNECTIONS = 10

# Most statements end much sooner, so waiting for one costs less than connecting.
_WAIT_SECONDS = 0.1
_MAX_WAIT_SECONDS = 30
_IDLE_SECONDS = 5
_CLOSE_SECONDS = 2


class Pool:
    """asyncpg's own opens a connection whenever two statements overlap, as a service's timers often do."""

    def __init__(self, connect: Callable[[], Awaitable[asyncpg.Connection]]) -> None:
        self._connect = connect
        self._idle: deque[tuple[asyncpg.Connection, float]] = deque()
        self._lent = 0
        self._limit = asyncio.Semaphore(MAX_CONNECTIONS)
        self._returned = asyncio.Event()

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[asyncpg.Connection]:
        if self._lent and not self._idle:
            await self._wait_for_idle()
        async with asyncio.timeout(_MAX_WAIT_SECONDS):
            await self._limit.acquire()
        self._lent += 1
        try:
            connection = self._take_idle() or await self._connect()
            try:
                yield connection
            except BaseException:
                await _close(connection)
                raise
            self._idle.append((connection, time.monotonic()))
        finally:
            self._lent -= 1
            self._limit.release()
            self._returned.set()

    async def close(self) -> None:
        idle, self._idle = self._idle, deque()
        await asyncio.gather(*(_close(connection) for connection, _ in idle))

    async def _wait_for_idle(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS):
                while self._lent and not self._idle:
                    self._returned.clear()
                    await self._returned.wait()

    def _take_idle(self) -> asyncpg.Connection | None:
        """The one that was used last, so that those of a past burst grow old and are ended."""
        while len(self._idle) > 1 and self._idle[0][1] < time.monotonic() - _IDLE_SECONDS:
            self._idle.popleft()[0].terminate()
        while self._idle:
            connection, _ = self._idle.pop()
            if not connection.is_closed():
                return connection
        return None


async def _close(connection: asyncpg.Connection) -> None:
    """Unlike `terminate`, this cancels a running statement on the server, which may be gone."""
    with suppress(*DRIVER_ERRORS):
        async with asyncio.timeout(_CLOSE_SECONDS):
            await connection.close()
