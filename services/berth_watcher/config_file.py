"""The configuration file, which may change at any time."""

import logging
from pathlib import Path

from berth_model.api.config import Config
from berth_model.errors import BadInput
from berth_runtime.config import read_config

logger = logging.getLogger(__name__)


class ConfigFile:
    """`config` is the last good one, and `complaint` says why the file's is not."""

    def __init__(self, path: Path | None) -> None:
        self.path, self.complaint = path, ""
        self.config = self._last_read = read_config(path)

    def poll(self, recorded: Config | None = None) -> None:
        """A file that is being saved in place is empty for a moment, and empty is valid.

        So a new configuration counts once it was read twice, or if it is the one that the log has.
        """
        if not self.path:
            return
        try:
            before, self._last_read, self.complaint = self._last_read, read_config(self.path), ""
        except BadInput as error:
            if str(error) != self.complaint:
                self.complaint = str(error)
                logger.error("keeping the last good configuration: %s", self.complaint)
            return
        if self._last_read != self.config and self._last_read in (before, recorded):
            self.config = self._last_read
