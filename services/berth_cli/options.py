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


INSTALLATION = "Installation"

_state_dir = partial(typer.Option, "--state-dir", envvar="BERTH_STATE_DIR", metavar="DIR")
_database_url = partial(
    typer.Option,
    "--database-url",
    envvar="BERTH_DATABASE_URL",
    metavar="URL",
    help="As `postgresql://USER:PASSWORD@HOST/NAME`.",
)
_nats_url = partial(
    typer.Option,
    "--nats-url",
    envvar="BERTH_NATS_URL",
    metavar="URL",
    help="As `nats://USER:PASSWORD@HOST:PORT`.",
)
StateDir = Annotated[
    Path | None,
    _state_dir(rich_help_panel=INSTALLATION, help="The state folder of `berth up` or of a sandbox."),
]
DatabaseUrl = Annotated[str | None, _database_url(rich_help_panel=INSTALLATION, callback=_yield_to_state_dir)]
NatsUrl = Annotated[str | None, _nats_url(rich_help_panel=INSTALLATION, callback=_yield_to_state_dir)]
# For `berth up`, whose state folder is no way of finding these servers.
OwnStateDir = Annotated[
    Path | None, _state_dir(help="For data and logs. Default: `~/.local/state/berth/up`.")
]
OwnDatabaseUrl = Annotated[str | None, _database_url()]
OwnNatsUrl = Annotated[str | None, _nats_url()]
SandboxDir = Annotated[Path | None, _state_dir(help="Its folder. Default: `~/.local/state/berth/sandbox`.")]
ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", envvar="BERTH_CONFIG", metavar="FILE", help="The configuration, in YAML."),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="The format of the answer.")]
