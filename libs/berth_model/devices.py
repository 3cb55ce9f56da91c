"""Accelerators in terms that all vendors share. Memory is in MiB, cores in percent of one device."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from berth_model.value import Value


class Device(Value, frozen=True):
    family: str
    id: str
    index: int
    model: str
    slots: int
    memory_mib: int
    cores: int
    numa: int = 0
    healthy: bool = True
    mode: str = ""


class Stage(StrEnum):
    """When a container runs. Init containers run one at a time, beside the sidecars only."""

    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


class Ask(Value, frozen=True):
    """What one container wants of each of `count` distinct devices."""

    container: int  # Position in the pod, init containers first.
    count: int
    memory_mib: int = 0
    memory_percent: int = 0
    cores: int = 0
    stage: Stage = Stage.APP

    def memory_on(self, device: Device) -> int:
        # A plugin reads a limit of 0 as no limit.
        return self.memory_mib or max(1, device.memory_mib * self.memory_percent // 100)


class DeviceRequest(Value, frozen=True):
    family: str
    containers: int  # In the whole pod: plugins expect one entry for each.
    asks: tuple[Ask, ...]
    policy: str = ""  # Empty for the configured one.
    # A bare count can also be served by a plugin that hands out whole devices and registers none.
    count_only: bool = False


class Grant(Value, frozen=True):
    """One container's share of one device."""

    device: str
    memory_mib: int
    cores: int
    container: int = 0
    stage: Stage = Stage.APP
    exclusive: bool = False


class Use(NamedTuple):
    slots: int = 0
    memory_mib: int = 0
    cores: int = 0
    exclusive: int = 0  # Grants that admit no other.

    def plus(self, other: "Use", sign: int = 1) -> "Use":
        return Use(
            self.slots + sign * other.slots,
            self.memory_mib + sign * other.memory_mib,
            self.cores + sign * other.cores,
            self.exclusive + sign * other.exclusive,
        )


IDLE = Use()


def use_of(grant: Grant) -> Use:
    return Use(1, grant.memory_mib, grant.cores, int(grant.exclusive))


def charge_of(grants: Iterable[Grant]) -> dict[str, Use]:
    """What a pod costs each device: its sidecars, plus the larger of its app total and its init peak."""
    sidecars: dict[str, Use] = {}
    phases: dict[tuple[str, int | None], Use] = {}
    for grant in grants:
        if grant.stage is Stage.SIDECAR:
            sidecars[grant.device] = sidecars.get(grant.device, IDLE).plus(use_of(grant))
        else:
            phase = (grant.device, grant.container if grant.stage is Stage.INIT else None)
            phases[phase] = phases.get(phase, IDLE).plus(use_of(grant))
    charge: dict[str, Use] = {}
    for (device, _), use in phases.items():
        charge[device] = Use(*map(max, use, charge[device])) if device in charge else use
    for device, use in sidecars.items():
        charge[device] = charge.get(device, IDLE).plus(use)
    return charge
