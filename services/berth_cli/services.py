"""Puts one service together and runs it until a signal."""

import asyncio
import contextlib
import gc
import re
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import uvloop

from berth_devices import FAMILIES
from berth_model.batch import BINDER, INVENTORY, PLACEMENT, QUEUE_MANAGER, WATCHER
from berth_model.errors import BadInput
from berth_model.text import quoted
from berth_runtime.config import read_config
from berth_runtime.service import Deciding, Service, serve
from berth_runtime.telemetry import start_telemetry

# The state is long-lived and has no cycles, so frequent collections would only walk it again and again.
_ALLOCATIONS_PER_COLLECTION = 50_000


def run_service(
    name: str, database_url: str, nats_url: str, kubeconfig: Path | None, config: Path | None
) -> None:
    async def run() -> None:
        async with _factory(name, kubeconfig, config) as new_service:
            await serve(new_service, database_url, nats_url)

    read_config(config)
    start_telemetry(name)
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    uvloop.run(_until_signal(run()))


def run_webhook(listen: str, chain: Path, key: Path, config: Path | None) -> None:
    from berth_cli.admission import ADMISSION
    from berth_webhook.certificate import Certificate
    from berth_webhook.server import Webhook

    host, _, port = listen.rpartition(":")
    if not (host and re.fullmatch("[0-9]{1,5}", port) and int(port) < 2**16):
        raise BadInput(f"--listen: {quoted(listen)} is not HOST:PORT, such as 0.0.0.0:8443")

    def announce(bound: int) -> None:
        print(f"ready: https://{host}:{bound}/webhook", flush=True)

    webhook = Webhook(ADMISSION, Certificate(chain, key), config)
    start_telemetry("webhook")
    uvloop.run(_until_signal(webhook.serve(host.strip("[]"), int(port), announce)))


async def _until_signal(work: Awaitable[None]) -> None:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await work


@contextlib.asynccontextmanager
async def _factory(
    name: str, kubeconfig: Path | None, config: Path | None
) -> AsyncIterator[Callable[[], Service]]:
    """Imports only the one service: numpy and the Kubernetes client each cost time and memory."""
    if name in (WATCHER, BINDER):
        from berth_binder.service import Binder
        from berth_kube.client import connect
        from berth_watcher.service import Watcher

        async with connect(kubeconfig) as api:
            await api.get("/version")
            yield lambda: Watcher(FAMILIES, api, config) if name == WATCHER else Binder(FAMILIES, api)
    elif name == QUEUE_MANAGER:
        from berth_queue_manager.service import QueueManager

        yield lambda: Deciding(QueueManager(FAMILIES))
    elif name == PLACEMENT:
        from berth_placement.service import Placement

        yield lambda: Deciding(Placement(FAMILIES))
    elif name == INVENTORY:
        from berth_inventory.service import Inventory

        yield lambda: Deciding(Inventory(FAMILIES))
