"""What is kept of each object of a list or watch, until it is compared with the log."""

from contextlib import suppress
from typing import Any

import msgspec

from berth_kube.lenient_json import lenient_decoder
from berth_kube.watch import Decode, Undecodable
from berth_model.api.config import Config
from berth_model.api.objects import Node, Pod
from berth_model.framework.registry import Registry
from berth_watcher.readers.alike import PodReader
from berth_watcher.readers.manifests import NodeManifest, PodManifest
from berth_watcher.readers.pod_fields import decode_pod
from berth_watcher.sources import NODES, PODS, Source

_decode_node = msgspec.json.Decoder(NodeManifest).decode


class Decoders:
    """A fact is far smaller than its manifest, so nodes and bound pods are read at once.

    If that raises, the manifest is kept. It is read again when it is noted, which deals with the error.
    """

    def __init__(self, config: Config, registry: Registry) -> None:
        self.config, self._registry = config, registry
        self.pods = PodReader(config, registry)

    def of(self, source: Source[Any, Any]) -> Decode[Any]:
        if source is PODS:
            return self._pod
        if source is NODES:
            return self._node
        if source.is_lenient:
            return lenient_decoder(source.manifest)
        return msgspec.json.Decoder(source.manifest).decode

    def _pod(self, raw: msgspec.Raw) -> Pod | PodManifest:
        """A waiting pod's manifest is needed to look up its controller."""
        manifest = decode_pod(raw)
        with suppress(Exception):
            if manifest.spec.node_name:
                return self.pods.read(manifest)
        return manifest

    def _node(self, raw: msgspec.Raw) -> Node | NodeManifest:
        manifest = _decode_node(raw)
        with suppress(Exception):
            return NODES.read(manifest, self.config, self._registry)
        return manifest


def key_of_item(source: Source[Any, Any], item: Any) -> str:
    return source.key(item if isinstance(item, Undecodable | Pod | Node) else item.metadata)
