"""The `scaling` section of the configuration."""

from berth_model.settings import Section


class ScalingSettings(Section, frozen=True):
    pass
