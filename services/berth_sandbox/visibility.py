"""The sandbox's visibility API: its server on loopback, and the objects that the chart would make for it."""

import asyncio
import base64
import contextlib
import sys
from pathlib import Path
from typing import Any

from berth_kube.client import Api, ApiError, Patch, connect
from berth_servers.certificates import ensure_certificate
from berth_servers.process import POLL_S, Command, ProcessFailed
from berth_servers.server import LOOPBACK, START_TIMEOUT_S, TcpServer
from berth_servers.supervisor import Supervisor, inherited_environment

_NAME, _NAMESPACE = "berth-visibility", "kube-system"
_RBAC = "rbac.authorization.k8s.io"


class _Server(TcpServer):
    def __init__(self, folder: Path, logs: Path, kubeconfig: Path, database_url: str) -> None:
        super().__init__("visibility", folder, logs)
        self.files = ensure_certificate(self.folder, f"{_NAME}.{_NAMESPACE}.svc")
        self._settings = {"BERTH_KUBECONFIG": str(kubeconfig), "BERTH_DATABASE_URL": database_url}

    def command(self) -> Command:
        flags = [
            f"--listen={LOOPBACK}:{self.access.port}",
            f"--tls-cert={self.files.certificate}",
            f"--tls-key={self.files.key}",
        ]
        arguments = [sys.executable, "-P", "-u", "-m", "berth_cli", "run", "visibility", *flags]
        return Command(arguments, inherited_environment() | self._settings)

    async def is_ready(self) -> bool:
        return "ready: " in self.output()


async def start_visibility(
    supervisor: Supervisor, kubeconfig: Path, database_url: str, group: str, version: str
) -> None:
    """Returns once the API server forwards to it."""
    supervisor.report_step("Starting the API for `kubectl berth`")
    state = supervisor.state
    server = _Server(state.servers / "visibility", state.logs, kubeconfig, database_url)
    await supervisor.add(server)
    rules = [{"apiGroups": [group], "resources": ["*"], "verbs": ["get", "create"]}]
    role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": _NAME}
    everybody = {"apiGroup": _RBAC, "kind": "Group", "name": "system:authenticated"}
    # An Endpoints object may not point to loopback.
    service = {"type": "ExternalName", "externalName": LOOPBACK}
    registration = {
        "group": group,
        "version": version,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "service": {"namespace": _NAMESPACE, "name": _NAME, "port": server.access.port},
        "caBundle": base64.b64encode(server.files.authority.read_bytes()).decode(),
    }
    async with connect(kubeconfig) as api:
        await _apply(api, f"/apis/{_RBAC}/v1/clusterroles/{_NAME}", "ClusterRole", rules=rules)
        binding = f"/apis/{_RBAC}/v1/clusterrolebindings/{_NAME}"
        await _apply(api, binding, "ClusterRoleBinding", roleRef=role, subjects=[everybody])
        await _apply(api, f"/api/v1/namespaces/{_NAMESPACE}/services/{_NAME}", "Service", spec=service)
        path = f"/apis/apiregistration.k8s.io/v1/apiservices/{version}.{group}"
        # After a crash the old one is in the API server's backoff, for up to a minute.
        with contextlib.suppress(ApiError):
            await api.delete(path)
        await _apply(api, path, "APIService", spec=registration)
        await _wait_until_served(api, f"/apis/{group}/{version}", server)


async def _apply(api: Api, path: str, kind: str, **fields: Any) -> None:
    parts = path.split("/")
    version = "v1" if parts[1] == "api" else "/".join(parts[2:4])
    manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": parts[-1]}, **fields}
    await api.patch(f"{path}?fieldManager=berth&force=true", manifest, Patch.APPLY)


async def _wait_until_served(api: Api, path: str, server: _Server) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(START_TIMEOUT_S):
            while True:
                with contextlib.suppress(ApiError):
                    await api.get(path)
                    return
                await asyncio.sleep(POLL_S)
    raise ProcessFailed(
        f"the API server did not reach {server.name} in {START_TIMEOUT_S} s (log: {server.log})"
    )
