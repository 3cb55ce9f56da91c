"""Finds a job's groups by the name that its user gave it, such as `tuning`, `vcjob/tuning` or `lab/deploy/web`.

Berth does not watch jobs. It goes by what their controllers write into the names of groups and the labels of pods.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from berth_model.state import State
from berth_model.state.queues.groups import Group


class _Convention(NamedTuple):
    kinds: str  # As kubectl takes them, in the singular.
    label: str = ""  # On its pods, with its name.
    group: str = ""  # A pattern for the name of its group.


_UID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_KUBEFLOW = "pytorchjob tfjob xgboostjob paddlejob jaxjob mxjob mpijob ascendjob acjob"
_CONVENTIONS = (
    _Convention("vcjob vj job", "volcano.sh/job-name", rf"(.+)-{_UID}"),
    _Convention("leaderworkerset lws", "leaderworkerset.sigs.k8s.io/name"),
    _Convention("jobset js trainjob", "jobset.sigs.k8s.io/jobset-name"),
    _Convention(_KUBEFLOW, "training.kubeflow.org/job-name"),
    _Convention("raycluster rayjob", "ray.io/cluster", r"ray-(.+)-pg"),
    _Convention("rayservice", group=r"ray-(.+?)(?:-raycluster)?-[a-z0-9]{5}-pg"),
    _Convention("sparkapplication sparkapp", "sparkoperator.k8s.io/app-name", r"spark-(.+)-pg"),
    _Convention("cronjob cj", group=r"(.+)-\d{8}"),
)
GROUP_PREFIXES = ("", "ray-", "spark-")  # What those patterns have before the name.
_DEPLOYMENT = "deployment deploy"
# Their group has their own name.
_AS_THEY_ARE = f"podgroup pg job statefulset sts replicaset rs daemonset ds trainjob {_KUBEFLOW}"
_KINDS = frozenset(" ".join((_DEPLOYMENT, _AS_THEY_ARE, *(it.kinds for it in _CONVENTIONS))).split())


class JobName(NamedTuple):
    namespace: str  # Empty for any.
    kind: str  # Empty for any.
    name: str

    def matches(self, namespace: str, group: str, labels: Mapping[str, str]) -> bool:
        """`group` is the name in its title, and `labels` are those of one of its pods."""
        # A group of another API than Volcano's has that after an @.
        group = group.partition("@")[0]
        return self.namespace in ("", namespace) and any(
            name == self.name and (not self.kind or self.kind in kinds.split())
            for kinds, name in _names(group, labels)
        )


def job_title(title: str, key: str | None, labels: Mapping[str, str] | None) -> str:
    """A group's title without what a controller added: a vcjob's uid, or the hash of a Deployment's ReplicaSet.

    `key` and `labels` are the group's key and the labels of one of its pods, or None if it has had no pods.
    """
    if key in (None, title):  # A PodGroup.
        match = re.fullmatch(rf"([^/]+/(?!podgroup-{_UID}).+)-{_UID}", title)
        return match[1] if match else title
    return _without_template_hash(title, labels or {})


def job_of(group: Group) -> str:
    return job_title(group.title, group.key, _labels_of(group))


def readings(typed: str, namespace: str) -> list[JobName]:
    """The first that finds something counts. In `A/B`, A is a namespace before it is a kind."""
    match typed.split("/"):
        case [name]:
            return [JobName(namespace, "", name)]
        case [first, name]:
            return [JobName(first, "", name), *(JobName(namespace, it, name) for it in _kind(first))]
        case [first, kind, name]:
            return [JobName(first, it, name) for it in _kind(kind)]
    return []


def find_groups(state: State, typed: str, namespace: str = "") -> list[Group]:
    """Those with pods that wait come first, and then the newest."""
    for reading in readings(typed, namespace):
        if found := [it for it in reversed(state.queues.groups.values()) if _is_of(reading, it)]:
            return sorted(found, key=lambda it: it.is_admitted and not it.pending)
    return []


def _is_of(job: JobName, group: Group) -> bool:
    labels = _labels_of(group)
    name = group.title.partition("/")[2]
    return (job.name in name or job.name in labels.values()) and job.matches(group.namespace, name, labels)


def _labels_of(group: Group) -> Mapping[str, str]:
    return group.representative.labels if group.representative else {}


def _without_template_hash(name: str, labels: Mapping[str, str]) -> str:
    return name.removesuffix(f"-{labels.get('pod-template-hash', '')}")


def _kind(word: str) -> list[str]:
    """Also from a plural, and from a name with its API group."""
    stem = word.lower().partition(".")[0]
    return [it for it in (stem, stem.removesuffix("s")) if it in _KINDS][:1]


def _names(group: str, labels: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    yield _AS_THEY_ARE, group
    if (deployment := _without_template_hash(group, labels)) != group:
        yield _DEPLOYMENT, deployment
    for each in _CONVENTIONS:
        if each.label in labels:
            yield each.kinds, labels[each.label]
        if each.group and (match := re.fullmatch(each.group, group)):
            yield each.kinds, match[1]
