"""Huawei's Ascend plugin with `-volcanoType=true`. It mounts what the oldest unconsumed pod of a size lists."""

import asyncio
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from berth_sandbox import rules
from berth_sandbox.hami import AllocateFailed, Grant
from berth_sandbox.objects import Node, Pod
from berth_sandbox.patient import PatientApi

RESOURCES = ("huawei.com/Ascend910", "huawei.com/Ascend310P", "huawei.com/Ascend310")
BASE_INFOS = "baseDeviceInfos"
SUPER_POD = "superPodID"
REAL = "huawei.com/AscendReal"
CONFIGURATION = "ascend.kubectl.kubernetes.io/ascend-910-configuration"
PREDICATE_TIME = "predicate-time"
CONSUMED = 2**64 - 1
UNHEALTHY_CHIPS = "sandbox.berth.dev/unhealthy-chips"
NETWORK_UNHEALTHY_CHIPS = "sandbox.berth.dev/network-unhealthy-chips"
SUB_HEALTHY_CHIPS = "sandbox.berth.dev/sub-healthy-chips"
SWITCH_STATUS = "sandbox.berth.dev/switch-status"

_TRIES = 3


class _Chip(msgspec.Struct):
    address: str = msgspec.field(default="", name="IP")
    super_device: int = msgspec.field(default=0, name="SuperDeviceID")


def base_infos(node: str, model: str, count: int) -> str:
    seed = zlib.crc32(node.encode()) % 2**16
    chips = {
        f"{model}-{at}": _Chip(f"10.{seed >> 8}.{seed & 255}.{at + 1}", seed * 64 + at) for at in range(count)
    }
    return msgspec.json.encode(chips).decode()


def chips_of(node: Node) -> dict[str, _Chip]:
    try:
        return msgspec.json.decode(node.metadata.annotations.get(BASE_INFOS, "{}"), type=dict[str, _Chip])
    except msgspec.DecodeError:
        return {}


def listed(annotations: Mapping[str, str], key: str) -> list[str]:
    return [name for name in annotations.get(key, "").split(",") if name]


def device_info(
    name: str, model: str, chips: Sequence[str], annotations: Mapping[str, str]
) -> dict[str, Any]:
    """The ConfigMap of a node. Like the real one's, its list of free chips cannot be relied on."""
    resource, unhealthy = f"huawei.com/{model}", listed(annotations, UNHEALTHY_CHIPS)
    faults = [
        {"fault_type": "CardUnhealthy", "npu_name": chip, "fault_handling": "SubHealthFault"}
        for chip in listed(annotations, SUB_HEALTHY_CHIPS)
    ]
    lists = {
        resource: ",".join(sorted(set(chips) - set(unhealthy))),
        f"{resource}-Unhealthy": ",".join(sorted(unhealthy)),
        f"{resource}-NetworkUnhealthy": ",".join(sorted(listed(annotations, NETWORK_UNHEALTHY_CHIPS))),
        f"{resource}-Recovering": "",
        f"{resource}-Fault": msgspec.json.encode(faults).decode(),
    }
    info = {
        "DeviceInfo": {"DeviceList": lists, "UpdateTime": int(time.time())},
        "SuperPodID": _super_pod(annotations),
    }
    metadata = {
        "name": f"mindx-dl-deviceinfo-{name}",
        "namespace": "kube-system",
        "labels": {"mx-consumer-cim": "true"},
    }
    switch = {"NodeStatus": annotations.get(SWITCH_STATUS, "Healthy")}
    data = {
        "DeviceInfoCfg": msgspec.json.encode(info).decode(),
        "SwitchInfoCfg": msgspec.json.encode(switch).decode(),
    }
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def match(pods: Sequence[Pod], resource: str, count: int) -> Pod | None:
    """The pod that a call for `count` chips is taken to be for."""
    candidates = [
        pod
        for pod in pods
        if any(resource in container.resources.limits for container in pod.spec.containers)
        and not (pod.finished or pod.metadata.deletion_timestamp)
        and len(listed(pod.metadata.annotations, resource)) == count
        and pod.metadata.annotations.get(PREDICATE_TIME) != str(CONSUMED)
    ]
    return min(candidates, key=_predicate_time, default=None)


