"""Who is asking. The API server says so in headers, which count only with its front-proxy client certificate."""

import ssl
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from berth_kube.client import Api
from berth_kube.reviews import User
from berth_model.errors import BadInput

_CONFIG_MAP = "extension-apiserver-authentication"


class _ConfigMap(msgspec.Struct):
    data: dict[str, str] = {}


class FrontProxy(NamedTuple):
    """As the API server publishes it. With no authorities, nobody is believed."""

    authorities: str = ""
    allowed_names: tuple[str, ...] = ()  # Empty for any.
    username_headers: tuple[str, ...] = ()
    uid_headers: tuple[str, ...] = ()
    group_headers: tuple[str, ...] = ()
    extra_prefixes: tuple[str, ...] = ()

    def user_of(
        self, certificate: Mapping[str, Any] | None, headers: Iterable[tuple[str, str]]
    ) -> User | None:
        """The certificate is one that the handshake has verified against the authorities."""
        if not (self.authorities and certificate and self._allows(certificate)):
            return None
        lines = [(name.lower(), _as_utf8(value)) for name, value in headers if value]

        def values(names: Iterable[str]) -> list[str]:
            return [value for wanted in names for name, value in lines if name == wanted.lower()]

        extra: dict[str, list[str]] = {}
        for prefix in map(str.lower, self.extra_prefixes):
            for name, value in lines:
                if name.startswith(prefix):
                    extra.setdefault(unquote(name.removeprefix(prefix)), []).append(value)
        if not (names := values(self.username_headers)):
            return None
        return User(
            names[0], next(iter(values(self.uid_headers)), ""), tuple(values(self.group_headers)), extra
        )

    def _allows(self, certificate: Mapping[str, Any]) -> bool:
        if ssl.cert_time_to_seconds(certificate["notAfter"]) < time.time():  # A connection can outlive it.
            return False
        names = [value for part in certificate["subject"] for key, value in part if key == "commonName"]
        # Of several, Kubernetes reads the last.
        return not self.allowed_names or (bool(names) and names[-1] in self.allowed_names)


async def read_front_proxy(api: Api) -> FrontProxy:
    body = await api.get(f"/api/v1/namespaces/kube-system/configmaps/{_CONFIG_MAP}")
    data = msgspec.json.decode(body, type=_ConfigMap).data

    def listed(key: str) -> tuple[str, ...]:
        try:
            names = msgspec.json.decode(data.get(f"requestheader-{key}") or "null", type=list[str] | None)
        except msgspec.DecodeError:
            raise BadInput(
                f"the ConfigMap {_CONFIG_MAP}: requestheader-{key} is not a list of names"
            ) from None
        return tuple(name.strip() for name in names or ())

    keys = ("allowed-names", "username-headers", "uid-headers", "group-headers", "extra-headers-prefix")
    return FrontProxy(data.get("requestheader-client-ca-file", ""), *map(listed, keys))


def _as_utf8(value: str) -> str:
    return value.encode(errors="surrogateescape").decode(errors="replace")
