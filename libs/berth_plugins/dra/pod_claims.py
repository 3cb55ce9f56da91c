"""One pod's claims against the ledger as it is, in a trial too.

A claim is *open* until it has devices: in the cluster, or in another pod's allocation. Only open claims are solved. The
pod joins any other, where that claim's nodes allow.
"""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from berth_model.api.claim_grants import ClaimGrant
from berth_model.api.config import LEAST_WASTE
from berth_model.api.config.card_policy import BINPACK, SPREAD, policy_words
from berth_model.api.dra import (
    MAX_CLAIM_CONSUMERS,
    ClaimAllocation,
    ClaimSpec,
    ExactRequest,
    NodeSelection,
    ResourceClaim,
)
from berth_model.api.objects import Node, Pod
from berth_model.api.reasons import RESOLVABLE_BY_PREEMPTION, Cause, Miss
from berth_model.dra.allocator import allocate
from berth_model.dra.claim_ledger import have_same_devices
from berth_model.dra.recheck import recheck
from berth_model.queues.limits import check_limits, has_limits
from berth_model.state import State
from berth_model.state.queues.usage import in_queue_units
from berth_plugins.dra.alternatives import is_narrowed_from

# In reasons, where a claim's entry would be. No entry has a dot.
EXTENDED = "resources.limits"

_CHANGED = Miss(Cause.CHANGED)


class _Claim(NamedTuple):
    entry: str
    spec: ClaimSpec
    uid: str
    fact: ResourceClaim | None = None
    allocation: ClaimAllocation | None = None  # None while it is open.
    is_shown: bool = False  # By the cluster, so it needs no proof.


def may_use_dra(state: State, pod: Pod) -> bool:
    return bool(pod.resource_claims or (state.dra.catalog.classes and state.dra.backed_by_classes(pod.shape)))


