"""Metax's and Enflame's whole cards. The kubelet picks them, so the cards that HAMi's annotations name are nominal.

Nothing on a node shows whether HAMi is in use, so without the vendor's section their counts are ordinary resources.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, ClassVar

import msgspec
from msgspec.structs import replace

from berth_devices.hami.register import MAX_CARDS, MAX_INT32
from berth_devices.vendors import table
from berth_devices.vendors.backend import Backend, Row
from berth_devices.vendors.capacity import capacity_of
from berth_model.api.config import Config
from berth_model.api.config.card_policy import SPREAD
from berth_model.api.config.devices import DeviceConfig
from berth_model.api.devices import WHOLE, Ask, Device, DeviceRequest, SetRating
from berth_model.api.objects import Node
from berth_model.devices.family import NODE_POLICY, NodeView, PodView, UnservedEntry
from berth_model.errors import BadInput
from berth_model.ledger import Account
from berth_model.text import printable

LOSSES = "metax-tech.com/gpu.topology.losses"
SCORES = "metax-tech.com/gpu.topology.scores"

_Ratings = dict[
    Annotated[int, msgspec.Meta(ge=0, le=MAX_CARDS)],
    Annotated[int, msgspec.Meta(ge=-MAX_INT32, le=MAX_INT32)],
]
_UNRATED = -MAX_INT32 - 1


class _WholeCards(Backend):
    lock = None
    id_infix: ClassVar[str]
    nominal_mib: ClassVar[int]

    def keys(self, settings: DeviceConfig) -> frozenset[str]:
        return super().keys(settings) if self.rows(settings)[0].is_configured else frozenset()

    def read_cards(self, row: Row, node: NodeView) -> list[Device]:
        offered = node.allocatable.get(row.count, 0)
        return [
            Device(
                self.name,
                f"{node.name}-{self.id_infix}-{index}",
                index,
                row.type,
                slots=1,
                memory_mib=self.nominal_mib,
                cores=WHOLE,
                healthy=index < offered,
                resource=row.count,
            )
            for index in range(capacity_of(node, row.count, MAX_CARDS))
        ]

    def request_for(self, row: Row, asks: tuple[Ask, ...], pod: PodView, config: Config) -> DeviceRequest:
        return replace(super().request_for(row, asks, pod, config), nominal=True)

    def find_entry(self, annotations: Mapping[str, str], bound_to: str, phase: str) -> UnservedEntry | None:
        return None

    def failed_devices(self, request: DeviceRequest, held: Sequence[str], node: Node) -> list[str]:
        return []  # The node says how many have failed, and not whose.


class Enflame(_WholeCards):
    unrelated = ("enflame.com/vgcu", "enflame.com/drs-gcu", "enflame.com/gcu-memory", "enflame.com/gcu-core")
    id_infix, nominal_mib = "GCU", 100

    def __init__(self) -> None:
        super().__init__("enflame", table.enflame)


class Metax(_WholeCards):
    """A node may rate the links of the best free set of each size, and what taking that set would cost the rest."""

    unrelated = ("metax-tech.com/sgpu",)
    id_infix, nominal_mib = "metax", 65536

    def __init__(self) -> None:
        super().__init__("metax", table.metax)
        self.score = _score

    def read_cards(self, row: Row, node: NodeView) -> list[Device]:
        cards, losses, scores = super().read_cards(row, node), _Ratings(), _Ratings()
        with suppress(BadInput):
            losses = _read_ratings(node, LOSSES)
        with suppress(BadInput):
            scores = _read_ratings(node, SCORES)
        sizes = sorted(size for size in {*losses, *scores} if size <= len(cards))
        ratings = tuple(SetRating(size, losses.get(size), scores.get(size)) for size in sizes)
        return [replace(card, set_ratings=ratings) for card in cards[:1]] + cards[1:]

    def lint_node(self, node: NodeView, config: Config) -> dict[str, str]:
        try:
            _read_ratings(node, LOSSES), _read_ratings(node, SCORES)
        except BadInput as error:
            return {"link scores": str(error)}
        return {}

    def request_for(self, row: Row, asks: tuple[Ask, ...], pod: PodView, config: Config) -> DeviceRequest:
        policy = pod.annotations.get(NODE_POLICY, "").strip() or config.node_scheduler_policy
        return replace(super().request_for(row, asks, pod, config), best_links=policy == SPREAD)


def _read_ratings(node: NodeView, key: str) -> _Ratings:
    try:
        return msgspec.json.decode(node.annotations.get(key) or "{}", type=_Ratings)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(
            f'annotation {key}: {printable(str(error), 200)}; expected the like of {{"2": 110}}'
        ) from None


def _score(request: DeviceRequest, account: Account) -> int:
    size = sum(ask.count for ask in request.asks)
    for rating in (it for card in account.node.devices for it in card.set_ratings if it.size == size):
        if request.best_links:
            return _UNRATED if rating.score is None else rating.score
        return _UNRATED if rating.loss is None else -rating.loss
    return _UNRATED
