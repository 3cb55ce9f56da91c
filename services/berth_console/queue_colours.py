"""Gives each queue one of the page's colours, which it keeps while others come and go, and at any moment shown."""

from collections import Counter

from berth_model.api.queues import DEFAULT_QUEUE
from berth_model.state import State

COLOURS = 10  # In assets/css/theme.css.


class QueueColours:
    def __init__(self) -> None:
        self._given: dict[str, int] = {}

    def of(self, state: State) -> dict[str, int]:
        """Only leaves run pods. They are served in the log's order, so a new one comes last after a restart too."""
        children = state.queues.tree.children
        names = dict.fromkeys((*state.facts["Queue"], DEFAULT_QUEUE))
        leaves = sorted((it for it in names if not children.get(it)), key=lambda it: it != DEFAULT_QUEUE)
        uses = Counter(self._given[it] for it in leaves if it in self._given)
        for name in leaves:
            if name not in self._given:
                self._given[name] = min(range(COLOURS), key=uses.__getitem__)
                uses[self._given[name]] += 1
        return {name: self._given[name] for name in leaves}
