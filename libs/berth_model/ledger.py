"""The one set of accounts: what is charged to each node and each device."""

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field

from msgspec.structs import replace

from berth_model.api.devices import IDLE, Use, charge_of, devices_among
from berth_model.api.objects import Allocation, AllocationState, Node
from berth_model.api.quantity import Resources, add_to
from berth_model.dra.catalog import DeviceCatalog
from berth_model.dra.claim_ledger import ClaimLedger
from berth_model.dra.supply import NO_SUPPLY, Supply

# A pod, its allocation before a change, and the claims that it had departed from.
_Undo = list[tuple[str, Allocation | None, tuple[str, ...]]]


@dataclass(slots=True)
class Account:
    """One node and its charges. Use above capacity is legal: a card can fail under a running pod."""

    node: Node
    used: Resources = field(default_factory=dict)
    device_use: dict[str, Use] = field(default_factory=dict)
    allocations: dict[str, Allocation] = field(default_factory=dict)
    stall: str = ""
    rests_until_ms: int = 0  # If the stall has an end.
    # On devices that the node does not list. Trials leave it alone, or evicting their pods would seem to help.
    has_stray_shares: bool = False
    supply: Supply = NO_SUPPLY  # Of DRA devices.

    @property
    def allocatable(self) -> Resources:
        """With the extended resources that DRA serves, since no device plugin on the node does."""
        own, backed = self.node.allocatable, self.supply.backed
        return own | {name: most for name, most in backed.items() if not own.get(name)} if backed else own

    def free(self, resource: str) -> int:
        total = self.node.allocatable.get(resource) or self.supply.backed.get(resource, 0)
        return total - self.used.get(resource, 0)

    def has_free(self, resources: Resources) -> bool:
        allocatable, backed, used = self.node.allocatable, self.supply.backed, self.used
        for resource, wanted in resources.items():
            if wanted > (allocatable.get(resource) or backed.get(resource, 0)) - used.get(resource, 0):
                return False
        return True

    def use(self, device: str) -> Use:
        return self.device_use.get(device, IDLE)

    def holders(self, device: str) -> list[Allocation]:
        holding = (each for each in self.allocations.values() if device in each.device_names())
        return sorted(holding, key=lambda allocation: allocation.key)

    def holds(self) -> list[Allocation]:
        return [each for each in self.allocations.values() if each.state is AllocationState.HELD]

    def in_use(self) -> "Account":
        """Without the holds, for showing. Their room is free, or its present users are charged for it too."""
        if not (holds := self.holds()):
            return self
        account = Account(
            self.node, dict(self.used), dict(self.device_use), dict(self.allocations), self.stall
        )
        account.supply = self.supply
        for hold in holds:
            account.charge(hold, -1)
        return account

    def among(self, devices: Container[str]) -> "Account":
        """As if the node had only these devices. It shares its tables with this one, so do not charge it."""
        account = copy(self)
        account.node = replace(
            self.node, devices=devices_among(self.node.devices, lambda it: it.id in devices)
        )
        return account

    def review_strays(self) -> None:
        shared = {device for device, use in self.device_use.items() if use.slots}
        self.has_stray_shares = not shared.issubset(device.id for device in self.node.devices)

    def charge(self, allocation: Allocation, sign: int) -> None:
        add_to(self.used, allocation.resources, sign)
        for device, use in charge_of(allocation.grants).items() if allocation.grants else ():
            self.device_use[device] = self.use(device).plus(use, sign)
        if sign > 0:
            self.allocations[allocation.pod] = allocation
        else:
            del self.allocations[allocation.pod]


