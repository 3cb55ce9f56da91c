"""The serving certificate, which is renewed under a running server."""

import ssl
from pathlib import Path
from typing import Any
from weakref import WeakSet

from berth_model.errors import BadInput


class Certificate:
    def __init__(self, chain: Path, key: Path, verifies_clients: bool = False) -> None:
        self._files, self._verifies_clients = (chain, key), verifies_clients
        self._authorities = ""
        self._trusted = WeakSet[ssl.SSLContext]()  # Those that were made with the present authorities.
        self._content = self._read()
        self._current = self._load()

    def listening_context(self) -> ssl.SSLContext:
        """Each handshake is handed to the pair that loaded last, so a half-written one is never served."""

        def switch(connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, listening: object) -> None:
            connection.context = self._current

        context = self._load()
        context.sni_callback = switch
        return context

    def reload(self) -> bool:
        """Whether there was a new one. After BadInput the former one stays in use."""
        content = self._read()
        if content == self._content:
            return False
        self._current, self._content = self._load(self._authorities), content
        self._trusted.add(self._current)
        return True

    def trust_clients_of(self, authorities: str) -> None:
        """In PEM. After BadInput the former ones stay in use."""
        self._current = self._load(authorities)
        self._authorities, self._trusted = authorities, WeakSet([self._current])

    def verified_client(self, connection: ssl.SSLObject | None) -> dict[str, Any] | None:
        """Its certificate, if it showed one that the present authorities have signed."""
        return connection.getpeercert() if connection and connection.context in self._trusted else None

    def _read(self) -> list[bytes]:
        try:
            return [file.read_bytes() for file in self._files]
        except OSError as error:
            raise BadInput(f"{error.filename}: {error.strerror}") from None

    def _load(self, authorities: str = "") -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(*self._files, password="")  # Else OpenSSL would prompt for one.
        except OSError:
            chain, key = self._files
            raise BadInput(f"{chain} and {key} are not a PEM certificate and its unencrypted key") from None
        if self._verifies_clients:
            _verify_clients(context, authorities)
        return context


def _verify_clients(context: ssl.SSLContext, authorities: str) -> None:
    context.verify_mode = ssl.CERT_OPTIONAL  # The kubelet's probes have none.
    # As Kubernetes verifies: any listed certificate is a root, and need not have every extension.
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    # A resumed session is not verified again, so it would outlive its authority.
    context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
    try:
        if authorities:
            context.load_verify_locations(cadata=authorities)
    except (OSError, TypeError, ValueError):
        raise BadInput("the authorities for client certificates are not in PEM") from None
