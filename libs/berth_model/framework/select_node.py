"""The best seats for one pod: prefilter all nodes at once, score the rest, then filter them one by one."""

from collections.abc import Iterator

from msgspec.structs import replace

from berth_model.api.devices import Device, DeviceFilter
from berth_model.api.objects import Pod, Seat
from berth_model.framework.filtering import PLAN, prefilter, run_filters
from berth_model.framework.index.arrays import Column, Mask, np
from berth_model.framework.index.node_index import NodeIndex
from berth_model.framework.scorer import NodePolicy, Scorer, Scoring
from berth_model.ledger import Account
from berth_model.state import State


def node_policy_of(state: State, pod: Pod) -> NodePolicy:
    return state.registry.policies[pod.shape.node_policy or state.config.node_scheduler_policy]


def scoring_for(
    state: State, index: NodeIndex, pod: Pod, within: Mask | None = None, layout_order: Column | None = None
) -> Scoring:
    candidates = prefilter(state, index, pod, within)
    return Scoring(state, index, pod, candidates, node_policy_of(state, pod), layout_order)


def best_seats(scoring: Scoring) -> Iterator[Seat]:
    """One on each node where the pod fits, best first. The order holds while the ledger does."""
    state, pod = scoring.state, scoring.pod
    for row in _ranked(scoring):
        account, device = scoring.index.accounts[row], scoring.policy.device_for(scoring, row)
        seat = _on_device(scoring, account, device) if device else None
        if isinstance(found := seat or run_filters(PLAN, state, pod, account), Seat):
            yield found


def why_behind(scoring: Scoring, winner: int, loser: int) -> str:
    for scorer in scoring.state.registry.scorers:
        if any(key[winner] != key[loser] for key in scorer.keys(scoring)):
            return scorer.explain(scoring, winner, loser)
    return scoring.policy.explain(scoring, winner, loser)


def _ranked(scoring: Scoring) -> Iterator[int]:
    """The best usually fits, so the rest are sorted only on demand. Of equals the first by name wins."""
    rows = scoring.candidates.nonzero()[0]
    if not len(rows):
        return
    scorers: tuple[Scorer, ...] = (*scoring.state.registry.scorers, scoring.policy)
    keys = [key for scorer in scorers for key in scorer.keys(scoring)]
    best = rows
    for key in keys[:-1]:
        values = key[best]
        best = best[values == values[values.argmax()]]
    yield int(best[keys[-1][best].argmax() if keys else 0])
    yield from rows[np.lexsort([rows, *(-key[rows] for key in reversed(keys))])][1:].tolist()


def _on_device(scoring: Scoring, account: Account, device: Device) -> Seat | None:
    """None leaves the device to the usual choice: the pod's own card policy and its NUMA node come first."""
    pod, request = scoring.pod, scoring.pod.shape.devices
    if request is None or request.policy:
        return None
    only = DeviceFilter(scoring.policy.name, "id", (device.id,))
    shape = replace(pod.shape, devices=replace(request, filters=(*request.filters, only)))
    seat = run_filters(PLAN, scoring.state, replace(pod, shape=shape), account)
    return seat if isinstance(seat, Seat) and not seat.numa else None
