"""The best seat for one pod, on the ledger as it stands."""

from collections.abc import Iterator, Sequence

from berth_model.fit import fit
from berth_model.objects import Pod, Seat
from berth_model.state import State
from berth_placement.arrays import Column, Mask
from berth_placement.columns import Columns
from berth_placement.preferences import narrow, preference_keys
from berth_placement.ranking import ranked


def seats_for(
    state: State,
    columns: Columns,
    pod: Pod,
    within: Mask | None = None,
    last_preferences: Sequence[Column] = (),
) -> Iterator[Seat]:
    """One on each node where the pod fits, best first. Finish with it before the ledger changes."""
    columns.refresh()
    candidates = narrow(state, columns.labels, pod, columns.candidates(pod.shape))
    if within is not None:
        candidates = candidates & within
    preferences = [*preference_keys(state, columns.labels, pod, candidates), *last_preferences]
    for row in ranked(columns, pod.shape, state.config, candidates, preferences):
        if isinstance(seat := fit(state, pod, columns.accounts[row]), Seat):
            yield seat
