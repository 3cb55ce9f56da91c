"""Puts one service together and runs it until a signal."""

import asyncio
import contextlib
import gc
import signal
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import uvloop

from berth_devices import FAMILIES
from berth_model.batch import BINDER, INVENTORY, PLACEMENT, QUEUE_MANAGER, WATCHER
from berth_runtime.config import read_config
from berth_runtime.service import Deciding, Service, serve
from berth_runtime.telemetry import start_telemetry

# The state is long-lived and has no cycles, so frequent collections would only walk it again and again.
_ALLOCATIONS_PER_COLLECTION = 50_000


def run_service(
    name: str, database_url: str, nats_url: str, kubeconfig: Path | None, config: Path | None
) -> None:
    async def until_signal() -> None:
        task = asyncio.current_task()
        assert task
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            async with _factory(name, kubeconfig, config) as new_service:
                await serve(new_service, database_url, nats_url)

    read_config(config)
    start_telemetry(name)
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    uvloop.run(until_signal())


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
