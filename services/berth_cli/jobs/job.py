"""A workload as its controller would create it: pods, their gang, and their order."""

from collections.abc import Sequence
from typing import NamedTuple

from berth_cli.check.manifests import Json

QUEUE = "scheduling.volcano.sh/queue-name"
ROLE = "volcano.sh/task-spec"
VOLCANO = "volcano"


class Dependency(NamedTuple):
    role: str
    pods: int | None = None  # How many of that role's. None for all.
    must_finish: bool = False  # Or else they only have to run.


class PodTemplate(NamedTuple):
    path: str  # Within its object. Empty for a bare pod.
    pod: Json  # As the API server would hand it on: no nulls, and quantities as text.
    replicas: int = 1  # In each copy.
    role: str = ""  # The name of its task, if it has one or its object has several.
    copies: int = 1  # Such as the Jobs of a JobSet.
    owner: Json | None = None  # The manifest of each copy's controller, unless that is the object itself.
    reserved: int = 0  # How many of its pods count in the gang's `minResources`.
    after: Sequence[Dependency] = ()  # Its pods are not created before.
    after_any: bool = False  # One of those is enough.
    exclusive: str = ""  # The topology key of which each copy has one domain to itself.
    partition_size: int = 0

    @property
    def comes_later(self) -> bool:
        waits = [it.pods != 0 for it in self.after]
        return bool(waits) and (all if self.after_any else any)(waits)


class Gang(NamedTuple):
    """The PodGroup that the controller makes for all the templates."""

    spec: Json
    metadata: Json = {}
    api_version: str = "scheduling.volcano.sh/v1beta1"
    setting: str = ""  # What the controller needs to make it.
    is_asked_for: bool = True  # The manifest shows that its author counts on that setting.
    awaits_admission: bool = False  # No pod is created before the PodGroup is admitted.


class Job(NamedTuple):
    templates: Sequence[PodTemplate] = ()
    gang: Gang | None = None
    copies_apart: bool = False  # Each copy has a gang and an order of its own.
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()  # What is assumed.
    gaps: Sequence[str] = ()  # Why its pods cannot be judged.
    doubts: Sequence[str] = ()  # Why, although they can, it cannot be told whether they would start.

    def pods_in_order(self, template: PodTemplate) -> int:
        """How many of its pods the other templates can wait for, and one gang can hold."""
        return template.replicas * (1 if self.copies_apart else template.copies)


def amended(
    template: PodTemplate, labels: Json | None = None, annotations: Json | None = None, **spec: object
) -> PodTemplate:
    """With what a controller writes over the user's template."""
    metadata = template.pod["metadata"]
    added = {
        "labels": metadata["labels"] | (labels or {}),
        "annotations": metadata["annotations"] | (annotations or {}),
    }
    return template._replace(pod={"metadata": metadata | added, "spec": template.pod["spec"] | spec})


def with_default_scheduler(template: PodTemplate, name: str) -> PodTemplate:
    return amended(template, schedulerName=template.pod["spec"].get("schedulerName") or name)
