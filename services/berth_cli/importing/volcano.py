"""Reads `volcano-scheduler.conf`, with Ascend-for-volcano's parameters, and the flags of Volcano's scheduler."""

from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from berth_cli.importing import volcano_tables as tables
from berth_cli.importing.translation import UNKNOWN, Answer, Translation, Verdict, built_in, unsupported
from berth_model.api.durations import parse_duration_ms
from berth_model.errors import BadInput
from berth_model.text import quoted

_EVICTIONS = {
    "reclaim": ("enableReclaimable", tables.RECLAIMING),
    "preempt": ("enablePreemptable", tables.PREEMPTING),
}
# Arguments that count towards packing or spreading.
_WEIGHTS = (
    "binpack.weight",
    "leastrequested.weight",
    "mostrequested.weight",
    "resourceStrategyFitWeight",
    "deviceshare.ScheduleWeight",
)
_IN_NODE_POLICY = (Verdict.CARRIED_OVER, "it counts towards the node policy")


class _Named(msgspec.Struct):
    name: str
    arguments: dict[str, Any] | None = None


class _Tier(msgspec.Struct):
    plugins: list[dict[str, Any]] | None = None


class _Conf(msgspec.Struct):
    actions: str = ""
    tiers: list[_Tier] | None = None
    configurations: list[_Named] | None = None


class _Strategy(msgspec.Struct):
    type: str = ""
    weight: int = 1


class _Plugin:
    def __init__(self, translation: Translation, written: dict[str, Any]) -> None:
        named = translation.read("a plugin", written, _Named)
        self.name, self.arguments = named.name, named.arguments or {}
        self.kind = tables.ASCEND if named.name.startswith(tables.ASCEND) else named.name
        self.switches = {
            key: translation.read(f"{named.name}: {key}", value, bool)
            for key, value in written.items()
            if key.startswith("enable") and value is not None
        }
        self.other_keys = [
            key for key in written if key not in _Named.__struct_fields__ and not key.startswith("enable")
        ]


def shipped_conf(file: str) -> dict[str, Any] | None:
    if file not in tables.SHIPPED:
        return None
    actions, plugins = tables.SHIPPED[file]
    return {"actions": actions, "tiers": [{"plugins": [{"name": name} for name in plugins.split()]}]}


def import_conf(translation: Translation, written: object) -> None:
    conf = translation.read("the configuration", written, _Conf)
    actions = [name.strip() for name in conf.actions.split(",") if name.strip()]
    if not actions:
        raise BadInput(f"{translation.source}: it lists no actions, so Volcano would not start with it")
    plugins = [_Plugin(translation, each) for tier in conf.tiers or () for each in tier.plugins or ()]
    for name in actions:
        if name.removeprefix("gang") not in _EVICTIONS:
            translation.note(f"action {name}", tables.ACTIONS.get(name, UNKNOWN))
    for name in _EVICTIONS:
        _import_eviction(translation, name, actions, plugins)
    for plugin in plugins:
        _import_plugin(translation, plugin)
    _import_node_policy(translation, plugins)
    _import_configurations(
        translation, conf.configurations or [], any(it.kind == tables.ASCEND for it in plugins)
    )
    for key in translation.read("the configuration", written, dict[str, Any]):
        if key not in _Conf.__struct_fields__:
            translation.note(key, tables.PLUGINS["usage"] if key == "metrics" else UNKNOWN)
    listed = {plugin.kind for plugin in plugins}
    if gained := [what for names, what in tables.ALWAYS_ON.items() if listed.isdisjoint(names)]:
        translation.note("plugins that are not listed", built_in(f"these now apply too: {', '.join(gained)}"))


