"""Answers one question of the visibility API, from standard input to standard output."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from berth_cli import answers
from berth_cli.check.manifests import Object, objects_in
from berth_cli.jobs.kinds import read_job
from berth_cli.jobs.trainer import with_runtimes
from berth_cli.main import collect_seldom
from berth_log.postgres.database import Database, open_database
from berth_log.postgres.schema import check_schema
from berth_model.api.queues import ROOT
from berth_model.errors import BadInput, BerthError
from berth_query.scope import Forbidden
from berth_runtime.config.yaml_files import parse_documents
from berth_visibility import resources as r
from berth_visibility.workers import ANSWER_SECONDS, Reply


async def reply_to(question: r.Question, database_url: str) -> Reply:
    is_connected = False
    try:
        async with open_database(database_url, read_only=True) as database:
            await check_schema(database)
            is_connected = True
            return Reply(200, msgspec.Raw(msgspec.json.encode(await _answer(database, question))))
    except r.Refused as refusal:
        return Reply(refusal.code, message=str(refusal))
    except Forbidden as error:
        return Reply(403, message=str(error))
    except BerthError as error:
        if is_connected and isinstance(error, BadInput):
            return Reply(400, message=str(error))
        print(error, file=sys.stderr)  # For the server's log.
        return Reply(503, message="Berth cannot read its log")


async def _answer(database: Database, question: r.Question) -> object:
    name, namespace, scope = question.name, question.namespace, question.scope
    if question.resource == r.EXPLANATIONS.plural:
        return await answers.answer_why(database, name, namespace, scope)
    if question.resource == r.CHECKS.plural:
        objects = list(_objects(question))
        if sum(map(_count_pods, with_runtimes(objects))) > r.MAX_PODS:
            raise BadInput(f"one check may have {r.MAX_PODS:,} pods; check fewer at once")
        return {"results": await answers.answer_check(database, objects, scope)}
    if options := question.history:
        events = await answers.answer_history(database, options.kind, name, namespace, options.limit, scope)
        return {"events": events}
    scope.require(namespace)
    if name != ROOT:
        raise r.Refused(404, f"the one queue tree is called {ROOT}")
    return {"queues": await answers.answer_queues(database, scope)}


def _objects(question: r.Question) -> Iterator[Object]:
    for each in question.objects:
        # Read as a file is, within the same limits. It may be a list.
        documents = parse_documents(json.dumps(each.manifest).encode(), each.source)
        for found in objects_in(documents, each.source):
            question.scope.require(r.CheckedObject(found.manifest).namespace(question.namespace))
            metadata = found.manifest.get("metadata", {})
            if isinstance(metadata, dict) and not metadata.get("namespace"):
                found.manifest["metadata"] = metadata | {"namespace": question.namespace}
            if found.manifest["kind"] != "Namespace":
                question.scope.require(found.namespace)
            yield found


def _count_pods(found: Object) -> int:
    try:
        return sum(it.replicas * it.copies for it in read_job(found).templates)
    except BadInput:  # It becomes a finding.
        return 0


def main() -> None:
    # When memory runs out, the server must stay, to answer discovery.
    Path("/proc/self/oom_score_adj").write_text("1000")
    signal.alarm(ANSWER_SECONDS)  # Should the server die first.
    question = msgspec.json.decode(sys.stdin.buffer.read(), type=r.Question)
    reply = asyncio.run(reply_to(question, os.environ["BERTH_DATABASE_URL"]))
    sys.stdout.buffer.write(msgspec.json.encode(reply))


if __name__ == "__main__":
    collect_seldom()
    main()
