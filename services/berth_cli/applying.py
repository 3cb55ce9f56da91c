"""What a cluster's controllers and the watcher would make of manifests, for a simulation."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from berth_cli.admission import ADMISSION
from berth_cli.manifests import Json, Object, Template, templates_of
from berth_devices import FAMILIES
from berth_model import events as e
from berth_model.config import Config
from berth_model.errors import BadInput
from berth_model.objects import Node, Pod
from berth_model.sharing.facts import PLUGINS_DIALECT, PodGroup, PriorityClass
from berth_model.text import printable, quoted
from berth_simulator.scenario import Arrival, Change
from berth_watcher.manifests import Metadata, NodeManifest
from berth_watcher.marks import Marks
from berth_watcher.nodes import read_node
from berth_watcher.sources import FACT_SOURCES, WORKLOAD_SOURCES, Source
from berth_webhook.admission import with_scheduler

ARRIVES_AFTER = "berth.dev/arrives-after"
RUNS_FOR = "berth.dev/runs-for"
MAX_PODS = 200_000

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
_NOT_SIMULATED = ("CronJob", "DaemonSet")
_NAMESPACED = ("PodGroup", "ResourceQuota", "PodDisruptionBudget", "PersistentVolumeClaim", *WORKLOAD_SOURCES)


class Applied:
    def __init__(self, objects: Iterable[Object], config: Config) -> None:
        self.nodes: list[Node] = []
        self.changes: list[Change] = []  # All other facts.
        self.arrivals: list[Arrival] = []
        self.notes: list[str] = []  # What was left out.
        self._config = config
        self._classes: dict[str, PriorityClass] = {}
        self._seen: set[tuple[str, str, str]] = set()
        for found in sorted(objects, key=lambda it: it.manifest["kind"] != "PriorityClass"):
            try:
                self._apply(found)
            except (BadInput, msgspec.ValidationError) as error:
                raise BadInput(f"{found.source}: {found.label}: {error}") from None

    def _apply(self, found: Object) -> None:
        kind, manifest = found.manifest["kind"], _as_stored(found.manifest)
        metadata = msgspec.convert(manifest["metadata"], Metadata)
        if (identity := (kind, metadata.namespace, metadata.name)) in self._seen:
            raise BadInput("it is given twice")
        self._seen.add(identity)
        at_ms = _duration_ms(metadata, ARRIVES_AFTER)
        templates = templates_of(manifest)
        is_plugins_group = str(manifest.get("apiVersion")).startswith("scheduling.x-k8s.io/")
        source = FACT_SOURCES.get(manifest["kind"] + (PLUGINS_DIALECT if is_plugins_group else ""))
        if kind in _NOT_SIMULATED or not (templates or source or kind == "Node"):
            self.notes.append(
                printable(f"{found.source}: {found.label} is left out: its kind is not simulated.")
            )
            return
        if kind == "Node":
            self._add_node(manifest)
        elif _is_volcano_job(manifest):
            self._add_fact(FACT_SOURCES["PodGroup"], _group_of(manifest, templates), at_ms)
        elif source:
            self._add_fact(source, manifest, at_ms)
        for template in templates:
            self._add_pods(manifest, metadata, template, at_ms)

    def _add_node(self, manifest: Json) -> None:
        status = manifest.get("status")
        if not (isinstance(status, dict) and isinstance(status.get("allocatable"), dict)):
            raise BadInput("it has no status.allocatable")
        amounts = {name: str(amount) for name, amount in status["allocatable"].items()}
        readable = msgspec.convert(
            manifest | {"status": {"allocatable": {"pods": "110"} | amounts}}, NodeManifest
        )
        node = read_node(readable, self._config, FAMILIES)
        self.nodes.append(node)
        self.notes += (printable(f"Node {node.name}: {problem}.") for problem in node.problems.values())

    def _add_fact(self, source: Source[Any, Any], manifest: Json, at_ms: int) -> None:
        fact = source.read(msgspec.convert(manifest, source.manifest), self._config, FAMILIES)
        if problem := getattr(fact, "problem", ""):
            raise BadInput(problem)
        if isinstance(fact, PriorityClass):
            self._classes[fact.key] = fact
        if isinstance(fact, PodGroup):
            fact = replace(fact, created_ms=at_ms)
        if fact:
            self.changes.append(Change(at_ms, e.FactObserved(fact)))

    def _add_pods(self, manifest: Json, metadata: Metadata, template: Template, at_ms: int) -> None:
        pod, count = self._read_pod(manifest, metadata, template), _replicas(manifest, template)
        if len(self.arrivals) + count > MAX_PODS:
            raise BadInput(f"with it there would be more than {MAX_PODS} pods")
        own = msgspec.convert(template.pod["metadata"], Metadata)
        runs_ms = _duration_ms(own, RUNS_FOR) or _duration_ms(metadata, RUNS_FOR) or pod.member.run_limit_ms
        role = _holder(manifest, template).get("name") or template.path.split(".")[-2:][0].lower()
        stem = metadata.name if role == "spec" or not template.path else f"{metadata.name}-{role}"
        for index in range(count):
            name = f"{stem}-{index}" if template.path else stem
            if not _NAME.fullmatch(name):
                raise BadInput(f"{quoted(name)} is not a Kubernetes name")
            fact = replace(pod, uid=f"{len(self.arrivals):07}", name=name, created_ms=at_ms)
            self.arrivals.append(Arrival(fact, at_ms, runs_ms or None, returns=bool(template.path)))

    def _read_pod(self, manifest: Json, metadata: Metadata, template: Template) -> Pod:
        """As Berth's own, whichever scheduler it names."""
        own, spec = dict(template.pod["metadata"]), dict(template.pod["spec"])
        if template.path:
            owner = {"kind": manifest["kind"], "name": metadata.name, "uid": metadata.uid, "controller": True}
            own["ownerReferences"] = [owner]
        if _is_volcano_job(manifest):
            own["annotations"] = own["annotations"] | {"scheduling.k8s.io/group-name": metadata.name}
        if (name := spec.get("priorityClassName")) and "priority" not in spec:
            if (named := self._classes.get(str(name))) is None:
                raise BadInput(f"the PriorityClass {quoted(str(name))} is not among the manifests")
            spec["priority"] = named.value
            spec.setdefault("preemptionPolicy", "Never" if named.never_preempts else "")
        written = with_scheduler({"metadata": own, "spec": spec}, self._config)
        pod = ADMISSION.read(ADMISSION.amend(written, self._config).pod, self._config)
        if pod.obstacle:
            raise BadInput(pod.obstacle.message)
        return pod


