"""The `topology` and `ascend` sections of the configuration."""

from typing import Annotated, Literal

import msgspec

from berth_model.settings import Name, Section


class TopologySettings(Section, frozen=True):
    levels: Annotated[tuple[Name, ...], msgspec.Meta(max_length=8)] = ()  # Node labels, widest first.


class AscendSettings(Section, frozen=True):
    use_cluster_info_manager: bool = False
    device_info_max_age_seconds: Annotated[int, msgspec.Meta(ge=0)] = 900  # 0 for no limit.
    nslb_version: Literal["1.0", "2.0"] = "1.0"
    shared_tor_num: Literal[1, 2] = 2
    super_pod_size: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 48
    reserve_nodes: Annotated[int, msgspec.Meta(ge=0, le=4096)] = 2
    write_rank_table: bool = False
    # HAMi's Ascend plugin advertises this resource too, and a pod does not say which plugin it means.
    claim_310p: bool = msgspec.field(default=False, name="claim310P")
