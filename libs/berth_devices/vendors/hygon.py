"""Hygon's DCUs."""

from berth_devices.hami import amounts
from berth_devices.vendors import table
from berth_devices.vendors.backend import Backend
from berth_model.api.config import Config
from berth_model.devices.family import PodView


class Hygon(Backend):
    unrelated = ("hygon.com/dcu", "hygon.com/hcunum", "hygon.com/hcumem", "hygon.com/hcucores")

    def __init__(self) -> None:
        super().__init__("hygon", table.hygon)

    def lint(self, pod: PodView, config: Config) -> list[str]:
        (row,) = self.rows(config.device_config)
        return [
            f"Container {it.name} has several DCUs, so Hygon's plugin does not hold it to its {row.memory}."
            for it in pod.containers
            if it.resources.get(row.count, "1") not in ("0", "1") and amounts.first_size(it, (row.memory,))
        ]
