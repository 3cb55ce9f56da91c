"""The `faults` section of the configuration."""

from typing import Annotated

import msgspec

from berth_model.fairness_settings import Count
from berth_model.settings import Seconds, Section

SecondsOrNone = Annotated[int, msgspec.Meta(ge=0, le=30 * 86_400)]


class FaultSettings(Section, frozen=True):
    restarts_per_minute: Count = 10
    not_ready_seconds: SecondsOrNone = 30
    grace_seconds: Annotated[int, msgspec.Meta(ge=2, le=3600)] = 900
    hold_seconds: Seconds = 120
    block_after_seconds: Seconds = 30
    job_after_seconds: Seconds = 60
    release_broken_after_seconds: SecondsOrNone = 0  # 0 for never.
    write_reset_config: bool = True
