"""Expected starts as the commands and the console give them, from a log in Postgres."""

import asyncio
import json
import threading
import time

import pytest

from berth_console import start_cache
from berth_console.start_cache import StartCache
from berth_model.text import timestamp
from berth_sandbox.workload import pod_manifest
from tests.console.conftest import console, start_console  # noqa: F401
from tests.world import World

HOUR_MS = 3_600_000


@pytest.fixture
def day():
    """Jobs take one to three hours. `running` has an hour left, and then `first` and `second` take their turns."""
    world = World()
    world.now_ms = int(time.time()) * 1000 - 6 * HOUR_MS
    world.node("a", gpus=1)
    for hours in (1, 2, 3):
        world.pod(f"past-{hours}", gpus=1)
        world.advance(hours * HOUR_MS)
        world.delete(f"past-{hours}")
    world.pod("running", gpus=1, activeDeadlineSeconds=3600)
    world.settle()
    for name, gpus in (("first", 1), ("second", 1), ("too-large", 2)):
        world.pod(name, gpus=gpus)
        world.settle()
    return world


def test_why_get_and_check_agree(installation, day, tmp_path):
    why = installation.json("why", "first")
    assert (why["expected_start"], why["expected_start_basis"], why["waits_for"]) == (
        timestamp(day.now_ms + HOUR_MS),
        "deadlines",
        ["default/running"],
    )
    assert "It waits for default/running to end." in installation.run("why", "first").stdout

    rows = {row["name"].removeprefix("default/"): row for row in installation.json("get", "groups")}
    assert {name: row["expected_start_basis"] for name, row in rows.items()} == {
        "first": "deadlines",
        "running": None,
        "second": "history",
        "too-large": "none",
    }
    assert rows["first"]["expected_start"] == why["expected_start"]
    earliest, latest = rows["second"]["expected_start_range"].values()
    assert earliest < timestamp(day.now_ms + 5 * HOUR_MS // 2) < rows["second"]["expected_start"] < latest
    assert "history (-" in installation.run("get", "groups").stdout

    (tmp_path / "pod.json").write_text(json.dumps(pod_manifest("third", gpus=1)))
    (checked,) = installation.json("check", "-f", tmp_path / "pod.json")
    assert checked["forecast"]["waits_for"] == ["default/second"]
    assert checked["forecast"]["expected_start"] > rows["second"]["expected_start"]
    assert "Expected start: about" in installation.run("check", "-f", tmp_path / "pod.json").stdout


async def test_the_console_has_them_too(console, day):  # noqa: F811
    waiting = await console.ask("waiting")
    assert [row["expected_start_basis"] for row in waiting["rows"]] == ["deadlines", "history", "none"]
    assert not waiting["is_forecasting"]
    assert (await console.ask("why", name="default/first"))["expected_start"] == timestamp(
        day.now_ms + HOUR_MS
    )


async def test_a_slow_forecast_holds_up_no_question_and_is_made_once(monkeypatch):
    may_end, made = threading.Event(), []

    def forecast(moment):
        made.append(moment)
        may_end.wait(60)
        return {"job": "soon"}

    cache = StartCache(forecast)
    monkeypatch.setattr(start_cache, "WAIT_SECONDS", 0.001)
    assert await asyncio.gather(cache.at(None, 1), cache.at(None, 1)) == [({}, False)] * 2
    may_end.set()
    monkeypatch.setattr(start_cache, "WAIT_SECONDS", 60)
    assert await cache.at(None, 1) == await cache.at(None, 1) == ({"job": "soon"}, True)
    assert made == [None]
