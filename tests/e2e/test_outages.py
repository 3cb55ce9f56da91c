"""Pauses, standbys, and servers that stay away or come back with less than they had."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import sys

import nats

from berth_log.leases import read_leaders
from berth_log.nats.bus import ALL_EVENTS, STREAM
from berth_log.store.snapshots import snapshot_positions
from berth_model.api import events as e
from berth_model.api.batch import BINDER, SERVICES, WATCHER
from berth_model.state import State
from berth_plugins import default_registry
from berth_servers.state import SUPERVISOR, read_pids
from berth_simulator.replay import Replay
from tests.e2e.harness import eventually
from tests.team import QUEUE

TABLES = ("log_head", "leaders", "batches", "events", "pods", "allocations", "snapshots")


@contextlib.contextmanager
def nothing_restarts(cluster):
    supervisor = cluster.signal(SUPERVISOR, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(supervisor, signal.SIGCONT)


def log_from_now(cluster, service):
    file = cluster.sandbox.state_dir / "logs" / f"{service}.log"
    offset = file.stat().st_size
    return lambda: file.read_bytes()[offset:].decode()


def service_pids(cluster):
    return [read_pids(cluster.sandbox.state_dir)[name] for name in SERVICES]


async def bound(cluster):
    return {name for name, pod in (await cluster.all_pods()).items() if pod["spec"].get("nodeName")}


@contextlib.asynccontextmanager
async def standby(cluster, service):
    command = ("-m", "berth_cli", "run", service, f"--state-dir={cluster.sandbox.state_dir}")
    process = await asyncio.create_subprocess_exec(sys.executable, *command, stderr=asyncio.subprocess.PIPE)
    try:
        yield process
    finally:
        process.terminate()
        process.send_signal(signal.SIGCONT)
        _, said = await process.communicate()
    assert process.returncode == 0, said


async def leads(cluster, service, process):
    return (await read_leaders(cluster.database))[service].process.endswith(f"/{process.pid}")


async def test_a_standby_that_began_at_a_snapshot_takes_over_a_killed_binder_and_heeds_a_pause(cluster):
    await cluster.configure(log={"snapshotEvents": 10})
    await cluster.node("n", gpus=3)
    start = (await cluster.state()).position
    await cluster.running(*await cluster.pods("old", 2, gpus=1))
    await eventually(lambda: snapshot_positions(cluster.database, start))

    async with standby(cluster, BINDER) as second:
        assert b"starting from the snapshot" in await second.stderr.readline()
        with nothing_restarts(cluster):
            second.send_signal(signal.SIGSTOP)  # Until the pause is recorded.
            cluster.signal(BINDER)
            await cluster.pod("card", gpus=1)
            await cluster.pod("plain")
            await cluster.until(lambda state: len(state.ledger.allocations) == 4)
            paused = await cluster.berth("pause", "binds", "--why=a drill")
            second.send_signal(signal.SIGCONT)
            assert paused.returncode == 0, paused.stderr
            await eventually(lambda: leads(cluster, BINDER, second))
        try:
            await cluster.pod("wrong", annotations={QUEUE: "missing"})
            await cluster.waiting("wrong")  # So the new binder is at work.
            status, why = await asyncio.gather(
                cluster.berth("status", "-o", "json"), cluster.json("why", f"{cluster.namespace}/card")
            )
            assert (status.returncode, json.loads(status.stdout)["paused"]) == (1, "binds")
            assert "binds and evictions are paused (a drill)" in why["message"]
            assert await bound(cluster) == {"old-0", "old-1"}
        finally:
            await cluster.berth("resume")
        await cluster.running("card", "plain")
    stopped = (await read_leaders(cluster.database))[BINDER]
    assert not (stopped.alive and stopped.process.endswith(f"/{second.pid}")), (
        "a clean stop gives the lease up"
    )
    assert await cluster.recorded(e.BindVoided) == []
    await cluster.assert_clean_audit()
    await cluster.ready()


async def streamed(cluster, after):
    """The batches in the JetStream stream, by id."""
    batches = set()
    with contextlib.suppress(OSError, nats.errors.Error):
        client = await nats.connect(
            cluster.sandbox.endpoints.nats_url,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
        )
        try:
            reader, pending = (
                await client.jetstream().subscribe(ALL_EVENTS, stream=STREAM, ordered_consumer=True),
                1,
            )
            while pending:
                message = await reader.next_msg()
                batch, pending = json.loads(message.data)["batch"], message.metadata.num_pending
                batches |= {batch["id"]} if batch["first"] > after else set()
        finally:
            await client.close()
    return batches


async def stream_agrees_with_log(cluster, after):
    logged = await cluster.sql("SELECT id::text FROM batches WHERE first_position > :after", after=after)
    if await streamed(cluster, after) == {batch for (batch,) in logged}:
        return True
    await asyncio.sleep(0.5)
    return False


async def test_berth_goes_on_from_an_old_backup_and_without_nats_and_the_stream_mends(cluster):
    await cluster.lose_log()  # A short log is quick to copy.
    await cluster.node("n", gpus=3)
    await cluster.running(*await cluster.pods("saved", 2, gpus=1))
    copies = "".join(f"CREATE TABLE backup.{name} AS TABLE {name};" for name in TABLES)
    await cluster.sql(f"DO $$ BEGIN LOCK log_head; CREATE SCHEMA backup; {copies} END $$")
    await cluster.delete("saved-0")
    await cluster.running(*await cluster.pods("unsaved", 2, gpus=1))
    restores = "".join(f"DELETE FROM {name}; INSERT INTO {name} TABLE backup.{name};" for name in TABLES)
    await cluster.sql(f"DO $$ BEGIN LOCK log_head; {restores} DROP SCHEMA backup CASCADE; END $$")
    cluster.sandbox.state, cluster.sandbox.replay, cluster.sandbox.last = (
        State(default_registry()),
        Replay(default_registry()),
        None,
    )

    await cluster.pod("late", gpus=1)
    await cluster.waiting("late")
    assert {each.allocation.name for each in await cluster.recorded(e.AllocationAdopted)} == {
        "unsaved-0",
        "unsaved-1",
    }
    await eventually(lambda: stream_agrees_with_log(cluster, 0))

    with nothing_restarts(cluster):
        cluster.signal("nats")
        await cluster.delete("saved-1")
        await cluster.running("late")
        assert "degraded" in (await cluster.berth("status")).stdout
        shutil.rmtree(next(cluster.sandbox.state_dir.glob("servers/nats/jetstream")))
    await eventually(lambda: stream_agrees_with_log(cluster, 0))
    await cluster.assert_clean_audit()


async def test_nothing_is_bound_while_postgres_is_away(cluster):
    await cluster.node("n", gpus=2)
    await cluster.running(*await cluster.pods("old", 1, gpus=1))
    services, logs = service_pids(cluster), [log_from_now(cluster, name) for name in SERVICES]
    with nothing_restarts(cluster):
        cluster.signal("postgres", signal.SIGQUIT)
        await eventually(lambda: all("cannot reach Postgres" in log() for log in logs))
        await cluster.pod("new", gpus=1)
        assert "cannot reach Postgres" in (await cluster.berth("status")).stderr
        assert await bound(cluster) == {"old-0"}
    await cluster.running("old-0", "new")
    assert service_pids(cluster) == services


async def test_binding_resumes_when_the_api_server_is_back(cluster):
    await cluster.node("n", gpus=4)
    services, watcher = service_pids(cluster), log_from_now(cluster, WATCHER)
    binder = cluster.signal(BINDER, signal.SIGSTOP)
    try:
        pods = await cluster.pods("p", 3, gpus=1)
        await cluster.until(lambda state: len(state.ledger.allocations) == 3)
        cluster.signal("kube-apiserver")
    finally:
        os.kill(binder, signal.SIGCONT)
    await eventually(lambda: "following" in watcher())
    await cluster.until(lambda state: all(pod.status.phase == "Running" for pod in state.pods.values()))
    await cluster.running(*pods)
    await cluster.assert_clean_audit()
    assert service_pids(cluster) == services
