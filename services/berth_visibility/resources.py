"""The API's resources and limits, which the server, its workers and `kubectl berth` share."""

from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from berth_query.scope import Scope

GROUP, VERSION = "visibility.berth.dev", "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
PATH = f"/apis/{API_VERSION}"
# Stands for a slash in a name, where Kubernetes would see a subresource.
SLASH = ":"

MAX_BODY_BYTES = 3 * 2**20  # As for any object in Kubernetes.
MAX_OBJECTS = 1000
MAX_NAMESPACES = 50
MAX_PODS = 20_000  # A few lines can ask for more than a worker has memory for.
MAX_EVENTS = 10_000


class Resource(NamedTuple):
    plural: str
    kind: str
    # None can be listed, watched or deleted, so the garbage collector and backup tools pass them by.
    verb: Literal["get", "create"]


EXPLANATIONS = Resource("explanations", "Explanation", "get")
HISTORIES = Resource("histories", "History", "get")
QUEUE_TREES = Resource("queuetrees", "QueueTree", "get")
CHECKS = Resource("checks", "Check", "create")
RESOURCES = (CHECKS, EXPLANATIONS, HISTORIES, QUEUE_TREES)


class HistoryOptions(Struct):
    kind: Literal["pod", "group", "node", "device", "claim"] | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_EVENTS)] = 1000


class CheckedObject(Struct):
    manifest: dict[str, Any]
    source: Annotated[str, Meta(max_length=4096)] = "request"  # The file that findings name.

    def namespace(self, default: str) -> str:
        """The one whose pods the caller must be able to list."""
        metadata = self.manifest.get("metadata")
        field = "name" if self.manifest.get("kind") == "Namespace" else "namespace"
        return str((isinstance(metadata, dict) and metadata.get(field)) or default)


class CheckSpec(Struct):
    objects: Annotated[list[CheckedObject], Meta(max_length=MAX_OBJECTS)]


class Check(Struct):
    spec: CheckSpec


class Question(Struct):
    """What a worker reads. It writes the `status` of the answer."""

    resource: str
    namespace: str
    name: str = ""
    history: HistoryOptions | None = None
    objects: list[CheckedObject] = []
    scope: Scope = Scope("", frozenset())


class Refused(Exception):
    """It becomes a Status with this code."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code
