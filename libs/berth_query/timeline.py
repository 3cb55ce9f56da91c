"""Events as they are stored, for people and for scripts."""

from datetime import datetime

import msgspec
from sqlalchemy import text

from berth_log.database import Database

PAGE = 2000

_AFTER = text("""
    SELECT position, events.recorded_at, batch.writer, type, body::text
    FROM events, LATERAL (
        SELECT writer FROM batches WHERE last_position >= position ORDER BY last_position LIMIT 1
    ) AS batch
    WHERE position > :after AND position <= :until
      AND (cardinality(CAST(:types AS text[])) = 0 OR type = ANY (:types))
    ORDER BY position LIMIT :page
""")


class Entry(msgspec.Struct):
    position: int
    time: datetime
    writer: str
    type: str
    event: msgspec.Raw


async def read_entries(database: Database, after: int, until: int, types: list[str]) -> list[Entry]:
    """At most one page."""
    rows = await database.run(_AFTER, after=after, until=until, types=types, page=PAGE)
    return [
        Entry(position, time, writer, kind, msgspec.Raw(body)) for position, time, writer, kind, body in rows
    ]
