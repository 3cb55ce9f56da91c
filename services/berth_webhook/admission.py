"""What happens to one pod as it is created. Pure."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

from berth_model.api.config import Config
from berth_model.api.objects import Pod
from berth_model.api.reasons import Reason
from berth_model.devices.family import ADDED_LIMITS, Amendment, Families, PodView
from berth_model.devices.index import index_of
from berth_model.devices.lint import lint_devices
from berth_model.errors import BadInput
from berth_model.text import advise, quoted

Json = dict[str, Any]

OPT_OUT = "hami.io/webhook"
DEFAULT_SCHEDULER = "default-scheduler"
SYSTEM_NAMESPACES = ("kube-system", "kube-public", "kube-node-lease")

_CORE_POLICY = "GPU_CORE_UTILIZATION_POLICY"
_CORE_POLICIES = ("default", "force", "disable")
_DISABLE_CONTROL = "CUDA_DISABLE_CONTROL"


class AdmissionResult(NamedTuple):
    pod: Json
    warnings: tuple[str, ...] = ()
    refusal: str = ""


@dataclass(frozen=True)
class PodMutator:
    """It is given the scheduler's own readers, so that it warns of exactly what a pod would wait for."""

    families: Families
    view: Callable[[Json], PodView]
    read: Callable[[Json, Config], Pod]

    def review(self, pod: Json, namespace: str, config: Config) -> AdmissionResult:
        if not _concerns_berth(pod, namespace, config):
            return AdmissionResult(pod)
        try:
            return self.amend(pod, config)
        except BadInput as error:
            return AdmissionResult(pod, refusal=str(error))

    def amend(self, written: Json, config: Config) -> AdmissionResult:
        """Raises BadInput to refuse the pod."""
        pod = deepcopy(written)
        spec = pod.setdefault("spec", {})
        if not spec.get("containers"):
            raise BadInput("the pod has no containers")
        warnings = self._strip(pod.setdefault("metadata", {}), config)
        warnings += self._amend_containers(pod, config)
        fact = self.read(with_scheduler(pod, config), config)
        has_devices = fact.shape.devices and not fact.shape.devices.ordinary
        if has_devices:
            _check_isolation(spec)
            warnings += _review_environment(spec, config)
        # Two schedulers that allocate from one DRA pool can give a device away twice.
        if has_devices or (fact.resource_claims and not spec.get("nodeName")):
            pod = with_scheduler(pod, config)
        if pod["spec"].get("schedulerName") in config.scheduler_names:
            if fact.obstacle and fact.obstacle.reason is not Reason.GATED:
                warnings.append(f"It will wait. {fact.obstacle.message}")
            warnings += fact.warnings
        else:
            # Most likely it was meant to ask for a device, and a key is mistyped.
            if fact.obstacle and fact.obstacle.reason is Reason.INVALID:
                warnings.append(fact.obstacle.message)
            warnings += lint_devices(self.families, self.view(pod), config)
        return AdmissionResult(pod, tuple(warnings))

    def _strip(self, metadata: Json, config: Config) -> list[str]:
        """A plugin that searches for its pod would believe these, on any pod."""
        removed = []
        for entries in (metadata.get("annotations") or {}, metadata.get("labels") or {}):
            for key in list(entries):
                if index_of(self.families, config).is_handover_key(key, config):
                    del entries[key]
                    removed.append(key)
        names = ", ".join(dict.fromkeys(removed))
        return [f"Removed what only a scheduler may write: {names}."] if removed else []

    def _amend_containers(self, pod: Json, config: Config) -> list[str]:
        view, spec = self.view(pod), pod["spec"]
        added: set[str] = set()
        warnings: list[str] = []
        for container, seen in zip(_containers(spec), view.containers, strict=True):
            for family in index_of(self.families, config).of_pod(view):
                try:
                    amendment = family.amend(seen, view, config)
                except BadInput as error:
                    raise BadInput(f"container {seen.name}: {error}") from None
                added |= amendment.limits.keys() - seen.resources.keys()
                warnings += _apply(amendment, container)
                if amendment.annotations:
                    pod["metadata"].setdefault("annotations", {}).update(amendment.annotations)
                if amendment.runtime_class:
                    spec.setdefault("runtimeClassName", amendment.runtime_class)
        if added:
            pod["metadata"].setdefault("annotations", {})[ADDED_LIMITS] = ",".join(sorted(added))
        return warnings


