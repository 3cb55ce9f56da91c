"""Which node locks the binder frees when no handover is due."""

from dataclasses import replace
from unittest.mock import AsyncMock, patch

import pytest

from berth_binder.api.cluster import Cluster
from berth_binder.bind import locks
from berth_devices.hami.lock import HamiLock
from berth_model.api.objects import Allocation, AllocationState
from berth_query.scope import HIDDEN
from berth_query.scope.messages import for_namespace
from berth_sandbox.fleet import NodeSpec, node_manifest
from berth_sandbox.plugins import hami
from berth_sandbox.workload import pod_manifest
from tests.faultsim.apiserver import NODES, Api, ApiServer
from tests.faultsim.run import Run
from tests.world import World

AWAITING = {hami.TO_ALLOCATE: "GPU-0,NVIDIA,1000,0:;", hami.BIND_PHASE: "allocating"}
CASES = {
    "its pod is gone": (None, None, False),
    "its pod only holds room": ({}, AllocationState.HELD, False),
    "its pod is being bound": ({}, AllocationState.COMMITTED, True),
    "its pod awaits its devices": ({"nodeName": "n", "annotations": AWAITING}, AllocationState.BOUND, True),
}


@pytest.mark.parametrize(("fields", "charge", "stays"), CASES.values(), ids=CASES.keys())
async def test_a_lock_stays_only_while_it_protects_a_handover(fields, charge, stays):
    world, server = World(), ApiServer(lambda: 0)
    api, lock = Api(server, network=None), {hami.LOCK: "2020-01-01T00:00:00Z,default,p"}
    await api.post("/api/v1/nodes", node_manifest(NodeSpec("n", gpus=1, annotations=lock)))
    if fields is not None:
        await api.post("/api/v1/namespaces/default/pods", pod_manifest("p", gpus=1, **fields))
        world.state.ledger.put(Allocation("p.2", "default", "p", "n", {}, state=charge))
    await locks.free_if_stray(Cluster(api), world.state, HamiLock(), "n", now_ms=0)
    assert (hami.LOCK in server.objects[NODES]["", "n"]["metadata"]["annotations"]) == stays


async def test_a_foreign_lock_names_its_pod_in_the_form_that_is_hidden_from_other_tenants():
    state, api = World().state, Api(ApiServer(lambda: 0), network=None)
    lock = {hami.LOCK: "1970-01-01T00:00:00Z,default,p"}
    await api.post("/api/v1/nodes", node_manifest(NodeSpec("n", gpus=1, annotations=lock)))
    await api.post("/api/v1/namespaces/default/pods", pod_manifest("p", gpus=1, scheduler="other"))
    busy = await locks.free_if_stray(Cluster(api), state, HamiLock(), "n", now_ms=0)
    assert busy.why == "another scheduler holds its lock for pod default/p"
    assert for_namespace(state, "lab", None, busy.why).endswith(f"for pod {HIDDEN}")


def test_a_lock_left_on_a_quiet_node_is_freed():
    run = Run(0, None)
    run.workload.jobs = {name: replace(job, size=0) for name, job in run.workload.jobs.items()}
    run.workload.nodes["n0"]["metadata"]["annotations"][hami.LOCK] = "2020-01-01T00:00:00Z,default,gone"
    run.network.chances = {}
    with patch("tests.faultsim.mishaps.Mishaps.one", AsyncMock()):
        assert run.play().failure is None
    assert hami.LOCK not in run.server.objects[NODES]["", "n0"]["metadata"]["annotations"]
