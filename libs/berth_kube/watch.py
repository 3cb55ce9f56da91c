"""List, then watch, for ever: a complete picture of one resource that survives outages and bad objects."""

import asyncio
import json
import logging
import random
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated, Generic, Literal, TypeVar

import msgspec

from berth_kube.client import Api, ApiError
from berth_kube.discovery import is_unknown_kind, not_kubernetes
from berth_kube.freshness import LONG_LIST_SECONDS, STEADY_SECONDS, Freshness
from berth_kube.lenient_json import load_leniently
from berth_model.errors import BadInput, Unreachable
from berth_model.failures import describe_failure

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
    resource_version: Annotated[str, msgspec.Meta(min_length=1)]
    uid: str = ""
    namespace: str = ""
    name: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Object(msgspec.Struct):
    metadata: _Metadata


class _Page(msgspec.Struct):
    """All of it is required, so that no other JSON passes for an empty list."""

    kind: Annotated[str, msgspec.Meta(pattern="List$")]
    metadata: _Metadata
    items: list[msgspec.Raw] | None


class _Event(msgspec.Struct):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: msgspec.Raw


async def list_all(api: Api, path: str, item_type: type[T], **selectors: str) -> list[T]:
    """One consistent list. An object that does not decode is an error here, since it cannot be left out."""
    listing, _ = await list_pages(api, path, msgspec.json.Decoder(item_type).decode, selectors, Freshness())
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
    api: Api,
    path: str,
    decoder: Decode[T],
    selectors: Mapping[str, str],
    freshness: Freshness | None = None,
    any_version: bool = True,
    version: str | None = None,
) -> AsyncGenerator[Listing[T] | Changes[T], None]:
    """As `follow`. A decoder that keeps little of each object keeps a long list small.

    Failures yield nothing, and show in `freshness`. A kind that does not exist is listed as empty. One that is
    served only in other versions fails, unless `any_version` is false. A caller that has the objects at some
    `version` gets no first `Listing`.
    """
    freshness = freshness or Freshness()
    absent = False
    backoff = 0.0
    while True:
        started = time.monotonic()
        try:
            if version is None:
                found = await _list_if_served(api, path, decoder, selectors, freshness, absent, any_version)
                if found is None:
                    if not absent:
                        yield Listing([])
                    absent = True
                    freshness.succeed()
                    await asyncio.sleep(ABSENT_POLL_SECONDS)
                    continue
                absent, version = False, found[1]
                yield found[0]
                del found  # It may be large, and this frame lives for ever.
                freshness.succeed()
            async with aclosing(watch_once(api, path, decoder, selectors, version, freshness)) as batches:
                async for changes, reached in batches:
                    version, backoff = reached, 0.0
                    if changes.items:
                        yield changes
            if time.monotonic() - started < STEADY_SECONDS:
                freshness.fail("its watch ends as soon as it begins")
        except Unreachable as error:
            logger.warning("following %s: %s", path, error)
            freshness.fail(str(error))
        except ApiError as error:
            if needs_new_list(error):
                version = None
            logger.log(
                logging.INFO if error.status == 410 else logging.WARNING, "following %s: %s", path, error
            )
            freshness.fail(str(error))
        # Even a clean end backs off if it came at once, or a proxy that closes every watch makes us spin.
        if time.monotonic() - started > MAX_BACKOFF_SECONDS:
            backoff = 0.0
        await asyncio.sleep(backoff * random.uniform(0.5, 1))
        backoff = min(max(2 * backoff, MIN_BACKOFF_SECONDS), MAX_BACKOFF_SECONDS)


def needs_new_list(error: ApiError) -> bool:
    """Whether a watch that got this answer cannot be resumed."""
    # 404: the kind may be gone. 410: the history is. 500: the server cannot replay this stretch, and
    # would fail on it again. Too large: the cluster was restored to before our version.
    return error.status in (404, 410, 500) or "ResourceVersionTooLarge" in error.causes


