"""What a parked line waits for. A hurdle that is cleared for some amount is cleared for any smaller one.

Clearing one is necessary for an offer, and not enough: `waking` then looks at the line itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from berth_model.fit import check_rules
from berth_model.ledger import Account
from berth_model.objects import Shape
from berth_model.quantity import PODS
from berth_model.selectors import NodeRules
from berth_model.sharing.limits import check_limits
from berth_model.sharing.prospects import could_outrank
from berth_model.sharing.shares import Shares
from berth_model.state import State
from berth_model.value import fingerprint

Label = tuple[str, str]

_DEVICE_MEMORY = ""  # In place of a resource's name.


class Scene(NamedTuple):
    state: State
    shares: Shares
    now_ms: int
    opened: Sequence[Account]  # The nodes with new room since the last decision.
    reserving: set[str]  # The queues that have a reservation.


@dataclass(frozen=True)
class Hurdle:
    """This one is always cleared."""

    @property
    def label(self) -> Label | None:
        """Only an opened node with this label can clear it."""
        return None

    def is_cleared(self, scene: Scene, amount: int) -> bool:
        return True


@dataclass(frozen=True)
class Clock(Hurdle):
    def is_cleared(self, scene: Scene, amount: int) -> bool:
        return amount <= scene.now_ms


@dataclass(frozen=True)
class Room(Hurdle):
    """A node that meets the rules, with that much of a resource free."""

    resource: str
    rules_key: bytes
    rules: NodeRules | None = field(compare=False)

    @property
    def label(self) -> Label | None:
        return min(self.rules.selector.items(), default=None) if self.rules else None

    def is_cleared(self, scene: Scene, amount: int) -> bool:
        return any(
            amount <= _free(account, self.resource) and not check_rules(self.rules, account.node)
            for account in scene.opened
        )


@dataclass(frozen=True)
class Headroom(Hurdle):
    """That much of a resource within all limits."""

    queue: str
    namespace: str
    resource: str

    def is_cleared(self, scene: Scene, amount: int) -> bool:
        return not check_limits(scene.state.sharing, self.queue, self.namespace, {self.resource: amount})


@dataclass(frozen=True)
class Prospect(Hurdle):
    """A reservation to borrow from, or somebody to outrank for that much of a resource."""

    queue: str
    priority: int
    may_borrow: bool
    resource: str

    def is_cleared(self, scene: Scene, amount: int) -> bool:
        return (self.may_borrow and bool(scene.reserving)) or could_outrank(
            scene.state.sharing, scene.shares, self.queue, self.priority, {self.resource: amount}
        )


@dataclass(frozen=True)
class Vacancy(Hurdle):
    """The end of the one reservation that a queue may have."""

    queue: str

    def is_cleared(self, scene: Scene, amount: int) -> bool:
        return self.queue not in scene.reserving


def room_for(shape: Shape, missed: Account) -> tuple[Room, int]:
    """Of what the shape lacks on a node, that which is hardest to come by there."""
    wanted = {PODS: 0} | shape.resources
    if shape.devices and not shape.devices.count_only:
        wanted[_DEVICE_MEMORY] = max(ask.memory_mib for ask in shape.devices.asks)
    idle = Account(missed.node)
    resource = max(wanted, key=lambda it: (wanted[it] > _free(idle, it), wanted[it] > _free(missed, it)))
    return Room(resource, fingerprint(shape.rules), shape.rules), wanted[resource]


def _free(account: Account, resource: str) -> int:
    if resource != _DEVICE_MEMORY:
        return account.free(resource)
    return max((it.memory_mib - account.use(it.id).memory_mib for it in account.node.devices), default=0)
