"""Migrations, and the check that a database has the schema that this version expects."""

from importlib.resources import files

from sqlalchemy import (
    Connection,
    func,
    select,
)

from berth_log.postgres.database import Database, open_database
from berth_log.postgres.statement import Statement
from berth_log.postgres.tables import (
    SCHEMA_VERSION,
)
from berth_model.errors import BadInput

REVISION = 5
LEAST_POSTGRES = 14

_MIGRATION_LOCK = int.from_bytes(b"berth")
_VERSION = Statement(select(SCHEMA_VERSION.c.version_num))


async def migrate(database_url: str) -> None:
    """Safe to run from several processes at once. On a long log it may take minutes, and the others wait."""
    async with open_database(database_url, statement_timeout=False) as database:
        with database.explained():
            async with database.engine.execution_options(
                isolation_level="READ COMMITTED"
            ).begin() as connection:
                await connection.run_sync(_upgrade)


async def check_schema(database: Database) -> None:
    [(revision,)] = await database.run(_VERSION)
    _refuse_newer(int(revision))
    if int(revision) < REVISION:
        raise BadInput(
            f"the database has schema {revision} and this Berth needs {REVISION}; run `berth migrate`"
        )


def _upgrade(connection: Connection) -> None:
    # Alembic takes a quarter of a second to import, and only this step needs it.
    from alembic import command
    from alembic.config import Config

    connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
    if connection.scalar(select(func.to_regclass(SCHEMA_VERSION.name))):
        _refuse_newer(int(connection.exec_driver_sql(_VERSION.sql).scalar_one()))
    else:
        _check_server(connection)
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(files("berth_migrations")).replace("%", "%%"))
    command.upgrade(config, "head")


def _check_server(connection: Connection) -> None:
    version = int(_setting(connection, "server_version_num")) // 10_000
    if version < LEAST_POSTGRES:
        raise BadInput(f"this is Postgres {version}, and Berth needs {LEAST_POSTGRES} or later")
    # Any other would refuse some of the text that the API server accepts.
    if (encoding := _setting(connection, "server_encoding")) not in ("UTF8", "SQL_ASCII"):
        raise BadInput(f"the database has the encoding {encoding}; create it with ENCODING 'UTF8'")


def _setting(connection: Connection, name: str) -> str:
    return str(connection.scalar(select(func.current_setting(name))))


def _refuse_newer(revision: int) -> None:
    if revision > REVISION:
        raise BadInput(
            f"the database has schema {revision}, from a newer Berth than this one (schema {REVISION})"
        )
