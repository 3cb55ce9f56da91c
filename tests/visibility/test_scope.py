"""What a tenant learns of another, from every question of the API and every route of the console."""

import json
import re

import msgspec
import pytest

from berth_cli.serve.visibility_worker import reply_to
from berth_console.api import ConsoleApi
from berth_console.guard import Guard
from berth_console.start_cache import Starts
from berth_model.api import events as e
from berth_model.api.problem_report import ProblemReport, ReportEntry
from berth_model.api.reasons import Reason, Refusal
from berth_query.explain.expected_start import starts_at
from berth_query.scope import EVERYTHING, HIDDEN, OTHER_QUEUES, Scope
from berth_query.scope.names import Names
from berth_query.scope.redaction import Redactor
from berth_sandbox.workload import pod_manifest
from berth_visibility.resources import CheckedObject, HistoryOptions, Question
from tests.console.conftest import start_console  # noqa: F401
from tests.team import LINK, QUEUE
from tests.visibility.tenants import LAB, MARKER, OWN_PODS, PLAIN_QUEUE, THEIRS

SECRET = re.compile(f"{MARKER}|{PLAIN_QUEUE}")
BOTH = Scope("root", frozenset(["lab", THEIRS]))


@pytest.fixture
def ask(installation):
    async def ask(resource, name="", scope=LAB, namespace="lab", manifests=()):
        history = HistoryOptions() if resource == "histories" else None
        question = Question(resource, namespace, name, history, list(map(CheckedObject, manifests)), scope)
        reply = await reply_to(question, installation.url)
        return reply.code, reply.message or bytes(reply.status).decode()

    return ask


def evictor(story, queue="shared", **fields):
    manifest = pod_manifest(
        "new", gpus=1, nodeSelector={"story": story}, annotations={QUEUE: queue}, **fields
    )
    del manifest["metadata"]["namespace"]
    return manifest


async def test_no_answer_of_the_api_has_a_name_of_the_other_tenant(ask, day):
    card = day.state.ledger.nodes["full-0"].node.devices[0].id
    questions = [
        *(("explanations", it) for it in ("short", "reclaimed", "wide", "ownerurgent", f"{MARKER[1:]}a")),
        *(("histories", it) for it in (*OWN_PODS, "priority-0", "dra-0", "stall-0", f"full-0/{card}")),
        ("queuetrees", "root"),
    ]
    for question in questions:
        code, answer = await ask(*question)
        assert (code, SECRET.findall(answer)) == (200, []), answer
    _, answer = await ask("checks", manifests=[evictor("check", priority=20)])
    assert json.loads(answer)["results"][0]["forecast"]["evicts"] == [HIDDEN], answer
    assert not SECRET.search(answer)

    # The same questions do have such names to give.
    for name in ("short", "victim", "reclaimer", "reclaimed", "behind", "capped", "stalled", "nominated"):
        assert MARKER in (await ask("histories", name, EVERYTHING))[1], name
    queues = {it["name"]: it for it in json.loads((await ask("queuetrees", "root"))[1])["queues"]}
    assert {"research", "line", OTHER_QUEUES} <= set(queues)
    assert queues[OTHER_QUEUES]["used"]["nvidia.com/gpu"] == "7.8"


async def test_what_is_hidden_gets_the_answer_of_what_is_absent(ask):
    async def both(resource, name="", namespace="lab", manifests=()):
        hidden = await ask(resource, name, namespace=namespace, manifests=manifests)
        other = json.loads(json.dumps([name, namespace, manifests]).replace(MARKER, "none"))
        absent = await ask(resource, other[0], namespace=other[1], manifests=other[2])
        assert (hidden[0], hidden[1].replace(MARKER, "none")) == absent
        return hidden[0]

    for resource in ("explanations", "histories"):
        assert await both(resource, f"{THEIRS}/{MARKER}a") == 403
        assert await both(resource, f"{THEIRS}/job/{MARKER}group") == 403
        assert await both(resource, f"{MARKER}a", THEIRS) == 403
        assert await both(resource, f"{MARKER}a") == 200  # Which is also its uid here.
        assert await both(resource, f"podgroup/{MARKER}group") == 200
    assert await both("queuetrees", "root", THEIRS) == 403
    theirs = pod_manifest("p", namespace=THEIRS)
    namespace = {"kind": "Namespace", "metadata": {"name": THEIRS}}
    for manifest in (theirs, {"kind": "List", "items": [theirs]}, namespace):
        assert await both("checks", manifests=[manifest]) == 403


async def test_a_check_stays_in_its_namespace_and_within_its_limits(ask):
    # With their namespace, its pods would find their PodGroup.
    pod = pod_manifest("p", namespace=THEIRS, annotations={LINK: f"{MARKER}group"})
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": {"template": pod}}
    assert f"Its PodGroup {MARKER}group does not exist" in (await ask("checks", manifests=[job]))[1]

    many = job | {"spec": {"template": pod, "parallelism": 10_001}}
    assert await ask("checks", manifests=[many, many]) == (
        400,
        "one check may have 20,000 pods; check fewer at once",
    )
    code, words = await ask("checks", manifests=[job | {"deep": json.loads("[" * 200 + "]" * 200)}])
    assert (code, "levels of nesting" in words) == (400, True)
    odd = job | {"metadata": {"name": "j", "annotations": {"note": "\x7f\x85\U0001f680"}}}
    assert (await ask("checks", manifests=[odd]))[0] == 200


