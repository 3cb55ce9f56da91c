"""Every one of Berth's pods belongs to a group: the PodGroup that it names, else its controller's, else its own."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from berth_model.api.claim_grants import ClaimNeed
from berth_model.api.objects import Pod
from berth_model.api.quantity import Resources, add_to
from berth_model.api.queues import (
    DEFAULT_QUEUE,
    WORKLOAD_DIALECT,
    WORKLOAD_KIND,
    Membership,
    PodGroup,
    PriorityClass,
    Rollout,
    Workload,
)
from berth_model.api.reasons import Reason, Refusal
from berth_model.api.snapshot import GroupSnapshot
from berth_model.state.queues.gang import MemberCount, Minimum
from berth_model.text import some_of


def group_key(pod: Pod) -> str:
    """Volcano's controller would give an unlinked pod this very name, so its linking changes nothing."""
    return f"{pod.namespace}/{pod.member.group or _automatic_name(pod)}"


def key_among(groups: Mapping[str, "Group"], pod: Pod) -> str:
    """A group has one queue, so a controller's pods that name another form a group of their own. A gang stays one."""
    key, member = group_key(pod), pod.member
    if not member.owner_uid or member.group not in ("", _automatic_name(pod)):
        return key
    first, apart = groups.get(key), f"{key}/{member.queue}"
    if apart in groups:
        return apart
    if first and first.members and first.representative and not first.settings.minimum.is_gang:
        return key if first.representative.member.queue == member.queue else apart
    return key


def _automatic_name(pod: Pod) -> str:
    return f"podgroup-{pod.member.owner_uid or pod.uid}"


def workloads_of(pod: Pod) -> tuple[str, ...]:
    """The keys of the `Workload` facts that have a say in its group."""
    own, group = pod.member.workload, pod.member.group
    if not group.endswith(WORKLOAD_DIALECT):
        return (own,)
    return own, f"{WORKLOAD_KIND}/{pod.namespace}/{group.partition('/')[0]}"


def _declared_in_workload(pod: Pod, workloads: Mapping[str, Workload]) -> tuple[PodGroup, Refusal | None]:
    """Such a group has no object of its own, so it needs no admission."""
    name, _, rest = pod.member.group.removesuffix(WORKLOAD_DIALECT).partition("/")
    group = rest.partition("/")[0]
    workload = workloads.get(workloads_of(pod)[-1])
    if workload is None or group not in workload.minimums:
        why = f"has no pod group {group}" if workload else "does not exist"
        return PodGroup(""), Refusal(Reason.NO_GROUP, f"Its Workload {name} {why}.")
    minimum, queue = workload.minimums[group], workload.queue
    return PodGroup(
        "", min_member=minimum, queue=queue, sla_ms=workload.sla_ms, problem=workload.problem
    ), None


def _precedence(pod: Pod) -> tuple[int, int]:
    return pod.priority, pod.created_ms


class GroupSettings(NamedTuple):
    """A group's settings, from wherever they were written."""

    queue: str = DEFAULT_QUEUE
    priority: int = 0
    minimum: Minimum = Minimum()
    explicit: bool = False  # Somebody wrote its PodGroup, which then overrides the pods.
    never_preempts: bool = False
    sla_ms: int = 0
    run_limit_ms: int = 0
    problem: Refusal | None = None
    warning: str = ""
    rollout: Rollout | None = None  # Where it keeps the group below its minimum.

    @property
    def has_no_minimum(self) -> bool:
        """No size was declared, so each pod counts as work of its own and none is merely elastic."""
        return not (self.explicit or self.minimum.is_gang)


_DEFAULT_SETTINGS = GroupSettings()


@lru_cache(maxsize=4096)
def _pod_settings(queue: str, priority: int, never_preempts: bool, sla_ms: int) -> GroupSettings:
    return GroupSettings(queue or DEFAULT_QUEUE, priority, never_preempts=never_preempts, sla_ms=sla_ms)


