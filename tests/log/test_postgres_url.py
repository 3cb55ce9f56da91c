"""URLs as providers hand them out, and what Berth needs of the server and the account."""

import secrets
import socket
import uuid
from urllib.parse import urlsplit

import pytest
from sqlalchemy import text

from berth_log.database import open_database
from berth_log.leases import claim
from berth_log.postgres_url import Host, PostgresUrl
from berth_log.retention import move_checkpoint, trim
from berth_log.schema import migrate
from berth_log.snapshots import write_part
from berth_log.store import Append, read_log
from berth_model.errors import BadInput, Unreachable
from berth_model.events import NodeRemoved
from berth_servers.programs import fetch_postgres
from berth_servers.server import LOOPBACK, free_port
from tests.deploy.test_servers import PostgresWithTls
from tests.e2e.webhook import write_certificate

HOSTS = {
    "u:p@a,b:2/d": [Host("a", None), Host("b", 2)],
    "u:p@[::1]:1,[::2]/d": [Host("::1", 1), Host("::2", None)],
    "/d?host=a,b&port=1,2": [Host("a", 1), Host("b", 2)],
    "/d?host=a,b&port=1": [Host("a", 1), Host("b", 1)],
    "/d?host=/run/postgresql": [Host("/run/postgresql", None)],
    "%2Frun%2FPostgres/d": [Host("/run/Postgres", None)],
    "/d": [Host(None, None)],
}
REFUSED = {
    "channel_binding=require": "`channel_binding`.*sslmode=verify-full",
    "gssencmode=require": "`gssencmode`",
    "require_auth=scram-sha-256": "`require_auth`",
    "sslcrldir=/etc/crl": "`sslcrldir`",
    "sslrootcert=system&sslmode=require": "needs sslmode=verify-full",
    "connect_timeout=soon": "whole number",
    "sslmode=always": "`sslmode` parameter must be one of",
    "sslmdoe=require": "sslmdoe",
}


@pytest.mark.parametrize(("url", "hosts"), HOSTS.items())
def test_the_hosts(url, hosts):
    assert PostgresUrl(f"postgresql://{url}").hosts == hosts


async def test_ordinary_parameters_take_effect(database_url):
    query = "connect_timeout=10&keepalives=1&keepalives_idle=30&channel_binding=prefer&gssencmode=disable"
    url = database_url.replace("@", f"@{LOOPBACK}:{free_port()},")
    async with open_database(f"{url}?{query}&application_name=a%20b&options=-c%20work_mem%3D7MB") as database:
        settings = await database.call(
            "SELECT current_setting('application_name'), current_setting('work_mem')"
        )
        stream = database._direct._transport.get_extra_info("socket")
        assert list(settings) == ["a b", "7MB"]
        assert stream.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert stream.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 30


@pytest.mark.parametrize(("query", "words"), REFUSED.items())
async def test_what_cannot_be_honoured_is_refused(database_url, query, words):
    with pytest.raises(BadInput, match=words):
        await migrate(f"{database_url}?{query}")


async def test_a_server_in_the_wrong_role_is_named_as_such(database_url):
    with pytest.raises(Unreachable, match="no host there is"):
        await migrate(f"{database_url}?target_session_attrs=standby")


def test_a_variable_that_cannot_be_honoured_is_refused(monkeypatch):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    with pytest.raises(BadInput, match="PGCHANNELBINDING"):
        PostgresUrl("postgresql:///d")


async def test_the_systems_authorities(tmp_path, monkeypatch):
    (tmp_path / "stranger.crt").write_bytes(write_certificate(tmp_path))
    write_certificate(tmp_path)
    server = PostgresWithTls(await fetch_postgres(), tmp_path / "postgres", tmp_path)
    await server.start()
    try:
        url = f"{server.url}?sslrootcert=system"
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "tls.crt"))
        await migrate(url)
        with pytest.raises(Unreachable, match="Hostname mismatch"):
            await migrate(url.replace(LOOPBACK, "localhost"))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "stranger.crt"))
        with pytest.raises(Unreachable, match="certificate verify failed"):
            await migrate(url)
    finally:
        await server.stop()


async def test_owning_the_database_is_all_the_rights_it_takes(database_url):
    name, address = f"owner_{secrets.token_hex(4)}", urlsplit(database_url)
    url = f"postgresql://{name}:{name}@{address.hostname}:{address.port}{address.path}"
    async with open_database(database_url) as admin:
        await admin.run(text(f"CREATE ROLE {name} LOGIN PASSWORD '{name}'"))
        with pytest.raises(BadInput, match="permission denied"):
            await migrate(url)
        await admin.run(text(f"ALTER DATABASE {address.path[1:]} OWNER TO {name}"))
    await migrate(url)
    async with open_database(url) as database:
        lease = await claim(database, "watcher", str(uuid.uuid4()), "test")
        batch = await Append(lease, None, [NodeRemoved("a")], 0, 0).run(database)
        await write_part(database, batch.header, "watcher", b"")
        await move_checkpoint(database, 1)
        await trim(database)
        assert [it async for it in read_log(database)] == [batch]


async def test_a_database_that_cannot_hold_all_text_is_refused(postgres):
    async with open_database(postgres.url) as admin:
        await admin.run(text("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0"))
    with pytest.raises(BadInput, match="ENCODING 'UTF8'"):
        await migrate(postgres.url_of("latin"))
