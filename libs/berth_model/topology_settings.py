"""The `topology` and `ascend` sections of the configuration."""

from berth_model.settings import Section


class TopologySettings(Section, frozen=True):
    pass


class AscendSettings(Section, frozen=True):
    pass
