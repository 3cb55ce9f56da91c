"""The jobs of Kubeflow's training operator and MPI operator, and the AscendJob, which has their form."""

from collections.abc import Sequence

from berth_cli.check.manifests import Json, Object
from berth_cli.jobs.fields import Fields
from berth_cli.jobs.job import (
    QUEUE,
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
from berth_model.errors import BadInput

_LABEL = "training.kubeflow.org/"
_DRIVERS = ("master", "chief", "launcher")


def read_training_job(key: str, found: Object, spec: Fields) -> Job:
    """`key` is the field that has the roles."""
    templates = [
        with_default_scheduler(amended(_labelled(found, it), annotations={ROLE: it.role}), VOLCANO)
        for it in _roles(found, spec.part(key))
    ]
    setting = "the training operator runs with --gang-scheduler-name=volcano"
    return Job(templates, _gang(spec, templates, read_marks(found.manifest), setting))


def read_ascend_job(found: Object, spec: Fields) -> Job:
    scheduler = spec.text("schedulerName", VOLCANO)
    templates = [with_default_scheduler(it, scheduler) for it in _roles(found, spec.part("replicaSpecs"))]
    return Job(templates, _gang(spec, templates, read_marks(found.manifest), ""))


def read_mpi_job(found: Object, spec: Fields) -> Job:
    if found.manifest.get("apiVersion") == "kubeflow.org/v1":
        return read_training_job("mpiReplicaSpecs", found, spec)
    waits = spec.choice("launcherCreationPolicy", "AtStartup", "WaitForWorkersReady") != "AtStartup"
    roles = {it.role: it for it in _roles(found, spec.part("mpiReplicaSpecs"), workers_by_default=0)}
    if "launcher" not in roles:
        raise BadInput("spec.mpiReplicaSpecs has no Launcher")
    if waits and "worker" in roles:
        roles["launcher"] = roles["launcher"]._replace(after=[Dependency("worker")])
    templates = [amended(_labelled(found, it), schedulerName=VOLCANO) for it in roles.values()]
    gang = _gang(spec, templates, {}, "the MPI operator runs with --gang-scheduling=volcano")
    classes = (roles[it].pod["spec"].get("priorityClassName") for it in ("launcher", "worker") if it in roles)
    queue = read_marks(found.manifest)["annotations"].get(QUEUE, "")
    fallbacks = {"queue": queue, "priorityClassName": next(filter(None, classes), "")}
    terms = gang.spec | {key: gang.spec[key] or value for key, value in fallbacks.items()}
    return Job(
        _with_reserved(templates, gang.spec["minMember"]),
        gang._replace(spec=terms, is_asked_for=gang.is_asked_for or bool(queue), awaits_admission=False),
    )


def _roles(found: Object, roles: Fields, workers_by_default: int = 1) -> list[PodTemplate]:
    if not roles.value:
        raise BadInput(f"it has no {roles.path}; check the spelling and the indentation")
    templates = []
    for name in roles.value:
        role = roles.part(name)
        replicas = role.pods("replicas", workers_by_default if name.lower() == "worker" else 1)
        templates.append(read_template(found, role.part("template"), replicas, name.lower()))
    return templates


def _labelled(found: Object, template: PodTemplate) -> PodTemplate:
    labels = {f"{_LABEL}job-name": found.name, f"{_LABEL}replica-type": template.role}
    return amended(template, labels | ({f"{_LABEL}job-role": "master"} if template.role in _DRIVERS else {}))


def _gang(spec: Fields, templates: Sequence[PodTemplate], metadata: Json, setting: str) -> Gang:
    if "schedulingPolicy" in spec.value:
        raise BadInput("spec.schedulingPolicy is unknown; it goes under spec.runPolicy")
    policy = spec.part("runPolicy", "schedulingPolicy")
    terms = {
        "minMember": policy.pods("minAvailable", sum(it.replicas for it in templates)),
        "queue": policy.text("queue"),
        "priorityClassName": policy.text("priorityClass"),
        "minResources": policy.part("minResources").value,
    }
    is_asked_for = bool(policy.value) or not setting
    return Gang(terms, metadata, setting=setting, is_asked_for=is_asked_for, awaits_admission=True)


def _with_reserved(templates: Sequence[PodTemplate], members: int) -> list[PodTemplate]:
    """The launcher, and as many workers as the minimum leaves."""
    return [
        it._replace(reserved=min(it.replicas, 1 if it.role == "launcher" else max(0, members - 1)))
        for it in templates
    ]
