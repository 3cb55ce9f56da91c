"""The console's answers, from a real database."""

import asyncio
import secrets
from urllib.parse import urlsplit

import pytest
from sqlalchemy import text

from berth_log.postgres.database import open_database
from berth_model.api import events as e
from berth_model.api.objects import Node
from berth_model.errors import BerthError
from tests.cli.conftest import Installation
from tests.console.site import BEFORE_EVICTION, LATE_WAITS, observe, set_reachable
from tests.world import World


def fills(cluster):
    return {node["name"]: [cell["fills"] for cell in node["cells"]] for node in cluster["nodes"]}


async def test_any_order_of_moments_gives_what_the_command_line_gives(console, installation):
    full = {"gpu-a": [[["research", 1000, False]]], "gpu-b": [[["default", 1000, False]]]}
    moments = {
        BEFORE_EVICTION: full,
        LATE_WAITS: full,
        "2026-03-01T01:00:00.5Z": full | {"gpu-b": [[["default", 1000, False], ["default", 0, True]]]},
        "": full | {"gpu-a": [[["research", 250, False]]]},
        "2020-01-01T00:00:00+02:00": {},
    }
    for at, expected in moments.items():
        cluster = await console.ask("cluster", at=at)
        assert fills(cluster) == expected
        assert cluster["queues"] == await asyncio.to_thread(installation.json, "get", "queues", f"--at={at}")


async def test_waiting_work_evictions_and_timelines_end_at_the_moment(console):
    (late,) = (await console.ask("waiting", at=LATE_WAITS))["rows"]
    assert (late["name"], late["queue"], late["place"]) == ("lab/late", "research", 1)
    assert late["reason"].startswith("Nearest miss")
    assert "number 1 of 1" in (await console.ask("why", name="lab/late", at=LATE_WAITS))["message"]
    assert "Card policy" in (await console.ask("why", name="lab/late"))["message"]
    assert (await console.ask("why", name="007/batch"))["state"] == "evicted"
    assert await console.ask("waiting") == {"total": 0, "rows": [], "is_forecasting": False}

    assert await console.ask("evictions", at=BEFORE_EVICTION) == []
    (eviction,) = await console.ask("evictions")
    assert (eviction["claimant"], eviction["victim"], eviction["carried_out"]) == (
        "shop/urgent",
        "007/batch",
        True,
    )
    for name, evictions in {
        "shop/urgent": 1,
        "007/batch": 1,
        "gpu-b": 1,
        "gpu-a": 0,
        "lab/training": 0,
    }.items():
        assert (await console.ask("subject", name=name))["evictions"] == [eviction] * evictions

    (card,) = (await console.ask("subject", name="gpu-a"))["standing"]["devices"]
    for name, kind in {
        "lab/worker-0": "pod",
        "lab/training": "group",
        "gpu-a": "node",
        card["id"]: "device",
        f"gpu-a/{card['id']}": "device",
    }.items():
        then, now = [await console.ask("subject", name=name, at=at) for at in (BEFORE_EVICTION, "")]
        assert then["standing"]["kind"] == kind
        assert "lab/worker-0" in [pod["name"] for pod in then["standing"]["pods"]]
        assert "lab/worker-0" not in [pod["name"] for pod in now["standing"]["pods"]]
        released = ["allocation.released" in [it["type"] for it in each["timeline"]] for each in (then, now)]
        assert released == [False, True]
    last = await console.ask("subject", name="gpu-a", at=BEFORE_EVICTION, limit=1)
    assert ([it["type"] for it in last["timeline"]], last["has_earlier"]) == (["allocation.committed"], True)

    found = await console.ask("search", name="LAB  r", at=BEFORE_EVICTION)
    assert [(it["kind"], it["name"]) for it in found] == [
        ("group", "lab/training"),
        ("pod", "lab/worker-0"),
        ("pod", "lab/worker-1"),
    ]


