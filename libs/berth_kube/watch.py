"""List, then watch, for ever: a complete picture of one resource that survives outages and bad objects."""

import asyncio
import json
import logging
import random
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from berth_kube.client import Api, ApiError
from berth_model.errors import BadInput, Unreachable

logger = logging.getLogger(__name__)

T = TypeVar("T")
Decode = Callable[[msgspec.Raw], T]

PAGE_SIZE = 500
MAX_LIST_RESTARTS = 3
# The server ends each watch after this long, so a longer silence means that the connection is dead.
WATCH_SECONDS = 60
WATCH_GRACE_SECONDS = 10
ABSENT_POLL_SECONDS = 3.0
MIN_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 5.0

_ITEMS_PER_TURN = 50
_DECODE_ERRORS = (msgspec.DecodeError, UnicodeError)


@dataclass(frozen=True, slots=True)
class Undecodable:
    """Stands for an object that exists but does not have the shape that the consumer asked for."""

    uid: str
    namespace: str
    name: str
    resource_version: str
    error: str


@dataclass(frozen=True, slots=True)
class Listing(Generic[T]):
    """Everything that exists. What the consumer knew and does not find here was deleted."""

    items: list[T | Undecodable]


@dataclass(frozen=True, slots=True)
class Change(Generic[T]):
    item: T | Undecodable
    deleted: bool


@dataclass(frozen=True, slots=True)
class Changes(Generic[T]):
    items: list[Change[T]]


class _Metadata(msgspec.Struct, rename="camel"):
    uid: str = ""
    namespace: str = ""
    name: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Object(msgspec.Struct):
    metadata: _Metadata


class _Page(msgspec.Struct):
    metadata: _Metadata
    items: list[msgspec.Raw] | None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


async def list_all(api: Api, path: str, item_type: type[T], **selectors: str) -> list[T]:
    """One consistent list. An object that does not decode is an error here, since it cannot be left out."""
    listing, _ = await _list(api, path, msgspec.json.Decoder(item_type).decode, selectors)
    items = []
    for item in listing.items:
        if isinstance(item, Undecodable):
            name = f"{item.namespace}/{item.name}".lstrip("/")
            raise BadInput(f"cannot read {name} in {path}: {item.error}")
        items.append(item)
    return items


async def follow(
    api: Api, path: str, item_type: type[T], **selectors: str
) -> AsyncGenerator[Listing[T] | Changes[T], None]:
    """Yield a `Listing`, then `Changes` as they arrive, and a new `Listing` whenever some may have been lost.

    Selectors are the API's own: `labelSelector` and `fieldSelector`.
    """
    async with aclosing(follow_with(api, path, msgspec.json.Decoder(item_type).decode, selectors)) as updates:
        async for update in updates:
            yield update


async def follow_with(
    api: Api, path: str, decoder: Decode[T], selectors: Mapping[str, str]
) -> AsyncGenerator[Listing[T] | Changes[T], None]:
    """As `follow`. A decoder that keeps little of each object keeps a long list small."""
    version: str | None = None
    absent = False
    backoff = 0.0
    while True:
        started = time.monotonic()
        try:
            if version is None:
                listing, version = await _list(api, path, decoder, selectors)
                absent = False
                yield listing
                del listing  # It may be large, and this frame lives for ever.
            async with aclosing(_watch(api, path, decoder, selectors, version)) as batches:
                async for changes, reached in batches:
                    version, backoff = reached, 0.0
                    if changes.items:
                        yield changes
        except Unreachable as error:
            logger.warning("following %s: %s", path, error)
        except ApiError as error:
            if error.status == 404:
                if not absent:
                    yield Listing([])
                version, absent = None, True
                await asyncio.sleep(ABSENT_POLL_SECONDS)
                continue
            # 410: the history is gone. Too large: the cluster was restored to before our version.
            # 500: the server cannot replay this stretch, and would fail on it again.
            if error.status in (410, 500) or "ResourceVersionTooLarge" in error.causes:
                version = None
            logger.log(
                logging.INFO if error.status == 410 else logging.WARNING, "following %s: %s", path, error
            )
        # Even a clean end backs off if it came at once, or a proxy that closes every watch makes us spin.
        if time.monotonic() - started > MAX_BACKOFF_SECONDS:
            backoff = 0.0
        await asyncio.sleep(backoff * random.uniform(0.5, 1))
        backoff = min(max(2 * backoff, MIN_BACKOFF_SECONDS), MAX_BACKOFF_SECONDS)


