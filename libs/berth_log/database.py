"""Connections to Postgres, and its failures in words."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

import asyncpg
from sqlalchemy import Executable, Row
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.ext.asyncio import create_async_engine

from berth_log.urls import split_url
from berth_model.errors import BadInput, BerthError, Unreachable
from berth_model.text import printable

_CONNECT_SECONDS = 5
_STATEMENT_SECONDS = 60
# The last is what asyncpg raises once a server that shuts down has said so, and has not yet hung up.
_DRIVER_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


class Fenced(BerthError):
    """Another process leads this service now."""


class Rewound(BerthError):
    """The log no longer holds what was read from it, as after a restore from backup."""


async def _connect(url: str, patient: bool = False) -> asyncpg.Connection:
    # asyncpg reads the URL itself, so libpq's parameters such as sslmode work.
    return await asyncpg.connect(
        url, timeout=_CONNECT_SECONDS, command_timeout=None if patient else _STATEMENT_SECONDS
    )


async def _connect_as_reader(url: str) -> asyncpg.Connection:
    connection = await _connect(url)
    try:
        await connection.execute("SET default_transaction_read_only = on")
        # On a managed server, the role may be an administrator's to make and to grant.
        with suppress(asyncpg.InsufficientPrivilegeError, asyncpg.InvalidParameterValueError):
            await connection.execute("SET ROLE berth_reader")
    except BaseException:
        connection.terminate()
        raise
    return connection


class Database:
    def __init__(self, url: str, read_only: bool = False, patient: bool = False) -> None:
        """A `patient` writer puts no time limit on a statement."""
        try:
            parts = split_url(url)
            self.address = f"{parts.hostname or 'localhost'}:{parts.port or 5432}"
        except ValueError:
            raise BadInput(
                "the database URL is garbled; write postgresql://USER:PASSWORD@HOST/NAME, percent-encoded"
            ) from None
        if parts.scheme not in ("postgresql", "postgres"):
            raise BadInput("the database URL must start with postgresql://")
        self._connect = partial(_connect_as_reader, url) if read_only else partial(_connect, url, patient)
        self.engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self._connect,
            isolation_level="AUTOCOMMIT",
            pool_size=3,
            pool_reset_on_return=None,
        )
        self._direct: asyncpg.Connection | None = None

    async def call(self, statement: str, *arguments: object) -> Sequence[Any]:
        """Straight on asyncpg: every pod costs several appends, and most batches are small."""
        with self.explained():
            connection, self._direct = self._direct or await self._connect(), None
            try:
                row: Sequence[Any] = await connection.fetchrow(statement, *arguments)
            except BaseException:
                connection.terminate()
                raise
            if self._direct:
                self._direct.terminate()
            self._direct = connection
            return row

    async def close(self) -> None:
        if self._direct:
            self._direct.terminate()
        await self.engine.dispose()

    async def run(self, statement: Executable, **parameters: object) -> Sequence[Row[*tuple[Any, ...]]]:
        with self.explained():
            async with self.engine.connect() as connection:
                result = await connection.execute(statement, parameters)
                return result.all() if result.returns_rows else ()

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            raise self._explain(error.orig or error) from None
        except (OSError, PoolTimeout, *_DRIVER_ERRORS) as error:
            raise self._explain(error) from None

    def _explain(self, error: BaseException) -> BerthError:
        state = getattr(error, "sqlstate", None) or ""
        message = printable(str(error.__cause__ or error).partition("\n")[0], 300) or "no answer"
        if state == "BE001":
            return Fenced(message)
        if state == "BE002":
            return Rewound(message)
        if state in ("42P01", "42883"):
            return BadInput(f"the database at {self.address} has no Berth tables; run `berth migrate`")
        if state.startswith(("28", "3D", "42501")) or isinstance(error, asyncpg.ClientConfigurationError):
            return BadInput(f"Postgres at {self.address} refused the database URL: {message}")
        # Lost connections, rollbacks, exhausted resources, shutdowns and a demoted primary all pass.
        if not state or state.startswith(("08", "40", "53", "55", "57", "58", "25006")):
            return Unreachable(f"cannot reach Postgres at {self.address}: {message}")
        return BerthError(f"Postgres at {self.address} failed: {message}")


@asynccontextmanager
async def open_database(url: str, read_only: bool = False, patient: bool = False) -> AsyncIterator[Database]:
    database = Database(url, read_only, patient)
    try:
        yield database
    finally:
        await database.close()
