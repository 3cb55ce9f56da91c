"""Reads a Postgres URL as libpq does, where asyncpg alone would refuse it or pass over a safeguard."""

import os
import socket
import ssl
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from berth_log.urls import split_url
from berth_model.errors import BadInput

_CONNECT_SECONDS = 5
# With these defaults the kernel gives up on a silent connection after 10 s, in use or not.
_TCP_OPTIONS = {
    "keepalives": (socket.SOL_SOCKET, "SO_KEEPALIVE", 1),
    "keepalives_idle": (socket.IPPROTO_TCP, "TCP_KEEPIDLE", 4),
    "keepalives_interval": (socket.IPPROTO_TCP, "TCP_KEEPINTVL", 2),
    "keepalives_count": (socket.IPPROTO_TCP, "TCP_KEEPCNT", 3),
    "tcp_user_timeout": (socket.IPPROTO_TCP, "TCP_USER_TIMEOUT", 10_000),
}
# What asyncpg cannot do: each parameter's variable, and the values that demand nothing of it.
_UNSUPPORTED = {
    "channel_binding": ("PGCHANNELBINDING", ("disable", "prefer")),
    "gssencmode": ("PGGSSENCMODE", ("disable", "prefer")),
    "require_auth": ("PGREQUIREAUTH", ()),
    "requirepeer": ("PGREQUIREPEER", ()),
    "requiressl": ("PGREQUIRESSL", ("0",)),
    "sslcertmode": ("PGSSLCERTMODE", ("allow",)),
    "sslcompression": ("PGSSLCOMPRESSION", ("0",)),
    "sslcrldir": ("PGSSLCRLDIR", ()),
    "sslsni": ("PGSSLSNI", ("1",)),
    "load_balance_hosts": ("PGLOADBALANCEHOSTS", ("disable",)),
}
_INSTEAD_OF_BINDING = "; sslmode=verify-full with sslrootcert=system also keeps out a server in the middle"


class Host(NamedTuple):
    name: str | None  # None leaves it to PGHOST, a service file or the local socket.
    port: int | None

    def __str__(self) -> str:
        return f"{self.name or 'localhost'}:{self.port or 5432}"


class PostgresUrl:
    def __init__(self, url: str) -> None:
        try:
            parts = split_url(url)
            if parts.scheme not in ("postgresql", "postgres"):
                raise BadInput("the database URL must start with postgresql://")
            login, at, hosts = parts.netloc.rpartition("@")
            query = dict(parse_qsl(parts.query))
            self.hosts = _hosts(hosts or query.get("host", ""), query.get("port", ""))
        except ValueError:
            raise BadInput(
                "the database URL is garbled; write postgresql://USER:PASSWORD@HOST/NAME, percent-encoded"
            ) from None
        _refuse_unsupported(query)
        _trust_system(query)
        self.connect_seconds = _take_number(query, "connect_timeout") or _CONNECT_SECONDS
        self.socket_options = []
        for name, (level, option, default) in _TCP_OPTIONS.items():
            value = _take_number(query, name)
            # 0 is off, or the system's own. Questions are also asked from systems that lack some of these.
            if value != 0 and hasattr(socket, option):
                self.socket_options.append((level, getattr(socket, option), value or default))
        if application := query.pop("fallback_application_name", ""):
            query.setdefault("application_name", application)
        # Several hosts are a primary and its standbys.
        self.target = (
            query.pop("target_session_attrs", "")
            or os.environ.get("PGTARGETSESSIONATTRS")
            or ("read-write" if len(self.hosts) > 1 else None)
        )
        self.dsn = f"postgresql://{login}{at}{parts.path or '/'}?{urlencode(query)}"


def _hosts(names: str, ports: str) -> list[Host]:
    hosts = []
    written = [int(port) if port else None for port in ports.split(",")]
    listed = names.split(",")
    for entry, port in zip(listed, written * len(listed) if len(written) == 1 else written, strict=True):
        if entry.startswith("/") or (entry.count(":") > 1 and not entry.startswith("[")):
            hosts.append(Host(entry, port))
        else:
            own_port = urlsplit(f"//{entry}").port
            name = entry.rpartition(":")[0] if own_port else entry.removesuffix(":")
            hosts.append(Host(unquote(name.strip("[]")) or None, own_port or port))
    return hosts


def _refuse_unsupported(query: dict[str, str]) -> None:
    for name, (variable, harmless) in _UNSUPPORTED.items():
        where = f"`{name}` in the database URL" if name in query else variable
        value = query.pop(name, "") or os.environ.get(variable)
        if value and value not in harmless:
            mend = f"remove it or set it to {harmless[-1]}" if harmless else "remove it"
            instead = _INSTEAD_OF_BINDING if name == "channel_binding" else ""
            raise BadInput(f"{where} asks for what Berth's Postgres driver cannot do: {mend}{instead}")


def _trust_system(query: dict[str, str]) -> None:
    if query.get("sslrootcert", os.environ.get("PGSSLROOTCERT")) != "system":
        return
    # Anybody can get a certificate from a public authority, so only the name proves anything.
    if query.setdefault("sslmode", os.environ.get("PGSSLMODE", "verify-full")) != "verify-full":
        raise BadInput("sslrootcert=system needs sslmode=verify-full")
    if not (authorities := ssl.get_default_verify_paths().cafile):
        raise BadInput("sslrootcert=system, but this system has no file of authorities; set SSL_CERT_FILE")
    query["sslrootcert"] = authorities


def _take_number(query: dict[str, str], name: str) -> int | None:
    if (text := query.pop(name, None)) is None:
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise BadInput(f"`{name}` in the database URL must be a whole number")
    return int(text)
