"""Compares what each container received from its plugin with what it was allocated."""

from collections.abc import Iterator

import msgspec

from berth_sandbox.audit.cards import describe
from berth_sandbox.node.pod_status import RECEIVED, Received
from berth_sandbox.objects import KubePod
from berth_sandbox.plugins.hami import DeviceEntry


def swaps(pod: KubePod, entries: list[list[DeviceEntry]]) -> Iterator[str]:
    """A pod that never reached the plugin has received nothing."""
    try:
        received = msgspec.json.decode(pod.metadata.annotations.get(RECEIVED, "{}"), type=Received)
    except msgspec.DecodeError as error:
        yield f"cannot tell what it received: {RECEIVED}: {error}"
        return
    for container, entry in zip(pod.all_containers, entries, strict=True):
        if (got := received.get(container.name, [])) != entry:
            yield f"container {container.name} received {describe(got)} but was allocated {describe(entry)}"
