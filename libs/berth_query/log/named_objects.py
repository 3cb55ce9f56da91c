"""What a name can mean in the log, which also knows what is gone. The name may lack its namespace."""

from sqlalchemy import Text, bindparam, func, or_, select

from berth_log.postgres.database import Database
from berth_log.postgres.statement import Statement
from berth_log.postgres.tables import PODS
from berth_query.job_names import readings
from berth_query.log.history import read_history
from berth_query.log.job_groups import read_job_groups
from berth_query.views.details import Kind, SearchResult

_MAX_NAMESPACES = 20
_NAME = bindparam("name", type_=Text)
_HAS_POD = func.bool_or(PODS.c.name == _NAME)
# It reads the whole table.
_NAMESPACES = Statement(
    select(PODS.c.namespace, _HAS_POD)
    .where(or_(func.strpos(PODS.c.group_name, _NAME) > 0, func.starts_with(PODS.c.name, _NAME)))
    .group_by(PODS.c.namespace)
    .order_by(_HAS_POD.desc(), func.min(func.length(PODS.c.group_name)), PODS.c.namespace)
    .limit(_MAX_NAMESPACES)
)


async def find_in_log(database: Database, kind: Kind | None, typed: str, until: int) -> list[SearchResult]:
    """Of the objects that the log had by that position."""

    async def known(*names: SearchResult) -> list[SearchResult]:
        wanted = (it for it in names if kind in (None, it.kind))
        return [it for it in wanted if await read_history(database, it.kind, it.name, 1, until)]

    kinds: tuple[Kind, ...] = ("pod", "group", "device") if "/" in typed else ("node", "device")
    for each in kinds:
        if found := await known(SearchResult(each, typed)):
            return found
    for job in readings(typed, "") if kind in (None, "pod", "group") else ():
        if not job.name:
            continue
        rows = [(job.namespace, False)] if job.namespace else await database.run(_NAMESPACES, name=job.name)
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
