"""The parts of a fact that come from other objects: a node's health, and four things about a waiting pod. Pure.

A stale source, or a claim that no node can use, becomes the pod's obstacle. Its labels begin to matter once
another pod's anti-affinity selects it. Its shape gets what its ResourceClaims ask for. Each of these changes the pod's
equivalence class.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from berth_model.api import events as e
from berth_model.api.ascend import HealthReport
from berth_model.api.batch import Record
from berth_model.api.dra import DeviceClass
from berth_model.api.facts import Namespace
from berth_model.api.objects import ALL_LABELS, AllocationState, Pod
from berth_model.api.reasons import Reason, Refusal
from berth_model.api.snapshot import Snapshot
from berth_model.api.value import fingerprint
from berth_model.failures import describe_failure
from berth_model.queues.staleness import stale_obstacle
from berth_model.state import PASSING_EVENTS, State, pod_of
from berth_model.state.dra.needs import OBSTRUCTED, claim_obstacle, leftover_claims, needs_of
from berth_model.state.queues.set_aside import refusal_for
from berth_model.state.rules.indexes import SelectorIndex, count
from berth_model.state.rules.term_lists import TermList
from berth_model.state.rules.volume_binding import check_claims
from berth_model.state.snapshots import restore_state
from berth_watcher.readers.ascend import with_health

# Beyond this, a pod's fact says that all its labels count.
_MAX_LABEL_KEYS = 32
_DERIVED_OBSTACLES = (Reason.VOLUME, Reason.RESOURCE_CLAIM, Reason.STALE_SOURCE)
_LEFTOVER = Refusal(
    Reason.RESOURCE_CLAIM, "The ResourceClaim of an earlier attempt is being deallocated.", about=OBSTRUCTED
)


class DerivedFields:
    def __init__(self, state: State) -> None:
        self._state = state
        # Of waiting pods too, so that the pods they repel are told apart before they are placed.
        self._repelled: SelectorIndex[bytes, TermList] = SelectorIndex()
        self._anti_affinity_pods: dict[bytes, int] = {}
        self._waiting: dict[str, None] = {}
        self._claiming: dict[str, None] = {}
        self._dirty: dict[str, None] = {}
        self._all_waiting_dirty = self._all_claiming_dirty = False
        self._dirty_nodes: dict[str, None] = {}

    def evolve(self, record: Record) -> None:
        """Evolves the state too."""
        state, event = self._state, record.event
        if type(event) in PASSING_EVENTS:
            state.evolve(record)
            return
        uid = pod_of(event) or ""
        before = state.rules.placed.facts.get(uid)
        if not uid:
            self._note_health(event)
        state.evolve(record)
        after = state.rules.placed.facts.get(uid)
        if isinstance(event, e.FactObserved | e.FactRemoved):
            self._all_claiming_dirty = True
            self._dirty.update((it, None) for it in state.dra.changed_pods if it in self._waiting)
            self._all_waiting_dirty |= bool(state.problems.of_kind(e.ProblemKind.SOURCE))
        elif isinstance(event, e.ProblemRaised | e.ProblemCleared):
            self._all_waiting_dirty |= event.kind is e.ProblemKind.SOURCE
        elif before is after or after is None:
            # Its charge may have begun or ended, which matters for a ReadWriteOncePod claim.
            self._all_claiming_dirty |= before is not None and bool(before.shape.claims)
        match event:
            case e.FactObserved(Namespace()) | e.FactRemoved("Namespace") if self._repelled.items:
                self._all_waiting_dirty = True
            case e.FactObserved(DeviceClass()) | e.FactRemoved("DeviceClass"):
                self._all_waiting_dirty = True
        if (pod := after or before) and pod.resource_claims:
            self._note_sharers(pod)
        if before is not after:
            self._count_terms(after, +1)
            self._count_terms(before, -1)
        if uid:
            self._file(uid, state.pods.get(uid))

    def restore(self, snapshot: Snapshot) -> None:
        """Restores the state too, and marks everything dirty."""
        state = self._state
        restore_state(state, snapshot)
        for pod in state.rules.placed.facts.values():
            if pod.shape.peers:
                self._count_terms(pod, +1)
        for uid, pod in state.pods.items():
            if not pod.status.node:
                self._file(uid, pod)
        self._dirty_nodes = dict.fromkeys(state.ledger.nodes)
        self._all_waiting_dirty = True

    def amendments(self) -> Iterator[e.Event]:
        """Events for the pods whose recorded fact is out of date. The caller must append each one that it takes."""
        for name in list(self._dirty_nodes):
            del self._dirty_nodes[name]
            account = self._state.ledger.nodes.get(name)
            try:
                node = with_health(self._state, account.node) if account else None
            except Exception as error:
                describe_failure("read its health", name, error)  # Its last state stands.
                continue
            if account and node and node != account.node:
                yield e.NodeObserved(node)
        if self._all_waiting_dirty or self._all_claiming_dirty:
            self._dirty |= self._waiting if self._all_waiting_dirty else self._claiming
            self._all_waiting_dirty = self._all_claiming_dirty = False
        for uid in list(self._dirty):
            del self._dirty[uid]
            if (pod := self._state.pods.get(uid)) and (amended := self.amend(pod)) != pod:
                yield e.PodObserved(amended)

    def amend(self, pod: Pod) -> Pod:
        try:
            return self._amend(pod)
        except Exception as error:
            why = describe_failure("look at its claims and neighbours", pod.key, error)
            return replace(pod, obstacle=pod.obstacle or refusal_for(why))

    def _amend(self, pod: Pod) -> Pod:
        known = self._state.pods.get(pod.uid)
        repelled_on = known.repelled_on if known else None
        if pod.wants_node and self._repelled.items:
            repelled_on = self._repelled_on(pod, repelled_on)
        if pod.resource_claims and not pod.other_scheduler:
            pod = self._with_needs(pod, known)
        obstacle = pod.obstacle
        if pod.wants_node and (obstacle is None or obstacle.reason in _DERIVED_OBSTACLES):
            obstacle = self._stale_obstacle(pod) or self._claim_obstacle(pod)
        if (repelled_on, obstacle) == (pod.repelled_on, pod.obstacle):
            return pod
        return replace(pod, repelled_on=repelled_on, obstacle=obstacle)

    def _note_health(self, event: e.Event) -> None:
        """Only nodes that exist are kept, since a standby never takes the amendments."""
        nodes = self._state.ledger.nodes
        self._dirty_nodes.update((it, None) for it in self._reported_by(event) if it in nodes)
        match event:
            case e.NodeObserved(node) if node.name not in nodes:
                # Its report may have changed earlier in this batch.
                if node.health or node.name in self._state.topology.reports_on:
                    self._dirty_nodes[node.name] = None
            case e.NodeRemoved(name):
                self._dirty_nodes.pop(name, None)

    def _reported_by(self, event: e.Event) -> Iterator[str]:
        match event:
            case e.FactObserved(HealthReport(key=key, nodes=nodes)):
                yield from nodes
            case e.FactRemoved("HealthReport", key):
                pass
            case _:
                return
        if former := self._state.topology.reports.get(key):
            yield from former.nodes

    def _stale_obstacle(self, pod: Pod) -> Refusal | None:
        """A plan from before stands, since victims may have gone for it. A reservation has cost nothing yet."""
        state = self._state
        if not (refusal := stale_obstacle(state, pod)):
            return None
        hold = state.queues.holds.of_pod.get(pod.uid)
        is_planned = pod.uid in state.ledger.allocations and not (hold and hold.terms.is_reservation)
        return None if is_planned else refusal

    def _claim_obstacle(self, pod: Pod) -> Refusal | None:
        if not pod.other_scheduler and leftover_claims(self._state.ledger, pod.uid):
            return _LEFTOVER
        if not (pod.shape.claims or pod.resource_claims) or self._is_committed(pod):
            return None
        if miss := check_claims(self._state.rules.storage, self._state.rules.placed, pod):
            return Refusal(Reason.VOLUME, f"It waits because {miss.detail}.")
        return claim_obstacle(self._state.dra, pod)

    def _is_committed(self, pod: Pod) -> bool:
        """Its claims are the binder's concern then."""
        charged = self._state.ledger.allocations.get(pod.uid)
        return charged is not None and charged.state is AllocationState.COMMITTED

    def _with_needs(self, pod: Pod, known: Pod | None) -> Pod:
        """A placed pod keeps what it was placed with, so the writes to its claims are no news of it."""
        is_placed = not pod.wants_node or self._is_committed(pod)
        needs = (known.shape.resource_claims if known and is_placed else ()) or needs_of(self._state.dra, pod)
        return (
            pod
            if needs == pod.shape.resource_claims
            else replace(pod, shape=replace(pod.shape, resource_claims=needs))
        )

    def _note_sharers(self, pod: Pod) -> None:
        """A claim becomes shared with its second pod, and is no longer so with its last."""
        for ref in pod.resource_claims:
            if len(users := self._state.dra.users.get(f"{pod.namespace}/{ref.claim}", ())) <= 2:
                self._dirty.update((it, None) for it in sorted(users) if it in self._waiting)

    def _repelled_on(self, pod: Pod, so_far: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """It only grows, so that pods which come and go do not rewrite it."""
        answers = (
            it.selection(pod, self._state.rules.namespace_labels) for it in self._repelled.near(pod.labels)
        )
        selected = [it.label_keys for it in answers if it.weights]
        if not selected or ALL_LABELS in (so_far or ()):
            return so_far
        own = replace(pod, repelled_on=so_far).as_selected()
        if own and all(own[1].keys() >= keys for keys in selected):
            return so_far
        keys = set(so_far or ()).union(*selected)
        return tuple(sorted(keys)) if len(keys) <= _MAX_LABEL_KEYS else (ALL_LABELS,)

    def _count_terms(self, pod: Pod | None, sign: int) -> None:
        if pod and pod.shape.peers and (terms := pod.shape.peers.anti_affinity):
            name = fingerprint(terms)
            count(self._anti_affinity_pods, name, sign)
            if name not in self._anti_affinity_pods:
                self._repelled.remove(name)
            elif name not in self._repelled.items:
                listed = TermList(terms)
                self._repelled.put(name, listed.required_labels(), listed)
                self._all_waiting_dirty = True

    def _file(self, uid: str, pod: Pod | None) -> None:
        if pod is None or not pod.wants_node:
            for table in (self._waiting, self._claiming, self._dirty):
                table.pop(uid, None)
            return
        self._waiting[uid] = None
        if pod.shape.claims:
            self._claiming[uid] = None
        has_claims = pod.shape.claims or pod.resource_claims or uid in self._state.ledger.claims.accounts
        if has_claims or self._repelled.items or self._state.problems.of_kind(e.ProblemKind.SOURCE):
            self._dirty[uid] = None
