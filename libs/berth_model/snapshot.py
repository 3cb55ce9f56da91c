"""All that the log has said up to a `snapshot.marked`, in a format that later releases must open.

It holds what only history can tell; indexes and sums are built anew from it. Mappings by name are tuples of pairs, in
their order, so that `berth export --hash-names` finds every name. A new field needs a default.
"""

from typing import Protocol

from berth_model import events as e
from berth_model.batch import Folder, Header
from berth_model.config import Config
from berth_model.objects import Allocation, Node, Pod, Seat, Shape
from berth_model.pauses import Pauses
from berth_model.problems import Problem
from berth_model.quantity import Resources
from berth_model.reasons import Refusal
from berth_model.repair.image import RepairsImage
from berth_model.rules.wants import NumaShare
from berth_model.value import Value

# Raise it when an older reader would misread a newer snapshot.
SNAPSHOT_FORMAT = 1

Names = tuple[str, ...]
Numbers = tuple[tuple[str, int], ...]
Texts = tuple[tuple[str, str], ...]


class GroupImage(Value, frozen=True):
    group: str
    members: Names = ()
    lead: int | Pod | None = 0  # Its place among the members, or the pod itself once it has left.
    pending: tuple[tuple[str, Resources], ...] = ()
    admitted_ms: int | None = None
    not_admitted: Refusal | None = None
    lapsed: bool = False
    refused_on: Numbers = ()


class HoldImage(Value, frozen=True):
    offer: str
    group: str
    terms: e.HoldTerms
    seats: tuple[Seat, ...]
    victims: Texts = ()
    broken: Names = ()
    why: str = ""


class HoldsImage(Value, frozen=True):
    holds: tuple[HoldImage, ...] = ()
    evictions: tuple[e.EvictionOrdered, ...] = ()
    spared_until_ms: Numbers = ()
    plans_ms: tuple[int, ...] = ()


class Aside(Value, frozen=True):
    offer: str
    why: str
    failures: int
    until_ms: int  # The end of its backoff or, once it is retried, of its probation.
    is_retried: bool = False


class SharingImage(Value, frozen=True):
    groups: tuple[GroupImage, ...] = ()
    holds: HoldsImage = HoldsImage()
    deleting_since_ms: Numbers = ()
    set_aside: tuple[Aside, ...] = ()


class OfferImage(Value, frozen=True):
    offered: e.GroupOffered
    seen: int
    plan: e.PlanProposed | None = None


class NumaImage(Value, frozen=True):
    shown: tuple[tuple[str, str, tuple[NumaShare, ...]], ...] = ()  # With node and pod.
    newer_than_report: Texts = ()  # Node and pod.


class MixImage(Value, frozen=True):
    edition: tuple[tuple[Shape, int], ...] = ()
    counts: tuple[tuple[Shape, int], ...] = ()
    seen: int = 0
    next_edition: int = 1


class Nomination(Value, frozen=True):
    """Of another scheduler's pod."""

    pod: str
    node: str
    since_ms: int
    until_ms: int
    lapsed: bool = False


class Image(Value, frozen=True):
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
    sharing: SharingImage = SharingImage()
    offers: tuple[OfferImage, ...] = ()
    waiting: tuple[tuple[str, int, Refusal], ...] = ()
    chosen_under: tuple[tuple[Config, Names], ...] = ()
    voided: Numbers = ()
    interests: tuple[tuple[Pod, bool], ...] = ()  # A pod of each kind, and whether that kind was refused.
    numa: NumaImage = NumaImage()
    mix: MixImage = MixImage()
    pauses: Pauses = Pauses()
    repairs: RepairsImage = RepairsImage()
    sync_requested_at: int = 0
    cluster_synced_at: int = 0
    ledger_synced: bool = False
    nominations: tuple[Nomination, ...] = ()
    problems: tuple[Problem, ...] = ()
    source_fresh_ms: int = 0


class ParkedLine(Value, frozen=True):
    offers: Names
    refusal: Refusal
    seen: int
    at_ms: int
    retry_at_ms: int = 0
    refusals: int = 1
    tried_to_reserve: bool = False
    resting: bool = False
    stride: int = 1
    is_stale: bool = False


class RosterMemory(Value, frozen=True):
    arrived_at: Numbers = ()
    grown_ms: Numbers = ()
    setbacks: tuple[tuple[str, int, int, Refusal], ...] = ()  # Offer, number, and until when.
    hold_failed_ms: Numbers = ()
    rejections: Numbers = ()


class WakingMemory(Value, frozen=True):
    new_room: Numbers = ()
    eased_at: int = 0
    rules_changed_at: int = 0
    topology_changed_at: int = 0
    changed_at: int = 0


class RoundsMemory(Value, frozen=True):
    size: int = 0
    refusals_in_a_row: Numbers = ()


class DebtImage(Value, frozen=True):
    queue: str
    namespace: str
    priority: int
    occasion: e.Occasion
    paid_at_ms: int
    largest_ms: int
    last_ms: int


class PaceMemory(Value, frozen=True):
    round_ms: int = 0
    debts: tuple[DebtImage, ...] = ()


class QueueMemory(Value, frozen=True):
    parked: tuple[ParkedLine, ...] = ()
    roster: RosterMemory = RosterMemory()
    waking: WakingMemory = WakingMemory()
    rounds: RoundsMemory = RoundsMemory()
    nodes_changed_at: int = 0
    pace: PaceMemory = PaceMemory()


class PlacementMemory(Value, frozen=True):
    late_room: tuple[tuple[int, Allocation | str], ...] = ()


class LaunchImage(Value, frozen=True):
    group: str
    since_ms: int
    pods: Names
    unbound: Names = ()
    lost_a_pod: bool = False
    why: str = ""
    is_bound: bool = False


class InventoryMemory(Value, frozen=True):
    mischarged: Names = ()
    doomed: Texts = ()
    launches: tuple[LaunchImage, ...] = ()
    misjudged: Names = ()


class NodeBackoff(Value, frozen=True):
    """No devices are handed over on the node before `until_ms`."""

    node: str
    until_ms: int = 0
    rejections: int = 0  # In a row.
    why: str = ""  # Empty for a wait that is too short to place its pods elsewhere.


class BinderMemory(Value, frozen=True):
    to_bind: tuple[Allocation, ...] = ()
    to_explain: Numbers = ()
    bound_unseen: Texts = ()
    backoffs: tuple[NodeBackoff, ...] = ()


Part = Image | QueueMemory | PlacementMemory | InventoryMemory | BinderMemory


class Snapshot(Value, frozen=True):
    """Each service writes one part, in the order of `SERVICES`. The watcher's is the shared state."""

    marker: Header
    image: Image
    queue_manager: QueueMemory
    placement: PlacementMemory
    inventory: InventoryMemory
    binder: BinderMemory

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.image, self.queue_manager, self.placement, self.inventory, self.binder


class Restorable(Folder, Protocol):
    def restore(self, snapshot: Snapshot) -> None:
        """Call it on a new one, in place of folding the log up to the snapshot."""


class Remembering(Restorable, Protocol):
    def memory(self) -> Part:
        """Its part of a snapshot, just after the marker. It must share nothing that changes later."""
