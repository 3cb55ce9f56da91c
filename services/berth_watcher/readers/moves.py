"""Reads whether a pod may be moved, whether its Job would survive that, and when a node is due for maintenance."""

import re
from datetime import datetime

from berth_model.api.moves import MAINTENANCE_AT, MOVABLE
from berth_model.text import quoted
from berth_watcher.readers.annotations import MAX_GANG, AnnotationReader
from berth_watcher.readers.manifests import Manifest, Metadata

# A time without a zone would mean something else to each reader.
_TIME = re.compile(r"2\d{3}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)? ?(Z|[+-]\d\d(:?\d\d)?)", re.ASCII)
_LONG_AGO_MS = 1
_AUTOSCALERS_PROTECTIONS = (
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ("karpenter.sh/do-not-disrupt", "true"),
)
_EXIT_CODES_ON_EVICTION = (1, 137, 143)  # An error of its own, SIGKILL and SIGTERM.


class _PodCondition(Manifest, frozen=True):
    type: str = ""
    status: str = "True"


_DISRUPTED = _PodCondition("DisruptionTarget")


class _ExitCodes(Manifest, frozen=True):
    operator: str = ""
    values: tuple[int, ...] = ()


class _FailureRule(Manifest, frozen=True):
    action: str = ""
    on_exit_codes: _ExitCodes | None = None
    on_pod_conditions: tuple[_PodCondition, ...] = ()


class FailurePolicy(Manifest, frozen=True):
    rules: tuple[_FailureRule, ...] = ()


def read_movable(metadata: Metadata) -> bool | None:
    """A value that is not plainly true protects."""
    reader = AnnotationReader(metadata, [])
    if text := reader.text(MOVABLE):
        return text.lower() == "true"
    return False if any(reader.text(key) == value for key, value in _AUTOSCALERS_PROTECTIONS) else None


def lint_movable(metadata: Metadata) -> list[str]:
    text = AnnotationReader(metadata, []).text(MOVABLE)
    if text.lower() not in ("", "true", "false"):
        return [f'{MOVABLE}: {quoted(text)} is neither "true" nor "false", so the pod is never moved.']
    if text.lower() == "true" and metadata.controller is None:
        return [f"{MOVABLE} has no effect, since no controller would make the pod again."]
    return []


def spare_failures(backoff_limit: int, failed: int, policy: FailurePolicy) -> int:
    """The first rule that an evicted pod matches decides."""
    spare, may_count = max(0, backoff_limit - failed), False
    for rule in policy.rules:
        if rule.action in ("FailJob", "FailIndex") and _may_match(rule):
            return 0
        may_count |= rule.action == "Count" and _may_match(rule)
        if _DISRUPTED in rule.on_pod_conditions:
            return spare if may_count else MAX_GANG
    return spare


def _may_match(rule: _FailureRule) -> bool:
    if codes := rule.on_exit_codes:
        return any((code in codes.values) == (codes.operator == "In") for code in _EXIT_CODES_ON_EVICTION)
    return _DISRUPTED in rule.on_pod_conditions


def read_maintenance_ms(metadata: Metadata, problems: dict[str, str]) -> int:
    """A time that cannot be read closes the node, since it may be a minute away."""
    text = metadata.annotations.get(MAINTENANCE_AT, "").strip()
    if not text:
        return 0
    try:
        if _TIME.fullmatch(text.upper()):
            return int(datetime.fromisoformat(text.upper()).timestamp()) * 1000
    except ValueError:
        pass
    problems[MAINTENANCE_AT] = (
        f"{MAINTENANCE_AT}: {quoted(text)} is not a time with a zone, such as 2027-03-01T08:00:00Z"
    )
    return _LONG_AGO_MS
