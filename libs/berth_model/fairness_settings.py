"""The `gangs` and `eviction` sections of the configuration."""

from typing import Annotated

import msgspec

from berth_model.settings import Seconds, Section

Count = Annotated[int, msgspec.Meta(ge=0, le=1_000_000_000)]


class GangSettings(Section, frozen=True):
    install_crds: bool = True
    admission_timeout_seconds: Seconds = 600
    bind_timeout_seconds: Seconds = 600
    reserve_after_seconds: Seconds = 300
    reservation_seconds: Seconds = 3600


class EvictionSettings(Section, frozen=True):
    plans_per_minute: Count = 60
    minimum_run_seconds: Count = 0
    # On top of the victims' own grace periods.
    hold_seconds: Seconds = 300
