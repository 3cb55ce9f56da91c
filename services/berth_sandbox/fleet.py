"""Registers simulated nodes, as a kubelet and its device plugin would on a real machine."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

from berth_kube.client import Api, ApiError
from berth_model.errors import BadInput
from berth_sandbox import rules
from berth_sandbox.dra.drivers import CLIQUE_LABEL, DRIVER_STATE, Driver, DriverName, driver_of
from berth_sandbox.dra.publish import install_classes, publish
from berth_sandbox.node.registration import PluginName, register
from berth_sandbox.objects import NODES, SIMULATED, KubeNode
from berth_sandbox.plugins.vendors import VENDORS, Hardware, VendorName

T = TypeVar("T")

MODEL_LABEL = "nvidia.com/gpu.product"
GPU_MEMORY_MIB = {
    "A10": 23028,
    "A100": 81920,
    "H100": 81559,
    "L4": 23034,
    "L40S": 46068,
    "P100": 16384,
    "T4": 15360,
    "V100M16": 16384,
    "V100M32": 32768,
}
UNKNOWN_MODEL_MEMORY_MIB = 32768
PARALLEL_WRITES = 8

_NOT_READY_TAINT = "node.kubernetes.io/not-ready"


@dataclass(frozen=True)
class NodeSpec:
    name: str
    cpu_milli: int = 64000
    memory_mib: int = 262144
    gpus: int = 0
    model: str = "A100"
    gpu_memory_mib: int | None = None
    slots: int = 10
    plugin: PluginName = "hami"
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[Mapping[str, str]] = ()
    pods: int = 110
    allocatable: Mapping[str, str | int] = field(default_factory=dict)
    address: str = ""
    driver: DriverName | None = None
    """A DRA driver, in place of the device plugin."""
    clique: str = ""
    """The NVLink domain. With a DRA driver, the node also has a ComputeDomain channel."""
    vendor: VendorName | None = None
    """Its cards and plugin, in place of NVIDIA's. The vendor fixes the model, the memory and the slots."""

    @property
    def card_memory_mib(self) -> int:
        return self.gpu_memory_mib or GPU_MEMORY_MIB.get(self.model, UNKNOWN_MODEL_MEMORY_MIB)

    @property
    def dra_driver(self) -> Driver | None:
        if self.driver is None:
            return None
        return Driver(self.driver, self.gpus, self.model, self.card_memory_mib, bool(self.clique))


_DEFAULT_FLEET = (
    NodeSpec("gpu-a100", gpus=4),
    NodeSpec("gpu-t4", gpus=2, model="T4", plugin="hami-text"),
    NodeSpec("gpu-plain", gpus=2, model="L4", plugin="plain"),
    NodeSpec("cpu"),
)
_DRA_FLEET = (
    NodeSpec(
        "dra-h100", gpus=4, model="H100", driver="nvidia", clique="7b9c1e52-3f0a-4d68-9a41-c2e5d8f06b13.1"
    ),
    NodeSpec("dra-mig", gpus=2, driver="nvidia-mig"),
    NodeSpec("dra-hami", gpus=2, model="L40S", driver="hami"),
)
_VENDOR_FLEET = tuple(NodeSpec(name, gpus=4, vendor=name) for name in VENDORS)


def node_manifest(spec: NodeSpec) -> dict[str, Any]:
    labels = {SIMULATED: "true", "kubernetes.io/hostname": spec.name, "kubernetes.io/os": "linux"}
    annotations: dict[str, str] = {}
    resources = {"cpu": f"{spec.cpu_milli}m", "memory": f"{spec.memory_mib}Mi", "pods": str(spec.pods)}
    if spec.gpus and not spec.vendor:
        labels[MODEL_LABEL] = spec.model
    if spec.clique:
        labels[CLIQUE_LABEL] = spec.clique
    if driver := spec.dra_driver:
        annotations = {DRIVER_STATE: msgspec.json.encode(driver).decode()}
    elif spec.vendor:
        hardware = Hardware(spec.vendor, spec.gpus)
        resources |= {name: str(amount) for name, amount in hardware.resources().items()}
        annotations = hardware.annotations(spec.name)
    elif spec.gpus:
        registration = register(
            spec.plugin, spec.name, spec.gpus, spec.model, spec.card_memory_mib, spec.slots
        )
        resources |= {name: str(amount) for name, amount in registration.resources.items()}
        annotations = registration.annotations
    resources |= {name: str(quantity) for name, quantity in spec.allocatable.items()}
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady", "lastTransitionTime": now}
    addresses = [{"type": "InternalIP", "address": spec.address}] if spec.address else []
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": spec.name,
            "labels": {**labels, **spec.labels},
            "annotations": {**annotations, **spec.annotations},
        },
        "spec": {"taints": [dict(taint) for taint in spec.taints]},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [ready],
            "addresses": addresses,
        },
    }


async def create_nodes(
    api: Api, specs: Iterable[NodeSpec], on_created: Callable[[], None] = lambda: None
) -> None:
    """On return the nodes are Ready and schedulable. One that already exists in that size is left alone."""

    async def create(spec: NodeSpec) -> None:
        await _create_node(api, spec)
        on_created()

    specs = list(specs)
    await install_classes(api, (driver for spec in specs if (driver := spec.dra_driver)))
    await for_each(specs, create)


async def create_default_nodes(api: Api, count: int = 4) -> None:
    await create_nodes(api, default_fleet(count))


def default_fleet(count: int) -> list[NodeSpec]:
    """`gpu-a100`, `gpu-t4`, `gpu-plain` and `cpu-1`, then `gpu-a100-2` and so on."""
    return _in_turn(_DEFAULT_FLEET, count)


def dra_fleet(count: int) -> list[NodeSpec]:
    """`dra-h100`, `dra-mig` and `dra-hami`, then `dra-h100-2` and so on."""
    return _in_turn(_DRA_FLEET, count)


def vendor_fleet(count: int) -> list[NodeSpec]:
    """`hygon`, `iluvatar` and the other vendors, then `hygon-2` and so on."""
    return _in_turn(_VENDOR_FLEET, count)


def _in_turn(kinds: Sequence[NodeSpec], count: int) -> list[NodeSpec]:
    specs = []
    for position in range(count):
        lap, kind = divmod(position, len(kinds))
        spec = kinds[kind]
        specs.append(replace(spec, name=f"{spec.name}-{lap + 1}") if lap or not spec.gpus else spec)
    return specs


async def _create_node(api: Api, spec: NodeSpec) -> None:
    manifest, is_new = node_manifest(spec), True
    try:
        node = msgspec.json.decode(await api.post(NODES, manifest), type=KubeNode)
    except ApiError as error:
        if error.status != 409:
            raise
        node = msgspec.json.decode(await api.get(f"{NODES}/{spec.name}"), type=KubeNode)
        same_size = rules.amounts(node.status.allocatable) == rules.amounts(manifest["status"]["allocatable"])
        if SIMULATED not in node.metadata.labels or not same_size:
            raise BadInput(
                f"a different node named {spec.name} exists; delete it or rename this one"
            ) from None
        is_new = False
    if driver := driver_of(node):
        await publish(api, node, driver, new_node=is_new)
    # Admission taints every new node, and no node lifecycle controller runs here to lift that.
    if any(taint.key == _NOT_READY_TAINT for taint in node.spec.taints):
        await api.patch(node.path, {"spec": manifest["spec"]})


async def for_each(items: Iterable[T], action: Callable[[T], Awaitable[None]]) -> None:
    """A few at a time, started in order. The first failure ends the rest and is raised as itself."""
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await action(item)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(PARALLEL_WRITES):
                workers.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
