import shutil

import pytest

from tests.e2e.conftest import cluster, sandbox  # noqa: F401
from tests.kubelet.confinement import SCRATCH, is_confined
from tests.kubelet.plugins import STOCK
from tests.kubelet.scene import Scene

collect_ignore = [] if STOCK.exists() else ["test_ascend_plugin.py"]


@pytest.fixture(scope="session", autouse=True)
def _confined():
    if not is_confined():
        pytest.exit("A kubelet must not run unconfined: use `make test-kubelet`", returncode=2)


@pytest.fixture
async def scene(cluster, worker_id):  # noqa: F811
    scene = Scene(cluster)
    yield scene
    await scene.close()
    # The sandbox takes its logs with it.
    shutil.copytree(cluster.sandbox.state_dir / "logs", SCRATCH / f"logs-{worker_id}", dirs_exist_ok=True)
