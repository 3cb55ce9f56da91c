"""A copy of one resource, from which a watch can begin without a list."""

from collections.abc import Callable
from contextlib import aclosing
from typing import Generic, TypeVar

from berth_kube.client import Api, ApiError
from berth_kube.freshness import Freshness
from berth_kube.watch import (
    Decode,
    Listing,
    Undecodable,
    current_version,
    list_pages,
    needs_new_list,
    watch_once,
)
from berth_model.errors import Unreachable

T = TypeVar("T")

# Where nothing changes, only a bookmark shows how far a watch is. The server sends one 2 s before the watch ends,
# if etcd is 3.4.31, 3.5.13 or later.
_WATCH_SECONDS = 3


class Mirror(Generic[T]):
    def __init__(
        self, api: Api, path: str, decoder: Decode[T], key: Callable[[T | Undecodable], str]
    ) -> None:
        self._api, self._path, self._decoder, self._key = api, path, decoder, key
        self._items: dict[str, T | Undecodable] = {}
        self._deleted: set[str] = set()  # Since the list.
        self._version = ""

    @property
    def is_listed(self) -> bool:
        return bool(self._version)

    def listing(self) -> tuple[Listing[T], str]:
        """What a list would have given at that version."""
        assert self.is_listed
        return Listing(list(self._items.values())), self._version

    def get(self, key: str) -> T | Undecodable | None:
        return self._items.get(key)

    def has_seen(self, key: str) -> bool:
        """Whether it holds that object, or saw it deleted."""
        return key in self._items or key in self._deleted

    async def catch_up(self) -> bool:
        """Whether the copy now holds every change that was made before this call. It may be cancelled."""
        try:
            if self.is_listed:
                return await self._watch_until(await current_version(self._api, self._path))
            listing, version = await list_pages(self._api, self._path, self._decoder, {}, Freshness())
        except ApiError as error:
            if needs_new_list(error):
                self._forget()
            return False
        except Unreachable:
            return False
        self._items, self._version = {self._key(it): it for it in listing.items}, version
        return True

    def _forget(self) -> None:
        self._items, self._deleted, self._version = {}, set(), ""

    async def _watch_until(self, target: str) -> bool:
        # Versions are etcd's revisions. A lower one than ours means that the cluster was restored.
        if not (target + self._version).isdecimal() or int(target) < int(self._version):
            self._forget()
            return False
        if target == self._version:
            return True
        watch = watch_once(
            self._api, self._path, self._decoder, {}, self._version, Freshness(), _WATCH_SECONDS
        )
        async with aclosing(watch) as batches:
            async for changes, self._version in batches:
                for change in changes.items:
                    key = self._key(change.item)
                    if change.deleted:
                        self._items.pop(key, None)
                        self._deleted.add(key)
                    else:
                        self._items[key] = change.item
                        self._deleted.discard(key)
                if int(self._version) >= int(target):
                    return True
        return False
