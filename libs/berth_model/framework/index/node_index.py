"""The ledger as numpy columns, one row for each node, to filter and score thousands of nodes at once.

This is a cache. Whatever it says of a node, `run_filters` has the last word.
"""

from collections import defaultdict
from collections.abc import Callable

from berth_model.api.devices import DeviceRequest
from berth_model.api.objects import Node
from berth_model.api.quantity import MAX_AMOUNT, Resources
from berth_model.dra.supply import NO_SUPPLY
from berth_model.framework.index.arrays import Column, Mask, np, share
from berth_model.framework.index.device_columns import DeviceColumns, could_serve
from berth_model.framework.index.label_columns import LabelColumns
from berth_model.ledger import Account, Ledger

_MAX_NODE_MASKS = 512


class NodeIndex:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._revision: int = 0
        self._rebuild()

    def refresh(self) -> None:
        """Catches up with the ledger. Rows are in order of name, so the first of equals wins every tie."""
        ledger = self.ledger
        if self._revision == ledger.revision and not self._is_void:
            return
        changed, accounts = list(ledger.changed_since(self._revision)), ledger.nodes
        if self._is_void or len(accounts) != len(self.rows) or not all(map(self._can_update, changed)):
            self._rebuild()
        else:
            for name in changed:
                self._fill(self.rows[name], accounts[name])
        self._revision = ledger.revision

    def invalidate(self) -> None:
        self._is_void = True

    def with_free(self, resources: Resources, rows: Mask) -> Mask:
        rows = rows.copy()
        for resource, wanted in resources.items():
            rows &= self._free[resource] >= wanted if resource in self._free else False
        return rows

    def could_serve(self, request: DeviceRequest) -> Mask | bool:
        return could_serve(self.devices.get(request.family), request)

    def fullness(self, resource: str) -> Column:
        """The used share of a resource, in millionths."""
        return self._fullness[resource] if resource in self._fullness else self._zeros()

    def free(self, resource: str) -> Column:
        return self._free[resource] if resource in self._free else self._zeros()

    def used(self, resource: str) -> Column:
        return self._used[resource] if resource in self._used else self._zeros()

    def node_mask(self, key: bytes, of_all: Callable[[], Mask], of_one: Callable[[Node], bool]) -> Mask:
        """A mask that is made at once, and then kept up to date node by node. Do not change it."""
        if key not in self._node_masks:
            if len(self._node_masks) >= _MAX_NODE_MASKS:
                del self._node_masks[next(iter(self._node_masks))]
            self._node_masks[key] = (of_one, of_all())
        return self._node_masks[key][1]

    def _can_update(self, name: str) -> bool:
        """Whether the node's row can be brought up to date in place."""
        account, row = self.ledger.nodes[name], self.rows.get(name)
        if row is None or account is not self.accounts[row]:
            return False
        return account.node is self._nodes[row] or all(
            family in self.devices and count <= len(self.devices[family].memory_mib)
            for family, count in _device_counts([account.node]).items()
        )

    def _rebuild(self) -> None:
        self.accounts = [account for _, account in sorted(self.ledger.nodes.items())]
        self.rows = {account.node.name: row for row, account in enumerate(self.accounts)}
        self._nodes: list[Node | None] = [None] * len(self.accounts)
        self._supplies = [NO_SUPPLY] * len(self.accounts)
        counts = _device_counts([account.node for account in self.accounts])
        self.devices = {family: DeviceColumns(count, len(self.accounts)) for family, count in counts.items()}
        self.all_rows: Mask = np.ones(len(self.accounts), np.bool_)
        self.has_accelerators = np.zeros(len(self.accounts), np.bool_)
        self._free: defaultdict[str, Column] = defaultdict(self._zeros)
        self._used: defaultdict[str, Column] = defaultdict(self._zeros)
        self._fullness: defaultdict[str, Column] = defaultdict(self._zeros)
        self.derived: dict[object, object] = {}  # For scorers. It is emptied when a node changes.
        self.revisions = self._zeros()  # How often each row was filled.
        self.labels = LabelColumns(self.accounts)
        self._node_masks: dict[bytes, tuple[Callable[[Node], bool], Mask]] = {}
        for row, account in enumerate(self.accounts):
            self._fill(row, account)
        self._revision = self.ledger.revision
        self._is_void = False

    def _fill(self, row: int, account: Account) -> None:
        node = account.node
        self.revisions[row] += 1
        self.labels.touch(row, node is not self._nodes[row])
        if node is not self._nodes[row] or account.supply is not self._supplies[row]:
            self._nodes[row], self._supplies[row] = node, account.supply
            self.derived.clear()
            self.has_accelerators[row] = node.has_accelerators or account.supply.has_accelerators
            for column in (*self._free.values(), *self._used.values(), *self._fullness.values()):
                column[row] = 0
            for of_one, mask in self._node_masks.values():
                mask[row] = of_one(node)
        for resource, allocatable in account.allocatable.items():
            used = min(account.used.get(resource, 0), MAX_AMOUNT)
            self._used[resource][row] = used
            self._free[resource][row] = allocatable - used
            self._fullness[resource][row] = share(used, allocatable)
        for family, devices in self.devices.items():
            devices.fill(row, family, account)

    def _zeros(self) -> Column:
        return np.zeros(len(self.accounts), np.int64)


def _device_counts(nodes: list[Node]) -> dict[str, int]:
    """The most devices of each family on one node."""
    most: dict[str, int] = {}
    for node in nodes:
        families = [device.family for device in node.devices]
        for family in dict.fromkeys(families):
            most[family] = max(most.get(family, 0), families.count(family))
    return most
