"""Each of these packages costs a service 5 to 15 MiB."""

import asyncio
import subprocess
import sys

from berth_log.postgres.schema import migrate

HEAVY = {
    "alembic",
    "cel_expr_python",
    "cryptography",
    "kubernetes",
    "numpy",
    "rattler",
    "rich",
    "sqlalchemy.orm",
}
SCRIPT = """
import asyncio, sys
import berth_cli.main
from berth_cli.serve.services import _check_urls, default_registry
from berth_binder.service import Binder
from berth_inventory.service import Inventory
from berth_placement.service import Placement
from berth_queue_manager.service import QueueManager
from berth_watcher.service import Watcher

asyncio.run(_check_urls(*sys.argv[1:]))
registry = default_registry()
Watcher(registry, None, None), Binder(registry, None)
Inventory(registry).decide(0), QueueManager(registry).decide(0)
print(*sys.modules)
Placement(registry)
print(*sys.modules)
"""


async def test_services_load_no_heavy_package_but_numpy_for_placement(database_url, nats_url):
    await migrate(database_url)
    command = [sys.executable, "-c", SCRIPT, database_url, nats_url]
    result = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    loaded = [HEAVY & set(line.split()) for line in result.stdout.splitlines()]
    assert loaded == [set(), {"numpy"}], result.stderr
