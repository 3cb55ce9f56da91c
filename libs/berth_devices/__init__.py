"""Device families: what each vendor's stock plugin publishes and expects. Pure."""

from berth_devices.nvidia.family import Nvidia
from berth_model.family import Families

FAMILIES: Families = {family.name: family for family in (Nvidia(),)}
