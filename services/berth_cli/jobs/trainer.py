"""Kubeflow's TrainJob, which is its runtime's JobSet with changes."""

from collections.abc import Iterable
from typing import Any

from berth_cli.check.manifests import Json, Object
from berth_cli.jobs.fields import Fields
from berth_cli.jobs.job import QUEUE, Gang, Job
from berth_cli.jobs.jobset import read_jobset
from berth_cli.jobs.templates import read_marks
from berth_model.errors import BadInput
from berth_model.text import quoted

RUNTIMES = ("ClusterTrainingRuntime", "TrainingRuntime")

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"
_MERGED_BY_NAME = ("replicatedJobs", "containers", "initContainers", "volumes", "env")
_OLDER_PATCHES = ("podSpecOverrides", "podTemplateOverrides")
_PLAIN_JOB = {
    "metadata": {"labels": {_STEP: "trainer"}},
    "spec": {"template": {"spec": {"containers": [{"name": _NODE}]}}},
}
_PLAIN_RUNTIME = {
    "spec": {"template": {"spec": {"replicatedJobs": [{"name": _NODE, "template": _PLAIN_JOB}]}}}
}


def with_runtimes(objects: Iterable[Object]) -> list[Object]:
    """Gives each TrainJob its runtime, if that is among them."""
    objects = list(objects)
    runtimes = {
        _key(it, kind, it.name): it.manifest for it in objects if (kind := it.manifest["kind"]) in RUNTIMES
    }

    def linked(found: Object) -> Object:
        try:
            return found._replace(runtime=runtimes.get(_reference(found)))
        except BadInput:
            return found  # Reading it reports this.

    return [linked(it) if it.manifest["kind"] == "TrainJob" else it for it in objects]


def read_train_job(found: Object, spec: Fields) -> Job:
    kind, _, name = _reference(found)
    if not name:
        raise BadInput("it has no spec.runtimeRef.name")
    runtime = Fields(found.runtime or _PLAIN_RUNTIME, "runtime").part("spec")
    jobset = runtime.part("template").value
    # `labels` and `annotations` are what releases before `runtimePatches` have.
    jobset = _merged(jobset, {"metadata": {key: spec.part(key).value for key in ("labels", "annotations")}})
    for patch in spec.parts("runtimePatches") if found.runtime else ():
        jobset = _merged(jobset, patch.part("trainingRuntimeSpec", "template").value)
    written = Fields(jobset, "runtime.spec.template").part("spec")
    jobs = [
        _sized(it, runtime.part("mlPolicy"), spec.part("trainer")) for it in written.parts("replicatedJobs")
    ]
    metadata = read_marks(jobset) | {"name": found.name, "namespace": found.namespace}
    job = read_jobset(
        Object(found.source, {"kind": "JobSet", "metadata": metadata}),
        Fields(written.value | {"replicatedJobs": jobs}, written.path),
        is_gang=bool(runtime.part("podGroupPolicy").value),
    )
    gaps = [
        f"Berth does not apply spec.{key}; write runtimePatches."
        for key in _OLDER_PATCHES
        if key in spec.value
    ]
    templates = [it._replace(reserved=it.replicas) for it in job.templates]
    if not found.runtime:
        gaps = [f"Its pods and its gang come from the {kind} {quoted(name)}; add that manifest."]
        templates = [templates[0]._replace(path="spec.trainer")]
    job = job._replace(templates=templates, gaps=gaps)
    return job._replace(gang=_gang(runtime.part("podGroupPolicy"), job, read_marks(jobset)["annotations"]))


def _reference(found: Object) -> tuple[str, str, str]:
    reference = Fields(found.manifest).part("spec", "runtimeRef")
    return _key(found, reference.choice("kind", *RUNTIMES), reference.text("name"))


def _key(found: Object, kind: str, name: str) -> tuple[str, str, str]:
    return kind, found.namespace if kind == "TrainingRuntime" else "", name


def _sized(replicated: Fields, policy: Fields, trainer: Fields) -> Json:
    """With the TrainJob's number of nodes, and their resources."""
    is_trainer = read_marks(replicated.part("template").value)["labels"].get(_STEP) == "trainer"
    is_node, nodes = replicated.text("name") == _NODE, trainer.pods("numNodes", policy.pods("numNodes", 1))
    launcher_is_node = policy.part("mpi").flag("runLauncherAsNode")
    changes: Json = {}
    if "mpi" not in policy.value:
        changes = {"parallelism": nodes, "completions": nodes} if is_trainer else {}
    elif is_trainer or (is_node and "numNodes" in trainer.value):
        pods = max(1, nodes - launcher_is_node) if is_node else policy.pods("numNodes", 1)
        changes = {"parallelism": pods, "completions": pods}
    containers = replicated.part("template", "spec", "template", "spec").parts("containers")
    if (is_trainer or (is_node and launcher_is_node)) and any(it.text("name") == _NODE for it in containers):
        container = {"name": _NODE, "resources": trainer.part("resourcesPerNode").value}
        changes["template"] = {"spec": {"containers": [container]}}
    one_job = {"replicas": 1} if is_trainer else {}
    return dict(_merged(replicated.value, {"template": {"spec": changes}} | one_job))


def _gang(policy: Fields, job: Job, annotations: dict[str, str]) -> Gang | None:
    terms: Json = {"minMember": sum(it.replicas for it in job.templates)}
    if "volcano" in policy.value:
        classes = [name for it in job.templates if (name := it.pod["spec"].get("priorityClassName"))]
        terms["queue"], terms["priorityClassName"] = (
            annotations.get(QUEUE, ""),
            classes[-1] if classes else "",
        )
        return Gang(terms | {"networkTopology": policy.part("volcano").value.get("networkTopology")})
    return Gang(terms, api_version="scheduling.x-k8s.io/v1alpha1") if "coscheduling" in policy.value else None


def _merged(base: Any, patch: Any, key: str = "") -> Any:
    """A strategic merge, for the lists that a TrainJob can patch."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {name: _merged(base.get(name), item, name) for name, item in patch.items()}
    if key in _MERGED_BY_NAME and _is_mappings(base) and _is_mappings(patch):
        old, new = ({str(it.get("name")): it for it in each} for each in (base, patch))
        return list(_merged(old, new).values())
    return patch


def _is_mappings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
