"""Serves the API to the Kubernetes API server, which forwards its users' requests."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from berth_kube.client import Api
from berth_kube.reviews import Reviewer, User
from berth_log.postgres.database import Database
from berth_model.errors import BadInput, BerthError
from berth_model.text import printable
from berth_query.scope import Scope
from berth_query.scope.lookups import read_namespaces
from berth_runtime.certificate import Certificate
from berth_runtime.reloads import Reloads
from berth_visibility import discovery
from berth_visibility import resources as r
from berth_visibility.front_proxy import FrontProxy, read_front_proxy
from berth_visibility.resources import Question, Refused
from berth_visibility.workers import Workers

RELOAD_SECONDS = 5.0
_MAX_HEADERS = 10_000  # There is one for each of a user's groups.
_MAX_NAME = 600
_HEALTH_PATH = "/healthz"
_USER = web.RequestKey("user", User)
_REASONS = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    405: "MethodNotAllowed",
    413: "RequestEntityTooLarge",
    429: "TooManyRequests",
    500: "InternalError",
    503: "ServiceUnavailable",
    504: "Timeout",
}

logger = logging.getLogger(__name__)


class VisibilityServer:
    def __init__(self, api: Api, database: Database, certificate: Certificate, workers: Workers) -> None:
        self._api, self._database, self._certificate, self._workers = api, database, certificate, workers
        self._reviewer, self._proxy = Reviewer(api), FrontProxy()
        self._reloads = Reloads()

    async def serve(self, host: str, port: int, on_ready: Callable[[int], None]) -> None:
        """Until cancelled. `on_ready` is told the port."""
        app = web.Application(middlewares=[self._guard], client_max_size=r.MAX_BODY_BYTES)
        app.add_routes(
            [web.get(_HEALTH_PATH, _healthy), *(web.get(it, _discover) for it in discovery.DOCUMENTS)]
        )
        for it in r.RESOURCES:
            path, answer = f"{r.PATH}/namespaces/{{namespace}}/{it.plural}", partial(self._answer, it)
            app.add_routes(
                [web.post(path, answer) if it.verb == "create" else web.get(f"{path}/{{name:[^/]+}}", answer)]
            )
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=5, max_headers=_MAX_HEADERS
        )
        await runner.setup()
        try:
            await self._reload_proxy(runner)
            if not self._proxy.authorities:
                logger.error(
                    "nobody can be answered while kube-apiserver has no --requestheader-client-ca-file"
                )
            try:
                await web.TCPSite(
                    runner, host, port, ssl_context=self._certificate.listening_context()
                ).start()
            except OSError as error:
                raise BadInput(f"cannot listen on {host}:{port}: {error.strerror}") from None
            on_ready(runner.addresses[0][1])
            while True:
                await asyncio.sleep(RELOAD_SECONDS)
                await self._reloads.attempt("certificate", self._certificate.reload)
                await self._reloads.attempt(
                    "description of the front proxy", partial(self._reload_proxy, runner)
                )
        finally:
            await runner.cleanup()

    async def _reload_proxy(self, runner: web.AppRunner) -> bool:
        proxy = await read_front_proxy(self._api)
        if proxy.authorities != self._proxy.authorities:
            self._certificate.trust_clients_of(proxy.authorities)
            # They were verified against the former ones.
            for connection in runner.server.connections if runner.server else ():
                connection.force_close()
        former, self._proxy = self._proxy, proxy
        return proxy != former

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path != _HEALTH_PATH:
                peer = self._certificate.verified_client(request.get_extra_info("ssl_object"))
                if (user := self._proxy.user_of(peer, request.headers.items())) is None:
                    raise Refused(401, "this API answers only through the Kubernetes API server")
                request[_USER] = user
            return await handler(request)
        except Refused as refusal:
            return _status(refusal.code, str(refusal))
        except web.HTTPRequestEntityTooLarge:
            return _status(413, f"a request may have {r.MAX_BODY_BYTES // 2**20} MiB")
        except web.HTTPClientError as error:
            return _status(
                error.status, f"{error.reason.lower()}; `kubectl berth --help` says what can be asked"
            )
        except BerthError as error:
            # Its words name servers, which are none of the caller's business.
            logger.error("%s", error)
            return _status(503, "Berth cannot read its log, or cannot ask Kubernetes about your rights")

    async def _answer(self, resource: r.Resource, request: web.Request) -> web.Response:
        user = request[_USER]
        async with self._workers.admitting(user.username):
            question = await _read_question(resource, request)
            question.scope = await self._scope_of(user, question)
            status = await self._workers.answer(question)
        metadata = {"name": request.match_info.get("name", ""), "namespace": question.namespace}
        answer = {"apiVersion": r.API_VERSION, "kind": resource.kind, "metadata": metadata, "status": status}
        return _json(answer, 201 if resource.verb == "create" else 200)

    async def _scope_of(self, user: User, question: Question) -> Scope:
        named = {it.namespace(question.namespace) for it in question.objects}
        if len(named) > r.MAX_NAMESPACES:
            raise Refused(400, f"one check may have objects of {r.MAX_NAMESPACES} namespaces")
        first, slash, _ = question.name.partition("/")
        named |= {question.namespace, *([first] if slash else [])}

        async def candidates() -> set[str]:
            return named.union(await read_namespaces(self._database))

        scope = Scope(user.username, await self._reviewer.namespaces_of(user, candidates))
        if scope.namespaces == frozenset():  # Spares a worker.
            raise Refused(403, str(scope.refusal(first if slash else question.namespace)))
        return scope


async def _read_question(resource: r.Resource, request: web.Request) -> Question:
    namespace, name = request.match_info["namespace"], request.match_info.get("name", "")
    if len(namespace) + len(name) > _MAX_NAME:
        raise Refused(400, f"a name may have {_MAX_NAME} characters")
    question = Question(resource.plural, printable(namespace), printable(name.replace(r.SLASH, "/")))
    try:
        if resource is r.HISTORIES:
            question.history = msgspec.convert(dict(request.query), r.HistoryOptions, strict=False)
        if resource is r.CHECKS:
            question.objects = msgspec.json.decode(await request.read(), type=r.Check).spec.objects
            msgspec.json.encode(question)  # What is nested too deeply for the worker fails here.
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Refused(400, f"the request is wrong: {printable(str(error), 200)}") from None
    return question


async def _healthy(_: web.Request) -> web.Response:
    """Also while Postgres is away. An API that is not ready holds up the deletion of namespaces."""
    return web.Response(text="ok\n")


async def _discover(request: web.Request) -> web.Response:
    document, content_type = discovery.document(request.path, request.headers.get("Accept", ""))
    return _json(document, 200, content_type)


def _status(code: int, message: str) -> web.Response:
    status = {"status": "Failure", "message": message, "reason": _REASONS.get(code, ""), "code": code}
    response = _json({"apiVersion": "v1", "kind": "Status", "metadata": {}, **status}, code)
    if code == 429:
        response.headers["Retry-After"] = "3"
    return response


def _json(value: object, code: int, content_type: str = "application/json") -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=code, headers={"Content-Type": content_type})
