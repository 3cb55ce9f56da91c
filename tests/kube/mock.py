"""A scripted API server, for the answers that a real one cannot be made to give."""

import asyncio
import json
from typing import NamedTuple

import yaml
from aiohttp import web


class Request(NamedTuple):
    method: str
    query: dict
    authorization: str | None
    body: bytes


class MockServer:
    """Gives its answers in order, then holds every further request open."""

    def __init__(self):
        self.url = ""
        self.answers = []
        self.requests = []

    async def handle(self, request):
        authorization = request.headers.get("Authorization")
        self.requests.append(
            Request(request.method, dict(request.query), authorization, await request.read())
        )
        if not self.answers:
            await asyncio.Future()
        answer = self.answers.pop(0)
        return await answer(request) if callable(answer) else answer


def ok():
    return web.json_response({})


def status(code, cause=None):
    details = {"causes": [{"reason": cause}]} if cause else {}
    return {"kind": "Status", "code": code, "reason": "Refused", "message": "no", "details": details}


def refusal(code, *, retry_after=None, cause=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return web.json_response(status(code, cause), status=code, headers=headers)


def thing(name, version="1", **fields):
    return {"metadata": {"name": name, "uid": f"uid-{name}", "resourceVersion": version}, **fields}


def page(*items, version="1", next_page=""):
    return web.json_response(
        {"kind": "ThingList", "metadata": {"resourceVersion": version, "continue": next_page}, "items": items}
    )


def event(kind, item):
    return json.dumps({"type": kind, "object": item}).encode() + b"\n"


def stream(*chunks, then="end"):
    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for chunk in chunks:
            await response.write(chunk)
        if then == "hang":
            await asyncio.Future()
        if then == "drop":
            request.transport.close()
        return response

    return answer


def write_kubeconfig(folder, server, user=None, **cluster):
    path = folder / "kubeconfig"
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": server, **cluster}}],
        "users": [{"name": "test", "user": user or {"token": "s3cret"}}],
    }
    path.write_text(yaml.safe_dump(config))
    return path
