"""The inventory's decision: bring the ledger in line with the cluster, then commit or reject each plan."""

from berth_inventory.plans import judge
from berth_inventory.reconcile import correction
from berth_model import events as e
from berth_model.batch import INVENTORY, Record
from berth_model.decider import Decision
from berth_model.family import Families
from berth_model.state import State, pod_of

MAX_CORRECTIONS = 2000


class Inventory:
    name = INVENTORY
    version = 1

    def __init__(self, families: Families) -> None:
        self.state = State(families)
        # The pods whose charge is not what the cluster shows, in the order in which they became so.
        self._mischarged: dict[str, None] = {}

    def evolve(self, record: Record) -> None:
        self.state.evolve(record)
        if pod := pod_of(record.event):
            self._review(pod)
        elif isinstance(record.event, e.NodeObserved):
            # The worst case for a pod with unknown devices depends on which devices there are.
            for pod in sorted(self.state.ledger.nodes[record.event.node.name].allocations):
                self._review(pod)

    def decide(self, now_ms: int) -> Decision:
        state = self.state
        if not state.cluster_synced_at:
            return Decision()
        events: list[e.Event] = []
        with state.ledger.trial():
            for pod in self._mischarged:
                if len(events) == MAX_CORRECTIONS:
                    return Decision(events)
                if event := correction(state, pod):
                    events.append(event)
                    state.apply_to_ledger(event)
            if not state.ledger_synced:
                events.append(e.LedgerSynced())
            for offer in state.offers.values():
                for event in judge(state, offer) if offer.seats else ():
                    events.append(event)
                    state.apply_to_ledger(event)
        return Decision(events)

    def _review(self, pod: str) -> None:
        if correction(self.state, pod):
            self._mischarged[pod] = None
        else:
            self._mischarged.pop(pod, None)
