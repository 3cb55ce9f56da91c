"""The kinds of object that are watched, and how a difference from the log becomes an event."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from berth_model import events as e
from berth_model.config import Config
from berth_model.family import Families
from berth_model.objects import Node, Pod
from berth_model.rules import facts as f
from berth_model.state import State
from berth_watcher import numa, scaling, storage
from berth_watcher.manifests import NodeManifest, PodManifest, key_of
from berth_watcher.nodes import read_node
from berth_watcher.pods import read_pod

M = TypeVar("M")
F = TypeVar("F")


@dataclass(frozen=True, eq=False)
class Source(Generic[M, F]):
    path: str
    manifest: type[M]
    key: Callable[[Any], str]  # From anything with a uid, a namespace and a name.
    read: Callable[[M, Config, Families], F]
    known: Callable[[State], Iterable[str]]
    # The event that brings the log up to date with a fact, or with None for a deleted object.
    news: Callable[[State, str, F | None], e.Event | None]


def _node_news(state: State, name: str, node: Node | None) -> e.Event | None:
    account = state.ledger.nodes.get(name)
    if node is None:
        return e.NodeRemoved(name) if account else None
    return None if account and account.node == node else e.NodeObserved(node)


def _pod_news(state: State, uid: str, pod: Pod | None) -> e.Event | None:
    known = state.pods.get(uid)
    if pod is None:
        return e.PodRemoved(uid) if known else None
    if known is None or replace(pod, version=known.version, status=known.status) != known:
        return e.PodObserved(pod)
    return None if pod.status == known.status else e.PodProgressed(uid, pod.status)


NODES = Source(
    "/api/v1/nodes", NodeManifest, lambda it: it.name, read_node, lambda s: s.ledger.nodes, _node_news
)
PODS = Source("/api/v1/pods", PodManifest, lambda it: it.uid, read_pod, lambda s: s.pods, _pod_news)


def _facts(path: str, kind: type[f.Fact], manifest: type[M], read: Callable[[M], F | None]) -> Source[M, Any]:
    """For objects that the rules read. `read` gives None for one that does not matter."""
    name = kind.kind()

    def news(state: State, key: str, fact: f.AnyFact | None) -> e.Event | None:
        if fact == state.rules.tables[name].get(key):
            return None
        return e.FactObserved(fact) if fact else e.FactRemoved(name, key)

    return Source(path, manifest, key_of, lambda it, *_: read(it), lambda s: s.rules.tables[name], news)


_STORAGE = "/apis/storage.k8s.io/v1"
_BALANCING = "/apis/autoscaling.volcano.sh/v1alpha1"
RULE_SOURCES = {
    kind.kind(): _facts(path, kind, manifest, read)
    for path, kind, manifest, read in list[tuple[str, type[f.Fact], Any, Any]](
        (
            ("/api/v1/namespaces", f.Namespace, scaling.NamespaceManifest, scaling.read_namespace),
            (f"{_STORAGE}/storageclasses", f.StorageClass, storage.ClassManifest, storage.read_class),
            (f"{_STORAGE}/csidrivers", f.StorageDriver, storage.DriverManifest, storage.read_driver),
            (f"{_STORAGE}/csinodes", f.AttachLimits, storage.CsiNodeManifest, storage.read_limits),
            (
                f"{_STORAGE}/csistoragecapacities",
                f.StorageCapacity,
                storage.CapacityManifest,
                storage.read_capacity,
            ),
            (
                f"{_STORAGE}/volumeattachments",
                f.Attachment,
                storage.AttachmentManifest,
                storage.read_attachment,
            ),
            ("/api/v1/persistentvolumes", f.Volume, storage.VolumeManifest, storage.read_volume),
            ("/api/v1/persistentvolumeclaims", f.Claim, storage.ClaimManifest, storage.read_claim),
            (
                "/apis/nodeinfo.volcano.sh/v1alpha1/numatopologies",
                f.CpuReport,
                numa.CpuManifest,
                numa.read_cpu_report,
            ),
            (
                "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies",
                f.ZoneReport,
                numa.ZonesManifest,
                numa.read_zone_report,
            ),
            (
                f"{_BALANCING}/balancerpolicytemplates",
                f.BalancerTemplate,
                scaling.TemplateManifest,
                scaling.read_template,
            ),
            (f"{_BALANCING}/balancers", f.Balancer, scaling.BalancerManifest, scaling.read_balancer),
        )
    )
}

# In the order in which a batch records them.
SOURCES: tuple[Source[Any, Any], ...] = (*RULE_SOURCES.values(), NODES, PODS)
