"""A node for which the API server has refused a binding comes last."""

from collections.abc import Iterable

from berth_model.framework.index.arrays import Column, np
from berth_model.framework.scorer import Scorer, Scoring


class AvoidRefusedBinds(Scorer):
    def keys(self, scoring: Scoring) -> Iterable[Column]:
        """Of the whole group, or a gang's members would try the node one after the other."""
        group, rows = scoring.state.queues.group_of.get(scoring.pod.uid), scoring.index.rows
        if not (group and group.refused_on):
            return ()
        key = np.zeros(len(rows), np.int64)
        for node in group.refused_on.keys() & rows.keys():
            key[rows[node]] = -group.refused_on[node]
        return (key,)

    def explain(self, scoring: Scoring, winner: int, loser: int) -> str:
        return "a bind was refused there before"
