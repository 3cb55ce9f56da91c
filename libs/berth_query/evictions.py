"""Who evicted whom."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from sqlalchemy import text

from berth_log.database import Database

_LATEST = text("""
    SELECT ordered_at, namespace || '/' || pod, claimant, rule, why, coalesce(evicted_at <= until.moment, false)
    FROM audit.evictions, (SELECT recorded_at AS moment FROM events WHERE position = :until) AS until
    WHERE position <= :until AND (
        cardinality(CAST(:names AS text[])) = 0 OR claimant = ANY (:names)
        OR pod_uid IN (
            SELECT uid FROM pods WHERE namespace || '/' || name = ANY (:names)
                                    OR namespace || '/' || group_name = ANY (:names)
        )
        OR EXISTS (SELECT FROM allocations WHERE pod_uid = evictions.pod_uid AND node = ANY (:names))
    )
    ORDER BY position DESC LIMIT :limit
""")


class EvictionRow(Struct):
    time: datetime
    victim: str
    claimant: str
    rule: str
    why: str
    carried_out: bool


async def read_evictions(
    database: Database, until: int, limit: int, names: Sequence[str] = ()
) -> list[EvictionRow]:
    """The latest first. With names, only those by or of these pods and groups, or from these nodes."""
    return [EvictionRow(*row) for row in await database.run(_LATEST, until=until, limit=limit, names=names)]
