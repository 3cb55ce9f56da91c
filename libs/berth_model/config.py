"""The configuration. The watcher records it in the log, where the other services read it."""

from typing import Annotated, Literal, get_args

import msgspec

NodePolicy = Literal["binpack", "spread"]
CardPolicy = Literal["binpack", "spread"]
NODE_POLICIES: tuple[NodePolicy, ...] = get_args(NodePolicy)

Name = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9]([-A-Za-z0-9_./]*[A-Za-z0-9])?\Z", max_length=317)]
Seconds = Annotated[int, msgspec.Meta(ge=1, le=30 * 86_400)]


class Section(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """Defaults are written out, so a later change of default does not change the meaning of a log."""


class Config(Section, frozen=True):
    scheduler_names: Annotated[tuple[Name, ...], msgspec.Meta(min_length=1)] = ("berth",)
    node_scheduler_policy: NodePolicy = "binpack"
    gpu_scheduler_policy: CardPolicy = "spread"
    handover_timeout_seconds: Seconds = 60
