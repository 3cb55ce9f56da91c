"""Who evicted whom."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from sqlalchemy import (
    BigInteger,
    Text,
    any_,
    bindparam,
    false,
    func,
    or_,
    select,
)
from sqlalchemy.dialects.postgresql import (
    ARRAY,
)

from berth_log.postgres.database import Database
from berth_log.postgres.statement import Statement
from berth_log.postgres.tables import (
    ALLOCATIONS,
    AUDIT_EVICTIONS,
    BATCHES,
    PODS,
)
from berth_query.job_names import job_title
from berth_query.scope import EVERYTHING, Scope


def _latest() -> Statement:
    eviction = AUDIT_EVICTIONS.c
    until, names = bindparam("until", type_=BigInteger), bindparam("names", type_=ARRAY(Text))
    among = bindparam("among", type_=ARRAY(Text))
    last_batch = select(BATCHES.c.recorded_at).where(BATCHES.c.last_position == until).subquery("last_batch")
    name = func.unnest(names).column_valued("wanted")
    named_pods = select(PODS.c.uid).where(
        PODS.c.namespace == func.split_part(name, "/", 1),
        func.split_part(name, "/", 2).in_([PODS.c.name, PODS.c.group_name]),
    )
    pods_on_named_nodes = select(ALLOCATIONS.c.pod_uid.collate("C")).where(ALLOCATIONS.c.node == any_(names))
    member = PODS.alias("member")
    of_claimant = (
        select(member.c.group_key, member.c.labels)
        .where(
            member.c.namespace == func.split_part(eviction.claimant, "/", 1),
            member.c.group_name == func.split_part(eviction.claimant, "/", 2),
        )
        .limit(1)
    )
    return Statement(
        select(
            eviction.ordered_at,
            eviction.namespace + "/" + eviction.pod,
            eviction.claimant,
            eviction.rule,
            eviction.why,
            func.coalesce(eviction.evicted_at <= last_batch.c.recorded_at, false()),
            *(of_claimant.with_only_columns(it).scalar_subquery() for it in of_claimant.selected_columns),
        )
        .where(
            eviction.position <= until,
            or_(
                among.is_(None),
                eviction.namespace == any_(among),
                func.split_part(eviction.claimant, "/", 1) == any_(among),
            ),
            or_(
                func.cardinality(names) == 0,
                eviction.claimant == any_(names),
                eviction.pod_uid.in_(named_pods),
                eviction.pod_uid.in_(pods_on_named_nodes),
            ),
        )
        .order_by(eviction.position.desc())
        .limit(bindparam("limit", type_=BigInteger))
    )


_LATEST = _latest()


class EvictionRow(Struct):
    time: datetime
    victim: str
    claimant: str
    rule: str
    why: str
    carried_out: bool
    job: str  # The claimant, as its user knows it.


async def read_evictions(
    database: Database, until: int, limit: int, names: Sequence[str] = (), scope: Scope = EVERYTHING
) -> list[EvictionRow]:
    """The latest first. With names, only those by or of these pods and groups, or from these nodes."""
    rows = await database.run(_LATEST, until=until, limit=limit, names=names, among=scope.listed)
    return [
        EvictionRow(time, victim, claimant, rule, why, carried_out, job_title(claimant, key, labels))
        for time, victim, claimant, rule, why, carried_out, key, labels in rows
    ]
