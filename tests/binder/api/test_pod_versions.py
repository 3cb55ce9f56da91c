"""A pod that has waited is bound with one request, and never at a version at which it is void."""

import pytest
from msgspec import convert
from msgspec.structs import replace

from berth_binder.api.cluster import LiveObject
from berth_binder.api.pod_versions import PodVersions
from berth_model.api.batch import BINDER
from berth_model.api.objects import VOID_MARK, Pod, Shape
from berth_model.state import State
from berth_plugins import default_registry
from berth_sandbox.workload import VOLCANO, group_manifest
from tests.faultsim.calm import Calm


def test_a_pod_that_was_told_two_reasons_meets_no_conflict():
    requests = []

    def note(request):
        if request.name == "p" and request.sender.service == BINDER:
            requests.append((request.method, request.subresource))

    async def script(it):
        it.server.interceptors.append(note)
        await it.pod("p", annotations={"scheduling.k8s.io/group-name": "job"})
        await it.until(lambda: it.reason("p"))
        first = it.reason("p")
        await it.api.post(
            f"/apis/{VOLCANO}/namespaces/default/podgroups", group_manifest("job", "default", minMember=1)
        )
        await it.until(lambda: it.reason("p") != first)
        await it.node("n")
        await it.until(lambda: it.runs("p"))

    Calm().play(script)
    assert requests == [("PATCH", "status"), ("PATCH", "status"), ("POST", "binding")]


def test_the_version_is_forgotten_once_the_pod_is_bound(monkeypatch):
    note, tables = PodVersions.note, []

    def note_and_show(versions, live):
        note(versions, live)
        tables.append(versions._written)

    async def script(it):
        await it.pod("p")
        await it.until(lambda: tables and tables[0])
        await it.node("n")
        await it.until(lambda: it.runs("p") and not tables[0])

    monkeypatch.setattr(PodVersions, "note", note_and_show)
    Calm().play(script)


@pytest.mark.parametrize(
    ("mark", "logged_since", "expected"),
    [
        ("", {}, "written"),
        ("1", {}, "logged"),
        ("1", {"voided": 1}, "written"),
        ("", {"version": "later"}, "later"),
    ],
)
def test_the_version_of_a_write_stands_unless_it_hides_a_void_mark_or_the_log_has_moved_on(
    mark, logged_since, expected
):
    state = State(default_registry())
    pod = state.pods["uid"] = Pod("uid", "default", "p", Shape({}), version="logged")
    versions = PodVersions(state)
    metadata = {"uid": "uid", "resourceVersion": "written", "annotations": {VOID_MARK: mark}}
    versions.note(convert({"metadata": metadata}, LiveObject))
    assert versions.of(replace(pod, **logged_since)) == expected
