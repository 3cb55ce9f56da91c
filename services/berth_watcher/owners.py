"""Separate watches keep no order. A pod recorded before its controller would start without its gang."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any
from urllib.parse import quote

import msgspec

from berth_kube.client import Api, ApiError
from berth_kube.watch import Change
from berth_model.config import Config
from berth_model.errors import Unreachable
from berth_watcher.groups import WorkloadManifest
from berth_watcher.manifests import PodManifest
from berth_watcher.sources import WORKLOAD_SOURCES, Source

_RETRY_SECONDS = 1


class Owners:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._seen: set[str] = set()

    def note(self, key: str, change: Change[Any]) -> None:
        if isinstance(change.item, WorkloadManifest):
            (self._seen.discard if change.deleted else self._seen.add)(key)

    async def unseen(
        self, pods: Sequence[Change[Any]], config: Config
    ) -> AsyncIterator[tuple[Source[Any, Any], Change[WorkloadManifest]]]:
        """Reads the controllers of waiting pods that their own watch has not shown yet."""
        for change in pods:
            pod = change.item
            if change.deleted or not isinstance(pod, PodManifest) or pod.spec.node_name:
                continue
            owner = pod.metadata.controller
            source = WORKLOAD_SOURCES.get(owner.kind) if owner else None
            if (
                owner
                and source
                and pod.spec.scheduler_name in config.scheduler_names
                and f"{owner.kind}/{owner.uid}" not in self._seen
            ):
                api, _, plural = source.path.rpartition("/")
                found = await self._read(f"{api}/namespaces/{pod.metadata.namespace}/{plural}", owner.name)
                # Its watch may have caught up meanwhile, with something newer.
                is_news = f"{owner.kind}/{owner.uid}" not in self._seen
                self._seen.add(f"{owner.kind}/{owner.uid}")
                if is_news and found and found.metadata.uid == owner.uid:
                    yield source, Change(found, deleted=False)

    async def _read(self, path: str, name: str) -> WorkloadManifest | None:
        while True:
            try:
                return msgspec.json.decode(
                    await self._api.get(f"{path}/{quote(name, safe='')}"), type=WorkloadManifest
                )
            except (ApiError, Unreachable) as error:
                if isinstance(error, ApiError) and error.status < 500 and error.status != 429:
                    return None  # Such as a Job of another API group.
                await asyncio.sleep(_RETRY_SECONDS)
            except msgspec.DecodeError:
                return None
