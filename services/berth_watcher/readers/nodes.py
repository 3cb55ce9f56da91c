"""Turns a node into its fact. What cannot be read is left out, and named in the node's problems."""

from berth_model.api.config import Config
from berth_model.api.devices import Device
from berth_model.api.objects import Node
from berth_model.api.quantity import Resources, add_to, parse_amount
from berth_model.devices.family import NodeView
from berth_model.devices.index import index_of
from berth_model.errors import BadInput
from berth_model.framework.registry import Registry
from berth_model.state.node_pool import OUTSIDE_POOL, is_in_pool
from berth_model.text import printable
from berth_watcher.missing_devices import find_missing_devices
from berth_watcher.readers.manifests import NodeManifest
from berth_watcher.readers.moves import read_maintenance_ms
from berth_watcher.readers.node_features import offered_features


def read_node(manifest: NodeManifest, config: Config, registry: Registry) -> Node:
    metadata = manifest.metadata
    if not is_in_pool(metadata.labels, config):
        return Node(metadata.name, labels=metadata.labels, taints=(OUTSIDE_POOL, *manifest.spec.taints))
    problems: dict[str, str] = {}
    allocatable: Resources = {}
    for name, text in sorted(manifest.status.allocatable.items()):
        resource = printable(name)
        try:
            if amount := parse_amount(resource, text):
                allocatable[resource] = amount
        except BadInput as error:
            problems[resource] = f"status.allocatable: {error}"
    view = NodeView(
        metadata.labels, metadata.annotations, allocatable, metadata.name, manifest.status.capacity
    )
    devices: list[Device] = []
    index = index_of(registry.families, config)
    for family in index.of_node(view):
        try:
            devices += family.read_devices(view, config)
        except BadInput as error:
            problems[family.name] = str(error)
        problems |= family.lint_node(view, config)
    for device in devices:
        if device.resource not in manifest.status.allocatable and device.resource in index.names.unadvertised:
            add_to(allocatable, {device.resource: device.slots})
    problems |= find_missing_devices(devices, allocatable, view.capacity, index.names.without_health)
    maintenance_ms = read_maintenance_ms(metadata, problems)
    return Node(
        name=metadata.name,
        allocatable=allocatable,
        labels=metadata.labels,
        taints=manifest.spec.taints,
        cordoned=manifest.spec.unschedulable,
        devices=tuple(devices),
        problems=problems,
        maintenance_ms=maintenance_ms,
        features=offered_features(manifest.status.declared_features),
    )
