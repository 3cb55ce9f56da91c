"""The kinds of object that are watched, and how a difference from the log becomes an event."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from berth_model import events as e
from berth_model.config import Config
from berth_model.family import Families
from berth_model.objects import Node, Pod
from berth_model.state import State
from berth_watcher.manifests import NodeManifest, PodManifest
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

# In the order in which a batch records them.
SOURCES: tuple[Source[Any, Any], ...] = (NODES, PODS)
