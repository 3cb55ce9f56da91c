"""Columns that are computed when a rule first asks for them, and then only for rows that have changed."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from berth_model.api.objects import Node
from berth_model.api.selectors import DRAIN_TAINTS
from berth_model.framework.index.arrays import Column, Mask, np
from berth_model.ledger import Account

_MAX_COLUMNS = 256
_MAX_ROW_SETS = 16_384


class _Lazy(NamedTuple):
    values: Column
    stale: Mask


class LabelColumns:
    def __init__(self, accounts: list[Account]) -> None:
        self._accounts = accounts
        self._rows = {account.node.name: row for row, account in enumerate(accounts)}
        self.names = frozenset(self._rows)
        self._row_sets: dict[frozenset[str], Column] = {}
        self._of_nodes: dict[object, _Lazy] = {}
        self._of_accounts: dict[object, _Lazy] = {}
        self._numbers: dict[str, dict[str, int]] = {}  # By label key, a number from 1 for each value.
        self._keys: set[str] = set()  # Every label key that a node has or had.
        self._conditions: dict[object, int] = {}
        self.softly_tainted: set[int] = set()  # The rows of nodes with a PreferNoSchedule taint.
        self.draining: set[int] = set()  # Of those that are cordoned, or that an autoscaler is removing.

    def touch(self, row: int, node_changed: bool) -> None:
        for column in self._of_accounts.values():
            column.stale[row] = True
        if not node_changed:
            return
        for column in self._of_nodes.values():
            column.stale[row] = True
        node = self._accounts[row].node
        self._keys.update(node.labels)
        if node.cordoned or any(taint.key in DRAIN_TAINTS for taint in node.taints):
            self.draining.add(row)
        else:
            self.draining.discard(row)
        if any(taint.effect == "PreferNoSchedule" for taint in node.taints):
            self.softly_tainted.add(row)
        else:
            self.softly_tainted.discard(row)

    def of_nodes(self, name: object, value: Callable[[Node], int]) -> Column:
        """Equal names must mean equal functions."""
        return self._column(self._of_nodes, name, lambda account: value(account.node), True)

    def of_accounts(self, name: object, value: Callable[[Account], int], rows: Mask) -> Column:
        """For what changes with a node's charges. Only the given rows are up to date."""
        return self._column(self._of_accounts, name, value, rows)

    def lookup(self, key: str, by_value: Mapping[str, int]) -> Column:
        """What the mapping has for each node's value of a label, or 0."""
        column, numbers = self._numbered(key)
        table = np.zeros(len(numbers) + 2, np.int64)  # The last takes the values that no node has.
        table[[numbers.get(value, -1) for value in by_value]] = list(by_value.values())
        return table[column]

    def values_of(self, key: str) -> Collection[str]:
        """Those that a node has, and maybe more."""
        return self._numbered(key)[1]

    def by_condition(self, value: Callable[[Node], int]) -> Column:
        """For what depends on nothing but a node's cordon, taints, features and fault. Like nodes are asked once."""

        def number(node: Node) -> int:
            condition = node.cordoned, node.taints, node.features, bool(node.fault)
            return self._conditions.setdefault(condition, len(self._conditions))

        column = self.of_nodes(("condition",), number)
        samples = np.full(len(self._conditions), -1)
        samples[column] = np.arange(len(column))
        table = [value(self._accounts[row].node) if row >= 0 else 0 for row in samples.tolist()]
        return np.array(table, np.int64)[column]

    def among(self, key: str, values: Collection[str]) -> Mask:
        return self.lookup(key, dict.fromkeys(values, 1)) > 0

    def has(self, key: str) -> Mask:
        return self._numbered(key)[0] > 0

    def rows_of(self, nodes: frozenset[str]) -> Column:
        if nodes not in self._row_sets:
            if len(self._row_sets) >= _MAX_ROW_SETS:
                self._row_sets.clear()
            self._row_sets[nodes] = np.array([self._rows[name] for name in nodes & self.names], np.int64)
        return self._row_sets[nodes]

    def mask_of(self, nodes: frozenset[str]) -> Mask:
        mask = np.zeros(len(self._accounts), np.bool_)
        mask[self.rows_of(nodes)] = True
        return mask

    def _numbered(self, key: str) -> tuple[Column, Mapping[str, int]]:
        if key not in self._keys:
            return np.zeros(len(self._accounts), np.int64), {}
        numbers = self._numbers.setdefault(key, {})

        def number(node: Node) -> int:
            return numbers.setdefault(node.labels[key], len(numbers) + 1) if key in node.labels else 0

        return self.of_nodes(key, number), numbers

    def _column(
        self, columns: dict[object, _Lazy], name: object, value: Callable[[Account], int], rows: Mask | bool
    ) -> Column:
        size = len(self._accounts)
        column = columns.pop(name, None) or _Lazy(np.zeros(size, np.int64), np.ones(size, np.bool_))
        if len(columns) >= _MAX_COLUMNS:
            del columns[next(iter(columns))]
        columns[name] = column
        stale = column.stale if rows is True else column.stale & rows
        if due := stale.nonzero()[0].tolist():
            column.values[due] = [value(self._accounts[row]) for row in due]
            column.stale[due] = False
        return column.values
