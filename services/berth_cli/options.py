"""Options that several commands share."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def _yield_to_state_dir(context: typer.Context, option: typer.CallbackParam, url: str | None) -> str | None:
    """A typed `--state-dir` beats a URL in the environment. Typed options are parsed first."""

    def is_typed(name: str | None) -> bool:
        source = context.get_parameter_source(name or "")
        return source is not None and source.name == "COMMANDLINE"

    return None if is_typed("state_dir") and not is_typed(option.name) else url


StateDir = Annotated[
    Path | None,
    typer.Option("--state-dir", envvar="BERTH_STATE_DIR", help="State folder of `berth up` or a sandbox."),
]
_database_url = partial(
    typer.Option, "--database-url", envvar="BERTH_DATABASE_URL", help="postgresql://USER:PASSWORD@HOST/NAME"
)
_nats_url = partial(
    typer.Option, "--nats-url", envvar="BERTH_NATS_URL", help="nats://USER:PASSWORD@HOST:PORT"
)
DatabaseUrl = Annotated[str | None, _database_url(callback=_yield_to_state_dir)]
NatsUrl = Annotated[str | None, _nats_url(callback=_yield_to_state_dir)]
# For `berth up`, whose state folder is no way of finding these servers.
OwnDatabaseUrl = Annotated[str | None, _database_url()]
OwnNatsUrl = Annotated[str | None, _nats_url()]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", envvar="BERTH_CONFIG", help="Configuration file (YAML).")
]
Output = Annotated[Format, typer.Option("--output", "-o", help="Output format.")]
