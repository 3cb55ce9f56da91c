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
from typing import Any

import yaml
from kubernetes.aio.config import ConfigException, kube_config, load_incluster_config
from yarl import URL

from berth_model.errors import BadInput

logger = logging.getLogger(__name__)

REREAD_SECONDS = 60.0
LOAD_TIMEOUT_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class Access:
    server: URL
    tls: ssl.SSLContext | bool
    tls_server_name: str | None
    proxy: str | None = field(repr=False)
    authorization: str | None = field(repr=False)


@dataclass(repr=False)
class _Settings:
    """Takes the place of the client's `Configuration`, which reads proxy variables by rules of its own."""

    host: str = ""
    api_key: dict[str, str] = field(default_factory=dict)
    ssl_ca_cert: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    verify_ssl: bool = True
    tls_server_name: str | None = None
    proxy: str | None = None
    lifetime_seconds: float | None = None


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
                settings = await _from_file(self._kubeconfig) if self._kubeconfig else _from_cluster()
                self._access = _access(settings, self._kubeconfig or "the service account")
                self._stale_at = time.monotonic() + (settings.lifetime_seconds or REREAD_SECONDS)
            except BadInput as error:
                if not self._access:
                    raise
                # A file caught halfway through its rotation must not take working credentials away.
                logger.warning("keeping the previous credentials: %s", error)
                # The copy tells the callers queued behind us that a renewal was tried.
                self._access = replace(self._access)
                self._stale_at = time.monotonic() + 5
            return self._access


def _from_cluster() -> _Settings:
    settings = _Settings()
    try:
        load_incluster_config(settings, try_refresh_token=False)
    except (ConfigException, OSError) as error:
        raise BadInput(f"not running in a cluster ({error}); name a kubeconfig with --kubeconfig") from None
    return settings


async def _from_file(path: Path) -> _Settings:
    settings = _Settings()
    document = _read_yaml(path)
    # The loader only logs the failure of an exec plugin, and would go on without credentials.
    complaints: list[logging.LogRecord] = []

    def intercept(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            complaints.append(record)
        return False

    kube_config.logger.addFilter(intercept)
    try:
        loader = kube_config.KubeConfigLoader(document, config_base_path=str(path.parent))
        async with asyncio.timeout(LOAD_TIMEOUT_SECONDS):
            await loader.load_and_set(settings)
    except TimeoutError:
        raise BadInput(f"kubeconfig {path}: its credential plugin did not answer") from None
    except (ConfigException, OSError) as error:
        raise BadInput(f"kubeconfig {path}: {error}") from None
    except (AttributeError, LookupError, TypeError, ValueError):
        raise BadInput(f"kubeconfig {path}: its current context, cluster or user is malformed") from None
    finally:
        kube_config.logger.removeFilter(intercept)
    if complaints:
        cause = " ".join(complaints[0].getMessage().split())
        raise BadInput(f"kubeconfig {path}: its credential plugin failed: {cause}")
    if expiry := getattr(loader, "exec_plugin_expiry", None):
        settings.lifetime_seconds = max(1.0, 0.9 * (expiry.timestamp() - time.time()))
    return settings


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        document = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise BadInput(f"cannot read kubeconfig {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        where = f" (line {mark.line + 1})" if mark else ""
        raise BadInput(f"kubeconfig {path} is not valid YAML{where}") from None
    if not isinstance(document, dict):
        raise BadInput(f"{path} is not a kubeconfig: it has no clusters, users and contexts")
    return document


def _access(settings: _Settings, source: Path | str) -> Access:
    server = URL()
    with suppress(ValueError):
        server = URL(settings.host)
    if server.scheme not in ("http", "https") or not server.host:
        raise BadInput(f"{source}: the cluster's server must be a URL like https://HOST:PORT")
    authorization = settings.api_key.get("BearerToken", "").strip()
    if not (authorization.isascii() and authorization.isprintable()):
        raise BadInput(f"{source}: the token holds characters that no token has")
    tls: ssl.SSLContext | bool = True
    if server.scheme == "https":
        files = (settings.ssl_ca_cert, settings.cert_file, settings.key_file)
        try:
            contents = tuple(Path(name).read_bytes() for name in files if name)
            tls = _tls_context(*files, verify=settings.verify_ssl, _contents=contents)
        except OSError as error:
            raise BadInput(f"{source}: a certificate or key cannot be used: {error.strerror}") from None
    proxy = settings.proxy or proxy_from_environment(server)
    return Access(server.with_user(None), tls, settings.tls_server_name, proxy, authorization or None)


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
