"""Volcano's Job."""

from collections.abc import Sequence

from berth_cli.check.manifests import Json, Object
from berth_cli.jobs.fields import Fields
from berth_cli.jobs.job import (
    ROLE,
    VOLCANO,
    Dependency,
    Gang,
    Job,
    PodTemplate,
    amended,
    with_default_scheduler,
)
from berth_cli.jobs.templates import read_marks, read_template
from berth_model.api.queues import DEFAULT_QUEUE
from berth_model.errors import BadInput
from berth_model.text import quoted

PARTITION = "volcano.sh/partition-id"

_PASSED_TO_PODS = ("volcano.sh/preemptable", "volcano.sh/cooldown-time")


def read_volcano_job(found: Object, spec: Fields) -> Job:
    written = spec.parts("tasks")
    tasks = {task.text("name", f"default{at}"): task for at, task in enumerate(written)}
    if not tasks or len(tasks) < len(written):
        raise BadInput(f"{spec.path}.tasks must list tasks, each with a name of its own")
    minimums = {name: _minimum(task) for name, task in tasks.items()}
    templates = [_template(found, spec, name, task, minimums) for name, task in tasks.items()]
    members, pods = (
        spec.pods("minAvailable", 0) or sum(minimums.values()),
        sum(it.replicas for it in templates),
    )
    if members > pods:
        raise BadInput(f"minAvailable is {members}, and its tasks have only {pods} pods")
    terms = {
        "minMember": members,
        "minTaskMember": minimums,
        "queue": spec.text("queue"),
        "priorityClassName": spec.text("priorityClassName"),
        "networkTopology": spec.value.get("networkTopology"),
        "subGroupPolicy": [_subgroups(it, tasks[it.role]) for it in templates if it.partition_size],
    }
    empty = [f"The task {quoted(name)} has no replicas, so it makes no pods." for name in tasks]
    # The controller fills `minResources` in the order of the tasks' priorities, which a manifest does not show.
    is_order_known = len({it.pod["spec"]["priorityClassName"] for it in templates}) == 1
    makes_claims = any(not it.text("volumeClaimName") for it in spec.parts("volumes"))
    return Job(
        _with_reserved(templates, minimums, members),
        Gang(terms, read_marks(found.manifest), awaits_admission=is_order_known),
        doubts=["Berth does not predict where the volumes of volumeClaim will be."] * makes_claims,
        warnings=[it for it, task in zip(empty, written, strict=True) if "replicas" not in task.value],
    )


def _minimum(task: Fields) -> int:
    replicas, policy = task.pods("replicas", 0), task.part("partitionPolicy")
    size = _partition_size(task)
    least, total = (policy.pods(key, 0) * size for key in ("minPartitions", "totalPartitions"))
    minimum = task.pods("minAvailable", least or replicas)
    if size and total != replicas:
        raise BadInput(f"{task.path}: replicas must be totalPartitions times partitionSize, which is {total}")
    if least not in (0, minimum):
        raise BadInput(
            f"{task.path}: minAvailable must be minPartitions times partitionSize, which is {least}"
        )
    if minimum > replicas:
        raise BadInput(f"{task.path} has a minimum of {minimum} pods, and only {replicas} replicas")
    return minimum


def _partition_size(task: Fields) -> int:
    policy = task.part("partitionPolicy")
    return policy.pods("partitionSize", 0, least=1) if policy.value else 0


def _template(found: Object, spec: Fields, name: str, task: Fields, minimums: dict[str, int]) -> PodTemplate:
    template = read_template(found, task.part("template"), task.pods("replicas", 0), name)
    labels, annotations = (
        {key: marks[key] for key in _PASSED_TO_PODS if key in marks} | {ROLE: name}
        for marks in read_marks(found.manifest).values()
    )
    if policy := task.text("topologyPolicy"):
        annotations["volcano.sh/numa-topology-policy"] = policy
    labels |= {
        "volcano.sh/job-name": found.name,
        "volcano.sh/job-namespace": found.namespace,
        "volcano.sh/queue-name": spec.text("queue", DEFAULT_QUEUE),
    }
    volumes = [it.value for it in Fields(template.pod["spec"]).parts("volumes")] + _volumes(spec)
    template = amended(template, labels, annotations, volumes=volumes)
    if not template.pod["spec"].get("priorityClassName"):
        template = amended(template, priorityClassName=spec.text("priorityClassName"))
    depends_on = task.part("dependsOn")
    return with_default_scheduler(template, spec.text("schedulerName", VOLCANO))._replace(
        after=[Dependency(other, minimums.get(other)) for other in depends_on.texts("name")],
        after_any=depends_on.choice("iteration", "all", "any") == "any",
        partition_size=_partition_size(task),
    )


def _volumes(spec: Fields) -> list[Json]:
    names = dict.fromkeys(it.text("volumeClaimName") for it in spec.parts("volumes"))
    return [{"name": f"job-{it}", "persistentVolumeClaim": {"claimName": it}} for it in names if it]


def _subgroups(template: PodTemplate, task: Fields) -> Json:
    policy = task.part("partitionPolicy")
    return {
        "name": template.role,
        "labelSelector": {"matchLabels": {ROLE: template.role}},
        "matchLabelKeys": [PARTITION],
        "subGroupSize": template.partition_size,
        "minSubGroups": policy.pods("minPartitions", 0),
        "networkTopology": policy.value.get("networkTopology"),
    }


def _with_reserved(tasks: Sequence[PodTemplate], minimums: dict[str, int], members: int) -> list[PodTemplate]:
    """The tasks' minimums if the job's covers them, and then the first of the other pods."""
    counts = dict(minimums) if sum(minimums.values()) <= members else dict.fromkeys(minimums, 0)
    left = members - sum(counts.values())
    for task in tasks:
        more = min(left, task.replicas - counts[task.role])
        counts[task.role] += more
        left -= more
    return [task._replace(reserved=counts[task.role]) for task in tasks]
