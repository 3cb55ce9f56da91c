"""The configuration file, which may change at any time."""

import logging
import time
from pathlib import Path

from berth_model.api.config import Config
from berth_model.errors import BadInput
from berth_runtime.config import is_shadow_forced, read_config

# Each kubelet updates a ConfigMap's files at a time of its own, about once a minute.
_MAX_LAG_SECONDS = 120

logger = logging.getLogger(__name__)


class ConfigFile:
    """`config` is the last good one, and `complaint` says why the file's is not."""

    def __init__(self, path: Path | None) -> None:
        self.path, self.complaint = path, ""
        self.config = self._last_read = read_config(path)
        self._replaced: list[tuple[Config, float]] = []  # Each with the time until which it is ignored.

    def follow_leader(self, before: Config, after: Config) -> None:
        """Another replica's file changed. If ours was the same, it is behind, and must not undo that."""
        if self.path and self.config == before != after and (after.shadow or not is_shadow_forced()):
            self.config = after
            self._replaced.append((before, time.monotonic() + _MAX_LAG_SECONDS))

    def poll(self, recorded: Config | None = None) -> None:
        """A file that is being saved in place is empty for a moment, and empty is valid.

        So a new configuration counts once it was read twice, or if it is the one that the log has.
        """
        if not self.path:
            return
        self._replaced = [it for it in self._replaced if time.monotonic() < it[1]]
        try:
            before, self._last_read, self.complaint = self._last_read, read_config(self.path), ""
        except BadInput as error:
            if str(error) != self.complaint:
                self.complaint = str(error)
                logger.error("keeping the last good configuration: %s", self.complaint)
            return
        if self._last_read == self.config:
            self._replaced = []
        elif self._last_read in (before, recorded) and all(self._last_read != it for it, _ in self._replaced):
            self.config = self._last_read
