"""Viewers who show a Kubernetes token. They see the namespaces whose pods they may list."""

import hashlib

from berth_console.state_cache import StateCache
from berth_kube.reviews import Recent, Reviewer
from berth_query.scope import Scope
from berth_query.scope.lookups import read_namespaces


class Tenants:
    def __init__(self, reviewer: Reviewer, cache: StateCache) -> None:
        self._reviewer, self._cache = reviewer, cache
        self._scopes = Recent[Scope | None]()

    async def scope_of(self, token: str) -> Scope | None:
        """None if Kubernetes does not know the token."""

        async def ask() -> Scope | None:
            if (user := await self._reviewer.user_of(token)) is None:
                return None
            return Scope(user.username, await self._reviewer.namespaces_of(user, self._namespaces))

        return await self._scopes.get(hashlib.sha256(token.encode()).digest(), ask)

    async def _namespaces(self) -> set[str]:
        """A group that is not admitted may have no pods."""
        groups = (await self._cache.at(None)).state.queues.groups.values()
        return {it.namespace for it in groups}.union(await read_namespaces(self._cache.database))
