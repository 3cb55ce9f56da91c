"""All that the log has said up to a `snapshot.marked`, in a format that later releases must open.

It holds what only history can tell; indexes and sums are built anew from it. Mappings by name are tuples of pairs, in
their order, so that `berth export --hash-names` finds every name. A new field needs a default.
"""

from typing import Protocol

from msgspec import field

from berth_model.api import events as e
from berth_model.api.batch import Folder, Header
from berth_model.api.config import Config
from berth_model.api.faults import Fault, Job, Repair
from berth_model.api.moves import MovedPod
from berth_model.api.objects import Allocation, Node, Pod, Seat, Shape
from berth_model.api.past_use import PastUseSnapshot
from berth_model.api.pauses import Pauses
from berth_model.api.pod_rules import NumaShare
from berth_model.api.quantity import Resources
from berth_model.api.reasons import Refusal
from berth_model.api.value import Value

# Raise it when an older reader would misread a newer snapshot.
SNAPSHOT_FORMAT = 1

Names = tuple[str, ...]
Numbers = tuple[tuple[str, int], ...]
Texts = tuple[tuple[str, str], ...]


class GroupSnapshot(Value, frozen=True):
    group: str
    members: Names = ()
    # Its index among the members, or the pod itself once it has left.
    representative: int | Pod | None = field(default=0, name="lead")
    pending: tuple[tuple[str, Resources], ...] = ()
    admitted_ms: int | None = None
    not_admitted: Refusal | None = None
    refused_on: Numbers = ()
    lapsed_reservations: int = 0
    shared: tuple[tuple[str, tuple[Resources, ...]], ...] = ()
    victims_took_ms: int = 0
    has_lost_hold: bool = False


class RunSnapshot(Value, frozen=True):
    group: str
    owners: Names = ()
    succeeded: tuple[Pod, ...] = ()
    empty_since_ms: int | None = None


class HoldSnapshot(Value, frozen=True):
    offer: str
    group: str
    terms: e.HoldTerms
    seats: tuple[Seat, ...]
    victims: Texts = ()
    broken: Names = ()
    why: str = ""


class HoldsSnapshot(Value, frozen=True):
    holds: tuple[HoldSnapshot, ...] = ()
    evictions: tuple[e.EvictionOrdered, ...] = ()
    eviction_backoff_until_ms: Numbers = field(default=(), name="spared_until_ms")
    plans_ms: tuple[int, ...] = ()
    stalled_since_ms: Numbers = ()


class SetAsideOffer(Value, frozen=True):
    offer: str
    why: str
    failures: int
    until_ms: int  # The end of its backoff or, once it is retried, when it counts as healthy.
    is_retried: bool = False


class AwayNode(Value, frozen=True):
    node: str
    since_ms: int
    counted: Resources = {}  # Its part of the capacity before that.


class CapacitySnapshot(Value, frozen=True):
    away: tuple[AwayNode, ...] = ()
    deleted: Names = ()


class QueuesSnapshot(Value, frozen=True):
    groups: tuple[GroupSnapshot, ...] = ()
    holds: HoldsSnapshot = HoldsSnapshot()
    deleting_since_ms: Numbers = ()
    set_aside: tuple[SetAsideOffer, ...] = ()
    runs: tuple[RunSnapshot, ...] = ()
    capacity: CapacitySnapshot = CapacitySnapshot()
    last_parents: Texts = ()
    past_use: PastUseSnapshot = PastUseSnapshot()


class OfferSnapshot(Value, frozen=True):
    offered: e.GroupOffered
    seen: int
    plan: e.PlanProposed | None = None


class NumaSnapshot(Value, frozen=True):
    shown: tuple[tuple[str, str, tuple[NumaShare, ...]], ...] = ()  # With node and pod.
    newer_than_report: Texts = ()  # Node and pod.


class MixSnapshot(Value, frozen=True):
    edition: tuple[tuple[Shape, int], ...] = ()
    counts: tuple[tuple[Shape, int], ...] = ()
    seen: int = 0
    next_edition: int = 1


