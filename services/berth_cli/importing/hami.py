"""Reads HAMi's Helm values, its scheduler's flags, and its two ConfigMaps."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from berth_cli.importing.translation import Translation, Verdict, built_in, unsupported
from berth_model.api.config.devices import DeviceConfig
from berth_model.text import plural, some_of
from berth_runtime.config.device_config import read_device_config
from berth_runtime.config.yaml_files import parse_documents

SCHEDULER = "hami-scheduler"
_NVIDIA = "deviceConfig.nvidia"
_POLICIES = {"node-scheduler-policy": "nodeSchedulerPolicy", "gpu-scheduler-policy": "gpuSchedulerPolicy"}
_FORCE = "webhook.forceOverwriteDefaultScheduler"

# Each value with Berth's key.
_VALUES = {
    **{f"scheduler.defaultSchedulerPolicy.{key}": key for key in _POLICIES.values()},
    "scheduler.forceOverwriteDefaultScheduler": _FORCE,
    "scheduler.admissionWebhook.whitelistNamespaces": "webhook.skipNamespaces",
}
# The chart makes device-config.yaml from these, unless it is given whole.
_DEVICE_VALUES = {
    "resourceName": f"{_NVIDIA}.resourceCountName",
    "resourceMem": f"{_NVIDIA}.resourceMemoryName",
    "resourceMemPercentage": f"{_NVIDIA}.resourceMemoryPercentageName",
    "resourceCores": f"{_NVIDIA}.resourceCoreName",
    "resourcePriority": f"{_NVIDIA}.resourcePriorityName",
    "scheduler.overwriteEnv": f"{_NVIDIA}.overwriteEnv",
    "scheduler.defaultMem": f"{_NVIDIA}.defaultMemory",
    "scheduler.defaultCores": f"{_NVIDIA}.defaultCores",
    "scheduler.defaultGPUNum": f"{_NVIDIA}.defaultGPUNum",
    "devicePlugin.deviceMemoryScaling": f"{_NVIDIA}.deviceMemoryScaling",
    "devicePlugin.runtimeClassName": f"{_NVIDIA}.runtimeClassName",
    "devices.nvidia.gpuCorePolicy": f"{_NVIDIA}.gpuCorePolicy",
    "devices.ascend.hamiVnpuCore": "deviceConfig.vnpus.hamiVnpuCore",
    "dcuResourceName": "deviceConfig.hygon.resourceCountName",
    "dcuResourceMem": "deviceConfig.hygon.resourceMemoryName",
    "dcuResourceCores": "deviceConfig.hygon.resourceCoreName",
    "mluResourceName": "deviceConfig.cambricon.resourceCountName",
    "mluResourceMem": "deviceConfig.cambricon.resourceMemoryName",
    "mluResourceCores": "deviceConfig.cambricon.resourceCoreName",
    "birenResourceName": "deviceConfig.biren.resourceCountName",
    "vastaiResourceName": "deviceConfig.vastai.resourceCountName",
}
_NO_COUNTERPART = {
    "scheduler.nodeLockExpire": built_in("a node's lock ends with the pod that it names"),
    "scheduler.admissionWebhook.namespaceSelector": unsupported(
        "put it on the registration of Berth's webhook"
    ),
    "scheduler.admissionWebhook.objectSelector": unsupported("put it on the registration of Berth's webhook"),
    "devices.ascend.runtimeClassName": unsupported(
        "import the ConfigMap of device-config.yaml too, which has it"
    ),
    "devicePlugin.nodeConfiguration.externalConfigName": unsupported("import that ConfigMap too"),
}
SECTIONS = {field.encode_name for field in msgspec.structs.fields(DeviceConfig)}
TOP_KEYS = {path.partition(".")[0] for path in (*_VALUES, *_DEVICE_VALUES)} | {
    "schedulerName",
    "device-config",
}


class _NodeConfig(msgspec.Struct):
    name: str = ""
    devicememoryscaling: float | None = None
    enablegetpreferredallocation: bool = False


class _NodeConfigs(msgspec.Struct):
    nodeconfig: list[_NodeConfig] = []


def import_values(translation: Translation, values: dict[str, Any], has_device_config: bool) -> None:
    unread = {path: value for path, value in _leaves(values) if value not in (None, "", [], {})}

    def take(path: str) -> Any:
        for key in [key for key in unread if f"{key}.".startswith(f"{path}.")]:
            del unread[key]
        found: Any = values
        for key in path.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        return found

    translation.take_over("schedulerName", str(take("schedulerName") or SCHEDULER))
    if content := take("device-config.content"):
        import_device_config(translation, _parsed(translation, content, "device-config.content"))
    for path, key in (_VALUES | _DEVICE_VALUES).items():
        is_replaced = path in _DEVICE_VALUES and bool(content or has_device_config)
        if (value := take(path)) not in (None, "", []) and not is_replaced:
            translation.carry(path, key, {"true": True, "false": False}.get(str(value), value))
    if not (content or has_device_config):
        _add_sections_of_chart(translation)
    if labels := take("scheduler.nodeLabelSelector"):
        translation.carry("scheduler.nodeLabelSelector", "nodeSelector", _labels(translation, labels))
    if labels := take("devicePlugin.nvidiaNodeSelector"):
        # Helm adds them to the chart's own, unless they are null.
        merged = {"gpu": "on"} | translation.read("nvidiaNodeSelector", labels, dict[str, Any])
        translation.carry("devicePlugin.nvidiaNodeSelector", "hamiNodeSelector", _labels(translation, merged))
    text = take("devicePlugin.nodeConfiguration.config")
    if text and "devicePlugin.nodeConfiguration.externalConfigName" not in unread:
        import_node_configs(translation, text)
    for path, answer in _NO_COUNTERPART.items():
        if any(f"{key}.".startswith(f"{path}.") for key in unread):
            take(path)
            translation.note(path, answer)
    if unread:
        why = f"they say how HAMi is deployed, or concern the device plugins, which stay: {some_of(list(unread))}"
        translation.note(plural(len(unread), "further value"), built_in(why))


def _add_sections_of_chart(translation: Translation) -> None:
    """The chart's device-config.yaml has every vendor's section, and some mean something by being there."""
    names = [it.encode_name for it in msgspec.structs.fields(DeviceConfig) if it.default is None]
    for name in names:
        translation.settings.setdefault("deviceConfig", {}).setdefault(name, {})
    why = f"deviceConfig has the sections {', '.join(names)}, so these vendors' pods are taken as by HAMi"
    translation.note("the chart's device-config.yaml", (Verdict.CARRIED_OVER, why))


def import_flags(translation: Translation, flags: Mapping[str, Sequence[str]]) -> None:
    translation.take_over("--scheduler-name", flags.get("scheduler-name", [""])[-1] or SCHEDULER)
    for flag, key in _POLICIES.items():
        if flag in flags:
            translation.carry(f"--{flag}", key, flags[flag][-1])
    if (flag := "force-overwrite-default-scheduler") in flags:
        translation.carry(f"--{flag}", _FORCE, translation.read(flag, flags[flag][-1], bool))
    if terms := [term for text in flags.get("node-label-selector", ()) for term in text.split(",")]:
        translation.carry(
            "--node-label-selector", "nodeSelector", dict(it.partition("=")[::2] for it in terms)
        )


def import_device_config(translation: Translation, written: object) -> None:
    sections = translation.read("device-config.yaml", written, dict[str, Any])
    known = read_device_config(sections, Path())
    for name, section in known.items():
        for key, value in section.items() if isinstance(section, dict) else ():
            translation.carry(f"{name}.{key}", f"deviceConfig.{name}.{key}", value)
        if not (section and isinstance(section, dict)):
            translation.carry(name, f"deviceConfig.{name}", section)
    if others := [name for name in sections if name not in known]:
        translation.note(", ".join(others), unsupported("Berth does not share these vendors' devices"))


def import_node_configs(translation: Translation, text: object) -> None:
    item = "the plugin's config.json"
    nodes = translation.read(item, _parsed(translation, text, item), _NodeConfigs).nodeconfig
    translation.carry(
        "enablegetpreferredallocation",
        "hamiPreferredAllocation",
        any(it.enablegetpreferredallocation for it in nodes),
    )
    ratios = [
        {"selector": {"kubernetes.io/hostname": it.name}, "deviceMemoryScaling": it.devicememoryscaling}
        for it in nodes
        if it.devicememoryscaling and it.name != "your-node-name"  # The chart's example.
    ]
    if ratios:
        translation.carry("devicememoryscaling", "overcommit.nodes", ratios)


def _parsed(translation: Translation, text: object, item: str) -> object:
    source = f"{translation.source} ({item})"
    return next(iter(parse_documents(translation.read(item, text, str).encode(), source)), {})


def _labels(translation: Translation, written: object) -> dict[str, str]:
    labels = translation.read("a node selector", written, dict[str, str | bool | int | None])
    return {
        key: it if isinstance(it, str) else str(it).lower() for key, it in labels.items() if it is not None
    }


def _leaves(values: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        yield from (
            _leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]
        )