def import_flags(translation: Translation, flags: Mapping[str, Sequence[str]]) -> None:
    for name in flags.get("scheduler-name") or ["volcano"]:
        translation.take_over("the scheduler's name", name)
    if terms := [term for text in flags.get("node-selector", ()) for term in text.split(",")]:
        labels = dict(term.partition(":")[::2] for term in terms)
        if len(terms) == 1:
            translation.carry("--node-selector", "nodeSelector", labels)
        else:
            why = (
                "Volcano takes a node with any of these labels. Give them all one label, and set nodeSelector"
            )
            translation.note("--node-selector", unsupported(why))
    for flag, usual, change in (
        ("default-queue", "default", "pods that name no queue go to `default`, or to their namespace's"),
        ("priority-class", "true", "priority classes always count"),
        ("scheduler-sharding-mode", "none", "Berth places pods on all nodes of its nodeSelector"),
        ("ignored-provisioners", "", "volumes of all provisioners are bound before their pod"),
    ):
        if flags.get(flag, [usual])[-1] != usual:
            translation.note(f"--{flag}", unsupported(change))


def _import_eviction(translation: Translation, name: str, actions: list[str], plugins: list[_Plugin]) -> None:
    switch, deciding = _EVICTIONS[name]
    listed = [each for each in actions if each.removeprefix("gang") == name]
    voters = {it.kind for it in plugins if it.kind in deciding and it.switches.get(switch, True)}
    if name == "reclaim" and not any(
        it.kind == "drf" and it.switches.get("enableHierarchy") for it in plugins
    ):
        voters.discard("drf")
    starves = any(it.kind in tables.STARVING and it.switches.get("enableJobStarving", True) for it in plugins)
    is_on = bool(listed and voters and starves)
    why = "No plugin let it evict" if listed and not is_on else ""
    for item in [f"action {each}" for each in listed] or [f"no action {name}"]:
        translation.carry(item, f"eviction.{name}", is_on, why)
    if is_on and listed == ["preempt"] and "gang" in voters:
        why = "Berth also preempts the pods of a job's minimum, which this plugin spared, and then ends the whole gang"
        translation.note("plugin gang, for preempt", unsupported(why))


def _import_plugin(translation: Translation, plugin: _Plugin) -> None:
    title, answer = f"plugin {plugin.name}", tables.PLUGINS.get(plugin.kind, UNKNOWN)
    translation.note(title, answer)
    of_its_plugin = unsupported("like its plugin") if answer[0] is Verdict.NOT_SUPPORTED else None
    for key, is_on in plugin.switches.items():
        translation.note(f"{title}: {key}", of_its_plugin or _switch(plugin, key, is_on))
    for key in plugin.other_keys:
        translation.note(f"{title}: {key}", UNKNOWN)
    for key, value in plugin.arguments.items():
        if of_its_plugin:
            translation.note(f"{title}: {key}", of_its_plugin)
        else:
            _import_argument(translation, f"{title}: {key}", key, value)


def _switch(plugin: _Plugin, key: str, is_on: bool) -> Answer:
    if key in ("enablePreemptable", "enableReclaimable"):
        return (
            Verdict.CARRIED_OVER,
            "it counts towards whether eviction is on. Berth's own rules choose the victims",
        )
    if key == "enableJobStarving" and plugin.kind in tables.STARVING:
        return Verdict.CARRIED_OVER, "it counts towards whether eviction is on"
    if key == "enableNodeOrder" and plugin.kind in tables.IN_NODE_POLICY:
        return _IN_NODE_POLICY
    if key == "enableNodeOrder" and plugin.kind not in ("nodegroup", "numa-aware", "network-topology-aware"):
        return built_in("nothing of this plugin ranks nodes")
    if key == "enableHierarchy" and plugin.kind == "drf" and is_on:
        return unsupported("the annotation `volcano.sh/hierarchy` is ignored; give each Queue a `parent`")
    return tables.ALWAYS if is_on else unsupported("it cannot be turned off")


