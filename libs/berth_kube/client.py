"""Requests to the Kubernetes API on raw bytes. Callers decode just the fields that they need."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from enum import StrEnum
from functools import partial
from http.client import responses as status_phrases
from pathlib import Path

import aiohttp
import msgspec

from berth_kube.credentials import Credentials
from berth_model.errors import BerthError, Unreachable

MAX_CONNECTIONS = 100
MAX_RETRIES = 10
MAX_RETRY_AFTER_SECONDS = 60
CONNECT_TIMEOUT_SECONDS = 10
REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=CONNECT_TIMEOUT_SECONDS)

# Compressing a list costs the API server more time than sending it plain.
_HEADERS = {"User-Agent": "berth", "Accept": "application/json", "Accept-Encoding": "identity"}


class Patch(StrEnum):
    MERGE = "application/merge-patch+json"
    STRATEGIC = "application/strategic-merge-patch+json"
    JSON = "application/json-patch+json"
    APPLY = "application/apply-patch+yaml"


class _Cause(msgspec.Struct):
    reason: str = ""


class Details(msgspec.Struct, frozen=True):
    """The object that a Status is about."""

    name: str = ""
    kind: str = ""  # Mostly the resource, such as `pods`.
    group: str = ""


class _Details(Details, frozen=True):
    causes: list[_Cause] | None = None


class _Status(msgspec.Struct):
    kind: str = ""
    code: int = 500
    reason: str = ""
    message: str = ""
    details: _Details | None = None


class ApiError(BerthError):
    """A refusal. Only one that `is_status` surely comes from the API server; any other may be a proxy's."""

    def __init__(
        self,
        status: int,
        reason: str,
        message: str,
        causes: tuple[str, ...] = (),
        details: Details = Details(),  # noqa: B008
        is_status: bool = True,
    ) -> None:
        super().__init__(status, reason, message, causes, details, is_status)
        self.status, self.reason, self.message = status, reason, message
        self.causes, self.details, self.is_status = causes, details, is_status

    def __str__(self) -> str:
        who = "the API server" if self.is_status else "the API server, or a proxy before it,"
        return " ".join(f"{who} answered {self.status} {self.reason}: {self.message}".split())

    @property
    def is_gone(self) -> bool:
        """The API server says that the object in `details` does not exist. A 404 for a path names none."""
        return self.is_status and (self.status, self.reason) == (404, "NotFound") and bool(self.details.name)

    @classmethod
    def from_body(cls, body: bytes, http_status: int | None = None) -> "ApiError":
        try:
            status = msgspec.json.decode(body, type=_Status)
        except (msgspec.DecodeError, UnicodeError):  # Proxies and unknown paths answer in plain text.
            status = _Status()
        code = http_status or status.code
        phrase = status_phrases.get(code, "")
        if (status.kind, status.code) != ("Status", code):
            return cls(code, phrase, body[:200].decode(errors="replace").strip(), is_status=False)
        about = status.details or _Details()
        causes = tuple(cause.reason for cause in about.causes or ())
        details = Details(about.name, about.kind, about.group)
        return cls(code, status.reason or phrase, status.message, causes, details)