class Ledger:
    """A trial reorders these dictionaries, so a decision must never depend on their order."""

    def __init__(self) -> None:
        self.nodes: dict[str, Account] = {}
        self.allocations: dict[str, Allocation] = {}
        self.catalog, self.claims = DeviceCatalog(), ClaimLedger()
        self.revision = 0  # Counts the changes to `nodes` and their accounts.
        self._changed_at: dict[str, int] = {}  # By node, the latest last.
        # Accounts that follow the ledger, in trials too. Each is told of every charge (+1) and its end (-1).
        self.observers: list[Callable[[Allocation, int], None]] = []
        # Those of them that keep allocations. Each is told when one changes its state and nothing else.
        self.state_observers: list[Callable[[Allocation], None]] = []
        # Each makes an observer forget all charges, so that it can be told of them anew.
        self.resets: list[Callable[[], None]] = []
        # Pods can be bound to a node that is gone, or that has not been seen yet.
        self.absent: dict[str, Account] = {}
        self._undo: _Undo | None = None
        self._is_half_changed = False  # Outside `_replace`, only if an exception has cut that short.

    def put_node(self, node: Node) -> None:
        account = self.nodes.get(node.name) or self.absent.pop(node.name, None) or Account(node)
        account.node = node
        account.review_strays()
        self.nodes[node.name] = account
        self.touch(node.name)

    def remove_node(self, name: str) -> None:
        if (account := self.nodes.pop(name, None)) and account.allocations:
            account.supply = NO_SUPPLY
            account.stall, account.rests_until_ms = "", 0  # A node that comes back has a new plugin.
            self.absent[name] = account
        self._changed_at.pop(name, None)
        self.revision += 1

    def touch(self, name: str) -> None:
        if name in self.nodes:
            self._changed_at.pop(name, None)
            self._changed_at[name] = self.revision = self.revision + 1

    def changed_since(self, revision: int) -> Iterator[str]:
        """For any number of indexes, each of which catches up when it likes."""
        for name, changed_at in reversed(self._changed_at.items()):
            if changed_at <= revision:
                return
            yield name

    def account(self, node: str) -> Account | None:
        """Also of an absent node, as long as it has charges."""
        return self.nodes.get(node) or self.absent.get(node)

    def put(self, allocation: Allocation) -> None:
        self._replace(allocation.pod, allocation)

    def remove(self, pod: str) -> None:
        """In a trial, as if the pod had ended and its ResourceClaims had been told."""
        if charged := self.allocations.get(pod):
            departs = charged.claims and charged.state is not AllocationState.HELD and self._undo is not None
            self._replace(pod, None, tuple(it.uid for it in charged.claims) if departs else ())

    def release(self, pod: str) -> None:
        """For real, so a ResourceClaim keeps its devices for as long as it shows them."""
        self._replace(pod, None)

    def confirm(self, pod: str) -> None:
        if charged := self.allocations.get(pod):
            self._replace(pod, replace(charged, state=AllocationState.BOUND))

    @contextmanager
    def trial(self) -> Iterator["Trial"]:
        """Changes to allocations within the block are undone at its end, unless it calls `keep`.

        That holds after any exception too, even one from an observer.
        """
        outer, self._undo = self._undo, []
        undo, trial = self._undo, Trial()
        try:
            yield trial
        finally:
            if not trial.kept or self._is_half_changed:
                self._undo = None
                try:
                    for step in () if self._is_half_changed else reversed(undo):
                        self._replace(*step)
                except Exception:
                    self._is_half_changed = True
                    raise
                finally:
                    self._undo = outer
                    if self._is_half_changed:
                        self._recount(undo)
            elif outer is not None:
                outer.extend(undo)
            self._undo = outer

    def _recount(self, undo: _Undo) -> None:
        self.claims.forget_pods()
        for pod, allocation, departed_from in reversed(undo):
            self.claims.set_departed(pod, departed_from)
            self.allocations.pop(pod, None)
            if allocation:
                self.allocations[pod] = allocation
        for account in (*self.nodes.values(), *self.absent.values()):
            account.used, account.device_use, account.allocations = {}, {}, {}
        for reset in self.resets:
            reset()
        for allocation in self.allocations.values():
            self._charge(allocation, +1)
        self.absent = {name: account for name, account in self.absent.items() if account.allocations}
        for name in self.nodes:
            self.touch(name)
        self._is_half_changed = False

    def _replace(self, pod: str, new: Allocation | None, departed_from: tuple[str, ...] = ()) -> None:
        self._is_half_changed = True
        old, departed = self.allocations.pop(pod, None), self.claims.departed
        if self._undo is not None:
            self._undo.append((pod, old, departed.get(pod, ())))
        if departed_from or pod in departed:
            self.claims.set_departed(pod, departed_from)
        if old and new and _differ_in_state_alone(old, new):
            self.allocations[pod] = (self.nodes.get(new.node) or self.absent[new.node]).allocations[pod] = new
            for observer in self.state_observers:
                observer(new)
        else:
            if old:
                self._charge(old, -1)
            if new:
                self.allocations[pod] = new
                self._charge(new, +1)
        self._is_half_changed = False

    def _charge(self, allocation: Allocation, sign: int) -> None:
        name = allocation.node
        account = self.account(name) or self.absent.setdefault(name, Account(Node(name)))
        account.charge(allocation, sign)
        if allocation.claims:
            self.claims.charge(allocation, sign)
        if not account.allocations:
            self.absent.pop(name, None)
        self.touch(name)
        for observer in self.observers:
            observer(allocation, sign)


def _differ_in_state_alone(old: Allocation, new: Allocation) -> bool:
    """Committed and bound room count alike. Held room is summed apart."""
    return AllocationState.HELD not in (old.state, new.state) and replace(old, state=new.state) == new


class Trial:
    kept = False

    def keep(self) -> None:
        """Hands the changes to the enclosing trial."""
        self.kept = True
