"""What a name can mean in the log, which also knows what is gone. The name may lack its namespace."""

from sqlalchemy import Text, any_, bindparam, func, or_, select
from sqlalchemy.dialects.postgresql import ARRAY

from berth_log.postgres.database import Database
from berth_log.postgres.statement import Statement
from berth_log.postgres.tables import PODS
from berth_query.job_names import readings
from berth_query.log.history import read_history
from berth_query.log.job_groups import read_job_groups
from berth_query.scope import Scope
from berth_query.views.details import Kind, SearchResult

_MAX_NAMESPACES = 20
_NAME = bindparam("name", type_=Text)
_AMONG = bindparam("among", type_=ARRAY(Text))
_HAS_POD = func.bool_or(PODS.c.name == _NAME)
# It reads the whole table.
_NAMESPACES = Statement(
    select(PODS.c.namespace, _HAS_POD)
    .where(or_(func.strpos(PODS.c.group_name, _NAME) > 0, func.starts_with(PODS.c.name, _NAME)))
    .where(or_(_AMONG.is_(None), PODS.c.namespace == any_(_AMONG)))
    .group_by(PODS.c.namespace)
    .order_by(_HAS_POD.desc(), func.min(func.length(PODS.c.group_name)), PODS.c.namespace)
    .limit(_MAX_NAMESPACES)
)


async def find_in_log(
    database: Database, kind: Kind | None, typed: str, until: int, scope: Scope
) -> list[SearchResult]:
    """Of the objects that the log had by that position."""

    async def known(*names: SearchResult) -> list[SearchResult]:
        wanted = (
            it
            for it in names
            if kind in (None, it.kind) and (it.kind in ("node", "device") or scope.sees_key(it.name))
        )
        return [it for it in wanted if await read_history(database, it.kind, it.name, 1, until)]

    kinds: tuple[Kind, ...] = ("pod", "group", "device") if "/" in typed else ("node", "device")
    for each in kinds:
        if found := await known(SearchResult(each, typed)):
            return found
    for job in readings(typed, "") if kind in (None, "pod", "group") else ():
        if not job.name:
            continue
        rows = (
            [(job.namespace, False)]
            if job.namespace
            else await database.run(_NAMESPACES, name=job.name, among=scope.listed)
        )
        found = []
        for namespace, has_pod in rows:
            pods = (
                await known(SearchResult("pod", f"{namespace}/{typed}")) if has_pod and not job.kind else []
            )
            groups = [] if pods else await read_job_groups(database, typed, namespace)
            found += pods or await known(*(SearchResult("group", it) for it in groups[:_MAX_NAMESPACES]))
        if found:
            return list(dict.fromkeys(found))
    return []
