"""The names that all families declare, and the refusal of shared devices that no family serves."""

import re

from berth_model.api.config import Config
from berth_model.api.config.devices import DeviceConfig
from berth_model.api.quantity import declare_accelerators
from berth_model.devices.family import Families, PodView
from berth_model.devices.index import all_names, index_of

# Their plugins need a handover of their own, so counting them as plain resources would fail the pod.
# A family that declares one of them lifts its refusal.
_NEEDS_A_FAMILY = re.compile(
    r"cambricon\.com/(vmlu|mlu\d*\.smlu)|hygon\.com/[dh]cu(num|mem|cores)|mthreads\.com/[vs]gpu"
    r"|metax-tech\.com/(sgpu|vcore|vmemory)|iluvatar\.ai/.*(vgpu|vMem|vCore|vcuda)"
    r"|kunlunxin\.com/vxpu|enflame\.com/(vgcu|drs-gcu|gcu-memory|gcu-core)"
)


def declare_resources(families: Families) -> None:
    """Only the default names, since stored amounts must not change their unit with the configuration."""
    names = all_names(families.values(), DeviceConfig())
    declare_accelerators((*names.counts, *names.model_counts), names.sizes)


def known_device_classes(families: Families) -> dict[str, str]:
    """Each with the resource that its devices count as, by its default name."""
    declared = (family.names(DeviceConfig()) for family in families.values())
    return {name: names.counts[0] for names in declared for name in names.device_classes}


def unsupported_devices(families: Families, pod: PodView, config: Config) -> list[str]:
    """What the pod needs of any vendor that Berth cannot honour. It then waits."""
    index, needs = index_of(families, config), []
    for resource in (name for each in pod.containers for name in each.resources):
        if _NEEDS_A_FAMILY.match(resource):
            names = index.names
            if resource not in (*names.counts, *names.model_counts, *names.sizes):
                needs.append(f"the resource {resource}")
    return needs + [need for family in index.of_pod(pod) for need in family.unsupported(pod, config)]
