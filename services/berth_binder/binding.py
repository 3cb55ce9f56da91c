"""Takes one committed allocation to an end: its pod is bound, or can never be bound by this attempt.

A Binding names the pod's resourceVersion, and that version is always one at which the void mark was checked.
Marking the pod void changes its version. So after the mark no binder can bind it, however long it was frozen,
and only then may the inventory give the room to another pod.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from berth_binder.cluster import Cluster, LiveObject, PodRef
from berth_binder.patience import MAX_SERVER_ERRORS, ask, is_passing, pause, persist
from berth_kube.client import ApiError
from berth_model import events as e
from berth_model.errors import Unreachable
from berth_model.family import Handover
from berth_model.objects import Allocation
from berth_model.text import printable

logger = logging.getLogger(__name__)


class Moot:
    """The pod is gone, void or bound elsewhere. The inventory learns that from the watcher."""


class Stuck(NamedTuple):
    """The API server refuses the void mark, so the room must stay charged."""

    why: str
    refused: bool
    answer: str


Outcome = e.PodBound | e.BindVoided | Moot | Stuck


def reference(allocation: Allocation) -> PodRef:
    return PodRef(allocation.namespace, allocation.name, allocation.pod)


async def bind(
    cluster: Cluster,
    allocation: Allocation,
    version: str,
    handover: Handover | None = None,
    objection: Callable[[Allocation], str] = lambda _: "",
) -> Outcome:
    """`version` is one at which the pod's mark was no higher than the allocation's attempt."""
    pod, failures, server_errors = reference(allocation), 0, 0
    while True:
        if why := objection(allocation):
            return await void(cluster, allocation, printable(why, 500))
        try:
            if handover and handover.labels:
                version = await _label(cluster, allocation, version, handover.labels)
            await cluster.bind(pod, version, allocation.node, handover.annotations if handover else {})
            return e.PodBound(allocation.pod, allocation.node, allocation.attempt)
        except (ApiError, Unreachable) as error:
            failure = error
        # A 409 is also the answer when an earlier try landed and its reply was lost. So look first.
        live = await _read(cluster, allocation)
        if outcome := _settled(live, allocation):
            return outcome
        assert live
        if live.metadata.deletion_timestamp:
            return await void(cluster, allocation, "the pod is being deleted")
        if isinstance(failure, ApiError) and not (
            failure.status == 409 and live.metadata.resource_version != version
        ):
            server_errors += 1
            if not is_passing(failure) or server_errors == MAX_SERVER_ERRORS:
                return await void(cluster, allocation, printable(str(failure), 500), refused=True)
        if is_passing(failure):
            await pause(failures)
            failures += 1
        version = live.metadata.resource_version


async def void(cluster: Cluster, allocation: Allocation, why: str, refused: bool = False) -> Outcome:
    voided = e.BindVoided(allocation.pod, allocation.attempt, why, refused, allocation.node)
    # A write to the status may change annotations too, and policies on pods seldom cover it.
    for subresource in ("", "/status"):
        mark = partial(_mark, cluster, allocation, voided, subresource)
        answer = await ask(f"mark pod {allocation.key} void", mark)
        if not isinstance(answer, ApiError | str):
            return answer
    return Stuck(why, refused, printable(str(answer), 500))


async def _mark(
    cluster: Cluster, allocation: Allocation, voided: e.BindVoided, subresource: str
) -> Outcome | str:
    pod, failure, version = reference(allocation), None, ""
    while True:
        live = await cluster.read_pod(pod)
        if outcome := _settled(live, allocation):
            # A write whose reply was lost must not lose the reason too.
            return voided if isinstance(outcome, e.BindVoided) else outcome
        assert live
        if failure and live.metadata.resource_version == version:
            raise failure  # No conflict after all: a webhook may choose any status.
        version = live.metadata.resource_version
        try:
            marked = await cluster.mark_void(pod, version, allocation.attempt + 1, subresource)
            return voided if marked.voided > allocation.attempt else "a webhook removes the annotation"
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            failure = error


async def _label(cluster: Cluster, allocation: Allocation, version: str, labels: dict[str, str]) -> str:
    """Returns the new version. Under the old one, this cannot land after the Binding, however late it is.

    There it would fail the pod: for MIG the plugin patches it under the version that it read, and only once.
    """
    try:
        return (await cluster.label(reference(allocation), version, labels)).metadata.resource_version
    except ApiError as error:
        if error.status in (404, 409) or (is_passing(error) and error.status != 500):
            raise
        # Only monitoring depends on these labels, so the pod is bound without them.
        logger.warning("cannot label pod %s: %s", allocation.key, error)
        return version


async def _read(cluster: Cluster, allocation: Allocation) -> LiveObject | None:
    return await persist(f"read pod {allocation.key}", lambda: cluster.read_pod(reference(allocation)))


def _settled(live: LiveObject | None, allocation: Allocation) -> Outcome | None:
    if live is None or live.spec.node_name not in ("", allocation.node):
        return Moot()
    if live.spec.node_name:
        return e.PodBound(allocation.pod, allocation.node, allocation.attempt)
    if live.voided > allocation.attempt:
        return e.BindVoided(allocation.pod, allocation.attempt, "it was marked void", node=allocation.node)
    return None
