"""What a server reads again while it runs. After a failure it goes on with what it had."""

import logging
from collections.abc import Awaitable, Callable

from berth_model.errors import BerthError

logger = logging.getLogger(__name__)


class Reloads:
    def __init__(self) -> None:
        self._complaints: dict[str, str] = {}

    async def attempt(self, what: str, reload: Callable[[], bool | Awaitable[bool]]) -> None:
        """`reload` says whether it found a new one. A failure that lasts is logged once."""
        try:
            is_new = reload()
            if await is_new if isinstance(is_new, Awaitable) else is_new:
                logger.info("using a new %s", what)
            self._complaints.pop(what, None)
        except BerthError as error:
            if self._complaints.get(what) != str(error):
                self._complaints[what] = str(error)
                logger.error("keeping the last good %s: %s", what, error)
