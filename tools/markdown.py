"""The little Markdown that the references need."""

import re
from collections.abc import Iterable, Sequence

GENERATED = "<!-- Written from the code by `make docs`. Do not edit. -->"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def without_links(text: str) -> str:
    return re.sub(r"\[([^][]+)\]\([^)]+\)", r"\1", text)
