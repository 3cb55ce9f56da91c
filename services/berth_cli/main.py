"""The `berth` command. Commands import what they need when they run, which keeps `berth --help` quick."""

import atexit
import gc
import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from berth_cli.commands import (
    check,
    console,
    defrag,
    drain,
    events,
    export,
    get,
    history,
    importing,
    pause,
    replay,
    run,
    sandbox,
    shadow,
    simulate,
    status,
    up,
    usage,
    whatif,
    why,
)
from berth_cli.output.help import PlainCommand, PlainGroup
from berth_model.errors import BerthError, first_error
from berth_model.text import printable

_SECTIONS: dict[str, tuple[Callable[..., None], ...]] = {
    "Ask": (why.why, get.get, check.check, console.console, status.status),
    "Audit": (history.history, events.events, usage.usage, replay.replay, export.export),
    "Run": (up.up, run.run, run.migrate, pause.pause, pause.resume, defrag.defrag, drain.drain),
    "Try out": (simulate.simulate, whatif.whatif, shadow.shadow, importing.import_),
}

app = typer.Typer(
    cls=PlainGroup,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)
for section, commands in _SECTIONS.items():
    for command in commands:
        app.command(command.__name__.removesuffix("_"), cls=PlainCommand, rich_help_panel=section)(command)
app.add_typer(sandbox.app, name="sandbox", rich_help_panel="Try out")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"berth {version('berth-scheduler')}")
        raise typer.Exit


@app.callback()
def berth(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A Kubernetes scheduler for AI accelerators.

    `berth COMMAND --help` says more. Exit status 0 is success, 1 a negative answer, and 2 a wrong call or bad
    input.

    $ berth sandbox demo
    $ berth why demo/big-model
    """


def collect_seldom() -> None:
    """Modules and a service's state are long-lived, so frequent collections would walk them again and again."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def main() -> None:
    run_app(app, "berth")


def run_app(commands: typer.Typer, name: str) -> None:
    collect_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Whatever the locale: names and JSON are UTF-8.
    try:
        commands(prog_name=name)
    except (BerthError, ExceptionGroup) as raised:
        error = first_error(raised)
        if not isinstance(error, BerthError):
            raise
        print(f"berth: {printable(str(error), 2000)}", file=sys.stderr)
        sys.exit(2)
