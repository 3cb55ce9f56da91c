"""`berth check`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from berth_cli import options
from berth_model.text import plural, printable, some_of

if TYPE_CHECKING:
    from berth_cli.check.findings import Result
    from berth_simulator.explain.forecast import Forecast

Files = Annotated[
    list[Path],
    typer.Option(
        "--filename",
        "-f",
        metavar="PATH",
        help="A YAML or JSON file, a folder of them, or - for standard input.",
    ),
]
Offline = Annotated[bool, typer.Option("--offline", help="Ask no installation. `--config` implies it.")]


def check(
    files: Files,
    config: options.ConfigFile = None,
    offline: Offline = False,
    state_dir: options.StateDir = None,
    database_url: options.DatabaseUrl = None,
    nats_url: options.NatsUrl = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Find mistakes in manifests, and say whether they would start.

    Without an installation it only looks for mistakes. It changes nothing. Exit 1 if a pod could not run,
    would have to wait, or cannot be judged.

    $ berth check -f job.yaml
    $ berth check -f manifests/ --config berth.yaml
    """
    from berth_cli.answers import answer_check
    from berth_cli.check.joint_findings import examine_all
    from berth_cli.check.manifests import read_objects
    from berth_cli.connect.installation import ask, running_here
    from berth_runtime.config import read_config

    settings, objects = read_config(config), list(read_objects(files))
    if offline or config or not (state_dir or database_url or running_here()):
        show(examine_all(objects, settings), output)
    else:
        show(ask(state_dir, database_url, lambda it: answer_check(it, objects)), output)


def show(results: "Sequence[Result]", output: options.Format) -> None:
    from berth_cli.output.printing import print_json, print_wrapped
    from berth_query.scope import counted

    errors, warnings = sum(len(each.errors) for each in results), sum(len(each.warnings) for each in results)
    not_judged = sum(bool(each.not_judged) for each in results)
    forecasts: list[Forecast | None] = [getattr(each, "forecast", None) for each in results]
    if output is options.Format.JSON:
        print_json(results)
    else:
        for result, forecast in zip(results, forecasts, strict=True):
            where = f"{result.file}: {result.object} {result.template}".rstrip()
            for line in list(_lines(result, forecast)) or ["ok"]:
                print_wrapped(printable(f"{where}: {counted(line)}", 4000))
        counts = f"{plural(errors, 'error')}, {plural(warnings, 'warning')}"
        counts += f", {not_judged} not judged" * bool(not_judged)
        print(f"{plural(len(results), 'pod template')}: {counts}")
    if errors or not_judged or any(each and len(each.seats) < each.pods for each in forecasts):
        raise typer.Exit(1)


def _lines(result: "Result", forecast: "Forecast | None") -> Iterator[str]:
    yield from (f"error: {each}" for each in result.errors)
    yield from (f"warning: {each}" for each in result.warnings)
    yield from (f"not judged: {each}" for each in result.not_judged)
    yield from (f"note: {each}" for each in result.notes)
    if forecast and forecast.seats:
        nodes = some_of(sorted({seat.node for seat in forecast.seats}), 8)
        when = "once pods that are leaving have gone" if forecast.starts == "after-eviction" else "now"
        when = f"after {some_of(forecast.after)}" if forecast.after else when
        when = f"after evicting {some_of(forecast.evicts, 20)}" if forecast.evicts else when
        yield f"{plural(len(forecast.seats), 'pod')} would start on {nodes} {when}"
    if forecast and forecast.reason:
        yield f"{plural(forecast.pods - len(forecast.seats), 'pod')} would wait: {forecast.reason}"
    if forecast and forecast.starts != "now":
        yield forecast.expected_start_message
