"""Arrays with one row for each node. All values are integers, so no machine ranks differently."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["MILLION", "Column", "Mask", "np", "share"]


class _Numpy:
    """Imports it on first use. Every service loads the plugins, but only a search for nodes needs arrays."""

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, found := getattr(import_module("numpy"), name))
        return found


if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Column = NDArray[np.int64]
    Mask = NDArray[np.bool_]
else:
    np, Column, Mask = _Numpy(), Any, Any

MILLION = 1_000_000


def share(used: int, total: int) -> int:
    """In millionths."""
    return MILLION * min(used, total) // total if total else 0
