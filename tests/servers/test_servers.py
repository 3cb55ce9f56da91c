import asyncio
import json
import socket
import ssl
from pathlib import Path

import aiohttp
import asyncpg
import nats
import pytest

from berth_kube.client import connect
from berth_servers.control_plane import ControlPlane
from berth_servers.nats import Nats
from berth_servers.postgres import Postgres
from berth_servers.process import ProcessFailed
from berth_servers.programs import fetch_kubernetes, fetch_nats, fetch_postgres
from tests.servers.support import eventually, listening_hosts, processes_using

LOOPBACK = "0100007F"


async def query(url, statement):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(statement)
    finally:
        await connection.close()


def test_servers_listen_on_loopback_or_not_at_all(postgres, nats_server, control_plane):
    servers = [postgres, nats_server, *control_plane.in_start_order]
    assert {server.name: listening_hosts(server) for server in servers} == {
        "postgres": [LOOPBACK],
        "nats": [LOOPBACK],
        "etcd": [],
        "kube-apiserver": [LOOPBACK],
        "kube-controller-manager": [],
    }


def test_no_secret_is_on_a_command_line(postgres, nats_server, control_plane):
    for server in (postgres, nats_server, control_plane.api_server):
        assert server.access.secret not in Path(f"/proc/{server.pid}/cmdline").read_text()


async def test_postgres_needs_its_password(postgres):
    with pytest.raises(asyncpg.InvalidPasswordError):
        await query(postgres.url.replace(postgres.access.secret, "wrong"), "SELECT 1")


async def test_nats_needs_its_password(nats_server):
    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        await nats.connect(nats_server.url.replace(nats_server.access.secret, "wrong"), allow_reconnect=False)


async def test_the_api_server_needs_its_token(control_plane):
    api_server = control_plane.api_server
    trust = ssl.create_default_context(cafile=api_server.folder / "certificates" / "apiserver.crt")
    async with (
        aiohttp.ClientSession() as session,
        session.get(f"{api_server.url}/api", ssl=trust) as response,
    ):
        assert response.status == 401


async def test_postgres_keeps_its_data_and_address_through_a_kill(tmp_path):
    server = Postgres(await fetch_postgres(), tmp_path / "a folder with spaces", logs=tmp_path)
    await server.start()
    try:
        url = server.url
        assert await query(url, "SHOW fsync") == "on"
        await query(url, "CREATE TABLE kept AS SELECT 42")
        await server.kill()
        await server.start()
        assert await query(url, "TABLE kept") == 42
    finally:
        await server.stop()
    assert processes_using(tmp_path) == {}


async def test_a_cancelled_first_start_of_postgres_leaves_nothing_in_the_way(tmp_path):
    server = Postgres(await fetch_postgres(), tmp_path, logs=tmp_path)
    starting = asyncio.create_task(server.start())
    await asyncio.to_thread(eventually, lambda: processes_using(tmp_path))
    starting.cancel()
    await asyncio.wait([starting])
    eventually(lambda: not processes_using(tmp_path))
    await server.start()
    try:
        assert await query(server.url, "SELECT current_database()") == "berth"
    finally:
        await server.stop()


async def test_a_later_run_of_nats_has_the_same_address_and_streams(nats_server):
    async with await nats.connect(nats_server.url) as client:
        await client.jetstream().add_stream(name="kept", subjects=["kept"])
    await nats_server.stop()
    later = Nats(await fetch_nats(), nats_server.folder, logs=nats_server.folder)
    await later.start()
    try:
        async with await nats.connect(nats_server.url) as client:
            assert await client.jetstream().find_stream_name_by_subject("kept") == "kept"
    finally:
        await later.stop()


@pytest.mark.parametrize(("kind", "fetch"), [(Nats, fetch_nats), (Postgres, fetch_postgres)])
async def test_a_port_that_was_taken_before_the_first_start_is_replaced(tmp_path, kind, fetch):
    server = kind(await fetch(), tmp_path, logs=tmp_path)
    wanted = server.access.port
    with socket.create_server(("127.0.0.1", wanted)):
        await server.start()
        await server.stop()
    assert server.access.port != wanted


async def test_a_restart_never_moves_away_from_its_clients(nats_server):
    await nats_server.kill()
    with (
        socket.create_server(("127.0.0.1", nats_server.access.port)),
        pytest.raises(ProcessFailed, match=r"nats failed: .*address already in use"),
    ):
        await nats_server.start()


async def test_controllers_work_again_after_the_api_server_and_etcd_were_killed(tmp_path):
    servers = ControlPlane(await fetch_kubernetes(), tmp_path, logs=tmp_path)
    spec = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}
    job = {"metadata": {"name": "pair"}, "spec": {"parallelism": 2, "template": {"spec": spec}}}
    await servers.start()
    try:
        async with connect(servers.kubeconfig) as api:
            await servers.api_server.kill()
            await servers.etcd.kill()
            await servers.etcd.start()
            await servers.api_server.start()
            await api.post("/apis/batch/v1/namespaces/default/jobs", job)
            async with asyncio.timeout(60):
                while len(pods := json.loads(await api.get("/api/v1/pods"))["items"]) < 2:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
        assert [pod["metadata"]["ownerReferences"][0]["name"] for pod in pods] == ["pair", "pair"]
    finally:
        await servers.stop()
    assert processes_using(tmp_path) == {}
