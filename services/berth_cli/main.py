"""Exit 0 is success, 1 a negative answer, 2 a wrong call or bad input.

Commands import what they need when they run, which keeps `berth --help` quick.
"""

import atexit
import gc
import io
import sys

import typer

from berth_cli import asking, pause, run, sandbox, simulate, up, whatif
from berth_model.errors import BerthError, first_error
from berth_model.text import printable

app = typer.Typer(
    help="A Kubernetes scheduler for AI accelerators.", no_args_is_help=True, pretty_exceptions_enable=False
)
for command in (up.up, run.run, run.migrate, pause.pause, pause.resume):
    app.command(rich_help_panel="Run")(command)
for question in asking.COMMANDS:
    app.command(rich_help_panel="Ask")(question)
for experiment in (simulate.simulate, whatif.whatif):
    app.command(rich_help_panel="Try out")(experiment)
app.add_typer(sandbox.app, name="sandbox", rich_help_panel="Run")


def main() -> None:
    # Otherwise a quarter of a short command's time goes into collecting garbage, at import and at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Whatever the locale: names and JSON are UTF-8.
    try:
        app(prog_name="berth")
    except (BerthError, ExceptionGroup) as raised:
        error = first_error(raised)
        if not isinstance(error, BerthError):
            raise
        print(f"berth: {printable(str(error), 2000)}", file=sys.stderr)
        sys.exit(2)
