"""Finds things by name among what a caller may see, so that no answer depends on the names of the rest."""

from copy import copy
from typing import Any, TypeVar, cast

from sqlalchemy import func, select

from berth_log.postgres.database import Database
from berth_log.postgres.statement import Statement
from berth_log.postgres.tables import PODS
from berth_model.state import State
from berth_query.job_names import readings
from berth_query.scope import Scope

T = TypeVar("T")


def _namespaces() -> Statement:
    """One step in the index for each, however many pods there were."""
    found = select(func.min(PODS.c.namespace).label("name")).cte("found", recursive=True)
    after = select(func.min(PODS.c.namespace)).where(PODS.c.namespace > found.c.name).scalar_subquery()
    found = found.union_all(select(after).where(found.c.name.is_not(None)))
    return Statement(select(found.c.name).where(found.c.name.is_not(None)))


_NAMESPACES = _namespaces()


async def read_namespaces(database: Database) -> list[str]:
    """Those that have had pods."""
    return [name for (name,) in await database.run(_NAMESPACES)]


def own_part(scope: Scope, state: State) -> State:
    """Only for reading. It lists none of the others' pods and groups, while their charges still count."""
    if not scope.is_limited:
        return state
    part = copy(state)
    part.pods = {uid: pod for uid, pod in state.pods.items() if scope.sees(pod.namespace)}
    part.queues = copy(state.queues)
    part.queues.groups = {key: it for key, it in state.queues.groups.items() if scope.sees(it.namespace)}
    return part


def with_own_part(scope: Scope, explainer: T) -> T:
    """It finds names in the caller's part of the state, and still decides on the whole."""
    narrowed: Any = copy(explainer)
    narrowed.state = own_part(scope, narrowed.state)
    return cast(T, narrowed)


def permitted_name(scope: Scope, typed: str, namespace: str) -> str:
    """What to look up for NAME, NAMESPACE/NAME or KIND/NAME. Raises Forbidden for another's namespace."""
    first, slash, _ = typed.partition("/")
    if slash and scope.sees(first):
        return typed
    if slash and not any(it.kind and it.namespace == namespace for it in readings(typed, namespace)):
        raise scope.refusal(first)
    scope.require(namespace)
    # Another tenant may have a namespace that is called like the kind.
    return f"{namespace}/{typed}" if slash else typed
