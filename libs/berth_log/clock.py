"""The log's time. Its one source is the database's clock; no process reads its own.

Between two readings it advances with the monotonic clock, which also shows when the database's clock jumps. A jump is
followed only once it has lasted, and only between two terms of leadership, so a leader never sees the time jump.
"""

import asyncio
import contextlib
import logging
import time
from contextvars import ContextVar
from statistics import median_low
from typing import NamedTuple

from sqlalchemy import (
    bindparam,
    func,
    select,
)

from berth_log.leases import DATABASE_MS, IS_ALIVE
from berth_log.postgres.database import Database
from berth_log.postgres.statement import Statement
from berth_log.postgres.tables import (
    LEADERS,
)
from berth_model.errors import Unreachable

# A smaller difference is drift, and is corrected at once.
JUMP_MS = 2000
LASTING_MS = 60_000
# After this long without an answer, the log may be well behind the cluster.
SILENCE_MS = 10_000

_READ_SECONDS = 1
_RETRY_SECONDS = 0.25
_MAX_ROUND_TRIP_MS = 1000

_READ = Statement(
    select(
        DATABASE_MS,
        # For an array of numbers, asyncpg would first run a large query on the catalog.
        func.coalesce(func.json_agg(LEADERS.c.skew_ms).filter(IS_ALIVE), "[]"),
        func.count() > 0,
    ).where(LEADERS.c.skew_ms.is_not(None), LEADERS.c.holder != bindparam("holder"))
)
_NOW = Statement(select(DATABASE_MS))

# The clock of the service that the current task belongs to.
CLOCK: ContextVar["Clock"] = ContextVar("clock")

logger = logging.getLogger(__name__)


class ClockStep(NamedTuple):
    to_ms: int
    by_ms: int


class _Reading(NamedTuple):
    error_ms: int  # How far the database is ahead of this clock, at least. Negative if behind.
    skews_ms: list[int]  # How far each other leader is ahead of the database.
    has_leaders: bool  # That have not resigned, whether or not their leases have run out.


class Clock:
    def __init__(self, database: Database, holder: str) -> None:
        self._database, self._holder = database, holder
        self._offset_ms = self._jump_ms = self._jumped_at_ms = 0
        self._heard_at: float | None = None
        self._silence_ended_ms = 0
        self.step_is_due = asyncio.Event()
        self.last_step: ClockStep | None = None

    def now_ms(self) -> int:
        return int(time.monotonic() * 1000) + self._offset_ms

    def last_silence_ms(self) -> int:
        """When the database was last silent for long, which may be now. 0 if it never was."""
        is_silent = self._heard_at is not None and time.monotonic() - self._heard_at > SILENCE_MS / 1000
        return self.now_ms() if is_silent else self._silence_ended_ms

    async def start(self) -> None:
        """Waits out an outage. A process that starts during a jump takes the time that the leaders keep."""
        reading = await self._read()
        # Just after a jump no lease looks alive, until it is renewed.
        until = time.monotonic() + 2 * _READ_SECONDS
        while reading.has_leaders and not reading.skews_ms and time.monotonic() < until:
            await asyncio.sleep(_RETRY_SECONDS)
            reading = await self._read()
        skew_ms = median_low(reading.skews_ms or [0])
        self._offset_ms += reading.error_ms + (skew_ms if abs(skew_ms) > JUMP_MS else 0)

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_READ_SECONDS)
            self._note(await self._read())

    def step(self) -> None:
        """Follows the jump, if a step is due."""
        if self.step_is_due.is_set():
            self._offset_ms += self._jump_ms
            self.last_step = ClockStep(self.now_ms(), self._jump_ms)
            self._jump_ms = self._silence_ended_ms = 0
            self.step_is_due.clear()

    def note_step_of_peer(self, to_ms: int) -> None:
        """Once one service has followed a jump, the log has the new time, and all must follow."""
        if abs(to_ms - self.now_ms() - self._jump_ms) < abs(self._jump_ms) // 2:
            self.step_is_due.set()

    async def differs_from_a_leader(self) -> bool:
        reading = await self._read()
        return any(abs(skew_ms + reading.error_ms) > JUMP_MS for skew_ms in reading.skews_ms)

    def _note(self, reading: _Reading) -> None:
        error_ms = reading.error_ms
        if abs(error_ms) <= JUMP_MS:
            self._offset_ms += error_ms
            self._jump_ms = 0
            self.step_is_due.clear()
            return
        if abs(error_ms - self._jump_ms) > JUMP_MS:
            logger.warning(
                "the database's clock has jumped by %+d s; following it if that lasts", error_ms // 1000
            )
            self._jumped_at_ms = self.now_ms()
        self._jump_ms = error_ms
        # Then it is this process that was wrong, as after its machine was suspended.
        others_follow = reading.skews_ms and all(abs(it) <= JUMP_MS for it in reading.skews_ms)
        if others_follow or self.now_ms() - self._jumped_at_ms >= LASTING_MS:
            self.step_is_due.set()

    async def _read(self) -> _Reading:
        while True:
            with contextlib.suppress(Unreachable):
                offset_ms, asked_ms = self._offset_ms, self.now_ms()
                [(database_ms, skews_ms, has_leaders)] = await self._database.run(_READ, holder=self._holder)
                answered_ms = self.now_ms()
                self._silence_ended_ms, self._heard_at = self.last_silence_ms(), time.monotonic()
                if answered_ms - asked_ms <= _MAX_ROUND_TRIP_MS and offset_ms == self._offset_ms:
                    error_ms = database_ms - min(max(database_ms, asked_ms), answered_ms)
                    return _Reading(error_ms, skews_ms, has_leaders)
            await asyncio.sleep(_RETRY_SECONDS)


async def read_now_ms(database: Database) -> int:
    """For a command, which does not last long enough to see a jump."""
    [(now_ms,)] = await database.run(_NOW)
    return int(now_ms)
