"""`berth check`."""

from pathlib import Path
from typing import Annotated

import typer

from berth_cli import options
from berth_model.text import plural, printable

Files = Annotated[
    list[Path],
    typer.Option("--filename", "-f", help="A YAML or JSON file, a folder of them, or - for standard input."),
]


def check(
    files: Files, config: options.ConfigFile = None, output: options.Output = options.Format.TEXT
) -> None:
    """Find the mistakes in pods and workloads, without a cluster. Exits 1 if a pod could not run."""
    from berth_cli.findings import examine
    from berth_cli.manifests import read_objects
    from berth_cli.printing import print_json
    from berth_runtime.config import read_config

    settings = read_config(config)
    results = [result for found in read_objects(files) for result in examine(found, settings)]
    errors, warnings = sum(len(each.errors) for each in results), sum(len(each.warnings) for each in results)
    if output is options.Format.JSON:
        print_json(results)
    else:
        for result in results:
            where = f"{result.file}: {result.object} {result.template}".rstrip()
            lines = [f"error: {each}" for each in result.errors] + [
                f"warning: {each}" for each in result.warnings
            ]
            for line in lines or ["ok"]:
                print(printable(f"{where}: {line}", 4000))
        counts = f"{plural(errors, 'error')}, {plural(warnings, 'warning')}"
        print(f"{plural(len(results), 'pod template')}: {counts}")
    if errors:
        raise typer.Exit(1)
