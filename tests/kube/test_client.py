import json
import socket
import time

import aiohttp
import pytest
from aiohttp import web

from berth_kube import client
from berth_kube.client import ApiError, Patch, connect
from berth_model.errors import Unreachable
from tests.kube.mock import ok, refusal, write_kubeconfig


async def test_every_verb_on_a_real_server(api, config_maps):
    path = f"{config_maps}/a"
    await api.post(config_maps, {"metadata": {"name": "a"}, "data": {"old": "0"}})
    await api.put(path, {"metadata": {"name": "a"}, "data": {"put": "1"}})
    await api.patch(path, {"data": {"merge": "2"}})
    await api.patch(path, {"data": {"strategic": "3"}}, Patch.STRATEGIC)
    await api.patch(path, [{"op": "add", "path": "/data/json", "value": "4"}], Patch.JSON)
    [found] = json.loads(await api.get(config_maps, fieldSelector="metadata.name=a"))["items"]
    assert found["data"] == {"put": "1", "merge": "2", "strategic": "3", "json": "4"}

    with pytest.raises(ApiError, match="409 Conflict"):
        await api.delete(path, {"preconditions": {"uid": "another"}})
    await api.delete(path)
    with pytest.raises(ApiError, match="404 NotFound"):
        await api.get(path)


async def test_only_a_status_that_names_an_object_says_that_it_is_gone(api, config_maps):
    async def refusal_of(path):
        with pytest.raises(ApiError) as caught:
            await api.get(path)
        assert caught.value.status == 404
        return caught.value

    missing = await refusal_of(f"{config_maps}/absent")
    assert missing.is_gone
    assert missing.details == client.Details("absent", "configmaps")
    for path in ("/apis/unknown.example/v1/things/a", "/api/v1/things/a"):
        assert not (await refusal_of(path)).is_gone
    for body in (
        b"Not Found",
        b"{}",
        b"[]",
        b'{"code": 404, "reason": "NotFound", "details": {"name": "a"}}',
    ):
        error = ApiError.from_body(body, 404)
        assert (error.is_status, error.is_gone) == (False, False)


async def test_a_refusal_carries_its_causes(api, config_maps):
    with pytest.raises(ApiError) as caught:
        await api.post(config_maps, {"metadata": {"name": "Not A Name"}})
    error = caught.value
    assert (error.status, error.reason, error.causes) == (422, "Invalid", ("FieldValueInvalid",))
    assert "metadata.name" in error.message


@pytest.mark.parametrize("code", [429, 503])
async def test_a_throttled_write_is_sent_again(server, mock_api, code):
    server.answers = [*(refusal(code, retry_after=0) for _ in range(10)), ok()]
    assert await mock_api.post("/things", {"a": 1}) == b"{}"
    assert [request.body for request in server.requests] == [b'{"a":1}'] * 11


async def test_retry_after_is_waited_out(server, mock_api):
    server.answers = [refusal(429, retry_after=1), ok()]
    started = time.monotonic()
    await mock_api.get("/things")
    assert time.monotonic() - started > 0.9


RAISED = {
    "throttling without end": ({"code": 429, "retry_after": 0}, 11),
    "a disruption budget": ({"code": 429, "retry_after": 0, "cause": "DisruptionBudget"}, 1),
    "a failure without Retry-After": ({"code": 500}, 1),
    "a conflict": ({"code": 409, "retry_after": 0}, 1),
    "a token that is still refused when renewed": ({"code": 401}, 2),
}


@pytest.mark.parametrize(("answer", "attempts"), RAISED.values(), ids=RAISED.keys())
async def test_what_is_raised(server, mock_api, answer, attempts):
    server.answers = [refusal(**answer) for _ in range(20)]
    with pytest.raises(ApiError) as caught:
        await mock_api.post("/things", {})
    assert (caught.value.status, len(server.requests)) == (answer["code"], attempts)


async def test_a_proxys_error_page_becomes_one_line(server, mock_api):
    server.answers = [web.Response(status=502, text="upstream\nis away")]
    with pytest.raises(ApiError, match=r"502 Bad Gateway: upstream is away$"):
        await mock_api.get("/things")


async def test_a_refused_connection_names_the_server(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        async with connect(write_kubeconfig(tmp_path, f"http://me:s3cret@{address}")) as api:
            with pytest.raises(Unreachable, match=f"at http://{address}: connection refused") as caught:
                await api.get("/version")
    assert "s3cret" not in str(caught.value)


async def test_silence_is_unreachable(mock_api, monkeypatch):
    monkeypatch.setattr(client, "REQUEST_TIMEOUT", aiohttp.ClientTimeout(total=0.05))
    with pytest.raises(Unreachable, match="did not answer in time"):
        await mock_api.get("/things")
