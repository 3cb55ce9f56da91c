"""Shared devices are Berth's choice and not the kubelet's, so Berth puts them beside the pod's CPUs."""

from berth_model.api.config import Config
from berth_model.api.devices import Grant
from berth_model.api.objects import Shape
from berth_model.api.pod_rules import NumaShare
from berth_model.api.reasons import Cause, Miss
from berth_model.devices.family import Family
from berth_model.ledger import Account


def choose_near(
    family: Family, shape: Shape, shares: tuple[NumaShare, ...], account: Account, config: Config
) -> tuple[Grant, ...] | Miss:
    """The kubelet admits the pod with any devices, so only the pod's own policy makes this a must."""
    assert shape.devices
    anywhere = family.choose(shape.devices, account, config)
    if not shares or isinstance(anywhere, Miss):
        return anywhere
    zones, devices = {share.zone for share in shares}, account.node.devices
    if all(device.numa == 0 for device in devices):
        return anywhere  # That is also how a plugin says that it does not know.
    near = account.among({device.id for device in devices if device.numa in zones})
    choice = family.choose(shape.devices, near, config)
    if not isinstance(choice, Miss):
        return choice
    if shape.numa and shape.numa.policy in ("restricted", "single-numa-node"):
        return Miss(Cause.NUMA_ROOM, detail="its cards on the NUMA node where the kubelet would put its CPUs")
    return anywhere
