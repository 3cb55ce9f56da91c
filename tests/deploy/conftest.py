import pytest

from berth_servers.control_plane import ControlPlane
from berth_servers.programs import fetch_kubernetes
from berth_servers.tools import fetch_helm
from tests.deploy.chart import Tools


@pytest.fixture(scope="package")
def tools(run_aside, tmp_path_factory):
    """With a control plane of their own: a release leaves CRDs behind, and a running Berth takes any pod."""
    folder, programs = tmp_path_factory.mktemp("cluster"), run_aside(fetch_kubernetes())
    servers = ControlPlane(programs, folder, logs=folder)
    run_aside(servers.start())
    yield Tools(run_aside(fetch_helm()), programs / "kubectl", servers.kubeconfig, folder)
    run_aside(servers.stop())
