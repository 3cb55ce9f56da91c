"""Who may ask, and what a browser may do with the answer."""

import hmac
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address

from aiohttp import web
from aiohttp.typedefs import Handler

from berth_console.api import SCOPE, refusal
from berth_console.peers import is_own_user
from berth_model.errors import BadInput, BerthError
from berth_model.text import quoted
from berth_query.scope import EVERYTHING, Scope

HEALTH_PATH = "/healthz"

_TOKEN = re.compile(r"[!-~]{16,1000}")
_KUBERNETES_TOKEN = re.compile(r"Bearer ([!-~]+)")
_NAME = r"[a-z0-9._-]+"
_HOST = re.compile(rf"(?:\[([0-9a-f:.]+)\]|({_NAME}))(?::[0-9]{{1,5}})?")

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

logger = logging.getLogger(__name__)

ScopeOfToken = Callable[[str], Awaitable[Scope | None]]


class Guard:
    """`host` is where the console will listen, and `names` are further ones that browsers may call it by."""

    def __init__(
        self,
        host: str,
        token: str | None = None,
        names: Sequence[str] = (),
        tenants: ScopeOfToken | None = None,
    ) -> None:
        """With `tenants`, it also takes Kubernetes tokens."""
        self._tenants, self._wants_token = tenants, token is not None or tenants is not None
        self._token, self._names = token, {name.lower() for name in names}
        if not self._wants_token and (exposed := [it for it in (host, *names) if not _is_loopback(it)]):
            raise BadInput(
                f"{quoted(exposed[0])} is not loopback, so the console needs a token: "
                "pass --token-file or --kubernetes-tokens, or set BERTH_CONSOLE_TOKEN"
            )
        if token is not None and not _TOKEN.fullmatch(token):
            raise BadInput(
                "the token must be 16 to 1000 ASCII characters without spaces; try `openssl rand -hex 24`"
            )
        if wrong := [name for name in self._names if not re.fullmatch(_NAME, name)]:
            raise BadInput(
                f"--allow-host {quoted(wrong[0])} must be a host name alone, with no scheme or port"
            )
        self._names.add(host.lower())

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == HEALTH_PATH:
            return await handler(request)
        host = request.headers.get("Host", "")
        if not self._is_ours(host):
            return refusal(421, f"the console is not {quoted(host)}; if it is, start it with --allow-host")
        if request.path.startswith("/api/"):
            # Another site could not read the answer, but it could keep the console busy.
            if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
                return refusal(403, "the console answers only its own page")
            try:
                scope = await self._scope_of(request.headers.get("Authorization", ""))
            except BerthError as error:
                logger.error("cannot review a token: %s", error)
                return refusal(503, "the console cannot find out what your token may see")
            if scope is None or scope.namespaces == frozenset():
                return self._challenge(scope)
            request[SCOPE] = scope
            if not self._wants_token and not await is_own_user(request):
                return refusal(
                    403, "the console answers only the user who started it, unless it has --token-file"
                )
        return await handler(request)

    def _is_ours(self, header: str) -> bool:
        """Any site can point a name of its own at this address. It cannot do that with a number."""
        match = _HOST.fullmatch(header.lower())
        name = (match[1] or match[2]) if match else ""
        return _is_loopback(name) or name in self._names or bool(self._wants_token and _address(name))

    async def _scope_of(self, shown: str) -> Scope | None:
        if not self._wants_token:
            return EVERYTHING
        if self._token and shown.isascii() and hmac.compare_digest(shown, f"Bearer {self._token}"):
            return EVERYTHING
        bearer = _KUBERNETES_TOKEN.fullmatch(shown)
        return await self._tenants(bearer[1]) if self._tenants and bearer else None

    def _challenge(self, scope: Scope | None) -> web.Response:
        """Every pod has a valid token, so one that may list no pods sees nothing, not even the nodes."""
        body = {
            "error": "the console needs a token",
            "kubernetes": self._tenants is not None,
            "user": scope.user if scope else "",
        }
        return web.json_response(body, status=401, headers={"WWW-Authenticate": "Bearer"})


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    # An upgrade must not leave a browser with some old modules and some new.
    response.headers.setdefault("Cache-Control", "no-cache")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"
