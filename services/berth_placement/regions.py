"""Where to clear room for a group with a layout. Room that is cleared in several domains would be no use to it."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from berth_model.fabric.posts import posts_held
from berth_model.fabric.switches import Switches
from berth_model.objects import Allocation, Pod, Seat
from berth_model.sharing.groups import Group
from berth_model.state import State
from berth_placement.arranger import Arranger, Prices
from berth_placement.clearing import Remover
from berth_placement.domains import slots
from berth_placement.gang_search import Failure, by_kind
from berth_placement.seater import Seater

MAX_REGIONS = 16
# A node whose worst victim ranks lower is cheaper, however many victims it has.
_RANK_STEP = 2**24


def confinements(
    seater: Seater, group: Group, pods: Sequence[Pod], remover: Remover
) -> list[Seater] | Failure:
    """Seaters that keep each pod where a layout exists once all that could go has gone. The cheapest first."""
    state, columns, candidates = seater.state, seater.columns, remover.candidates()
    columns.refresh()
    free = slots(columns, by_kind(seater, pods)[0][0].shape, np.ones(len(columns.accounts), np.bool_))
    worst = {node: max(map(remover.rank, allocations)) for node, allocations in candidates.items()}
    steps = {rank: step for step, rank in enumerate(sorted(set(worst.values())), start=1)}
    costs = {node: steps[worst[node]] * _RANK_STEP + len(candidates[node]) for node in candidates}
    arranger, found = Arranger(seater.unlimited(), group, Prices(free, costs)), []
    with state.ledger.trial():
        for allocations in candidates.values():
            for allocation in allocations:
                state.ledger.remove(allocation.pod)
        for nodes in islice(arranger.scopes(pods), MAX_REGIONS):
            with state.ledger.trial():
                if not isinstance(arranger.seat_in(nodes, pods), Failure):
                    found.append(seater.confined(dict(arranger.regions)))
        if not found and isinstance(failure := arranger.seat_all(pods), Failure):
            return failure
    return found or [seater.confined(dict(arranger.regions))]


def in_the_way(state: State, group: Group, seats: Sequence[Seat]) -> Iterator[Allocation]:
    """Pods on other nodes that switch affinity does not allow beside these seats."""
    policy = state.fabric.policy(group)
    if policy.switch_class:
        switches = Switches(state, group, policy, (node for node, _ in posts_held(state, group)))
        for switch in switches.contested([seat.node for seat in seats if state.pods[seat.pod].npu_count]):
            yield from switches.tenancies[switch].spanning
