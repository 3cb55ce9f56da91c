"""The part of a family that is the same wherever devices are shared by slots, memory and cores."""

from collections.abc import Callable, Sequence

from berth_devices.shared_gpu import search
from berth_devices.shared_gpu.rules import share_of
from berth_model.api.config import Config
from berth_model.api.devices import DeviceRequest, Grant, charge_of
from berth_model.api.objects import Node
from berth_model.api.reasons import Miss
from berth_model.devices.family import NodeView
from berth_model.ledger import Account


class SharedGpuFamily:
    devices_are_alike = True
    release_delay_ms = 0
    frees_after_init = True
    score: Callable[[DeviceRequest, Account], int] | None = None

    def lint_node(self, node: NodeView, config: Config) -> dict[str, str]:
        return {}

    def choose(self, request: DeviceRequest, account: Account, config: Config) -> tuple[Grant, ...] | Miss:
        return search.choose(request, account, request.policy or config.gpu_scheduler_policy, request.weights)

    def recheck(self, request: DeviceRequest, grants: Sequence[Grant], account: Account) -> Miss | None:
        return search.recheck(request, grants, account)

    def failed_devices(self, request: DeviceRequest, held: Sequence[str], node: Node) -> list[str]:
        if not any(card.family == request.family for card in node.devices):
            return []  # It is the plugin that is away, which running pods do not need.
        sound = {card.id for card in node.devices if card.healthy or card.unserved}
        return [card for card in held if card not in sound]

    def assume_worst(self, request: DeviceRequest, account: Account) -> tuple[Grant, ...]:
        cards = [card for card in account.node.devices if card.family == request.family]
        return tuple(share_of(request, ask, card) for ask in request.asks for card in cards)


def quota_use(grants: Sequence[Grant], memory: str, cores: str, unit_mib: int) -> dict[str, int]:
    uses = charge_of(grants).values()
    total_mib = sum(use.memory_mib for use in uses)
    amounts = {memory: -(-total_mib // max(1, unit_mib)), cores: sum(use.cores for use in uses)}
    return {resource: amount for resource, amount in amounts.items() if resource}