def with_scheduler(pod: Json, config: Config) -> Json:
    spec = pod.get("spec", {})
    if spec.get("schedulerName") in config.scheduler_names:
        return pod
    return pod | {"spec": spec | {"schedulerName": config.scheduler_names[0]}}


def _concerns_berth(pod: Json, namespace: str, config: Config) -> bool:
    settings = config.webhook
    if namespace in (*SYSTEM_NAMESPACES, *settings.skip_namespaces):
        return False
    if pod.get("metadata", {}).get("labels", {}).get(OPT_OUT) == "ignore":
        return False
    named = pod.get("spec", {}).get("schedulerName", "")
    taken_over = named == DEFAULT_SCHEDULER and settings.force_overwrite_default_scheduler
    return taken_over or named in ("", *config.scheduler_names)


def _containers(spec: Json) -> list[Json]:
    return [*spec.get("initContainers", ()), *spec["containers"]]


def _literal(container: Json, name: str) -> str | None:
    """Of several entries with one name, the last counts."""
    values = [each.get("value", "") for each in container.get("env", ()) if each.get("name") == name]
    return values[-1] if values else None


def _apply(amendment: Amendment, container: Json) -> Iterator[str]:
    for resource, amount in amendment.limits.items():
        resources = container.setdefault("resources", {})
        resources.setdefault("limits", {})[resource] = amount
        # Kubernetes wants the two to be equal, and has filled the request in before it asked us.
        if resource in resources.get("requests", ()):
            resources["requests"][resource] = amount
    for name, value in amendment.default_env.items():
        if _literal(container, name) is None:
            container.setdefault("env", []).append({"name": name, "value": value})
    for name, value in amendment.env.items():
        entry, own = {"name": name, "value": value}, _literal(container, name)
        if own is None:
            container.setdefault("env", []).append(entry)
        else:
            container["env"] = [entry if each.get("name") == name else each for each in container["env"]]
            if own != value:
                yield f"Container {container.get('name')}: {name} was changed to {quoted(value)}."


def _check_isolation(spec: Json) -> None:
    if spec.get("nodeName"):
        raise BadInput("with spec.nodeName no scheduler would choose its devices; use a nodeSelector")
    for container in _containers(spec):
        if container.get("securityContext", {}).get("privileged"):
            raise BadInput(
                f"container {container.get('name')} is privileged, so it could use every device of its node; "
                f"drop that, or label the pod {OPT_OUT}: ignore and name the scheduler"
            )


def _review_environment(spec: Json, config: Config) -> Iterator[str]:
    for container in _containers(spec):
        who = container.get("name")
        policy = _literal(container, _CORE_POLICY)
        if policy and policy.lower() not in _CORE_POLICIES:
            advice = advise(policy, _CORE_POLICIES)
            yield f"Container {who}: {_CORE_POLICY} {quoted(policy)} is unknown; {advice}."
        # The plugin acts on any entry of this name, not only on the last.
        if any(
            each.get("name") == _DISABLE_CONTROL and each.get("value", "").lower() in ("1", "t", "true")
            for each in container.get("env", ())
        ):
            effect = f"{_DISABLE_CONTROL} lifts its limits, so it can take memory and cores from other pods"
            if config.webhook.cuda_disable_control == "refuse":
                raise BadInput(f"container {who}: {effect}; this cluster does not allow it")
            yield f"Container {who}: {effect}."
