"""`berth sandbox`: a real local control plane with simulated nodes, and Berth on it."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from berth_cli import demo, options, sandbox_fault, sandbox_load
from berth_cli.up import start_berth
from berth_model.errors import BadInput

if TYPE_CHECKING:
    from berth_servers.state import StateDir
    from berth_servers.supervisor import Supervisor

app = typer.Typer(
    help="A real local control plane with simulated nodes, and Berth on it.", no_args_is_help=True
)

DEFAULT_NODES = 4
Nodes = Annotated[int, typer.Option(min=0, help="How many simulated GPU nodes a new sandbox has.")]
SuperPods = Annotated[
    int, typer.Option(min=0, max=100, help="How many SuperPoDs of 48 Ascend nodes a new sandbox also has.")
]


@app.command()
def up(
    state_dir: options.StateDir = None,
    config: options.ConfigFile = None,
    nodes: Nodes = DEFAULT_NODES,
    super_pods: SuperPods = 0,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Start the sandbox in the background, and return when it is ready."""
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


@app.command(hidden=True)
def run(
    state_dir: options.StateDir = None,
    config: options.ConfigFile = None,
    nodes: Nodes = DEFAULT_NODES,
    super_pods: SuperPods = 0,
) -> None:
    """The supervisor, which `up` runs in the background."""
    from berth_sandbox.cluster import start_cluster
    from berth_sandbox.lifecycle import OWNER
    from berth_servers.supervisor import supervise

    async def start(supervisor: "Supervisor") -> None:
        kubeconfig = await start_cluster(supervisor, nodes, super_pods)
        await start_berth(supervisor, kubeconfig, config)

    supervise(_state(state_dir), OWNER, start)


@app.command()
def env(state_dir: options.StateDir = None, output: options.Output = options.Format.TEXT) -> None:
    """Print exports for `eval` that point kubectl, psql and berth at the sandbox."""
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


@app.command()
def down(state_dir: options.StateDir = None) -> None:
    """Stop the sandbox and remove all that it made. Downloaded programs stay in the cache."""
    from berth_sandbox import lifecycle

    state = _state(state_dir)
    removed = lifecycle.down(state)
    print(f"Removed the sandbox in {state.path}" if removed else f"There is no sandbox in {state.path}")


app.command()(sandbox_load.load)
app.command()(sandbox_load.audit)
app.command()(sandbox_fault.fault)
app.command()(demo.demo)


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
