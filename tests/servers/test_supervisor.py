import os
import signal
import subprocess
import sys

import pytest

from berth_servers.process import ProcessFailed
from berth_servers.state import StateDir, read_pids
from berth_servers.supervisor import supervise
from tests.servers.support import eventually, processes_using

SUPERVISE_POSTGRES_AND_NATS = """
import pathlib, sys
from berth_servers import nats, postgres, programs, state, supervisor

folder = state.StateDir(pathlib.Path(sys.argv[1]))

async def start(boss):
    await boss.add(nats.Nats(await programs.fetch_nats(), folder.servers / "nats", folder.logs))
    await boss.add(postgres.Postgres(await programs.fetch_postgres(), folder.servers / "pg", folder.logs))
    boss.report_ready()

supervisor.supervise(folder, "berth up", start)
"""


@pytest.fixture
def supervisor(tmp_path):
    with subprocess.Popen([sys.executable, "-c", SUPERVISE_POSTGRES_AND_NATS, tmp_path]) as process:
        try:
            eventually(lambda: StateDir(tmp_path).read_run().ready)
            yield process
        finally:
            process.terminate()


def test_no_server_outlives_a_killed_supervisor(supervisor, tmp_path):
    assert set(read_pids(tmp_path)) == {"supervisor", "nats", "postgres"}
    supervisor.kill()
    eventually(lambda: not processes_using(tmp_path) and not read_pids(tmp_path))


def test_killed_servers_are_restarted(supervisor, tmp_path):
    before = read_pids(tmp_path)
    for name in ("nats", "postgres"):
        os.kill(before[name], signal.SIGKILL)
    eventually(lambda: (tmp_path / "logs/postgres.log").read_text().count("ready to accept connections") == 2)
    eventually(lambda: len(set(read_pids(tmp_path).values()) - set(before.values())) == 2)


def test_a_child_that_never_works_ends_the_run_with_its_last_words(tmp_path):
    async def start(supervisor):
        await supervisor.add_module("broken", "no_such_module", settings={})

    with pytest.raises(ProcessFailed, match=r"broken failed: .*No module named no_such_module"):
        supervise(StateDir(tmp_path), "berth up", start)
    assert (tmp_path / "logs/broken.log").read_text().count("No module named") == 3
