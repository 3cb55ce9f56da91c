"""What others placed is never undercharged, and a sharing plugin's slots never pass for whole cards."""

import pytest

from berth_model.api import events as e
from berth_sandbox.fleet import NodeSpec, node_manifest
from berth_sandbox.node.registration import card_uuid
from berth_sandbox.plugins.hami import ALLOCATED, REGISTER
from berth_sandbox.workload import pod_manifest
from tests.world import World, container

FOREIGN = {"scheduler": "default-scheduler", "nodeName": "n"}
NODE = {"gpus": 2, "gpu_memory_mib": 100}
A, B = card_uuid("n", 0), card_uuid("n", 1)
HALF = {"gpus": 1, "gpumem": 50, "gpucores": 20}
AFTER_INIT = {"initContainers": [container("init")], "containers": [container("app", gpu=1, gpumem=50)]}
BOTH_ASK = AFTER_INIT | {"initContainers": [container("init", gpu=1, gpumem=90)]}
TYPO = {"hami.io/gpu-scheduler-policy": "binpak"}

# The pod, its record, the MiB and cores charged to each card, and why the worst is assumed.
RECORDS = {
    "as asked": (HALF, f"{A},NVIDIA,50,20:;", [(50, 20), (0, 0)], ""),
    "more than asked": (HALF, f"{A},NVIDIA,70,30:;", [(70, 30), (0, 0)], ""),
    "less than asked": (HALF, f"{A},NVIDIA,1,0:;", [(50, 20), (0, 0)], ""),
    "no limit": (HALF, f"{A},NVIDIA,0,20:;", [(100, 20), (0, 0)], ""),
    "beside a mistyped annotation": (
        HALF | {"annotations": TYPO},
        f"{A},NVIDIA,50,20:;",
        [(50, 20), (0, 0)],
        "",
    ),
    "an unknown card": (HALF, "GPU-x,NVIDIA,50,20:;", [(50, 20), (50, 20)], "no device"),
    "too few cards": (HALF | {"gpus": 2}, f"{A},NVIDIA,60,20:;", [(60, 20), (50, 20)], "fewer devices"),
    "none": (HALF, "", [(50, 20), (50, 20)], "no readable record"),
    "at an init container that does not ask": (AFTER_INIT, f"{A},NVIDIA,50,0:;;", [(50, 0), (0, 0)], ""),
    "no entry for init containers": (AFTER_INIT, f"{B},NVIDIA,50,0:;", [(0, 0), (50, 0)], ""),
    "an init container that is done": (
        BOTH_ASK,
        f"{B},NVIDIA,90,0:;{B},NVIDIA,50,0:;",
        [(0, 0), (50, 0)],
        "",
    ),
    "one whose card the kubelet reuses": (
        BOTH_ASK,
        f"{A},NVIDIA,90,0:;{B},NVIDIA,50,0:;",
        [(50, 0), (50, 0)],
        "",
    ),
    "a container left out": (BOTH_ASK, f"{A},NVIDIA,50,0:;;", [(50, 0), (50, 0)], "one entry for each"),
}


def charges(world):
    account = world.state.ledger.nodes["n"]
    return [(account.use(card.id).memory_mib, account.use(card.id).cores) for card in account.node.devices]


@pytest.mark.parametrize("cards_come_late", [False, True])
@pytest.mark.parametrize(("pod", "record", "charged", "doubt"), RECORDS.values(), ids=RECORDS.keys())
def test_a_foreign_record_is_checked_against_the_request(pod, record, charged, doubt, cards_come_late):
    world = World()
    world.node("n", **{} if cards_come_late else NODE)
    manifest = pod_manifest("foreign", **pod, **FOREIGN)
    manifest["metadata"]["annotations"][ALLOCATED] = record
    initialized = {"phase": "Running", "conditions": [{"type": "Initialized", "status": "True"}]}
    world.put_pod(manifest | {"status": initialized})
    world.settle()
    world.node("n", **NODE)
    world.settle()
    allocation = world.state.ledger.allocations["foreign"]
    assert (charges(world), allocation.assumed) == (charged, bool(doubt))
    assert doubt in allocation.doubt
    assert world.replay().differences == []


