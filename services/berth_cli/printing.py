"""Output for people and for scripts. Text from the cluster is never taken for markup."""

import sys
from collections.abc import Iterable, Sequence

import msgspec

from berth_model.text import printable


def print_json(value: object) -> None:
    sys.stdout.write(msgspec.json.format(msgspec.json.encode(value), indent=2).decode() + "\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As kubectl does it: one line for each row and nothing cut, so that grep and awk work."""
    lines = [list(header), *([printable(str(cell), 10_000) or "-" for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    for line in lines:
        print("   ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
