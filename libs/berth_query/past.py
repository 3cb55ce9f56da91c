"""The state at a moment of the log."""

from datetime import datetime

from berth_log.database import Database
from berth_log.store import position_at, read_log
from berth_model.batch import fold
from berth_model.family import Families
from berth_model.state import State


async def read_state(database: Database, families: Families, at: datetime | None = None) -> State:
    state = State(families)
    async for batch in read_log(database, await position_at(database, at) if at else None):
        fold(state, batch)
    return state
