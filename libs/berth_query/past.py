"""The state at a moment of the log."""

from datetime import datetime
from typing import TypeVar

import msgspec
from sqlalchemy import text

from berth_log.database import Database
from berth_log.store import position_at, read_log
from berth_model.batch import Folder, fold
from berth_model.objects import Allocation

F = TypeVar("F", bound=Folder)

_ALLOCATIONS_AT = text("""
    SELECT json_build_object(
        'pod', pod_uid, 'namespace', namespace, 'name', pod, 'node', node,
        'resources', resources, 'grants', devices, 'assumed', assumed,
        'state', CASE WHEN bound_at <= :moment THEN 'bound'
                      WHEN state = 'held' OR release_reason = 'hold-ended' THEN 'held' ELSE 'committed' END
    )::text
    FROM allocations WHERE tstzrange(opened_at, released_at) @> CAST(:moment AS timestamptz)
""")


async def read_into(database: Database, folder: F, at: datetime | None = None) -> F:
    async for batch in read_log(database, await position_at(database, at) if at else None):
        fold(folder, batch)
    return folder


async def allocations_at(database: Database, moment: datetime) -> list[Allocation]:
    """From an index, however long the log is."""
    rows = await database.run(_ALLOCATIONS_AT, moment=moment)
    return [msgspec.json.decode(row, type=Allocation) for (row,) in rows]
