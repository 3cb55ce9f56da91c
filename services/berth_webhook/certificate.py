"""The serving certificate, which is renewed under a running server."""

import ssl
from pathlib import Path

from berth_model.errors import BadInput


class Certificate:
    def __init__(self, chain: Path, key: Path) -> None:
        self._files = (chain, key)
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
        self._current, self._content = self._load(), content
        return True

    def _read(self) -> list[bytes]:
        try:
            return [file.read_bytes() for file in self._files]
        except OSError as error:
            raise BadInput(f"{error.filename}: {error.strerror}") from None

    def _load(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(*self._files, password="")  # Else OpenSSL would prompt for one.
        except OSError:
            chain, key = self._files
            raise BadInput(f"{chain} and {key} are not a PEM certificate and its unencrypted key") from None
        return context
