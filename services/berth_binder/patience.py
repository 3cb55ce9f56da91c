"""Waiting out an API server that is away, overloaded or refusing."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from berth_kube.client import ApiError
from berth_model.errors import Unreachable

T = TypeVar("T")

_FIRST_SECONDS = 0.1
_MAX_SECONDS = 5.0

logger = logging.getLogger(__name__)


async def pause(failures: int) -> None:
    await asyncio.sleep(min(_MAX_SECONDS, _FIRST_SECONDS * 2 ** min(failures, 10)))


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


def is_passing(error: Unreachable | ApiError) -> bool:
    return isinstance(error, Unreachable) or error.status >= 500 or error.status in (401, 429)
