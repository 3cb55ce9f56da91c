"""Answers the API server's AdmissionReviews over TLS. Whatever goes wrong here lets the pod through."""

import asyncio
import base64
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from berth_model.errors import BadInput
from berth_model.text import printable
from berth_runtime.certificate import Certificate
from berth_runtime.config import read_config
from berth_runtime.reloads import Reloads
from berth_webhook.admission import AdmissionResult, Json, PodMutator
from berth_webhook.patch import differences

RELOAD_SECONDS = 1
MAX_REVIEW_BYTES = 8 * 2**20  # The API server takes objects of up to 3 MiB.
MAX_WARNINGS = 10

logger = logging.getLogger(__name__)


class _Kind(msgspec.Struct):
    kind: str = ""


class _Request(msgspec.Struct):
    uid: str
    kind: _Kind
    operation: str = ""
    namespace: str = ""
    object: Json | None = None


class _Review(msgspec.Struct):
    request: _Request


class Webhook:
    def __init__(self, admission: PodMutator, certificate: Certificate, config_file: Path | None) -> None:
        self._admission, self._certificate, self._config_file = admission, certificate, config_file
        self._config = read_config(config_file)
        self._reloads = Reloads()

    async def serve(self, host: str, port: int, on_ready: Callable[[int], None]) -> None:
        """Until cancelled. `on_ready` is told the port."""
        app = web.Application(client_max_size=MAX_REVIEW_BYTES)
        app.add_routes([web.post("/webhook", self._answer), web.get("/healthz", _healthy)])
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=5)
        await runner.setup()
        try:
            site = web.TCPSite(runner, host, port, ssl_context=self._certificate.listening_context())
            try:
                await site.start()
            except OSError as error:
                raise BadInput(f"cannot listen on {host}:{port}: {error.strerror}") from None
            on_ready(runner.addresses[0][1])
            while True:
                await asyncio.sleep(RELOAD_SECONDS)
                await self._reloads.attempt("certificate", self._certificate.reload)
                await self._reloads.attempt("configuration", self._reload_config)
        finally:
            await runner.cleanup()

    def _reload_config(self) -> bool:
        former, self._config = self._config, read_config(self._config_file)
        return self._config != former

    async def _answer(self, http: web.Request) -> web.Response:
        try:
            request = msgspec.json.decode(await http.read(), type=_Review).request
        except (msgspec.DecodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"not an AdmissionReview: {printable(str(error), 200)}") from None
        response: dict[str, Any] = {"uid": request.uid, "allowed": True}
        if request.object and (request.kind.kind, request.operation) == ("Pod", "CREATE"):
            response |= _as_response(request.object, self._judge(request.object, request.namespace))
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=msgspec.json.encode(review), content_type="application/json")

    def _judge(self, pod: Json, namespace: str) -> AdmissionResult:
        try:
            return self._admission.review(pod, namespace, self._config)
        except Exception:
            logger.exception("letting a pod in %s through unchanged", printable(namespace, 63))
            return AdmissionResult(pod, ("Berth's webhook could not read this pod, and left it as it is.",))


async def _healthy(http: web.Request) -> web.Response:
    return web.Response(text="ok\n")


def _as_response(pod: Json, verdict: AdmissionResult) -> dict[str, Any]:
    if verdict.refusal:
        return {"allowed": False, "status": {"code": 403, "message": printable(verdict.refusal)}}
    response: dict[str, Any] = {"warnings": [printable(each) for each in verdict.warnings[:MAX_WARNINGS]]}
    if patch := list(differences(pod, verdict.pod)):
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(patch)).decode()}
    return response
