"""Output for people and for scripts. Text from the cluster is never taken for markup."""

import csv
import re
import sys
from collections.abc import Iterable, Sequence

import msgspec

from berth_model.text import printable

# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"[\s=+@'.\d-]|(true|false)\Z|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ ]?\d+\Z",
    re.IGNORECASE,
)


def print_json(value: object) -> None:
    sys.stdout.write(msgspec.json.format(msgspec.json.encode(value), indent=2).decode() + "\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As kubectl does it: one line for each row and nothing cut, so that grep and awk work."""
    lines = [list(header), *([printable(str(cell), 10_000) or "-" for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    for line in lines:
        print("   ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would not take as text gets an apostrophe in front."""

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return f"{value:f}" if isinstance(value, float) else value
        return "'" * bool(_NOT_TEXT.match(value)) + printable(value)

    csv.writer(sys.stdout, lineterminator="\n").writerows([header, *(map(cell, row) for row in rows)])
