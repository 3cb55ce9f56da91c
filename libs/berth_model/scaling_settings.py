"""The `scaling` section of the configuration."""

from typing import Annotated, Literal

import msgspec

from berth_model.selectors import LabelSelector, Requirement
from berth_model.settings import Name, Section

# A priority is written as a pod's deletion cost, which has 32 bits.
MAX_PRIORITY = 2**31 - 1
Priority = Annotated[int, msgspec.Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY)]
LabelValue = Annotated[str, msgspec.Meta(pattern=r"^[-A-Za-z0-9_.]*\Z", max_length=63)]


class Expression(Section, frozen=True):
    key: Name
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[LabelValue, ...] = ()


class Selector(Section, frozen=True):
    """A label selector that refuses a mistyped key, which would otherwise select everything."""

    match_labels: dict[Name, LabelValue] = {}
    match_expressions: tuple[Expression, ...] = ()

    def compiled(self) -> LabelSelector:
        expressions = (Requirement(each.key, each.operator, each.values) for each in self.match_expressions)
        return LabelSelector(self.match_labels, tuple(expressions))


class NodeGroup(Section, frozen=True):
    priority: Priority
    node_selector: Selector


class Workload(Section, frozen=True):
    kind: Name
    name: Name


class Target(Section, frozen=True):
    """What is left out does not narrow it."""

    namespace_selector: Selector = Selector()
    workloads: tuple[Workload, ...] = ()


class ScalingPolicy(Target, frozen=True):
    groups: tuple[NodeGroup, ...] = ()
    weight: Priority = 0


class ScalingSettings(Section, frozen=True):
    groups: tuple[NodeGroup, ...] = (
        NodeGroup(100, Selector({"node.cce.io/billing-mode": "pre-paid"})),
        NodeGroup(10, Selector({"node.cce.io/billing-mode": "post-paid"})),
    )
    policies: tuple[ScalingPolicy, ...] = ()
