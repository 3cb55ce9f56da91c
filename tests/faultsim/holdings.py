"""Counts what a task can reach, by the attribute that holds it."""

import gc
from collections import Counter, deque
from types import BuiltinFunctionType, CodeType, CoroutineType, FunctionType, ModuleType

import msgspec
import numpy as np

_CONTAINERS = (dict, list, set, frozenset, tuple, deque)
_LEAVES = (str, bytes, int, float, type(None), type, ModuleType, CodeType, BuiltinFunctionType)


def holdings(root, outside, ignored):
    """The entries of all containers, by `Class.attribute`.

    The walk stops at instances of the classes `outside`, and at the attributes that are `ignored`.
    """
    entries, seen, queue = Counter(), {}, deque([("", root)])
    while queue:
        holder, it = queue.popleft()
        if isinstance(it, _LEAVES + outside) or holder in ignored or id(it) in seen:
            continue
        seen[id(it)] = it
        if isinstance(it, _CONTAINERS):
            entries[holder] += len(it)
        elif isinstance(it, np.ndarray):
            entries[holder] += it.size
        queue += _parts(holder, it)
    return entries


def _parts(holder, it):
    if isinstance(it, FunctionType):
        return [(holder, cell) for cell in it.__closure__ or ()]
    if isinstance(it, CoroutineType):
        return [(it.__qualname__, part) for part in gc.get_referents(it)]
    kind = type(it)
    if kind.__module__.startswith("berth_") and not isinstance(it, _CONTAINERS):
        names = it.__struct_fields__ if isinstance(it, msgspec.Struct) else getattr(kind, "__slots__", ())
        return [
            (f"{kind.__name__}.{name}", getattr(it, name, None))
            for name in (*names, *getattr(it, "__dict__", ()))
        ]
    return [(holder, part) for part in gc.get_referents(it)]
