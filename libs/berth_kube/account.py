"""An account at an API server, and the one that Kubernetes gives to a pod."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from berth_model.errors import BadInput

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(repr=False)
class Account:
    """Takes the place of the client's `Configuration`, which reads proxy variables by rules of its own."""

    host: str = ""
    api_key: dict[str, str] = field(default_factory=dict)
    ssl_ca_cert: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    verify_ssl: bool = True
    tls_server_name: str | None = None
    proxy: str | None = None
    lifetime_seconds: float | None = None


def read_service_account() -> Account:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not (host and port):
        raise _not_in_a_cluster("KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set")
    path = SERVICE_ACCOUNT / "token"
    try:
        token = path.read_text(errors="replace").strip()
    except OSError as error:
        raise _not_in_a_cluster(f"{path}: {error.strerror}") from None
    if not token:
        raise _not_in_a_cluster(f"{path} is empty")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Account(server, {"BearerToken": f"Bearer {token}"}, ssl_ca_cert=str(SERVICE_ACCOUNT / "ca.crt"))


def _not_in_a_cluster(why: str) -> BadInput:
    return BadInput(f"not running in a cluster ({why}); name a kubeconfig with --kubeconfig")
