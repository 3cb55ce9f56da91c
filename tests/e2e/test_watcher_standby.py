"""A standby watcher takes over from its mirrors, and from the configuration of the day."""

import asyncio
import signal
import sys
import time

from berth_model.api import events as e
from berth_model.api.batch import WATCHER
from tests.e2e.harness import eventually
from tests.e2e.test_outages import leads, nothing_restarts

# A cluster this small would simply be listed.
MIRRORING_ALL = (
    "import berth_watcher.standby as it; it.MIN_OBJECTS = 1; import berth_cli.main as it; it.main()"
)


async def test_a_standby_that_fell_behind_its_leader_undoes_nothing_and_misses_nothing(cluster, tmp_path):
    await cluster.node("n", gpus=3)
    await cluster.running(*await cluster.pods("old", 2, gpus=1))
    sandbox, log = cluster.sandbox, tmp_path / "standby.log"
    arguments = ("run", WATCHER, f"--state-dir={sandbox.state_dir}", f"--config={sandbox.config_file}")
    with log.open("wb") as file:
        second = await asyncio.create_subprocess_exec(
            sys.executable, "-c", MIRRORING_ALL, *arguments, stderr=file
        )

    async def leads_while_pods_change():
        """This etcd is too old for bookmarks, so only a change shows how far a watch is."""
        await cluster.api.patch(
            f"{cluster.pods_path}/old-1", {"metadata": {"annotations": {"at": str(time.time())}}}
        )
        return await leads(cluster, WATCHER, second)

    try:
        await eventually(lambda: "mirroring pods" in log.read_text())
        await cluster.configure(gpuSchedulerPolicy="binpack")
        await eventually(
            lambda: min(log.read_text().count(f"mirroring {it}") for it in ("pods", "nodes")) > 1
        )
        with nothing_restarts(cluster):
            second.send_signal(signal.SIGSTOP)
            await cluster.pod("unmirrored", gpus=1)
            await cluster.running("unmirrored")
            cluster.signal(WATCHER)
            gone = (await cluster.all_pods())["old-0"]["metadata"]["uid"]
            await cluster.api.delete(f"{cluster.pods_path}/old-0", {"gracePeriodSeconds": 0})
            await cluster.pod("unrecorded", gpus=1)
            second.send_signal(signal.SIGCONT)
            await eventually(leads_while_pods_change)
        await cluster.running("unrecorded")
        assert [it.pod for it in await cluster.recorded(e.PodRemoved)] == [gone]
        assert len(await cluster.recorded(e.ConfigChanged)) == 1
        assert "resuming the watch of pods" in log.read_text()
        await cluster.assert_clean_audit()
    finally:
        second.terminate()
        second.send_signal(signal.SIGCONT)
        await second.wait()
    await cluster.ready()
