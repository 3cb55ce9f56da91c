"""Cambricon's MLUs, under its plugin's mode `dynamic-smlu`."""

from collections.abc import Mapping

from msgspec.structs import replace

from berth_devices.hami import amounts
from berth_devices.hami.lock import TimeLock
from berth_devices.vendors import table
from berth_devices.vendors.backend import Row
from berth_devices.vendors.capacity import SizedByCapacity, indexes_of
from berth_model.api.config import Config
from berth_model.api.devices import WHOLE, Ask, DeviceRequest, Stage
from berth_model.api.objects import Allocation, Node, Phase, Pod
from berth_model.devices.family import ADDED_LIMITS, Amendment, ContainerView, PodView, UnservedEntry
from berth_model.errors import BadInput

PROFILE = "CAMBRICON_DSMLU_PROFILE"
# The plugin reads the first, so spelt. HAMi writes the second.
FLAGS = ("CAMBRICON_DSMLU_ASSIGHED", "CAMBRICON_DSMLU_ASSIGNED")
# The webhook cannot know how large a whole card is. Any amount makes the kubelet call the plugin, which goes by
# the profile.
_STANDS_FOR_ALL = "1"


class Cambricon(SizedByCapacity):
    lock = TimeLock("cambricon.com/dsmlu.lock")
    own_keys = (PROFILE, *FLAGS, "CAMBRICON_DSMLU_PROFILE_INSTANCE")
    unrelated = ("cambricon.com/mlu",)
    id_infix = "cambricon-mlu"
    # The plugin looks for finished pods' instances once a minute. Until then the next pod would fail.
    release_delay_ms = 65_000

    def __init__(self) -> None:
        super().__init__("cambricon", table.cambricon)

    def read_ask(self, row: Row, ask: Ask, container: ContainerView, pod: PodView) -> Ask:
        if ask.count > 1:
            raise BadInput(f"{row.count} must be 1, since Cambricon's plugin makes one instance for a pod")
        if ask.stage is not Stage.APP:
            raise BadInput("Cambricon's plugin serves no init container")
        ask = super().read_ask(row, ask, container, pod)
        # The kubelet calls the plugin once for each, and only the second call ends the handover.
        if not (ask.memory_mib and ask.cores and row.cores in container.resources):
            raise BadInput(
                f"Cambricon's plugin needs both {row.cores}, from 1 to {WHOLE}, "
                f"and {row.memory}, in units of {row.unit_mib} MiB"
            )
        is_added = row.memory in pod.annotations.get(ADDED_LIMITS, "").split(",")
        if is_added and container.resources[row.memory] == _STANDS_FOR_ALL:
            return replace(ask, memory_mib=0, memory_percent=WHOLE)
        return ask

    def request_for(self, row: Row, asks: tuple[Ask, ...], pod: PodView, config: Config) -> DeviceRequest:
        if len(asks) > 1:
            raise BadInput(
                f"only one container may have {row.count}, since Cambricon's plugin serves no more"
            )
        return super().request_for(row, asks, pod, config)

    def amendment_for(self, row: Row, container: ContainerView) -> Amendment:
        whole = {row.cores: str(WHOLE), row.memory: _STANDS_FOR_ALL}
        missing = {size: amount for size, amount in whole.items() if size not in container.resources}
        return Amendment(missing if amounts.first_size(container, (row.count,)) else {}, {})

    def find_entry(self, annotations: Mapping[str, str], bound_to: str, phase: str) -> UnservedEntry | None:
        flags = {key: annotations.get(key) for key in FLAGS}
        if bound_to and phase == Phase.PENDING and "false" in flags.values() and "true" not in flags.values():
            return UnservedEntry(bound_to, dict.fromkeys(FLAGS))
        return None

    def describe(self, pod: Pod, allocation: Allocation, node: Node) -> dict[str, str]:
        (grant,) = allocation.grants
        index = next(indexes_of(allocation, node), "")
        profile = f"{index}_{grant.cores}_{grant.memory_mib // self.only.unit_mib}"
        return dict.fromkeys(FLAGS, "false") | {PROFILE: profile}
