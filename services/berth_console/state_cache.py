"""Caches the state at the head of the log, and at the past time that was asked for last."""

import asyncio
import gc
import logging
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Protocol

from berth_console.activity_cache import ActivityCache
from berth_console.start_cache import StartCache
from berth_log.postgres.database import Database, Rewound
from berth_log.store.batches import position_at, read_last_header, read_page
from berth_model.api.batch import Folder, Header, fold
from berth_model.errors import BerthError, Unreachable
from berth_query.explain.why import SchedulerView
from berth_query.log.retained_period import RetainedPeriod, read_retained_period
from berth_query.point_in_time import check_retained
from berth_query.views.cluster_map import ClusterMap
from berth_query.views.waiting import OfferOrder
from berth_runtime.status.health import InstallationHealth, read_health

POLL_SECONDS = 1.0
TIMEOUT_SECONDS = 10
# Further ahead than this many events, a snapshot is likely to be nearer than the last past moment.
MAX_STRIDE = 100_000

logger = logging.getLogger(__name__)


class Explainer(Folder, SchedulerView, OfferOrder, Protocol):
    """Folds the log as the deciding services do."""


# Reads the log up to a moment. It notes the past of the pod with this NAMESPACE/NAME, if one is given.
Summon = Callable[[Database, str, datetime | None], Awaitable[Explainer]]


def for_viewers(error: BerthError) -> str:
    """The driver's words and the database's address are for the console's log."""
    return "cannot reach Postgres" if isinstance(error, Unreachable) else str(error)


class CachedState:
    """The state can change at any `await`, so read values that must be consistent without one."""

    def __init__(self, explainer: Explainer, last: Header | None) -> None:
        self.explainer, self.state, self.last = explainer, explainer.state, last
        self.floor = ClusterMap(self.state)
        # Later maps cost only what has changed, so the first viewer need not wait for these.
        self.floor.tiles()
        self.floor.domains()

    async def advance(self, database: Database, until: int) -> None:
        """The first page is read in any case: it proves that the log still holds what was folded."""
        while page := await read_page(database, self.last):
            for batch in page:
                if batch.header.first > until:
                    return
                fold(self.explainer, batch)
                self.last = batch.header
                await asyncio.sleep(0)


class StateCache:
    def __init__(self, database: Database, load_explainer: Summon, starts: StartCache) -> None:
        self.database, self._load_explainer, self.starts = database, load_explainer, starts
        self.live: CachedState | None = None
        self.health: InstallationHealth | None = None
        self.span: RetainedPeriod | None = None
        self.problem = ""  # Why the three above are out of date.
        self.activity: ActivityCache | None = None  # From the first question about it.
        self._logged = ""
        self._past: CachedState | None = None
        # A fold costs a core and as much memory as a service, so viewers take turns.
        self._folding = asyncio.Lock()

    async def follow(self) -> None:
        while True:
            await self.refresh()
            await asyncio.sleep(POLL_SECONDS)

    async def refresh(self) -> None:
        try:
            health, self.span = await self._look()
            if self.live and self.live.last:
                await self.live.advance(self.database, health.position)
            else:
                self.live = await self._read(None)
                gc.collect()  # Now, and not while the first viewer waits.
            self.health, self.problem = health, ""
            if self.activity:
                self.activity.sample(self.live.state, self.span)
        except Rewound as error:
            logger.warning("reading the log anew: %s", error)
            self.live = self._past = self.activity = None
        except BerthError as error:
            if not self.problem or self._logged != str(error):
                logger.error("%s", error)
            self.problem, self._logged = for_viewers(error), str(error)

    async def at(self, moment: datetime | None) -> CachedState:
        if moment is None:
            if self.live is None:
                raise BerthError(self.problem or "the console is still reading the log")
            return self.live
        await check_retained(self.database, moment)
        position = await position_at(self.database, moment)
        if self.live and self.live.state.position == position:
            return self.live
        if self._past and self._past.state.position == position and not self._folding.locked():
            return self._past
        async with self._folding:
            if self._past and 0 <= position - self._past.state.position <= MAX_STRIDE:
                try:
                    await self._past.advance(self.database, position)
                    return self._past
                except Rewound:
                    pass
            self._past = None
            gc.collect()  # A state is full of cycles, and a new one would be built beside it.
            self._past = await self._read(moment)
            return self._past

    async def explainer_for(self, pod: str, moment: datetime | None) -> Explainer:
        async with self._folding:
            gc.collect()
            return await self._load_explainer(self.database, pod, moment)

    async def _read(self, moment: datetime | None) -> CachedState:
        explainer = await self._load_explainer(self.database, "", moment)
        return CachedState(explainer, await read_last_header(self.database, explainer.state.position))

    async def _look(self) -> tuple[InstallationHealth, RetainedPeriod]:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await read_health(self.database), await read_retained_period(self.database)
        except TimeoutError:
            silence = f"no answer in {TIMEOUT_SECONDS} s"
            raise Unreachable(f"cannot reach Postgres at {self.database.address}: {silence}") from None
