"""What each queue is entitled to. Use beyond that is borrowed, and can be taken back."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from berth_model.quantity import CPU, MEMORY, Resources, add_to, is_accelerator
from berth_model.sharing.book import Sharing
from berth_model.sharing.facts import ROOT
from berth_model.sharing.limits import available
from berth_model.sharing.usage import counts_devices

BILLION = 10**9

_HOST = (CPU, MEMORY, "ephemeral-storage")


class Claimant(NamedTuple):
    weight: int
    floor: int
    most: int


def water_fill(amount: int, claimants: Mapping[str, Claimant]) -> dict[str, int]:
    """Splits by weight. Nobody gets less than their floor, and nobody more than they can use."""

    def portions(level: int) -> dict[str, int]:
        return {
            name: max(it.floor, min(it.most, level * it.weight // BILLION)) for name, it in claimants.items()
        }

    # The highest level that the amount pays for.
    low, high = 0, (amount + 1) * BILLION
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if sum(portions(middle).values()) <= amount else (low, middle)
    return portions(low)


def dominant_share(used: Resources, total: Resources) -> int:
    """DRF's measure, in billionths."""
    counted = (name for name in used if name in _HOST or counts_devices(name))
    return max((BILLION * used[name] // total[name] for name in counted if total.get(name)), default=0)


class Shares:
    """A snapshot for one decision: later trials do not move it."""

    def __init__(self, sharing: Sharing) -> None:
        self._tree = sharing.tree
        self._demand: dict[str, Resources] = {}
        for amounts in (sharing.usage.of_queue, sharing.wanted):
            for queue, amount in amounts.items():
                for name in self._tree.paths.get(queue, ()) if amount else ():
                    add_to(self._demand.setdefault(name, {}), amount)
        self._available = {resource: available(sharing, resource) for resource in sharing.capacity.total}
        self._used = {
            queue: {name: amount for name, amount in used.items() if name in _HOST or is_accelerator(name)}
            for queue, used in sharing.usage.of_queue.items()
            if used and queue in self._tree.paths
        }
        self._borrowers: list[str] | None = None
        self._splits: dict[tuple[str, str, bool], dict[str, int]] = {}

    def has_borrower(self, besides: str) -> bool:
        """Whether another queue uses more of anything than it is entitled to."""
        if self._borrowers is None:
            self._borrowers = [
                queue
                for queue, used in self._used.items()
                if len(self._demand) > len(self._tree.paths[queue]) and not self.is_within(queue, used, used)
            ]
        return any(queue != besides for queue in self._borrowers)

    def entitlement(self, queue: str, resource: str) -> int:
        """Its `deserved`; else its part by weight of what the siblings' `deserved` leave, up to its demand."""
        return self._portion(queue, resource, True)

    def measure(self, queue: str, usage: Resources) -> list[str]:
        """The resources by which work is judged: its accelerators, or without any, CPU, memory and storage."""
        listed = self._tree.queues[queue].deserved
        devices = [
            name for name in usage if counts_devices(name) or (name in listed and is_accelerator(name))
        ]
        host = [name for name in _HOST if usage.get(name)]
        return devices or [name for name in host if name in listed] or host

    def is_within(self, queue: str, used: Resources, resources: Iterable[str]) -> bool:
        return all(used.get(name, 0) <= self.entitlement(queue, name) for name in resources)

    def share(self, queue: str, used: Resources) -> int:
        """Its dominant share of what is due to it, in billionths. Siblings are served lowest first."""
        listed = self._tree.queues[queue].deserved
        counted = (name for name in used if counts_devices(name) or name in (listed or _HOST))
        return max(
            (BILLION * used[name] // max(1, self._portion(queue, name, False)) for name in counted), default=0
        )

    def _portion(self, queue: str, resource: str, up_to_demand: bool) -> int:
        if queue == ROOT:
            whole = self._available.get(resource, 0)
            return min(whole, self._tree.queues[ROOT].capability.get(resource, whole))
        key = (self._tree.paths[queue][1], resource, up_to_demand)
        if key not in self._splits:
            self._splits[key] = self._split(*key)
        return self._splits[key][queue]

    def _split(self, parent: str, resource: str, up_to_demand: bool) -> dict[str, int]:
        amount, claimants = self._portion(parent, resource, up_to_demand), {}
        for name in self._tree.children[parent]:
            queue, floor = self._tree.queues[name], self._floor(name, resource)
            demand = self._demand.get(name, {}).get(resource, 0)
            most = 0 if resource in queue.deserved or not demand else demand if up_to_demand else amount
            claimants[name] = Claimant(queue.weight, floor, min(most, queue.capability.get(resource, most)))
        if sum(max(it.floor, it.most) for it in claimants.values()) <= amount:
            return {name: max(it.floor, it.most) for name, it in claimants.items()}
        return water_fill(amount, claimants)

    def _floor(self, name: str, resource: str) -> int:
        queue = self._tree.queues[name]
        promised = queue.deserved.get(resource)
        if promised is None:
            promised = sum(self._floor(child, resource) for child in self._tree.children[name])
        promised = max(promised, self._tree.guarantees[name].get(resource, 0))
        return min(promised, queue.capability.get(resource, promised))
