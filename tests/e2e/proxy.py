"""A proxy before the API server, which can be told to give a broken proxy's answers."""

import contextlib
from collections import Counter

import aiohttp
from aiohttp import web
from yarl import URL

from berth_kube.credentials import Credentials
from tests.kube.mock import write_kubeconfig


class Proxy:
    def __init__(self, session, access):
        self._session, self._access = session, access
        self._spoil, self._watches = None, set()
        self.spoilt = Counter()  # Lists, by path.

    def spoil(self, spoil):
        """`spoil` makes a list's answer of the real one. Watches meanwhile end with a 410, which leads to a list."""
        self._spoil = spoil
        self.spoilt.clear()
        for watch in self._watches:
            watch.close()

    async def handle(self, request):
        is_watch, access = "watch" in request.query, self._access
        if self._spoil and is_watch:
            return web.Response(status=410)
        url = URL(str(access.server).rstrip("/") + request.raw_path, encoded=True)
        headers = {"Authorization": access.authorization} if access.authorization else {}
        async with self._session.get(url, ssl=access.tls, headers=headers) as real:
            if not is_watch:
                body = await real.read()
                if self._spoil:
                    self.spoilt[request.path] += 1
                    return self._spoil(body)
                return web.Response(status=real.status, body=body)
            answer = web.StreamResponse(status=real.status)
            self._watches.add(real)
            with contextlib.suppress(aiohttp.ClientError, ConnectionError):
                await answer.prepare(request)
                while not self._spoil and (chunk := await real.content.readany()):
                    await answer.write(chunk)
            self._watches.discard(real)
            return answer


@contextlib.asynccontextmanager
async def proxy_for(kubeconfig, folder):
    """With a kubeconfig that leads through it. It passes reads only."""
    access = await Credentials(kubeconfig).current()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        proxy = Proxy(session, access)
        runner = web.ServerRunner(web.Server(proxy.handle, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        try:
            yield proxy, write_kubeconfig(folder, f"http://127.0.0.1:{runner.addresses[0][1]}")
        finally:
            await runner.cleanup()
