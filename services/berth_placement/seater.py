"""Seats single pods in a ledger trial, within their queue's limits."""

from collections.abc import Iterator, Mapping
from copy import copy
from itertools import islice

from msgspec.structs import replace

from berth_model.config import NODE_POLICIES, NodePolicy
from berth_model.fit import fit
from berth_model.objects import Allocation, Pod, Seat
from berth_model.reasons import Limit
from berth_model.sharing.limits import check_limits, has_limits
from berth_model.sharing.plans import charge_for
from berth_model.sharing.usage import usage_of
from berth_model.state import State
from berth_placement.arrays import Column
from berth_placement.columns import Columns
from berth_placement.domains import packing_keys
from berth_placement.seating import seats_for

MAX_ALTERNATIVE_NODES = 16


class Seater:
    def __init__(
        self, state: State, columns: Columns, withheld_nodes: set[str], limited: bool = True
    ) -> None:
        self.state, self.columns, self.withheld_nodes = state, columns, withheld_nodes
        self._limited = limited and has_limits(state.sharing)
        self.regions: Mapping[str, frozenset[str]] = {}  # By pod, the only nodes that it may get.
        self._preference: Column | None = None

    def confined(self, regions: Mapping[str, frozenset[str]], preference: Column | None = None) -> "Seater":
        seater = copy(self)
        seater.regions, seater._preference = regions, preference
        return seater

    def unlimited(self) -> "Seater":
        seater = copy(self)
        seater._limited = False
        return seater

    def on_all_nodes(self) -> "Seater":
        """For evictions, which are pointless if a node that is withheld from this round would do."""
        return Seater(self.state, self.columns, set(), self._limited)

    def best(self, pod: Pod) -> Seat | Limit | None:
        """A limit, if that is all that keeps the pod from a seat. Its charge depends on the device's size."""
        limit = None
        for seat in self.seats(pod):
            exceeded = self._check_limits(seat)
            if exceeded is None:
                return seat
            limit = limit or exceeded
            if not seat.grants and not pod.shape.devices:
                break
        return limit

    def on_node(self, pod: Pod, node: str) -> Seat | Limit | None:
        seat = fit(self.state, pod, self.state.ledger.nodes[node])
        return self.allow(seat) if isinstance(seat, Seat) else None

    def allow(self, seat: Seat) -> Seat | Limit:
        return self._check_limits(seat) or seat

    def alternatives(self, pod: Pod) -> list[Seat]:
        """Different nodes, and different cards on each."""
        variants = [pod, *(self.under_policy(pod, policy) for policy in NODE_POLICIES)]
        seats = [seat for variant in variants for seat in islice(self.seats(variant), MAX_ALTERNATIVE_NODES)]
        distinct = {(seat.node, seat.grants): seat for seat in seats}
        return [seat for seat in distinct.values() if self._check_limits(seat) is None]

    def take(self, seat: Seat) -> None:
        self.state.ledger.put(self.charge(seat))

    def charge(self, seat: Seat) -> Allocation:
        return charge_for(self.state, self.state.pods[seat.pod], seat, 0)

    @staticmethod
    def under_policy(pod: Pod, policy: NodePolicy) -> Pod:
        """Policies are preferences, and give way when a gang would not fit by them."""
        devices = pod.shape.devices
        if devices and devices.policy in ("", *NODE_POLICIES):
            devices = replace(devices, policy=policy)
        return replace(pod, shape=replace(pod.shape, node_policy=policy, devices=devices))

    def seats(self, pod: Pod) -> Iterator[Seat]:
        """One on each node, the best first, whatever the limits."""
        state, columns, within = self.state, self.columns, None
        keys = packing_keys(state, columns, pod)
        if pod.uid in self.regions:
            columns.refresh()
            within = columns.labels.mask_of(self.regions[pod.uid])
            keys = keys if self._preference is None else [self._preference, *keys]
        seats = seats_for(state, columns, pod, within, keys)
        return (seat for seat in seats if seat.node not in self.withheld_nodes)

    def _check_limits(self, seat: Seat) -> Limit | None:
        if not self._limited:
            return None
        allocation = self.charge(seat)
        return check_limits(self.state.sharing, allocation.queue, allocation.namespace, usage_of(allocation))
