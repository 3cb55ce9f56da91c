"""`berth why`."""

from typing import Annotated

import typer

from berth_cli import options


def why(
    name: Annotated[
        str, typer.Argument(metavar="NAMESPACE/NAME", help="The namespace defaults to `default`.")
    ],
    state_dir: options.StateDir = None,
    database_url: options.DatabaseUrl = None,
    nats_url: options.NatsUrl = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Say why a pod waits, or why it went where it did. Exit 1 if there is no such pod."""
    from berth_cli.installation import ask
    from berth_cli.printing import print_json
    from berth_devices import FAMILIES
    from berth_model.text import printable
    from berth_query.past import read_state
    from berth_query.why import explain

    state = ask(state_dir, database_url, lambda database: read_state(database, FAMILIES))
    answer = explain(state, printable(name))
    if output is options.Format.JSON:
        print_json(answer)
    else:
        print(f"{answer.name}: {answer.state}")
        for line in (
            *answer.message.replace(". ", ".\n").splitlines(),
            *(f"Warning: {it}" for it in answer.warnings),
        ):
            print(f"  {printable(line, 10_000)}")
    if answer.state == "unknown":
        raise typer.Exit(1)
