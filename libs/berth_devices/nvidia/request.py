"""Reads what a pod asks of NVIDIA cards."""

from typing import get_args

from berth_devices.hami.register import MAX_CARDS, MAX_INT32
from berth_model.config import CardPolicy
from berth_model.devices import Ask, DeviceRequest
from berth_model.errors import BadInput
from berth_model.family import ContainerView, PodView
from berth_model.quantity import parse_quantity
from berth_model.text import advise, quoted

FAMILY = "nvidia"
WHOLE = 100

COUNT = "nvidia.com/gpu"
MEMORY = "nvidia.com/gpumem"
MEMORY_PERCENT = "nvidia.com/gpumem-percentage"
CORES = "nvidia.com/gpucores"
PRIORITY = "nvidia.com/priority"
SIZES = (MEMORY, MEMORY_PERCENT, CORES)

POLICY = "hami.io/gpu-scheduler-policy"

_UNSUPPORTED_KEYS = (
    "nvidia.com/use-gpuuuid",
    "nvidia.com/nouse-gpuuuid",
    "nvidia.com/use-gputype",
    "nvidia.com/nouse-gputype",
    "nvidia.com/numa-bind",
    "nvidia.com/vgpu-mode",
    "hami.io/device-scoring-weights",
)
# Their plugins need a handover of their own, so counting them as plain resources would fail the pod.
_UNSUPPORTED_RESOURCES = ("huawei.com/Ascend", "huawei.com/npu", "volcano.sh/vgpu-", "nvidia.com/gpualloc")


def unsupported(pod: PodView) -> list[str]:
    resources = (resource for container in pod.containers for resource in container.resources)
    return [key for key in _UNSUPPORTED_KEYS if pod.annotations.get(key, "").strip()] + [
        f"the resource {resource}" for resource in resources if resource.startswith(_UNSUPPORTED_RESOURCES)
    ]


def read_request(pod: PodView) -> DeviceRequest | None:
    asks = []
    for position, container in enumerate(pod.containers):
        try:
            if ask := _read_ask(position, container):
                asks.append(ask)
        except BadInput as error:
            raise BadInput(f"container {container.name}: {error}") from None
    if not asks:
        return None
    policy = pod.annotations.get(POLICY, "").strip()
    if policy and policy not in get_args(CardPolicy):
        raise BadInput(
            f"annotation {POLICY}: {quoted(policy)} is unknown; {advise(policy, get_args(CardPolicy))}"
        )
    count_only = not any(size in container.resources for container in pod.containers for size in SIZES)
    return DeviceRequest(FAMILY, len(pod.containers), tuple(asks), policy, count_only)


def guess_request(pod: PodView) -> DeviceRequest | None:
    asks = tuple(
        Ask(position, 1, memory_percent=WHOLE, cores=WHOLE, stage=container.stage)
        for position, container in enumerate(pod.containers)
        if container.resources.get(COUNT, "0") != "0"
    )
    return DeviceRequest(FAMILY, len(pod.containers), asks) if asks else None


def _read_ask(position: int, container: ContainerView) -> Ask | None:
    count = _read_number(container, COUNT, MAX_CARDS)
    if not count:
        if count is None and (sized := [size for size in SIZES if _read_number(container, size, MAX_INT32)]):
            # The kubelet calls the plugin only for the count, so the pod would start with no card.
            raise BadInput(f"{sized[0]} needs a number of cards; add {COUNT}: 1")
        return None
    memory_mib = _read_memory(container)
    percent = _read_number(container, MEMORY_PERCENT, WHOLE)
    cores = _read_number(container, CORES, MAX_INT32)
    if not (memory_mib or percent):
        percent = WHOLE
    if cores is None:
        # HAMi's default: whoever takes all the memory and names no cores has the card alone.
        cores = WHOLE if percent == WHOLE else 0
    return Ask(
        position, count, memory_mib, 0 if memory_mib else percent or 0, min(cores, WHOLE), container.stage
    )


def _read_memory(container: ContainerView) -> int:
    text = container.resources.get(MEMORY, "")
    if text.endswith(("Mi", "Gi", "Ti", "M", "G")):
        meant = parse_quantity(text.rstrip("i") + "i") // 2**20
        raise BadInput(f"{MEMORY} is a plain number of MiB, so {text} is far too much; write {meant}")
    return _read_number(container, MEMORY, MAX_INT32) or 0


def _read_number(container: ContainerView, resource: str, most: int) -> int | None:
    text = container.resources.get(resource)
    if text is None:
        return None
    try:
        number = parse_quantity(text)
    except BadInput as error:
        raise BadInput(f"{resource}: {error}") from None
    if number.denominator != 1 or not 0 <= number <= most:
        raise BadInput(f"{resource}: {quoted(text)} is not a whole number from 0 to {most}")
    return int(number)
