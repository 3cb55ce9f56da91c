"""Reads what scaling priority depends on: namespaces, Balancers, and a pod's controller."""

import logging
from typing import Any

import msgspec

from berth_model.rules.book import NAMESPACE_NAME
from berth_model.rules.facts import Balancer, BalancerTemplate, Namespace
from berth_model.scaling_settings import NodeGroup, Target
from berth_model.text import printable
from berth_watcher.manifests import Manifest, Metadata, key_of
from berth_watcher.marks import Marks

logger = logging.getLogger(__name__)


def read_controller(metadata: Metadata) -> str:
    owner = metadata.controller
    return printable(f"{owner.kind}/{owner.name}") if owner else ""


class NamespaceManifest(Manifest, frozen=True):
    metadata: Metadata


def read_namespace(manifest: NamespaceManifest) -> Namespace | None:
    name, labels = manifest.metadata.name, manifest.metadata.labels
    queue = Marks(manifest.metadata, []).queue()
    matters = queue or labels.keys() - {NAMESPACE_NAME}
    return Namespace(name, {NAMESPACE_NAME: name} | labels, queue) if matters else None


class _PriorityGroup(Manifest, frozen=True):
    priority: int = 0
    requirements: Any = ()


class _Priorities(Manifest, frozen=True):
    priority_groups: tuple[_PriorityGroup, ...] = ()


class _Policy(Manifest, frozen=True):
    policy_name: str = "Priority"
    priorities: _Priorities = _Priorities()


class _TemplateSpec(Manifest, frozen=True):
    policy: _Policy = _Policy()


class TemplateManifest(Manifest, frozen=True):
    metadata: Metadata
    spec: _TemplateSpec = _TemplateSpec()


def read_template(manifest: TemplateManifest) -> BalancerTemplate | None:
    key, policy = key_of(manifest.metadata), manifest.spec.policy
    if policy.policy_name != "Priority":
        _ignore("BalancerPolicyTemplate", key, f"its policy is {policy.policy_name}, not Priority")
        return None
    groups = [
        {"priority": group.priority, "nodeSelector": {"matchExpressions": group.requirements}}
        for group in policy.priorities.priority_groups
    ]
    try:
        return BalancerTemplate(key, msgspec.convert(groups, tuple[NodeGroup, ...]))
    except msgspec.ValidationError as error:
        _ignore("BalancerPolicyTemplate", key, f"priorityGroups: {error}")
        return None


class _Object(Manifest, frozen=True):
    kind: str = ""
    name: str = ""


class _Target(Manifest, frozen=True):
    namespace_selector: Any = None
    object_selectors: tuple[_Object, ...] = ()


class _BalancerSpec(Manifest, frozen=True):
    balancer_policy_template_name: str = ""
    weight: int = 0
    targets: tuple[_Target, ...] = ()


class BalancerManifest(Manifest, frozen=True):
    metadata: Metadata
    spec: _BalancerSpec = _BalancerSpec()


def read_balancer(manifest: BalancerManifest) -> Balancer | None:
    metadata, spec = manifest.metadata, manifest.spec
    template = key_of(Metadata(printable(spec.balancer_policy_template_name), metadata.namespace))
    targets = [
        {
            "namespaceSelector": each.namespace_selector or {},
            "workloads": msgspec.to_builtins(each.object_selectors),
        }
        for each in spec.targets
    ]
    try:
        return Balancer(key_of(metadata), template, spec.weight, msgspec.convert(targets, tuple[Target, ...]))
    except msgspec.ValidationError as error:
        _ignore("Balancer", key_of(metadata), f"targets: {error}")
        return None


def _ignore(kind: str, key: str, why: str) -> None:
    logger.warning("ignoring the %s %s: %s", kind, key, printable(why))
