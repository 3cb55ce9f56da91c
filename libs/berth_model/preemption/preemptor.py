"""The pods for which others may be evicted."""

from collections.abc import Collection, Sequence

from berth_model.api.claim_grants import ClaimGrant
from berth_model.api.objects import Allocation, AllocationState, Pod
from berth_model.api.quantity import Resources
from berth_model.queues.elastic import Surplus
from berth_model.queues.shares import Shares
from berth_model.state import State
from berth_model.state.queues.groups import Group


class Preemptor:
    def __init__(
        self,
        state: State,
        shares: Shares,
        offer: str,
        group: Group,
        pods: Sequence[Pod],
        need: Resources,
        now_ms: int,
    ) -> None:
        self.state, self.shares, self.now_ms = state, shares, now_ms
        self.offer, self.group, self.pods, self.need = offer, group, pods, need
        self.queue, self.priority = group.settings.queue, group.priority_of(pods)
        # Without terminating pods, and before any victim is removed. `copy` is faster than dict() after removals.
        self.allocations = state.ledger.allocations.copy()
        self._on_lost_nodes = set(state.queues.charges.lost)
        self.may_move: Collection[str] = ()  # The pods that its plan may find other seats for.
        self._surpluses: dict[str, Surplus] = {}

    def surplus_of(self, group: Group) -> Surplus:
        """Of a victim's group. `surplus_of(group).covers([victim])` says whether the victim is elastic."""
        if group.key not in self._surpluses:
            self._surpluses[group.key] = Surplus(group, self.allocations, self._on_lost_nodes)
        return self._surpluses[group.key]

    def sharers(self, victim: Allocation, claim: ClaimGrant) -> set[str]:
        """The pods for which the victim's queue pays for this claim. A hold keeps no running pod's claim."""
        users = self.state.dra.users.get(f"{victim.namespace}/{claim.claim}", ())
        return {
            it.pod
            for it in filter(None, map(self.allocations.get, users))
            if it.queue == victim.queue
            and (it.state is not AllocationState.HELD or victim.state is AllocationState.HELD)
        }

    def priority_of(self, victim: Allocation) -> int:
        """Its PodGroup's, or without one its own."""
        group = self.state.queues.groups[victim.group]
        pod = victim.stands_for or group.members.get(victim.pod)
        return group.priority_of([pod]) if pod else group.settings.priority
