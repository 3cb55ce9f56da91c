"""When a device fails, the kubelet's count falls up to half a minute before the plugin says which one it is."""

from collections.abc import Container, Iterator, Mapping, Sequence

from berth_devices.hami.register import CORDON
from berth_model.api.devices import Device
from berth_model.api.quantity import Resources, parse_amount


def find_missing_devices(
    devices: Sequence[Device],
    allocatable: Resources,
    capacity: Mapping[str, str],
    without_health: Container[str] = (),
) -> Iterator[tuple[str, str]]:
    """The families of which any device may be the failed one, each with its problem."""
    for resource in dict.fromkeys(device.resource for device in devices):
        listed = [device for device in devices if device.resource == resource]
        healthy = [device for device in listed if device.healthy]
        advice = ""
        if resource in without_health:
            healthy = [device for device in healthy if not device.cordoned]
            advice = f"; name it in the annotation {CORDON}"
        expected = sum(device.slots for device in healthy)
        if any(device.profiles for device in listed):
            # The kubelet counts a MIG card by the plugin's split count, which the register does not show.
            expected = parse_amount(resource, capacity.get(resource, "0")) * len(healthy) // len(listed)
        # With none at all, no pod fits anyway.
        if 0 < (offered := allocatable.get(resource, 0)) < expected:
            yield (
                listed[0].family,
                f"the kubelet offers {offered} {resource} where the healthy devices have {expected}, "
                f"and the plugin has not said which has failed{advice}",
            )
