"""The sandbox's cluster: a real control plane, simulated nodes, and the tools to look at it."""

from pathlib import Path

from berth_kube.client import connect
from berth_sandbox.fleet import create_default_nodes, create_nodes, dra_fleet, vendor_fleet
from berth_sandbox.super_pods import create_super_pods
from berth_servers import programs
from berth_servers.control_plane import ControlPlane
from berth_servers.supervisor import Supervisor


async def start_cluster(
    supervisor: Supervisor, node_count: int, super_pods: int = 0, dra_nodes: int = 0, vendor_nodes: int = 0
) -> Path:
    """Returns the kubeconfig."""
    state = supervisor.state
    kubernetes, postgres = await programs.fetch_kubernetes(), await programs.fetch_postgres()
    _link(state.tools, kubernetes / "kubectl", postgres / "psql")

    supervisor.report_step("Starting the Kubernetes control plane")
    control_plane = ControlPlane(kubernetes, state.servers / "kubernetes", state.logs)
    for server in control_plane.in_start_order:
        await supervisor.add(server)

    supervisor.report_step("Starting the simulated nodes")
    kubeconfig = control_plane.kubeconfig
    await supervisor.add_module("nodes", "berth_sandbox.nodes", str(kubeconfig), settings={})
    # A sandbox that is started again, say after a reboot, keeps the nodes that it had.
    if not (has_nodes := control_plane.api_server.folder / "has-nodes").exists():
        async with connect(kubeconfig) as api:
            await create_default_nodes(api, node_count)
            await create_nodes(api, dra_fleet(dra_nodes) + vendor_fleet(vendor_nodes))
            if super_pods:
                await create_super_pods(api, super_pods)
        has_nodes.touch()
    return kubeconfig


def _link(folder: Path, *tools: Path) -> None:
    """Only these go on the user's PATH: their own folders also hold an openssl, a clear and much else."""
    folder.mkdir(exist_ok=True)
    for tool in tools:
        link = folder / tool.name
        link.unlink(missing_ok=True)
        link.symlink_to(tool)
