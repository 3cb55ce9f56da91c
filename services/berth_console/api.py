"""What the page asks for. Every answer is JSON, and all but the status take `at`, a past moment."""

from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Annotated

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from berth_console.activity_cache import ActivityCache
from berth_console.queue_colours import QueueColours
from berth_console.state_cache import StateCache, for_viewers
from berth_model.api.pauses import describe_pause
from berth_model.api.quantity import CPU, DEVICE_CLASS, counts_devices
from berth_model.errors import BadInput, BerthError
from berth_model.state import State
from berth_model.text import plural, printable
from berth_query.explain.event_messages import describe_events
from berth_query.explain.expected_start import ExpectedStart
from berth_query.explain.why import explain
from berth_query.log.evictions import read_evictions
from berth_query.log.named_objects import find_in_log
from berth_query.log.node_removals import LatestRemovals, NodeRemoval, read_node_removals
from berth_query.scope import Forbidden, Scope
from berth_query.scope.history import read_scoped_history
from berth_query.scope.lookups import own_part, with_own_part
from berth_query.scope.names import Names
from berth_query.scope.queues import own_queue_rows
from berth_query.scope.redaction import Redactor, read_names
from berth_query.views import details
from berth_query.views.queues import queue_rows, waiting_by_queue
from berth_query.views.waiting import waiting_key, waiting_work

MAX_ROWS = 5000
SUGGESTIONS = 12
MAX_CANDIDATES = 100
REMOVALS = 100
SCOPE = web.RequestKey("scope", Scope)  # The guard sets it.

_COMPRESS_FROM_BYTES = 10_000

Text = Annotated[str, msgspec.Meta(max_length=600)]


class QueryParameters(msgspec.Struct, forbid_unknown_fields=True):
    at: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    kind: details.Kind | None = None
    name: Text = ""
    queue: Text = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_ROWS)] = 100


_Answer = Callable[[QueryParameters, Scope], Awaitable[object]]


