"""Finds the present schedulers in a cluster by their flags, whatever their names, and reads what they mount."""

from pathlib import Path
from typing import Any

from berth_cli.importing.sources import Kind, Part, parts_of
from berth_kube.client import Api, ApiError, connect
from berth_kube.watch import list_all
from berth_model.errors import BadInput


async def read_cluster(kubeconfig: Path) -> list[Part]:
    async with connect(kubeconfig) as api:
        try:
            parts = [
                part
                for it in await list_all(api, "/apis/apps/v1/deployments", dict[str, Any])
                for part in await _of_deployment(api, it)
            ]
        except ApiError as error:
            raise BadInput(f"cannot list Deployments and read ConfigMaps: {error}") from None
    if not parts:
        raise BadInput("no Deployment in the cluster runs Volcano's or HAMi's scheduler")
    return parts


async def _of_deployment(api: Api, deployment: dict[str, Any]) -> list[Part]:
    namespace = deployment["metadata"]["namespace"]
    source, config_maps = f"namespace {namespace}", f"/api/v1/namespaces/{namespace}/configmaps"
    if not (parts := list(parts_of(deployment | {"kind": "Deployment"}, source))):
        return []
    volumes = deployment["spec"]["template"]["spec"].get("volumes", ())
    found = []
    # A volume may be optional, and its ConfigMap missing.
    for name in dict.fromkeys(it["configMap"]["name"] for it in volumes if "configMap" in it):
        found += await list_all(api, config_maps, dict[str, Any], fieldSelector=f"metadata.name={name}")
    if parts[0].kind is Kind.HAMI_FLAGS:
        selector = "app.kubernetes.io/component=hami-device-plugin"
        found += await list_all(api, config_maps, dict[str, Any], labelSelector=selector)
    return [*parts, *(part for it in found for part in parts_of(it | {"kind": "ConfigMap"}, source))]
