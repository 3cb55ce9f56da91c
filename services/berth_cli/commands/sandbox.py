"""`berth sandbox`: a real local control plane with simulated nodes, and Berth on it."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from berth_cli import options
from berth_cli.commands import demo, sandbox_fault, sandbox_load
from berth_cli.commands.up import start_berth
from berth_cli.output.help import PlainCommand, PlainGroup
from berth_model.errors import BadInput

if TYPE_CHECKING:
    from berth_servers.state import StateDir
    from berth_servers.supervisor import Supervisor

app = typer.Typer(
    cls=PlainGroup,
    help="Run a real local control plane with simulated nodes, and Berth.",
    no_args_is_help=True,
)

DEFAULT_NODES = 4
Nodes = Annotated[
    int, typer.Option(min=0, metavar="N", help="How many simulated GPU nodes a new sandbox has.")
]
SuperPods = Annotated[
    int,
    typer.Option(
        min=0, max=100, metavar="N", help="How many SuperPoDs of 48 Ascend nodes a new sandbox also has."
    ),
]
DraNodes = Annotated[
    int, typer.Option(min=0, metavar="N", help="How many nodes with a DRA driver a new sandbox also has.")
]
VendorNodes = Annotated[
    int,
    typer.Option(min=0, metavar="N", help="How many nodes of HAMi's other vendors a new sandbox also has."),
]


def up(
    state_dir: options.SandboxDir = None,
    config: options.ConfigFile = None,
    nodes: Nodes = DEFAULT_NODES,
    super_pods: SuperPods = 0,
    dra_nodes: DraNodes = 0,
    vendor_nodes: VendorNodes = 0,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Start the sandbox in the background.

    It returns when all is ready, and leaves a running sandbox as it is. After a crash it starts the old one
    again, with its nodes and pods.
    """
    import asyncio

    from berth_runtime.config import read_config
    from berth_sandbox import lifecycle
    from berth_servers.programs import fetch_all

    read_config(config)
    state = _state(state_dir)
    was_running = lifecycle.is_running(state)
    if was_running:
        lifecycle.wait_until_ready(state, _show_step)
    else:
        with state.lock(lifecycle.OWNER):
            asyncio.run(fetch_all())
        command = [sys.executable, "-P", "-m", "berth_cli", "sandbox", "run", f"--state-dir={state.path}"]
        command += [
            f"--nodes={nodes}",
            f"--super-pods={super_pods}",
            f"--dra-nodes={dra_nodes}",
            f"--vendor-nodes={vendor_nodes}",
            *([f"--config={config}"] if config else []),
        ]
        lifecycle.start(state, command, _show_step)

    if output is options.Format.JSON:
        print(json.dumps(_describe(state) | {"already_running": was_running}, indent=2))
        return
    flag = "" if state.path == _state(None).path else f" --state-dir {shlex.quote(str(state.path))}"
    news = "was already up, and is left as it is," if was_running else "is up"
    print(f"ready: the sandbox {news} in {state.path}")
    print(f'  Use it:     eval "$(berth sandbox env{flag})" && kubectl get nodes')
    print(f"  Remove it:  berth sandbox down{flag}")


def run(
    state_dir: options.SandboxDir = None,
    config: options.ConfigFile = None,
    nodes: Nodes = DEFAULT_NODES,
    super_pods: SuperPods = 0,
    dra_nodes: DraNodes = 0,
    vendor_nodes: VendorNodes = 0,
) -> None:
    """The supervisor, which `up` runs in the background."""
    from berth_sandbox.cluster import start_cluster
    from berth_sandbox.lifecycle import OWNER
    from berth_sandbox.visibility import start_visibility
    from berth_servers.supervisor import supervise
    from berth_visibility.resources import GROUP, VERSION

    async def start(supervisor: "Supervisor") -> None:
        kubeconfig = await start_cluster(supervisor, nodes, super_pods, dra_nodes, vendor_nodes)
        database_url = await start_berth(supervisor, kubeconfig, config)
        await start_visibility(supervisor, kubeconfig, database_url, GROUP, VERSION)
        supervisor.report_ready()

    supervise(_state(state_dir), OWNER, start)


def env(state_dir: options.SandboxDir = None, output: options.Output = options.Format.TEXT) -> None:
    """Print exports that point kubectl, psql and berth at it.

    They set `KUBECONFIG`, `KUBECACHEDIR`, `BERTH_STATE_DIR`, `BERTH_DATABASE_URL`, `BERTH_NATS_URL` and `PATH`.

    $ eval "$(berth sandbox env)"
    """
    from berth_sandbox import lifecycle

    state = _state(state_dir)
    if not lifecycle.is_running(state):
        raise BadInput(f"no sandbox is running in {state.path}: start one with `berth sandbox up`")
    sandbox = _describe(state)
    if output is options.Format.JSON:
        print(json.dumps(sandbox, indent=2))
        return
    exports = {
        "KUBECONFIG": sandbox["kubeconfig"],
        "KUBECACHEDIR": str(state.servers / "kubectl-cache"),  # Else kubectl leaves files in ~/.kube.
        "BERTH_STATE_DIR": sandbox["state_dir"],
        "BERTH_DATABASE_URL": sandbox["database_url"],
        "BERTH_NATS_URL": sandbox["nats_url"],
    }
    for name, value in exports.items():
        print(f"export {name}={shlex.quote(value)}")
    print(f'export PATH={shlex.quote(sandbox["tools_dir"])}:"$PATH"')


def down(state_dir: options.SandboxDir = None) -> None:
    """Stop the sandbox and remove all that it made.

    Files that you added stay, and so do the downloaded programs. It refuses the folder of a `berth up`.
    """
    from berth_sandbox import lifecycle

    state = _state(state_dir)
    removed = lifecycle.down(state)
    print(f"Removed the sandbox in {state.path}" if removed else f"There is no sandbox in {state.path}")
    if os.environ.get("BERTH_STATE_DIR") == str(state.path):
        print(
            "This shell still points to it: unset KUBECONFIG BERTH_STATE_DIR BERTH_DATABASE_URL BERTH_NATS_URL"
        )


for command in (demo.demo, up, env, down, sandbox_load.load, sandbox_load.audit, sandbox_fault.fault):
    app.command(cls=PlainCommand, rich_help_panel="Commands")(command)
app.command(cls=PlainCommand, hidden=True)(run)


def _state(state_dir: Path | None) -> "StateDir":
    from berth_servers.state import StateDir, default_sandbox_dir

    return StateDir(state_dir or default_sandbox_dir())


def _describe(state: "StateDir") -> dict[str, str]:
    from berth_servers.state import read_endpoints

    endpoints = read_endpoints(state.path)
    return {
        "state_dir": str(state.path),
        "tools_dir": str(state.tools),
        "kubeconfig": str(endpoints.kubeconfig),
        "database_url": endpoints.database_url,
        "nats_url": endpoints.nats_url,
    }


def _show_step(step: str) -> None:
    print(f"{step} ...", file=sys.stderr, flush=True)
