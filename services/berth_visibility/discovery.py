"""What the API server asks in order to list this API. All of it is constant, so it outlasts the log's outages."""

from berth_visibility.resources import API_VERSION, GROUP, PATH, RESOURCES, VERSION

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"

_VERSION = {"groupVersion": API_VERSION, "version": VERSION}
_GROUP = {"name": GROUP, "versions": [_VERSION], "preferredVersion": _VERSION}
_RESOURCES = [
    {
        "name": it.plural,
        "singularName": it.kind.lower(),
        "namespaced": True,
        "kind": it.kind,
        "verbs": [it.verb],
    }
    for it in RESOURCES
]
_AGGREGATED_RESOURCES = [
    {
        "resource": it.plural,
        "singularResource": it.kind.lower(),
        "scope": "Namespaced",
        "responseKind": {"group": GROUP, "version": VERSION, "kind": it.kind},
        "verbs": [it.verb],
    }
    for it in RESOURCES
]
_GROUP_DISCOVERY_LIST = {
    "apiVersion": "apidiscovery.k8s.io/v2",
    "kind": "APIGroupDiscoveryList",
    "metadata": {},
    "items": [
        {
            "metadata": {"name": GROUP},
            "versions": [{"version": VERSION, "resources": _AGGREGATED_RESOURCES, "freshness": "Current"}],
        }
    ],
}

DOCUMENTS: dict[str, object] = {
    "/apis": {"apiVersion": "v1", "kind": "APIGroupList", "groups": [_GROUP]},
    f"/apis/{GROUP}": {"apiVersion": "v1", "kind": "APIGroup", **_GROUP},
    PATH: {
        "apiVersion": "v1",
        "kind": "APIResourceList",
        "groupVersion": API_VERSION,
        "resources": _RESOURCES,
    },
    # The API server would log an error for each of these, again and again.
    "/openapi/v2": {"swagger": "2.0", "info": {"title": GROUP, "version": VERSION}, "paths": {}},
    "/openapi/v3": {"paths": {}},
}


def document(path: str, accept: str) -> tuple[object, str]:
    """With its content type."""
    offered = (set(it.replace(" ", "").split(";")) for it in accept.split(","))
    if path == "/apis" and any(it >= set(_AGGREGATED.split(";")) for it in offered):
        return _GROUP_DISCOVERY_LIST, _AGGREGATED
    return DOCUMENTS[path], "application/json"
