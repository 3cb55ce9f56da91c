"""Real servers for any test. Imports sit inside the fixtures, so that pure tests start fast."""

import asyncio
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

# Long files that start their own servers.
FIRST = ("chaos/", "docs/test_tutorial", "e2e/test_install", "e2e/test_lifecycle", "deploy/")


def pytest_collection_modifyitems(items):
    """Workers take files in this order, so they end together. The shared sandbox comes last, and never idles."""

    def turn(item):
        file = item.nodeid.removeprefix("tests/")
        return 0 if file.startswith(FIRST) else 2 if file.startswith("e2e/") else 1

    items.sort(key=turn)


@pytest.fixture(autouse=True)
def failures():
    """Berth survives an exception in a decision or a reader, and a test must not. One that plants any clears this."""
    from berth_model.failures import logged

    logged.clear()
    yield logged
    assert not logged, "an exception was caught and its subject set aside; the captured log has the traceback"


@pytest.fixture(scope="session")
def run_aside():
    """Runs a coroutine to its end on one lasting thread, whatever event loop the test has.

    A server ends with the thread that started it, and pytest-asyncio owns the main thread's loop.
    """
    with ThreadPoolExecutor(max_workers=1) as thread:
        yield lambda coroutine: thread.submit(asyncio.run, coroutine).result()


@pytest.fixture(scope="session")
def postgres(run_aside, tmp_path_factory):
    """Shared: a test that stops a server starts its own."""
    from berth_servers.postgres import Postgres
    from berth_servers.programs import fetch_postgres

    folder = tmp_path_factory.mktemp("postgres")
    server = Postgres(run_aside(fetch_postgres()), folder, logs=folder)
    run_aside(server.start())
    yield server
    run_aside(server.stop())


@pytest.fixture
def database_url(run_aside, postgres):
    """A new, empty database."""
    with new_database(run_aside, postgres) as url:
        yield url


@contextmanager
def new_database(run_aside, postgres):
    import asyncpg

    async def execute(statement):
        connection = await asyncpg.connect(postgres.url)
        try:
            await connection.execute(statement)
        finally:
            await connection.close()

    name = f"test_{secrets.token_hex(8)}"
    run_aside(execute(f"CREATE DATABASE {name}"))
    yield postgres.url_of(name)
    run_aside(execute(f"DROP DATABASE {name} WITH (FORCE)"))


@pytest.fixture
def nats_server(run_aside, tmp_path_factory):
    """The test's own, to stop, kill and start as it likes."""
    from berth_servers.nats import Nats
    from berth_servers.programs import fetch_nats

    folder = tmp_path_factory.mktemp("nats")
    server = Nats(run_aside(fetch_nats()), folder, logs=folder)
    run_aside(server.start())
    yield server
    run_aside(server.kill())


@pytest.fixture
def nats_url(nats_server):
    return nats_server.url


@pytest.fixture(scope="session")
def control_plane(run_aside, tmp_path_factory):
    from berth_servers.control_plane import ControlPlane
    from berth_servers.programs import fetch_kubernetes

    folder = tmp_path_factory.mktemp("kubernetes")
    servers = ControlPlane(run_aside(fetch_kubernetes()), folder, logs=folder)
    run_aside(servers.start())
    yield servers
    run_aside(servers.stop())


@pytest.fixture(scope="session")
def kubeconfig(control_plane):
    """A shared control plane with a controller manager, no Berth and no nodes."""
    return control_plane.kubeconfig
