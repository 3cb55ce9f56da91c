"""Finds the objects in users' files, also those in lists."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from berth_model.errors import BadInput
from berth_model.text import quoted
from berth_runtime.config.yaml_files import MAX_BYTES, parse_documents, read_documents

Json = dict[str, Any]

_SUFFIXES = (".yaml", ".yml", ".json")
WITH_PODS = ("Pod", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "CronJob")
_KINDS = (*WITH_PODS, "Node", "Queue", "PodGroup", "PriorityClass", "ResourceQuota", "PodDisruptionBudget")
_KIND_BY_LETTERS = {kind.lower(): kind for kind in _KINDS}


class Object(NamedTuple):
    source: str
    manifest: Json
    runtime: Json | None = None  # The manifest that a TrainJob refers to.

    @property
    def name(self) -> str:
        metadata = self.manifest.get("metadata")
        name = metadata.get("name") or metadata.get("generateName") if isinstance(metadata, dict) else None
        return str(name or "")

    @property
    def namespace(self) -> str:
        metadata = self.manifest.get("metadata")
        return str((isinstance(metadata, dict) and metadata.get("namespace")) or "default")

    @property
    def api_group(self) -> str:
        return str(self.manifest.get("apiVersion", "")).rpartition("/")[0]

    @property
    def label(self) -> str:
        return f"{self.manifest['kind']}/{self.name or '?'}"


def read_objects(paths: Iterable[Path]) -> Iterator[Object]:
    """As kubectl does it: `-` is standard input, and a folder stands for the manifests in it."""
    for path in paths:
        if str(path) == "-":
            sources = {"stdin": parse_documents(sys.stdin.buffer.read(MAX_BYTES + 1), "stdin")}
        else:
            sources = {str(file): read_documents(file) for file in _files(path)}
        if not any(sources.values()):
            raise BadInput(f"{path}: no manifests found")
        for source, documents in sources.items():
            yield from objects_in(documents, source)


def objects_in(documents: Iterable[Any], source: str) -> Iterator[Object]:
    for number, document in enumerate(documents, start=1):
        yield from _objects(_without_nulls(document), source, f"document {number}")


def letters_of(kind: str) -> str:
    """Without the slips of typing and pasting."""
    return normalize("NFKC", kind).lower().strip(" .,;")


def _files(path: Path) -> list[Path]:
    try:
        return (
            sorted(each for each in path.iterdir() if each.suffix in _SUFFIXES) if path.is_dir() else [path]
        )
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


def _objects(document: Any, source: str, where: str) -> Iterator[Object]:
    kind = document.get("kind") if isinstance(document, dict) else None
    if isinstance(kind, str) and not (kind.endswith("List") and "items" in document):
        # Any other kind may be an operator's, so a slip in one of these would pass unseen.
        meant = _KIND_BY_LETTERS.get(letters_of(kind), kind)
        if kind != meant:
            raise BadInput(f"{source}: {where}: the kind {quoted(kind)} is unknown; write {meant}")
        yield Object(source, document)
        return
    items = document["items"] if isinstance(kind, str) else document
    if not isinstance(items, list):
        raise BadInput(f"{source}: {where} is not a Kubernetes object, or has no kind")
    for number, item in enumerate(items, start=1):
        # The API server leaves the kind out of the items of a PodList.
        implied = {"kind": kind.removesuffix("List")} if kind and kind != "List" else {}
        yield from _objects(
            implied | item if isinstance(item, dict) else item, source, f"{where}, item {number}"
        )


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value
