"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


StateDir = Annotated[
    Path | None,
    typer.Option("--state-dir", envvar="BERTH_STATE_DIR", help="State folder of `berth up` or a sandbox."),
]
DatabaseUrl = Annotated[
    str | None,
    typer.Option("--database-url", envvar="BERTH_DATABASE_URL", help="postgresql://USER:PASSWORD@HOST/NAME"),
]
NatsUrl = Annotated[
    str | None, typer.Option("--nats-url", envvar="BERTH_NATS_URL", help="nats://USER:PASSWORD@HOST:PORT")
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", envvar="BERTH_CONFIG", help="Configuration file (YAML).")
]
Output = Annotated[Format, typer.Option("--output", "-o", help="Output format.")]
