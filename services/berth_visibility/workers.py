"""Each question is answered by a process of its own, which can be ended and leaves the server free for discovery."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import msgspec

from berth_model.text import printable
from berth_visibility.resources import CHECKS, Question, Refused

# Checks have these to themselves, and so do all other questions together. A caller gets one of each at a time.
WORKERS = 2
ANSWER_SECONDS = 50  # With the wait for a turn. The API server gives up after 60.
PER_MINUTE = 120  # For each caller.
MAX_OPEN = 8  # Questions of one caller.

logger = logging.getLogger(__name__)


class Reply(msgspec.Struct):
    code: int
    status: msgspec.Raw = msgspec.Raw(b"null")
    message: str = ""


@dataclass
class _Caller:
    asked: list[float] = field(default_factory=list)  # In the last minute.
    open: int = 0
    turns: tuple[asyncio.Lock, ...] = field(default_factory=lambda: (asyncio.Lock(), asyncio.Lock()))


class Workers:
    """`command` reads a `Question` and writes a `Reply`."""

    def __init__(self, command: Sequence[str], database_url: str) -> None:
        self._command, self._environment = command, os.environ | {"BERTH_DATABASE_URL": database_url}
        self._lanes = asyncio.Semaphore(WORKERS), asyncio.Semaphore(WORKERS)
        self._callers: dict[str, _Caller] = {}

    @asynccontextmanager
    async def admitting(self, user: str) -> AsyncIterator[None]:
        """Around all that is done for a question."""
        since = time.monotonic() - 60
        self._callers = {name: it for name, it in self._callers.items() if it.open or it.asked[-1] > since}
        caller = self._callers.setdefault(user, _Caller())
        recent = [it for it in caller.asked if it > since]
        if len(recent) >= PER_MINUTE or caller.open >= MAX_OPEN:
            raise Refused(429, f"one user may ask {PER_MINUTE} questions a minute, and {MAX_OPEN} at once")
        caller.asked, caller.open = [*recent, time.monotonic()], caller.open + 1
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                yield
        except TimeoutError:
            raise Refused(
                504, f"there was no answer in {ANSWER_SECONDS} s; ask again, or check fewer pods"
            ) from None
        finally:
            caller.open -= 1

    async def answer(self, question: Question) -> msgspec.Raw:
        lane = question.resource == CHECKS.plural
        async with self._callers[question.scope.user].turns[lane], self._lanes[lane]:
            reply = await self._run(msgspec.json.encode(question))
        if reply.code >= 400:
            raise Refused(reply.code, reply.message)
        return reply.status

    async def _run(self, question: bytes) -> Reply:
        pipe = asyncio.subprocess.PIPE
        worker = await asyncio.create_subprocess_exec(
            *self._command, stdin=pipe, stdout=pipe, stderr=pipe, env=self._environment
        )
        try:
            output, complaint = await worker.communicate(question)
        finally:
            with suppress(ProcessLookupError):
                worker.kill()
            await worker.wait()
        if complaint or worker.returncode:
            words = printable(complaint[-4000:].decode(errors="replace"), 4000)
            logger.error("a worker ended with status %s: %s", worker.returncode, words)
        if worker.returncode:
            raise Refused(500, "Berth failed to answer; the log of its visibility server says why")
        return msgspec.json.decode(output, type=Reply)
