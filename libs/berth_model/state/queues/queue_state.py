"""The part of the shared state that is about groups and queues. It follows the pods and the ledger."""

from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from berth_model.api import events as e
from berth_model.api.batch import Record
from berth_model.api.facts import Namespace
from berth_model.api.faults import REPAIR
from berth_model.api.objects import AllocationState, Node, Phase, Pod, Shape
from berth_model.api.quantity import Resources
from berth_model.api.queues import (
    DEFAULT_QUEUE,
    PROMISE,
    Queue,
)
from berth_model.api.snapshot import GroupSnapshot, QueuesSnapshot
from berth_model.failures import describe_failure
from berth_model.ledger import Ledger
from berth_model.state.queues.capacity import Capacity
from berth_model.state.queues.charge_index import ChargeIndex
from berth_model.state.queues.charges import Charges
from berth_model.state.queues.groups import (
    Group,
    key_among,
    shared_needs,
)
from berth_model.state.queues.holds import MAX_VICTIM_WAIT_MS, Hold, Holds
from berth_model.state.queues.past_use import PastUse
from berth_model.state.queues.promises import Promises
from berth_model.state.queues.set_aside import SetAside
from berth_model.state.queues.settings_inputs import SettingsInputs
from berth_model.state.queues.succeeded import SucceededPods, has_just_succeeded
from berth_model.state.queues.tree import QueueTree
from berth_model.state.queues.usage import DeviceSizes, add_under

OFFER_EVENTS = frozenset((e.GroupOffered, e.PlanProposed))
_PROGRESS_EVENTS = frozenset((e.PodProgressed, e.AllocationConfirmed))
_CHARGE_EVENTS = (e.AllocationCommitted, e.AllocationHeld, e.AllocationAdopted)
_HOLD_EVENTS = frozenset((e.RestartOrdered, e.EvictionOrdered, e.AllocationHeld, e.AllocationReleased))


