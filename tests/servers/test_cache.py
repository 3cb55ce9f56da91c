import asyncio
import os

import pytest

from berth_model.errors import BadInput
from berth_servers import cache, programs


async def test_installs_at_the_same_time_and_later_do_the_work_once(tmp_path):
    calls = []

    async def install(prefix, scratch):
        calls.append(prefix)
        await asyncio.sleep(0)
        (prefix / "tool").touch()

    async def install_and_look():
        await cache.install_once(tmp_path / "tool-1", install)
        return (tmp_path / "tool-1" / "tool").exists()

    assert await asyncio.gather(install_and_look(), install_and_look()) == [True, True]
    assert await install_and_look()
    assert len(calls) == 1


async def test_an_interrupted_install_starts_afresh(tmp_path):
    async def interrupted(prefix, scratch):
        (prefix / "half").touch()
        raise asyncio.CancelledError

    async def whole(prefix, scratch):
        (prefix / "whole").touch()

    with pytest.raises(asyncio.CancelledError):
        await cache.install_once(tmp_path / "tool", interrupted)
    await cache.install_once(tmp_path / "tool", whole)
    assert (tmp_path / "tool" / "whole").exists()
    assert not (tmp_path / "tool" / "half").exists()


async def test_programs_are_readable_by_others_whatever_the_umask(tmp_path):
    async def install(prefix, scratch):
        (prefix / "tool").touch(mode=0o777)

    before = os.umask(0o077)
    try:
        await cache.install_once(tmp_path / "cache" / "tool-1", install)
    finally:
        os.umask(before)
    for made in ("cache", "cache/tool-1", "cache/tool-1/tool"):
        assert (tmp_path / made).stat().st_mode & 0o777 == 0o755


async def test_a_cache_that_cannot_be_written_names_the_setting(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BERTH_CACHE_DIR", str(tmp_path / "file"))
    with pytest.raises(BadInput, match="set BERTH_CACHE_DIR"):
        await programs.fetch_kubernetes()


async def test_nats_on_the_path_is_preferred(tmp_path, monkeypatch):
    (tmp_path / "nats-server").symlink_to(await programs.fetch_nats())
    monkeypatch.setenv("PATH", str(tmp_path))
    assert await programs.fetch_nats() == tmp_path / "nats-server"


async def test_without_nats_and_apt_the_message_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("BERTH_CACHE_DIR", str(tmp_path))
    with pytest.raises(BadInput, match=r"install nats-server 2\.9 or later"):
        await programs.fetch_nats()
