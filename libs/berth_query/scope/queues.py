"""The queue view, as one caller may see it."""

from collections.abc import Sequence

from berth_model.api.quantity import Resources, add_to
from berth_model.api.queues import ROOT
from berth_model.queues.shares import BILLION, dominant_share
from berth_model.state import State
from berth_query.scope import OTHER_QUEUES
from berth_query.scope.names import Names
from berth_query.views.queues import QueueRow, quantities


def own_queue_rows(names: Names, state: State, rows: Sequence[QueueRow]) -> list[QueueRow]:
    """The caller's queues and their ancestors, and one row for all the others together."""
    hidden = {it.name for it in rows if not names.sees_queue(it.name)}
    if not hidden:
        return list(rows)
    used: Resources = {}
    held: Resources = {}
    for name in hidden:
        add_to(used, state.queues.usage.of_queue.get(name, {}))
        add_to(held, state.queues.usage.held_by_queue.get(name, {}))
    add_to(used, held, -1)
    others = QueueRow(
        name=OTHER_QUEUES,
        parent=ROOT,
        depth=1,
        state="Open",
        weight=sum(it.weight for it in rows if it.name in hidden and it.parent == ROOT),
        priority=0,
        capability={},
        guarantee={},
        entitled={},
        used=quantities(used),
        held=quantities(held),
        borrowed={},
        share=round(dominant_share(used, state.queues.capacity.total) / BILLION, 4),
        # A queue's count includes those below it, unless it has no place in the tree.
        waiting_pods=sum(
            it.waiting_pods for it in rows if it.name in hidden and not (it.depth and it.parent in hidden)
        ),
        problem="",
        past_use={},
        fair_share={},
        budgets=[],
    )
    return [*(it for it in rows if it.name not in hidden), others]
