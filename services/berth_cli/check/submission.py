"""What the watcher would see if manifests were applied: the API server's and the controllers' part, in brief."""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from berth_cli.check.facts import Stored, read_fact
from berth_cli.check.manifests import Json, Object
from berth_cli.jobs.job import Gang, Job, PodTemplate, amended
from berth_cli.jobs.volcano import PARTITION
from berth_cli.serve.admission import ADMISSION
from berth_model.api.config import Config
from berth_model.api.objects import Pod
from berth_model.api.quantity import CPU, Resources, add_to
from berth_model.api.queues import DEFAULT_QUEUE, PriorityClass
from berth_model.errors import BadInput
from berth_model.text import quoted
from berth_simulator.scenarios.creation_order import Order, Prerequisite
from berth_watcher.readers.manifests import PodManifest
from berth_watcher.readers.requests import pod_request
from berth_webhook.admission import with_scheduler

Classes = Mapping[str, PriorityClass]

# A Deployment copies its annotations to its ReplicaSet, so it stands for that.
_CONTROLLER_OF = {"Deployment": "ReplicaSet", "CronJob": "Job"}
_EXCLUSIVE = "berth.dev/exclusive-copy"


class Created(NamedTuple):
    pod: Pod
    order: Order


def facts_of(found: Object, job: Job, config: Config) -> list[Stored]:
    """Of the object itself, or of the PodGroups and Jobs that its controller would make."""
    made = [
        (template.owner, _uid(found, template.role, copy))
        for template in job.templates
        if template.owner
        for copy in range(template.copies)
    ]
    if job.gang:
        group = _pod_group(job, job.gang)
        copies = job.templates[0].copies if job.copies_apart else 1
        made += [(group, _group_name(found, job, copy)) for copy in range(copies)]
    facts = [
        read_fact(Object(found.source, _named(manifest, name, found.namespace)), name, config)
        for manifest, name in made
    ]
    if not made:
        itself = found._replace(manifest=found.manifest | {"kind": _controller(found)})
        facts = [read_fact(itself, _uid(found), config)]
    return [it for it in facts if it]


def awaited_group(found: Object, job: Job) -> str:
    """The key of the PodGroup whose `minResources` must be held before its controller creates a pod."""
    if (
        (gang := job.gang)
        and gang.awaits_admission
        and (gang.spec.get("minResources") or _needs_min_resources(job, gang))
    ):
        return f"{found.namespace}/{_group_name(found, job, 0)}"
    return ""


def admitted(template: PodTemplate, config: Config) -> PodTemplate:
    """Raises BadInput if the webhook would refuse it."""
    return template._replace(pod=ADMISSION.amend(with_scheduler(template.pod, config), config).pod)


