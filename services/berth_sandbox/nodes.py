"""`python -m berth_sandbox.nodes KUBECONFIG`: kubelet and device plugin for every simulated node."""

import asyncio
import logging
import signal
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import uvloop

from berth_kube.client import Api, connect
from berth_kube.watch import Change, Listing, Undecodable, follow
from berth_model.errors import BerthError
from berth_runtime.telemetry.loop_errors import report_loop_error
from berth_sandbox.node.device_infos import DeviceInfos
from berth_sandbox.node.kubelet import Kubelet
from berth_sandbox.objects import NODES, PODS, SIMULATED, KubeMetadata, KubeNode, KubePod
from berth_sandbox.plugins.device_plugins import plugins_by_resource
from berth_sandbox.plugins.vendor_plugins import vendor_plugins
from berth_sandbox.retrying_api import RetryingApi

logger = logging.getLogger(__name__)


async def run_nodes(api: Api, selector: str = f"{SIMULATED}=true") -> None:
    """Serve the nodes that match a label selector, until cancelled."""
    dispatcher = _Dispatcher(api)
    try:
        async with asyncio.TaskGroup() as watches:
            watches.create_task(dispatcher.follow_nodes(selector))
            watches.create_task(dispatcher.follow_pods())
            watches.create_task(dispatcher.device_infos.publish())
    finally:
        await dispatcher.stop()


class _Dispatcher:
    """Hands what two cluster-wide watches deliver to one kubelet per node."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._retrying_api = RetryingApi(api)
        self._plugins = plugins_by_resource(self._retrying_api) + vendor_plugins(self._retrying_api)
        self.device_infos = DeviceInfos(self._retrying_api)
        self._kubelets: dict[str, Kubelet] = {}
        # Kept for all nodes, since a pod can arrive on its watch before its node does on the other.
        self._pods_by_node: defaultdict[str, dict[str, KubePod]] = defaultdict(dict)
        self._inherited: set[str] | None = None

    async def follow_nodes(self, selector: str) -> None:
        async for update in follow(self._api, NODES, KubeNode, labelSelector=selector):
            if isinstance(update, Listing):
                listed = {_identity(item).name for item in update.items}
                for name in self._kubelets.keys() - listed:
                    self._remove_node(name)
                changes = [Change(item, deleted=False) for item in update.items]
            else:
                changes = update.items
            for change in changes:
                if change.deleted:
                    self._remove_node(_identity(change.item).name)
                elif isinstance(change.item, Undecodable):
                    logger.warning("cannot read node %s: %s", change.item.name, change.item.error)
                else:
                    self._update_node(change.item)

    async def follow_pods(self) -> None:
        async for update in follow(self._api, PODS, KubePod, fieldSelector="spec.nodeName!="):
            if isinstance(update, Listing):
                listed = {_identity(item).uid for item in update.items}
                if self._inherited is None:
                    self._inherited = listed
                known = (pod for pods in self._pods_by_node.values() for pod in pods.values())
                changes = [Change(pod, deleted=True) for pod in known if pod.metadata.uid not in listed]
                changes += [Change(item, deleted=False) for item in update.items]
            else:
                changes = update.items
            self._apply_pod_changes(changes)

    async def stop(self) -> None:
        for kubelet in self._kubelets.values():
            kubelet.stop()
        tasks = [task for kubelet in self._kubelets.values() for task in kubelet.tasks]
        await asyncio.gather(*tasks, return_exceptions=True)

    def _remove_node(self, name: str) -> None:
        self.device_infos.note(name, None)
        if kubelet := self._kubelets.pop(name, None):
            kubelet.stop()

    def _update_node(self, node: KubeNode) -> None:
        name = node.metadata.name
        self.device_infos.note(name, node)
        if kubelet := self._kubelets.get(name):
            kubelet.update_node(node)
        else:
            self._kubelets[name] = Kubelet(self._retrying_api, self._plugins, node)
            self._deliver(list(self._pods_by_node[name].values()))

    def _apply_pod_changes(self, changes: list[Change[KubePod]]) -> None:
        latest: dict[str, KubePod] = {}
        deleted: list[KubePod] = []
        for change in changes:
            pod = change.item
            if isinstance(pod, Undecodable):
                logger.warning("cannot read pod %s/%s: %s", pod.namespace, pod.name, pod.error)
            elif change.deleted:
                deleted.append(pod)
            else:
                latest[pod.metadata.uid] = self._pods_by_node[pod.spec.node_name][pod.metadata.uid] = pod
        # A real kubelet hears of a pod before it hears of its deletion, however soon that follows.
        self._deliver(list(latest.values()))
        for pod in deleted:
            self._pods_by_node[pod.spec.node_name].pop(pod.metadata.uid, None)
            if kubelet := self._kubelets.get(pod.spec.node_name):
                kubelet.remove_pod(pod.metadata.uid)

    def _deliver(self, pods: list[KubePod]) -> None:
        # A real kubelet admits pods that arrive together by creation time, whatever order they were bound in.
        for pod in sorted(pods, key=lambda pod: pod.metadata.creation_timestamp):
            if kubelet := self._kubelets.get(pod.spec.node_name):
                kubelet.update_pod(pod, inherited=pod.metadata.uid in (self._inherited or ()))


def _identity(item: KubePod | KubeNode | Undecodable) -> KubeMetadata | Undecodable:
    return item if isinstance(item, Undecodable) else item.metadata


async def _serve(kubeconfig: Path) -> None:
    asyncio.get_running_loop().set_exception_handler(report_loop_error)
    async with connect(kubeconfig) as api:
        serving = asyncio.create_task(run_nodes(api))
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(stop_signal, serving.cancel)
        with suppress(asyncio.CancelledError):
            await serving


def main(arguments: list[str]) -> int:
    if len(arguments) != 1 or arguments[0].startswith("-"):
        print("usage: python -m berth_sandbox.nodes KUBECONFIG", file=sys.stderr)
        return 2
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        uvloop.run(_serve(Path(arguments[0])))
    except BerthError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
