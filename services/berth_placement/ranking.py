"""Which of the nodes that could take a pod is best."""

from collections.abc import Iterator

import numpy as np

from berth_model.config import Config
from berth_model.objects import Shape
from berth_model.quantity import CPU, MEMORY, PODS, is_accelerator
from berth_placement.columns import Column, Columns, Mask


def ranked(columns: Columns, shape: Shape, config: Config, candidates: Mask) -> Iterator[int]:
    """The candidates' rows, best first. The best usually fits, so the rest are sorted only on demand."""
    rows = np.flatnonzero(candidates)
    if not len(rows):
        return
    keys = _keys(columns, shape, config)
    best = rows
    for key in keys:
        values = key[best]
        best = best[values == values.max()]
    yield int(best[0])
    yield from rows[np.lexsort([-key[rows] for key in reversed(keys)])][1:].tolist()


def _keys(columns: Columns, shape: Shape, config: Config) -> list[Column]:
    """Higher is better. A later key only breaks the ties of an earlier one."""
    accelerator = next(filter(is_accelerator, shape.resources), None)
    keys = [] if accelerator else [-columns.has_accelerators.astype(np.int64)]
    load = _load(columns, shape, accelerator)
    if (shape.node_policy or config.node_scheduler_policy) == "binpack":
        return [*keys, load]
    return [*keys, -load, -columns.used(PODS)]


def _load(columns: Columns, shape: Shape, accelerator: str | None) -> Column:
    if accelerator is None:
        return columns.fullness(CPU) + columns.fullness(MEMORY)
    # A whole device uses its slots, cores and memory alike: three times its share.
    whole = 3 * columns.fullness(accelerator)
    devices = columns.devices.get(shape.devices.family) if shape.devices else None
    return np.where(devices.registered, devices.load, whole) if devices else whole
