"""A standby mirrors the sources that take long to list, so that it can take over from where their watches stand.

A mirror that is behind the log would undo what the former leader recorded: a running pod would seem gone, and its
cards free. So a mirror is used only if it caught up with the cluster after that leader's last batch, and
if the log shows no sign that its watch has lost events.
"""

import asyncio
import logging
from functools import partial
from itertools import islice
from typing import Any

from berth_kube.client import Api
from berth_kube.mirror import Mirror
from berth_kube.watch import Listing
from berth_model.api.objects import Pod
from berth_model.state import State
from berth_watcher.decoding import Decoders, key_of_item
from berth_watcher.readers.manifests import PodManifest
from berth_watcher.sources import PODS, SOURCES, Source

# Fewer objects are listed sooner than a mirror catches up.
MIN_OBJECTS = 2000
POLL_SECONDS = 1
_MAX_AGE_SECONDS = 5

logger = logging.getLogger(__name__)


class _Copy:
    def __init__(self, mirror: Mirror[Any]) -> None:
        self.mirror = mirror
        self.listed_at = asyncio.get_running_loop().time()
        self.is_current = False  # As of the last catch-up, at whose start the log and the clock stood here.
        self.position, self.time = 0, 0.0
        self.removed: set[str] = set()  # The pods that the log has removed since the list.

    async def catch_up(self, position: int) -> bool:
        time = asyncio.get_running_loop().time()
        self.is_current, self.position, self.time = await self.mirror.catch_up(), position, time
        return self.is_current

    async def refresh(self, position: int) -> bool:
        """Catches up only if it is behind the log at `position`, or some seconds behind the cluster."""
        is_recent = asyncio.get_running_loop().time() - self.time < _MAX_AGE_SECONDS
        return self.is_current and (
            (is_recent and self.position >= position) or await self.catch_up(position)
        )


class Standby:
    def __init__(self, api: Api, state: State, decoders: Decoders, relist_seconds: float) -> None:
        self._api, self._state, self.decoders, self._relist_seconds = api, state, decoders, relist_seconds
        self._copies: dict[Source[Any, Any], _Copy] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for source in SOURCES:
                tasks.create_task(self._mirror(source))

    def note_pod_removed(self, uid: str) -> None:
        if copy := self._copies.get(PODS):
            copy.removed.add(uid)

    def list_age_seconds(self) -> float:
        """Of the oldest list that a mirror began with."""
        now = asyncio.get_running_loop().time()
        return max((now - it.listed_at for it in self._copies.values()), default=0)

    async def prepare(self, source: Source[Any, Any], position: int) -> None:
        """Does now what `take` would have to wait for."""
        if copy := self._copies.get(source):
            await copy.refresh(position)

    async def take(self, source: Source[Any, Any], position: int) -> tuple[Listing[Any], str] | None:
        """The source's objects and their version, no older than the log at `position`. None if it must be listed."""
        copy = self._copies.pop(source, None)
        if copy is None or not await copy.refresh(position):
            return None
        if self._has_lost_events(source, copy):
            logger.info("listing %s, since its mirror may have lost events", source.name)
            return None
        logger.info("resuming the watch of %s", source.name)
        return copy.mirror.listing()

    def _has_lost_events(self, source: Source[Any, Any], copy: _Copy) -> bool:
        mirror = copy.mirror
        if not all(map(mirror.has_seen, source.known(self._state))) or any(map(mirror.get, copy.removed)):
            return True
        return source is PODS and any(_undoes(mirror.get(uid), pod) for uid, pod in self._state.pods.items())

    async def _mirror(self, source: Source[Any, Any]) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            began = clock()
            copy = self._copies.get(source)
            if not any(islice(source.known(self._state), MIN_OBJECTS - 1, MIN_OBJECTS)):
                self._copies.pop(source, None)
            elif copy and began < copy.listed_at + self._relist_seconds:
                await copy.catch_up(self._state.position)
            else:
                decoder, key = self.decoders.of(source), partial(key_of_item, source)
                copy = _Copy(Mirror(self._api, source.path, decoder, key))
                if await copy.catch_up(self._state.position):
                    logger.info("mirroring %s", source.name)
                self._copies[source] = copy
            await asyncio.sleep(began + POLL_SECONDS - clock())


def _undoes(mirrored: object, recorded: Pod) -> bool:
    """A pod's bind and its end are final."""
    if isinstance(mirrored, PodManifest):
        return bool(recorded.status.node) and not mirrored.spec.node_name
    return isinstance(mirrored, Pod) and recorded.status.finished and not mirrored.status.finished
