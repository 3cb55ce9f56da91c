"""`berth run` and `berth migrate`: what Helm and Compose run."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from berth_cli import options


class ServiceName(StrEnum):
    WATCHER = "watcher"
    QUEUE_MANAGER = "queue-manager"
    PLACEMENT = "placement"
    INVENTORY = "inventory"
    BINDER = "binder"
    WEBHOOK = "webhook"


Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        envvar="BERTH_KUBECONFIG", help="For the watcher and the binder. Default: the pod's own account."
    ),
]
Listen = Annotated[
    str,
    typer.Option(
        envvar="BERTH_LISTEN", metavar="HOST:PORT", help="For the webhook. Port 0 takes a free one."
    ),
]
TlsCert = Annotated[
    Path | None, typer.Option(envvar="BERTH_TLS_CERT", help="The webhook's certificate (PEM).")
]
TlsKey = Annotated[Path | None, typer.Option(envvar="BERTH_TLS_KEY", help="The webhook's private key (PEM).")]


def run(
    service: ServiceName,
    state_dir: options.StateDir = None,
    database_url: options.DatabaseUrl = None,
    nats_url: options.NatsUrl = None,
    kubeconfig: Kubeconfig = None,
    config: options.ConfigFile = None,
    listen: Listen = "127.0.0.1:8443",
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Run one service. A second copy stands by, and takes over when the first one stops."""
    from berth_cli.installation import find_endpoints
    from berth_cli.services import run_service, run_webhook
    from berth_model.errors import BadInput

    if service is ServiceName.WEBHOOK:
        if not (tls_cert and tls_key):
            raise BadInput("the webhook needs --tls-cert and --tls-key")
        run_webhook(listen, tls_cert, tls_key, config)
        return
    if state_dir:
        found = find_endpoints(state_dir)
        database_url, nats_url = database_url or found.database_url, nats_url or found.nats_url
        kubeconfig = kubeconfig or found.kubeconfig
    if not (database_url and nats_url):
        raise BadInput("a service needs --database-url and --nats-url, or --state-dir")
    run_service(service, database_url, nats_url, kubeconfig, config)


def migrate(
    state_dir: options.StateDir = None,
    database_url: options.DatabaseUrl = None,
    nats_url: options.NatsUrl = None,
) -> None:
    """Create or upgrade the database's tables and, with a NATS URL, the JetStream stream."""
    import asyncio

    from berth_cli.installation import find_endpoints
    from berth_log import schema
    from berth_log.bus import check_bus

    asyncio.run(schema.migrate(database_url or find_endpoints(state_dir).database_url))
    if nats_url:
        asyncio.run(check_bus(nats_url))
    print(f"The database has schema {schema.REVISION}.")