async def test_who_sees_both_namespaces_loses_nothing(ask):
    for question in [
        ("explanations", "reclaimer"),
        *(("histories", it) for it in ("claiming", "victim", "dra-0")),
    ]:
        (_, limited), (_, whole) = await ask(*question, BOTH), await ask(*question, EVERYTHING)
        assert json.loads(limited) == json.loads(re.sub(r',"repelled_on":\[.*?\]', "", whole))


async def test_no_route_of_the_console_has_a_name_of_the_other_tenant(start_console, day):  # noqa: F811
    async def scope_of(token):
        return {"lab": LAB, "all": EVERYTHING, "none": Scope("nobody", frozenset())}.get(token)

    async with start_console(Guard("127.0.0.1", tenants=scope_of)) as console:

        async def get(token, path, **question):
            headers = {"Authorization": f"Bearer {token}"}
            async with console.http.get(path, params=question, headers=headers) as response:
                return response.status, await response.text()

        start = starts_at(1000, None, (f"{THEIRS}/{MARKER}a",), 0)

        async def starts(moment, position):
            return Starts(dict.fromkeys(("short", "lab/podgroup-short"), start), is_current=True)

        console.cache.starts.at = starts
        failing = ReportEntry("writer", f"bind {MARKER}", f'pods "{MARKER}" is forbidden', 0)
        console.cache.health.report = ProblemReport((failing,), {"writer": 1})
        names = [*(f"lab/{it}" for it in OWN_PODS), *day.state.ledger.nodes, "removal-0", "owner", "a"]
        for route in ConsoleApi(console.cache).routes():
            path, shows_them = route.path[1:], False
            assert [(await get(it, path))[0] for it in ("", "wrong", "none")] == [401] * 3
            takes_name = path.endswith(("search", "subject", "why"))
            for question in [
                {},
                {"at": "2026-03-01T00:00:00.5Z"},
                *({"name": it} for it in names if takes_name),
            ]:
                status, answer = await get("lab", path, **question)
                assert (status, SECRET.findall(answer)) == (200, []), (path, question, answer)
                shows_them = shows_them or MARKER in (await get("all", path, **question))[1]
            assert shows_them, path
            for key, value in (
                *(("name", f"{THEIRS}/{MARKER}{it}") for it in ("a", "ownerurgent", "struck")),
                *(("name", MARKER + it) for it in ("", "a", "reclaimer")),
                ("queue", f"{MARKER}queue"),
            ):
                if takes_name or path.endswith(("waiting", "activity")):
                    status, hidden = await get("lab", path, **{key: value})
                    absent = await get("lab", path, **{key: value.replace(MARKER, "none")})
                    assert (status, hidden.replace(MARKER, "none")) == absent, (path, value)

        node = json.loads((await get("lab", "api/subject", name="removal-0"))[1])["standing"]
        assert ([it["name"] for it in node["pods"]], node["more_pods"]) == (["lab/orphan"], 1)
        rows = json.loads((await get("lab", "api/waiting", limit=1))[1])["rows"]
        assert [it["name"][:4] for it in rows] == ["lab/"]


SENTENCES = {
    f"{THEIRS}/{MARKER}a, lab/short and gone/long-ago wait": f"{HIDDEN}, lab/short and {HIDDEN} wait",
    "held by a/b, c/d, 007/1 and 2 more": "held by <3 of other tenants> and 2 more",
    f"pod {MARKER}a in {THEIRS}": f"pod {HIDDEN} in {HIDDEN}",
    f"the label {MARKER}key={MARKER}value": f"the label {HIDDEN}={HIDDEN}",
    f"ReplicaSet/{MARKER}ownera of {MARKER}group": f"{HIDDEN} of {HIDDEN}",
    "pod 0b5e2f70-2c1d-4f6e-9a3b-7d8c9e0f1a2b+repair": f"pod {HIDDEN}+repair",
    f"queues research, {PLAIN_QUEUE} would fall short": f"queues research, {HIDDEN} would fall short",
    f"queue {MARKER}-that-no-log-has is ahead": f"queue {HIDDEN} is ahead",
    'cannot mend pod a/b: the API server answered 403 Forbidden: pods "b" in a are kept.': (
        f"cannot mend pod {HIDDEN}: the API server answered 403 Forbidden."
    ),
    "node full-0 lacks 2 nvidia.com/gpu for the request one/gpu: in queue order": None,
}


@pytest.mark.parametrize(("sentence", "shown"), SENTENCES.items())
def test_a_reason_that_nobody_has_written_yet_is_covered(day, sentence, shown):
    class NewAnswer(msgspec.Struct):
        anything: dict

    answer = NewAnswer({"deep": [(e.PodWaiting("short", Refusal(Reason.NO_ROOM, sentence)),)]})
    ((event,),) = Redactor(Names(LAB, day.state)).redact(answer).anything["deep"]
    assert event.refusal.message == (shown or sentence)


def test_a_tenant_cannot_garble_what_others_read(day):
    names = Names(LAB, day.state)
    sentence = "Nearest miss: node full-0 is short of cpu: wanted 8, free 500m, until 2026-03-01T08:15:00Z."
    names.add_others(re.split("[ :,]+", sentence))
    assert Redactor(names).redact(sentence) == sentence
