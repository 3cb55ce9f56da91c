"""Where the retained log begins and ends."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import text

from berth_log.database import Database
from berth_model.batch import Header

_SPAN = text("""
    SELECT coalesce(
        (SELECT recorded_at FROM checkpoint), (SELECT recorded_at FROM events ORDER BY position LIMIT 1), now()
    ), now()
""")
_HEADER = text("""
    SELECT id::text, coalesce(previous::text, ''), first_position, last_position, writer, epoch,
           seen_position, now_ms, decision_version, format
    FROM batches WHERE last_position = :position
""")


class Span(Struct):
    """By the database's clock, which is the log's."""

    start: datetime
    now: datetime


async def read_span(database: Database) -> Span:
    [row] = await database.run(_SPAN)
    return Span(*row)


async def header_ending_at(database: Database, position: int) -> Header | None:
    return next((Header(*row) for row in await database.run(_HEADER, position=position)), None)
