"""Waiting: for news, and for an API server that is away, overloaded or refusing."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from berth_kube.client import ApiError
from berth_model.errors import Unreachable

T = TypeVar("T")

_FIRST_SECONDS = 0.1
_MAX_SECONDS = 5.0
# A webhook that is down answers 500 for ever.
MAX_SERVER_ERRORS = 5

logger = logging.getLogger(__name__)


async def pause(failures: int) -> None:
    await asyncio.sleep(min(_MAX_SECONDS, _FIRST_SECONDS * 2 ** min(failures, 10)))


async def wait_for(event: asyncio.Event, at_most_seconds: float | None) -> bool:
    """Whether it came in time."""
    if event.is_set():
        return True
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(at_most_seconds):
            return await event.wait()
    return False


async def persist(what: str, call: Callable[[], Awaitable[T]]) -> T:
    """For a step that is safe to repeat and that nothing can replace."""
    failures = 0
    while True:
        try:
            return await call()
        except (Unreachable, ApiError) as error:
            if failures == 0:
                logger.warning("cannot %s, and will keep trying: %s", what, error)
            await pause(failures)
            failures += 1


async def ask(what: str, call: Callable[[], Awaitable[T]]) -> T | ApiError:
    """As `persist`, but it returns a refusal, for a caller that others wait behind."""
    server_errors = 0

    async def attempt() -> T | ApiError:
        nonlocal server_errors
        try:
            return await call()
        except ApiError as error:
            server_errors += error.status == 500
            if is_passing(error) and server_errors < MAX_SERVER_ERRORS:
                raise
            return error

    return await persist(what, attempt)


def is_passing(error: Unreachable | ApiError) -> bool:
    return isinstance(error, Unreachable) or error.status >= 500 or error.status in (401, 429)
