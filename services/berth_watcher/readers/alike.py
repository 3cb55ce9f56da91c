"""Pods from one template differ in little but their names and status, so all else is read once."""

from functools import lru_cache

from msgspec.structs import replace

from berth_model.api.config import Config
from berth_model.api.objects import Pod
from berth_model.api.value import fingerprint
from berth_model.devices.index import index_of
from berth_model.framework.registry import Registry
from berth_watcher.readers.dra_claims import read_claim_refs
from berth_watcher.readers.manifests import Metadata, PodManifest
from berth_watcher.readers.pods import read_pod, read_status

_MAX_MODELS = 4096
# Network plugins write each pod's addresses here.
_NETWORK_PREFIXES = ("cni.projectcalico.org/", "k8s.v1.cni.cncf.io/")


class PodReader:
    """`read` gives what `read_pod` gives."""

    def __init__(self, config: Config, registry: Registry) -> None:
        self._config, self._registry = config, registry
        self._models: dict[bytes, Pod] = {}
        self._is_personal = lru_cache(maxsize=_MAX_MODELS)(self._is_personal_key)

    def read(self, manifest: PodManifest) -> Pod:
        model, metadata = self._model_of(manifest), manifest.metadata
        # Ranks and ephemeral claims follow from a pod's name.
        if model.is_ranked or any(volume.ephemeral is not None for volume in manifest.spec.volumes):
            return read_pod(manifest, self._config, self._registry)
        warnings = list(model.warnings)
        requests = (model.shape.devices, *model.other_devices) if model.shape.devices else ()
        return replace(
            model,
            uid=metadata.uid,
            name=metadata.name,
            version=metadata.resource_version,
            labels=model.labels if model.labels == metadata.labels else metadata.labels,
            created_ms=metadata.created_ms,
            status=read_status(manifest, self._config, self._registry, requests, warnings),
            warnings=tuple(warnings),
            resource_claims=read_claim_refs(manifest),
            extended_claim=manifest.status.extended_claim,
        )

    def _model_of(self, manifest: PodManifest) -> Pod:
        metadata, spec, status = manifest.metadata, manifest.spec, manifest.status
        if status.resource_claim_statuses or status.extended_resource_claim_status:
            status = replace(status, resource_claim_statuses=(), extended_resource_claim_status=None)
        anonymous = PodManifest(
            Metadata(
                namespace=metadata.namespace,
                labels=self._impersonal(metadata.labels),
                annotations=self._impersonal(metadata.annotations),
                owner_references=metadata.owner_references,
            ),
            replace(spec, node_name="any") if spec.node_name else spec,
            status,
        )
        key = fingerprint(anonymous)
        if key not in self._models:
            if len(self._models) >= _MAX_MODELS:
                self._models.clear()
            self._models[key] = read_pod(anonymous, self._config, self._registry)
        return self._models[key]

    def _impersonal(self, entries: dict[str, str]) -> dict[str, str]:
        return {key: "" if self._is_personal(key) else value for key, value in entries.items()}

    def _is_personal_key(self, key: str) -> bool:
        index = index_of(self._registry.families, self._config)
        return key.startswith(_NETWORK_PREFIXES) or index.is_handover_key(key, self._config)
