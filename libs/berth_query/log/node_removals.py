"""Nodes that were deleted, and the jobs that ran on them."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from sqlalchemy import BigInteger, Text, any_, bindparam, func, or_, select, true
from sqlalchemy.dialects.postgresql import JSONB

from berth_log.postgres.database import Database
from berth_log.postgres.statement import Statement, unindexed
from berth_log.postgres.tables import ALLOCATIONS, EVENTS, PODS
from berth_query.job_names import job_title


def _latest() -> Statement:
    row, node = ALLOCATIONS.c, func.substr(EVENTS.c.about, len("Node:") + 1)
    group = PODS.c.namespace + "/" + PODS.c.group_name
    pod = func.jsonb_build_array(group, row.namespace + "/" + row.pod, PODS.c.group_key, PODS.c.labels)
    ran = (
        select(func.jsonb_agg(pod, type_=JSONB).label("pods"))
        .join_from(ALLOCATIONS, PODS, PODS.c.uid == row.pod_uid.collate("C"))
        .where(
            row.node == node.collate("default"),
            row.queue.is_not(None),
            row.bound_at <= EVENTS.c.recorded_at,
            or_(row.released_at.is_(None), row.released_at >= EVENTS.c.recorded_at),
        )
        .correlate(EVENTS)
        .lateral("ran")
    )
    removals = (
        select(EVENTS.c.position)
        .where(
            EVENTS.c.type == "node.removed",
            unindexed(EVENTS.c.position) <= bindparam("until", type_=BigInteger),
            or_(bindparam("node", type_=Text) == "", node == bindparam("node", type_=Text)),
        )
        .order_by(EVENTS.c.position.desc())
        .limit(bindparam("limit", type_=BigInteger))
        .correlate(None)
    )
    return Statement(
        select(EVENTS.c.recorded_at, node, ran.c.pods)
        .join_from(EVENTS, ran, true())
        .where(EVENTS.c.position == any_(func.array(removals.scalar_subquery())))
        .order_by(EVENTS.c.position.desc())
    )


_LATEST = _latest()
_LAST = Statement(
    select(EVENTS.c.position, EVENTS.c.recorded_at)
    .where(
        EVENTS.c.type == "node.removed", unindexed(EVENTS.c.position) <= bindparam("until", type_=BigInteger)
    )
    .order_by(EVENTS.c.position.desc())
    .limit(1)
)


class StruckJob(Struct):
    name: str  # Of its group, or of the pod if it is in none.
    job: str
    pods: list[str]


class NodeRemoval(Struct):
    time: datetime
    node: str
    jobs: list[StruckJob]  # Berth's own.


async def read_node_removals(database: Database, until: int, limit: int, node: str = "") -> list[NodeRemoval]:
    """The latest first."""
    return [
        NodeRemoval(time, name, _jobs(pods or ()))
        for time, name, pods in await database.run(_LATEST, until=until, limit=limit, node=node)
    ]


class LatestRemovals:
    """Each costs a look at all the node's allocations, so they are read again only after another removal."""

    def __init__(self, database: Database, limit: int) -> None:
        self._database, self._limit = database, limit
        self._known: tuple[object, list[NodeRemoval]] = [], []

    async def read(self, until: int) -> list[NodeRemoval]:
        last = list(map(tuple, await self._database.run(_LAST, until=until)))
        if last != self._known[0]:
            self._known = last, await read_node_removals(self._database, until, self._limit)
        return self._known[1]


def _jobs(pods: Sequence[tuple[str, str, str, Mapping[str, str]]]) -> list[StruckJob]:
    titles = {(group, pod): job_title(group, key, labels) for group, pod, key, labels in pods}
    jobs: dict[str, StruckJob] = {}
    for (group, pod), title in sorted(titles.items()):
        jobs.setdefault(group, StruckJob(group, title, [])).pods.append(pod)
    return list(jobs.values())
