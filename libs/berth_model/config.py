"""The configuration. The watcher records it in the log, where the other services read it."""

from typing import Annotated, Literal, get_args

import msgspec

from berth_model.fairness_settings import EvictionSettings, GangSettings
from berth_model.scaling_settings import ScalingSettings
from berth_model.settings import Name, Seconds, Section

NodePolicy = Literal["binpack", "spread"]
CardPolicy = Literal["binpack", "spread"]
NODE_POLICIES: tuple[NodePolicy, ...] = get_args(NodePolicy)


class Config(Section, frozen=True):
    scheduler_names: Annotated[tuple[Name, ...], msgspec.Meta(min_length=1)] = ("berth",)
    node_scheduler_policy: NodePolicy = "binpack"
    gpu_scheduler_policy: CardPolicy = "spread"
    handover_timeout_seconds: Seconds = 60
    gangs: GangSettings = GangSettings()
    eviction: EvictionSettings = EvictionSettings()
    scaling: ScalingSettings = ScalingSettings()