async def _list_if_served(
    api: Api,
    path: str,
    decoder: Decode[T],
    selectors: Mapping[str, str],
    freshness: Freshness,
    was_absent: bool,
    any_version: bool,
) -> tuple[Listing[T], str] | None:
    try:
        with freshness.asking(LONG_LIST_SECONDS):
            return await list_pages(api, path, decoder, selectors, freshness)
    except ApiError as error:
        if error.status == 404:
            with freshness.asking():
                if (was_absent and not freshness.is_failing) or await is_unknown_kind(api, path, any_version):
                    return None
        raise


async def list_pages(
    api: Api, path: str, decoder: Decode[T], selectors: Mapping[str, str], freshness: Freshness
) -> tuple[Listing[T], str]:
    async def fetch(**query: str | int) -> _Page:
        with freshness.asking():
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
                version = page.metadata.resource_version
                page, decoded = await asyncio.gather(following, _decode_page(api, page, decoder))
                if page.metadata.resource_version != version:
                    raise Unreachable(f"{api.server} answered with a page of another list")
                items += decoded
        except ApiError as error:
            if error.status != 410:
                raise
            # The error offers a token to go on with, but its pages would come from another snapshot.
            restarts += 1
        else:
            return Listing(items + await _decode_page(api, page, decoder)), page.metadata.resource_version


async def current_version(api: Api, path: str) -> str:
    """No change that was made before this call has a later one."""
    return _envelope(api, await api.get(path, limit=1), _Page).metadata.resource_version


async def _decode_page(api: Api, page: _Page, decoder: Decode[T]) -> list[T | Undecodable]:
    items: list[T | Undecodable] = []
    for raw in page.items or ():
        if len(items) % _ITEMS_PER_TURN == 0:
            await asyncio.sleep(0)  # For the next page to be asked for, and taken off the socket.
        items.append(_item(api, raw, decoder))
    return items


async def watch_once(
    api: Api,
    path: str,
    decoder: Decode[T],
    selectors: Mapping[str, str],
    version: str,
    freshness: Freshness,
    seconds: int | None = None,
) -> AsyncGenerator[tuple[Changes[T], str], None]:
    """One connection's changes, each batch with the version that it reaches."""
    seconds = seconds or WATCH_SECONDS
    query: dict[str, str | int] = {
        **selectors,
        "watch": "true",
        "allowWatchBookmarks": "true",
        "resourceVersion": version,
        "timeoutSeconds": seconds,
    }
    unfinished = b""
    stream = api.stream(path, query, max_silence_seconds=seconds + WATCH_GRACE_SECONDS)
    async with aclosing(stream):
        with freshness.asking():
            await anext(stream)
        with freshness.watching():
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
    if unfinished.strip():
        raise not_kubernetes(api)


def _item(api: Api, raw: msgspec.Raw, decoder: Decode[T]) -> T | Undecodable:
    try:
        return decoder(raw)
    except Exception as error:
        found = _envelope(api, bytes(raw), _Object).metadata
        if isinstance(error, msgspec.ValidationError):
            cause = str(error)
        elif isinstance(error, _DECODE_ERRORS):
            cause = "its text is not valid Unicode"
        else:
            cause = describe_failure("decode it", f"{found.namespace}/{found.name}", error)
        return Undecodable(found.uid, found.namespace, found.name, found.resource_version, cause)


def _envelope(api: Api, data: bytes, shape: type[T]) -> T:
    """Decode what surrounds objects, whatever is inside them."""
    try:
        return msgspec.json.decode(data, type=shape)
    except (*_DECODE_ERRORS, RecursionError):
        pass
    try:
        document = load_leniently(data)
        if shape is _Page:
            document["items"] = [_raw(item) for item in document["items"]]
        elif shape is _Event:
            document["object"] = _raw(document["object"])
        return msgspec.convert(document, shape)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise not_kubernetes(api) from None


def _raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(json.dumps(value).encode())