def test_a_card_that_vanishes_under_a_known_pod_does_not_block_the_others():
    world = World()
    world.node("n", **NODE)
    world.pod("foreign", annotations={ALLOCATED: f"{B},NVIDIA,50,20:;"}, **HALF, **FOREIGN)
    world.settle()
    world.node("n", **NODE | {"gpus": 1})
    world.settle()
    assert charges(world) == [(0, 0)]


@pytest.mark.parametrize(("record", "second"), [("GPU-v,NVIDIA,30,0:", (0, 0)), ("", (30, 0))])
def test_a_pod_is_charged_in_every_family_that_it_asks_of(record, second):
    world, size = World(), "volcano.sh/vgpu-memory"
    register = {"volcano.sh/node-vgpu-register": "GPU-v,10,100,T4,true:GPU-w,10,100,T4,true:"}
    world.node("n", annotations=register, **NODE)
    other = {"name": "other", "resources": {"limits": {"volcano.sh/vgpu-number": "1", size: "30"}}}
    annotations = {ALLOCATED: f"{A},NVIDIA,50,0:;;", "volcano.sh/vgpu-ids-new": record}
    world.pod(
        "foreign", containers=[container("app", gpu=1, gpumem=50), other], annotations=annotations, **FOREIGN
    )
    world.settle()
    assert charges(world) == [(50, 0), (0, 0), (30, 0), second]


def unregistered(**fields):
    manifest = node_manifest(NodeSpec("n", **NODE, **fields))
    del manifest["metadata"]["annotations"][REGISTER]
    return manifest


COUNT, REPLICAS = "nvidia.com/gpu.count", "nvidia.com/gpu.replicas"
SIGNS = {
    "HAMi's label": ({"gpu": "on"}, {}, "matches hamiNodeSelector"),
    "a configured label": ({"pool": "a"}, {"hamiNodeSelector": {"pool": "a"}}, "matches hamiNodeSelector"),
    "no selector": ({"gpu": "on"}, {"hamiNodeSelector": {}}, ""),
    "more slots than cards": ({COUNT: "2"}, {}, COUNT),
    "as many as cards": ({COUNT: "20"}, {}, ""),
    "time slices": ({COUNT: "2", REPLICAS: "10"}, {}, ""),
    "a garbled label": ({COUNT: "two"}, {}, ""),
}


@pytest.mark.parametrize(("labels", "settings", "words"), SIGNS.values(), ids=SIGNS.keys())
def test_a_hami_node_without_its_register_is_not_taken_for_a_plain_one(labels, settings, words):
    world = World(**settings)
    world.put_node(unregistered(labels=labels))
    world.pod("p", gpus=1)
    world.settle()
    assert words in world.reason("p") if words else world.node_of("p") == "n"


@pytest.mark.parametrize(
    "handshake", ["Requesting_2026-01-01 00:00:00", "Deleted_2026-01-01 00:00:00", "Reported"]
)
@pytest.mark.parametrize("labels", [{}, {"gpu": "on"}])
def test_a_node_that_hami_has_left_says_all_that_opens_it(handshake, labels):
    world, key = World(), "hami.io/node-handshake"
    world.node("n", gpus=2, plugin="plain", labels=labels, annotations={key: handshake})
    world.pod("p", gpus=1)
    world.settle()
    assert f"if NVIDIA's own has replaced it, remove the annotation {key}" in world.reason("p")
    assert ("change its labels" in world.reason("p")) == bool(labels)
    world.node("n", gpus=2, plugin="plain")
    world.settle()
    assert world.node_of("p") == "n"


def test_its_pods_shares_betray_it_too_and_are_not_evicted_for_that():
    world = World()
    world.node("n", **NODE)
    world.pod("old", **HALF)
    world.settle()
    world.put_node(unregistered())
    world.pod("p", gpus=1, priority=10)
    world.advance(600_000)
    assert "no longer registers" in world.reason("p")
    assert world.events(e.EvictionOrdered) == []
    world.node("n", **NODE)
    world.settle()
    assert world.node_of("p") == "n"
