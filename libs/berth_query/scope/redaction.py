"""Takes other tenants out of an answer of any type. A new field or sentence is covered without an entry here."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import Enum
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import select

from berth_log.postgres.database import Database
from berth_log.postgres.statement import Statement
from berth_log.postgres.tables import EVENTS
from berth_model.api.objects import Pod, Seat
from berth_model.state import State
from berth_query.scope import HIDDEN, QUEUES, WORD, Scope, tidied
from berth_query.scope.names import Names, as_written

T = TypeVar("T")

# A row is about the pods or groups that these fields name.
_SUBJECTS = ("name", "key", "pod", "victim", "claimant")
# Fields of the caller's own pods, and of nodes, that hold nobody else's names.
_AS_WRITTEN = frozenset(("labels", "member", "controller", "shape", "request"))
# The request of a pod's own claim, as CLAIM/REQUEST, or any other word.
_WORDS = re.compile(rf"\bthe request [\w./-]+:|({WORD.pattern})")

_QUEUES_IN_LOG = Statement(
    select(EVENTS.c.about).distinct().where(EVENTS.c.about.between("Queue:", "Queue;"))
)


async def read_names(database: Database, scope: Scope, state: State) -> Names:
    """Old sentences name queues that are gone."""
    rows = await database.run(_QUEUES_IN_LOG) if scope.is_limited else ()
    return Names(scope, state, [key.partition(":")[2] for (key,) in rows])


class Redactor:
    def __init__(self, names: Names) -> None:
        self.names = names
        self._texts: dict[str, str] = {}

    def redact(self, answer: T) -> T:
        """A copy, without the rows that are about other tenants, and with HIDDEN for their names in the rest."""
        redacted: T = self._value(answer) if self.names.scope.is_limited else answer
        return redacted

    def _value(self, value: Any) -> Any:
        match value:
            case Enum() | int() | float() | datetime() | None:
                return value
            case str():
                return self._text(value)
            case Seat() if self._text(value.pod) != value.pod:
                return Seat(HIDDEN, value.node)
            case Pod() if value.repelled_on:
                return self._value(as_written(value))
            case Struct():
                return None if self._is_others(value) else replace(value, **self._fields(asdict(value)))
            case tuple() if hasattr(value, "_fields"):
                return type(value)(**self._fields(_fields_of(value)))
            case tuple() | list():
                return type(value)(self._items(value))
            case dict():
                return {self._text(key): item for key, item in self._fields(value).items()}
        raise TypeError(f"cannot redact a {type(value).__name__}")

    def _fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._field(name, value) for name, value in fields.items()}

    def _field(self, name: str, value: Any) -> Any:
        if name == "queue" and isinstance(value, str):
            return self.names.queue(value)
        if name == "offer" and value:
            return value if self.names.is_own_offer(value) else HIDDEN
        return value if name in _AS_WRITTEN else self._value(value)

    def _items(self, items: Iterable[Any]) -> list[Any]:
        """Hidden names come last, since their place in a sorted list would tell how they begin."""
        kept = (self._value(it) for it in items if not self._is_others(it))
        return sorted(kept, key=lambda it: isinstance(it, str) and it.startswith(HIDDEN))

    def _is_others(self, row: Any) -> bool:
        if isinstance(row, Seat) or not (fields := _fields_of(row)):
            return False
        if isinstance(namespace := fields.get("namespace"), str):
            return not self.names.scope.sees(namespace)
        keys = [it for it in map(fields.get, _SUBJECTS) if isinstance(it, str) and "/" in it]
        return bool(keys) and all(self._text(it).startswith(HIDDEN) for it in keys)

    def _text(self, text: str) -> str:
        if text not in self._texts:
            self._texts[text] = tidied(_WORDS.sub(self._word, QUEUES.sub(self._queues, text)))
        return self._texts[text]

    def _queues(self, found: re.Match[str]) -> str:
        names = (HIDDEN if self.names.is_others_queue(it) else it for it in found[2].split(", "))
        return f"{found[1]} {', '.join(names)}"

    def _word(self, found: re.Match[str]) -> str:
        return HIDDEN if found[1] and self.names.is_hidden(found[1]) else found[0]


def _fields_of(row: Any) -> Mapping[str, Any]:
    if isinstance(row, Struct):
        return asdict(row)
    return row if isinstance(row, dict) else row._asdict() if hasattr(row, "_asdict") else {}
