"""How the log is kept."""

from typing import Annotated

import msgspec

from berth_model.settings import Section


class LogSettings(Section, frozen=True):
    retention_days: Annotated[int, msgspec.Meta(ge=1, le=36_500)] = 30
    snapshot_events: Annotated[int, msgspec.Meta(ge=10, le=10**9)] = 10_000
