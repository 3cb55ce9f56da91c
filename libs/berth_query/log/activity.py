"""When each queue's devices were allocated and its pods waited, summed in Postgres to a few rows for each interval.

Each query passes once over `allocations` and `pods`. Of the events it reads only those of pods that Berth never placed.
"""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Float,
    Select,
    Text,
    and_,
    bindparam,
    case,
    cast,
    func,
    literal,
    or_,
    select,
)
from sqlalchemy.dialects.postgresql import array

from berth_log.postgres.database import Database
from berth_log.postgres.statement import Statement, unindexed
from berth_log.postgres.tables import ALLOCATIONS, AUDIT_DEVICE_USAGE, EVENTS, PODS, TIMESTAMP

_SINCE, _UNTIL = bindparam("since", type_=TIMESTAMP), bindparam("until", type_=TIMESTAMP)
_STEP = bindparam("step", type_=Float)

Expression = ColumnElement[Any]


class Change(NamedTuple):
    """All that began or ended in one interval."""

    queue: str
    interval: int  # Counted from 1970.
    net: float
    area: float  # Each change times the seconds from it to the interval's end.


def _changes(periods: Select[*tuple[Any, ...]]) -> Statement:
    """`periods` has a queue, an amount, and when that `began` and `ended`. Those that go on are left out."""
    # The offset keeps the planner from copying the subqueries of a column to each place that reads it.
    period = periods.offset(0).subquery("period")
    began, ended = func.greatest(period.c.began, _SINCE), period.c.ended
    edge = (
        select(
            period.c.queue,
            func.unnest(array([period.c.amount, -period.c.amount])).label("amount"),
            func.unnest(array([func.date_part("epoch", it) for it in (began, ended)])).label("time"),
        )
        .where(began < ended, ended <= _UNTIL)
        .subquery("edge")
    )
    interval = func.floor(edge.c.time.op("/")(_STEP))
    area = edge.c.amount * ((interval + 1) * _STEP - edge.c.time)
    return Statement(
        select(edge.c.queue, cast(interval, BigInteger), func.sum(edge.c.amount), func.sum(area)).group_by(
            edge.c.queue, interval
        )
    )


def _allocated() -> Statement:
    usage = AUDIT_DEVICE_USAGE.c
    return _changes(
        select(
            func.coalesce(usage.queue, "").label("queue"),
            cast(usage.devices, Float).label("amount"),
            func.lower(usage.during).label("began"),
            func.least(func.upper(usage.during), _UNTIL).label("ended"),
        ).where(~func.isempty(usage.during))
    )


def _field(*path: str) -> Expression:
    return func.json_extract_path_text(func.audit.readable(EVENTS.c.body), *path, type_=Text)


def _earliest(value: Expression, about: Expression, *conditions: Expression) -> Expression:
    events = select(value).select_from(EVENTS).where(EVENTS.c.about == about, *conditions)
    return events.order_by(unindexed(EVENTS.c.position)).limit(1).correlate_except(EVENTS).scalar_subquery()


def _wants_no_node(*status: str) -> Expression:
    marks = func.coalesce(*(_field(*status, it) for it in ("node", "deleting", "phase")))
    return marks.is_not(None)  # The log leaves out defaults, such as the phase Pending.


def _waited() -> Statement:
    row, is_observed = ALLOCATIONS.c, EVENTS.c.type == "pod.observed"
    # An adopted pod is bound from the moment that it is charged.
    is_committed = row.bound_at.is_distinct_from(row.opened_at)
    placed = (
        select(
            row.pod_uid,
            func.max(row.queue).label("queue"),
            func.min(row.opened_at).filter(is_committed).label("committed_at"),
        )
        .where(row.state != "held", func.coalesce(row.release_reason, "").not_in(["hold-ended", "void"]))
        .group_by(row.pod_uid)
        .subquery("placed")
    )
    was_berths = _earliest(_field("pod", "other_scheduler").is_(None), PODS.c.uid, is_observed)
    gave_up_at = _earliest(
        EVENTS.c.recorded_at,
        PODS.c.uid,
        or_(
            EVENTS.c.type == "pod.removed",
            and_(is_observed, _wants_no_node("pod", "status")),
            and_(EVENTS.c.type == "pod.progressed", _wants_no_node("status")),
        ),
    )
    ended = case(
        (placed.c.committed_at.is_not(None), placed.c.committed_at),
        (was_berths, gave_up_at),
    )
    queue = func.coalesce(
        placed.c.queue,
        _earliest(_field("fact", "queue"), PODS.c.group_key, EVENTS.c.type == "fact.observed"),
        _earliest(_field("pod", "member", "queue"), PODS.c.uid, is_observed),
        "",
    )
    return _changes(
        select(
            queue.label("queue"),
            cast(literal(1), Float).label("amount"),
            PODS.c.first_seen_at.label("began"),
            ended.label("ended"),
        )
        .select_from(PODS.outerjoin(placed, placed.c.pod_uid.collate("C") == PODS.c.uid))
        .where(or_(placed.c.pod_uid.is_(None), placed.c.queue.is_not(None)))
    )


_ALLOCATED, _WAITED = _allocated(), _waited()


async def read_allocated(database: Database, since: datetime, until: datetime, step: int) -> list[Change]:
    """In devices. The queue is empty for the pods of other schedulers."""
    return [Change(*row) for row in await database.run(_ALLOCATED, since=since, until=until, step=step)]


async def read_waited(database: Database, since: datetime, until: datetime, step: int) -> list[Change]:
    """In pods, of the waits that had ended by `until`.

    The queue is empty for a pod that was never placed, if neither it nor its PodGroup names one.
    """
    return [Change(*row) for row in await database.run(_WAITED, since=since, until=until, step=step)]