class QueueState:
    def __init__(
        self, pods: Mapping[str, Pod], ledger: Ledger, least_usage: Callable[[Shape], Resources]
    ) -> None:
        self._pods, self._ledger, self._least_usage = pods, ledger, least_usage
        self.capacity, self.sizes, self.holds = Capacity(ledger), DeviceSizes(), Holds()
        self.groups: dict[str, Group] = {}
        self._inputs = inputs = SettingsInputs(self.groups)
        self.specs, self.pod_groups, self.workloads = inputs.specs, inputs.pod_groups, inputs.workloads
        self.classes, self.budgets, self.quotas = inputs.classes, inputs.budgets, inputs.quotas
        self.tables, self.default_queues = inputs.tables, inputs.default_queues
        self.group_of: dict[str, Group] = {}  # By pod.
        self.set_aside = SetAside(pods, self.groups)
        self.promises = Promises(self.groups, self.holds)
        self.succeeded = SucceededPods()
        self.wanted: dict[str, Resources] = {}  # By queue: what its pending pods will be charged at least.
        self._index = index = ChargeIndex(self.groups)
        self.charged, self.charged_in = index.by_group, index.by_queue
        self.by_priority, self.yielding = index.by_priority, index.yielding
        self.deleting_since_ms: dict[str, int] = {}  # Of pods that are still charged.
        self.charges = Charges(self.capacity, ledger.nodes, self.deleting_since_ms)
        self.usage = self.charges.live  # Without the pods on lost nodes.
        self.past_use = PastUse(lambda: self.usage, lambda: self.tree)
        self.changed: list[Group] = []  # The groups that the last event changed.
        self.with_new_settings: list[Group] = []  # Those of them whose settings changed.
        self._sharing: set[str] = set()  # The groups with any `shared`.
        self._nodes: dict[str, Node] = {}
        self._group_of_placeholder: dict[str, str] = {}  # Until its release, which may follow its hold's end.
        self._last_parents: dict[str, str] = {}  # Of the queues with charges, from before the last edit.
        self._tree: QueueTree | None = None
        ledger.observers += (self.charges.on_charge, self.capacity.on_charge, index.on_charge)
        ledger.resets += (self.charges.forget, self.charged.clear, self.charged_in.clear)
        ledger.state_observers += (self.charges.on_new_state, index.on_new_state)

    @property
    def used_by_group(self) -> dict[str, Resources]:
        return self.usage.of_group

    @property
    def wanted_by_sharing(self) -> dict[str, Resources]:
        """What `wanted` leaves out: the claims that pending pods share and that have no devices yet, each once."""
        claims = {
            (group.settings.queue, group.namespace, need.claim): cost
            for group in (self.groups[key] for key in sorted(self._sharing))
            for need, cost in group.shared_claims(group.shared)
            if not need.allocated
        }
        wanted: dict[str, Resources] = {}
        for (queue, _, _), cost in claims.items():
            add_under(wanted, queue, cost, +1)
        return wanted

    @property
    def tree(self) -> QueueTree:
        if self._tree is None:
            self._tree = QueueTree(self.specs, self.capacity.total, self._last_parents)
        return self._tree

    def is_leaving(self, uid: str) -> bool:
        return uid in self.holds.evictions or uid in self.deleting_since_ms

    def evolve(self, record: Record, pod: str | None) -> None:
        """`pod` is the one whose facts or charge the event changed."""
        self.changed, self.with_new_settings = [], []
        kind = type(record.event)
        if kind in OFFER_EVENTS:
            return
        if kind is e.EvictionOrdered or not self.holds.is_empty:
            if type(record.event) is e.HoldEnded:
                self._note_hold_end(record.event, record.header.now_ms)
            elif pod and pod in self.holds.evictions:
                self._note_victim(self.holds.evictions[pod], record.header.now_ms)
            self.holds.evolve(record)
        if pod is None or kind is e.BindVoided:
            self._evolve_groups(record)
        if pod and not (kind in _PROGRESS_EVENTS and self._update_in_place(pod)):
            self._review_pod(pod, record.header.now_ms)
        if kind is e.OfferSetAside or self.set_aside.by_offer:
            self._evolve_set_aside(record, pod)
        if kind in _HOLD_EVENTS:
            self._evolve_placeholders(record.event)
        for group in self.changed:
            self.promises.note_change(group)
            self._index.file(group)
        self._index.refile()
        self._evolve_charges(record.event)
        if self.past_use.is_kept or kind in PastUse.EVENTS:
            self.past_use.evolve(record)

    def note_supplies(self, nodes: Iterable[str], network: Resources, now_ms: int) -> None:
        """Before `evolve`: these nodes have other DRA devices, and several nodes reach those of `network`."""
        for name in nodes:
            self._count_node(name, now_ms)
        self.capacity.network = network

    def recount_capacity(self) -> None:
        if self.capacity.recount():
            self._tree = None

    def _evolve_charges(self, event: e.Event) -> None:
        if type(event) is e.AllocationAdopted or (
            type(event) is e.AllocationCommitted and event.allocation.claims
        ):
            self.capacity.review(event.allocation.node)
        self.recount_capacity()
        if isinstance(event, _CHARGE_EVENTS):
            if event.allocation.queue and event.allocation.queue not in self.tree.paths:
                self._keep_places()
        elif type(event) is e.AllocationReleased and self._last_parents and self._has_idle_place():
            self._keep_places()

    def _keep_places(self) -> None:
        self._last_parents = self.tree.parents_of(self.charged_in) if self.charged_in else {}
        self._tree = None

    def _has_idle_place(self) -> bool:
        """Whether a broken or deleted queue has lost its last pod."""
        tree = self.tree
        kept = (tree.below[name] for name in tree.faults if name in tree.paths)
        return any(self.charged_in.keys().isdisjoint(below) for below in kept)

    def _note_hold_end(self, event: e.HoldEnded, now_ms: int) -> None:
        if not ((hold := self.holds.by_offer.get(event.offer)) and (group := self.groups.get(hold.group))):
            return
        group.has_lost_hold |= event.failed
        if hold.has_lapsed(now_ms):
            group.lapsed_reservations += 1
            self.holds.stalled_since_ms[group.settings.queue] = hold.terms.stalled_since_ms
        elif hold.awaits_victims and not event.failed:
            group.victims_took_ms = 0

    def _note_victim(self, order: e.EvictionOrdered, now_ms: int) -> None:
        """It counts as soon as it has ended, since its preemptor may plan again before its charge is released."""
        pod, hold = self._pods.get(order.pod), self.holds.by_offer.get(order.offer)
        if (pod and not pod.status.finished) or (hold and order.pod in hold.victims):
            return
        group = self.groups.get(order.offer) or self.group_of.get(order.offer)
        if group and (group.pending or hold):
            took_ms = min(now_ms - self.deleting_since_ms.get(order.pod, now_ms), MAX_VICTIM_WAIT_MS)
            group.victims_took_ms = max(group.victims_took_ms, took_ms)

    def _evolve_set_aside(self, record: Record, pod: str | None) -> None:
        aside = self.set_aside
        aside.evolve(record)
        aside.forget_if_gone(
            pod or "", *(it.key + end for it in self.changed for end in ("", REPAIR, PROMISE))
        )
        match record.event:
            case e.OfferSetAside(offer) | e.OfferRetried(offer):
                self.touch(offer.removesuffix(PROMISE))
            case e.PodObserved() | e.PodRemoved() | e.FactObserved():
                aside.note_change(pod or "", *(it.key for it in self.changed))

    def _evolve_placeholders(self, event: e.Event) -> None:
        match event:
            case e.AllocationReleased(uid) if key := self._group_of_placeholder.pop(uid, ""):
                self.holds.remove_placeholder(uid)
                self.touch(key)
            case e.AllocationHeld(offer, held) if offer.endswith((REPAIR, PROMISE)):
                key = self._group_of_placeholder[held.pod] = self.holds.add_placeholder(offer, held).group
                self.touch(key)
            case e.RestartOrdered(offer, key, hold_until_ms=until_ms) if until_ms:
                self.holds.start(Hold(offer, key, e.HoldTerms(until_ms), {}))
            case e.EvictionOrdered(uid, rule=e.Rule.FAULT) if uid not in self._ledger.allocations:
                del self.holds.evictions[uid]  # No release will come to end it.

    def _evolve_groups(self, record: Record) -> None:
        match record.event:
            case e.PodBound():
                if group := self.group_of.get(record.event.pod):
                    group.refused_on.pop(record.event.node, None)
                    group.has_lost_hold = False
            case e.NodeObserved(node):
                self._count_node(node.name, record.header.now_ms)
            case e.NodeRemoved(name):
                self._count_node(name, record.header.now_ms)
            case e.CapacityLost(name):
                self.capacity.end_grace(name)
                self._review_charges_on(name)
            case e.BudgetSpent(queue) | e.BudgetRenewed(queue):
                below = set(self.tree.below.get(queue, ()))
                self.changed += (it for it in self.groups.values() if it.settings.queue in below)
            case e.ClockStepped():
                self.capacity.restart_grace(record.header.now_ms)
            case e.FactObserved(fact) if fact.kind() in self.tables:
                former = self.tables[fact.kind()].get(fact.key)
                if isinstance(fact, Queue) and (former or fact.key == DEFAULT_QUEUE):
                    self._keep_places()
                self.tables[fact.kind()][fact.key] = fact
                self._on_fact(fact.kind(), fact.key, former)
            case e.FactObserved(Namespace(key=name, queue=queue)):
                self._set_default_queue(name, queue)
            case e.FactRemoved("Namespace", name):
                self._set_default_queue(name, "")
            case e.FactRemoved(kind, key) if kind in self.tables:
                if kind == "Queue":
                    self._keep_places()
                self._on_fact(kind, key, self.tables[kind].pop(key, None))
            case e.GroupAdmitted(key) if key in self.groups:
                self.groups[key].admitted_ms = record.header.now_ms
                self.changed.append(self.groups[key])
            case e.GroupWaiting(key, refusal) if key in self.groups:
                self.groups[key].not_admitted = refusal
                self.changed.append(self.groups[key])
            case e.BindVoided(uid, refused=True, node=name) if uid in self.group_of:
                refused_on = self.group_of[uid].refused_on
                refused_on[name] = refused_on.get(name, 0) + 1

    def snapshot(self) -> QueuesSnapshot:
        groups = tuple(group.snapshot() for group in self.groups.values())
        return QueuesSnapshot(
            groups,
            self.holds.snapshot(),
            tuple(self.deleting_since_ms.items()),
            tuple(self.set_aside.by_offer.values()),
            runs=self.succeeded.snapshot(),
            capacity=self.capacity.snapshot(),
            past_use=self.past_use.snapshot(),
            last_parents=tuple(sorted(self._last_parents.items())),
        )

    def restore(self, snapshot: QueuesSnapshot) -> None:
        """Builds the groups anew from the tables, the pods and the ledger."""
        self.holds.restore(snapshot.holds)
        self.set_aside.by_offer = {it.offer: it for it in snapshot.set_aside}
        self.deleting_since_ms.update(snapshot.deleting_since_ms)
        self.succeeded.restore(snapshot.runs)
        self._restore_charges(snapshot)
        self.past_use.restore(snapshot.past_use)
        for each in snapshot.groups:
            self._restore_group(each)
            self.promises.note_change(self.groups[each.group])
        for pod in self._pods.values():
            if pod.other_scheduler:
                self.promises.note_pod(pod.uid, pod)
        self._group_of_placeholder = {
            it.pod: it.group for it in self._ledger.allocations.values() if it.stands_for
        }
        self._index.refile()

    def _restore_charges(self, snapshot: QueuesSnapshot) -> None:
        self.capacity.restore(snapshot.capacity)
        for pod in self._pods.values():
            self.capacity.note_pod(None, pod)
        self.capacity.recount()
        for name in (*self._ledger.nodes, *self._ledger.absent):
            self._review_charges_on(name)
        self._last_parents, self._tree = dict(snapshot.last_parents), None
        if not self.charged_in.keys() <= self.tree.paths.keys():
            self._keep_places()  # An older release kept none.

    def _restore_group(self, snapshot: GroupSnapshot) -> None:
        key, pending = snapshot.group, dict(snapshot.pending)
        spec = self.pod_groups.get(key)
        representative = (
            self._pods[snapshot.members[snapshot.representative]]
            if isinstance(snapshot.representative, int)
            else snapshot.representative
        )
        group = self.groups[key] = Group(
            key,
            spec,
            admitted_ms=snapshot.admitted_ms,
            not_admitted=snapshot.not_admitted,
            refused_on=dict(snapshot.refused_on),
            lapsed_reservations=snapshot.lapsed_reservations,
            victims_took_ms=snapshot.victims_took_ms,
            has_lost_hold=snapshot.has_lost_hold,
            shared=dict(snapshot.shared),
        )
        if group.shared:
            self._sharing.add(key)
        for uid in snapshot.members:
            pod = self._pods[uid]
            group.add(pod, pending.get(uid), self._counts_as_placed(pod))
            self.group_of[pod.uid] = group
        group.representative = representative
        self.succeeded.attach(group)
        group.set_settings(self._inputs.settings_of(group))
        self._add_wanted(group, group.wanted, +1)
        self._index.file(group)

    def _counts_as_placed(self, pod: Pod) -> bool:
        allocation = self._ledger.allocations.get(pod.uid)
        placed = allocation is not None and allocation.state is not AllocationState.HELD
        return pod.status.phase is Phase.SUCCEEDED or (placed and not self.is_leaving(pod.uid))

    def touch(self, key: str) -> None:
        """Counts the group among those that the last event changed."""
        if group := self.groups.get(key):
            self.changed.append(group)
            self._index.file(group)

    def _count_node(self, name: str, now_ms: int) -> None:
        account, before = self._ledger.nodes.get(name), self._nodes.pop(name, None)
        if before:
            self.sizes.count(before, -1)
        if account:
            self._nodes[name] = account.node
            self.sizes.count(account.node, +1)
        self.capacity.note_node(name, before, self._nodes.get(name), now_ms)
        self._review_charges_on(name)

    def _review_charges_on(self, node: str) -> None:
        account = self._ledger.account(node)
        if account and (self.charges.lost or self.capacity.is_lost(node)):
            for allocation in account.allocations.values():
                self.charges.review(allocation)

    def _set_default_queue(self, namespace: str, queue: str) -> None:
        former = self.default_queues.pop(namespace, "")
        if queue:
            self.default_queues[namespace] = queue
        if queue != former:
            for group in self._inputs.groups_in(namespace):
                self._update_settings(group)

    def _on_fact(self, kind: str, key: str, former: object) -> None:
        if kind == "Queue":
            self._tree = None
        elif kind == "PodGroup":
            group, spec = self._group(key), self.pod_groups.get(key)
            if not (spec and group.spec and spec.uid == group.spec.uid):
                group.admitted_ms, group.not_admitted = None, None
            if group.spec and not (spec and spec.uid == group.spec.uid):
                self.succeeded.forget(group)
            group.spec = spec
        for group in list(self._inputs.affected_by(kind, key, former)):
            self._update_settings(group)

    def _update_in_place(self, uid: str) -> bool:
        """The fast path for a placed pod that stays, which changes no count. Returns whether it applied."""
        group, pod = self.group_of.get(uid), self._pods.get(uid)
        if not (group and pod and uid in group.placed) or pod.status.deleting or pod.status.finished:
            return False
        if not self._counts_as_placed(pod):
            return False
        group.members[uid] = group.placed[uid] = pod
        if group.representative and group.representative.uid == uid:
            group.representative = pod
        self.changed.append(group)
        return True

    def _review_pod(self, uid: str, now_ms: int) -> None:
        pod, allocation = self._pods.get(uid), self._ledger.allocations.get(uid)
        placed = allocation is not None and allocation.state is not AllocationState.HELD
        if placed and (pod is None or pod.status.deleting or pod.status.finished):
            self.deleting_since_ms.setdefault(uid, now_ms)
        else:
            self.deleting_since_ms.pop(uid, None)
        if allocation and uid in self.charges.lost:
            self.charges.review(allocation)
        former = self.group_of.pop(uid, None)
        if pod is None or pod.other_scheduler:
            for key in self.promises.note_pod(uid, pod):
                self.touch(key)
        before = former.members[uid] if former else None
        self.capacity.note_pod(before, pod)
        has_differed = former and former.differs_in_queue
        if former:
            self._add_wanted(former, former.pending.get(uid), -1)
            former.discard(uid)
            if self._sharing and not former.shared:
                self._sharing.discard(former.key)
        if pod and not pod.other_scheduler:
            group, representative = (
                self._group(key_among(self.groups, pod)),
                None if former is None else former.representative,
            )
            pending = pod.wants_node and not pod.obstacle and allocation is None
            group.add(pod, self._need_of(pod, pod.shape) if pending else None, self._counts_as_placed(pod))
            if pending and pod.shape.resource_claims:
                self._note_shared(group, pod)
            self._add_wanted(group, group.pending.get(uid), +1)
            self.group_of[pod.uid] = group
            has_same_settings = (
                group is former
                and not (has_differed or group.differs_in_queue)
                and representative
                and group.representative
                and _settings_inputs(representative) == _settings_inputs(group.representative)
            )
            if has_same_settings:
                self.changed.append(group)
            else:
                self._update_settings(group)
        if self.succeeded.by_group or (pod and pod.status.finished):
            self._review_run(uid, former, before, now_ms)
        if former and former is not self.group_of.get(uid):
            former.replace_representative()
            self._update_settings(former)

    def _review_run(self, uid: str, former: Group | None, before: Pod | None, now_ms: int) -> None:
        group = self.group_of.get(uid)
        if former and before and former is not group:
            self.succeeded.note_departure(former, before, now_ms)
        if group and group is not former:
            self.succeeded.note_arrival(group, group.members[uid])
        if group and has_just_succeeded(before, group.members[uid]) and uid not in self.holds.evictions:
            self.succeeded.note_success(group, group.members[uid])
        self.succeeded.expire(now_ms)

    def _note_shared(self, group: Group, pod: Pod) -> None:
        if alone := [Shape({}, resource_claims=(replace(it, claim=""),)) for it in shared_needs(pod)]:
            group.shared[pod.uid] = tuple(self._need_of(pod, shape) for shape in alone)
            self._sharing.add(group.key)

    def _need_of(self, pod: Pod, shape: Shape) -> Resources:
        """An exception here would stop every service. The queue manager meets it too, and sets the pod aside."""
        try:
            return self._least_usage(shape)
        except Exception as error:
            describe_failure("measure it", pod.key, error)
            return {}

    def _update_settings(self, group: Group) -> None:
        settings = self._inputs.settings_of(group)
        if settings is not group.settings and settings != group.settings:
            self._add_wanted(group, group.wanted, -1)
            group.set_settings(settings)
            self._add_wanted(group, group.wanted, +1)
            self.with_new_settings.append(group)
        self.changed.append(group)
        if not (group.members or group.spec):
            del self.groups[group.key]

    def _add_wanted(self, group: Group, amounts: Resources | None, sign: int) -> None:
        if amounts:
            add_under(self.wanted, group.settings.queue, amounts, sign)

    def _group(self, key: str) -> Group:
        return self.groups.get(key) or self.groups.setdefault(key, Group(key))


def _settings_inputs(pod: Pod) -> object:
    """All of a representative that its group's settings depend on."""
    return pod.member, pod.priority, pod.is_ranked
