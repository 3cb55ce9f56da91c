"""Asks the real deciding code what it would say about one pod now. It changes nothing."""

from berth_model import events as e
from berth_model.batch import Record
from berth_model.family import Families
from berth_model.objects import Pod
from berth_model.reasons import Reason, Refusal
from berth_model.sharing.plans import Docket
from berth_model.state import Plan
from berth_placement.answers import Answer, No
from berth_placement.columns import Columns
from berth_placement.seater import Seater
from berth_queue_manager.service import QueueManager

# No offer was made, so placement would not know of these.
_ONLY_IN_LINE = (Reason.BIND_FAILED, Reason.BEHIND, Reason.NEVER_FITS)


class Inquiry:
    def __init__(self, families: Families) -> None:
        self._queue_manager = QueueManager(families)
        self.state = self._queue_manager.state
        self.evictions: dict[str, e.EvictionOrdered] = {}  # The last one, by NAMESPACE/NAME.
        self._orders: dict[str, e.EvictionOrdered] = {}

    def evolve(self, record: Record) -> None:
        self._queue_manager.evolve(record)
        match event := record.event:
            case e.EvictionOrdered(pod):
                self._orders[pod] = event
            case e.PodEvicted(pod) if order := self._orders.pop(pod, None):
                self.evictions[order.victim] = order

    def place_in_line(self, pod: Pod) -> tuple[int, int] | None:
        return self._queue_manager.place_in_line(pod.uid)

    def outlook(self, pod: Pod, now_ms: int) -> Plan | Refusal | None:
        state = self.state
        group, told = state.sharing.group_of[pod.uid], state.waiting.get(pod.uid)
        if refusal := self._queue_manager.reason_aside(pod.uid):
            return refusal
        offer = self._queue_manager.offer_for(pod.uid)
        if offer is None or (told and told.refusal.reason in _ONLY_IN_LINE):
            return told.refusal if told else None
        seater = Seater(state, Columns(state.ledger), set())
        answer = Answer(Docket(state, now_ms), seater, e.GroupOffered(offer, group.key), group, {}).find()
        return answer.refusal if isinstance(answer, No) else answer[0]
