"""What is wrong with a manifest, as far as can be told without a cluster."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from berth_cli.check.ignored_keys import ignored_keys
from berth_cli.check.manifests import Json, Object
from berth_cli.check.resource_claims import is_about_claims, mistakes_in
from berth_cli.jobs.job import Job
from berth_cli.jobs.kinds import read_job
from berth_cli.serve.admission import ADMISSION
from berth_model.api.config import Config
from berth_model.api.objects import Pod
from berth_model.api.quantity import parse_quantity
from berth_model.api.reasons import Reason
from berth_model.errors import BadInput
from berth_webhook.admission import DEFAULT_SCHEDULER, with_scheduler


class Result(msgspec.Struct):
    file: str
    object: str
    template: str = ""  # Where in the object the pod is.
    errors: list[str] = []
    warnings: list[str] = []
    not_judged: list[str] = []  # Why it is not known to be fine.
    notes: list[str] = []  # What is assumed.


class Findings(NamedTuple):
    found: Object
    job: Job
    own: Result  # What concerns the whole object.
    of_templates: list[Result]

    @property
    def is_sound(self) -> bool:
        return not any(it.errors for it in (self.own, *self.of_templates))

    def results(self) -> list[Result]:
        """One for each pod template, with the object's own in the first. Else one only if there is something to say."""
        own = self.own
        if not self.of_templates:
            return [own] if own.errors or own.warnings or own.not_judged else []
        first, *others = self.of_templates
        fields = ("errors", "warnings", "not_judged", "notes")
        return [replace(first, **{it: getattr(own, it) + getattr(first, it) for it in fields}), *others]


def examine(found: Object, config: Config, new_result: type[Result] = Result) -> Findings:
    own = new_result(found.source, found.label, warnings=list(ignored_keys(found.manifest)))
    if is_about_claims(found):
        own.errors += mistakes_in(found)
        return Findings(found, Job(), own, [])
    try:
        job = read_job(found)
    except BadInput as error:
        own.errors.append(f"{error}.")
        return Findings(found, Job(), own, [])
    own.warnings += job.warnings
    own.not_judged += job.gaps
    own.notes += job.notes
    results = [new_result(found.source, found.label, it.path) for it in job.templates]
    for template, result in zip(job.templates, results, strict=True):
        result.warnings += (it for it in ignored_keys(template.pod) if it not in own.warnings)
        try:
            _examine_pod(template.pod, config, result)
            result.errors += _unequal_amounts(template.pod["spec"])
        except msgspec.ValidationError as error:
            problem, _, field = str(error).partition(" - at `$.")
            result.errors.append(f"{field.rstrip('`')}: {problem}.")
    return Findings(found, job, own, results)


def _examine_pod(pod: Json, config: Config, result: Result) -> None:
    """Both ways in which it may arrive: as it is written, and through the webhook."""
    ours = with_scheduler(pod, config)
    as_written = ADMISSION.read(ours, config)
    try:
        verdict = ADMISSION.amend(ours, config)
    except BadInput as refusal:
        if problem := _problem(as_written):
            result.errors.append(problem)
        elif not pod["spec"]["containers"]:
            result.errors.append("The pod has no containers.")
        else:
            result.warnings.append(f"The webhook would refuse it: {refusal}.")
        result.warnings += as_written.warnings
        return
    amended = ADMISSION.read(verdict.pod, config)
    if problem := _problem(amended):
        result.errors.append(problem)
    elif problem := _problem(as_written):
        result.warnings.append(f"It runs only through the webhook. Without it: {problem}")
    result.warnings += (each for each in verdict.warnings if not (problem and each.endswith(problem)))
    named = pod["spec"].get("schedulerName", DEFAULT_SCHEDULER)
    has_devices = amended.shape.devices and not amended.shape.devices.ordinary
    if (has_devices or amended.resource_claims) and named not in config.scheduler_names:
        result.warnings.append(
            f"It needs the webhook, or schedulerName: {config.scheduler_names[0]}, to reach Berth."
            if named == DEFAULT_SCHEDULER
            else f"It names the scheduler {named}; add that to schedulerNames for Berth to take it."
        )


def _unequal_amounts(spec: Json) -> Iterator[str]:
    """Kubernetes overcommits only its own resources, and refuses a pod that tries it with another."""
    for container in (*spec["initContainers"], *spec["containers"]):
        limits = container["resources"]["limits"]
        for name, request in container["resources"]["requests"].items():
            if "/" not in name or "kubernetes.io/" in name:
                continue
            where = f"container {container.get('name')}: {name}"
            if name not in limits:
                yield f"{where} has a request and no limit; put it under limits."
                continue
            with suppress(BadInput):  # Reported already.
                if parse_quantity(request) != parse_quantity(limits[name]):
                    yield f"{where} has the request {request} and the limit {limits[name]}; make them equal."


def _problem(pod: Pod) -> str:
    return pod.obstacle.message if pod.obstacle and pod.obstacle.reason is not Reason.GATED else ""
