"""Hygon's DCUs. The plugin confines only a container with one card, so several come with all their cores."""

from berth_devices.hami import amounts
from berth_devices.hami.register import MAX_CARDS
from berth_devices.vendors import table
from berth_devices.vendors.backend import Backend, Row
from berth_model.api.config import Config
from berth_model.api.devices import WHOLE
from berth_model.devices.family import ContainerView, PodView
from berth_model.errors import BadInput


class Hygon(Backend):
    unrelated = ("hygon.com/dcu", "hygon.com/hcunum", "hygon.com/hcumem", "hygon.com/hcucores")

    def __init__(self) -> None:
        super().__init__("hygon", table.hygon)

    def read_cores(self, row: Row, count: int, container: ContainerView) -> int:
        cores = super().read_cores(row, count, container)
        return cores if count == 1 else WHOLE

    def lint(self, pod: PodView, config: Config) -> list[str]:
        (row,) = self.rows(config.device_config)
        return [
            f"Container {it.name} gets its DCUs to itself, since Hygon's plugin enforces no limit on several."
            for it in pod.containers
            if _asks_for_parts_of_several(row, it)
        ]


def _asks_for_parts_of_several(row: Row, container: ContainerView) -> bool:
    try:
        count = amounts.read_number(container, row.count, MAX_CARDS) or 0
        cores = amounts.read_number(container, row.cores, WHOLE)
    except BadInput:
        return False  # That is the pod's obstacle already.
    return count > 1 and (cores not in (None, WHOLE) or bool(amounts.first_size(container, (row.memory,))))
