"""The node policies, binpack and spread."""

import numpy as np

from berth_model.config import Config
from berth_model.objects import Shape
from berth_model.quantity import CPU, MEMORY, PODS, is_accelerator
from berth_placement.arrays import Column
from berth_placement.columns import Columns


def policy_keys(columns: Columns, shape: Shape, config: Config) -> list[Column]:
    load = _load(columns, shape, next(filter(is_accelerator, shape.resources), None))
    if (shape.node_policy or config.node_scheduler_policy) == "binpack":
        return [load]
    return [-load, -columns.used(PODS)]


def _load(columns: Columns, shape: Shape, accelerator: str | None) -> Column:
    if accelerator is None:
        return columns.fullness(CPU) + columns.fullness(MEMORY)
    # A whole device uses its slots, cores and memory alike: three times its share.
    whole = 3 * columns.fullness(accelerator)
    devices = columns.devices.get(shape.devices.family) if shape.devices else None
    return np.where(devices.registered, devices.load, whole) if devices else whole
