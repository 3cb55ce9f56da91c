"""Berth, a cluster and a log, all in memory and on one virtual clock. A subclass says what happens there."""

import contextlib
import logging
import traceback
import uuid
from typing import NamedTuple
from unittest.mock import patch

from tests.faultsim.apiserver import Api, ApiServer
from tests.faultsim.berth import Berth
from tests.faultsim.loop import PROCESS, VirtualLoop
from tests.faultsim.network import Network
from tests.faultsim.postgres import Postgres

EPOCH_SECONDS = 1_800_000_000


class Failure(NamedTuple):
    kind: str
    detail: str


class Planted(Exception):
    """Stands for a bug in Berth that one object runs into. Any other exception that is logged fails the run."""


class Stage:
    def __init__(self, random, config, new_network=Network):
        self.random, self.failure, self.is_over = random, None, False
        self.loop = VirtualLoop(lambda it: self.fail("crash", it["message"], it.get("exception")))
        self.network = new_network(self.loop, random, self.tell)
        self.postgres = Postgres(lambda: EPOCH_SECONDS + self.loop.now, self.on_batch)
        self.server = ApiServer(self._clock)
        self.api = Api(self.server, self.network)
        self.berth = Berth(self, config)

    def tell(self, line):
        """Is given each line of the story."""

    def on_batch(self, batch):
        """Is given each batch as it is stored."""

    def fail(self, kind, detail, error=None):
        if not (self.failure or self.is_over):
            self.failure = Failure(
                kind, detail + "".join(("\n", *traceback.format_exception(error)) if error else ())
            )

    @contextlib.contextmanager
    def set(self):
        """The loop may run inside this. Every task ends with it."""
        with contextlib.ExitStack() as stack:
            for seam in (*self._seams(), *self.berth.seams()):
                stack.enter_context(seam)
            try:
                yield
            finally:
                self.is_over = True
                self.berth.cut_off_all()
                self.loop.wind_down()

    def _clock(self):
        process = PROCESS.get()
        return EPOCH_SECONDS + self.loop.now + (process.clock_skew if process else 0)

    def _seams(self):
        """Every source of time and chance."""
        random = self.random
        return (
            patch("time.time", self._clock),
            patch("time.time_ns", lambda: int(self._clock() * 1e9)),
            patch("time.monotonic", self.loop.time),
            patch("random.uniform", random.uniform),
            patch("uuid.uuid4", lambda: uuid.UUID(int=random.getrandbits(128))),
            patch("berth_model.failures.logged", set()),
            patch.object(logging.Logger, "_log", self._on_log),
        )

    def _on_log(self, level, message, arguments, exc_info=None, **_):
        process = PROCESS.get()
        if exc_info and not isinstance(exc_info, Planted):
            self.fail("crash", f"{message % arguments}\n{traceback.format_exc()}")
        if process and level >= logging.WARNING:
            self.tell(f"{process.name} warns: {message % arguments}")
