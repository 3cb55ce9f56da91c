import asyncio

import asyncpg
import pytest
from sqlalchemy import text

from berth_log.postgres.database import MAX_CONNECTIONS, open_database
from berth_log.postgres.statement import Statement

BACKEND = text("SELECT pg_backend_pid()")
BLOCKED = text("SELECT pg_advisory_xact_lock_shared(1)")
OTHERS = """
    SELECT count(*), count(*) FILTER (WHERE wait_event = 'advisory') FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
"""


@pytest.fixture
async def locker(database_url):
    """Holds the lock that `BLOCKED` waits for."""
    connection = await asyncpg.connect(database_url)
    await connection.execute("SELECT pg_advisory_lock(1)")
    yield connection
    await connection.close()


async def until_it_sees(locker, connections, blocked):
    async with asyncio.timeout(20):
        while tuple(await locker.fetchrow(OTHERS)) != (connections, blocked):  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_statements_in_turn_share_one_connection(database_url):
    async with open_database(database_url) as database:
        answers = [await database.run(BACKEND) for _ in range(20)]
    assert len({pid for [(pid,)] in answers}) == 1


async def test_slow_statements_get_more_up_to_a_limit_and_give_them_back(database_url, locker, monkeypatch):
    monkeypatch.setattr("berth_log.postgres.database._IDLE_SECONDS", 0.1)
    async with open_database(database_url) as database:
        slow = asyncio.gather(*(database.run(BLOCKED) for _ in range(2 * MAX_CONNECTIONS)))
        await until_it_sees(locker, MAX_CONNECTIONS, blocked=MAX_CONNECTIONS)
        assert await database.call(Statement(text("SELECT 1"))) == (1,)
        await locker.execute("SELECT pg_advisory_unlock(1)")
        await slow
        await until_it_sees(locker, 1, blocked=0)


async def test_a_cancelled_statement_ends_on_the_server(database_url, locker):
    async with open_database(database_url) as database:
        slow = asyncio.create_task(database.run(BLOCKED))
        await until_it_sees(locker, 1, blocked=1)
        slow.cancel()
        await until_it_sees(locker, 1, blocked=0)
        assert await database.run(text("SELECT 1")) == [(1,)]


@pytest.mark.parametrize(("count", "is_kept"), [(100, True), (2000, False)])
async def test_a_large_write_ends_the_server_process_that_grew_for_it(database, count, is_kept):
    statement = Statement(text("SELECT pg_backend_pid() WHERE cardinality(CAST(:bodies AS text[])) >= 0"))
    first = await database.call(statement, bodies=["x" * 1000] * count)
    assert (await database.call(statement, bodies=[]) == first) is is_kept
