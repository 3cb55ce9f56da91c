"""The events of one pod, group, node, device or ResourceClaim. The usual queries run on an index."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    Text,
    and_,
    any_,
    bindparam,
    cast,
    func,
    or_,
    select,
    true,
    union_all,
)
from sqlalchemy.dialects.postgresql import (
    ARRAY,
)

from berth_log.postgres.database import Database
from berth_log.postgres.statement import Statement, unindexed
from berth_log.postgres.tables import (
    ALLOCATIONS,
    CHECKPOINT,
    EVENTS,
    PODS,
)
from berth_log.store.object_index import object_key
from berth_query.device_names import require_one_node, split_device_name
from berth_query.log import dra_history
from berth_query.log.job_groups import read_job_groups
from berth_query.log.stored_events import StoredEvent, query_stored_events, with_writers

_NAMESPACE, _NAME = bindparam("namespace", type_=Text), bindparam("name", type_=Text)
_DEVICE = bindparam("device", type_=Text)
_UNTIL, _LIMIT = bindparam("until", type_=BigInteger), bindparam("limit", type_=BigInteger)
_HAS_DEVICE = ALLOCATIONS.c.devices.contains(
    func.jsonb_build_array(func.jsonb_build_object("device", _DEVICE))
)

_PODS_NAMED = Statement(
    select(PODS.c.uid, PODS.c.group_key).where(
        or_(and_(PODS.c.namespace == _NAMESPACE, PODS.c.name == _NAME), PODS.c.uid == _NAME)
    )
)
_PODS_OF_GROUP = Statement(
    select(PODS.c.uid, PODS.c.group_key).where(PODS.c.namespace == _NAMESPACE, PODS.c.group_name == _NAME)
)
# The allocations on a node, or on one of its devices: where each began, and whose it was.
_ALLOCATIONS = Statement(
    select(ALLOCATIONS.c.position, ALLOCATIONS.c.pod_uid)
    .where(
        ALLOCATIONS.c.node == any_(bindparam("nodes", type_=ARRAY(Text))),
        unindexed(ALLOCATIONS.c.position) <= _UNTIL,
        or_(_DEVICE == "", _HAS_DEVICE),
    )
    .order_by(unindexed(ALLOCATIONS.c.position).desc())
    .limit(_LIMIT)
)
_NODES_WITH_DEVICE = Statement(
    select(func.substr(EVENTS.c.about, len("Node:") + 1))
    .distinct()
    .where(
        EVENTS.c.about.between(bindparam("first", type_=Text), bindparam("last", type_=Text)),
        func.strpos(cast(EVENTS.c.body, Text), '"id":' + cast(func.to_json(_DEVICE), Text)) > 0,
    )
)
# For when retention has trimmed the node's last event. It reads the whole table.
_NODES_THAT_GRANTED = Statement(
    select(ALLOCATIONS.c.node)
    .distinct()
    .where(
        _HAS_DEVICE, bindparam("node", type_=Text).in_(["", ALLOCATIONS.c.node]), select(CHECKPOINT).exists()
    )
)


def _events_in_scope() -> Statement:
    """Its parameters are the fields of `_Scope` and of `_Window`."""
    objects, groups, holders = (bindparam(it, type_=ARRAY(Text)) for it in ("objects", "groups", "holders"))
    starts = bindparam("starts", type_=ARRAY(BigInteger))
    allocation = func.unnest(starts, holders).table_valued("start", "pod").render_derived("allocation")
    release = (
        select(EVENTS)
        .where(
            EVENTS.c.about == allocation.c.pod,
            EVENTS.c.position > allocation.c.start,
            EVENTS.c.type == "allocation.released",
        )
        .order_by(unindexed(EVENTS.c.position))
        .limit(1)
        .lateral("release")
    )
    found = union_all(
        select(EVENTS).where(EVENTS.c.about == any_(objects)),
        select(EVENTS).where(EVENTS.c.about == any_(groups), ~func.starts_with(EVENTS.c.type, "fact.")),
        select(EVENTS).where(EVENTS.c.position == any_(starts)),
        select(release).join_from(allocation, release, true()),
    ).subquery("found")
    return with_writers(
        select(found)
        .where(unindexed(found.c.position) <= _UNTIL)
        .order_by(found.c.position.desc())
        .limit(_LIMIT)
    )


_EVENTS = _events_in_scope()

END_OF_LOG = 2**62


class _Window(NamedTuple):
    limit: int
    until: int


class _Scope(NamedTuple):
    objects: list[str]
    groups: list[str] = []  # Of a pod: what is decided for its gang is decided for it.
    starts: list[int] = []  # The positions at which allocations began.
    holders: list[str] = []  # The pod of each.


async def read_history(
    database: Database, kind: str | None, name: str, limit: int, until: int = END_OF_LOG
) -> list[StoredEvent]:
    """The latest events, oldest first. Without a kind, those of the first kind that has the name."""
    window = _Window(limit, until)
    for each in [kind] if kind else _SCOPES:
        scope = await _SCOPES[each](database, name, window)
        if events := await query_stored_events(database, _EVENTS, **window._asdict(), **scope._asdict()):
            # A corrected allocation and its correction end with the same release.
            return list({entry.position: entry for entry in events}.values())
    return []


async def read_named_history(
    database: Database, kind: str | None, typed: str, namespace: str, limit: int, until: int = END_OF_LOG
) -> list[StoredEvent]:
    """As `read_history`, and else of all the groups of the job that its user calls so. `namespace` may be empty."""
    for each in [kind] if kind else _SCOPES:
        name = f"{namespace}/{typed}" if each in ("pod", "group", "claim") and "/" not in typed else typed
        if events := await read_history(database, each, name, limit, until):
            return events
    if kind not in (None, "group"):
        return []
    window, groups = _Window(limit, until), await read_job_groups(database, typed, namespace or "default")
    scope = _Scope([it for group in groups for it in (await _group(database, group, window)).objects])
    return await query_stored_events(database, _EVENTS, **window._asdict(), **scope._asdict())


def _split(name: str) -> dict[str, str]:
    namespace, _, own = name.rpartition("/")
    return {"namespace": namespace or "default", "name": own}


async def _pod(database: Database, name: str, window: _Window) -> _Scope:
    pods = await database.run(_PODS_NAMED, **_split(name))
    return _Scope([uid for uid, _ in pods], [group for _, group in pods])


async def _group(database: Database, name: str, window: _Window) -> _Scope:
    pods = await database.run(_PODS_OF_GROUP, **_split(name))
    return _Scope(["/".join(_split(name).values()), *{key for pod in pods for key in pod}])


async def _node(database: Database, name: str, window: _Window) -> _Scope:
    return await _allocations(database, [name], "", window)


async def _device(database: Database, name: str, window: _Window) -> _Scope:
    node, device = split_device_name(name)
    first, last = [object_key("Node", node)] * 2 if node else ("Node:", "Node;")
    rows = await database.run(_NODES_WITH_DEVICE, device=device, first=first, last=last)
    nodes = [each for (each,) in rows or await database.run(_NODES_THAT_GRANTED, device=device, node=node)]
    if not nodes:
        return _claimed(*await dra_history.of_device(database, node, device, *window))
    require_one_node(device, nodes)
    return await _allocations(database, nodes, device, window)


async def _claim(database: Database, name: str, window: _Window) -> _Scope:
    namespace, own = _split(name).values()
    return _claimed(*await dra_history.of_claim(database, namespace, own, *window))


def _claimed(objects: list[str], allocations: dict[int, str]) -> _Scope:
    return _Scope(objects, starts=list(allocations), holders=list(allocations.values()))


async def _allocations(database: Database, nodes: list[str], device: str, window: _Window) -> _Scope:
    allocations = await database.run(_ALLOCATIONS, nodes=nodes, device=device, **window._asdict())
    return _Scope(
        [object_key("Node", node) for node in nodes],
        starts=[position for position, _ in allocations],
        holders=[pod for _, pod in allocations],
    )


_SCOPES: dict[str, Callable[[Database, str, _Window], Awaitable[_Scope]]] = {
    "pod": _pod,
    "group": _group,
    "node": _node,
    "device": _device,
    "claim": _claim,
}