def resolve_settings(
    spec: PodGroup | None,
    representative: Pod | None,
    workloads: Mapping[str, Workload],
    classes: Mapping[str, PriorityClass],
) -> GroupSettings:
    """All but what the group's namespace has a say in, which `QueueState` adds."""
    member = representative.member if representative else Membership()
    owner = workloads.get(member.workload)
    if representative and not (spec or owner or member.group or member.min_member):
        return _pod_settings(member.queue, representative.priority, member.never_preempts, member.sla_ms)
    owner = owner or Workload("")
    linked = representative is not None and member.group not in ("", _automatic_name(representative))
    explicit = linked or representative is None
    problem = None
    if representative and member.group.endswith(WORKLOAD_DIALECT):
        (spec, problem), explicit = _declared_in_workload(representative, workloads), False
        member = replace(member, min_member=spec.min_member)
    elif spec is None:
        spec = PodGroup("")
        if linked:
            problem = Refusal(Reason.NO_GROUP, f"Its PodGroup {member.group} does not exist.")
    if invalid := spec.problem or ("" if explicit else owner.problem):
        problem = Refusal(Reason.INVALID, f"Its group cannot be scheduled: {invalid}.")
    members = spec.min_member if explicit else member.min_member or owner.min_member or spec.min_member
    if representative and representative.is_ranked and members <= 1:
        members = _ranked_minimum(spec, member, owner) or members
    if members > 1 and owner.is_ordered and not (explicit or problem):
        why = f"with podManagementPolicy OrderedReady its {members} pods never exist together"
        problem = Refusal(Reason.INVALID, f"Its group cannot start: {why}; use Parallel, or a minimum of 1.")
    # As in Volcano, roles count only if the overall minimum covers them.
    roles = tuple((role, count) for role, count in spec.min_roles.items() if count)
    named_class, rollout = classes.get(spec.priority_class), None if explicit else owner.rollout
    return GroupSettings(
        queue=(spec.queue if explicit else "") or member.queue or owner.queue or spec.queue or DEFAULT_QUEUE,
        priority=representative.priority if representative else 0,
        minimum=Minimum(
            max(1, members), roles if sum(dict(roles).values()) <= members else (), spec.subgroups
        ),
        explicit=explicit,
        never_preempts=member.never_preempts or bool(named_class and named_class.never_preempts),
        sla_ms=spec.sla_ms or member.sla_ms or owner.sla_ms,
        run_limit_ms=owner.run_limit_ms,
        problem=problem,
        rollout=rollout if rollout and rollout.allowed < members <= rollout.desired else None,
    )


def with_named_queue(group: "Group", settings: GroupSettings) -> GroupSettings:
    """For members that differ. No pod may start in another queue than it names, so those that wait must agree."""
    if settings.explicit and group.spec and group.spec.queue:
        return settings
    waiting = (pod for uid, pod in group.members.items() if pod.wants_node and uid not in group.placed)
    names = sorted({pod.member.queue for pod in waiting if pod.member.queue})
    if len(names) > 1 and not settings.problem:
        why = f"its waiting pods name the queues {some_of(names)}; give them all the same one"
        return settings._replace(problem=Refusal(Reason.INVALID, f"Its group cannot start: {why}."))
    return settings._replace(queue=names[0]) if names else settings


def _ranked_minimum(spec: PodGroup, member: Membership, owner: Workload) -> int:
    """Ascend's rule for a group whose PodGroup asks for no gang."""
    by_default = owner.replicas if member.owner.startswith("ReplicaSet/") else 0
    return spec.min_available or member.min_member or owner.min_member or by_default


