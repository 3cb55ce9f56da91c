"""The inventory's decision: bring the ledger in line with the cluster, then end or commit holds, then check plans."""

from collections.abc import Iterator
from itertools import islice

from berth_inventory.fault_detector import FaultDetector
from berth_inventory.gang_bindings import GangBindings
from berth_inventory.holds import HoldReconciler
from berth_inventory.moves import answer_requests
from berth_inventory.plans import commit_or_reject
from berth_inventory.promises import record_takeovers
from berth_inventory.reconcile import correction, release_due_ms
from berth_inventory.restarts import call_off, next_release_ms, order_or_reject, release_broken
from berth_inventory.shadow import end_all_holds, record_in_shadow
from berth_model.api import events as e
from berth_model.api.batch import INVENTORY, Record
from berth_model.api.snapshot import InventorySnapshot, Snapshot
from berth_model.failures import Deciding, Undecided
from berth_model.framework.decider import Decision, earliest
from berth_model.framework.registry import Registry
from berth_model.framework.transaction import PlanTransaction
from berth_model.queues.away_nodes import losses, next_loss_ms
from berth_model.state import PASSING_EVENTS, State, pod_of
from berth_model.state.snapshots import restore_state

MAX_CORRECTIONS = 2000


class Inventory:
    name = INVENTORY
    version = 3

    def __init__(self, registry: Registry, state: State | None = None) -> None:
        self.state = state or State(registry)
        self._holds, self._gang_bindings = HoldReconciler(self.state), GangBindings(self.state)
        self._faults = FaultDetector(self.state)
        # The pods whose charge is not what the cluster shows, in the order in which they became so.
        self._mischarged: dict[str, None] = {}

    def evolve(self, record: Record) -> None:
        state, event = self.state, record.event
        state.evolve(record)
        if type(event) in PASSING_EVENTS:
            return
        pod = pod_of(event)
        self._holds.after_fold(event, pod)
        self._gang_bindings.after_fold(record)
        self._faults.after_fold(event, pod, record.header.now_ms)
        to_check = [pod] if pod else []
        if isinstance(event, e.NodeObserved):
            # The worst case for a pod with unknown devices depends on which devices there are.
            to_check += sorted(state.ledger.nodes[event.node.name].allocations)
        elif isinstance(event, e.FactObserved | e.FactRemoved):
            to_check += state.dra.changed_pods
            for name in state.dra.changed_nodes:  # What their devices cost may be known only now.
                to_check += sorted(
                    uid for uid, it in state.ledger.nodes[name].allocations.items() if it.claims
                )
        for group in state.queues.with_new_settings:
            to_check += group.members
        for uid in to_check:
            if correction(state, uid, record.header.now_ms):
                self._mischarged[uid] = None
            else:
                self._mischarged.pop(uid, None)

    def snapshot(self) -> InventorySnapshot:
        return InventorySnapshot(
            tuple(self._mischarged),
            tuple(self._holds.invalid.items()),
            self._gang_bindings.snapshot(),
            tuple(self._faults.outdated),
        )

    def restore(self, snapshot: Snapshot) -> None:
        restore_state(self.state, snapshot)
        own = snapshot.inventory
        self._mischarged, self._holds.invalid = dict.fromkeys(own.mischarged), dict(own.invalid_holds)
        self._gang_bindings.restore(own.gang_bindings)
        self._faults.outdated = dict.fromkeys(own.outdated_faults)

    def decide(self, now_ms: int) -> Decision:
        try:
            return self._decide(now_ms)
        except Undecided as undecided:
            # The rest of this decision is dropped. The next one redoes it.
            offer, why = undecided.offers[0], undecided.why
            if offer in self.state.offers and self.state.offers[offer].plan:
                return Decision([e.PlanRejected(offer, why), e.OfferSetAside(offer, why)])
            return Decision(self.state.queues.set_aside.events_for(undecided))

    def _decide(self, now_ms: int) -> Decision:
        state = self.state
        if not state.cluster_synced_at:
            return Decision()
        if state.ledger_synced and (expired := [*state.nominations.lapses(now_ms), *losses(state, now_ms)]):
            return Decision(expired)
        plans = [(offer.event, offer.plan) for offer in state.offers.values() if offer.plan]
        # Before the corrections, which release the devices of a pod that has died of their fault.
        fault_events = list(islice(self._faults.fault_events(now_ms), MAX_CORRECTIONS))
        wake_at_ms = earliest(
            self._holds.next_deadline_ms(),
            self._gang_bindings.next_deadline_ms(now_ms),
            self._faults.next_deadline_ms(now_ms),
            next_release_ms(state, now_ms),
            next_loss_ms(state),
            state.nominations.next_deadline_ms(now_ms),
            *(release_due_ms(state, pod, now_ms) for pod in self._mischarged),
        )
        if state.ledger_synced and not (
            plans
            or fault_events
            or self._mischarged
            or wake_at_ms
            or state.queues.holds.by_offer
            or state.faults.deletions
            or state.moves.requests
            or state.faults.timers.broken_since_ms
        ):
            return Decision()
        with state.ledger.trial():
            transaction = PlanTransaction(state, now_ms)
            events = list(
                end_all_holds(transaction) if state.config.shadow else self._holds.end_failed(transaction)
            )
            corrections = list(islice(self._corrections(now_ms), MAX_CORRECTIONS))
            events += fault_events + corrections
            if len(corrections) == MAX_CORRECTIONS:
                return Decision(events)
            if not state.ledger_synced:
                events.append(e.LedgerSynced())
            if called_off := list(call_off(transaction)):
                return Decision(events + called_off)
            if state.config.shadow:
                for offered, plan in plans:
                    with Deciding("check its plan", offered.offer):
                        events.append(record_in_shadow(transaction, offered, plan))
                return Decision([*events, *answer_requests(transaction)])
            # Undoing changes which pods count as placed, so plans are checked in the next decision.
            if undoing := list(self._gang_bindings.undo_failed(now_ms)) or list(release_broken(transaction)):
                return Decision(events + undoing)
            events += self._holds.commit_free(transaction)
            for offered, plan in plans:
                with Deciding("check its plan", offered.offer):
                    if plan.victims and plan.hold and plan.hold.until_ms <= now_ms:
                        # After an outage or a step of the clock. Its hold would end as its victims go.
                        events.append(e.PlanRejected(offered.offer, "it has waited too long"))
                    elif not offered.restart:
                        events += commit_or_reject(transaction, offered, plan)
                    elif not fault_events:  # They may clear the very fault that the plan is for.
                        events += order_or_reject(transaction, offered, plan)
            events += answer_requests(transaction)
            events += record_takeovers(transaction)
        return Decision(events, wake_at_ms)

    def _corrections(self, now_ms: int) -> Iterator[e.Event]:
        for pod in self._mischarged:
            if not release_due_ms(self.state, pod, now_ms) and (event := correction(self.state, pod, now_ms)):
                self.state.apply_to_ledger(event)
                yield event
