"""Puts one service together and runs it until a signal."""

import asyncio
import contextlib
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import uvloop

from berth_cli.connect.errors import DATABASE_SETTING, NATS_SETTING, naming_setting_on_error
from berth_cli.serve.telemetry import TelemetryOptions, parse_address, with_telemetry
from berth_log.nats.bus import Bus
from berth_log.postgres.database import open_database
from berth_log.postgres.schema import check_schema
from berth_model.api.batch import BINDER, INVENTORY, PLACEMENT, QUEUE_MANAGER, WATCHER
from berth_model.errors import Unreachable
from berth_plugins import default_registry
from berth_runtime.config import read_config
from berth_runtime.service import DeciderService, Service, serve
from berth_runtime.telemetry.logs import start_logging
from berth_runtime.telemetry.loop_errors import report_loop_error


def run_service(
    name: str,
    database_url: str,
    nats_url: str,
    kubeconfig: Path | None,
    config: Path | None,
    telemetry_options: TelemetryOptions,
) -> None:
    async def run() -> None:
        async with (
            with_telemetry(name, telemetry_options) as telemetry,
            _factory(name, kubeconfig, config) as new_service,
        ):
            await _check_urls(database_url, nats_url)
            await serve(new_service, database_url, nats_url, telemetry)

    read_config(config)
    uvloop.run(until_signal(run()))


def run_webhook(listen: str, chain: Path, key: Path, config: Path | None, json_logs: bool) -> None:
    from berth_cli.serve.admission import ADMISSION
    from berth_runtime.certificate import Certificate
    from berth_webhook.server import Webhook

    host, port = parse_address("--listen", listen)

    def announce(bound: int) -> None:
        print(f"ready: https://{host}:{bound}/webhook", flush=True)

    webhook = Webhook(ADMISSION, Certificate(chain, key), config)
    start_logging("webhook", json_logs)
    uvloop.run(until_signal(webhook.serve(host.strip("[]"), port, announce)))


def run_visibility(
    listen: str, chain: Path, key: Path, database_url: str, kubeconfig: Path | None, json_logs: bool
) -> None:
    from berth_kube.client import connect
    from berth_runtime.certificate import Certificate
    from berth_visibility.server import VisibilityServer
    from berth_visibility.workers import Workers

    host, port = parse_address("--listen", listen)
    certificate = Certificate(chain, key, verifies_clients=True)

    def announce(bound: int) -> None:
        print(f"ready: https://{host}:{bound}", flush=True)

    async def run() -> None:
        async with connect(kubeconfig) as api, open_database(database_url, read_only=True) as database:
            workers = Workers([sys.executable, "-P", "-m", "berth_cli.serve.visibility_worker"], database_url)
            await VisibilityServer(api, database, certificate, workers).serve(
                host.strip("[]"), port, announce
            )

    start_logging("visibility", json_logs)
    asyncio.run(until_signal(run()))


async def _check_urls(database_url: str, nats_url: str) -> None:
    with naming_setting_on_error(DATABASE_SETTING):
        async with open_database(database_url) as database:
            await check_schema(database)
    # A service works while NATS is down, but a wrong password would never go away by itself.
    with naming_setting_on_error(NATS_SETTING), contextlib.suppress(Unreachable):
        async with Bus(nats_url).connection():
            pass


async def until_signal(work: Awaitable[None]) -> None:
    task = asyncio.current_task()
    assert task
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(report_loop_error)
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, task.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await work


@contextlib.asynccontextmanager
async def _factory(
    name: str, kubeconfig: Path | None, config: Path | None
) -> AsyncIterator[Callable[[], Service]]:
    """Imports only the one service: numpy and the Kubernetes client each cost time and memory."""
    if name == WATCHER:
        from berth_kube.client import connect
        from berth_watcher.service import Watcher

        async with connect(kubeconfig) as api:
            await api.get("/version")
            yield lambda: Watcher(default_registry(), api, config)
    elif name == BINDER:
        from berth_binder.context import MAX_CONNECTIONS
        from berth_binder.service import Binder
        from berth_kube.client import connect

        async with connect(kubeconfig, MAX_CONNECTIONS) as api:
            await api.get("/version")
            yield lambda: Binder(default_registry(), api)
    elif name == QUEUE_MANAGER:
        from berth_queue_manager.service import QueueManager

        yield lambda: DeciderService(QueueManager(default_registry()))
    elif name == PLACEMENT:
        from berth_placement.service import Placement

        yield lambda: DeciderService(Placement(default_registry()))
    elif name == INVENTORY:
        from berth_inventory.service import Inventory

        yield lambda: DeciderService(Inventory(default_registry()))