class HuaweiPlugin:
    def __init__(self, api: PatientApi, resource: str) -> None:
        self._api, self._resource = api, resource

    def runs_on(self, node: Node) -> bool:
        return BASE_INFOS in node.metadata.annotations and self._resource in node.status.allocatable

    async def allocate(self, node: Node, count: int) -> list[Grant]:
        if count == len(chips := chips_of(node)):
            return _grants(list(chips))
        for attempt in range(_TRIES):
            await asyncio.sleep(min(attempt, 1))
            if pod := match(await self._api.pods_on(node.metadata.name), self._resource, count):
                await self._api.patch(
                    pod.path, {"metadata": {"annotations": {PREDICATE_TIME: str(CONSUMED)}}}
                )
                return _grants(listed(pod.metadata.annotations, self._resource))
        raise AllocateFailed("not get valid pod")

    async def recover(self, node: Node, pod: Pod) -> list[list[Grant]]:
        annotations = pod.metadata.annotations
        if annotations.get(PREDICATE_TIME) != str(CONSUMED):
            return []
        return [_grants(listed(annotations, REAL) or listed(annotations, self._resource))]

    async def record(self, node: Node, pod: Pod, grants: Sequence[Grant]) -> None:
        """The real one learns from the kubelet which pod got what. It skips a pod that has `AscendReal`."""
        chips, names = chips_of(node), [grant.uuid for grant in grants]
        devices = [
            {
                "device_id": name.rpartition("-")[2],
                "device_ip": chip.address,
                "super_device_id": str(chip.super_device),
            }
            for name in names
            if (chip := chips.get(name))
        ]
        host = next((each.address for each in node.status.addresses if each.type == "InternalIP"), "")
        configuration = {
            "pod_name": pod.metadata.name,
            "server_id": pod.metadata.uid,
            "server_ip": host,
            "host_ip": host,
        }
        details = {"super_pod_id": _super_pod(node.metadata.annotations), "devices": devices}
        annotations = {REAL: ",".join(names), "huawei.com/kltDev": ",".join(names)}
        annotations[CONFIGURATION] = msgspec.json.encode(configuration | details).decode()
        seed = zlib.crc32(pod.metadata.uid.encode())
        patch = {
            "metadata": {
                "uid": pod.metadata.uid,
                "annotations": {} if REAL in pod.metadata.annotations else annotations,
            },
            "status": {"podIP": f"100.{64 + seed % 64}.{seed >> 8 & 255}.{seed >> 16 & 255}"},
        }
        await self._api.patch(f"{pod.path}/status", patch)


def double_bookings(pods: Sequence[Pod]) -> Iterator[tuple[str, str]]:
    """Chips, and who holds them."""
    holders: dict[str, list[str]] = {}
    for pod in pods:
        for name in _allocated(pod) if pod.spec.node_name and not pod.finished else ():
            holders.setdefault(f"{pod.spec.node_name}/{name}", []).append(pod.key)
    return ((chip, f"held by {', '.join(keys)}") for chip, keys in holders.items() if len(keys) > 1)


def swaps(pods: Sequence[Pod]) -> Iterator[tuple[str, str]]:
    for pod in pods:
        real, allocated = listed(pod.metadata.annotations, REAL), _allocated(pod)
        if real and sorted(real) != sorted(allocated):
            yield (
                pod.key,
                f"it received {','.join(real)} but was allocated {','.join(allocated) or 'nothing'}",
            )


def _allocated(pod: Pod) -> list[str]:
    """HAMi's plugin has JSON under the same key."""
    annotations, wanted = pod.metadata.annotations, rules.pod_requests(pod)
    keys = (key for key in RESOURCES if wanted[key] and not annotations.get(key, "").startswith("["))
    return [name for key in keys for name in listed(annotations, key)]


def _grants(names: Sequence[str]) -> list[Grant]:
    return [Grant(name, 0, 0) for name in names]


def _super_pod(annotations: Mapping[str, str]) -> int:
    text = annotations.get(SUPER_POD, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else -1


def _predicate_time(pod: Pod) -> int:
    text = pod.metadata.annotations.get(PREDICATE_TIME, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 20 else CONSUMED
