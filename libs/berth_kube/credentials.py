"""Where the API server is and how to prove who we are, read again whenever that may have changed."""

import asyncio
import functools
import ipaddress
import logging
import ssl
import time
import urllib.request
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from yarl import URL

from berth_kube.account import Account, read_service_account
from berth_model.errors import BadInput

logger = logging.getLogger(__name__)

REREAD_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class Access:
    server: URL
    tls: ssl.SSLContext | bool
    tls_server_name: str | None
    proxy: str | None = field(repr=False)
    authorization: str | None = field(repr=False)


class Credentials:
    """Loading everything afresh is the one way that renews certificates, token files and plugins alike."""

    def __init__(self, kubeconfig: Path | None) -> None:
        self._kubeconfig = kubeconfig
        self._access: Access | None = None
        self._stale_at = 0.0
        self._loading = asyncio.Lock()

    async def current(self) -> Access:
        if self._access and time.monotonic() < self._stale_at:
            return self._access
        return await self.renew(self._access)

    async def renew(self, stale: Access | None) -> Access:
        """Load again, once for all the callers that found the same credentials stale."""
        async with self._loading:
            if self._access and self._access is not stale:
                return self._access
            try:
                account = await _read_account(self._kubeconfig)
                self._access = _access(account, self._kubeconfig or "the service account")
                self._stale_at = time.monotonic() + (account.lifetime_seconds or REREAD_SECONDS)
            except BadInput as error:
                if not self._access:
                    raise
                # A file caught halfway through its rotation must not take working credentials away.
                logger.warning("keeping the previous credentials: %s", error)
                # The copy tells the callers queued behind us that a renewal was tried.
                self._access = replace(self._access)
                self._stale_at = time.monotonic() + 5
            return self._access


async def _read_account(kubeconfig: Path | None) -> Account:
    if kubeconfig is None:
        return read_service_account()
    # Kubernetes' client takes 14 MiB, which a service in a pod is spared.
    from berth_kube.kubeconfig import read_kubeconfig

    return await read_kubeconfig(kubeconfig)


def _access(account: Account, source: Path | str) -> Access:
    server = URL()
    with suppress(ValueError):
        server = URL(account.host)
    if server.scheme not in ("http", "https") or not server.host:
        raise BadInput(f"{source}: the cluster's server must be a URL like https://HOST:PORT")
    authorization = account.api_key.get("BearerToken", "").strip()
    if not (authorization.isascii() and authorization.isprintable()):
        raise BadInput(f"{source}: the token holds characters that no token has")
    tls: ssl.SSLContext | bool = True
    if server.scheme == "https":
        files = (account.ssl_ca_cert, account.cert_file, account.key_file)
        try:
            contents = tuple(Path(name).read_bytes() for name in files if name)
            tls = _tls_context(*files, verify=account.verify_ssl, _contents=contents)
        except OSError as error:
            raise BadInput(f"{source}: a certificate or key cannot be used: {error.strerror}") from None
    proxy = account.proxy or proxy_from_environment(server)
    return Access(server.with_user(None), tls, account.tls_server_name, proxy, authorization or None)


@functools.lru_cache(maxsize=8)
def _tls_context(
    authority: str | None, certificate: str | None, key: str | None, *, verify: bool, _contents: object
) -> ssl.SSLContext:
    """Cached by the files' contents, because a new context makes aiohttp drop its open connections."""
    context = ssl.create_default_context(cafile=authority)
    # Python 3.13 demands extensions that many cluster authorities lack and kubectl does not ask for.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if certificate:
        context.load_cert_chain(certificate, key, password="")
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def proxy_from_environment(server: URL) -> str | None:
    """As kubectl does it: never for loopback, and NO_PROXY may list address ranges."""
    host = server.host or ""
    proxies = urllib.request.getproxies()
    if host == "localhost" or urllib.request.proxy_bypass(f"{host}:{server.port}"):
        return None
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        if address.is_loopback:
            return None
        for entry in proxies.get("no", "").split(","):
            with suppress(ValueError):
                if address in ipaddress.ip_network(entry.strip(), strict=False):
                    return None
    proxy = proxies.get(server.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
