"""Keeps `status.nominatedNodeName` of Berth's own pods at the node where they wait for their victims to leave."""

from collections.abc import Iterable
from functools import partial

from berth_binder.api.cluster import PodRef
from berth_binder.context import BindContext
from berth_model.api import events as e
from berth_model.api.objects import Pod
from berth_model.state import State, pod_of

MAX_WRITES_AT_ONCE = 8


def nomination(state: State, pod: Pod) -> str | None:
    """Empty for none. None if it is to be left as it is."""
    if not pod.wants_node:
        return None
    if hold := state.queues.holds.of_pod.get(pod.uid):
        # Autoscalers add no node for a nominated pod, and a pod with a reservation could use one.
        return "" if hold.terms.is_reservation else hold.seat_of[pod.uid].node
    # A write would only get in the way of its Binding.
    return None if pod.uid in state.ledger.allocations else ""


class NominationWriter:
    """It compares with the pod's fact, so a new leader corrects what the last one left."""

    def __init__(self, context: BindContext) -> None:
        self._cluster, self._state, self._versions = context.cluster, context.state, context.versions
        self._writer = context.writer(MAX_WRITES_AT_ONCE)
        self._review(self._state.pods)

    def follow(self, events: Iterable[e.Event]) -> None:
        self._review(filter(None, map(pod_of, events)))

    def _review(self, uids: Iterable[str]) -> None:
        state = self._state
        for uid in uids:
            pod = state.pods.get(uid)
            if not (pod and (pod.status.nominated or uid in state.queues.holds.of_pod)):
                continue
            if nomination(state, pod) not in (None, pod.status.nominated):
                what, reference = (
                    f"set the nominated node of pod {pod.key}",
                    PodRef(pod.namespace, pod.name, uid),
                )
                self._writer.submit(what, partial(self._write, reference), pod=uid, key=uid)

    async def _write(self, reference: PodRef) -> None:
        """Under the version just read, so that it never lands after the Binding."""
        live, pod = await self._cluster.read_pod(reference), self._state.pods.get(reference.uid)
        if live and pod and not live.spec.node_name and (node := nomination(self._state, pod)) is not None:
            self._versions.note(await self._cluster.nominate(reference, live.metadata.resource_version, node))
