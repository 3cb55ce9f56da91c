"""The deciding services. Replay and simulation run these very classes; there is no second scheduler."""

from berth_inventory.service import Inventory
from berth_model.decider import Decider
from berth_model.family import Families
from berth_placement.service import Placement
from berth_queue_manager.service import QueueManager


def new_deciders(families: Families) -> list[Decider]:
    return [QueueManager(families), Placement(families), Inventory(families)]
