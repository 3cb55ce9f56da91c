"""Which lines deserve an offer: those not parked, and those whose pods fit where room has appeared."""

from collections.abc import Iterable

from berth_model.fit import fit
from berth_model.reasons import Miss
from berth_model.state import State
from berth_queue_manager.lines import Line, Lines


class Waking:
    def __init__(self, state: State, lines: Lines) -> None:
        self._state, self._lines = state, lines
        self._new_room: dict[str, int] = {}  # By node, the position of its last new room; oldest first.
        # The rest is a cache. A pod that misses on a node goes on missing until that node has new room.
        self._restless: dict[bytes, None] = {}
        self._asleep_through: dict[Line, int] = {}
        self._all_restless = False

    def note_room(self, nodes: Iterable[str], position: int) -> None:
        for node in nodes:
            self._new_room.pop(node, None)
            self._new_room[node] = position
            self._all_restless = True

    def forget_node(self, node: str) -> None:
        self._new_room.pop(node, None)

    def stir(self, line: Line) -> None:
        self._restless[line.key] = None

    def awake(self) -> list[Line]:
        """In no particular order."""
        by_key = self._lines.by_key
        if self._all_restless:
            self._restless, self._all_restless = dict.fromkeys(by_key), False
            self._asleep_through = {line: self._asleep_through.get(line, 0) for line in by_key.values()}
        awake = [line for key in self._restless if (line := by_key.get(key)) and self._is_awake(line)]
        self._restless = dict.fromkeys(line.key for line in awake)
        return awake

    def _is_awake(self, line: Line) -> bool:
        if line.parking is None:
            return True
        since = max(line.parking.seen, self._asleep_through.get(line, 0))
        for node, position in reversed(self._new_room.items()):
            if position <= since:
                break
            account = self._state.ledger.nodes.get(node)
            if account and not isinstance(
                fit(self._state, self._state.pods[line.tickets[0].pod], account), Miss
            ):
                return True
        self._asleep_through[line] = self._state.position
        return False