def _import_argument(translation: Translation, item: str, key: str, value: object) -> None:
    if key in _WEIGHTS or key == "resources":
        translation.note(item, _IN_NODE_POLICY)
    elif key == "deviceshare.SchedulePolicy":
        translation.carry(item, "gpuSchedulerPolicy", value or "spread")
    elif key == "volumebinding.bindTimeoutSeconds":
        translation.carry(
            item, "gangs.bindTimeoutSeconds", translation.read(item, value, int), "It bounds gangs too"
        )
    elif key == "sla-waiting-time":
        if not (wait_ms := parse_duration_ms(str(value))):
            raise BadInput(
                f"{translation.source}: {item}: {quoted(str(value))} is not a duration such as 1h30m"
            )
        note = "Lone pods with at most one device first wait for queues.overtakeSeconds"
        translation.carry(item, "gangs.reserveAfterSeconds", max(1, wait_ms // 1000), note)
    else:
        answer = next((it for pattern, it in tables.ARGUMENTS.items() if fnmatchcase(key, pattern)), UNKNOWN)
        if str(value).lower() == "false" and answer is tables.ALWAYS:
            answer = unsupported("it cannot be turned off")
        elif str(value).lower() == "false" and answer is not UNKNOWN:
            answer = built_in("it is off in Berth too")
        translation.note(item, answer)


def _import_node_policy(translation: Translation, plugins: list[_Plugin]) -> None:
    """Volcano adds up scores for packing and for spreading. Berth takes the heavier."""
    weights: Counter[str] = Counter()
    for plugin in (it for it in plugins if it.switches.get("enableNodeOrder", True)):

        def weight(key: str, default: int, plugin: _Plugin = plugin) -> int:
            return translation.read(f"{plugin.name}: {key}", plugin.arguments.get(key, default), int)

        match plugin.kind:
            case "binpack":
                weights["binpack"] += weight("binpack.weight", 1)
            case tables.ASCEND:
                weights["binpack"] += 100  # It fills servers, with scores that outweigh the rest.
            case "nodeorder":
                weights.update(
                    binpack=weight("mostrequested.weight", 0), spread=weight("leastrequested.weight", 1)
                )
            case "deviceshare":
                weights[str(plugin.arguments.get("deviceshare.SchedulePolicy"))] += weight(
                    "deviceshare.ScheduleWeight", 0
                )
            case "resource-strategy-fit":
                by_resource = translation.read(
                    "resources", plugin.arguments.get("resources") or {}, dict[str, _Strategy]
                )
                heaviest = max(by_resource.values(), key=lambda it: it.weight, default=_Strategy())
                weights["binpack" if heaviest.type == "MostAllocated" else "spread"] += weight(
                    "resourceStrategyFitWeight", 10
                )
    note = f"Packing weighed {weights['binpack']}, and spreading {weights['spread']}"
    translation.carry(
        "the node policy",
        "nodeSchedulerPolicy",
        "spread" if weights["spread"] > weights["binpack"] else "binpack",
        note,
    )


def _import_configurations(translation: Translation, configurations: list[_Named], has_ascend: bool) -> None:
    given = [(each.name, *argument) for each in configurations for argument in (each.arguments or {}).items()]
    for name, key, value in given:
        item = f"configuration {name}: {key}"
        if name != "init-params" or key not in tables.INIT_PARAMETERS:
            _import_argument(translation, item, key, value)
        elif key == "nslb-version":
            translation.carry(item, tables.INIT_PARAMETERS[key], str(value))
        elif key == "useClusterInfoManager":
            translation.carry(item, tables.INIT_PARAMETERS[key], translation.read(item, value, bool))
        else:
            # Upstream takes 0 spare nodes for its default.
            number = translation.read(item, value, int) or (2 if key == "reserve-nodes" else 0)
            translation.carry(item, tables.INIT_PARAMETERS[key], number)
    if has_ascend and not any(key == "useClusterInfoManager" for _, key, _ in given):
        translation.carry("useClusterInfoManager, by default", "ascend.useClusterInfoManager", True)
