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
    VISIBILITY = "visibility"


class CompatibleMetrics(StrEnum):
    HAMI = "hami"
    HAMI_LEGACY = "hami-legacy"
    VOLCANO = "volcano"


Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        envvar="BERTH_KUBECONFIG",
        metavar="FILE",
        help="For the watcher, the binder and `visibility`. Default: the pod's own account.",
    ),
]
Listen = Annotated[
    str,
    typer.Option(
        envvar="BERTH_LISTEN",
        metavar="HOST:PORT",
        help="Where `webhook` or `visibility` listens. Port 0 takes a free one.",
    ),
]
TlsCert = Annotated[
    Path | None,
    typer.Option(envvar="BERTH_TLS_CERT", metavar="FILE", help="The certificate of either (PEM)."),
]
TlsKey = Annotated[
    Path | None, typer.Option(envvar="BERTH_TLS_KEY", metavar="FILE", help="Its private key (PEM).")
]
LogFormat = Annotated[
    options.Format, typer.Option(envvar="BERTH_LOG_FORMAT", help="JSON also logs each bind and eviction.")
]
MetricsListen = Annotated[
    str | None,
    typer.Option(
        envvar="BERTH_METRICS_LISTEN",
        metavar="[HOST:]PORT",
        help="Serve /metrics, /healthz and /readyz. A port alone is on loopback.",
    ),
]
Compatible = Annotated[
    list[CompatibleMetrics] | None,
    typer.Option(
        envvar="BERTH_COMPATIBLE_METRICS",
        metavar="NAME",
        help="Also export metrics under another scheduler's names.",
    ),
]


def run(
    service: Annotated[ServiceName, typer.Argument(metavar="SERVICE", help="What to run.")],
    state_dir: options.StateDir = None,
    database_url: options.DatabaseUrl = None,
    nats_url: options.NatsUrl = None,
    kubeconfig: Kubeconfig = None,
    config: options.ConfigFile = None,
    listen: Listen = "127.0.0.1:8443",
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    log_format: LogFormat = options.Format.TEXT,
    metrics_listen: MetricsListen = None,
    compatible_metrics: Compatible = None,
) -> None:
    """Run one service, as Helm and Compose do.

    A second copy stands by, and takes over when the first one stops.
    """
    from berth_cli.connect.installation import find_endpoints
    from berth_cli.serve.services import run_service, run_visibility, run_webhook
    from berth_cli.serve.telemetry import TelemetryOptions
    from berth_model.errors import BadInput

    json_logs = log_format is options.Format.JSON
    if service is ServiceName.WEBHOOK:
        if not (tls_cert and tls_key):
            raise BadInput("the webhook needs --tls-cert and --tls-key")
        run_webhook(listen, tls_cert, tls_key, config, json_logs)
        return
    if state_dir:
        found = find_endpoints(state_dir)
        database_url, nats_url = database_url or found.database_url, nats_url or found.nats_url
        kubeconfig = kubeconfig or found.kubeconfig
    if service is ServiceName.VISIBILITY:
        if not (tls_cert and tls_key and database_url):
            raise BadInput("the visibility server needs --tls-cert, --tls-key and --database-url")
        run_visibility(listen, tls_cert, tls_key, database_url, kubeconfig, json_logs)
        return
    if not (database_url and nats_url):
        raise BadInput("a service needs --database-url and --nats-url, or --state-dir")
    telemetry_options = TelemetryOptions(json_logs, metrics_listen, compatible_metrics or ())
    run_service(service, database_url, nats_url, kubeconfig, config, telemetry_options)


def migrate(
    state_dir: options.StateDir = None,
    database_url: options.DatabaseUrl = None,
    nats_url: options.NatsUrl = None,
) -> None:
    """Create or upgrade the database's tables.

    With a NATS URL it also creates the JetStream stream.
    """
    import asyncio

    from berth_cli.connect.errors import DATABASE_SETTING, NATS_SETTING, naming_setting_on_error
    from berth_cli.connect.installation import find_endpoints
    from berth_log.nats.bus import check_bus
    from berth_log.postgres import schema

    database_url = database_url or find_endpoints(state_dir).database_url
    with naming_setting_on_error(DATABASE_SETTING):
        asyncio.run(schema.migrate(database_url))
    if nats_url:
        with naming_setting_on_error(NATS_SETTING):
            asyncio.run(check_bus(nats_url))
    print(f"The database has schema {schema.REVISION}.")
