"""The configuration. The watcher records it in the log, where the other services read it."""

from typing import Annotated, Literal, get_args

import msgspec

from berth_model.card_policy import policy_words
from berth_model.device_settings import DeviceConfig, OvercommitSettings, VolcanoVgpuSettings, WebhookSettings
from berth_model.errors import BadInput
from berth_model.fairness_settings import EvictionSettings, GangSettings
from berth_model.fault_settings import FaultSettings
from berth_model.log_settings import LogSettings
from berth_model.scaling_settings import ScalingSettings
from berth_model.settings import Name, Seconds, Section
from berth_model.topology_settings import AscendSettings, TopologySettings

NodePolicy = Literal["binpack", "spread", "best-fit", "least-waste"]
ALL_NODE_POLICIES: tuple[NodePolicy, ...] = get_args(NodePolicy)
# The two opposites, which are card policies too. A search that is stuck tries both.
NODE_POLICIES: tuple[NodePolicy, ...] = ("binpack", "spread")
LEAST_WASTE: NodePolicy = "least-waste"


class Config(Section, frozen=True):
    scheduler_names: Annotated[tuple[Name, ...], msgspec.Meta(min_length=1)] = ("berth",)
    node_scheduler_policy: NodePolicy = "binpack"
    gpu_scheduler_policy: str = "spread"
    handover_timeout_seconds: Seconds = 60
    hami_node_selector: dict[str, str] = msgspec.field(default_factory=lambda: {"gpu": "on"})
    device_config: DeviceConfig = DeviceConfig()
    overcommit: OvercommitSettings = OvercommitSettings()
    volcano_vgpu: VolcanoVgpuSettings = VolcanoVgpuSettings()
    webhook: WebhookSettings = WebhookSettings()
    gangs: GangSettings = GangSettings()
    eviction: EvictionSettings = EvictionSettings()
    faults: FaultSettings = FaultSettings()
    scaling: ScalingSettings = ScalingSettings()
    topology: TopologySettings = TopologySettings()
    ascend: AscendSettings = AscendSettings()
    log: LogSettings = LogSettings()
    shadow: bool = False
    node_selector: dict[str, str] = {}

    def __post_init__(self) -> None:
        try:
            policy_words(self.gpu_scheduler_policy)
        except BadInput as error:
            raise ValueError(f"gpuSchedulerPolicy: {error}") from None