class KindSnapshot(Value, frozen=True):
    queue: str
    namespace: str
    devices: int
    buckets: tuple[tuple[int, int, int], ...]


class GangRun(Value, frozen=True):
    since_ms: int
    pods: int = 0  # Up to its minimum.
    thousandths: int = 0  # Of devices, for those pods.
    counts: bool = True  # False if its start was not seen.


class RunTimesSnapshot(Value, frozen=True):
    kinds: tuple[KindSnapshot, ...] = ()
    gangs: tuple[tuple[str, GangRun], ...] = ()
    adopted: Names = ()


class Nomination(Value, frozen=True):
    """Of another scheduler's pod."""

    pod: str
    node: str
    since_ms: int
    until_ms: int
    lapsed: bool = False


class Problem(Value, frozen=True):
    kind: e.ProblemKind
    subject: str
    why: str
    since_ms: int  # A new sentence does not change it.
    on_pod: str = ""
    on_node: str = ""


class FaultsSnapshot(Value, frozen=True):
    """Policies are worked out anew from the pods and PodGroups."""

    jobs: tuple[tuple[str, Job], ...] = ()
    open: tuple[tuple[str, Repair], ...] = ()
    faults: tuple[tuple[str, str, Fault], ...] = ()  # With group and pod.
    deletions: tuple[tuple[str, e.EvictionOrdered], ...] = ()  # With the group.
    removed_ms: tuple[tuple[str, int], ...] = ()
    broken_since_ms: tuple[tuple[str, int], ...] = ()
    not_ready_since_ms: tuple[tuple[str, int], ...] = ()
    gone_nodes: tuple[str, ...] = ()
    restarts_ms: tuple[int, ...] = ()
    helped_at: int = 0
    labelled: tuple[tuple[str, str, int], ...] = ()  # Pod, `fault-type`, and since when.


class MovesSnapshot(Value, frozen=True):
    replaces: tuple[tuple[str, MovedPod], ...] = ()
    unreplaced: tuple[tuple[str, tuple[MovedPod, ...]], ...] = ()
    requests: tuple[tuple[int, e.MovesRequested, int], ...] = ()


class StateSnapshot(Value, frozen=True):
    """The shared state."""

    config: Config | None = None
    facts: tuple[e.FactObserved, ...] = ()
    nodes: tuple[Node, ...] = ()
    absent_nodes: tuple[Node, ...] = ()  # Gone, and still charged.
    stalls: Texts = ()
    rests_until_ms: Numbers = ()
    nodes_with_strays: Names = ()
    # Many pods are alike, so each has an empty shape here, and the place of its own in `shapes`.
    pods: tuple[Pod, ...] = ()
    shape_numbers: tuple[int, ...] = ()
    shapes: tuple[Shape, ...] = ()
    absent_pods: tuple[Pod, ...] = ()  # Gone, and still charged.
    allocations: tuple[Allocation, ...] = ()
    queues: QueuesSnapshot = field(default=QueuesSnapshot(), name="sharing")
    offers: tuple[OfferSnapshot, ...] = ()
    waiting: tuple[tuple[str, int, Refusal], ...] = ()
    chosen_under: tuple[tuple[Config, Names], ...] = ()
    voided: Numbers = ()
    # A pod of each kind, and whether that kind was refused.
    waiting_pods: tuple[tuple[Pod, bool], ...] = field(default=(), name="interests")
    numa: NumaSnapshot = NumaSnapshot()
    mix: MixSnapshot = MixSnapshot()
    run_times: RunTimesSnapshot = RunTimesSnapshot()
    pauses: Pauses = Pauses()
    faults: FaultsSnapshot = field(default=FaultsSnapshot(), name="repairs")
    sync_requested_at: int = 0
    cluster_synced_at: int = 0
    ledger_synced: bool = False
    nominations: tuple[Nomination, ...] = ()
    problems: tuple[Problem, ...] = ()
    source_fresh_ms: int = 0
    moves: MovesSnapshot = MovesSnapshot()
    drained_nodes: Names = ()
    nodes_in_maintenance: Names = ()
    withdrawn: Names = ()  # Committed pods, after `claims.withdrawn`.


