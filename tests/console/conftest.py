from contextlib import asynccontextmanager

import aiohttp
import pytest

from berth_cli.serve.console import new_cache
from berth_console import activity_cache, start_cache
from berth_console.guard import Guard
from berth_console.server import serving
from berth_log.postgres.database import open_database
from tests.cli.conftest import day, installation  # noqa: F401


class Console:
    """It catches up with the log only at `cache.refresh`."""

    def __init__(self, cache, http):
        self.cache, self.http = cache, http

    async def ask(self, path, status=200, **question):
        async with self.http.get(f"api/{path}", params=question) as response:
            assert response.status == status, await response.text()
            return await response.json()


@pytest.fixture
def start_console(installation, monkeypatch):  # noqa: F811
    # On a slow machine too, an answer waits for its forecast or its chart.
    for cache in (start_cache, activity_cache):
        monkeypatch.setattr(cache, "WAIT_SECONDS", 600)

    @asynccontextmanager
    async def start(guard=None, url=installation.url):
        """On loopback, whatever address the guard was told."""
        async with open_database(url, read_only=True) as database:
            cache = new_cache(database, url)
            await cache.refresh()
            async with (
                serving(cache, guard or Guard("127.0.0.1"), "127.0.0.1", 0) as page,
                aiohttp.ClientSession(page) as http,
            ):
                yield Console(cache, http)

    return start


@pytest.fixture
async def console(start_console):
    async with start_console() as console:
        yield console
