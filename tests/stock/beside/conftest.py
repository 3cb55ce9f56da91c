"""Each file here has a sandbox of its own, in which Berth schedules, and starts the programs that it is about."""

import pytest

from berth_kube.client import connect
from berth_log.postgres.database import open_database
from tests.e2e.harness import running_sandbox
from tests.stock.beside.examples import NAMES, ExampleSite


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with running_sandbox(tmp_path_factory.mktemp("sandbox"), NAMES) as sandbox:
        yield sandbox


@pytest.fixture
async def site(sandbox, stock):
    """No nodes. Afterwards nothing may have crashed, and replay must verify."""
    endpoints = sandbox.endpoints
    async with connect(endpoints.kubeconfig) as api, open_database(endpoints.database_url) as database:
        site = ExampleSite("berth", sandbox, api, database)
        await site.open()
        yield site
        await site.close()
    stock.check()