class ConsoleApi:
    def __init__(self, cache: StateCache) -> None:
        self._cache, self._database = cache, cache.database
        self._colours = QueueColours()
        self._removals = LatestRemovals(cache.database, REMOVALS)

    def routes(self) -> list[web.RouteDef]:
        answers = (
            self.cluster,
            self.waiting,
            self.evictions,
            self.removals,
            self.activity,
            self.search,
            self.subject,
            self.why,
        )
        scoped = [web.get(f"/api/{each.__name__}", _as_handler(self._scoped(each))) for each in answers]
        return [web.get("/api/status", _as_handler(self.status)), *scoped]

    def _scoped(self, answer: Callable[[QueryParameters, Names], Awaitable[object]]) -> _Answer:
        """A route finds things within `names.scope`. Whatever it answers is then redacted here."""

        async def scoped(question: QueryParameters, scope: Scope) -> object:
            state = (await self._cache.at(question.at if scope.is_limited else None)).state
            names = await read_names(self._database, scope, state)
            names.add_own(question)  # Else an echo of it would tell whether another tenant has such a name.
            return Redactor(names).redact(await answer(question, names))

        return scoped

    async def status(self, _: QueryParameters, scope: Scope) -> object:
        """Answered from memory, so open pages cost the database nothing while the cluster is idle."""
        cache = self._cache
        if cache.problem:
            raise BerthError(cache.problem)
        live, health = await cache.at(None), cache.health
        assert health
        report = health.report
        # They quote other programs, about any object.
        counts = [f"{plural(count, 'problem')} of the kind {kind}" for kind, count in report.counts.items()]
        return {
            "position": live.state.position,
            "span": cache.span,
            "leaderless": health.leaderless,
            "problems": counts if scope.is_limited else report.sentences(),
            "viewer": {"name": scope.user, "namespaces": scope.listed},
        }

    async def cluster(self, question: QueryParameters, names: Names) -> object:
        cached = await self._cache.at(question.at)
        state, total = cached.state, cached.state.queues.capacity.total
        # The most plentiful first. DRA classes go last, since one of partitions counts each way to cut a card.
        devices = sorted(
            filter(counts_devices, total), key=lambda it: (it.startswith(DEVICE_CLASS), -total[it], it)
        )
        present = self._colours.of(self._cache.live.state) if self._cache.live else {}
        colours = {names.queue(it): colour for it, colour in (present | self._colours.of(state)).items()}
        waiting: Counter[str] = Counter()
        for queue, pods in waiting_by_queue(state).items():
            waiting[names.queue(queue)] += pods
        queues = queue_rows(state, int((question.at or datetime.now(UTC)).timestamp() * 1000))
        return {
            "position": state.position,
            "synced": state.ledger_synced,
            "shadow": state.config.shadow,
            "pause": describe_pause(state.pauses.current) if state.pauses.current else "",
            "nodes": cached.floor.tiles(),
            "domains": cached.floor.domains(),
            "queues": own_queue_rows(names, state, queues),
            "resources": [*devices, CPU],
            "waiting": [{"queue": it, "pods": pods} for it, pods in waiting.items()],
            "colours": [{"queue": it, "colour": colour} for it, colour in colours.items()],
        }

    async def waiting(self, question: QueryParameters, names: Names) -> object:
        cached = await self._cache.at(question.at)
        waiting = waiting_work(with_own_part(names.scope, cached.explainer), question.queue, question.limit)
        if waiting.rows:
            starts = await self._cache.starts.at(question.at, cached.state.position)
            waiting.is_forecasting = not starts.is_current
            for row in waiting.rows:
                row.expect(starts.by_key.get(row.key, ExpectedStart()))
        return waiting

    async def evictions(self, question: QueryParameters, names: Names) -> object:
        cached = await self._cache.at(question.at)
        return await read_evictions(self._database, cached.state.position, question.limit, scope=names.scope)

    async def search(self, question: QueryParameters, names: Names) -> object:
        cached = await self._cache.at(question.at)
        state = own_part(names.scope, cached.state)
        return _named(state, details.search(state, question.name, SUGGESTIONS))

    async def removals(self, question: QueryParameters, names: Names) -> object:
        cached = await self._cache.at(question.at)
        return await self._removals.read(cached.state.position)

    async def activity(self, question: QueryParameters, names: Names) -> object:
        """Of the whole log, whatever the moment. Null while it is being read."""
        cache = self._cache
        state = (await cache.at(None)).state
        assert cache.span
        cache.activity = cache.activity or ActivityCache(self._database, state, cache.span)
        below = state.queues.tree.below.get(question.queue, [question.queue])
        if question.queue and not names.sees_queue(question.queue):
            below = [it for it in state.queues.tree.queues if names.queue(it) == question.queue]
        return await cache.activity.read(below if question.queue else None, names.queue)

    async def subject(self, question: QueryParameters, names: Names) -> object:
        cached = await self._cache.at(question.at)
        scope, state = names.scope, own_part(names.scope, cached.state)
        found = details.find(state, question.kind, question.name) or await find_in_log(
            self._database, question.kind, question.name, state.position, scope
        )
        # What was typed goes no further: rows that matched it would tell that another tenant has it.
        kind, name = found[0] if len(found) == 1 else (None, "")
        standing, position = details.details_of(state, kind, name), state.position
        standing.more_pods += sum(not scope.sees_key(it.name) for it in standing.pods)
        conditions = cached.floor.conditions(standing.node) if standing.node else {}
        subjects = [name, *([standing.group.name] if standing.group else [])]
        entries = (
            await read_scoped_history(self._database, names, kind, name, "", question.limit + 1, position)
            if len(found) == 1
            else []
        )
        if kind == "node":
            removals = await read_node_removals(self._database, position, REMOVALS, name)
        else:
            removals = [it for it in await self._removals.read(position) if _struck(it, name)]
        timeline = [
            {"time": entry.time, "type": entry.type, "pod": pod, "sentence": sentence}
            for entry, pod, sentence in describe_events(entries)
        ]
        named = _named(state, found[:MAX_CANDIDATES])
        return {
            "found": named[0] if len(found) == 1 else None,
            "candidates": named if len(found) > 1 else [],
            "standing": standing,
            "conditions": conditions,
            "removals": removals,
            "timeline": timeline[-question.limit :],
            "has_earlier": len(timeline) > question.limit,
            "evictions": await read_evictions(self._database, position, question.limit, subjects, scope),
        }

    async def why(self, question: QueryParameters, names: Names) -> object:
        """Why something waits follows from the state. Where a pod went needs its past, and so a fold of its own."""
        explainer = with_own_part(names.scope, (await self._cache.at(question.at)).explainer)
        question.name = details.full_name(explainer.state, question.kind, question.name)
        if "/" in question.name:
            names.scope.require(question.name.partition("/")[0])
        standing = details.details_of(explainer.state, question.kind, question.name)
        if standing.kind != "group" and not any(pod.state in ("waiting", "held") for pod in standing.pods):
            explainer = with_own_part(
                names.scope, await self._cache.explainer_for(question.name, question.at)
            )
            names.add_own_past(explainer.history)
        answer = explain(explainer, question.name, int((question.at or datetime.now(UTC)).timestamp() * 1000))
        if key := waiting_key(explainer.state, question.name):
            starts = await self._cache.starts.at(question.at, explainer.state.position)
            answer.expect(starts.by_key.get(key, ExpectedStart()))
        return answer


def _named(state: State, found: list[details.SearchResult]) -> list[dict[str, str]]:
    label = details.labeller(state)
    return [{"kind": it.kind, "name": it.name, "label": label(it)} for it in found]


def _struck(removal: NodeRemoval, name: str) -> bool:
    return any(name == it.name or name in it.pods for it in removal.jobs)


def refusal(status: int, why: str) -> web.Response:
    return web.json_response({"error": why}, status=status)


def _as_handler(answer: _Answer) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            body = msgspec.json.encode(await answer(_read_question(request), request[SCOPE]))
        except Forbidden as error:
            return refusal(403, str(error))
        except BerthError as error:
            return refusal(400 if isinstance(error, BadInput) else 503, for_viewers(error))
        response = web.Response(
            body=body, content_type="application/json", headers={"Cache-Control": "no-store"}
        )
        if len(body) >= _COMPRESS_FROM_BYTES:
            response.enable_compression()
        return response

    return handle


def _read_question(request: web.Request) -> QueryParameters:
    fields = {key: printable(value) for key, value in request.query.items() if value}
    try:
        question = msgspec.convert(fields, QueryParameters, strict=False)
        question.at = question.at and question.at.astimezone(UTC)
    except (msgspec.ValidationError, OverflowError) as error:
        raise BadInput(f"the address is wrong: {printable(str(error), 200)}") from None
    return question
