"""Connections to Postgres, and its failures as Berth's errors."""

import asyncio
import json
from collections import namedtuple
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import asyncpg
from sqlalchemy import NullPool, TextClause
from sqlalchemy.exc import DBAPIError

from berth_log.postgres.connector import DRIVER_ERRORS, Connector
from berth_log.postgres.statement import Statement
from berth_log.postgres.url import PostgresUrl
from berth_model.errors import BadInput, BerthError, Unreachable
from berth_model.text import printable

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

_STATEMENT_SECONDS = 60
MAX_CONNECTIONS = 10
# Each connection is a process of several MiB on the server, so those of a burst are soon ended.
_IDLE_SECONDS = 5
_MAX_WAIT_SECONDS = 30
_CLOSE_SECONDS = 2
_LARGE_BYTES = 1 << 20
_READ_ONLY_SERVER = "25006"
_MAY_WRITE = """
    SELECT bool_or(has_table_privilege(oid, 'INSERT, UPDATE, DELETE, TRUNCATE')) FROM pg_class
    WHERE relkind = 'r' AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'events'::regclass)
"""


class Fenced(BerthError):
    """Another process leads this service now."""


class Rewound(BerthError):
    """The log no longer holds what was read from it, as after a restore from backup."""


async def _become_reader(connection: asyncpg.Connection) -> None:
    await connection.execute("SET default_transaction_read_only = on")
    try:
        await connection.execute("SET ROLE berth_reader")
    except (asyncpg.InsufficientPrivilegeError, asyncpg.InvalidParameterValueError) as error:
        # On a managed server, the role may be an administrator's to make. An account that only reads needs none.
        if await connection.fetchval(_MAY_WRITE):
            raise BadInput(
                f"this database account can change the log, and cannot take the role berth_reader ({error}); "
                "have an administrator grant it that role, or use an account that can only read"
            ) from None


async def _keep_session(_: asyncpg.Connection) -> None:
    """The usual reset costs a statement, and would undo `_become_reader`."""


def _size(value: object) -> int:
    if isinstance(value, (list, tuple)):
        return sum(map(_size, value))
    return len(value) if isinstance(value, (str, bytes)) else 0


@cache
def _row_type(columns: tuple[str, ...]) -> Any:
    return namedtuple("Row", columns, rename=True)


class Database:
    """SQLAlchemy writes the statements, and asyncpg runs them."""

    def __init__(self, url: str, read_only: bool = False, statement_timeout: bool = True) -> None:
        self._url, self._read_only = PostgresUrl(url), read_only
        self.address = ",".join(map(str, self._url.hosts))
        self._connector = Connector(self._url, _STATEMENT_SECONDS if statement_timeout else None)

    async def open(self) -> None:
        """No connection is made until a statement needs one."""
        self._pool, self._appending = await self._new_pool(_IDLE_SECONDS), await self._new_pool(0)

    @cached_property
    def engine(self) -> "AsyncEngine":
        """For migrations. It is imported here since it brings the ORM, 6 MiB that no service needs."""
        from sqlalchemy.ext.asyncio import create_async_engine

        return create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self._connect,
            isolation_level="AUTOCOMMIT",
            poolclass=NullPool,
        )

    async def call(self, statement: Statement, **parameters: object) -> Sequence[Any]:
        """For appends. They have a connection of their own, so that no pod waits for another statement."""
        [row] = await self._fetch(self._appending, statement, parameters)
        return tuple(row)

    async def run(self, statement: Statement | TextClause, **parameters: object) -> Sequence[Any]:
        """The rows, as named tuples."""
        compiled = statement if isinstance(statement, Statement) else Statement(statement)
        rows = await self._fetch(self._pool, compiled, parameters)
        return list(map(_row_type(tuple(rows[0].keys()))._make, rows)) if rows else []

    async def close(self) -> None:
        try:
            # A graceful close waits for the server, which may be gone.
            with suppress(*DRIVER_ERRORS):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await asyncio.gather(self._pool.close(), self._appending.close())
        finally:
            await self._connector.close()

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            with self._connector.watching():
                yield
        except (DBAPIError, *DRIVER_ERRORS) as error:
            cause = (error.orig or error) if isinstance(error, DBAPIError) else error
            if getattr(cause, "sqlstate", None) == _READ_ONLY_SERVER and not self._read_only:
                # It was demoted. Only a new connection can find the primary.
                self._connector.disconnect()
            raise self._explain(cause) from None

    async def _fetch(
        self, pool: asyncpg.Pool, statement: Statement, parameters: dict[str, object]
    ) -> list[asyncpg.Record]:
        arguments = statement.arguments(parameters)
        with self.explained():
            async with asyncio.timeout(_MAX_WAIT_SECONDS):
                connection = await pool.acquire()
            try:
                rows: list[asyncpg.Record] = await connection.fetch(statement.sql, *arguments)
                if _size(arguments) > _LARGE_BYTES:
                    # Its server process would keep several times that memory for as long as it lives.
                    connection.terminate()
                return rows
            finally:
                # If a cancelled statement does not end in this time, its connection does.
                with suppress(*DRIVER_ERRORS):
                    await pool.release(connection, timeout=_CLOSE_SECONDS)

    async def _new_pool(self, idle_seconds: float) -> asyncpg.Pool:
        """With 0, an idle connection is kept."""
        return await asyncpg.create_pool(
            min_size=0,
            max_size=MAX_CONNECTIONS,
            max_inactive_connection_lifetime=idle_seconds,
            connect=lambda *_, **__: self._connect(),
            reset=_keep_session,
        )

    async def _connect(self) -> asyncpg.Connection:
        connection = await self._connector.connect()
        try:
            for kind in ("json", "jsonb"):
                await connection.set_type_codec(kind, schema="pg_catalog", encoder=str, decoder=json.loads)
            if self._read_only:
                await _become_reader(connection)
        except BaseException:
            connection.terminate()
            raise
        return connection

    def _explain(self, error: BaseException) -> BerthError:
        state = getattr(error, "sqlstate", None) or ""
        error = error.__cause__ or error  # SQLAlchemy wraps the driver's own.
        message = printable(str(error).partition("\n")[0], 300) or "no answer"
        if state == "BE001":
            return Fenced(message)
        if state == "BE002":
            return Rewound(message)
        if state in ("42P01", "42883"):
            return BadInput(f"the database at {self.address} has no Berth tables; run `berth migrate`")
        if state.startswith(("28", "3D", "42501", "42704")) or isinstance(
            error, asyncpg.ClientConfigurationError
        ):
            return BadInput(f"Postgres at {self.address} refused the database URL: {message}")
        if isinstance(error, asyncpg.TargetServerAttributeNotMatched):
            message = "no host there is the primary, or what target_session_attrs asks for"
        # Lost connections, rollbacks, exhausted resources, shutdowns and a demoted primary are all temporary.
        if not state or state.startswith(("08", "40", "53", "55", "57", "58", _READ_ONLY_SERVER)):
            return Unreachable(f"cannot reach Postgres at {self.address}: {message}{self._url.advice(error)}")
        return BerthError(f"Postgres at {self.address} failed: {message}")


@asynccontextmanager
async def open_database(
    url: str, read_only: bool = False, statement_timeout: bool = True
) -> AsyncIterator[Database]:
    database = Database(url, read_only, statement_timeout)
    await database.open()
    try:
        yield database
    finally:
        await database.close()
