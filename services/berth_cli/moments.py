"""Times as people type them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from berth_model.errors import BadInput
from berth_model.text import quoted

Since = Annotated[str | None, typer.Option(help="From this time: 2026-03-01T08:15:00Z, or 7d for ago.")]
Until = Annotated[str | None, typer.Option(help="Up to this time.")]

_AGO = re.compile(r"-?(\d{1,5})([smhd])(?: ago)?")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def parse_moment(text: str) -> datetime:
    """A time with no zone is local."""
    if match := _AGO.fullmatch(text.strip()):
        return datetime.now(UTC) - timedelta(**{_UNITS[match[2]]: int(match[1])})
    try:
        return datetime.fromisoformat(text.strip()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise BadInput(
            f"{quoted(text)} is not a time; write 2026-03-01T08:15:00Z, or 10m for ten minutes ago"
        ) from None


def parse_period(since: str | None, until: str | None) -> tuple[datetime | None, datetime | None]:
    start, end = (None if text is None else parse_moment(text) for text in (since, until))
    if start and end and start > end:
        raise BadInput(f"--since {format_moment(start)} is after --until {format_moment(end)}")
    return start, end


def format_moment(moment: datetime, precision: str = "seconds") -> str:
    """In local time, and in a form that `parse_moment` reads."""
    return moment.astimezone().isoformat(timespec=precision)
