"""Keeps the ConfigMaps about faults as the log has it. A cluster where no job has opted in gets none."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from functools import partial
from urllib.parse import quote

import msgspec

from berth_binder.desk import Desk
from berth_binder.posting import deliver
from berth_kube.client import ApiError, Patch
from berth_model.errors import BadInput
from berth_model.repair import reports
from berth_model.repair.facts import Start

FAULTS = ("volcano-system", "vcjob-fault-npu-cm")
HISTORY = ("mindx-dl", "job-reschedule-reason")
# The start that a `reset-config` was last written for, so that a new leader does not count it again.
WRITTEN_FOR = "berth.dev/written-for"
REST_SECONDS = 0.5
# How soon a ConfigMap is tried again whose namespace was missing, or that somebody may have removed.
REWRITE_MS = 60_000

logger = logging.getLogger(__name__)


class _Metadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    annotations: dict[str, str] = {}


class _ConfigMap(msgspec.Struct):
    metadata: _Metadata
    data: dict[str, str] = {}


class FaultReports:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._api, self._book = desk, desk.cluster.api, desk.state.repairs
        self._news = asyncio.Event()
        self._written: dict[tuple[str, str], tuple[dict[str, str], int]] = {}  # With when.
        self._starts: dict[str, Start] = {}

    def stir(self) -> None:
        if self._book.policies or self._book.jobs or self._written:
            self._news.set()

    async def write(self) -> None:
        while True:
            await self._news.wait()
            await self._desk.synced.wait()
            self._news.clear()
            await self._publish(FAULTS, reports.fault_data(self._desk.state))
            await self._publish(HISTORY, reports.history_data(self._desk.state))
            starts = {key: job.start for key, job in self._book.jobs.items() if job.start}
            for key, start in starts.items():
                if self._starts.get(key) != start:
                    await self._announce_start(key, start)
            self._starts = starts
            await asyncio.sleep(REST_SECONDS)

    async def announce_graceful_exit(self, key: str) -> None:
        if reports.announces_exit(self._book.policy(key)):
            await self._edit_reset(key, reports.before_graceful_exit)

    async def _announce_start(self, key: str, start: Start) -> None:
        policy = self._book.policy(key)
        if reports.counts_restarts(policy) or reports.announces_exit(policy):
            now_ms = self._desk.term.now_ms()
            edit = partial(reports.after_start, policy=policy, partial=start.partial, now_ms=now_ms)
            await self._edit_reset(key, edit, start.batch)

    async def _publish(self, where: tuple[str, str], data: dict[str, str]) -> None:
        (namespace, name), now_ms = where, self._desk.term.now_ms()
        former, at_ms = self._written.get(where, (None, 0))
        if data == former and (now_ms < at_ms + REWRITE_MS or not any(data.values())):
            return
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}
        # Unlike a POST, an apply names its object, so the right to create can be limited to these two.
        path = f"/api/v1/namespaces/{namespace}/configmaps/{name}?fieldManager=berth&force=true"

        async def apply() -> None:
            await self._api.patch(path, manifest, Patch.APPLY)

        await deliver(f"write the ConfigMap {namespace}/{name}", apply)
        self._written[where] = data, now_ms

    async def _edit_reset(
        self, key: str, edit: Callable[[Mapping[str, str]], dict[str, str]], once_for: str = ""
    ) -> None:
        """The device plugin and ClusterD write it too, so each write names the version that it read."""
        state, group = self._desk.state, self._desk.state.sharing.groups.get(key)
        if not (state.config.faults.write_reset_config and group and group.lead and group.lead.member.owner):
            return
        name = f"reset-config-{quote(group.lead.member.owner.partition('/')[2], safe='')}"
        path = f"/api/v1/namespaces/{group.namespace}/configmaps/{name}"

        async def write() -> None:
            while True:
                found = msgspec.json.decode(await self._api.get(path), type=_ConfigMap)
                if once_for and found.metadata.annotations.get(WRITTEN_FOR) == once_for:
                    return
                marks = {WRITTEN_FOR: once_for} if once_for else {}
                metadata = {"resourceVersion": found.metadata.resource_version, "annotations": marks}
                try:
                    await self._api.patch(path, {"metadata": metadata, "data": edit(found.data)})
                    return
                except ApiError as error:
                    if error.status != 409:
                        raise

        try:
            await deliver(f"write the ConfigMap {group.namespace}/{name}", write)
        except BadInput as error:
            logger.warning("leaving the ConfigMap %s/%s as it is: %s", group.namespace, name, error)