async def test_it_follows_the_log_through_an_outage_and_a_restore(console, installation, postgres):
    async def nodes():
        # Each connection in the pool finds out for itself that it was cut.
        for _ in range(5):
            await console.cache.refresh()
        await console.ask("status")
        return list(fills(await console.ask("cluster")))

    await set_reachable(postgres, installation.url, False)
    await console.cache.refresh()
    assert "cannot reach Postgres" in (await console.ask("status", 503))["error"]
    assert (await console.http.get("healthz")).status == 200
    await set_reachable(postgres, installation.url, True)
    await observe(installation.url, e.NodeObserved(Node("new")))
    assert await nodes() == ["gpu-a", "gpu-b", "new"]
    await asyncio.to_thread(installation.run, "pause", "evictions")
    await nodes()
    assert "evictions are paused" in (await console.ask("cluster"))["pause"]
    assert (await console.ask("cluster", at=LATE_WAITS))["pause"] == ""

    async with open_database(installation.url) as database:
        for statement in (
            "DROP SCHEMA audit, public CASCADE",
            "CREATE SCHEMA public",
            "GRANT USAGE ON SCHEMA public TO PUBLIC",
        ):
            await database.run(text(statement))
    other = World()
    other.node("other")
    await Installation(installation.url).record(other)
    assert await nodes() == ["other"]


async def test_it_takes_the_readers_role_and_needs_no_more(start_console, installation):
    name, address = f"viewer_{secrets.token_hex(4)}", urlsplit(installation.url)
    async with open_database(installation.url) as database:
        await database.run(text(f"CREATE ROLE {name} LOGIN PASSWORD '{name}' IN ROLE berth_reader"))
    for url in (
        installation.url,
        f"postgresql://{name}:{name}@{address.hostname}:{address.port}{address.path}",
    ):
        async with start_console(url=url) as console:
            database = console.cache.database
            assert await database.run(text("SELECT current_user")) == [("berth_reader",)]
            assert (await console.ask("subject", name="007/batch", at=LATE_WAITS))["evictions"]
            with pytest.raises(BerthError, match="read-only"):
                await database.run(text("DELETE FROM events"))


async def test_without_the_readers_role_only_an_account_that_cannot_write_will_do(installation):
    name, address = f"viewer_{secrets.token_hex(4)}", urlsplit(installation.url)
    url = f"postgresql://{name}:{name}@{address.hostname}:{address.port}{address.path}"
    async with open_database(installation.url) as admin:
        await admin.run(text(f"CREATE ROLE {name} LOGIN PASSWORD '{name}'"))
        await admin.run(text(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {name}"))
        async with open_database(url, read_only=True) as database:
            assert await database.run(text("SELECT 1 FROM events LIMIT 1"))
        await admin.run(text(f"GRANT UPDATE ON leaders TO {name}"))
    async with open_database(url, read_only=True) as database:
        with pytest.raises(BerthError, match="can change the log, and cannot take the role berth_reader"):
            await database.run(text("SELECT 1 FROM events LIMIT 1"))


async def test_a_wrong_question_is_named_and_an_odd_name_is_only_unknown(console):
    wrong = [
        ("at", "yesterday"),
        ("at", "2026-03-01T00:00:00"),
        ("kind", "queue"),
        ("limit", "0"),
        ("nmae", "x"),
    ]
    for key, value in wrong:
        assert key in (await console.ask("subject", 400, **{key: value}))["error"]
    for path in ("cluster", "waiting", "evictions", "search", "subject", "why"):
        assert "in the future" in (await console.ask(path, 400, at="2999-01-01T00:00:00Z"))["error"]
    await console.ask("cluster", 400, at="0001-01-01T00:00:00+23:00")
    for name in ("", "\0", "'; --", "%", "a/b/c", "名前"):
        answer = await console.ask("subject", name=name)
        assert (answer["standing"]["kind"], answer["timeline"], answer["evictions"]) == (None, [], [])
        assert (await console.ask("why", name=name))["state"] == "unknown"
