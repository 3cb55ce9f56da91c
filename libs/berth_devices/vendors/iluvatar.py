"""Iluvatar's GPUs. Resources and annotations are named after each kind of chip."""

from collections.abc import Mapping

from berth_devices.hami import amounts, record
from berth_devices.hami.register import MAX_CARDS
from berth_devices.vendors import table
from berth_devices.vendors.backend import Backend, Row
from berth_model.api.devices import WHOLE, DeviceRequest
from berth_model.api.objects import Allocation
from berth_model.devices.family import Amendment, ContainerView, Handover, UnservedEntry

_CONTAINER_NAME = "SOL_CONTINER_NAME"  # So spelt.


class Iluvatar(Backend):
    advertises_count = False
    frees_after_init = False

    def __init__(self) -> None:
        super().__init__("iluvatar", table.iluvatar)

    def read_cores(self, row: Row, count: int, container: ContainerView) -> int:
        if count == 1:
            return super().read_cores(row, count, container)
        amounts.require_whole(container, {row.cores: count * WHOLE})
        return WHOLE

    def amendment_for(self, row: Row, container: ContainerView) -> Amendment:
        count = amounts.read_number(container, row.count, MAX_CARDS) or 0
        limits = (
            amounts.require_whole(container, {row.cores: count * WHOLE}, may_lack=True) if count > 1 else {}
        )
        return Amendment(limits, {}, default_env={_CONTAINER_NAME: container.name})

    def find_entry(self, annotations: Mapping[str, str], bound_to: str, phase: str) -> UnservedEntry | None:
        # The chips are configurable. Each has one word for its key and for the type in its entries.
        types = ((key, value.split(",", 2)[1:2]) for key, value in annotations.items())
        keys = (key for key, found in types if found and key == record.to_allocate_key(found[0]))
        return record.find_entry(annotations, bound_to, phase, keys)

    def handover(self, request: DeviceRequest, allocation: Allocation, now_ms: int) -> Handover:
        return record.handover(request, allocation, request.model, request.model, now_ms)
