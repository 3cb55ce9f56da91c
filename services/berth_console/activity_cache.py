"""Allocation and waiting over the whole log. The past is read once, for the first viewer; the rest is sampled."""

import asyncio
import logging
import time
from collections.abc import Callable, Container
from datetime import datetime

from msgspec import Struct

from berth_log.postgres.database import Database
from berth_model.errors import BerthError
from berth_model.state import State
from berth_query.log.activity import read_allocated, read_waited
from berth_query.log.retained_period import RetainedPeriod
from berth_query.views.activity import AllocatedDevices, Levels, Series, step_for
from berth_query.views.queues import waiting_by_queue, waiting_pods

# A question waits this long for the past.
WAIT_SECONDS = 2.0
RETRY_SECONDS = 60.0
SAMPLES_PER_STEP = 1000

logger = logging.getLogger(__name__)


class Activity(Struct):
    """The first mean is of the interval that has `start`. Intervals are counted from 1970."""

    start: datetime
    end: datetime
    step_seconds: int
    allocated: list[Series]
    waiting: list[Series]


class ActivityCache:
    def __init__(self, database: Database, state: State, span: RetainedPeriod) -> None:
        self._database, self._first_span, self._span = database, span, span
        start, now = span.start.timestamp(), span.now.timestamp()
        self._step = step_for(now - start)
        self._allocated, self._waiting = Levels(self._step, start), Levels(self._step, start)
        self._devices = AllocatedDevices()
        # Only the state knows in which queue these wait.
        for group in state.queues.groups.values():
            for pod in waiting_pods(state, group):
                self._waiting.shift(group.settings.queue, min(now, max(start, pod.created_ms / 1000)), +1)
                self._waiting.shift(group.settings.queue, now, -1)
        self._sampled_at, self._sampled_position = 0.0, -1
        self._reading: asyncio.Task[None] | None = None
        self._has_past, self._retry_at = False, 0.0
        self.sample(state, span)

    def sample(self, state: State, span: RetainedPeriod) -> None:
        self._span, now = span, span.now.timestamp()
        is_due = now >= self._sampled_at + self._allocated.step / SAMPLES_PER_STEP
        if not is_due or state.position == self._sampled_position:
            return
        self._sampled_at, self._sampled_position = now, state.position
        self._allocated.sample(now, self._devices.by_queue(state))
        self._waiting.sample(now, waiting_by_queue(state))
        if self._has_past and step_for(now - span.start.timestamp()) > self._allocated.step:
            self._fit()

    async def read(self, queues: Container[str] | None, label: Callable[[str], str] = str) -> Activity | None:
        """None until the past is read."""
        if not self._has_past:
            if (self._reading is None or self._reading.done()) and time.monotonic() >= self._retry_at:
                self._reading = asyncio.create_task(self._read_past())
            assert self._reading
            await asyncio.wait([self._reading], timeout=WAIT_SECONDS)
        if not self._has_past:
            return None
        self._fit()
        span = self._span
        allocated, waiting = (
            it.series(span.start.timestamp(), span.now.timestamp(), queues, label)
            for it in (self._allocated, self._waiting)
        )
        return Activity(span.start, span.now, self._allocated.step, allocated, waiting)

    def _fit(self) -> None:
        for levels in (self._allocated, self._waiting):
            levels.fit(self._span.start.timestamp(), self._span.now.timestamp())

    async def _read_past(self) -> None:
        period = self._first_span.start, self._first_span.now, self._step
        try:
            allocated = await read_allocated(self._database, *period)
            waited = await read_waited(self._database, *period)
        except BerthError as error:
            logger.error("no chart of the past: %s", error)
            self._retry_at = time.monotonic() + RETRY_SECONDS
            return
        self._allocated.add(allocated)
        self._waiting.add(waited)
        self._has_past = True