async def _list(
    api: Api, path: str, decoder: Decode[T], selectors: Mapping[str, str]
) -> tuple[Listing[T], str]:
    async def fetch(**query: str | int) -> _Page:
        return _envelope(api, await api.get(path, **selectors, **query), _Page)

    restarts = 0
    while True:
        # A list too slow to page before its token expires can only finish in one piece.
        limit = PAGE_SIZE if restarts < MAX_LIST_RESTARTS else 0
        page = await fetch(limit=limit)
        items: list[T | Undecodable] = []
        try:
            while token := page.metadata.next_page:
                # The server takes about as long to write a page as it takes to decode one.
                following = fetch(limit=limit, **{"continue": token})
                page, decoded = await asyncio.gather(following, _decode_page(api, page, decoder))
                items += decoded
        except ApiError as error:
            if error.status != 410:
                raise
            # The error offers a token to go on with, but its pages would come from another snapshot.
            restarts += 1
        else:
            return Listing(items + await _decode_page(api, page, decoder)), page.metadata.resource_version


async def _decode_page(api: Api, page: _Page, decoder: Decode[T]) -> list[T | Undecodable]:
    items: list[T | Undecodable] = []
    for raw in page.items or ():
        if len(items) % _ITEMS_PER_TURN == 0:
            await asyncio.sleep(0)  # For the next page to be asked for, and taken off the socket.
        items.append(_item(api, raw, decoder))
    return items


async def _watch(
    api: Api, path: str, decoder: Decode[T], selectors: Mapping[str, str], version: str
) -> AsyncGenerator[tuple[Changes[T], str], None]:
    """One connection's changes, each batch with the version that it reaches."""
    query: dict[str, str | int] = {
        **selectors,
        "watch": "true",
        "allowWatchBookmarks": "true",
        "resourceVersion": version,
        "timeoutSeconds": WATCH_SECONDS,
    }
    unfinished = b""
    stream = api.stream(path, query, max_silence_seconds=WATCH_SECONDS + WATCH_GRACE_SECONDS)
    async with aclosing(stream):
        async for chunk in stream:
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            events = [_envelope(api, line, _Event) for line in lines if line.strip()]
            failure = events.pop() if events and events[-1].type == "ERROR" else None
            if events:
                changes = [
                    Change(_item(api, event.object, decoder), deleted=event.type == "DELETED")
                    for event in events
                    if event.type in ("ADDED", "MODIFIED", "DELETED")
                ]
                reached = _envelope(api, bytes(events[-1].object), _Object).metadata.resource_version
                yield Changes(changes), reached
            if failure:
                raise ApiError.from_body(bytes(failure.object))


def _item(api: Api, raw: msgspec.Raw, decoder: Decode[T]) -> T | Undecodable:
    try:
        return decoder(raw)
    except _DECODE_ERRORS as error:
        found = _envelope(api, bytes(raw), _Object).metadata
        cause = str(error) if isinstance(error, msgspec.ValidationError) else "its text is not valid Unicode"
        return Undecodable(found.uid, found.namespace, found.name, found.resource_version, cause)


def _envelope(api: Api, data: bytes, shape: type[T]) -> T:
    """Decode what surrounds objects, whatever text is inside them."""
    try:
        return msgspec.json.decode(data, type=shape)
    except _DECODE_ERRORS:
        pass
    # msgspec refuses a lone surrogate even in a part that it only skips. The standard library does not.
    try:
        document = json.loads(data.decode(errors="surrogateescape"))
        if shape is _Page:
            document["items"] = [_raw(item) for item in document["items"]]
        elif shape is _Event:
            document["object"] = _raw(document["object"])
        return msgspec.convert(document, shape)
    except (ValueError, LookupError, TypeError):
        raise Unreachable(f"the answer from {api.server} is not that of a Kubernetes API server") from None


def _raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(json.dumps(value).encode())
