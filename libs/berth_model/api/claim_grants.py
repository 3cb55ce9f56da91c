"""A pod's ResourceClaims, as its shape asks for them and as its seat gets them."""

from collections.abc import Iterable

from berth_model.api.dra import ClaimAllocation, ClaimSpec, ExactRequest
from berth_model.api.quantity import Resources
from berth_model.api.value import Value


class ClaimNeed(Value, frozen=True):
    """The watcher copies it from the claim, so that pods which were made from one template have one shape."""

    entry: str  # Its name in the pod's `spec.resourceClaims`.
    spec: ClaimSpec
    # The claim's name, if that sets the pod apart: other pods use it too, or it is allocated already.
    claim: str = ""
    allocated: bool = False


class ClaimGrant(Value, frozen=True):
    """The devices that one claim is to have, or has, for one pod. Pods that share a claim each repeat them."""

    uid: str  # The claim's. For extended resources, whose claim the binder makes, the pod's.
    allocation: ClaimAllocation
    entry: str = ""  # As in `ClaimNeed`.
    claim: str = ""  # Its name in the pod's namespace.
    version: str = ""  # A resourceVersion that the claim had before the commit.
    # In place of the three above. Each request is named after an extended resource, and covers the whole pod.
    extended: tuple[ExactRequest, ...] = ()
    usage: Resources = {}  # What it costs a queue, once for all of the queue's pods that share it.
    unreserved: bool = (
        False  # The pod has its node, and the controller manager has yet to add it to `reservedFor`.
    )


def devices_of(claims: Iterable[ClaimGrant]) -> tuple[tuple[str, str, str], ...]:
    """Each as its driver, pool and name."""
    return tuple((it.driver, it.pool, it.device) for claim in claims for it in claim.allocation.results)