@dataclass(slots=True, eq=False)
class Group:
    key: str
    spec: PodGroup | None = None
    settings: GroupSettings = _DEFAULT_SETTINGS
    members: dict[str, Pod] = field(default_factory=dict)
    # The member whose settings count for all: the highest in priority, then the newest.
    representative: Pod | None = None
    # Pods that could be placed, with the least that each will be charged.
    pending: dict[str, Resources] = field(default_factory=dict)
    # Those of them with shared ResourceClaims, which `pending` leaves out, and the least that each claim will cost.
    shared: dict[str, tuple[Resources, ...]] = field(default_factory=dict)
    # Pods that count towards the minimum: placed and staying, or succeeded.
    placed: dict[str, Pod] = field(default_factory=dict)
    # Succeeded pods of this run that are deleted. They are in `placed_count` too.
    departed: dict[str, Pod] = field(default_factory=dict)
    pending_count: MemberCount = field(default_factory=lambda: MemberCount(_DEFAULT_SETTINGS.minimum))
    placed_count: MemberCount = field(default_factory=lambda: MemberCount(_DEFAULT_SETTINGS.minimum))
    wanted: Resources = field(default_factory=dict)  # The sum of `pending`.
    admitted_ms: int | None = None
    not_admitted: Refusal | None = None  # The last reason recorded.
    refused_on: dict[str, int] = field(default_factory=dict)  # By node, since its last good bind.
    lapsed_reservations: int = 0
    # The longest that a victim took to terminate after outlasting its hold. A hold as short would end in vain again.
    victims_took_ms: int = 0
    has_lost_hold: bool = False  # Since its last bind.
    filed_under: tuple[tuple[str, int], ...] = ()  # In `QueueState.by_priority`.
    with_topology: int = 0  # Members that are ranked or ask for a topology.
    consenting: int = 0  # Members that say that they are preemptable.
    named_queues: dict[str, int] = field(default_factory=dict)  # How many members name each.
    lowest_priority: int = 0
    at_lowest_priority: int = 0  # The members that have it.

    @property
    def uses_topology(self) -> bool:
        spec = self.spec
        return bool(
            self.with_topology
            or (spec and (spec.reach or spec.marks or any(it.reach for it in spec.subgroups)))
        )

    @property
    def differs_in_queue(self) -> bool:
        """Whether some members name a queue that others do not."""
        return 0 < next(iter(self.named_queues.values()), 0) < len(self.members)

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def title(self) -> str:
        """What its users call it."""
        if self.settings.explicit or self.representative is None:
            return self.key
        return f"{self.namespace}/{self.representative.member.owner.rpartition('/')[2] or self.representative.name}"

    @property
    def is_admitted(self) -> bool:
        """Only a PodGroup that somebody wrote has to be admitted. Its controller may be waiting for that."""
        return self.admitted_ms is not None or not self.settings.explicit

    @property
    def has_enough_pods(self) -> bool:
        return not self.placed_count.plus(self.pending_count).shortfall()

    @property
    def is_evicted_whole(self) -> bool:
        return bool(self.spec and self.spec.evicted_whole)

    @property
    def may_yield(self) -> bool:
        """Whether it may have elastic pods that consent to eviction."""
        return (
            bool(self.consenting or (self.spec and self.spec.preemptable))
            and not (self.settings.has_no_minimum or self.is_evicted_whole)
            and self.placed_count.members > self.settings.minimum.members
        )

    def priority_of(self, pods: Iterable[Pod]) -> int:
        """Without a PodGroup pods go by their own: a workload that is being rolled has two priorities."""
        return self.settings.priority if self.settings.explicit else min(pod.priority for pod in pods)

    def snapshot(self) -> GroupSnapshot:
        members, representative = tuple(self.members), self.representative
        return GroupSnapshot(
            self.key,
            members,
            members.index(representative.uid)
            if representative and representative.uid in self.members
            else representative,
            tuple(self.pending.items()),
            self.admitted_ms,
            self.not_admitted,
            tuple(self.refused_on.items()),
            lapsed_reservations=self.lapsed_reservations,
            victims_took_ms=self.victims_took_ms,
            has_lost_hold=self.has_lost_hold,
            shared=tuple(self.shared.items()),
        )

    def shared_claims(self, pending: Iterable[str]) -> Iterator[tuple[ClaimNeed, Resources]]:
        """Those of these pods, each once, with its cost."""
        seen: set[str] = set()
        for uid in filter(self.shared.__contains__, pending) if self.shared else ():
            for need, cost in zip(shared_needs(self.members[uid]), self.shared[uid], strict=True):
                if need.claim not in seen:
                    seen.add(need.claim)
                    yield need, cost

    def set_settings(self, settings: GroupSettings) -> None:
        if settings.minimum != self.settings.minimum:
            self.pending_count = MemberCount(settings.minimum, (self.members[uid] for uid in self.pending))
            self.placed_count = MemberCount(
                settings.minimum, (*self.placed.values(), *self.departed.values())
            )
        self.settings = settings

    def count_with(self, pods: Iterable[Pod]) -> MemberCount:
        """What it would have towards its minimum, if these were its placed pods."""
        return MemberCount(self.settings.minimum, (*pods, *self.departed.values()))

    def add_departed(self, pod: Pod) -> None:
        self.departed[pod.uid] = pod
        self.placed_count.add(pod)

    def set_departed(self, pods: Iterable[Pod]) -> None:
        self.departed = {pod.uid: pod for pod in pods}
        self.placed_count = self.count_with(self.placed.values())

    def add(self, pod: Pod, wanted: Resources | None, placed: bool) -> None:
        self.members[pod.uid] = pod
        if not self.at_lowest_priority or pod.priority < self.lowest_priority:
            self.lowest_priority, self.at_lowest_priority = pod.priority, 0
        self.at_lowest_priority += pod.priority == self.lowest_priority
        self.with_topology += bool(pod.member.marks or pod.is_ranked)
        self.consenting += pod.member.preemptable is True
        if pod.member.queue:
            add_to(self.named_queues, {pod.member.queue: 1})
        if wanted is not None:
            self.pending[pod.uid] = wanted
            self.pending_count.add(pod)
            add_to(self.wanted, wanted)
        elif placed:
            self.placed[pod.uid] = pod
            self.placed_count.add(pod)
        if (
            self.representative is None
            or self.representative.uid == pod.uid
            or len(self.members) == 1
            or _precedence(pod) > _precedence(self.representative)
        ):
            self.representative = pod

    def replace_representative(self) -> None:
        """If it has left. The last one stays, so that a PodGroup's settings outlast its pods."""
        if self.representative and self.representative.uid not in self.members and self.members:
            former, pods = _precedence(self.representative), self.members.values()
            self.representative = next((pod for pod in pods if _precedence(pod) == former), None) or max(
                pods, key=_precedence
            )

    def discard(self, uid: str) -> None:
        pod = self.members.pop(uid)
        self.at_lowest_priority -= pod.priority == self.lowest_priority
        if not self.at_lowest_priority:
            priorities = [each.priority for each in self.members.values()]
            self.lowest_priority = min(priorities, default=0)
            self.at_lowest_priority = priorities.count(self.lowest_priority)
        self.with_topology -= bool(pod.member.marks or pod.is_ranked)
        self.consenting -= pod.member.preemptable is True
        if pod.member.queue:
            add_to(self.named_queues, {pod.member.queue: 1}, -1)
        if uid in self.pending:
            self.pending_count.add(pod, -1)
            add_to(self.wanted, self.pending.pop(uid), -1)
            self.shared.pop(uid, None)
            if not self.pending:  # An emptied dictionary keeps its memory, and most groups never wait again.
                self.pending, self.wanted = {}, {}
        elif self.placed.pop(uid, None):
            self.placed_count.add(pod, -1)


def shared_needs(pod: Pod) -> list[ClaimNeed]:
    return [need for need in pod.shape.resource_claims if need.claim]
