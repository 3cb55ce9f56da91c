"""`berth why`."""

from typing import TYPE_CHECKING, Annotated

import typer

from berth_cli import completion, options

if TYPE_CHECKING:
    from berth_query.explain.why import Explanation


def why(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAMESPACE/NAME",
            help="A pod, a group, or a job as KIND/NAME.",
            autocompletion=completion.pods,
        ),
    ],
    namespace: Annotated[str, typer.Option("--namespace", "-n", help="For a NAME without one.")] = "default",
    state_dir: options.StateDir = None,
    database_url: options.DatabaseUrl = None,
    nats_url: options.NatsUrl = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Say why a pod waits, where it went, or who evicted it.

    It works for a group too, and for pods that are gone. Exit 1 if there is none of that name.

    $ berth why demo/big-model
    $ berth why vcjob/tuning -n lab
    """
    from berth_cli.answers import answer_why
    from berth_cli.connect.installation import ask

    show(ask(state_dir, database_url, lambda it: answer_why(it, name, namespace)), output)


def show(answer: "Explanation", output: options.Format) -> None:
    from berth_cli.output.printing import print_json, print_wrapped
    from berth_model.text import printable

    if output is options.Format.JSON:
        print_json(answer)
    else:
        print(f"{answer.title}: {answer.state}")
        for line in (
            *f"{answer.message} {answer.expected_start_message}".strip().replace(". ", ".\n").splitlines(),
            *(f"Warning: {it}" for it in answer.warnings),
            *([f"Trace id: {answer.trace_id}"] if answer.trace_id else []),
        ):
            print_wrapped(printable(line, 10_000), indent="  ")
    if answer.state == "unknown":
        raise typer.Exit(1)
