"""`berth sandbox load` and `berth sandbox audit`."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from berth_cli import options
from berth_model.errors import BadInput
from berth_model.text import plural, printable

if TYPE_CHECKING:
    from berth_sandbox.audit.examine import AuditReport
    from berth_sandbox.fleet import NodeSpec
    from berth_sandbox.load import LoadResult

FINDINGS_SHOWN_PER_KIND = 10

NodesCsv = Annotated[
    Path | None,
    typer.Option(
        "--nodes",
        metavar="CSV",
        help="A trace's nodes, with the columns `sn`, `cpu_milli`, `memory_mib`, `gpu` and `model`.",
    ),
]
PodsCsv = Annotated[
    Path | None,
    typer.Option(
        "--pods",
        metavar="CSV",
        help="A trace's pods, with `name`, `cpu_milli`, `memory_mib`, `num_gpu` and `gpu_milli`.",
    ),
]


def load(
    nodes: NodesCsv = None,
    pods: PodsCsv = None,
    state_dir: options.SandboxDir = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Put a trace through the sandbox, and audit the result.

    It waits until each pod runs or has been found not to fit.
    """
    import uvloop

    from berth_sandbox.fleet import NodeSpec
    from berth_sandbox.load import gang_manifests, share_manifest
    from berth_servers.state import StateDir, default_sandbox_dir, read_endpoints
    from berth_simulator.traces import openb

    if not nodes and not pods:
        raise BadInput("nothing to load: pass --nodes CSV, --pods CSV or both")
    specs = [
        NodeSpec(node.name, node.cpu_milli, node.memory_mib, node.gpus, node.model)
        for node in (openb.read_nodes(nodes) if nodes else ())
    ]
    rows, manifests = openb.read_pods(pods) if pods else [], []
    for row in rows:
        pod = share_manifest(row.name, row.cpu_milli, row.memory_mib, row.gpus, row.gpu_milli, row.models)
        manifests += gang_manifests(pod, row.replicas) if row.replicas > 1 else [pod]
    if any(row.queue or row.priority for row in rows):
        print(
            "berth: the columns queue and priority are not used; `berth simulate` plays them", file=sys.stderr
        )
    state = StateDir(state_dir or default_sandbox_dir())
    kubeconfig = read_endpoints(state.path).kubeconfig
    if state.owner() != "berth sandbox":
        raise BadInput(f"{state.path} is not a sandbox, and made-up nodes and pods go nowhere else")
    outcome = uvloop.run(_load_with_progress(kubeconfig, specs, manifests))
    _conclude(outcome.report, output, seconds=outcome.seconds)


def audit(state_dir: options.SandboxDir = None, output: options.Output = options.Format.TEXT) -> None:
    """Look for overbooked cards and for pods that wait needlessly.

    It also finds swapped devices and leftover locks. Exit 1 on a finding.
    """
    import uvloop

    from berth_kube.client import connect
    from berth_sandbox.audit.examine import audit as audit_cluster
    from berth_servers.state import default_sandbox_dir, read_endpoints

    async def run(kubeconfig: Path) -> "AuditReport":
        async with connect(kubeconfig) as api:
            return await audit_cluster(api)

    _conclude(uvloop.run(run(read_endpoints(state_dir or default_sandbox_dir()).kubeconfig)), output)


async def _load_with_progress(
    kubeconfig: Path, specs: "list[NodeSpec]", manifests: list[dict[str, Any]]
) -> "LoadResult":
    from rich import progress
    from rich.console import Console

    from berth_kube.client import connect
    from berth_sandbox import load as loading

    bars = progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        refresh_per_second=4,
    )
    pods = sum(it["kind"] == "Pod" for it in manifests)
    totals = {"Nodes created": len(specs), "Pods created": pods, "Pods settled": pods}
    tasks = [bars.add_task(title, total=total, visible=total > 0) for title, total in totals.items()]

    def show(done: loading.LoadProgress) -> None:
        for task, count in zip(
            tasks, (done.nodes_created, done.pods_created, done.pods_settled), strict=True
        ):
            bars.update(task, completed=count)

    async with connect(kubeconfig) as api:
        with bars:
            return await loading.load(api, specs, manifests, show)


def _conclude(report: "AuditReport", output: options.Format, **figures: float) -> None:
    import json

    import msgspec

    if output is options.Format.JSON:
        print(json.dumps(figures | msgspec.to_builtins(report), indent=2))
    else:
        _print_report(report, figures)
    if report.findings:
        raise typer.Exit(1)


def _print_report(report: "AuditReport", figures: dict[str, float]) -> None:
    states = f"{report.running} running, {report.waiting} waiting, {report.failed} failed"
    for count, state in ((report.starting, "starting"), (report.succeeded, "succeeded")):
        states += f", {count} {state}" if count else ""
    verdict = plural(len(report.findings), "finding") if report.findings else "no findings"
    if report.unjudged:
        verdict += f"; {plural(report.unjudged, 'waiting pod')} not judged"
    rows = {
        "Nodes": f"{report.nodes} with {plural(report.gpus, 'GPU')}",
        "Pods": f"{report.pods}: {states}",
        "GPU allocation": f"{report.gpu_allocation:.1%}",
        **{name.capitalize(): str(value) for name, value in figures.items()},
        "Audit": verdict,
    }
    for title, value in rows.items():
        print(f"{title:<16}{value}")
    seen: Counter[str] = Counter()
    for finding in report.findings:
        seen[finding.kind] += 1
        if seen[finding.kind] <= FINDINGS_SHOWN_PER_KIND:
            print(printable(f"  {finding.kind}  {finding.subject}: {finding.message}"))
    for kind, count in seen.items():
        if count > FINDINGS_SHOWN_PER_KIND:
            print(f"  {kind}  and {count - FINDINGS_SHOWN_PER_KIND} more; -o json lists all")
