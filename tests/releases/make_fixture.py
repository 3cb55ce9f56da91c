"""Stores a database, a bundle and samples that every later version must open: `python -m tests.releases.make_fixture`.

Raise the version first, and commit the new folder. The folder of a released version never changes.
"""

import asyncio
import gzip
import json
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

from berth_log.postgres.database import open_database
from berth_model.api.events import EVENT_TYPES, Event
from berth_servers.postgres import Postgres
from berth_servers.programs import fetch_postgres
from tests.cli.conftest import Installation
from tests.releases.samples import write_samples
from tests.releases.story import cut_at, day, live_five_days, store_snapshots

FIXTURES = Path(__file__).parent / "fixtures"
SAMPLES = "samples.json.gz"
QUESTIONS = [
    ["get", "allocations"],
    ["get", "allocations", f"--at={day(2)}"],
    ["get", "devices", f"--at={day(2.5)}"],
    ["usage", f"--since={day(1)}", f"--until={day(5)}"],
]


async def fill(installation):
    world = live_five_days()
    await installation.record(world)
    async with open_database(installation.url) as database:
        first, *_ = await store_snapshots(database)
        await cut_at(database, day(1))
    return world.events(Event)[first - 1 :]


def write(folder, installation, programs):
    folder.mkdir(parents=True, exist_ok=True)
    dump = [programs / "pg_dump", "--inserts", "--no-owner", "--no-privileges", installation.url]
    lines = subprocess.run(dump, check=True, capture_output=True).stdout.splitlines(keepends=True)
    # psql's own commands, and settings that older servers lack.
    plain = b"".join(line for line in lines if not line.startswith((b"\\", b"SET transaction_timeout")))
    (folder / "database.sql.gz").write_bytes(gzip.compress(plain, mtime=0))
    (folder / "bundle.jsonl.gz").unlink(missing_ok=True)
    installation.run("export", folder / "bundle.jsonl.gz")
    answers = [[question, installation.json(*question)] for question in QUESTIONS]
    expected = {"decisions": installation.json("replay")["decisions"], "answers": answers}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


async def main():
    programs, folder = await fetch_postgres(), FIXTURES / version("berth-scheduler")
    with tempfile.TemporaryDirectory() as scratch:
        postgres = Postgres(programs, Path(scratch), logs=Path(scratch))
        await postgres.start()
        try:
            installation = Installation(postgres.url)
            events = await fill(installation)
            await asyncio.to_thread(write, folder, installation, programs)
        finally:
            await postgres.stop()
    for sample in write_samples(folder / SAMPLES):
        events += (event for batch in sample.log() for event in batch.events)
    lacking = EVENT_TYPES.keys() - {event.type for event in events}
    print("Event types that it lacks:", ", ".join(sorted(lacking)) or "none")


if __name__ == "__main__":
    asyncio.run(main())
