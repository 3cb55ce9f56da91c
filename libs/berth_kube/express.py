"""Short writes on kept connections. Each pod costs two, and through aiohttp the binder needs 40% more CPU.

httptools parses the answers. Anything beyond a plain request straight to the server is left to aiohttp.
"""

import asyncio
import ssl
from collections.abc import Mapping
from typing import NamedTuple, cast

import httptools
from yarl import URL

from berth_kube.credentials import Access

MAX_CONNECTIONS = 100
# A load balancer may forget an idle connection without a word.
MAX_IDLE_SECONDS = 15


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: str


class BrokenAnswer(OSError):
    """The connection ended, or carried something else than HTTP, before the answer was whole."""


class _Connection(asyncio.Protocol):
    def __init__(self, tls: ssl.SSLContext | bool) -> None:
        self.tls, self.idle_since = tls, 0.0
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[Reply] | None = None
        self._pieces: list[bytes] = []
        self._retry_after = ""

    def send(self, request: bytes) -> "asyncio.Future[Reply]":
        self._reply, self._pieces, self._retry_after = asyncio.get_running_loop().create_future(), [], ""
        self.transport.write(request)
        return self._reply

    def fail(self, error: OSError) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(error)
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.fail(BrokenAnswer("the connection broke in the middle of its answer"))

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.fail(BrokenAnswer("no usable answer from it"))

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"retry-after":
            self._retry_after = value.decode("latin-1")

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            return
        was_asked = self._reply is not None and not self._reply.done()
        if self._reply and was_asked:
            self._reply.set_result(Reply(status, b"".join(self._pieces), self._retry_after))
        if not (was_asked and self._parser.should_keep_alive()):
            self.transport.abort()


class Express:
    def __init__(
        self, server: str, headers: Mapping[str, str], connect_seconds: float, total_seconds: float
    ) -> None:
        self._url = URL(server)
        self._prefix = self._url.raw_path.rstrip("/")
        self._headers = {"Host": self._url.host_port_subcomponent or "", **headers}
        self._connect_seconds, self._total_seconds = connect_seconds, total_seconds
        self._idle: list[_Connection] = []
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)

    def can_send(self, access: Access, path: str) -> bool:
        return not (access.proxy or " " in path) and path.isascii() and path.isprintable()

    async def send(
        self, access: Access, method: str, path: str, headers: Mapping[str, str], body: bytes
    ) -> Reply:
        """Raises OSError for no answer. It never sends twice."""
        lines = "".join([f"{name}: {value}\r\n" for name, value in {**self._headers, **headers}.items()])
        head = f"{method} {self._prefix}{path} HTTP/1.1\r\n{lines}Content-Length: {len(body)}\r\n\r\n"
        loop = asyncio.get_running_loop()
        async with self._slots:
            connection = self._take_idle(access, loop.time()) or await self._connect(access)
            alarm = loop.call_later(self._total_seconds, connection.fail, TimeoutError())
            try:
                reply = await connection.send(head.encode() + body)
            except BaseException:
                connection.transport.abort()
                raise
            finally:
                alarm.cancel()
            connection.idle_since = loop.time()
            self._idle.append(connection)
            return reply

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.abort()

    def _take_idle(self, access: Access, now: float) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            is_fresh = connection.tls is access.tls and now - connection.idle_since < MAX_IDLE_SECONDS
            if is_fresh and not connection.transport.is_closing():
                return connection
            connection.transport.abort()
        return None

    async def _connect(self, access: Access) -> _Connection:
        host, port, is_secure = self._url.raw_host or "", self._url.port or 0, self._url.scheme == "https"
        async with asyncio.timeout(self._connect_seconds):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: _Connection(access.tls),
                host,
                port,
                ssl=access.tls if is_secure else None,
                server_hostname=(access.tls_server_name or host) if is_secure else None,
            )
        return connection
