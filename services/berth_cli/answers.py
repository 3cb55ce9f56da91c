"""The answers that `berth` and `kubectl berth` share. Only their scope differs."""

import re
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from berth_cli.check.findings import Result
from berth_cli.check.forecasts import ResultWithForecast, check_with_forecast
from berth_cli.check.manifests import Object
from berth_log.postgres.database import Database
from berth_model.state import State
from berth_model.text import printable
from berth_plugins import default_registry
from berth_query.explain.why import Explanation, explain, explain_job
from berth_query.log.history import read_named_history
from berth_query.log.stored_events import StoredEvent
from berth_query.point_in_time import read_into
from berth_query.scope import EVERYTHING, Scope
from berth_query.scope.history import read_scoped_history
from berth_query.scope.lookups import permitted_name, with_own_part
from berth_query.scope.queues import own_queue_rows
from berth_query.scope.redaction import Redactor, read_names
from berth_query.views.queues import QueueRow, queue_rows
from berth_runtime.log_time import log_time_ms
from berth_simulator.explain.dry_run import DryRun
from berth_simulator.explain.pod_explainer import PodExplainer
from berth_simulator.starts.forecast import of_name

# In a field, a label or an annotation. Whoever can make a pod can name any queue.
_NAMED_QUEUE = re.compile(r'queue(?:-name)?":"([^"]+)"')


async def answer_why(
    database: Database, typed: str, namespace: str, scope: Scope = EVERYTHING
) -> Explanation:
    name = permitted_name(scope, printable(_without_pod_kind(typed, namespace)), namespace)
    key = name if "/" in name else printable(f"{namespace}/{name}")
    dry_run = DryRun(default_registry())
    explainer = await read_into(database, PodExplainer(dry_run.state.registry, key, dry_run))
    names, own = await read_names(database, scope, dry_run.state), with_own_part(scope, explainer)
    names.add_own_past(explainer.history)
    answer = explain(own, key, log_time_ms())
    if answer.state == "unknown":
        answer = explain_job(own, name, namespace, log_time_ms()) or answer
    answer.expect(of_name(dry_run, answer.name, log_time_ms()))
    return Redactor(names).redact(answer)


async def answer_check(
    database: Database, objects: Sequence[Object], scope: Scope = EVERYTHING
) -> list[Result]:
    """The objects must be of namespaces in the scope."""
    dry_run = await read_into(database, DryRun(default_registry()))
    names = await read_names(database, scope, dry_run.state)
    if scope.is_limited:
        names.add_own(manifests := [it.manifest for it in objects])
        names.add_own_queues(_NAMED_QUEUE.findall(msgspec.json.encode(manifests).decode()))
    redactor = Redactor(names)
    # The findings follow from the manifests alone. Only the forecast has seen the cluster.
    return [
        replace(it, forecast=redactor.redact(it.forecast)) if isinstance(it, ResultWithForecast) else it
        for it in check_with_forecast(objects, dry_run, log_time_ms())
    ]


async def answer_history(
    database: Database, kind: str | None, typed: str, namespace: str, limit: int, scope: Scope
) -> list[StoredEvent]:
    typed = _without_pod_kind(typed, namespace)
    if not scope.is_limited:
        return await read_named_history(database, kind, typed, namespace, limit)
    names = await read_names(database, scope, await read_into(database, State(default_registry())))
    return await read_scoped_history(database, names, kind, typed, namespace, limit)


async def answer_queues(database: Database, scope: Scope) -> list[QueueRow]:
    state = await read_into(database, State(default_registry()))
    names = await read_names(database, scope, state)
    return Redactor(names).redact(own_queue_rows(names, state, queue_rows(state, log_time_ms())))


def _without_pod_kind(typed: str, namespace: str) -> str:
    """`kubectl get pods -o name` prints `pod/NAME`."""
    first, _, name = typed.partition("/")
    return f"{namespace}/{name}" if first == "pod" and name else typed
