"""What each version stored, this one must migrate, open and replay. `make_fixture.py` makes the folders."""

import gzip
import json
from importlib.metadata import version

import asyncpg
import pytest

from berth_log.codec import encode
from berth_log.postgres.schema import migrate
from tests.cli.conftest import Installation
from tests.cli.test_export import replay
from tests.model.state.test_restoring import verdict_from
from tests.releases.make_fixture import FIXTURES, SAMPLES
from tests.releases.samples import read_samples

VERSIONS = sorted({version("berth-scheduler"), *(folder.name for folder in FIXTURES.iterdir())})
ADVICE = "raise the version of the rules that changed; before a release, make its fixture again"


async def load(url, dump):
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(dump)
    finally:
        await connection.close()
    await migrate(url)


@pytest.mark.parametrize("name", VERSIONS)
def test_a_stored_database_and_bundle_still_open(run_aside, database_url, name):
    folder, installation = FIXTURES / name, Installation(database_url)
    expected = json.loads((folder / "expected.json").read_text())
    run_aside(load(database_url, gzip.decompress((folder / "database.sql.gz").read_bytes()).decode()))

    for verdict in (installation.json("replay"), replay(folder / "bundle.jsonl.gz")[1]):
        assert (verdict["differences"], verdict["damage"]) == ([], ""), ADVICE
        assert verdict["decisions"] + verdict["other_versions"] == expected["decisions"] > 0
    for question, rows in expected["answers"]:
        assert rows
        for row, now in zip(rows, installation.json(*question), strict=True):
            assert row.items() <= now.items(), question  # Later versions may add fields.


@pytest.mark.parametrize("file", sorted(FIXTURES.glob(f"*/{SAMPLES}")), ids=lambda it: it.parent.name)
def test_stored_events_are_read_whole_and_replay_from_stored_snapshots(file):
    decisions = 0
    for sample in read_samples(file):
        log = sample.log()
        for batch, (_, stored) in zip(log, sample.batches, strict=True):
            assert holds(json.loads(encode(batch.events)), json.loads(bytes(stored))), batch.header
        for index in sample.snapshots:
            verdict = verdict_from(log, index, sample.parts(index))
            assert verdict.differences == [], ADVICE
            decisions += verdict.decisions + verdict.other_versions
    assert decisions > 100


def holds(now, stored):
    """Later versions may add fields."""
    if isinstance(stored, dict):
        return all(key in now and holds(now[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(holds, now, stored))
    return now == stored
