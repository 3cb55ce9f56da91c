"""Follows the cluster and the configuration file, and appends whatever the log does not say yet."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Sized
from itertools import islice
from pathlib import Path
from typing import Any

from berth_kube.client import Api
from berth_kube.watch import Change, Changes, Listing, Undecodable, follow_with
from berth_model.api import events as e
from berth_model.api.batch import WATCHER, Record
from berth_model.api.config import Config
from berth_model.api.dra import ResourceClaim
from berth_model.api.objects import Node, Pod, PodStatus
from berth_model.api.snapshot import Snapshot, StateSnapshot
from berth_model.failures import describe_failure
from berth_model.framework.decider import earliest
from berth_model.framework.registry import Registry
from berth_model.state import State
from berth_model.state.snapshots import snapshot_state
from berth_runtime.leadership import ROUTINE_MS, Leadership
from berth_watcher.config_file import ConfigFile
from berth_watcher.decoding import Decoders, key_of_item
from berth_watcher.derived_fields import DerivedFields
from berth_watcher.owners import Owners
from berth_watcher.pod_batching import PodBatcher
from berth_watcher.problems import ProblemTracker
from berth_watcher.readers.manifests import key_of
from berth_watcher.readers.unreadable import salvage_pod
from berth_watcher.sources import NODES, PODS, SOURCES, Source
from berth_watcher.standby import Standby
from berth_watcher.watchdog import Watchdog

MAX_BATCH_EVENTS = 2000
# A watch can lose an event without a sign, so the log is compared with full lists now and then.
RELIST_MS = 10 * 60_000
CONFIG_POLL_SECONDS = 1
# Of one kind. Beyond that its watch waits, so memory stays bounded while Postgres is away.
MAX_UNRECORDED = 100_000
_BACKLOG_SECONDS = 0.1

logger = logging.getLogger(__name__)


class Watcher:
    name = WATCHER

    def __init__(self, registry: Registry, api: Api, config_file: Path | None) -> None:
        self.state = State(registry)
        self._derived = DerivedFields(self.state)
        self._batcher = PodBatcher(self.state)
        self._api, self._config_file = api, ConfigFile(config_file)
        self._standby: Standby | None = None
        self._recorded_at = 0  # Where a watcher last recorded the cluster, or another service doubted it.
        # The latest fact of each object that may differ from the log; None for a deleted one.
        self._unrecorded: dict[Source[Any, Any], dict[str, Any]] = {}
        self._unlisted: set[Source[Any, Any]] = set()
        # Of pods that were deleted before their bind was recorded. Their kubelet may still call the device plugin.
        self._last_statuses: dict[str, PodStatus] = {}

    def evolve(self, record: Record) -> None:
        if self._standby:
            match record.event:
                case e.PodRemoved(uid):
                    self._standby.note_pod_removed(uid)
                case e.ConfigChanged(config):
                    self._config_file.follow_leader(self.state.config, config)
        self._derived.evolve(record)
        if (record.header.writer == WATCHER) != (type(record.event) is e.SyncRequested):
            self._recorded_at = self.state.position

    def snapshot(self) -> StateSnapshot:
        return snapshot_state(self.state)

    def restore(self, snapshot: Snapshot) -> None:
        self._derived.restore(snapshot)

    async def stand_by(self) -> None:
        file = self._config_file
        while True:
            decoders = Decoders(file.config, self.state.registry)
            self._standby = Standby(self._api, self.state, decoders, RELIST_MS / 1000)
            async with asyncio.TaskGroup() as tasks:
                mirroring = tasks.create_task(self._standby.run())
                while file.config is decoders.config:
                    await asyncio.sleep(CONFIG_POLL_SECONDS)
                    file.poll()
                mirroring.cancel()

    async def lead(self, leadership: Leadership) -> None:
        self._config_file.poll(self.state.config if self.state.configured else None)
        async with asyncio.TaskGroup() as tasks:
            self._watchdog = Watchdog()
            tasks.create_task(self._watchdog.run(leadership.wake))
            tasks.create_task(self._reload_config(leadership))
            while True:
                await self._watch_from_fresh_lists(leadership)

    async def _watch_from_fresh_lists(self, leadership: Leadership) -> None:
        """Until the lists are old, a sync is requested, or the configuration changes what facts mean."""
        state, config = self.state, self._config_file.config
        standby, self._standby = self._standby, None
        if standby and standby.decoders.config != config:
            standby = None
        if config != state.config or not state.configured:
            # Facts depend on the configuration, so those in the log may be out of date.
            doubt = [e.SyncRequested("the configuration changed")] if state.cluster_synced_at else []
            await leadership.append([e.ConfigChanged(config), *doubt])
        list_age_ms = int(standby.list_age_seconds() * 1000) if standby else 0
        started_at, relist_at_ms = state.position, leadership.now_ms() + RELIST_MS - list_age_ms
        self._unrecorded, self._unlisted = {source: {} for source in SOURCES}, set(SOURCES)
        self._batcher.release()
        self._others_listed, self._problem_tracker = asyncio.Event(), ProblemTracker(state, leadership.wake)
        self._owners = Owners(self._api, self._problem_tracker.freshness)
        self._decoders, self._is_urgent, routine_at_ms = Decoders(config, state.registry), True, 0
        async with asyncio.TaskGroup() as tasks:
            followers = [
                tasks.create_task(self._follow(source, config, leadership, standby)) for source in SOURCES
            ]
            while state.sync_requested_at <= started_at and config is self._config_file.config:
                self._watchdog.note_turn()
                due_ms = self._batcher.due_ms
                if due_ms and (due_ms <= leadership.now_ms() or not state.cluster_synced_at):
                    self._unrecorded[PODS].update(self._batcher.release())
                    self._is_urgent, due_ms = True, None
                awaited = self._awaited()
                if awaited <= {PODS}:
                    self._others_listed.set()
                if events := self._problem_tracker.news(self._is_recorded):
                    await leadership.append(events)
                    self._is_urgent = True  # Pods may have to wait, or may go on.
                elif awaited:
                    await leadership.news()
                elif state.cluster_synced_at and not self._is_urgent and leadership.now_ms() < routine_at_ms:
                    await leadership.news(routine_at_ms)
                elif events := list(islice(self._news(), MAX_BATCH_EVENTS)):
                    self._is_urgent = len(events) == MAX_BATCH_EVENTS
                    routine_at_ms = leadership.now_ms() + ROUTINE_MS
                    await leadership.append(
                        events if state.cluster_synced_at else self._sealed(events, started_at)
                    )
                elif not state.cluster_synced_at:
                    await leadership.append([e.ClusterSynced(started_at)])
                elif leadership.now_ms() >= relist_at_ms:
                    break
                else:
                    await leadership.news(earliest(relist_at_ms, due_ms))
            for follower in followers:
                follower.cancel()

    def _awaited(self) -> set[Source[Any, Any]]:
        """No fact is recorded before these are listed. Berth can do without any stale source but two."""
        return {it for it in self._unlisted if it in (NODES, PODS) or not self._problem_tracker.is_stale(it)}

    def _is_recorded(self, source: Source[Any, Any]) -> bool:
        return source not in self._unlisted and not self._unrecorded[source]

    def _sealed(self, events: list[e.Event], started_at: int) -> list[e.Event]:
        """A busy cluster never goes quiet, so the sync ends with the first batch that leaves nothing over."""
        return events if any(self._unrecorded.values()) else [*events, e.ClusterSynced(started_at)]

    def _news(self) -> Iterator[e.Event]:
        # These repeat the log's facts, so they must not come after newer ones.
        yield from self._derived.amendments()
        for uid in list(self._last_statuses):
            status, known = self._last_statuses.pop(uid), self.state.pods.get(uid)
            if known and not known.status.node:
                yield e.PodProgressed(uid, status)
        for source, facts in self._unrecorded.items():
            for key in list(facts):
                fact = facts.pop(key)
                if isinstance(fact, Pod):
                    fact = self._derived.amend(fact)
                if event := self._news_of(source, key, fact):
                    yield event
        yield from self._problem_tracker.news(self._is_recorded)  # A source may be fresh from here on.

    async def _updates(
        self, source: Source[Any, Any], standby: Standby | None
    ) -> AsyncIterator[Listing[Any] | Changes[Any]]:
        freshness, version = self._problem_tracker.freshness[source], None
        position = self._recorded_at
        if source is PODS:
            if standby:
                with freshness.asking():
                    await standby.prepare(source, position)
            await self._others_listed.wait()
        with freshness.asking():
            mirrored = await standby.take(source, position) if standby else None
        if mirrored:
            version = mirrored[1]
            yield mirrored[0]
            del mirrored  # It may be large, and this frame lives for minutes.
        decode, any_version = self._decoders.of(source), not source.is_prerelease
        async for update in follow_with(self._api, source.path, decode, {}, freshness, any_version, version):
            yield update
            del update

    async def _follow(
        self, source: Source[Any, Any], config: Config, leadership: Leadership, standby: Standby | None = None
    ) -> None:
        facts = self._unrecorded[source]
        async for update in self._updates(source, standby):
            changes = (
                [Change(it, deleted=False) for it in update.items]
                if isinstance(update, Listing)
                else update.items
            )
            if source is PODS:
                with self._watchdog.step("reading the controllers of pods"):
                    async for owners, owner in self._owners.unseen(changes, config):
                        self._note(owners, owner, config)
            if isinstance(update, Listing):
                # What the log has and the list lacks was deleted while nobody watched.
                await leadership.settled()
                if source is PODS:
                    self._batcher.release()
                self._problem_tracker.note_listing(source)
                facts.clear()
                facts.update(dict.fromkeys(source.known(self.state)))
                self._is_urgent = True
            for change in changes:
                self._note(
                    source, change, config, None if isinstance(update, Listing) else leadership.now_ms()
                )
            del update, changes
            self._unlisted.discard(source)
            leadership.wake()
            while self._has_backlog(facts):  # noqa: ASYNC110
                await asyncio.sleep(_BACKLOG_SECONDS)

    def _has_backlog(self, facts: Sized) -> bool:
        return len(facts) + len(self._batcher.held) > MAX_UNRECORDED and not self._awaited()

    def _read(self, source: Source[Any, Any], item: Any, config: Config) -> tuple[Any, Undecodable | None]:
        """The fact, or an `Undecodable` if there is none, and what is wrong."""
        if isinstance(item, Undecodable | Pod | Node):
            return item, item if isinstance(item, Undecodable) else None
        registry = self.state.registry
        try:
            return self._decoders.pods.read(item) if source is PODS else source.read(
                item, config, registry
            ), None
        except Exception as error:
            it = item.metadata
            why = describe_failure("read it", f"{source.name} {key_of(it)}", error)
            unreadable = Undecodable(it.uid, it.namespace, it.name, it.resource_version, why)
            if source is not PODS:
                return unreadable, unreadable
            return salvage_pod(item, self.state.pods.get(it.uid), why, config, registry), unreadable

    def _news_of(self, source: Source[Any, Any], key: str, fact: object) -> e.Event | None:
        try:
            return source.news(self.state, key, fact)
        except Exception as error:
            why = describe_failure("compare it with the log", f"{source.name} {key}", error)
            self._problem_tracker.note(source, key, Undecodable("", "", key, "", why))
            return None

    def _note(
        self, source: Source[Any, Any], change: Change[Any], config: Config, seen_ms: int | None = None
    ) -> None:
        """`seen_ms` is given for a change from a watch, which may be batched."""
        facts, item = self._unrecorded[source], change.item
        key = key_of_item(source, item)
        self._owners.note(key, change)
        last = facts.get(key) if change.deleted else None
        if isinstance(last, Pod) and last.status.awaits_devices and key in self.state.pods:
            self._last_statuses[key] = last.status
        item, unreadable = (None, None) if change.deleted else self._read(source, item, config)
        self._problem_tracker.note(source, key, unreadable)
        if source is PODS:
            self._problem_tracker.note_pod(key, item if isinstance(item, Pod) else None)
        # One that is held already keeps its place, since that breaks ties in its queue.
        if seen_ms and isinstance(item, Pod) and self._batcher.hold(item, seen_ms):
            facts.pop(key, None)
            return
        if source is PODS and key in self._batcher.held:
            facts[key] = self._batcher.held.pop(key)
        if isinstance(item, Undecodable):
            logger.warning(
                "cannot read %s in %s, so its last state stands: %s", item.name, source.path, item.error
            )
            if facts.get(key) is None:
                facts.pop(key, None)
        else:
            facts[key] = item
        if not self._is_urgent and key in facts and not self._is_routine(facts[key]):
            # Many changes alter no fact, such as the statuses that the binder writes.
            self._is_urgent = self._news_of(source, key, facts[key]) is not None

    def _is_routine(self, fact: object) -> bool:
        """Nothing waits to learn that a committed pod goes its way, except that one with grants is admitted."""
        if isinstance(fact, ResourceClaim):
            return self._is_as_committed(fact)
        if not isinstance(fact, Pod):
            return False
        status, charged = fact.status, self.state.ledger.allocations.get(fact.uid)
        if charged is None or status.finished or status.node not in ("", charged.node):
            return False
        grants = status.grants if status.awaits_devices else ()
        return status == PodStatus(status.node, status.phase, False, grants, status.awaits_devices)

    def _is_as_committed(self, claim: ResourceClaim) -> bool:
        newest = self.state.ledger.allocations.get(claim.reserved_for[-1]) if claim.reserved_for else None
        known = self.state.facts[claim.kind()].get(claim.key)
        if newest is None or (known and len(known.reserved_for) >= len(claim.reserved_for)):
            return False
        return any((it.uid, it.allocation) == (claim.uid, claim.allocation) for it in newest.claims)

    async def _reload_config(self, leadership: Leadership) -> None:
        file = self._config_file
        while True:
            found = {str(file.path): f"the last good one stands: {file.complaint}"} if file.complaint else {}
            if events := self.state.problems.replacing(e.ProblemKind.CONFIG, found):
                await leadership.append(events)
            if not file.path:
                return
            await asyncio.sleep(CONFIG_POLL_SECONDS)
            before = file.config
            file.poll()
            if file.config is not before:
                leadership.wake()
