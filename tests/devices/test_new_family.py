"""A vendor is its family and one line in the registry."""

import json
from dataclasses import replace

import pytest

from berth_devices.hami import amounts, record
from berth_devices.hami.register import as_device, read_cards
from berth_devices.shared_gpu.family import SharedGpuFamily, quota_use
from berth_model.api import quantity
from berth_model.api.devices import Ask, DeviceRequest
from berth_model.api.quantity import is_accelerator
from berth_model.api.reasons import Reason
from berth_model.devices.family import Amendment, Names
from berth_model.devices.names import declare_resources
from berth_plugins import default_registry
from berth_sandbox.fleet import NodeSpec, node_manifest
from berth_sandbox.workload import pod_manifest
from tests.world import World, pod_fact

COUNT, SIZE, PICK = "acme.example/wafer", "acme.example/wafer-area", "acme.example/use-wafer-serial"
REGISTER = "hami.io/node-acme-register"


class Acme(SharedGpuFamily):
    name, lock = "acme", None

    def __init__(self, count=COUNT):
        self.count = count

    def names(self, settings):
        return Names(counts=(self.count,), sizes=(SIZE,), annotations=(PICK,))

    def virtual_resources(self, config):
        return frozenset((SIZE,))

    def read_devices(self, node, config):
        cards = read_cards(node.annotations, REGISTER) if REGISTER in node.annotations else ()
        return tuple(as_device(card, self.name, self.count, node.annotations) for card in cards)

    def read_request(self, pod, config):
        def read(position, container):
            count = amounts.read_number(container, self.count)
            return count and Ask(position, count, amounts.read_memory_mib(container, SIZE, 1))

        asks = amounts.read_asks(pod, read)
        return DeviceRequest(self.name, len(pod.containers), asks, resource=self.count) if asks else None

    def unsupported(self, pod, config):
        return []

    def lint(self, pod, config):
        return []

    def amend(self, container, pod, config):
        return Amendment({}, {})

    def is_handover_key(self, key, config):
        return key in (record.to_allocate_key(self.name), record.allocated_key(self.name))

    def find_entry(self, annotations, bound_to, phase):
        return None

    def quota_use(self, request, grants, config):
        return quota_use(grants, SIZE, "", 1)

    def handover(self, request, allocation, now_ms):
        return record.handover(request, allocation, self.name, "Acme", now_ms)


@pytest.fixture
def register(monkeypatch):
    """Does what one more line in `default_registry` does, for one test."""
    families = default_registry().families
    monkeypatch.setattr(quantity, "_DECLARED", dict(quantity._DECLARED))

    def add(family):
        registry = replace(default_registry(), device_families=(*families.values(), family))
        monkeypatch.setattr("tests.world.default_registry", lambda: registry)

    yield add
    monkeypatch.undo()
    declare_resources(families)


def acme_cluster(*names):
    """Each node has two devices of 1000 MiB."""
    world = World()
    cards = [
        {
            "id": f"w{it}",
            "index": it,
            "count": 10,
            "devmem": 1000,
            "devcore": 100,
            "type": "W",
            "health": True,
        }
        for it in range(2)
    ]
    for name in names:
        manifest = node_manifest(NodeSpec(name, gpus=0))
        manifest["metadata"].setdefault("annotations", {})[REGISTER] = json.dumps(cards)
        manifest["status"]["allocatable"][COUNT] = "20"
        world.put_node(manifest)
    return world


def asking(resources):
    return [{"name": "main", "image": "pause", "resources": {"limits": resources}}]


HALF = asking({COUNT: "1", SIZE: "500"})


def test_its_pods_are_placed_charged_as_devices_and_limited_by_a_capability(register):
    assert not is_accelerator(COUNT)
    register(Acme())
    world = acme_cluster("n")
    world.put({"kind": "Queue", "metadata": {"name": "default"}, "spec": {"capability": {COUNT: "1"}}})
    pods = world.pods("p", 3, containers=HALF)
    world.settle()
    assert world.placed(pods) == pods[:2]
    assert world.state.queues.capacity.total[COUNT] == 2000
    assert world.state.ledger.allocations[pods[0]].shares == {COUNT: 500, SIZE: 500}
    assert world.state.queues.usage.of_queue["default"][COUNT] == 1000
    refusal = world.state.waiting[pods[2]].refusal
    assert (refusal.reason, refusal.limit.resource) == (Reason.LIMIT, COUNT)
    world.finish(pods[0])
    world.settle()
    assert world.node_of(pods[2]) == "n"


@pytest.mark.parametrize("best", ["a", "b"])
def test_its_score_comes_before_the_node_policy(register, best):
    family = Acme()
    family.score = lambda request, account: int(account.node.name == best)
    register(family)
    world = acme_cluster("a", "b")
    world.pod("p", containers=HALF)
    world.settle()
    assert world.node_of("p") == best


SLIPS = {
    "a count": ({"acme.example/wafers": "1"}, {}, f"did you mean {COUNT}?"),
    "a size": ({COUNT: "1", "acme.example/wafer-aera": "1"}, {}, f"did you mean {SIZE}?"),
    "an annotation": ({COUNT: "1"}, {"acme.example/use-wafer-serials": "1"}, f"did you mean {PICK}?"),
    "a size as an annotation": ({COUNT: "1"}, {SIZE: "1"}, "put it under the container's limits."),
}


@pytest.mark.parametrize(("resources", "annotations", "advice"), SLIPS.values(), ids=SLIPS.keys())
def test_its_names_are_linted(register, resources, annotations, advice):
    manifest = pod_manifest("p", containers=asking(resources), annotations=annotations)
    assert pod_fact(manifest).warnings == ()
    register(Acme())
    [warning] = pod_fact(manifest).warnings
    assert warning.endswith(advice)


def test_declaring_a_resource_lifts_its_refusal_and_no_other(register):
    def obstacle(resource):
        return pod_fact(pod_manifest("p", containers=asking({resource: "1"}))).obstacle

    assert obstacle("metax-tech.com/sgpu").reason is Reason.UNSUPPORTED
    register(Acme("metax-tech.com/sgpu"))
    assert obstacle("metax-tech.com/sgpu") is None
    assert obstacle("kunlunxin.com/vxpu").reason is Reason.UNSUPPORTED
