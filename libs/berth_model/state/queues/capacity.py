"""What the cluster has for its queues. Shares, guarantees and "never fits" all rest on it.

A node counts with all that new pods can use of it. Where nothing may start, as under a cordon or on an unhealthy
device, what already runs is capacity until it ends.

A cordon, a drain or maintenance is meant, and counts at once. A fault may pass, so the node is first *away*: it counts
as before, until it is back or the inventory appends `capacity.lost`. A node that is then still not ready, or does not
exist, is *lost*. It counts for nothing, and neither do its pods.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from berth_model.api.devices import charge_of
from berth_model.api.objects import Allocation, AllocationState, Node, Pod
from berth_model.api.quantity import Resources, add_to, counts_devices, less
from berth_model.api.selectors import DRAIN_TAINTS, NOT_READY_TAINTS, Taint
from berth_model.api.snapshot import AwayNode, CapacitySnapshot
from berth_model.ledger import Account, Ledger
from berth_model.state.node_pool import OUTSIDE_POOL
from berth_model.state.queues.tolerations import Tolerations
from berth_model.state.queues.usage import in_queue_units, share_of, total_usage

# Any other taint may be one that pods tolerate, even pods that do not exist yet. So it is part of the total.
_FAULT_TAINTS = frozenset(
    f"node.kubernetes.io/{condition}"
    for condition in ("disk-pressure", "memory-pressure", "pid-pressure", "network-unavailable")
).union(NOT_READY_TAINTS)


class Capacity:
    """It changes with events alone, and never in a trial."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.total: Resources = {}
        self.barred: Resources = {}  # Its part that is idle behind taints which no present pod tolerates.
        self._barred_on: dict[str, Resources] = {}
        self._tolerations = Tolerations()
        self.away: dict[str, AwayNode] = {}
        self.deleted: set[str] = set()  # Nodes that were seen, and still have charges.
        self.network: Resources = {}  # The DRA devices that belong to no one node.
        self._counted_network: Resources = {}
        self._supplies: dict[str, Resources] = {}  # Each node's own DRA devices.
        self._ready: set[str] = set()
        self._closed: frozenset[str] = (
            frozenset()
        )  # By a drain or for maintenance, which the node does not show.
        self._counted: dict[str, Resources] = {}  # Each node's part of the total.
        self._impaired: set[str] = set()  # The nodes whose part depends on what runs there.
        self._to_recount: set[str] = set()

    def is_lost(self, node: str) -> bool:
        return node not in self._ready and node not in self.away

    def is_closed(self, node: str) -> bool:
        """Whether the room that a pod leaves there is of no use to others."""
        account = self._ledger.nodes.get(node)
        return account is None or node in self._closed or _is_closed(account.node)

    def close(self, nodes: frozenset[str]) -> None:
        """These and no others."""
        self._to_recount.update(nodes ^ self._closed)
        self._closed = nodes

    @contextmanager
    def without_vacated(self) -> Iterator[None]:
        """In a trial, the total as it will be once the pods that it has taken off closed nodes are gone."""
        former, self.total = self.total, dict(self.total)
        for name in self._impaired:
            if name in self._ready and name not in self.away and self.is_closed(name):
                add_to(self.total, self._counted.get(name, {}), -1)
                add_to(self.total, _running(self._ledger.account(name)))
        try:
            yield
        finally:
            self.total = former

    def running_while_away(self) -> Iterator[Allocation]:
        """The charges on nodes that will be lost unless they come back."""
        for name in self.away.keys() - self._ready:
            if account := self._ledger.account(name):
                yield from account.in_use().allocations.values()

    def room_away(self, name: str) -> Resources:
        """What is counted for a node that is away, and can be used only if it comes back."""
        room = dict(self._counted.get(name, {}))
        add_to(room, self._usable_now(name), -1)
        return room

    def note_node(self, name: str, before: Node | None, after: Node | None, now_ms: int) -> None:
        was_up = name in self._ready or (before is None and name not in self.deleted)
        if after and (OUTSIDE_POOL in after.taints or _is_ready(after)):
            self._ready.add(name)
        else:
            self._ready.discard(name)
        away = self.away.get(name)
        went_down = was_up and name not in self._ready and bool(before or after)
        had = self._supplies.pop(name, {})
        if has := self._ledger.nodes[name].supply.amounts if after else {}:
            self._supplies[name] = has
        has_shrunk = before and after and not _covers(_working(after, has), _working(before, had))
        if after and OUTSIDE_POOL in after.taints:
            self.away.pop(name, None)
        elif went_down or (has_shrunk and not away):
            self.away[name] = AwayNode(name, now_ms, self._counted.get(name, {}))
        elif after and away and name in self._ready and _covers(_working(after, has), away.counted):
            del self.away[name]
        if after:
            self.deleted.discard(name)
        elif before:
            self.deleted.add(name)
        self._tolerations.note_node(name, _own_taints(after))
        self.review(name)

    def note_pod(self, before: Pod | None, after: Pod | None) -> None:
        self._to_recount.update(self._tolerations.note_pod(before, after))

    def end_grace(self, name: str) -> None:
        self.away.pop(name, None)
        self.review(name)

    def restart_grace(self, now_ms: int) -> None:
        self.away = {name: replace(it, since_ms=now_ms) for name, it in self.away.items()}

    def review(self, node: str) -> None:
        self._to_recount.add(node)

    def on_charge(self, allocation: Allocation, sign: int) -> None:
        if allocation.node in self._impaired:
            self._to_recount.add(allocation.node)

    def recount(self) -> bool:
        """Catches up with the event that was just folded. Returns whether the total has changed."""
        if has_changed := self.network != self._counted_network:
            add_to(self.total, self._counted_network, -1)
            add_to(self.total, self.network)
            self._counted_network = self.network
        if self.away and not (self._ledger.nodes or self._ledger.allocations):
            # The whole cluster was torn down, so there is no pod to spare and no node to wait for.
            self._to_recount.update(self.away)
            self.away = {}
        while self._to_recount:
            name = self._to_recount.pop()
            before, after = self._counted.pop(name, {}), self._count(name)
            if after:
                self._counted[name] = after
            self._count_barred(name, after)
            if after != before:
                add_to(self.total, before, -1)
                add_to(self.total, after)
                has_changed = True
        return has_changed

    def snapshot(self) -> CapacitySnapshot:
        return CapacitySnapshot(tuple(self.away.values()), tuple(sorted(self.deleted)))

    def restore(self, snapshot: CapacitySnapshot) -> None:
        """After the nodes and their charges."""
        self.away, self.deleted = {it.node: it for it in snapshot.away}, set(snapshot.deleted)
        self._to_recount.update(self._ledger.nodes, self.away, self.deleted)

    def _count_barred(self, name: str, counted: Resources) -> None:
        add_to(self.barred, self._barred_on.pop(name, {}), -1)
        if self._tolerations.bars_all(name):
            self._impaired.add(name)
            idle = less(counted, _running(self._ledger.account(name)))
            self._barred_on[name] = {resource: amount for resource, amount in idle.items() if amount > 0}
            add_to(self.barred, self._barred_on[name])

    def _count(self, name: str) -> Resources:
        account = self._ledger.account(name)
        if account is None:
            self.deleted.discard(name)
        is_impaired = (
            account and name in self._ledger.nodes and (self.is_closed(name) or _is_impaired(account))
        )
        if name in self.deleted or is_impaired:
            self._impaired.add(name)
        else:
            self._impaired.discard(name)
        if self.is_lost(name):
            return {}
        counted = self._usable_now(name)
        return _larger(counted, self.away[name].counted) if name in self.away else counted

    def _usable_now(self, name: str) -> Resources:
        account = self._ledger.account(name)
        is_open = name in self._ready and not self.is_closed(name)
        return _usable(account) if account and is_open else _running(account)


