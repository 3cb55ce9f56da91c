import asyncio
import json
from contextlib import nullcontext

import pytest
import typer

from berth_cli.commands import sandbox_load
from berth_cli.options import Format
from berth_model.errors import BadInput
from berth_sandbox import load
from berth_sandbox.audit.examine import AuditReport
from berth_sandbox.audit.finding import Finding, FindingKind
from berth_sandbox.fleet import NodeSpec
from berth_sandbox.plugins import hami
from berth_sandbox.workload import pod_manifest
from berth_servers import state


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(load, "QUIET_SECONDS", 0.1)
    monkeypatch.setattr(load, "TIMEOUT_SECONDS", 0.2)


def workload(site, **memory_by_name):
    nodes = [NodeSpec(site.name, gpus=1, gpu_memory_mib=1500, labels=site.labels)]
    pods = [
        pod_manifest(name, namespace=site.name, gpus=1, gpumem=memory, nodeSelector=site.labels)
        for name, memory in memory_by_name.items()
    ]
    return nodes, pods


async def test_a_load_ends_when_every_pod_is_decided_and_can_be_repeated(site):
    nodes, pods = workload(site, placed=1000, large=1000, overlooked=500)
    progress = []
    loading = asyncio.create_task(load.load(site.api, nodes, pods, progress.append))
    for name in ("large", "overlooked"):
        await site.when(name, bool)
        refusal = {"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}}
        await site.api.patch(f"{site.pods}/{name}/status", refusal)
    await site.when("placed", bool)
    assert not loading.done()
    await site.lock_for("placed")
    await site.bind("placed", site.entry(0))

    for outcome in (await loading, await load.load(site.api, nodes, pods)):
        ours = [(f.kind, f.subject) for f in outcome.report.findings if site.name in f.subject]
        assert ours == [("would-fit", f"{site.name}/overlooked")]
    assert progress[-1] == load.LoadProgress(nodes_created=1, pods_created=3, pods_settled=3)
    with pytest.raises(BadInput, match="a different pod named"):
        await load.load(site.api, *workload(site, placed=5))


async def test_two_pods_of_one_name_are_refused():
    manifests = [*load.gang_manifests(pod_manifest("a"), 2), pod_manifest("a-1")]
    with pytest.raises(BadInput, match="two pods would be named default/a-1"):
        await load.load(None, [], manifests)


async def test_a_load_without_a_scheduler_gives_up(site, monkeypatch):
    monkeypatch.setattr(load, "STALL_SECONDS", 0.2)
    with pytest.raises(load.Stalled, match=f"1 pods undecided .* such as {site.name}/a"):
        await load.load(site.api, *workload(site, a=1))


@pytest.mark.parametrize(("gpu_milli", "percent"), [(1, "1"), (460, "46"), (461, "47"), (1000, "100")])
def test_thousandths_are_rounded_up_to_percent(gpu_milli, percent):
    [container] = load.share_manifest("a", 1, 1, 1, gpu_milli, ())["spec"]["containers"]
    limits = {hami.COUNT: "1", hami.MEMORY_PERCENTAGE: percent, hami.CORES: percent}
    assert container["resources"]["limits"] == limits


def test_nothing_is_loaded_into_a_cluster_that_is_not_a_sandbox(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "read_endpoints", lambda _: state.Endpoints("", "", tmp_path / "absent"))
    nodes = tmp_path / "nodes.csv"
    nodes.write_text("sn,cpu_milli,memory_mib,gpu,model\nn,1,1,0,\n")
    with state.StateDir(tmp_path / "up").lock("berth up"), pytest.raises(BadInput, match="is not a sandbox"):
        sandbox_load.load(nodes=nodes, state_dir=tmp_path / "up")


@pytest.mark.parametrize("count", [0, 12])
def test_the_audit_command_exits_1_on_findings_and_prints_them_as_text(
    kubeconfig, monkeypatch, capsys, count
):
    async def audit(_):
        findings = [Finding(FindingKind.LEFTOVER_LOCK, "n", "[red]\x1b[2J")] * count
        return AuditReport(1, 2, 3, 3, 0, 0, 0, 0, 0, 0.5, findings)

    monkeypatch.setattr("berth_sandbox.audit.examine.audit", audit)
    monkeypatch.setattr(state, "read_endpoints", lambda _: state.Endpoints("", "", kubeconfig))
    printed = {}
    for output in Format:
        with pytest.raises(typer.Exit) if count else nullcontext():
            sandbox_load.audit(output=output)
        printed[output] = capsys.readouterr().out
    assert len(json.loads(printed[Format.JSON])["findings"]) == count
    assert printed[Format.TEXT].count(r"n: [red]\x1b[2J") == min(count, 10)
    assert ("and 2 more" if count else "no findings") in printed[Format.TEXT]