class Api:
    """Every call raises `ApiError` for a refusal and `Unreachable` for no answer."""

    def __init__(self, session: aiohttp.ClientSession, credentials: Credentials, server: str) -> None:
        self._session, self._credentials = session, credentials
        self.server = server

    async def get(self, path: str, **query: str | int) -> bytes:
        return await self._call("GET", path, query=query)

    async def post(self, path: str, body: object) -> bytes:
        return await self._call("POST", path, body)

    async def put(self, path: str, body: object) -> bytes:
        return await self._call("PUT", path, body)

    async def patch(self, path: str, body: object, kind: Patch = Patch.MERGE) -> bytes:
        return await self._call("PATCH", path, body, content_type=kind.value)

    async def delete(self, path: str, body: object = None) -> bytes:
        return await self._call("DELETE", path, body)

    async def stream(
        self, path: str, query: Mapping[str, str | int], *, max_silence_seconds: float
    ) -> AsyncGenerator[bytes, None]:
        """The body of a long GET, in pieces of whatever has arrived. An empty one says that it has begun.

        The caller retries, since it has to know that it is falling behind.
        """
        limits = aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_SECONDS, sock_read=max_silence_seconds)
        try:
            async with await self._open("GET", path, query, None, {}, limits, max_retries=0) as response:
                yield b""
                while chunk := await response.content.readany():
                    yield chunk
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable(error) from error

    async def _call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str | int] | None = None,
        content_type: str = "application/json",
    ) -> bytes:
        data = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": content_type} if data else {}
        try:
            async with await self._open(method, path, query, data, headers, REQUEST_TIMEOUT) as response:
                return await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable(error) from error

    async def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str | int] | None,
        data: bytes | None,
        headers: dict[str, str],
        limits: aiohttp.ClientTimeout,
        max_retries: int = MAX_RETRIES,
    ) -> aiohttp.ClientResponse:
        """A successful response. Stale credentials are renewed once, and `Retry-After` is obeyed."""
        retries, renewed = 0, False
        while True:
            access = await self._credentials.current()
            response = await self._session.request(
                method,
                self.server + path,
                params=query,
                data=data,
                headers=headers | {"Authorization": access.authorization}
                if access.authorization
                else headers,
                ssl=access.tls,
                server_hostname=access.tls_server_name,
                proxy=access.proxy,
                timeout=limits,
                allow_redirects=False,
            )
            if 200 <= response.status < 300:
                return response
            async with response:
                body = await response.read()
            # No variable holds the error: its traceback would make a cycle with this frame, and keep every caller's.
            refusal = partial(ApiError.from_body, body, response.status)
            retry_after = response.headers.get("Retry-After", "")
            if response.status == 401 and not renewed:
                renewed = True
                await self._credentials.renew(access)
            elif retries < max_retries and retry_after.isdecimal() and _is_temporary(refusal()):
                retries += 1
                await asyncio.sleep(min(int(retry_after), MAX_RETRY_AFTER_SECONDS))
            else:
                raise refusal()

    def _unreachable(self, error: Exception) -> Unreachable:
        if isinstance(error, TimeoutError):
            cause = "it did not answer in time"
        elif isinstance(error, ConnectionRefusedError):
            cause = "connection refused"
        elif isinstance(error, aiohttp.ClientConnectorError):
            refused = isinstance(error.os_error, ConnectionRefusedError)
            cause = "connection refused" if refused else error.os_error.strerror or str(error.os_error)
        elif isinstance(error, aiohttp.ClientPayloadError):
            cause = "the connection broke in the middle of its answer"
        elif isinstance(error, aiohttp.ClientResponseError | aiohttp.InvalidURL):
            # Their text quotes URLs, and a proxy's may hold a password.
            cause = f"no usable answer from it or its proxy ({type(error).__name__})"
        else:
            cause = str(error) or type(error).__name__
        return Unreachable(" ".join(f"cannot reach the API server at {self.server}: {cause}".split()))


def _is_temporary(error: ApiError) -> bool:
    # An eviction that a disruption budget forbids is a 429 too, but it is an answer and not throttling.
    return error.status >= 500 or (error.status == 429 and "DisruptionBudget" not in error.causes)


@asynccontextmanager
async def connect(kubeconfig: Path | None, max_connections: int = MAX_CONNECTIONS) -> AsyncIterator[Api]:
    """Use the named kubeconfig, or with None the pod's service account. Never the user's default cluster."""
    credentials = Credentials(kubeconfig)
    access = await credentials.current()
    server = str(access.server).rstrip("/")
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=max_connections),
        headers=_HEADERS,
        cookie_jar=aiohttp.DummyCookieJar(),
        read_bufsize=1 << 20,
    ) as session:
        yield Api(session, credentials, server)