def pods_of(
    found: Object, job: Job, template: PodTemplate, config: Config, classes: Classes, now_ms: int
) -> Iterator[Created]:
    """As Berth's own, whichever scheduler they name."""
    name, size = found.name.rstrip("-"), template.partition_size
    if job.gang and "priority" not in template.pod["spec"]:
        _priority(job.gang.spec, classes)  # Only to refuse one that does not exist.
    for copy in range(template.copies if template.replicas else 0):
        manifest = with_scheduler(_in_copy(found, job, template, copy), config)
        spec = manifest["spec"] | _priority(manifest["spec"], classes)
        first, order = ADMISSION.read(manifest | {"spec": spec}, config), _order(found, job, template, copy)
        number = str(copy) if template.owner or job.copies_apart else ""
        stem = "-".join(filter(None, (name, template.role.lower(), number)))
        for index in range(template.replicas):
            own = f"{stem}-{index}" if template.path else name
            labels = {**first.labels, PARTITION: str(index // size)} if size else first.labels
            uid = f"{_uid(found)}-{template.path}-{own}"
            yield Created(replace(first, uid=uid, name=own, created_ms=now_ms, labels=labels), order)


def _in_copy(found: Object, job: Job, template: PodTemplate, copy: int) -> Json:
    """The manifest of its pods there."""
    if job.gang:
        group = _group_name(found, job, copy)
        link = (
            {"annotations": {"scheduling.k8s.io/group-name": group}}
            if "volcano" in job.gang.api_version
            else {"labels": {"scheduling.x-k8s.io/pod-group": group}}
        )
        template = amended(template, **link)
    if template.exclusive:
        template = _alone_in_domain(template, _uid(found, "" if job.copies_apart else template.role, copy))
    if not template.path:
        return template.pod
    owner = {"kind": _controller(found), "name": found.name.rstrip("-"), "uid": _uid(found)}
    if template.owner:
        name = f"{owner['name']}-{template.role}-{copy}"
        owner = {"kind": template.owner["kind"], "name": name, "uid": _uid(found, template.role, copy)}
    metadata = template.pod["metadata"] | {"ownerReferences": [owner | {"controller": True}]}
    return template.pod | {"metadata": metadata}


def _alone_in_domain(template: PodTemplate, value: str) -> PodTemplate:
    """The rules that the webhooks of JobSet and LeaderWorkerSet add."""
    affinity = dict(template.pod["spec"].get("affinity", {}))
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    for rule, operator in (("podAffinity", "In"), ("podAntiAffinity", "NotIn")):
        expressions = [
            {"key": _EXCLUSIVE, "operator": "Exists"},
            {"key": _EXCLUSIVE, "operator": operator, "values": [value]},
        ]
        term = {"topologyKey": template.exclusive, "labelSelector": {"matchExpressions": expressions}}
        written = affinity.get(rule, {})
        affinity[rule] = written | {required: [*written.get(required, ()), term]}
    return amended(template, {_EXCLUSIVE: value}, affinity=affinity)


def _order(found: Object, job: Job, template: PodTemplate, copy: int) -> Order:
    if not any(it.after for it in job.templates):
        return Order()
    prefix, pods = _group_name(found, job, copy), {it.role: job.pods_in_order(it) for it in job.templates}
    after = (
        Prerequisite(f"{prefix}/{it.role}", pods[it.role] if it.pods is None else it.pods, it.must_finish)
        for it in template.after
    )
    return Order(f"{prefix}/{template.role}", tuple(after), template.after_any)


def _pod_group(job: Job, gang: Gang) -> Json:
    # The CRD fills in the queue, so one that only the pods name does not count.
    spec = gang.spec | ({"queue": gang.spec["queue"] or DEFAULT_QUEUE} if "queue" in gang.spec else {})
    if not spec.get("minResources") and _needs_min_resources(job, gang):
        spec["minResources"] = _reserved(job.templates)
    return {"apiVersion": gang.api_version, "kind": "PodGroup", "metadata": gang.metadata, "spec": spec}


def _needs_min_resources(job: Job, gang: Gang) -> bool:
    """Not where the pods say more exactly what it would: they exist at once, and are alike or all needed."""
    if any(it.after for it in job.templates):
        return True
    reserved, pods = sum(it.reserved for it in job.templates), sum(it.replicas for it in job.templates)
    return gang.awaits_admission and len(job.templates) > 1 and 0 < reserved < pods


def _reserved(templates: Sequence[PodTemplate]) -> dict[str, str]:
    total = Resources()
    for template in templates:
        request, _ = pod_request(msgspec.convert(template.pod, PodManifest), frozenset())
        add_to(total, {name: amount * template.reserved for name, amount in request.items()})
    return {name: f"{amount}m" if name == CPU else str(amount) for name, amount in total.items()}


def _named(manifest: Json, name: str, namespace: str) -> Json:
    metadata: dict[str, Any] = {**manifest.get("metadata", {}), "name": name, "namespace": namespace}
    return manifest | {"metadata": metadata}


def _controller(found: Object) -> str:
    kind: str = found.manifest["kind"]
    return _CONTROLLER_OF.get(kind, kind)


def _group_name(found: Object, job: Job, copy: int) -> str:
    return _uid(found, copy) if job.copies_apart else _uid(found)


def _uid(found: Object, *part: object) -> str:
    """It also names the PodGroup, so it is readable. Only 64 characters of an owner's are kept."""
    identity = (found.label, found.namespace, *part)
    return f"{found.name[:50].rstrip('-')}-{blake2b(ascii(identity).encode(), digest_size=4).hexdigest()}"


def _priority(spec: Json, classes: Classes) -> Json:
    name = str(spec.get("priorityClassName", ""))
    if found := classes.get(name):
        return {"priority": found.value} | ({"preemptionPolicy": "Never"} if found.never_preempts else {})
    # A pod that was read from a cluster has its priority already.
    if name and "priority" not in spec:
        raise BadInput(f"there is no PriorityClass {quoted(name)}; add its manifest")
    return {}
