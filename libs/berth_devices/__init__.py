"""Device families: what each vendor's stock plugin publishes and expects. Pure."""

from berth_devices.ascend.family import Ascend
from berth_devices.ascend_vnpu.family import AscendVnpu
from berth_devices.nvidia.family import Nvidia
from berth_devices.volcano_vgpu.family import VolcanoVgpu
from berth_model.family import Families, Family

_ALL: tuple[Family, ...] = (Nvidia(), AscendVnpu(), Ascend(), VolcanoVgpu())
FAMILIES: Families = {family.name: family for family in _ALL}
