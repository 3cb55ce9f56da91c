"""What the watcher would see if manifests were applied: the API server's and the controllers' part, in brief."""

import contextlib
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from berth_cli.admission import ADMISSION
from berth_cli.manifests import Json, Object, Template, templates_of
from berth_model import events as e
from berth_model.errors import BadInput
from berth_model.objects import Pod
from berth_model.sharing.facts import PLUGINS_DIALECT
from berth_model.state import State
from berth_model.text import quoted
from berth_watcher.sources import FACT_SOURCES
from berth_webhook.admission import with_scheduler

MAX_REPLICAS = 10_000

_CONTROLLER_OF = {"Deployment": "ReplicaSet", "CronJob": "Job"}
_NAMESPACED = ("PodGroup", "ResourceQuota", "PodDisruptionBudget", "PersistentVolumeClaim")


def facts_of(found: Object, state: State) -> Iterator[e.Event]:
    """Of the object itself, and of the PodGroup that its controller would make."""
    manifest, kind = found.manifest, str(found.manifest["kind"])
    metadata = _part(manifest, "metadata") | {"uid": _uid(found)}
    if kind in _NAMESPACED:
        metadata = {"namespace": "default"} | metadata
    if terms := _gang_terms(manifest):
        names = {"namespace": metadata.get("namespace", "default"), "name": _uid(found)}
        kind, manifest = "PodGroup", {"metadata": names, "spec": terms}
    else:
        is_plugins = str(manifest.get("apiVersion")).startswith("scheduling.x-k8s.io/")
        kind = _CONTROLLER_OF.get(kind, kind) + PLUGINS_DIALECT * is_plugins
        manifest = manifest | {"metadata": metadata}
    if source := FACT_SOURCES.get(kind):
        try:
            item = msgspec.convert(_with_text_amounts(manifest), source.manifest)
        except msgspec.ValidationError as error:
            raise BadInput(f"{found.source}: {found.label}: {error}") from None
        fact = source.read(item, state.config, state.families)
        if event := source.news(state, source.key(item.metadata), fact):
            yield event


def pods_of(found: Object, template: Template, state: State, now_ms: int) -> list[Pod]:
    """As if they named Berth, and had passed the webhook."""
    manifest, name = with_scheduler(template.pod, state.config), template.pod["metadata"]["name"]
    with contextlib.suppress(BadInput):  # The pod's findings have the refusal.
        manifest = ADMISSION.amend(manifest, state.config).pod
    metadata, spec, kind = dict(manifest["metadata"]), manifest["spec"], found.manifest["kind"]
    if kind != "Pod":
        owner = {"kind": _CONTROLLER_OF.get(kind, kind), "name": name, "uid": _uid(found), "controller": True}
        metadata["ownerReferences"] = [owner]
    if terms := _gang_terms(found.manifest):
        metadata["annotations"] = metadata["annotations"] | {"scheduling.k8s.io/group-name": _uid(found)}
        spec = {"priorityClassName": terms["priorityClassName"]} | spec
    pod = ADMISSION.read({"metadata": metadata, "spec": spec | _priority(spec, state)}, state.config)
    stem = "-".join(filter(None, (name, template.role)))
    names = [name] if kind == "Pod" else [f"{stem}-{index}" for index in range(_replicas(template))]
    return [
        replace(pod, uid=f"{_uid(found)}-{template.path}-{each}", name=each, created_ms=now_ms)
        for each in names
    ]


def _uid(found: Object) -> str:
    namespace = _part(found.manifest, "metadata").get("namespace", "default")
    return f"{found.label}.{namespace}".lower().replace("/", ".")


def _replicas(template: Template) -> int:
    if type(template.replicas) is not int or not 0 <= template.replicas <= MAX_REPLICAS:
        raise BadInput(
            f"the number of pods must be from 0 to {MAX_REPLICAS}, not {quoted(str(template.replicas))}"
        )
    return template.replicas


def _priority(spec: Json, state: State) -> Json:
    name = str(spec.get("priorityClassName", ""))
    if not name:
        return {}
    if name not in state.sharing.classes:
        raise BadInput(f"the cluster has no PriorityClass {quoted(name)}")
    found = state.sharing.classes[name]
    return {"priority": found.value} | ({"preemptionPolicy": "Never"} if found.never_preempts else {})


def _gang_terms(manifest: Json) -> Json | None:
    """For a Volcano Job, and for a training job with a `runPolicy.schedulingPolicy`."""
    spec = _part(manifest, "spec")
    if not str(manifest.get("apiVersion")).startswith("batch.volcano.sh/"):
        if "schedulingPolicy" not in _part(spec, "runPolicy"):
            return None
        spec = _part(spec, "runPolicy", "schedulingPolicy")
    return {
        "minMember": spec.get("minAvailable") or sum(map(_replicas, templates_of(manifest))),
        "queue": spec.get("queue", ""),
        "priorityClassName": spec.get("priorityClassName") or spec.get("priorityClass", ""),
    }


def _part(value: Any, *keys: str) -> Json:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _with_text_amounts(value: Any, key: str = "") -> Any:
    """The API server turns the quantities of its own kinds into text."""
    if not isinstance(value, dict):
        return value
    if key in ("hard", "requests", "capacity"):
        return {name: str(amount) for name, amount in value.items()}
    return {name: _with_text_amounts(item, name) for name, item in value.items()}
