"""`berth get nodes` tells idle cards from those that are held, reserved or of no use to a pod."""

import pytest
from msgspec.structs import replace

from berth_cli.output.tables import TABLES
from berth_model.api import events as e
from berth_model.api.selectors import Taint
from berth_query.views.nodes import node_rows
from tests.world import World


@pytest.mark.parametrize(
    ("plugin", "priority", "devices", "note"),
    [
        ("hami", 10, "0 of 4 idle, 3 held", "room is held for default/big"),
        ("hami", 0, "0 of 4 idle, 3 reserved", "room is reserved for default/big"),
        ("plain", 10, "1/4 nvidia.com/gpu, 3 held", "room is held for default/big"),
        ("plain", 0, "1/4 nvidia.com/gpu, 3 reserved", "room is reserved for default/big"),
    ],
)
def test_cards_that_wait_for_a_pod(plugin, priority, devices, note):
    world = World(gangs={"reserveAfterSeconds": 1})
    world.node("n", gpus=4, plugin=plugin)
    world.pod("small", gpus=1)
    world.settle()
    world.pod("big", gpus=4, priority=priority)
    world.advance(5000)
    assert TABLES["nodes"].cells(*node_rows(world.state))[4:] == (devices, note)


NOT_READY = (Taint("node.kubernetes.io/not-ready", "NoSchedule"),)


@pytest.mark.parametrize(
    ("plugin", "cpu", "changes", "devices", "note"),
    [
        ("hami", "1", {}, "3 of 4 idle", ""),
        ("hami", "64", {}, "0 of 4 idle, 3 stranded", ""),
        ("plain", "64", {}, "1/4 nvidia.com/gpu, 3 stranded", ""),
        ("hami", "1", {"cordoned": True}, "0 of 4 idle, 4 cordoned", "cordoned"),
        ("hami", "1", {"taints": NOT_READY}, "0 of 4 idle, 4 faulty", "it is not ready"),
    ],
)
def test_a_card_is_idle_only_if_a_pod_could_have_it(plugin, cpu, changes, devices, note):
    world = World()
    world.node("n", gpus=4, plugin=plugin)
    world.pod("p", gpus=1, cpu=cpu)
    world.settle()
    world.observe(e.NodeObserved(replace(world.state.ledger.nodes["n"].node, **changes)))
    (row,) = node_rows(world.state)
    assert TABLES["nodes"].cells(row)[4:] == (devices, note)
    assert row.idle_devices == (3 if plugin == "hami" else 0)  # Scripts rely on what it has always counted.
