"""`berth history`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from berth_cli import completion, options

if TYPE_CHECKING:
    from berth_query.log.stored_events import StoredEvent


class HistoryKind(StrEnum):
    POD = "pod"
    GROUP = "group"
    NODE = "node"
    DEVICE = "device"
    CLAIM = "claim"


def history(
    name: Annotated[
        str,
        typer.Argument(
            help="NAMESPACE/NAME of a pod, group, job or ResourceClaim, a pod's uid, a node, or NODE/ID of a device.",
            autocompletion=completion.pods,
        ),
    ],
    namespace: Annotated[str, typer.Option("--namespace", "-n", help="For a NAME without one.")] = "default",
    kind: Annotated[
        HistoryKind | None, typer.Option(metavar="KIND", help="What NAME is, if several things have it.")
    ] = None,
    limit: Annotated[
        int, typer.Option(min=1, max=10**9, metavar="N", help="Show this many of the latest events.")
    ] = 1000,
    state_dir: options.StateDir = None,
    database_url: options.DatabaseUrl = None,
    nats_url: options.NatsUrl = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Show what happened to one pod, group, node, device or claim.

    Exit 1 if the log has none of that name.

    $ berth history demo/notebook
    $ berth history vcjob/tuning -n lab
    $ berth history gpu-a100 --limit 20
    """
    from berth_cli.answers import answer_history
    from berth_cli.connect.installation import ask
    from berth_model.text import printable
    from berth_query.scope import EVERYTHING

    entries = ask(
        state_dir,
        database_url,
        lambda it: answer_history(it, kind, printable(name), printable(namespace), limit + 1, EVERYTHING),
    )
    show(entries, name, kind, limit, output)


def show(
    entries: "list[StoredEvent]", name: str, kind: HistoryKind | None, limit: int, output: options.Format
) -> None:
    """One entry more than the limit says that there are earlier ones."""
    import sys

    from berth_cli.inputs.times import format_time
    from berth_cli.output.printing import print_json, print_table
    from berth_model.text import quoted
    from berth_query.explain.event_messages import describe_events
    from berth_query.scope import counted

    if len(entries) > limit:
        entries = entries[-limit:]
        print(f"berth: these are the latest {limit} events; raise --limit for more", file=sys.stderr)
    if output is options.Format.JSON:
        print_json(entries)
    elif entries:
        print_table(
            ("POSITION", "TIME", "EVENT", "POD", "DETAIL"),
            (
                (entry.position, format_time(entry.time, "milliseconds"), entry.type, pod, counted(sentence))
                for entry, pod, sentence in describe_events(entries)
            ),
        )
    if not entries:
        sought = kind or "pod, group, node, device or claim"
        print(f"berth: the log has no {sought} {quoted(name)}", file=sys.stderr)
        raise typer.Exit(1)
