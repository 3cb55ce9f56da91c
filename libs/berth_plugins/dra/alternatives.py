"""A pod takes the first `firstAvailable` request that fits, which may leave too little for the rest of its gang."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from berth_model.api.dra import ClaimSpec
from berth_model.api.objects import Pod


def with_later_alternatives(pods: Sequence[Pod]) -> Iterator[list[Pod]]:
    """The same pods without each request's first alternative, then without its first two, down to the last."""
    requests = (it for pod in pods for need in pod.shape.resource_claims for it in need.spec.requests)
    for count in range(1, max(map(len, requests), default=0)):
        yield [_without_first(count, pod) for pod in pods]


def is_narrowed_from(whole: ClaimSpec, spec: ClaimSpec) -> bool:
    """Whether `spec` lacks nothing but first alternatives, so that whatever serves it serves `whole`."""
    longest = max(map(len, whole.requests), default=0)
    return any(spec == _narrowed(whole, count) for count in range(1, longest))


def _without_first(count: int, pod: Pod) -> Pod:
    needs = tuple(replace(it, spec=_narrowed(it.spec, count)) for it in pod.shape.resource_claims)
    return replace(pod, shape=replace(pod.shape, resource_claims=needs))


def _narrowed(spec: ClaimSpec, count: int) -> ClaimSpec:
    return ClaimSpec(tuple(it[count:] or it[-1:] for it in spec.requests), spec.constraints)
