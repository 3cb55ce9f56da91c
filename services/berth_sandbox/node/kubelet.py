"""One simulated kubelet: it admits, starts, finishes and deletes the pods bound to its node.

Each pod has a task that walks through its life. All state that matters is on the pod, so after a restart
the walk resumes wherever the pod's phase says it is.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress

from berth_kube.client import Patch
from berth_sandbox import rules
from berth_sandbox.dra.objects import KubeClaim
from berth_sandbox.node import claims, pod_status
from berth_sandbox.node.reused_cards import ReusedCards
from berth_sandbox.objects import KubeMetadata, KubeNode, KubePod
from berth_sandbox.plugins.device_plugins import Plugin
from berth_sandbox.plugins.flavours import flavour_of
from berth_sandbox.plugins.hami import AllocateFailed
from berth_sandbox.plugins.huawei import HuaweiPlugin
from berth_sandbox.plugins.vendors import hardware_of
from berth_sandbox.retrying_api import RetryingApi

logger = logging.getLogger(__name__)

START_SECONDS = "sandbox.berth.dev/start-seconds"
RUN_SECONDS = "sandbox.berth.dev/run-seconds"
EXIT_CODE = "sandbox.berth.dev/exit-code"
STOP_SECONDS = "sandbox.berth.dev/stop-seconds"
PLUGIN_DELAY_SECONDS = "sandbox.berth.dev/plugin-delay-seconds"
PLUGIN_STALLED = "sandbox.berth.dev/plugin-stalled"
PLUGIN_STOPPED = "sandbox.berth.dev/plugin-stopped"
PREFERRED_ALLOCATION = "sandbox.berth.dev/preferred-allocation"

NODE_STATUS_SECONDS = 10
PREPARE_RETRY_SECONDS = 1
FOR_EVER = 1e9
EXIT_CODE_OF_SIGTERM = 143


class Rejected(Exception):
    """The arguments are the reason and the message for the pod's status."""


class _Abandoned(Exception):
    """The pod was deleted or ended by someone else before it started."""


class _NodePod:
    """A pod on this node, as last seen."""

    def __init__(self, pod: KubePod, *, inherited: bool) -> None:
        self.pod = pod
        self.inherited = inherited
        self.requests = rules.pod_requests(pod)
        self.holds_room = pod.status.phase == "Running"
        self.claims: list[KubeClaim] = []
        self.gone = False
        self.changed = asyncio.Event()

    def ending(self) -> bool:
        return self.gone or self.pod.finished or self.pod.metadata.deletion_timestamp is not None

    async def pause(self, seconds: float) -> None:
        deadline = time.time() + seconds
        await self.wait(lambda: deadline, self.ending)

    async def wait(self, deadline: Callable[[], float], unless: Callable[[], bool]) -> None:
        """The deadline is asked again after each change, so an edited annotation takes effect at once."""
        while not unless() and (remaining := deadline() - time.time()) > 0:
            self.changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(remaining):
                    await self.changed.wait()


