"""The oracle's own picture of the cluster: what users wrote, and what Berth has done to it."""

from dataclasses import dataclass, field
from typing import NamedTuple

RESOURCES = CPU, GPU = 0, 1  # Indexes into `Amounts`.
ROOT = "root"
CARD = 1000  # GPUs count in thousandths, as CPUs do.

SECOND, MINUTE, HOUR = 1000, 60_000, 3_600_000
# The defaults in the manual.
TERMINATION = 30 * SECOND
NODE_GRACE = 2 * MINUTE
RESERVE_AFTER = 5 * MINUTE
HOLD = 5 * MINUTE
OVERDUE = HOLD // 2  # Beyond its grace period. Nobody is evicted on the strength of such a pod's room.
ADMISSION_TIMEOUT = 10 * MINUTE
RESERVATION = HOUR


class Amounts(NamedTuple):
    cpu: int = 0
    gpu: int = 0

    def __add__(self, other):
        return Amounts(self.cpu + other.cpu, self.gpu + other.gpu)

    def __sub__(self, other):
        """Never below 0."""
        return Amounts(max(0, self.cpu - other.cpu), max(0, self.gpu - other.gpu))

    def __or__(self, other):
        return Amounts(max(self.cpu, other.cpu), max(self.gpu, other.gpu))


class Shape(NamedTuple):
    cpu: int
    gpus: int = 0
    share: int = CARD  # Of each of them.
    pool: str = ""  # A node selector.

    @property
    def amounts(self):
        return Amounts(self.cpu, self.gpus * self.share)

    def __str__(self):
        gpus = f"+{self.gpus * self.share / CARD:g}gpu" if self.gpus else ""
        return f"{self.cpu / 1000:g}cpu{gpus}" + (f"@{self.pool}" if self.pool else "")


def total(things):
    return Amounts(*map(sum, zip(*[each.amounts for each in things], strict=True)))


@dataclass(eq=False)
class Node:
    name: str
    cpu: int
    gpus: int
    pool: str
    cordoned: bool = False
    exists: bool = True
    down_since: int | None = None

    @property
    def amounts(self):
        return Amounts(self.cpu, self.gpus * CARD)

    @property
    def is_usable(self):
        return self.down_since is None and not self.cordoned


@dataclass(eq=False)
class Queue:
    name: str
    parent: str = ROOT
    weight: int = 1
    capability: dict = field(default_factory=dict)
    deserved: dict = field(default_factory=dict)
    guarantee: dict = field(default_factory=dict)
    reclaimable: bool = True
    exists: bool = True
    place: str = ROOT  # The last parent through which it reached the root.


@dataclass(eq=False)
class Job:
    name: str
    kind: str
    queue: str
    shapes: list  # Of all its pods, the leader's first.
    min_member: int = 1
    minimum: int = 1  # It works once this many of its first pods run.
    has_group: bool = True
    has_min_resources: bool = False  # Those of its first `minimum` pods.
    awaits_admission: bool = False  # Its controller makes no pod before.
    priority: int = 0
    preemptable: bool | None = None
    pods: list = field(default_factory=list)
    created: int = 0
    admitted: int | None = None
    progressed: int = 0  # When it was last admitted, or a pod of it last came, lost a gate or started.
    is_over: bool = False
    was_hit: bool = False  # Since it started, it has lost a pod, or room that it had counted on.
    victims_took: int = 0  # The longest that a pod which was evicted for it took to go.
    outlasted_by: list = field(
        default_factory=list
    )  # The victims of its holds that lapsed since it last started.

    @property
    def running(self):
        return [pod for pod in self.pods if pod.node and pod.leaving_since is None]

    @property
    def pending(self):
        return [pod for pod in self.pods if not (pod.node or pod.gated)]

    @property
    def lacking(self):
        return self.lacking_beside(self.running)

    def lacking_beside(self, pods):
        """The shapes that it needs. Only the first pod differs from the others."""
        lacking = self.shapes[: self.minimum]
        for pod in pods:
            if pod.shape in lacking:
                lacking.remove(pod.shape)
        return lacking


@dataclass(eq=False)
class Pod:
    name: str
    job: Job
    index: int
    created: int
    gated: bool = False
    node: str = ""
    cards: dict = field(default_factory=dict)  # By index, how much of the card.
    queue: str = ""  # The one that it started in.
    started: int = 0
    leaving_since: int | None = None
    evicted_for: Job | None = None
    is_second_victim: bool = False  # That job had seen a mate of it outlast a hold, and then go.

    def __post_init__(self):
        self.shape = self.job.shapes[self.index]
        self.amounts = self.shape.amounts


@dataclass(eq=False)
class Seat:
    """Held room on one node. Like a bound pod, it has a job, a queue, a node, cards and amounts."""

    job: Job
    queue: str
    node: str
    cards: dict
    amounts: Amounts
    is_reserved: bool


@dataclass(eq=False)
class Hold:
    job: Job
    kind: str  # "promise", "reservation" or "preemption".
    since: int  # Or since a pod last took over part of a promise.
    seats: dict = field(default_factory=dict)
    victims: list = field(default_factory=list)


class Cluster:
    def __init__(self):
        self.now = 0
        self.nodes, self.queues, self.jobs, self.pods, self.holds = {}, {}, {}, {}, {}

    def bound(self):
        return [pod for pod in self.pods.values() if pod.node]

    def staying(self, patience=HOLD):
        """The bound pods, but those that are worth waiting for. One that hangs for longer still uses its room."""
        return [
            pod
            for pod in self.bound()
            if pod.leaving_since is None or self.now >= pod.leaving_since + TERMINATION + patience
        ]

    def lacking(self, job):
        """What runs on a lost node is no part of a job's `minResources`."""
        live = [pod for pod in job.running if not self.is_lost(self.nodes[pod.node])]
        return job.lacking_beside(live) if job.has_min_resources else job.lacking

    def seats(self, but=None):
        return [seat for it in self.holds.values() if it.job is not but for seat in it.seats.values()]

    def holds_of(self, job):
        return [hold for hold in self.holds.values() if hold.job is job]

    def is_away(self, node):
        return node.down_since is not None and self.now < node.down_since + NODE_GRACE

    def is_lost(self, node):
        return node.down_since is not None and not self.is_away(node)

    def path(self, queue):
        """From the queue up, without the root."""
        return [] if queue == ROOT else [self.queues[queue], *self.path(self.queues[queue].place)]

    def children(self, queue):
        return [each for each in self.queues.values() if each.place == queue]

    def is_open(self, name):
        queue = self.queues.get(name)
        return name == ROOT or bool(queue and queue.exists and self.is_open(queue.parent))

    def used(self, queue, charges):
        """By the queue and all below it."""
        below = {name for name in self.queues if queue in self.path(name)}
        return total(each for each in charges if each.queue in below)