def _is_ready(node: Node) -> bool:
    return not any(taint.key in NOT_READY_TAINTS for taint in node.taints)


def _own_taints(node: Node | None) -> tuple[Taint, ...]:
    hard = (it for it in node.taints if it.effect != "PreferNoSchedule") if node else ()
    return tuple(it for it in hard if it.key not in _FAULT_TAINTS)


def _has_fault(node: Node) -> bool:
    return bool(node.fault) or any(taint.key in _FAULT_TAINTS for taint in node.taints)


def _is_closed(node: Node) -> bool:
    return node.cordoned or _has_fault(node) or any(taint.key in DRAIN_TAINTS for taint in node.taints)


def _closed_devices(node: Node) -> set[str]:
    return {device.id for device in node.devices if device.cordoned or not device.healthy}


def _is_impaired(account: Account) -> bool:
    if _closed_devices(account.node) or account.has_stray_shares:
        return True
    if any(it.claims for it in account.allocations.values()):
        # Some of its DRA devices may be tainted or gone.
        offered = _offered(account.node, account.supply.amounts, set())
        if any(offered.get(name, 0) < it for name, it in _running(account).items() if counts_devices(name)):
            return True
    # Its plugin may offer fewer devices than are in use.
    return any(
        account.free(name) < 0 and counts_devices(name) and account.in_use().free(name) < 0
        for name in account.used
    )


def _offered(node: Node, supply: Resources, without: set[str]) -> Resources:
    """A sharing plugin advertises slots, so its devices are counted instead."""
    devices: Counter[str] = Counter()
    for device in node.devices:
        devices[device.resource] += device.id not in without
    amounts = {
        name: min(amount, devices[name]) if name in devices and counts_devices(name) else amount
        for name, amount in node.allocatable.items()
    }
    offered = in_queue_units({name: amount for name, amount in amounts.items() if amount})
    # A plugin and a DRA driver on one node offer the same devices.
    return _larger(offered, supply) if supply else offered


def _working(node: Node, supply: Resources) -> Resources:
    """What it would offer with no cordons."""
    return (
        {} if _has_fault(node) else _offered(node, supply, {it.id for it in node.devices if not it.healthy})
    )


def _usable(account: Account) -> Resources:
    node, closed = account.node, _closed_devices(account.node)
    usable = _offered(node, account.supply.amounts, closed)
    if not _is_impaired(account):
        return usable
    for allocation in account.in_use().allocations.values():
        uses = charge_of(allocation.grants)
        for device in node.devices:
            if device.id in closed and device.id in uses and device.resource in allocation.resources:
                add_to(usable, {device.resource: share_of(uses[device.id], device)})
    return _larger(usable, {name: it for name, it in _running(account).items() if counts_devices(name)})


def _running(account: Account | None) -> Resources:
    charges = account.allocations.values() if account else ()
    running = [it for it in charges if it.state is not AllocationState.HELD]
    # A registered device's memory and cores are charged too, but no node offers them.
    offered = {name for it in running for name in it.resources}
    offered.update(
        name for it in running for claim in it.claims if claim.allocation.nodes.node for name in claim.usage
    )
    return {name: amount for name, amount in total_usage(running).items() if name in offered}


def _covers(amounts: Resources, other: Resources) -> bool:
    return all(amounts.get(name, 0) >= amount for name, amount in other.items())


def _larger(one: Resources, other: Resources) -> Resources:
    return {name: max(one.get(name, 0), other.get(name, 0)) for name in one | other}
