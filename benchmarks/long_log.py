"""Times `berth history` and a point-in-time query on a log of 5 million events: `python benchmarks/long_log.py`.

It starts its own Postgres in a temporary folder, which needs about 4 GiB. The deciding services place one wave of pods,
and that wave is then appended over and over under new names, through the real append.
"""

import argparse
import asyncio
import os
import re
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec
from sqlalchemy import text

from berth_log.codec import decode_events, encode
from berth_log.leases import claim
from berth_log.postgres.database import Database, open_database
from berth_log.postgres.schema import migrate
from berth_log.store.batches import Append, read_head
from berth_model.api import events as e
from berth_model.api.batch import SERVICES, Batch
from berth_model.api.config import Config
from berth_plugins import default_registry
from berth_query.log.activity import read_allocated, read_waited
from berth_query.log.history import read_history
from berth_query.log.retained_period import read_retained_period
from berth_query.point_in_time import allocations_at
from berth_query.views.activity import step_for
from berth_sandbox.fleet import NodeSpec, node_manifest
from berth_sandbox.node.registration import card_uuid
from berth_sandbox.workload import pod_manifest
from berth_servers.postgres import Postgres
from berth_servers.programs import fetch_postgres
from berth_simulator.simulation import Simulation
from berth_watcher.readers.manifests import NodeManifest, PodManifest
from berth_watcher.readers.nodes import read_node
from berth_watcher.readers.pods import read_pod

NODES, CARDS, PODS_PER_GROUP = 125, 8, 10
PODS_PER_WAVE = 2 * NODES * CARDS
RUNS = 5


def simulate_one_wave() -> tuple[list[Batch], list[Batch]]:
    """The batches that bring the nodes, and those of the wave. WAVE stands for its number."""
    simulation = Simulation(default_registry())
    for number in range(NODES):
        node = msgspec.convert(node_manifest(NodeSpec(f"node-{number}", gpus=CARDS)), NodeManifest)
        simulation.observe(e.NodeObserved(read_node(node, Config(), default_registry())))
    simulation.settle()
    start, pods = len(simulation.log), []
    for number in range(PODS_PER_WAVE):
        manifest = pod_manifest(f"pod-WAVE-{number}", gpus=1, gpumem_percentage=50)
        job = f"job-WAVE-{number // PODS_PER_GROUP}"
        manifest["metadata"] |= {
            "uid": f"{uuid.uuid4()}-WAVE",
            "ownerReferences": [{"kind": "Job", "name": job, "uid": job, "controller": True}],
        }
        pods.append(read_pod(msgspec.convert(manifest, PodManifest), Config(), default_registry()))
    for events in ([e.PodObserved(pod) for pod in pods], [e.PodRemoved(pod.uid) for pod in pods]):
        simulation.observe(*events)
        simulation.settle()
    return simulation.log[:start], simulation.log[start:]


async def fill(database: Database, size: int) -> int:
    """Returns the number of waves."""
    leases = {name: await claim(database, name, str(uuid.uuid4()), "benchmark") for name in SERVICES}
    nodes, wave = simulate_one_wave()
    last, waves = None, 0
    while last is None or last.last < size:
        for header, events in wave if last else nodes:
            renamed = decode_events(header, encode(events).replace(b"WAVE", b"%d" % waves))
            last = (await Append(leases[header.writer], last, renamed, 0, 0).run(database)).header
        waves += 1
    return waves


async def report(label: str, query: Callable[[], Awaitable[list[object]]]) -> None:
    seconds = []
    for _ in range(RUNS):
        start = time.perf_counter()
        rows = await query()
        seconds.append(time.perf_counter() - start)
    print(
        f"{label:<28} {len(rows):>5} rows  median {statistics.median(seconds):.3f} s  worst {max(seconds):.3f} s"
    )


async def measure(database: Database, url: str, waves: int) -> None:
    async def command(*arguments: str) -> list[object]:
        berth = (sys.executable, "-m", "berth_cli", *arguments, f"--database-url={url}")
        process = await asyncio.create_subprocess_exec(*berth, stdout=asyncio.subprocess.PIPE)
        return re.findall(b"\n.", (await process.communicate())[0])

    pod = f"pod-{waves // 2}-{PODS_PER_WAVE - 1}"
    [(moment,)] = await database.run(text("SELECT bound_at FROM allocations WHERE pod = :pod"), pod=pod)
    names = {"pod": pod, "group": f"job-{waves // 2}-7", "node": "node-7", "device": card_uuid("node-7", 3)}
    print(
        f"{(await read_head(database))[0]} events; {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}"
    )
    for kind, name in names.items():
        await report(f"history of a {kind}", lambda name=name: read_history(database, None, name, 1000))
    await report("allocations at a moment", lambda: allocations_at(database, moment))
    span = await read_retained_period(database)
    period = span.start, span.now, step_for((span.now - span.start).total_seconds())
    await report("chart of allocation", lambda: read_allocated(database, *period))
    await report("chart of waiting", lambda: read_waited(database, *period))
    await report("berth history POD", lambda: command("history", pod))
    await report("berth get allocations --at", lambda: command("get", "allocations", f"--at={moment}"))


async def main(size: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        postgres = Postgres(await fetch_postgres(), Path(folder), logs=Path(folder))
        try:
            await postgres.start()
            await migrate(postgres.url)
            async with open_database(postgres.url) as database:
                waves = await fill(database, size)
                await database.run(text("ANALYZE"))
                await measure(database, postgres.url, waves)
        finally:
            await postgres.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=5_000_000)
    asyncio.run(main(parser.parse_args().events))
