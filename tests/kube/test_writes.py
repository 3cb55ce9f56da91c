"""Writes, against a server that says whatever bytes a test likes."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp
import pytest

from berth_kube import client
from berth_kube.client import connect
from berth_model.errors import Unreachable
from tests.kube.mock import write_kubeconfig

HANG_UP, SILENCE = object(), object()


def answer(body, *headers):
    return b"\r\n".join((b"HTTP/1.1 201 Created", b"Content-Length: %d" % len(body), *headers, b"", body))


@asynccontextmanager
async def scripted(folder, *scripts, prefix=""):
    """Yields the API, and for each connection its request lines. A script is the pieces of one answer."""
    scripts, connections, serving = list(scripts), [], []

    async def serve(reader, writer):
        connections.append(lines := [])
        serving.append(asyncio.current_task())
        try:
            while True:
                lines.append((await reader.readuntil(b"\r\n\r\n{}")).partition(b"\r\n")[0].decode())
                for piece in scripts.pop(0):
                    if piece is HANG_UP:
                        return
                    if piece is not SILENCE:
                        writer.write(piece)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}{prefix}"
        async with connect(write_kubeconfig(folder, url)) as api:
            yield api, connections
        await asyncio.gather(*serving)


WHOLE = {
    "with a length": ([answer(b"one")], 1),
    "in chunks": (
        [b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n", b"2\r\nne\r\n0\r\n\r\n"],
        1,
    ),
    "after an interim answer": ([b"HTTP/1.1 100 Continue\r\n\r\n", answer(b"one")], 1),
    "as the connection's last": ([answer(b"one", b"Connection: close")], 2),
    "with another that nobody asked for": ([answer(b"one") + answer(b"stray")], 2),
}


@pytest.mark.parametrize(("script", "expected_connections"), WHOLE.values(), ids=WHOLE.keys())
async def test_each_write_gets_its_own_answer(tmp_path, script, expected_connections):
    async with scripted(tmp_path, script, [answer(b"two")]) as (api, connections):
        assert [await api.post("/a", {}), await api.post("/b", {})] == [b"one", b"two"]
    assert len(connections) == expected_connections


BROKEN = {
    "broke in the middle": [answer(b"one")[:-1], HANG_UP],
    "no usable answer": [b"SSH-2.0\r\n"],
}


@pytest.mark.parametrize(("words", "script"), BROKEN.items(), ids=BROKEN.keys())
async def test_a_write_without_a_whole_answer_is_not_repeated(tmp_path, words, script):
    async with scripted(tmp_path, script, [answer(b"two")]) as (api, connections):
        with pytest.raises(Unreachable, match=words):
            await api.post("/a", {})
        assert await api.post("/b", {}) == b"two"
    assert connections == [["POST /a HTTP/1.1"], ["POST /b HTTP/1.1"]]


async def test_a_silent_server_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "REQUEST_TIMEOUT", aiohttp.ClientTimeout(total=0.05))
    async with scripted(tmp_path, [SILENCE]) as (api, _):
        with pytest.raises(Unreachable, match="did not answer in time"):
            await api.post("/a", {})


async def test_a_cancelled_write_takes_its_connection_with_it(tmp_path):
    async with scripted(tmp_path, [SILENCE], [answer(b"two")]) as (api, connections):
        first = asyncio.create_task(api.post("/a", {}))
        while not any(connections):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        first.cancel()
        assert await api.post("/b", {}) == b"two"
    assert len(connections) == 2


async def test_a_path_stays_one_path_under_the_servers_own(tmp_path):
    async with scripted(tmp_path, [answer(b"")], [answer(b"")], prefix="/cluster/") as (api, connections):
        for path in ("/a?dryRun=All", "/b c"):
            await api.post(path, {})
    assert connections == [["POST /cluster/a?dryRun=All HTTP/1.1", "POST /cluster/b%20c HTTP/1.1"]]
