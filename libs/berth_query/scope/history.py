"""An object's history, as one caller may see it."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import Text, any_, bindparam, select
from sqlalchemy.dialects.postgresql import ARRAY

from berth_log.postgres.database import Database
from berth_log.postgres.statement import Statement
from berth_log.postgres.tables import PODS
from berth_log.store.object_index import about
from berth_model.api import events as e
from berth_model.api.queues import PodGroup
from berth_query.log.history import END_OF_LOG, read_named_history
from berth_query.log.stored_events import StoredEvent
from berth_query.scope import Forbidden
from berth_query.scope.lookups import permitted_name
from berth_query.scope.names import Names, as_written, words_in
from berth_query.scope.redaction import Redactor

_HARDWARE = ("Node", "ResourceSlice")
# Other tenants' events are taken out after the query, and must not crowd out the caller's own.
_LEAST_READ = 5000

_OWNERS = Statement(
    select(PODS.c.uid, PODS.c.namespace, PODS.c.name).where(
        PODS.c.uid == any_(bindparam("uids", type_=ARRAY(Text)))
    )
)


async def read_scoped_history(
    database: Database,
    names: Names,
    kind: str | None,
    typed: str,
    namespace: str,
    limit: int,
    until: int = END_OF_LOG,
) -> list[StoredEvent]:
    """As `read_named_history`. Of a node or a device, it has the hardware's events and those of the caller's pods."""
    if not names.scope.is_limited:
        return await read_named_history(database, kind, typed, namespace, limit, until)
    refusal = None
    if namespace or "/" in typed:
        try:
            typed = permitted_name(names.scope, typed, namespace)
        except Forbidden as error:
            if "/" not in typed or kind not in (None, "device"):
                raise
            kind, refusal = "device", error  # It can still be NODE/ID.
    entries = await read_named_history(database, kind, typed, namespace, max(limit, _LEAST_READ), until)
    if refusal and not entries:
        raise refusal
    return (await _redacted(database, names, entries))[-limit:]


async def _redacted(database: Database, names: Names, entries: Sequence[StoredEvent]) -> list[StoredEvent]:
    known = [it for it in entries if it.type in e.EVENT_TYPES]
    events = [msgspec.json.decode(it.event, type=e.EVENT_TYPES[it.type]) for it in known]
    # The state has forgotten the pods that are gone.
    pods = await database.run(_OWNERS, uids=list(words_in(events)))
    own = {uid for uid, namespace, _ in pods if names.scope.sees(namespace)}
    names.add_own(own)
    names.add_others(word for pod in pods if pod.uid not in own for word in pod)
    shown = [(entry, it) for entry, it in zip(known, events, strict=True) if _is_shown(names, own, it)]
    for _, event in shown:
        _note_own(names, event)
    redactor = Redactor(names)
    return [
        msgspec.structs.replace(entry, event=msgspec.Raw(msgspec.json.encode(redactor.redact(event))))
        for entry, event in shown
    ]


def _is_shown(names: Names, own_pods: set[str], event: e.Event) -> bool:
    subject = about(event) or ""
    kind, _, key = subject.partition(":") if subject[:1].isupper() else ("", "", subject)
    return kind in _HARDWARE or key in own_pods or ("/" in key and names.scope.sees_key(key))


def _note_own(names: Names, event: e.Event) -> None:
    match event:
        case e.PodObserved(pod):
            names.add_own(as_written(pod))
            names.add_own_queues([pod.member.queue])
        case e.FactObserved(fact):
            names.add_own(fact)
            names.add_own_queues([fact.queue] if isinstance(fact, PodGroup) else [])
        case e.AllocationCommitted(allocation=it) | e.AllocationHeld(allocation=it) | e.AllocationAdopted(it):
            names.add_own([it.grants, it.claims])
            names.add_own_queues([it.queue])
