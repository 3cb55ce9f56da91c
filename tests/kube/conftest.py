import secrets

import pytest
from aiohttp import web

from berth_kube.client import connect
from tests.kube.mock import MockServer, write_kubeconfig


@pytest.fixture
async def api(kubeconfig):
    async with connect(kubeconfig) as api:
        yield api


@pytest.fixture
async def config_maps(api):
    """The path of the ConfigMaps in a namespace of this test's own."""
    name = f"kube-{secrets.token_hex(4)}"
    await api.post("/api/v1/namespaces", {"metadata": {"name": name}})
    yield f"/api/v1/namespaces/{name}/configmaps"
    await api.delete(f"/api/v1/namespaces/{name}")


@pytest.fixture
async def server():
    mock = MockServer()
    runner = web.ServerRunner(web.Server(mock.handle, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    mock.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield mock
    await runner.cleanup()


@pytest.fixture
async def mock_api(server, tmp_path):
    async with connect(write_kubeconfig(tmp_path, server.url)) as api:
        yield api
