"""Queries reach their partial and expression indexes, also with a cached plan, which knows no parameter's value."""

from sqlalchemy import text

from berth_log.postgres.database import open_database
from berth_log.postgres.schema import migrate
from berth_log.store import retention
from berth_query import point_in_time
from berth_query.log import evictions, history, node_removals, stalls, stored_events, usage
from berth_runtime.status import health

INDEXES = {
    evictions._LATEST: {"eviction_events", "events_by_object"},
    health._PAUSE: {"pause_events"},
    health._SYNCED: {"sync_events"},
    history._ALLOCATIONS: {"allocations_by_node"},
    history._EVENTS: {"events_by_object"},
    history._NODES_WITH_DEVICE: {"events_by_object"},
    history._PODS_NAMED: {"pods_by_name", "pods_pkey"},
    node_removals._LAST: {"stall_events"},
    node_removals._LATEST: {"stall_events", "allocations_by_node"},
    point_in_time._ALLOCATIONS_AT: {"allocations_by_time"},
    point_in_time._EVENTS_OF_POD: {"events_by_object", "pods_by_name"},
    retention._MOVE: {"pause_events"},
    stalls._STALLS: {"stall_events", "events_by_object"},
    stored_events._AFTER: {"events_pkey"},
    usage._USAGE: {"allocations_by_time"},
}

FILL = """
    INSERT INTO events SELECT n, now(), 'pod.observed', '{}', 'pod-' || n / 4 FROM generate_series(1, 40000) AS n;
    INSERT INTO pods SELECT n, n % 50, n, n, n, now() FROM generate_series(1, 10000) AS n;
    INSERT INTO allocations
    SELECT n, n, '', n, '', '', n % 1000, 'released', '{}', '[]', false, time, time, time + '1 s'
    FROM generate_series(1, 10000) AS n, to_timestamp(n) AS time;
    ANALYZE;
    SET plan_cache_mode = force_generic_plan
"""


async def test_queries_use_their_indexes(database_url):
    await migrate(database_url)
    async with open_database(database_url) as database, database.engine.connect() as connection:
        for step in FILL.split(";"):
            await connection.execute(text(step))
        driver = (await connection.get_raw_connection()).driver_connection
        for statement, indexes in INDEXES.items():
            nulls = ", ".join("NULL" for _ in statement.parameters)
            await driver.execute(f"PREPARE query AS {statement.sql}")
            plan = await driver.fetch("EXPLAIN EXECUTE query" + (f"({nulls})" if nulls else ""))
            await driver.execute("DEALLOCATE query")
            lines = "\n".join(line for (line,) in plan)
            assert indexes <= set(lines.split()), f"{statement.sql}\n{lines}"
