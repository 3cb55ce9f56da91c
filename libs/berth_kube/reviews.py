"""Asks the API server who somebody is and whose pods they may list."""

import asyncio
import hashlib
import re
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

import msgspec

from berth_kube.client import Api

T = TypeVar("T")

KEEP_SECONDS = 10.0
_MAX_KEPT = 100_000
_AT_ONCE = 16
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


class User(msgspec.Struct, frozen=True):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, list[str]] = {}


class _Verdict(msgspec.Struct):
    allowed: bool = False
    authenticated: bool = False
    user: User = User()


class _Review(msgspec.Struct):
    status: _Verdict = msgspec.field(default_factory=_Verdict)


class Recent(Generic[T]):
    """The answers of the last KEEP_SECONDS. Callers who ask the same at once share one request."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, tuple[float, asyncio.Future[T]]] = {}  # The oldest first.

    async def get(self, key: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
        now = time.monotonic()
        while self._answers:
            oldest = next(iter(self._answers))
            if self._answers[oldest][0] > now and len(self._answers) < _MAX_KEPT:
                break
            del self._answers[oldest]
        if key not in self._answers:
            self._answers[key] = now + KEEP_SECONDS, asyncio.ensure_future(ask())
        try:
            return await asyncio.shield(self._answers[key][1])
        except Exception:
            self._answers.pop(key, None)
            raise


class Reviewer:
    """Every call raises `ApiError` or `Unreachable` if the API server gives no verdict."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._rights = Recent[bool]()
        # Apart, so that a flood of wrong tokens does not hold up those who are known.
        self._token_turns, self._access_turns = asyncio.Semaphore(_AT_ONCE), asyncio.Semaphore(_AT_ONCE)

    async def user_of(self, token: str) -> User | None:
        async with self._token_turns:
            verdict = await self._review("authentication", "TokenReview", {"token": token})
        return verdict.user if verdict.authenticated else None

    async def namespaces_of(
        self, user: User, among: Callable[[], Awaitable[Iterable[str]]]
    ) -> frozenset[str] | None:
        """Those whose pods the user may list, or None for all. Kubernetes can only be asked about one at a time."""
        if await self._may_list_pods(user, ""):
            return None
        names, allowed = filter(_NAMESPACE.fullmatch, set(await among())), set[str]()

        async def ask_in_turn() -> None:
            for name in names:
                if await self._may_list_pods(user, name):
                    allowed.add(name)

        await asyncio.gather(*(ask_in_turn() for _ in range(_AT_ONCE // 2)))
        return frozenset(allowed)

    async def _may_list_pods(self, user: User, namespace: str) -> bool:
        async def ask() -> bool:
            attributes = {"namespace": namespace, "verb": "list", "version": "v1", "resource": "pods"}
            spec = {"user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra}
            async with self._access_turns:
                verdict = await self._review(
                    "authorization", "SubjectAccessReview", spec | {"resourceAttributes": attributes}
                )
            return verdict.allowed

        return await self._rights.get((hashlib.sha256(msgspec.json.encode(user)).digest(), namespace), ask)

    async def _review(self, group: str, kind: str, spec: dict[str, Any]) -> _Verdict:
        version = f"{group}.k8s.io/v1"
        body = {"apiVersion": version, "kind": kind, "spec": spec}
        answer = await self._api.post(f"/apis/{version}/{kind.lower()}s", body)
        return msgspec.json.decode(answer, type=_Review).status
