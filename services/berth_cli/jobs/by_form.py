"""Kubernetes' own workloads, and those of operators that Berth does not know. Their pods are found by their form."""

import re
from collections.abc import Iterator

from berth_cli.check.manifests import WITH_PODS, Object
from berth_cli.jobs.fields import Fields
from berth_cli.jobs.job import Job
from berth_cli.jobs.templates import NO_CONTAINERS, is_template, read_template
from berth_model.errors import BadInput
from berth_model.text import printable
from berth_watcher.sources import FACT_SOURCES

_WORKLOAD_NAME = re.compile(r"(Job|[Ff]low|Application|Service|Serving|Cluster|Set|Deployment)$")
_WORKLOAD_KEYS = ("image", "containers", "resources", "replicas")


def read_by_form(found: Object) -> Job:
    kind, places = found.manifest["kind"], list(_find_templates(Fields(found.manifest), Fields({})))
    is_built_in = "." not in found.api_group or found.api_group.endswith(".k8s.io")
    if kind == "Job" and is_built_in and "tasks" in Fields(found.manifest).part("spec").value:
        raise BadInput("only Volcano's Job has tasks; write apiVersion: batch.volcano.sh/v1alpha1")
    if not places:
        if kind in WITH_PODS and is_built_in:
            raise BadInput(f"it {NO_CONTAINERS}")
        if is_built_in:
            return Job()
        return Job(gaps=[f"{_unknown(kind)}, and found no pod template in it."] * _may_make_pods(found))
    templates = []
    for template, holder in places:
        place = template.path.removesuffix(".template").rpartition(".")[2].lower() if len(places) > 1 else ""
        role = str(holder.value.get("name") or place)
        templates.append(read_template(found, template, pods_at_once(holder), role))
    if kind == "DaemonSet":
        return Job(templates, doubts=["It makes a pod for each node, and only one was tried."])
    if is_built_in and kind in (*WITH_PODS, "ReplicationController"):
        return Job(templates)
    return Job(templates, doubts=[f"{_unknown(kind)}, so it guesses the number of pods, and sees no gang."])


def read_without_pods(found: Object) -> Job:
    """An object that others take their templates from."""
    return Job([it._replace(replicas=0) for it in read_by_form(found).templates])


def pods_at_once(spec: Fields) -> int:
    return min(spec.pods("replicas", spec.pods("parallelism", 1)), spec.limit("completions"))


def _find_templates(fields: Fields, holder: Fields) -> Iterator[tuple[Fields, Fields]]:
    """Each comes with the mapping that holds it."""
    if is_template(fields.value):
        yield fields, holder
        return
    for key, value in fields.value.items():
        path = f"{fields.path}.{key}".lstrip(".")
        items = (
            {f"{path}[{at}]": it for at, it in enumerate(value)} if isinstance(value, list) else {path: value}
        )
        for place, item in items.items():
            if isinstance(item, dict):
                yield from _find_templates(Fields(item, place), fields)


def _unknown(kind: str) -> str:
    return f"Berth does not know the kind {printable(kind, 100)}"


def _may_make_pods(found: Object) -> bool:
    kind = found.manifest["kind"]
    if kind in FACT_SOURCES and kind not in WITH_PODS:
        return False
    is_kueues = found.api_group == "kueue.x-k8s.io"
    return not is_kueues and bool(
        _WORKLOAD_NAME.search(kind) or _has_workload_key(found.manifest.get("spec"))
    )


def _has_workload_key(value: object) -> bool:
    if isinstance(value, dict):
        return any(key in _WORKLOAD_KEYS or _has_workload_key(item) for key, item in value.items())
    return isinstance(value, list) and any(map(_has_workload_key, value))
