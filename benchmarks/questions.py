"""What one question of `kubectl berth` costs its worker, in CPU seconds: `python benchmarks/questions.py`.

It starts its own Postgres in a temporary folder. Every card has a pod, more pods wait, and the log ends in a snapshot.
"""

import argparse
import asyncio
import os
import resource
import subprocess
import sys
import tempfile
import time
import uuid
from itertools import islice
from pathlib import Path

import msgspec
from msgspec.structs import replace
from restore import CARDS, adoption

from berth_binder.pending_work import PendingWork
from berth_cli.main import collect_seldom
from berth_log.leases import claim
from berth_log.postgres.database import open_database
from berth_log.postgres.schema import migrate
from berth_log.store.batches import Append
from berth_log.store.snapshots import pack, write_part
from berth_model.api import events as e
from berth_model.api.batch import BINDER, SERVICES, WATCHER, Header
from berth_model.api.config import Config
from berth_model.state.snapshots import snapshot_state
from berth_plugins import default_registry
from berth_query.scope import Scope
from berth_sandbox.workload import pod_manifest
from berth_servers.postgres import Postgres
from berth_servers.programs import fetch_postgres
from berth_simulator.simulation import Simulation
from berth_visibility import resources as r
from berth_visibility.workers import Reply
from berth_watcher.readers.manifests import PodManifest
from berth_watcher.readers.pods import read_pod

WAITING_PODS = 200
OWN = Scope("researcher", frozenset(["default"]))
QUESTIONS = {
    "a refusal": r.Question(r.EXPLANATIONS.plural, "other", "pod-0", scope=OWN),
    "why, of a running pod": r.Question(r.EXPLANATIONS.plural, "default", "pod-0", scope=OWN),
    "why, of a waiting pod": r.Question(r.EXPLANATIONS.plural, "default", "next-100", scope=OWN),
    "history": r.Question(r.HISTORIES.plural, "default", "next-100", r.HistoryOptions(), scope=OWN),
    "get queues": r.Question(r.QUEUE_TREES.plural, "default", "root", scope=OWN),
}


def full_cluster(nodes: int) -> Simulation:
    cluster = Simulation(default_registry(), now_ms=int(time.time() * 1000))
    events = adoption(cluster.state, nodes, nodes * CARDS)
    cluster.observe(*islice(events, nodes))  # The pods' events are made from the nodes in the state.
    cluster.observe(*events)
    cluster.settle()
    written = msgspec.convert(pod_manifest("next", gpus=1), PodManifest)
    pod = read_pod(written, Config(), default_registry())
    cluster.observe(
        *(e.PodObserved(replace(pod, uid=str(uuid.uuid4()), name=f"next-{it}")) for it in range(WAITING_PODS))
    )
    cluster.settle()
    cluster.observe(e.SnapshotMarked())
    cluster.settle()
    return cluster


async def store(url: str, cluster: Simulation) -> None:
    await migrate(url)
    async with open_database(url) as database:
        leases = {name: await claim(database, name, str(uuid.uuid4()), "benchmark") for name in SERVICES}
        stored: dict[int, Header | None] = {0: None}
        for header, events in cluster.log:
            append = Append(
                leases[header.writer], stored[header.seen], events, header.now_ms, header.decision_version
            )
            stored[header.last] = marker = (await append.run(database)).header
        assert isinstance(events[0], e.SnapshotMarked)
        parts = {name: it.snapshot() for name, it in cluster.deciders.items()}
        parts |= {WATCHER: snapshot_state(cluster.state), BINDER: PendingWork(default_registry()).snapshot()}
        for service, part in parts.items():
            await write_part(database, marker, service, pack(part))


def ask(url: str, label: str, question: r.Question) -> None:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.check_output(
        [sys.executable, "-m", "berth_cli.serve.visibility_worker"],
        input=msgspec.json.encode(question),
        env=os.environ | {"BERTH_DATABASE_URL": url},
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    reply = msgspec.json.decode(output, type=Reply)
    print(
        f"{label:<24} {seconds:5.2f} s   {reply.code} {reply.message or bytes(reply.status)[:120].decode()}",
        flush=True,
    )


async def main(nodes: int) -> None:
    collect_seldom()
    with tempfile.TemporaryDirectory() as folder:
        postgres = Postgres(await fetch_postgres(), Path(folder), logs=Path(folder))
        try:
            await postgres.start()
            await store(postgres.url, full_cluster(nodes))
            for label, question in QUESTIONS.items():
                ask(postgres.url, label, question)
        finally:
            await postgres.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    asyncio.run(main(parser.parse_args().nodes))
