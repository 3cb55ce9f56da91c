"""Whom the server believes, and its limits. The test plays the API server, and a script plays the workers."""

import asyncio
import json
import ssl
import sys
from contextlib import asynccontextmanager

import aiohttp
import pytest

from berth_model.errors import Unreachable
from berth_runtime.certificate import Certificate
from berth_servers.certificates import ensure_certificate
from berth_servers.state import ProcessId
from berth_visibility import server, workers
from berth_visibility.resources import GROUP, MAX_BODY_BYTES, MAX_OBJECTS, PATH
from tests.e2e.harness import eventually

WHY, CHECKS = f"{PATH}/namespaces/lab/explanations/p", f"{PATH}/namespaces/lab/checks"
# It answers with the question. A check notes its process id, and never ends.
WORKER = """
import json, os, pathlib, sys, time
question = json.load(sys.stdin)
if question["resource"] == "checks":
    pathlib.Path(sys.argv[1], f"check-{os.getpid()}").touch()
    time.sleep(300)
assert question["name"] != "crash", "a secret"
print(json.dumps({"code": 200, "status": question}))
"""


class Site:
    """Everybody may list the pods of `lab`, but for `nobody`."""

    def __init__(self, folder):
        self.folder, self.reviews, self.is_log_away = folder, [], False
        self.proxy = ensure_certificate(folder, "proxy")
        self.published = {
            "client-ca-file": self.proxy.authority.read_text(),
            "allowed-names": '["proxy"]',
            "username-headers": '["X-Remote-User"]',
            "uid-headers": '["X-Remote-Uid"]',
            "group-headers": '["X-Remote-Group"]',
            "extra-headers-prefix": '["X-Remote-Extra-"]',
        }

    async def get(self, path):
        return json.dumps({"data": {f"requestheader-{key}": it for key, it in self.published.items()}})

    async def post(self, path, body):
        self.reviews.append(spec := body["spec"])
        allowed = spec["resourceAttributes"]["namespace"] == "lab" and spec["user"] != "nobody"
        return json.dumps({"status": {"allowed": allowed}})

    async def run(self, statement):
        if self.is_log_away:
            raise Unreachable("cannot reach Postgres at secret.example")
        return [("lab",), ("shop",)]

    @asynccontextmanager
    async def client(self, files):
        context = ssl.create_default_context(cafile=self.own.authority)
        context.check_hostname = False
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if files:
            context.load_cert_chain(files.certificate, files.key)
        async with aiohttp.ClientSession(self.url, connector=aiohttp.TCPConnector(ssl=context)) as http:

            async def ask(path=WHY, user="ann", headers=(), body=None):
                headers = [*([("X-Remote-User", user)] if user else []), *headers]
                try:
                    async with http.request(
                        "POST" if body else "GET", path, headers=headers, data=body
                    ) as it:
                        return it.status, await it.text()
                except aiohttp.ClientConnectionError:
                    return None, "no connection"

            yield ask

    def checks(self):
        return [int(it.name.removeprefix("check-")) for it in self.folder.glob("check-*")]


@pytest.fixture
async def site(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "RELOAD_SECONDS", 0.01)
    site, port = Site(tmp_path), asyncio.Future()
    site.own = ensure_certificate(tmp_path, "server")
    certificate = Certificate(site.own.certificate, site.own.key, verifies_clients=True)
    pool = workers.Workers([sys.executable, "-IS", "-c", WORKER, str(tmp_path)], "")
    serving = asyncio.create_task(
        server.VisibilityServer(site, site, certificate, pool).serve("127.0.0.1", 0, port.set_result)
    )
    site.url = f"https://127.0.0.1:{await port}"
    yield site
    serving.cancel()
    await asyncio.wait([serving])


@pytest.fixture
async def ask(site):
    async with site.client(site.proxy) as ask:
        yield ask


async def answers(ask, status, **question):
    return (await ask(PATH, **question))[0] == status


async def test_the_whole_identity_is_reviewed_and_gives_the_scope(site, ask):
    groups = [f"team-{index}" for index in range(500)]
    headers = [("X-Remote-Group", it) for it in groups] + [("x-remote-uid", "7")]
    headers += [("X-Remote-Extra-Example.com%2fScopes", it) for it in ("a", "b")]
    status, body = await ask(f"{PATH}/namespaces/lab/explanations/vcjob:x", "Zoë", headers)
    assert status == 200
    assert json.loads(body)["status"]["scope"] == {"user": "Zoë", "namespaces": ["lab"]}
    assert json.loads(body)["status"]["name"] == "vcjob/x"
    for it in site.reviews:
        assert (it["uid"], list(it["groups"]), it["extra"]) == (
            "7",
            groups,
            {"example.com/scopes": ["a", "b"]},
        )
    assert (await ask(user="nobody"))[0] == 403


