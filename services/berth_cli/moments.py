"""Times as people type them."""

import re
from datetime import UTC, datetime, timedelta

from berth_model.errors import BadInput
from berth_model.text import quoted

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


def format_moment(moment: datetime, precision: str = "seconds") -> str:
    """In local time, and in a form that `parse_moment` reads."""
    return moment.astimezone().isoformat(timespec=precision)
