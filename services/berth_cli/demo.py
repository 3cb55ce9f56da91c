"""`berth sandbox demo`."""

import shlex
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from berth_cli import options

if TYPE_CHECKING:
    from berth_kube.client import Api

_NEXT = """
What to try next:

  export PATH={programs}:"$PATH"; eval "$(berth sandbox env{flag})"

  berth console                               # all of this on a web page, with a slider for time
  kubectl -n demo describe pod big-model      # the same reason, as a condition and an Event
  kubectl -n demo delete pod notebook         # big-model starts at once
  berth get allocations --at 1m               # the ledger as it was a minute ago
  berth events --follow                       # every fact and decision as it happens
  psql "$BERTH_DATABASE_URL" -c 'SELECT pod, node, state, devices FROM allocations'
  nats --server "$BERTH_NATS_URL" subscribe 'berth.events.>'    # or any other NATS client

  berth sandbox down{flag}"""


def demo(state_dir: options.SandboxDir = None) -> None:
    """Start the sandbox, and show Berth at work on a small workload."""
    import asyncio
    import subprocess

    from berth_kube.client import connect
    from berth_sandbox import showcase
    from berth_servers.state import default_sandbox_dir, read_endpoints

    folder = state_dir or default_sandbox_dir()

    def show(title: str, *command: str) -> None:
        print(f"\n# {title}\n$ berth {shlex.join(command)}", flush=True)
        place = f"--state-dir={folder}"
        if status := subprocess.run([sys.executable, "-P", "-m", "berth_cli", *command, place]).returncode:
            raise typer.Exit(status)

    def act(step: Callable[["Api"], Awaitable[None]]) -> None:
        async def connected() -> None:
            async with connect(read_endpoints(folder).kubeconfig) as api:
                await step(api)

        asyncio.run(connected())

    show("A real control plane, simulated GPU nodes, and Berth's five services", "sandbox", "up")
    act(showcase.submit_mixed_workload)
    show("Eight pods run, and seven of them have cards or shares of cards", "get", "devices")
    show("One does not fit", "why", showcase.WAITING_POD)
    act(showcase.submit_reclaim)
    show(
        "A Job borrowed two cards, until a gang came for its queue's share",
        "events",
        "--type=eviction.ordered",
    )
    show("Now the gang has them", "get", "queues")
    show("Every decision can be run again from the log", "replay", "--verify")
    flag = f" --state-dir {shlex.quote(str(folder))}" if state_dir else ""
    print(_NEXT.format(programs=shlex.quote(str(Path(sys.executable).parent)), flag=flag))
