"""The state at a moment of the log."""

from datetime import datetime
from typing import TypeVar

from berth_log.database import Database
from berth_log.store import position_at, read_log
from berth_model.batch import Folder, fold

F = TypeVar("F", bound=Folder)


async def read_into(database: Database, folder: F, at: datetime | None = None) -> F:
    async for batch in read_log(database, await position_at(database, at) if at else None):
        fold(folder, batch)
    return folder
