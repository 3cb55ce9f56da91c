"""What the tests of the API and of the page share. Both show the day in `tests/cli/conftest.py`."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

from msgspec.structs import replace
from sqlalchemy import text

from berth_log.leases import Lease
from berth_log.postgres.database import open_database
from berth_log.store.batches import Append
from berth_model.api.batch import Batch

TOKEN = "0123456789abcdef-test"
BEFORE_EVICTION, LATE_WAITS = "2026-03-01T00:30:00Z", "2026-03-01T02:30:00Z"


def begin_hours_ago(world, hours):
    """For a new world, whose log has to end near the database's present."""
    world.now_ms = int(time.time() - hours * 3600) * 1000
    world.log[:] = [Batch(replace(header, now_ms=world.now_ms), events) for header, events in world.log]


@contextmanager
def console_process(database_url, *flags):
    """Yields the page's URL."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("BERTH_")}
    command = [sys.executable, "-m", "berth_cli", "console", "--listen=0", f"--database-url={database_url}"]
    with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()
    assert process.returncode == 0


async def observe(database_url, *events):
    """As the watcher that wrote the log."""
    async with open_database(database_url) as database:
        [term] = await database.run(
            text("SELECT service, epoch, holder::text FROM leaders WHERE service = 'watcher'")
        )
        await Append(Lease(*term), None, events, 0, 0).run(database)


async def set_reachable(postgres, database_url, is_reachable):
    name = urlsplit(database_url).path[1:]
    async with open_database(postgres.url) as database:
        await database.run(text(f"ALTER DATABASE {name} ALLOW_CONNECTIONS {is_reachable}"))
        ending = text("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = :name")
        if not is_reachable:
            await database.run(ending, name=name)