class UnschedulableSnapshot(Value, frozen=True):
    """An equivalence class, named by its offers, with its last failed attempt."""

    offers: Names
    refusal: Refusal
    seen: int
    at_ms: int
    retry_at_ms: int = 0
    attempts: int = field(default=1, name="refusals")
    tried_to_reserve: bool = False
    is_backoff: bool = field(default=False, name="resting")
    offers_per_round: int = field(default=1, name="stride")
    is_stale: bool = False


class PendingQueueSnapshot(Value, frozen=True):
    arrived_at: Numbers = ()
    last_pod_ms: Numbers = field(default=(), name="grown_ms")
    # Offer, number of failures, and until when.
    backoff: tuple[tuple[str, int, int, Refusal], ...] = field(default=(), name="setbacks")
    hold_failed_ms: Numbers = ()
    rejections: Numbers = ()


class ChangesSnapshot(Value, frozen=True):
    new_room: Numbers = ()
    freed_at: int = field(default=0, name="eased_at")
    rules_changed_at: int = 0
    topology_changed_at: int = 0
    changed_at: int = 0
    reservation_ended: tuple[int, str] = (0, "")


class RoundsSnapshot(Value, frozen=True):
    size: int = 0
    refusals_in_a_row: Numbers = ()


class QueueManagerSnapshot(Value, frozen=True):
    unschedulable: tuple[UnschedulableSnapshot, ...] = field(default=(), name="parked")
    pending: PendingQueueSnapshot = field(default=PendingQueueSnapshot(), name="roster")
    changes: ChangesSnapshot = field(default=ChangesSnapshot(), name="waking")
    rounds: RoundsSnapshot = RoundsSnapshot()
    nodes_changed_at: int = 0
    crossings_busy_until_ms: int = 0


class PlacementSnapshot(Value, frozen=True):
    late_room: tuple[tuple[int, Allocation | str], ...] = ()


class GangBindingSnapshot(Value, frozen=True):
    group: str
    since_ms: int
    pods: Names
    unbound: Names = ()
    lost_a_pod: bool = False
    why: str = ""
    is_bound: bool = False


class InventorySnapshot(Value, frozen=True):
    mischarged: Names = ()
    invalid_holds: Texts = field(default=(), name="doomed")
    gang_bindings: tuple[GangBindingSnapshot, ...] = field(default=(), name="launches")
    outdated_faults: Names = field(default=(), name="misjudged")


class NodeBackoff(Value, frozen=True):
    """No devices are handed over on the node before `until_ms`."""

    node: str
    until_ms: int = 0
    rejections: int = 0  # In a row.
    why: str = ""  # Empty for a wait that is too short to place its pods elsewhere.


class BinderSnapshot(Value, frozen=True):
    to_bind: tuple[Allocation, ...] = ()
    to_explain: Numbers = ()
    bound_unseen: Texts = ()
    backoffs: tuple[NodeBackoff, ...] = ()


Part = StateSnapshot | QueueManagerSnapshot | PlacementSnapshot | InventorySnapshot | BinderSnapshot


class Snapshot(Value, frozen=True):
    """Each service writes one part, in the order of `SERVICES`. The watcher's is the shared state."""

    marker: Header
    state: StateSnapshot = field(name="image")
    queue_manager: QueueManagerSnapshot
    placement: PlacementSnapshot
    inventory: InventorySnapshot
    binder: BinderSnapshot

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.state, self.queue_manager, self.placement, self.inventory, self.binder


class Restorable(Folder, Protocol):
    def restore(self, snapshot: Snapshot) -> None:
        """Brings a new one to where folding the log up to the snapshot would."""


class Snapshotting(Restorable, Protocol):
    def snapshot(self) -> Part:
        """Its part of a snapshot, just after the marker. It must share nothing that changes later."""