async def test_headers_count_only_with_the_front_proxys_certificate(site, ask, tmp_path):
    (tmp_path / "other").mkdir()
    assert (await ask(user=None))[0] == 401
    async with (
        site.client(None) as bare,
        site.client(ensure_certificate(tmp_path / "other", "proxy")) as unsigned,
    ):
        assert [(await bare(it))[0] for it in (WHY, PATH, "/healthz")] == [401, 401, 200]
        assert await unsigned() == (None, "no connection")
    assert site.reviews == []


async def test_a_change_of_names_headers_or_authorities_reaches_open_connections(site, ask, tmp_path):
    assert await answers(ask, 200)
    site.published["allowed-names"] = '["renewed"]'
    await eventually(lambda: answers(ask, 401))
    site.published |= {"allowed-names": "[]", "username-headers": '["X-Who"]'}
    who = {"user": None, "headers": [("X-Who", "ann")]}
    await eventually(lambda: answers(ask, 200, **who))
    assert await answers(ask, 401)

    renewed = ensure_certificate(tmp_path, "renewed")
    site.published["client-ca-file"] = renewed.authority.read_text()
    async with site.client(renewed) as as_renewed:
        await eventually(lambda: answers(as_renewed, 200, **who))
        assert await answers(ask, None, **who)
        del site.published["client-ca-file"]
        await eventually(lambda: answers(as_renewed, None, **who))


async def test_discovery_has_both_forms_and_needs_no_log(site, ask):
    site.is_log_away = True
    status, body = await ask()
    assert (status, "secret" in body) == (503, False)
    accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"
    (group,) = json.loads((await ask("/apis", headers=[("Accept", accept)]))[1])["items"]
    assert group["metadata"]["name"] == json.loads((await ask("/apis"))[1])["groups"][0]["name"] == GROUP
    listed = {it["name"]: it["verbs"] for it in json.loads((await ask(PATH))[1])["resources"]}
    assert listed == {it["resource"]: it["verbs"] for it in group["versions"][0]["resources"]}
    assert {verb for verbs in listed.values() for verb in verbs} == {"get", "create"}


def check_of(*manifests):
    return json.dumps({"spec": {"objects": [{"manifest": it} for it in manifests]}})


WRONG = {
    "too large": (CHECKS, " " * (MAX_BODY_BYTES + 1), 413, "3 MiB"),
    "too many objects": (CHECKS, check_of(*[{}] * (MAX_OBJECTS + 1)), 400, "length <= 1000"),
    "too many namespaces": (
        CHECKS,
        check_of(*({"metadata": {"namespace": f"n{it}"}} for it in range(51))),
        400,
        "50",
    ),
    "too deep": (CHECKS, '{"spec":{"objects":[{"manifest":{"a":' + "[" * 100_000, 400, "wrong"),
    "not JSON": (CHECKS, b"\xff", 400, "wrong"),
    "a wrong limit": (f"{PATH}/namespaces/lab/histories/p?limit=0", None, 400, "limit"),
    "a long name": (WHY + "x" * 600, None, 400, "600 characters"),
    "a list": (f"{PATH}/namespaces/lab/histories", None, 404, "kubectl berth"),
    "a write": (WHY, "{}", 405, "kubectl berth"),
    "a worker that crashes": (f"{PATH}/namespaces/lab/explanations/crash", None, 500, "failed to answer"),
}


@pytest.mark.parametrize(("path", "body", "code", "words"), WRONG.values(), ids=WRONG.keys())
async def test_a_wrong_request_gets_a_status(ask, path, body, code, words):
    status, text = await ask(path, body=body)
    answer = json.loads(text)
    assert (status, answer["kind"], answer["code"], "secret" in text) == (code, "Status", code, False)
    assert words in answer["message"]


async def test_checks_that_never_end_hold_up_nobody_else_and_go_with_their_callers(site, ask):
    floods = [asyncio.create_task(ask(CHECKS, "ann", body=check_of({}))) for _ in range(workers.MAX_OPEN + 1)]
    (refused,), _ = await asyncio.wait(floods, return_when=asyncio.FIRST_COMPLETED)
    assert refused.result()[0] == 429
    await eventually(site.checks)
    floods.append(asyncio.create_task(ask(CHECKS, "bob", body=check_of({}))))
    await eventually(lambda: len(site.checks()) == 2)
    assert [(await ask(it, "bob"))[0] for it in (WHY, PATH)] == [200, 200]
    for each in floods:
        each.cancel()
    await eventually(lambda: not any(ProcessId.of(it).is_alive() for it in site.checks()))


async def test_a_question_has_a_time_limit_and_a_caller_a_rate(site, ask, monkeypatch):
    monkeypatch.setattr(workers, "PER_MINUTE", 2)
    assert [(await ask(user=it))[0] for it in ("ann", "ann", "ann", "bob")] == [200, 200, 429, 200]
    monkeypatch.setattr(workers, "ANSWER_SECONDS", 0.1)
    assert (await ask(CHECKS, "cy", body=check_of({})))[0] == 504
