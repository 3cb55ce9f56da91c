"""The devices that a bound pod's ResourceClaims give it, by what the cluster shows."""

from berth_model.api.claim_grants import ClaimGrant
from berth_model.api.dra import ExactRequest, ResourceClaim
from berth_model.api.objects import Pod
from berth_model.dra.claim_ledger import account_of, have_same_devices
from berth_model.state import State


def claims_in_use(state: State, pod: Pod, charged: tuple[ClaimGrant, ...]) -> tuple[ClaimGrant, ...]:
    """A running pod keeps its devices even if its claim is cleared or deleted by force.

    A pod created with `nodeName` is added to `reservedFor` only later. It counts from the start, or the claim's
    other users could be evicted for devices that it then keeps. But until then it cannot run, and follows the claim.
    """
    if not (pod.resource_claims or charged or state.dra.claims):
        return ()
    grants = {grant.uid: grant for grant in charged if not grant.unreserved}
    named = [(ref.name, state.dra.claim_of(pod, ref.name)) for ref in pod.resource_claims]
    own = state.ledger.claims.accounts.get(pod.uid)
    for entry, claim in (*named, *(("", it) for _, it in sorted(own.observed.items() if own else ()))):
        if claim and claim.allocation and (entry or pod.uid in claim.reserved_for):
            known, seen = grants.get(account_of(claim)), _grant(state, pod, entry, claim)
            if not (known and (seen.unreserved or _covers(known, seen))):
                grants[seen.uid] = seen
    return tuple(grants.values())


def _covers(known: ClaimGrant, seen: ClaimGrant) -> bool:
    """What devices cost is not known while their driver is away. It is added once it is, and never taken back."""
    return have_same_devices(known.allocation, seen.allocation) and known.usage.keys() >= seen.usage.keys()


def _grant(state: State, pod: Pod, entry: str, claim: ResourceClaim) -> ClaimGrant:
    assert claim.allocation
    usage = state.dra.costs.of_claim(claim.spec, claim.allocation)
    if entry:
        name, unreserved = claim.key.partition("/")[2], pod.uid not in claim.reserved_for
        return ClaimGrant(
            account_of(claim), claim.allocation, entry, name, usage=usage, unreserved=unreserved
        )
    classes = {request.device_class for alternatives in claim.spec.requests for request in alternatives}
    extended = tuple(
        ExactRequest(name, it.key, pod.shape.resources[name])
        for name, it in state.dra.backed_by_classes(pod.shape)
        if it.key in classes
    )
    return ClaimGrant(pod.uid, claim.allocation, extended=extended, usage=usage)
