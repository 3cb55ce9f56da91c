"""Label selectors, taints and tolerations, with Kubernetes' meaning."""

import re
from collections.abc import Iterable, Mapping

from berth_model.api.value import Value

Labels = Mapping[str, str]

_INTEGER = re.compile(r"[+-]?\d{1,19}", re.ASCII)
# Tolerations are stricter than selectors: no plus sign and no leading zero.
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Requirement(Value, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Labels) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
                    return False
                difference = int(value) - int(self.values[0])
                return difference > 0 if self.operator == "Gt" else difference < 0
            case _:
                return False


def all_match(requirements: Iterable[Requirement], labels: Labels) -> bool:
    return all(requirement.matches(labels) for requirement in requirements)


class LabelSelector(Value, frozen=True, rename="camel"):
    """As Kubernetes writes it. An empty one matches everything."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Labels) -> bool:
        return self.match_labels.items() <= labels.items() and all_match(self.match_expressions, labels)


class NodeTerm(Value, frozen=True):
    labels: tuple[Requirement, ...] = ()
    fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Labels) -> bool:
        if not (self.labels or self.fields):
            return False
        return all_match(self.labels, labels) and all_match(self.fields, {"metadata.name": name})


class Taint(Value, frozen=True):
    key: str
    effect: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
DRAIN_TAINTS = frozenset((CORDON.key, "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"))
NOT_READY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class Toleration(Value, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            own, taints = _as_int64(self.value), _as_int64(taint.value)
            if own is None or taints is None:
                return False
            return taints > own if self.operator == "Gt" else taints < own
        return self.operator == "Exists" or (self.operator in ("Equal", "") and self.value == taint.value)


def _as_int64(text: str) -> int | None:
    return int(text) if _CANONICAL_INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


class NodePreference(Value, frozen=True):
    weight: int
    term: NodeTerm


class NodeRules(Value, frozen=True):
    """Where a pod may go and would like to go, whatever already runs there."""

    selector: dict[str, str] = {}
    affinity: tuple[NodeTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    preferred: tuple[NodePreference, ...] = ()
    features: tuple[str, ...] = ()  # That the node must declare.

    def selects(self, name: str, labels: Labels) -> bool:
        affine = not self.affinity or any(term.matches(name, labels) for term in self.affinity)
        return affine and self.selector.items() <= labels.items()

    def barred_by(self, taints: Iterable[Taint]) -> Taint | None:
        return next((it for it in taints if it.effect != "PreferNoSchedule" and not self.tolerates(it)), None)

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)
