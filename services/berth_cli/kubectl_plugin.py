"""`kubectl berth`: the commands of `berth` that researchers need, with their own kubeconfig."""

from enum import StrEnum
from typing import Annotated

import typer

from berth_cli import options
from berth_cli.commands import check as check_command
from berth_cli.commands import history as history_command
from berth_cli.commands import why as why_command
from berth_cli.connect.kubectl import Kubectl
from berth_cli.main import run_app
from berth_cli.output.help import PlainCommand, PlainGroup
from berth_model.text import printable
from berth_visibility import resources as r

_CLUSTER = "Cluster"
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", help="Default: that of the context.", rich_help_panel=_CLUSTER),
]
Context = Annotated[
    str | None, typer.Option(metavar="NAME", help="The kubeconfig's context.", rich_help_panel=_CLUSTER)
]
Kubeconfig = Annotated[
    str | None, typer.Option(metavar="FILE", help="As for kubectl.", rich_help_panel=_CLUSTER)
]
As = Annotated[
    str | None, typer.Option("--as", metavar="USER", help="Whom to impersonate.", rich_help_panel=_CLUSTER)
]

app = typer.Typer(
    cls=PlainGroup,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
    help="""Ask Berth about your jobs.

    You see the namespaces whose pods you may list. Exit status 0 is success, 1 a negative answer, and 2 a wrong call
    or a refusal.

    $ kubectl berth why vcjob/tuning
    """,
)
command = app.command(cls=PlainCommand, rich_help_panel="Commands")


class ListedKind(StrEnum):
    QUEUES = "queues"


@command
def why(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A pod, a group, or a job as KIND/NAME.")],
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    user: As = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Say why a pod waits, where it went, or who evicted it.

    Exit 1 if there is none of that name.
    """
    from berth_query.explain.why import Explanation

    kubectl = Kubectl(namespace, context, kubeconfig, user)
    why_command.show(kubectl.get(r.EXPLANATIONS, name, Explanation), output)


@command
def check(
    files: check_command.Files,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    user: As = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Find mistakes in manifests, and say whether they would start.

    It changes nothing. Exit 1 if a pod could not run, would have to wait, or cannot be judged.
    """
    from berth_cli.check.forecasts import ResultWithForecast
    from berth_cli.check.manifests import read_objects

    objects = [r.CheckedObject(it.manifest, printable(it.source, 4000)) for it in read_objects(files)]
    kubectl = Kubectl(namespace, context, kubeconfig, user)
    status = kubectl.create(r.CHECKS, r.CheckSpec(objects), dict[str, list[ResultWithForecast]])
    check_command.show(status["results"], output)


@command
def history(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help="A pod, group, job or ResourceClaim, a node, or NODE/ID of a device."
        ),
    ],
    kind: Annotated[
        history_command.HistoryKind | None,
        typer.Option(metavar="KIND", help="What NAME is, if several things have it."),
    ] = None,
    limit: Annotated[
        int,
        typer.Option(min=1, max=r.MAX_EVENTS - 1, metavar="N", help="Show this many of the latest events."),
    ] = 1000,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    user: As = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Show what happened to one pod, group, node, device or claim.

    Exit 1 if the log has none of that name.
    """
    from berth_query.log.stored_events import StoredEvent

    kubectl = Kubectl(namespace, context, kubeconfig, user)
    status = kubectl.get(r.HISTORIES, name, dict[str, list[StoredEvent]], kind=kind, limit=limit + 1)
    history_command.show(status["events"], name, kind, limit, output)


@command
def get(
    kind: Annotated[ListedKind, typer.Argument(metavar="KIND", help="What to list.")],
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    user: As = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """List your queues, and the others as one."""
    from berth_cli.output.printing import print_json, print_table
    from berth_cli.output.tables import TABLES
    from berth_model.api.queues import ROOT
    from berth_query.views.queues import QueueRow

    kubectl = Kubectl(namespace, context, kubeconfig, user)
    rows = kubectl.get(r.QUEUE_TREES, ROOT, dict[str, list[QueueRow]])["queues"]
    if output is options.Format.JSON:
        print_json(rows)
    else:
        print_table(TABLES[kind].header.split(), map(TABLES[kind].cells, rows))


def main() -> None:
    run_app(app, "kubectl berth")
