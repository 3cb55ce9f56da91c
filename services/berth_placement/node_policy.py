"""The node policies, binpack and spread."""

import numpy as np

from berth_model.card_policy import NUMA_FIRST, policy_words
from berth_model.config import Config
from berth_model.devices import DeviceRequest, Layout
from berth_model.objects import Shape
from berth_model.quantity import CPU, MEMORY, PODS, is_accelerator
from berth_placement.arrays import Column
from berth_placement.columns import Columns


def policy_keys(columns: Columns, shape: Shape, config: Config) -> list[Column]:
    counted = shape.devices.resource if shape.devices else None
    load = _load(columns, shape, counted or next(filter(is_accelerator, shape.resources), None))
    closeness = _closeness(columns, shape.devices, config) if shape.devices else []
    if (shape.node_policy or config.node_scheduler_policy) == "binpack":
        return [*closeness, load]
    emptiness = [-load, -columns.used(PODS)]
    return [
        *closeness,
        *(reversed(emptiness) if shape.devices and shape.devices.spread_by_pods else emptiness),
    ]


def _closeness(columns: Columns, request: DeviceRequest, config: Config) -> list[Column]:
    """A pod that wants its devices close together prefers the nodes where they can be."""
    devices, several = columns.devices.get(request.family), [ask for ask in request.asks if ask.count > 1]
    if not (devices and several):
        return []
    words = policy_words(request.policy or config.gpu_scheduler_policy)
    if NUMA_FIRST not in words and request.layout is not Layout.LARGEST_GROUP:
        return []
    return [-np.sum([devices.groups_needed(request, ask) for ask in several], axis=0)]


def _load(columns: Columns, shape: Shape, accelerator: str | None) -> Column:
    if accelerator is None:
        return columns.fullness(CPU) + columns.fullness(MEMORY)
    # A whole device uses its slots, cores and memory alike: three times its share.
    whole = 3 * columns.fullness(accelerator)
    devices = columns.devices.get(shape.devices.family) if shape.devices else None
    return np.where(devices.registered, devices.load, whole) if devices else whole
