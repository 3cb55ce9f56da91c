"""URLs as providers hand them out, and what Berth needs of the server and the account."""

import secrets
import socket
import uuid
from urllib.parse import urlsplit

import pytest
from sqlalchemy import text

from berth_log.leases import claim
from berth_log.postgres.database import open_database
from berth_log.postgres.schema import migrate
from berth_log.postgres.statement import Statement
from berth_log.postgres.url import Host, PostgresUrl
from berth_log.store.batches import Append, read_log
from berth_log.store.retention import move_checkpoint, trim
from berth_log.store.snapshots import write_part
from berth_model.api.events import NodeRemoved
from berth_model.errors import BadInput, Unreachable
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
    "u:p@/d?host=/cloudsql/project:region:name": [Host("/cloudsql/project:region:name", None)],
    "u:p@localhost:1/d?host=/cloudsql/project:region:name": [Host("/cloudsql/project:region:name", 1)],
    "u:p@a:1/d?port=2": [Host("a", 2)],
    "u:p@cluster-rw.team:5432/app": [Host("cluster-rw.team", 5432)],
    "postgres.ref:p%40@pooler.example:6543/postgres?sslmode=require": [Host("pooler.example", 6543)],
    "/d?hostaddr=127.0.0.2&port=1": [Host("127.0.0.2", 1)],
}
REFUSED = {
    "channel_binding=require&sslmode=disable": "channel_binding=require needs TLS",
    "channel_binding=required": "`channel_binding`.*require, prefer or disable",
    "hostaddr=127.0.0.1": "`hostaddr` beside a host",
    "gssencmode=require": "`gssencmode`",
    "require_auth=scram-sha-256": "`require_auth`",
    "sslcrldir=/etc/crl": "`sslcrldir`",
    "sslrootcert=system&sslmode=require": "needs sslmode=verify-full",
    "port=99999": "garbled",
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
            Statement(text("SELECT current_setting('application_name'), current_setting('work_mem')"))
        )
        [connection] = database._connector._servers
        stream = connection._transport.get_extra_info("socket")
        assert list(settings) == ["a b", "7MB"]
        assert stream.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert stream.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 30


@pytest.mark.parametrize(("query", "words"), REFUSED.items())
async def test_what_cannot_be_honoured_is_refused(database_url, query, words):
    with pytest.raises(BadInput, match=words):
        await migrate(f"{database_url}?{query}")


@pytest.mark.parametrize("name", ["sslrootcert", "sslcert"])
async def test_a_missing_file_is_named(database_url, name):
    with pytest.raises(Unreachable, match=f"No such file.*`{name}` is /nowhere.pem"):
        await migrate(f"{database_url}?sslmode=require&{name}=/nowhere.pem")


async def test_a_server_in_the_wrong_role_is_named_as_such(database_url):
    with pytest.raises(Unreachable, match="no host there is"):
        await migrate(f"{database_url}?target_session_attrs=standby")


def test_a_variable_that_cannot_be_honoured_is_refused(monkeypatch):
    monkeypatch.setenv("PGGSSENCMODE", "require")
    with pytest.raises(BadInput, match="PGGSSENCMODE"):
        PostgresUrl("postgresql:///d")


async def test_the_database_may_be_named_outside_the_path(database_url, monkeypatch):
    server, _, name = database_url.rpartition("/")
    async with open_database(f"{server}?dbname={name}") as database:
        assert list(await database.call(Statement(text("SELECT current_database()")))) == [name]
    monkeypatch.setenv("PGDATABASE", name)
    async with open_database(server) as database:
        assert list(await database.call(Statement(text("SELECT current_database()")))) == [name]


def test_several_hosts_in_the_variable_are_a_primary_and_its_standbys(monkeypatch):
    monkeypatch.setenv("PGHOST", "a,b")
    monkeypatch.setenv("PGPORT", "1,2")
    url = PostgresUrl("postgresql:///d")
    assert (url.hosts, url.target) == ([Host("a", 1), Host("b", 2)], "read-write")


async def is_encrypted(url):
    async with open_database(url) as database:
        return (
            await database.call(Statement(text("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")))
        )[0]


async def test_the_server_must_prove_its_name(tmp_path, monkeypatch):
    stranger, own = tmp_path / "stranger.crt", tmp_path / "tls.crt"
    stranger.write_bytes(write_certificate(tmp_path))
    write_certificate(tmp_path)
    server = PostgresWithTls(await fetch_postgres(), tmp_path / "postgres", tmp_path)
    await server.start()
    try:
        neon = f"{server.url}?sslmode=require&channel_binding=require"
        for url in (f"{server.url}?sslrootcert=system", neon):
            monkeypatch.setenv("SSL_CERT_FILE", str(own))
            assert await is_encrypted(url)
            with pytest.raises(Unreachable, match="Hostname mismatch"):
                await is_encrypted(url.replace(LOOPBACK, "localhost"))
            monkeypatch.setenv("SSL_CERT_FILE", str(stranger))
            with pytest.raises(Unreachable, match="certificate verify failed"):
                await is_encrypted(url)
        assert await is_encrypted(f"{neon}&sslrootcert={own}")
        assert await is_encrypted(f"{server.url}?ssl=true")
        with monkeypatch.context() as pinned:
            pinned.setenv("SSL_CERT_FILE", str(own))
            pinned.setenv("HOME", str(tmp_path))
            (tmp_path / ".postgresql").mkdir()
            (tmp_path / ".postgresql" / "root.crt").write_bytes(stranger.read_bytes())
            with pytest.raises(Unreachable, match="certificate verify failed"):
                await is_encrypted(neon)
        monkeypatch.setenv("PGCHANNELBINDING", "require")
        with pytest.raises(Unreachable, match=r"certificate verify failed.*channel_binding.*sslrootcert"):
            await is_encrypted(server.url)
    finally:
        await server.stop()


@pytest.mark.parametrize(
    "query", ["channel_binding=require", "channel_binding=require&sslmode=prefer", "ssl=true"]
)
async def test_a_server_without_tls_is_not_used(database_url, query):
    with pytest.raises(Unreachable, match="rejected SSL"):
        await migrate(f"{database_url}?{query}")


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