class PodClaims:
    """Good until the ledger changes."""

    def __init__(self, state: State, pod: Pod) -> None:
        self._state, self._pod, self._ledger = state, pod, state.ledger.claims
        self._backed = state.dra.backed_by_classes(pod.shape)
        self._claims: list[_Claim] = []
        self._miss: Miss | None = None  # On every node.
        for need in pod.shape.resource_claims:
            fact = state.dra.claim_of(pod, need.entry)
            is_same = fact and (fact.spec == need.spec or is_narrowed_from(fact.spec, need.spec))
            if fact and is_same and not (fact.deleting or fact.extended):
                shown = self._ledger.shown(fact)
                allocation = shown or self._ledger.granted(fact.uid)
                self._claims.append(_Claim(need.entry, need.spec, fact.uid, fact, allocation, bool(shown)))
                self._miss = self._miss or (self._check_consumers(fact) if allocation else None)
            elif pod.status.node:
                # It stands for its replacement, which will bring a claim of its own.
                self._claims.append(_Claim(need.entry, need.spec, f"{pod.uid}/{need.entry}"))
            else:
                self._miss = _CHANGED
        if pod.resource_claims and not pod.shape.resource_claims:
            self._miss = _CHANGED

    @property
    def are_all_open(self) -> bool:
        return not (self._miss or any(it.allocation for it in self._claims))

    @property
    def key(self) -> Hashable:
        """Equal for pods whose open claims get the same devices on every node."""
        specs = tuple((it.entry, it.spec) for it in self._claims if not it.allocation)
        backed = tuple((name, it.key, self._pod.shape.resources[name]) for name, it in self._backed)
        return specs, backed, self.policy()

    def affordable(self) -> Hashable:
        """Its alternatives that are tried first. They change with its queue's use, and so are not part of `key`."""
        requests = (it for claim in self._claims for it in claim.spec.requests)
        return tuple(map(self._within_limits, requests)) if has_limits(self._state.queues) else ()

    def selections(self) -> list[NodeSelection]:
        return [it.allocation.nodes for it in self._claims if it.allocation]

    def specs(self, node: Node) -> list[ClaimSpec]:
        return [it.spec for it in self._on(node)]

    def open_specs(self, node: Node) -> dict[str, ClaimSpec]:
        return {it.entry: it.spec for it in self._on(node) if not it.allocation}

    def choose(self, node: Node) -> tuple[ClaimGrant, ...] | Miss:
        claims = self._on(node)
        joined = [(it, it.allocation) for it in claims if it.allocation]
        if miss := self._miss or (self._check(node, joined) if joined else None):
            return miss
        chosen: dict[str, ClaimAllocation] | Miss = {}
        if specs := {it.entry: it.spec for it in claims if not it.allocation}:
            chosen = self._allocate(specs, node)
        if isinstance(chosen, Miss):
            return chosen
        return tuple(self._grant(it, it.allocation or chosen[it.entry]) for it in claims)

    def renew(self, node: Node, given: Sequence[ClaimGrant]) -> tuple[ClaimGrant, ...] | Miss:
        """The given devices for the pod's claims as they are now. A claim that has got others meanwhile keeps those."""
        if self._miss:
            return self._miss
        by_entry, grants = {it.entry or EXTENDED: it for it in given}, []
        for claim in self._on(node):
            if (grant := by_entry.get(claim.entry)) is None:
                return _CHANGED
            allocation = claim.allocation or grant.allocation
            is_same = grant.uid == claim.uid and have_same_devices(allocation, grant.allocation)
            grants.append(grant if is_same else self._grant(claim, allocation))
        return tuple(grants)

    def check(self, node: Node, grants: Sequence[ClaimGrant]) -> Miss | None:
        """For what `renew` has returned."""
        pairs = zip(self._on(node), grants, strict=True)
        return self._check(node, [(claim, grant.allocation) for claim, grant in pairs])

    def _allocate(self, specs: dict[str, ClaimSpec], node: Node) -> dict[str, ClaimAllocation] | Miss:
        """Alternatives beyond the queue's limits come last, since they would have to wait or evict."""
        devices, usage = self._state.dra.catalog.on_node(node), self._ledger.usage
        if has_limits(self._state.queues):
            cheaper = {
                entry: ClaimSpec(tuple(map(self._within_limits, spec.requests)), spec.constraints)
                for entry, spec in specs.items()
            }
            if cheaper != specs and isinstance(
                found := allocate(cheaper, devices, usage, self.policy()), dict
            ):
                return found
        return allocate(specs, devices, usage, self.policy())

    def _within_limits(self, alternatives: tuple[ExactRequest, ...]) -> tuple[ExactRequest, ...]:
        """All, if none is."""
        queues, least_usage = self._state.queues, self._state.dra.kinds.least_usage
        if len(alternatives) == 1 or not (group := queues.group_of.get(self._pod.uid)):
            return alternatives
        check = partial(check_limits, queues, group.settings.queue, self._pod.namespace)
        return tuple(it for it in alternatives if not check(least_usage(ClaimSpec(((it,),))))) or alternatives

    def _on(self, node: Node) -> list[_Claim]:
        """With a claim for the extended resources that the node has no device plugin for."""
        if not self._backed:
            return self._claims
        requests = tuple(
            (ExactRequest(name, device_class.key, self._pod.shape.resources[name]),)
            for name, device_class in self._backed
            if not node.allocatable.get(name)
        )
        return (
            [*self._claims, _Claim(EXTENDED, ClaimSpec(requests), self._pod.uid)]
            if requests
            else self._claims
        )

    def _check(self, node: Node, claims: list[tuple[_Claim, ClaimAllocation]]) -> Miss | None:
        for claim, allocation in claims:
            if claim.allocation and not allocation.nodes.selects(node.name, node.labels):
                return Miss(Cause.DRA_ELSEWHERE, detail=claim.entry)
            if claim.is_shown and self._is_wanted_by_a_hold(claim, allocation):
                # A new consumer would keep the devices from a pod that the old ones are leaving them for.
                miss = self._recheck(node, [(claim, allocation)])
                if miss and miss.cause in RESOLVABLE_BY_PREEMPTION:
                    return miss
        unproven = [it for it in claims if not it[0].is_shown]
        return self._recheck(node, unproven) if unproven else None

    def _recheck(self, node: Node, claims: list[tuple[_Claim, ClaimAllocation]]) -> Miss | None:
        specs = {claim.entry: claim.spec for claim, _ in claims}
        allocations = {claim.entry: allocation for claim, allocation in claims}
        with self._ledger.without(claim.uid for claim, _ in claims) as usage:
            return recheck(specs, allocations, self._state.dra.catalog.on_node(node), usage)

    def _is_wanted_by_a_hold(self, claim: _Claim, allocation: ClaimAllocation) -> bool:
        held = self._ledger.held.pools
        is_consumer = claim.fact and self._pod.uid in claim.fact.reserved_for
        return not is_consumer and any((it.driver, it.pool) in held for it in allocation.results)

    def _check_consumers(self, fact: ResourceClaim) -> Miss | None:
        granted = self._ledger.accounts[fact.uid].grants
        if len(fact.reserved_for) + len(granted) < MAX_CLAIM_CONSUMERS:
            return None
        others = {*fact.reserved_for, *granted}.difference(self._ledger.departed, (self._pod.uid,))
        if len(others) < MAX_CLAIM_CONSUMERS:
            return None
        return Miss(Cause.DRA_CONSUMERS, wanted=MAX_CLAIM_CONSUMERS, detail=fact.key.partition("/")[2])

    def _grant(self, claim: _Claim, allocation: ClaimAllocation) -> ClaimGrant:
        if claim.entry == EXTENDED:
            return extended_grant(self._state, self._pod, [it for (it,) in claim.spec.requests], allocation)
        name, version = (claim.fact.key.partition("/")[2], claim.fact.version) if claim.fact else ("", "")
        usage = self._state.dra.costs.of_claim(claim.spec, allocation)
        return ClaimGrant(claim.uid, allocation, claim.entry, name, version, usage=usage)

    def policy(self) -> str:
        shape, config = self._pod.shape, self._state.config
        own = shape.card_policy or (shape.devices.policy if shape.devices else "")
        if not own and (shape.node_policy or config.node_scheduler_policy) == LEAST_WASTE:
            return LEAST_WASTE
        return SPREAD if SPREAD in policy_words(own or config.gpu_scheduler_policy) else BINPACK


def extended_grant(
    state: State, pod: Pod, requests: Iterable[ExactRequest], allocation: ClaimAllocation
) -> ClaimGrant:
    """The pod pays for the whole number that it asked for, as it would on a node with a device plugin."""
    requests = tuple(requests)
    usage = state.dra.costs.of_claim(ClaimSpec(tuple((it,) for it in requests)), allocation)
    for name, amount in in_queue_units({it.name: it.count or 1 for it in requests}).items():
        usage[name] = max(amount, usage.get(name, 0))
    return ClaimGrant(pod.uid, allocation, extended=requests, usage=usage)
