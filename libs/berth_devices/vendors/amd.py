"""AMD's GPUs. Pods ask for a percentage of the cores, and get whole compute units."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from berth_devices.hami import amounts, record
from berth_devices.hami.device_string import encode_device_string
from berth_devices.vendors import table
from berth_devices.vendors.backend import Backend, Row
from berth_model.api.config import Config
from berth_model.api.devices import WHOLE, Device, DeviceRequest, Grant
from berth_model.api.objects import Allocation, Node, Pod
from berth_model.api.reasons import Cause, Miss
from berth_model.devices.family import Amendment, ContainerView, NodeView
from berth_model.errors import BadInput
from berth_model.ledger import Account

# The plugin frees the node's lock after the first, and would give the second the next pod's share.
_ONE_CONTAINER = Miss(Cause.DEVICE_EXCLUDED, detail="HAMi's AMD plugin serves only one container of a pod")
_SEPARATORS = re.compile("[,:;]")


class Amd(Backend):
    own_keys = ("hami.io/amd-cu-allocated",)
    reports_health = False

    def __init__(self) -> None:
        super().__init__("amd", table.amd)

    def read_cards(self, row: Row, node: NodeView) -> list[Device]:
        cards = super().read_cards(row, node)
        if lacking := next((card for card in cards if card.healthy and not card.cores), None):
            raise BadInput(f"annotation {row.register}: card {lacking.id} has no devcore; expected 1 or more")
        return [replace(card, core_units=card.cores) for card in cards]

    def read_cores(self, row: Row, count: int, container: ContainerView) -> int:
        return amounts.read_number(container, row.cores, WHOLE, least=1) or WHOLE

    def amendment_for(self, row: Row, container: ContainerView) -> Amendment:
        self.read_cores(row, 1, container)
        return Amendment({}, {})

    def as_charged(self, recorded: Grant) -> Grant:
        return replace(recorded, exclusive=False, in_core_units=True)

    def choose(self, request: DeviceRequest, account: Account, config: Config) -> tuple[Grant, ...] | Miss:
        return _ONE_CONTAINER if len(request.asks) > 1 else super().choose(request, account, config)

    def quota_use(self, request: DeviceRequest, grants: Sequence[Grant], config: Config) -> dict[str, int]:
        """A quota is in percent, like the requests."""
        asked = {ask.container: ask.cores for ask in request.asks}
        in_percent = [replace(it, cores=asked.get(it.container, max(asked.values()))) for it in grants]
        return super().quota_use(request, in_percent, config)

    def describe(self, pod: Pod, allocation: Allocation, node: Node) -> dict[str, str]:
        """These entries name each card's model."""
        assert pod.shape.devices
        models = {card.id: _SEPARATORS.sub(" ", card.model) for card in node.devices}
        containers = record.shares_by_container(pod.shape.devices, allocation.grants, self.only.type)
        named = [[it._replace(type=models.get(it.uuid, it.type)) for it in shares] for shares in containers]
        return dict.fromkeys(self.only.pair, encode_device_string(named))