class Kubelet:
    def __init__(self, api: RetryingApi, plugins: Sequence[tuple[str, Plugin]], node: KubeNode) -> None:
        self.node = node
        self._api = api
        self._plugins = plugins
        self._node_pods: dict[str, _NodePod] = {}
        self.tasks: set[asyncio.Task[None]] = set()
        self._awaiting_plugin: list[_NodePod] = []  # Also those that have been deleted meanwhile.
        self._admission = asyncio.Lock()  # First come, first served.

    def update_node(self, node: KubeNode) -> None:
        if _is_on(node, PLUGIN_STOPPED) != _is_on(self.node, PLUGIN_STOPPED):
            self._spawn(self._publish_allocatable())
        self.node = node
        for node_pod in self._awaiting_plugin:
            node_pod.changed.set()

    def update_pod(self, pod: KubePod, *, inherited: bool = False) -> None:
        """`inherited` marks a pod that was bound before this kubelet began, and may be half admitted."""
        if node_pod := self._node_pods.get(pod.metadata.uid):
            node_pod.pod = pod
            node_pod.changed.set()
            return
        node_pod = self._node_pods[pod.metadata.uid] = _NodePod(pod, inherited=inherited)
        self._spawn(self._run_pod_worker(node_pod))

    def remove_pod(self, uid: str) -> None:
        if node_pod := self._node_pods.pop(uid, None):
            node_pod.gone = True
            node_pod.changed.set()

    def stop(self) -> None:
        for task in self.tasks:
            task.cancel()

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def _publish_allocatable(self) -> None:
        """Until then a node whose plugin has stopped looks healthy."""
        await asyncio.sleep(NODE_STATUS_SECONDS)
        node = self.node
        if flavour := flavour_of(node):
            cards = [] if _is_on(node, PLUGIN_STOPPED) else flavour.cards_of(node)
            await self._api.patch(f"{node.path}/status", flavour.allocatable(cards))
        elif hardware := hardware_of(node):
            offered = dict.fromkeys(hardware.resources(), "0") if _is_on(node, PLUGIN_STOPPED) else None
            await self._api.patch(
                f"{node.path}/status", {"status": {"allocatable": offered or node.status.capacity}}
            )

    async def _run_pod_worker(self, node_pod: _NodePod) -> None:
        try:
            last_status = await self._live(node_pod)
            # Whoever sees this status may bind the next pod into the room at once.
            node_pod.holds_room = False
            if not node_pod.gone and not node_pod.pod.finished:
                await self._write(node_pod, last_status)
            await node_pod.wait(
                lambda: time.time() + FOR_EVER,
                lambda: node_pod.gone or node_pod.pod.metadata.deletion_timestamp is not None,
            )
            if not node_pod.gone:
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": node_pod.pod.metadata.uid}}
                await self._api.delete(node_pod.pod.path, options)
        except Exception:
            logger.exception("gave up on pod %s", node_pod.pod.key)

    async def _live(self, node_pod: _NodePod) -> object:
        """Returns the status that the pod ends with."""
        if node_pod.holds_room:
            start_time = node_pod.pod.status.start_time
            started_at = start_time.timestamp() if start_time else time.time()
            with suppress(claims.NotPrepared):  # In place of a real kubelet's checkpoint file.
                node_pod.claims = await claims.read_claims(self._api, node_pod.pod)
        else:
            try:
                started_at = await self._start(node_pod)
            except Rejected as rejection:
                return pod_status.rejected(node_pod.pod, *rejection.args)
            except _Abandoned:
                return pod_status.never_started(node_pod.pod)

        def run_seconds() -> float:
            return number(node_pod.pod.metadata, RUN_SECONDS, FOR_EVER)

        def limit_seconds() -> float:
            return node_pod.pod.spec.active_deadline_seconds or FOR_EVER

        await node_pod.wait(lambda: started_at + min(run_seconds(), limit_seconds()), node_pod.ending)
        exit_code = int(number(node_pod.pod.metadata, EXIT_CODE, 0)) % 256
        if node_pod.ending() or limit_seconds() < run_seconds():
            exit_code, signalled_at = EXIT_CODE_OF_SIGTERM, time.time()
            await node_pod.wait(lambda: signalled_at + _stop_seconds(node_pod.pod), lambda: node_pod.gone)
        return pod_status.finished(node_pod.pod, exit_code, started_at, time.time())

    async def _start(self, node_pod: _NodePod) -> float:
        if node_pod.pod.finished:
            raise _Abandoned
        # Like the real one, it finishes admitting a pod that has been deleted, plugin calls included.
        async with self._admission:
            # The pod may have been bound for a change to the node that our watch has yet to deliver.
            if self._objection(node_pod, self.node) and (
                objection := self._objection(node_pod, await self._read_node())
            ):
                raise objection
            received = await self._allocate_devices(node_pod)
            node_pod.holds_room = True
        if node_pod.pod.spec.resource_claims or node_pod.pod.status.extended_resource_claim_status:
            await self._prepare_claims(node_pod)
        admitted_at = time.time()
        if number(node_pod.pod.metadata, START_SECONDS, 0) and not node_pod.ending():
            await self._write(node_pod, pod_status.admitted(node_pod.pod, admitted_at))
        await node_pod.wait(
            lambda: admitted_at + number(node_pod.pod.metadata, START_SECONDS, 0), node_pod.ending
        )
        if node_pod.ending():
            raise _Abandoned
        started_at = time.time()
        await self._write(node_pod, pod_status.running(node_pod.pod, received, node_pod.claims, started_at))
        return started_at

    async def _prepare_claims(self, node_pod: _NodePod) -> None:
        """It comes after admission, so it holds up no other pod."""
        told = ""
        while not node_pod.ending():
            try:
                wanted = await claims.read_claims(self._api, node_pod.pod)
                node = await self._await_plugin(node_pod)
                running = (each for each in self._node_pods.values() if each.holds_room)
                claims.prepare(node, wanted, (claim for each in running for claim in each.claims))
            except (claims.NotPrepared, AllocateFailed) as error:
                if str(error) != told and not node_pod.ending():
                    told, early = str(error), isinstance(error, claims.BoundTooEarly)
                    await self._write(
                        node_pod, pod_status.not_prepared(node_pod.pod, told, bound_too_early=early)
                    )
                await node_pod.pause(PREPARE_RETRY_SECONDS)
            else:
                node_pod.claims = wanted
                return

    def _objection(self, node_pod: _NodePod, node: KubeNode) -> Rejected | None:
        capacity = rules.amounts(node.status.allocatable)
        used: Counter[str] = Counter()
        for other in self._node_pods.values():
            if other.holds_room and not other.pod.finished:
                used.update(other.requests)
        extended_claim = node_pod.pod.status.extended_resource_claim_status
        by_claim = {each.resource_name for each in extended_claim.request_mappings} if extended_claim else ()
        for resource, wanted in node_pod.requests.items():
            if (rules.is_extended(resource) and resource not in capacity) or (
                resource in by_claim and not capacity[resource]
            ):
                continue
            if used[resource] + wanted > capacity[resource]:
                return Rejected(
                    f"OutOf{resource}",
                    f"Node didn't have enough resource: {resource}, requested: {wanted}, "
                    f"used: {used[resource]}, capacity: {capacity[resource]}",
                )
        if not rules.matches_node(node_pod.pod, node):
            return Rejected("NodeAffinity", "node(s) didn't match Pod's node affinity/selector")
        if not rules.tolerates(node_pod.pod, (t for t in node.spec.taints if t.effect == "NoExecute")):
            return Rejected("TaintToleration", "node(s) had taints that the pod didn't tolerate")
        return None

    async def _allocate_devices(self, node_pod: _NodePod) -> pod_status.Received:
        received: pod_status.Received = {}
        for resource, plugin in self._plugins:
            if not node_pod.requests[resource] or not plugin.runs_on(self.node):
                continue
            recovered = (
                await plugin.recover(await self._read_node(), node_pod.pod) if node_pod.inherited else []
            )
            reused = ReusedCards()
            for container in node_pod.pod.all_containers:
                if count := rules.container_requests(container)[resource]:
                    try:
                        grants = (
                            recovered.pop(0)
                            if recovered
                            else await plugin.allocate(await self._await_plugin(node_pod), count)
                        )
                    except AllocateFailed as error:
                        message = f"Allocate failed due to {error}, which is unexpected"
                        raise Rejected("UnexpectedAdmissionError", message) from None
                    if _is_on(self.node, PREFERRED_ALLOCATION):
                        grants = reused.follow(grants, ends_first=node_pod.pod.runs_to_completion(container))
                    received.setdefault(container.name, []).extend(grants)
                    if isinstance(plugin, HuaweiPlugin):
                        await plugin.record(self.node, node_pod.pod, grants)
        return received

    async def _await_plugin(self, node_pod: _NodePod) -> KubeNode:
        """Sit out a delayed or stalled plugin. Returns the node as the API server has it now."""
        self._awaiting_plugin.append(node_pod)
        try:
            return await self._sit_out_plugin(node_pod)
        finally:
            self._awaiting_plugin.remove(node_pod)

    async def _sit_out_plugin(self, node_pod: _NodePod) -> KubeNode:
        called_at = time.time()
        while True:
            node_pod.changed.clear()
            node = await self._read_node()
            if _is_on(node, PLUGIN_STOPPED):
                raise AllocateFailed("no healthy devices present")
            stalled = _is_on(node, PLUGIN_STALLED)
            delay = FOR_EVER if stalled else number(node.metadata, PLUGIN_DELAY_SECONDS, 0)
            if not delay or (remaining := called_at + delay - time.time()) <= 0:
                return node
            with suppress(TimeoutError):
                async with asyncio.timeout(remaining):
                    await node_pod.changed.wait()

    async def _read_node(self) -> KubeNode:
        if node := await self._api.read(self.node.path, KubeNode):
            return node
        raise _Abandoned

    async def _write(self, node_pod: _NodePod, status: object) -> None:
        await self._api.patch(f"{node_pod.pod.path}/status", status, Patch.STRATEGIC)


def _is_on(node: KubeNode, annotation: str) -> bool:
    return node.metadata.annotations.get(annotation) == "true"


def _stop_seconds(pod: KubePod) -> float:
    return min(number(pod.metadata, STOP_SECONDS, 0), pod.metadata.deletion_grace_period_seconds)


def number(metadata: KubeMetadata, annotation: str, default: float) -> float:
    text = metadata.annotations.get(annotation)
    if text is None:
        return default
    with suppress(ValueError):
        if (value := float(text)) >= 0:
            return min(value, FOR_EVER)
    logger.warning("%s: ignoring %s=%.40r, which is not a number from 0 up", metadata.name, annotation, text)
    return default
