"""One leader for each service. The lease only says when to take over; the epoch is what fences."""

from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import text

from berth_log.database import Database, Fenced

LEASE = timedelta(seconds=5)

_CLAIM = text("""
    INSERT INTO leaders VALUES (:service, 1, :holder, :process, 0, now() + :lease)
    ON CONFLICT (service) DO UPDATE
    SET epoch = leaders.epoch + 1, holder = excluded.holder, process = excluded.process,
        expires_at = excluded.expires_at
    WHERE leaders.expires_at <= now() OR leaders.holder = excluded.holder
    RETURNING epoch
""")
_RENEW = text("""
    UPDATE leaders SET expires_at = now() + :lease, position = :position
    WHERE service = :service AND epoch = :epoch AND holder = :holder
    RETURNING epoch
""")
_LEADERS = text("SELECT service, epoch, process, position, expires_at > now() FROM leaders")


class Lease(NamedTuple):
    service: str
    epoch: int
    holder: str  # Random. Epochs alone repeat after a restore from backup.


class Leader(NamedTuple):
    service: str
    epoch: int
    process: str
    position: int  # Folded at its last renewal.
    alive: bool


async def claim(database: Database, service: str, holder: str, process: str) -> Lease | None:
    rows = await database.run(_CLAIM, service=service, holder=holder, process=process, lease=LEASE)
    return Lease(service, rows[0].epoch, holder) if rows else None


async def renew(database: Database, lease: Lease, position: int, duration: timedelta = LEASE) -> None:
    if not await database.run(_RENEW, **lease._asdict(), position=position, lease=duration):
        raise Fenced(f"epoch {lease.epoch} of {lease.service} is over")


async def resign(database: Database, lease: Lease, position: int) -> None:
    await renew(database, lease, position, timedelta(0))


async def read_leaders(database: Database) -> dict[str, Leader]:
    return {row.service: Leader(*row) for row in await database.run(_LEADERS)}
