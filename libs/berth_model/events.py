"""Every event in the log. The tag is its type in SQL and the end of its NATS subject."""

from enum import StrEnum

from berth_model.config import Config
from berth_model.objects import Allocation, Node, Pod, PodStatus, Seat
from berth_model.reasons import Refusal
from berth_model.rules.facts import AnyFact
from berth_model.value import Value


class Event(Value, frozen=True, tag_field="type"):
    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


# Any service


class SyncRequested(Event, frozen=True, tag="sync.requested"):
    """The log may have missed changes in the cluster. Nothing is committed or bound until it catches up."""

    why: str


# Watcher


class ConfigChanged(Event, frozen=True, tag="config.changed"):
    """The configuration from here on."""

    config: Config


class ClusterSynced(Event, frozen=True, tag="cluster.synced"):
    """The log agrees with full lists of the cluster, begun after the position `covers`."""

    covers: int


class NodeObserved(Event, frozen=True, tag="node.observed"):
    """A node is new or has changed."""

    node: Node


class NodeRemoved(Event, frozen=True, tag="node.removed"):
    """A node is gone. Its pods stay charged until they are gone too."""

    node: str


class PodObserved(Event, frozen=True, tag="pod.observed"):
    """A pod is new or has changed."""

    pod: Pod


class PodProgressed(Event, frozen=True, tag="pod.progressed"):
    """A pod has changed in its status alone."""

    pod: str
    status: PodStatus


class PodRemoved(Event, frozen=True, tag="pod.removed"):
    """A pod is gone."""

    pod: str


class FactObserved(Event, frozen=True, tag="fact.observed"):
    """A namespace, storage object, NUMA report or Balancer is new or has changed."""

    fact: AnyFact


class FactRemoved(Event, frozen=True, tag="fact.removed"):
    """Such an object is gone, or no longer matters."""

    kind: str
    key: str


# Queue manager


class GroupOffered(Event, frozen=True, tag="group.offered"):
    """It is this group's turn. The offers of one batch are a round, in order."""

    group: str
    pods: tuple[str, ...]


class PodWaiting(Event, frozen=True, tag="pod.waiting"):
    """A pod waits, for another kind of reason than before."""

    pod: str
    refusal: Refusal


# Placement


class PlanProposed(Event, frozen=True, tag="plan.proposed"):
    """Nodes and devices for an offer. A large plan is several of these in one batch."""

    group: str
    seats: tuple[Seat, ...]


class OfferRefused(Event, frozen=True, tag="offer.refused"):
    """There is no plan. This closes the offer."""

    group: str
    refusal: Refusal


# Inventory


class LedgerSynced(Event, frozen=True, tag="ledger.synced"):
    """Every pod that ran at the last `cluster.synced` is charged. Scheduling may begin."""


class PlanRejected(Event, frozen=True, tag="plan.rejected"):
    """The plan no longer holds. This closes the offer."""

    group: str
    why: str


class AllocationCommitted(Event, frozen=True, tag="allocation.committed"):
    """The room is the pod's, and the binder may bind it. This closes the offer."""

    group: str
    allocation: Allocation


class AllocationConfirmed(Event, frozen=True, tag="allocation.confirmed"):
    """The cluster shows the pod bound as committed."""

    pod: str


class AllocationAdopted(Event, frozen=True, tag="allocation.adopted"):
    """A bound pod is charged as the cluster shows it, in place of any earlier charge."""

    allocation: Allocation


class Release(StrEnum):
    FINISHED = "finished"
    GONE = "gone"
    VOID = "void"


class AllocationReleased(Event, frozen=True, tag="allocation.released"):
    """The room is free again."""

    pod: str
    why: Release


# Binder


class PodBound(Event, frozen=True, tag="pod.bound"):
    """The API server confirmed the binding."""

    pod: str
    node: str
    attempt: int = 0


class BindVoided(Event, frozen=True, tag="bind.voided"):
    """The still unbound pod is marked so that this attempt can never bind."""

    pod: str
    attempt: int
    why: str
    refused: bool = False  # By the API server, so that trying again at once is pointless.


class ReasonPosted(Event, frozen=True, tag="reason.posted"):
    """The pod shows the reason that was recorded at `position`, or no longer needs one."""

    pod: str
    position: int


class NodeStalled(Event, frozen=True, tag="node.stalled"):
    """The node's device plugin leaves a pod unserved. No other pod gets devices there."""

    node: str
    why: str


class NodeResumed(Event, frozen=True, tag="node.resumed"):
    """The stall is over."""

    node: str


EVENT_TYPES = {str(kind.__struct_config__.tag): kind for kind in Event.__subclasses__()}
