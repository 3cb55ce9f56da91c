"""The report of shadow mode. Field names are the JSON that scripts rely on.

The present scheduler often binds a pod before Berth's turn has come. So each binding is compared with what placement
says on the ledger as it stood just before, whoever was quicker.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from berth_model.api import events as e
from berth_model.api.batch import Record
from berth_model.api.claim_grants import devices_of
from berth_model.api.devices import IDLE, Device, charge_of
from berth_model.api.objects import Allocation, Pod, PodStatus, Seat
from berth_model.api.reasons import Limit, Miss
from berth_model.api.snapshot import Snapshot
from berth_model.framework.filtering import PLAN, run_filters
from berth_model.framework.index.node_index import NodeIndex
from berth_model.framework.node_picker import NodePicker
from berth_model.framework.registry import Registry
from berth_model.ledger import Account
from berth_model.queues.wording import describe_limit
from berth_model.state import State
from berth_model.state.dra.needs import needs_of
from berth_model.state.dra.shown import Shown, show, show_all
from berth_model.state.node_pool import is_outside_pool
from berth_model.wording import describe_miss
from berth_simulator.explain.dry_run import DryRun


class ShadowDifference(Struct):
    time: datetime
    pod: str
    node: str
    devices: list[str]
    berth_node: str  # Empty if Berth would have let it wait.
    berth_devices: list[str]
    objection: str  # Why Berth would not have used `node` at all. Empty if it only prefers another seat.


class Overbooking(Struct):
    time: datetime  # When it was last made worse.
    node: str
    device: str
    excess: str
    pods: list[str]
    ongoing: bool = False


class Placeable(Struct):
    pod: str
    waiting_since: datetime
    node: str
    devices: list[str]
    evicts: list[str]


class Eviction(Struct):
    pod: str
    why: str


class EvictingGroup(Struct):
    """Its controller makes no pods before it is admitted, so its victims are not chosen yet."""

    group: str
    nodes: list[str]


class ShadowReport(Struct):
    shadow: bool = False  # Whether the installation is in shadow mode now.
    evictions: list[Eviction] = []  # If Berth took over now.
    evicting_groups: list[EvictingGroup] = []
    compared: int = 0
    differences: list[ShadowDifference] = []
    overbooked: list[Overbooking] = []
    placeable: list[Placeable] = []  # All of them together.


class ShadowComparison:
    def __init__(self, registry: Registry) -> None:
        self._dry_run = DryRun(registry)
        self._state = self._dry_run.state
        self._picker = NodePicker(self._state, NodeIndex(self._state.ledger), set())
        self._report = ShadowReport()
        self._overbooked: dict[tuple[str, str], Overbooking] = {}

    def restore(self, snapshot: Snapshot) -> None:
        self._dry_run.restore(snapshot)

    def evolve(self, record: Record) -> None:
        event, time = record.event, _time(record.header.now_ms)
        bound = event.allocation if isinstance(event, e.AllocationAdopted) else None
        if bound and self._state.config.shadow:
            self._compare(bound, time)
        self._dry_run.evolve(record)
        if bound and (account := self._state.ledger.nodes.get(bound.node)):
            for each in _overbookings(show(self._state, account), time):
                if bound.key in each.pods:
                    self._overbooked[each.node, each.device] = each

    def report(self, now_ms: int) -> ShadowReport:
        """Ends the comparison, since it places the pending pods in its own copy of the state."""
        report = self._report
        report.shadow = self._state.config.shadow
        for shown in show_all(self._state):
            for each in _overbookings(shown, _time(now_ms)):
                began = self._overbooked.get((each.node, each.device), each)
                self._overbooked[each.node, each.device] = replace(each, time=began.time, ongoing=True)
        report.overbooked = [each for _, each in sorted(self._overbooked.items())]
        report.placeable = list(self._placeable(now_ms)) if report.shadow else []
        report.evictions = self._evictions(report.placeable) if report.shadow else []
        report.evicting_groups = list(self._evicting_groups()) if report.shadow else []
        return report

    def _evicting_groups(self) -> Iterator[EvictingGroup]:
        queues = self._state.queues
        # Shadow mode admits without a promise, so they have to come anew for one to be planned.
        specs = [it.spec for it in queues.groups.values() if it.spec and not it.members]
        waiting = [replace(it, phase="") for it in specs if it.min_resources and it.phase != "Completed"]
        self._dry_run.play(
            [*(e.FactRemoved(it.kind(), it.key) for it in waiting), *map(e.FactObserved, waiting)]
        )
        for hold in queues.holds.by_offer.values():
            if hold.is_on_top and not hold.terms.is_reservation:
                yield EvictingGroup(queues.groups[hold.group].title, sorted({it.node for it in hold.seats}))

    def _evictions(self, placeable: list[Placeable]) -> list[Eviction]:
        faults, pods = self._state.faults, self._state.pods
        why = {victim: f"to make room for {it.pod}" for it in reversed(placeable) for victim in it.evicts}
        for group, of_pod in faults.detected.items():
            for uid in of_pod.keys() & pods.keys() if faults.policy(group).deletes else ():
                why[pods[uid].key] = f"{of_pod[uid].why}, so its job is restarted, perhaps whole"
        return [Eviction(*each) for each in sorted(why.items())]

    def _compare(self, bound: Allocation, time: datetime) -> None:
        state = self._state
        pod, account = state.pods.get(bound.pod), state.ledger.nodes.get(bound.node)
        # What is adopted during a sync was placed while nobody watched, in an order that is not known.
        is_new = state.ledger_synced and bound.pod not in state.ledger.allocations
        if (
            not (is_new and pod and account)
            or pod.other_scheduler
            or is_outside_pool(state.ledger, bound.node)
        ):
            return
        self._report.compared += 1
        pod = replace(pod, status=PodStatus())
        with _before_its_claims(state, pod) as pod:
            best, devices = self._picker.best(pod), [] if bound.assumed else _devices(bound)
            node, berth_devices = (best.node, _devices(best)) if isinstance(best, Seat) else ("", [])
            # The watch on claims can lag behind that on pods.
            is_known = not bound.assumed and (bool(devices) or not getattr(best, "claims", ()))
            if node != bound.node or (devices != berth_devices and is_known):
                objection = describe_limit(best) if isinstance(best, Limit) else self._objection(pod, account)
                self._report.differences.append(
                    ShadowDifference(time, pod.key, bound.node, devices, node, berth_devices, objection)
                )

    def _objection(self, pod: Pod, account: Account) -> str:
        answer = run_filters(PLAN, self._state, pod, account)
        return describe_miss(account.node.name, answer) if isinstance(answer, Miss) else ""

    def _placeable(self, now_ms: int) -> Iterator[Placeable]:
        self._dry_run.begin(now_ms)
        for pod in sorted(self._state.pods.values(), key=lambda pod: pod.key):
            if pod.wants_node and (it := self._dry_run.outcome(pod)):
                yield Placeable(pod.key, _time(pod.created_ms), it.node, it.devices, it.victims)


@contextmanager
def _before_its_claims(state: State, pod: Pod) -> Iterator[Pod]:
    """The other scheduler allocates a claim before it binds, which would leave Berth no choice."""
    account = state.ledger.claims.accounts.get(pod.uid)
    named = filter(None, (state.dra.claim_of(pod, ref.name) for ref in pod.resource_claims))
    claims = {it.key: it for it in named} | (account.observed if account else {})
    own = [it for it in claims.values() if it.reserved_for == (pod.uid,)]
    for claim in own:
        state.dra.evolve(e.FactObserved(replace(claim, allocation=None, reserved_for=())))
    try:
        yield replace(pod, shape=replace(pod.shape, resource_claims=needs_of(state.dra, pod))) if own else pod
    finally:
        for claim in own:
            state.dra.evolve(e.FactObserved(claim))


def _overbookings(shown: Shown, time: datetime) -> Iterator[Overbooking]:
    account = shown.account
    for device in account.node.devices:
        if use := shown.cards.get(device.id):
            if excess := use.excess:
                pods = sorted(each.key for each in use.users.values())
                yield Overbooking(time, account.node.name, device.id, excess, pods)
            continue
        # An assumed charge is only Berth's guess, so it proves no overbooking.
        holders = [each for each in account.holders(device.id) if not each.assumed]
        if excess := _excess(device, holders):
            yield Overbooking(time, account.node.name, device.id, excess, [each.key for each in holders])


def _excess(device: Device, holders: list[Allocation]) -> str:
    use = IDLE
    for holder in holders:
        use = use.plus(charge_of(holder.grants)[device.id])
    amounts = (
        (use.memory_mib, device.memory_mib, "MiB"),
        (use.cores, device.cores, "cores"),
        (use.slots, device.slots, "slots"),
    )
    return ", ".join(f"{used} of {total} {unit}" for used, total, unit in amounts if used > total)


def _devices(seat: Seat | Allocation) -> list[str]:
    return sorted({grant.device for grant in seat.grants}.union(it[2] for it in devices_of(seat.claims)))


def _time(time_ms: int) -> datetime:
    return datetime.fromtimestamp(time_ms / 1000, UTC)
