"""What the plugin publishes on a node, and what it and ascend-operator read on a pod."""

import re
from collections.abc import Mapping

import msgspec

from berth_model.devices import WHOLE, Device
from berth_model.errors import BadInput
from berth_model.fabric.facts import NPU, Post, Tenure
from berth_model.fabric.forms import TRAINING, training_form
from berth_model.family import NodeView
from berth_model.text import printable, quoted

VENDOR = "huawei.com/"
MODELS = ("Ascend910", "Ascend310P", "Ascend310")
BASE_INFOS = "baseDeviceInfos"
REAL = "huawei.com/AscendReal"
KUBELET_VIEW = "huawei.com/kltDev"
CONFIGURATION = "ascend.kubectl.kubernetes.io/ascend-910-configuration"
PREDICATE_TIME = "predicate-time"
CONSUMED = str(2**64 - 1)
MAX_CHIPS = 64

_CHIP = re.compile(rf"({'|'.join(MODELS)})-(0|[1-9][0-9]{{0,2}})")
_MEMORY = re.compile(r"([0-9]{1,4})G")


def read_chips(node: NodeView) -> tuple[Device, ...]:
    try:
        names = msgspec.json.decode(node.annotations[BASE_INFOS], type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadInput(f"annotation {BASE_INFOS}: {printable(str(error), 200)}") from None
    if len(names) > MAX_CHIPS:
        raise BadInput(f"annotation {BASE_INFOS} lists more than {MAX_CHIPS} chips")
    chips = sorted(_parse(BASE_INFOS, name) for name in names)
    memory = _MEMORY.fullmatch(node.labels.get("mind-cluster/npu-chip-memory", ""))
    return tuple(
        Device(
            NPU,
            f"{model}-{index}",
            index,
            model,
            slots=1,
            memory_mib=1024 * int(memory[1]) if memory else 0,
            cores=WHOLE,
            mode=_form_of(node, model, len(chips)),
            resource=VENDOR + model,
        )
        for model, index in chips
    )


def read_list(annotations: Mapping[str, str], key: str) -> list[str]:
    names = list(dict.fromkeys(filter(None, annotations.get(key, "").split(","))))
    for name in names:
        _parse(key, name)
    return names


def post_annotations(post: Post) -> dict[str, str]:
    annotations = {"hccl/rankIndex": str(post.rank), "distributed-job": str(post.distributed).lower()}
    if post.block is not None:
        annotations |= {"super-pod-rank": str(post.block), "super-pod-id": str(post.super_pod)}
    if post.tenure is not None:
        annotations |= {"isSharedTor": str(post.tenure.value), "isHealthy": str(int(post.over_shared))}
    if post.in_place:
        annotations["reschedule-in-place"] = "true"
    if post.tenure is Tenure.SHARED:
        annotations["sharedTorIp"] = post.switch
    return annotations


def _parse(key: str, name: str) -> tuple[str, int]:
    if match := _CHIP.fullmatch(name):
        return match[1], int(match[2])
    raise BadInput(f"annotation {key}: {quoted(name)} is not a whole chip such as Ascend910-0")


def _form_of(node: NodeView, model: str, chips: int) -> str:
    """Without the admin's label, the chip's name and number tell the hardware."""
    if model != "Ascend910":
        return model.removeprefix("Ascend")
    if label := node.labels.get("accelerator-type"):
        return training_form(label)
    name = node.labels.get("node.kubernetes.io/npu.chip.name", "")
    if "910_93" in name or "huawei.com/topotree.superpodid" in node.labels:
        return "module-a3-16" if chips > 8 else "module-a3-8"
    if chips > 8 or re.search(r"910B\d", name):
        return "module-910b-16" if chips > 8 else "module-910b-8"
    return "module" if chips > TRAINING["half"].most_chips else "half"