def _as_stored(manifest: Json) -> Json:
    """With what the API server fills in. A Deployment hands its marks on to its ReplicaSet, so it stands for that."""
    kind, metadata = manifest["kind"], manifest.get("metadata")
    name = metadata.get("name") or metadata.get("generateName") if isinstance(metadata, dict) else None
    if not isinstance(metadata, dict) or not isinstance(name, str):
        raise BadInput("it has no metadata.name")
    if kind == "Node" and not _NAME.fullmatch(name):
        raise BadInput("that is not a Kubernetes name")
    is_namespaced = kind in _NAMESPACED or kind not in (*FACT_SOURCES, "Node")
    namespace = metadata.get("namespace", "default") if is_namespaced else ""
    filled = {"name": name.rstrip("-"), "namespace": namespace, "uid": f"{kind}.{namespace}.{name}".lower()}
    return manifest | {"kind": "ReplicaSet" if kind == "Deployment" else kind, "metadata": metadata | filled}


def _is_volcano_job(manifest: Json) -> bool:
    return str(manifest.get("apiVersion")).startswith("batch.volcano.sh/")


def _group_of(job: Json, templates: list[Template]) -> Json:
    """The PodGroup that Volcano's controller makes."""
    spec = job.get("spec", {})
    minimum = spec.get("minAvailable", sum(_replicas(job, each) for each in templates))
    inherited = {key: spec[key] for key in ("queue", "priorityClassName") if key in spec}
    return {"metadata": job["metadata"], "spec": {"minMember": minimum, **inherited}}


def _duration_ms(metadata: Metadata, key: str) -> int:
    problems: list[str] = []
    duration_ms = Marks(metadata, problems).duration_ms(key)
    if problems:
        raise BadInput(problems[0])
    return duration_ms


def _holder(manifest: Json, template: Template) -> Json:
    """The mapping in which the template stands, beside its count."""
    holder: Any = manifest
    for key, index in re.findall(r"([^.\[\]]+)|\[(\d+)\]", template.path)[:-1]:
        holder = holder[int(index)] if isinstance(holder, list) else holder.get(key, {})
    return holder if isinstance(holder, dict) else {}


def _replicas(manifest: Json, template: Template) -> int:
    holder = _holder(manifest, template) if template.path else {}
    count = holder.get("replicas", holder.get("parallelism", 1))
    if type(count) is not int or count < 0:
        raise BadInput(f"{quoted(str(count))} is not a number of pods")
    return count
