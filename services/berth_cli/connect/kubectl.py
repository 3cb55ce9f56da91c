"""Reaches the visibility API through kubectl, so that every kind of kubeconfig works just as it does there."""

import subprocess
from pathlib import Path
from typing import Generic, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from berth_model.errors import BadInput, BerthError
from berth_model.text import quoted
from berth_visibility import resources as r

T = TypeVar("T")

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# The API server's own words where this API is not registered, or is down.
_ADVICE = {
    "could not find the requested resource": "Berth's visibility API is off; see visibility.enabled in its chart",
    "unable to handle the request": "Berth's visibility API is down, which does not stop scheduling",
}


class _Answer(msgspec.Struct, Generic[T]):
    status: T


class Kubectl:
    def __init__(
        self, namespace: str | None, context: str | None, kubeconfig: str | None, user: str | None
    ) -> None:
        flags = {"context": context, "kubeconfig": kubeconfig, "as": user}
        self._flags = [f"--{name}={value}" for name, value in flags.items() if value]
        self._path = f"{r.PATH}/namespaces/{_segment(namespace or self._default_namespace())}"

    def get(self, resource: r.Resource, name: str, status: type[T], **options: object) -> T:
        query = urlencode({key: value for key, value in options.items() if value})
        path = f"{self._path}/{resource.plural}/{_segment(name.replace('/', r.SLASH))}?{query}"
        return self._ask(status, "get", f"--raw={path}")

    def create(self, resource: r.Resource, spec: object, status: type[T]) -> T:
        body = msgspec.json.encode({"apiVersion": r.API_VERSION, "kind": resource.kind, "spec": spec})
        if len(body) > r.MAX_BODY_BYTES:
            raise BadInput(
                f"the manifests have more than {r.MAX_BODY_BYTES // 2**20} MiB; check fewer at once"
            )
        return self._ask(status, "create", f"--raw={self._path}/{resource.plural}", "--filename=-", body=body)

    def _default_namespace(self) -> str:
        context = self._run(
            "config", "view", "--minify", "--output=jsonpath={.contexts[0].context.namespace}"
        )
        if (
            context.returncode and _POD_NAMESPACE.exists()
        ):  # In a pod, such as a notebook, with no kubeconfig.
            return _POD_NAMESPACE.read_text().strip()
        return context.stdout.decode(errors="replace") or "default"

    def _ask(self, status: type[T], *arguments: str, body: bytes | None = None) -> T:
        result = self._run(*arguments, body=body)
        if result.returncode:
            words = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            words = words.partition("): ")[2] if words.startswith("Error from server (") else words
            words = words.removeprefix("error: ")
            raise BerthError(next((advice for sign, advice in _ADVICE.items() if sign in words), words))
        try:
            return msgspec.json.decode(result.stdout, type=_Answer[status]).status  # type: ignore[valid-type]
        except msgspec.DecodeError as error:
            raise BerthError(
                f"cannot read the answer ({error}); install the cluster's version of Berth"
            ) from None

    def _run(self, *arguments: str, body: bytes | None = None) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                ["kubectl", *self._flags, *arguments], input=body, capture_output=True, check=False
            )
        except OSError as error:
            raise BadInput(f"cannot run kubectl: {error.strerror}") from None


def _segment(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or "%" in name:
        raise BadInput(f"{quoted(name)} is not a name")
    return quote(name, safe=r.SLASH, errors="replace")
