"""`berth simulate`, on traces and on manifests."""

import csv
from collections import Counter
from pathlib import Path
from random import Random

import pytest
import yaml

from berth_cli.check.manifests import Object
from berth_cli.inputs.manifest_scenario import ManifestScenario
from berth_model.api.config import Config
from berth_model.api.queues import Quota
from berth_model.errors import BadInput
from berth_sandbox.workload import pod_manifest, workload_manifest
from berth_simulator.traces.openb import TracePod
from berth_simulator.traces.to_facts import resample

EXAMPLE = Path(__file__).parents[2] / "docs/examples/simulation"
POLICIES = ("spread", "binpack", "best-fit", "least-waste")
NODES = "sn,cpu_milli,memory_mib,gpu,model"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli"


@pytest.fixture
def trace(tmp_path):
    def write(nodes, pods, more_columns=""):
        for name, header, rows in (("nodes", NODES, nodes), ("pods", PODS + more_columns, pods)):
            lines = [header, *(",".join(map(str, row)) for row in rows)]
            (tmp_path / f"{name}.csv").write_text("\n".join(lines))
        return "simulate", "--nodes", tmp_path / "nodes.csv", "--pods", tmp_path / "pods.csv"

    return write


def by_queue(result):
    return {each["queue"]: each for each in result["runs"][0]["queues"]}


def random_trace(random, nodes, pods):
    kinds = [(64_000, 262_144, 8, "A"), (48_000, 262_144, 2, "B")]
    sizes = [(1, 333), (1, 470), (1, 650), (1, 330), (1, 1000), (1, 1000), (2, 1000), (0, 0)]
    return (
        [(f"n{number}", *kinds[number % 2]) for number in range(nodes)],
        [
            (
                f"p{number}",
                random.choice([2000, 4000, 24_000]),
                8192,
                *random.choice(sizes),
                random.choice(["", "", "", "B"]),
            )
            for number in range(pods)
        ],
    )


@pytest.mark.parametrize("policy", POLICIES)
def test_placements_overbook_nothing_and_drop_only_what_fits_nowhere(berth, trace, tmp_path, policy):
    nodes, pods = random_trace(Random(1), nodes=6, pods=90)
    berth(
        *trace(nodes, pods, ",gpu_spec"),
        "--no-departures",
        "--policy",
        policy,
        "--placements",
        tmp_path / "out.csv",
    )
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    free = {name: {"cpu": cpu, "cards": [1000] * gpus, "model": model} for name, cpu, _, gpus, model in nodes}
    for row, (name, cpu, _, gpus, milli, model) in zip(rows, pods, strict=True):
        fitting = [
            key
            for key, node in free.items()
            if node["cpu"] >= cpu
            and model in ("", node["model"])
            and sum(it >= milli for it in node["cards"]) >= gpus
        ]
        assert row["name"] == name
        assert row["node"] in (fitting or [""])
        if node := free.get(row["node"]):
            cards = set(filter(None, row["gpus"].split("|")))
            node["cpu"] -= cpu
            for card in cards:
                node["cards"][int(card)] -= milli
            assert (len(cards), min(node["cards"]) >= 0) == (gpus, True)
    assert any(not row["node"] for row in rows)


def test_where_cpu_is_scarce_least_waste_packs_best_and_spread_worst(results, trace, tmp_path):
    found = results(
        *trace(*random_trace(Random(2), nodes=30, pods=200), ",gpu_spec"),
        *("--no-departures", "--shuffle", 1, "--runs", 2, "--demand", 130, "--plot", tmp_path / "plot.svg"),
        *(f"--policy={policy}" for policy in POLICIES),
    )
    ranking = sorted(found, key=lambda policy: found[policy]["allocation_percent"])
    assert (ranking[0], ranking[-1]) == ("spread", "least-waste")
    assert all(policy in (tmp_path / "plot.svg").read_text() for policy in POLICIES)


@pytest.mark.parametrize("policy", POLICIES)
def test_placement_alone_decides_as_all_three_services_do(berth, trace, tmp_path, policy):
    nodes, pods = random_trace(Random(3), nodes=4, pods=40)
    command = trace(nodes, [(*pod, second) for second, pod in enumerate(pods)], ",gpu_spec,creation_time")
    berth(*command, "--policy", policy, "--placements", tmp_path / "alone.csv", "--no-departures")
    berth(*command, "--policy", policy, "--placements", tmp_path / "all.csv")
    assert (tmp_path / "alone.csv").read_text() == (tmp_path / "all.csv").read_text()


def test_a_pod_waits_for_a_departure_and_then_runs_its_full_time(results, trace):
    pods = [("first", 1, 1, 1, 1000, 100, 3700, "a"), ("second", 1, 1, 1, 500, 1900, 5500, "a")]
    command = trace([("n", 8000, 8192, 1, "A")], pods, ",creation_time,deletion_time,queue")
    [result] = results(*command).values()
    assert (result["allocation_percent"], result["runs"][0]["seconds"]) == (75, 7200)
    found = {name: (it["max_wait_seconds"], it["device_hours"]) for name, it in by_queue(result).items()}
    assert found == {"a": (1800, 1.5)}


TIMED = ",replicas,creation_time,deletion_time,time_limit,priority"
TWO_NODES = [(name, 8000, 8192, 2, "A") for name in "ab"]


def timeline_of(berth, command, tmp_path):
    berth(*command, "--timeline", tmp_path / "timeline.csv")
    return (tmp_path / "timeline.csv").read_text().split()


def test_a_gang_starts_whole_and_counts_as_one_job_and_a_limit_ends_a_pod(berth, results, trace, tmp_path):
    pods = [("cut", 1, 1, 1, 1000, "", 100, 900, 50, ""), ("gang", 1, 1, 2, 1000, 2, 110, 130, "", "")]
    command = trace(TWO_NODES, [*pods, ("endless", 1, 1, 1, 1000, 1, 200, "", "", "")], TIMED)
    assert timeline_of(berth, command, tmp_path) == [
        "name,node,start,end",
        "cut,a,100,150",
        "gang,a,150,170",
        "gang,b,150,170",
        "endless,a,200,",
    ]
    sizes = results(*command)["binpack"]["runs"][0]["sizes"]
    assert [(it["max_devices"], it["jobs"], it["mean_wait_seconds"]) for it in sizes] == [
        (1, 2, 0),
        (4, 1, 40),
        (None, 3, 13.333),
    ]


def test_an_evicted_gang_has_a_row_for_each_run(berth, trace, tmp_path):
    pods = [("gang", 1, 1, 2, 1000, 2, 0, 500, "", 0), ("urgent", 1, 1, 2, 1000, 1, 100, 200, "", 9)]
    rows = [row.split(",") for row in timeline_of(berth, trace(TWO_NODES, pods, TIMED), tmp_path)[1:]]
    assert Counter((name, start, end) for name, _, start, end in rows) == {
        ("gang", "0", "130"): 2,
        ("urgent", "130", "230"): 1,
        ("gang", "230", "730"): 2,
    }


def test_without_departures_a_gang_is_placed_or_dropped_whole(berth, trace, tmp_path):
    pods = [("wide", 1, 1, 2, 1000, 3), ("fits", 1, 1, 2, 1000, 2)]
    berth(*trace(TWO_NODES, pods, ",replicas"), "--no-departures", "--placements", tmp_path / "out.csv")
    rows = (tmp_path / "out.csv").read_text().split()[1:]
    assert rows == ["wide-0,,", "wide-1,,", "wide-2,,", "fits-0,a,0|1", "fits-1,b,0|1"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ((0, ""), "column replicas: '0' is not a whole number from 1 .* such as 4"),
        ((50_001, ""), "column replicas"),
        ((1, 0), "column time_limit: '0' .* or an empty cell"),
        ((1, "2h"), "line 2, column time_limit: '2h' .* such as 3600 for an hour"),
    ],
)
def test_a_wrong_count_or_limit_gets_an_example(berth, trace, cells, message):
    with pytest.raises(BadInput, match=message):
        berth(*trace(TWO_NODES, [("p", 1, 1, 0, 0, *cells)], ",replicas,time_limit"))


def test_the_example_reclaims_and_the_victims_start_over(berth, results, tmp_path):
    [result] = results("simulate", "-f", EXAMPLE, "--plot", tmp_path / "plot.png").values()
    found = {
        name: (it["started"], it["evictions"], it["max_wait_seconds"])
        for name, it in by_queue(result).items()
    }
    assert found == {"batch": (12, 4, 3600), "research": (2, 0, 30)}
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert berth("simulate", "-f", EXAMPLE) in (EXAMPLE.parents[1] / "simulating.md").read_text()


@pytest.fixture
def on_eight_gpus(tmp_path):
    def write(*manifests):
        (tmp_path / "more.yaml").write_text(yaml.dump_all(manifests))
        return "simulate", "-f", EXAMPLE / "cluster.yaml", "-f", tmp_path / "more.yaml"

    return write


def test_a_training_job_is_one_gang_and_is_told_why_it_never_starts(berth, results, on_eight_gpus):
    roles = {name: {"replicas": 2, "template": pod_manifest("", gpus=4)} for name in ("Master", "Worker")}
    spec = {"runPolicy": {"schedulingPolicy": {"queue": "research"}}, "pytorchReplicaSpecs": roles}
    command = on_eight_gpus({"kind": "PyTorchJob", "metadata": {"name": "big"}, "spec": spec})
    research = by_queue(results(*command)["binpack"])["research"]
    assert (research["started"], research["still_waiting"]) == (0, 4)
    assert "- binpack: 4 pods of queue research. Such as big-master-0: " in berth(*command)


def test_a_job_runs_no_more_pods_than_its_completions(results, on_eight_gpus):
    job = workload_manifest("Job", pod_manifest("job", gpus=1), 8)[1]
    job["spec"]["completions"] = 3
    assert by_queue(results(*on_eight_gpus(job))["binpack"])["default"]["pods"] == 3


def test_a_quota_is_read_as_people_write_it_and_what_is_not_simulated_is_said():
    hard = {"pods": 10, "limits.nvidia.com/gpumem": 4000}
    quota = {"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}
    applied = ManifestScenario([Object("q.yaml", quota)], Config(), {})
    assert [event.fact for _, event in applied.changes] == [Quota("default/q", {"nvidia.com/gpumem": 4000})]
    assert "only its limits on devices' memory" in applied.notes[0]


def test_a_misspelt_field_of_a_queue_is_not_passed_over(berth, on_eight_gpus):
    spec = {"type": "kube", "capabilty": {"nvidia.com/gpu": 1}}
    with pytest.raises(BadInput, match=r"Queue/q: .* did you mean capability"):
        berth(*on_eight_gpus({"kind": "Queue", "metadata": {"name": "q"}, "spec": spec}))


@pytest.mark.parametrize("kind", ["queue", "QUEUE", "Queue."])
def test_a_misspelt_kind_is_not_taken_for_an_operators(berth, on_eight_gpus, kind):
    with pytest.raises(BadInput, match=r"document 1: the kind .* write Queue"):
        berth(*on_eight_gpus({"kind": kind, "metadata": {"name": "q"}}))


def test_a_workload_with_a_long_name_keeps_its_queue(results, on_eight_gpus):
    deployment = workload_manifest("Deployment", pod_manifest("long" * 20, gpus=1), 2)[1]
    deployment["metadata"]["annotations"] = {"scheduling.volcano.sh/queue-name": "batch"}
    assert by_queue(results(*on_eight_gpus(deployment))["binpack"])["batch"]["started"] == 2


@pytest.mark.parametrize("percent", [40, 130, 400])
def test_resampling_meets_the_demand_with_distinct_pods(percent):
    pods = [TracePod(f"p{number}", 1, 1, 1, 10 * number) for number in range(1, 101)]
    drawn = resample(pods, 50, 7, percent)
    assert 0 <= 500 * percent - sum(pod.gpu_milli for pod in drawn) < 1000
    assert set(Counter(pod.name for pod in drawn).values()) == {1}
    assert drawn == resample(pods, 50, 7, percent) != resample(pods, 50, 8, percent)


WRONG_CALLS = {
    "did you mean least-waste": ("--policy", "leastwaste"),
    "need --pods CSV and --no-departures": ("--shuffle", 1),
    "needs --shuffle": ("--runs", 2),
    "a single policy": ("--policy=spread", "--policy=binpack", "--placements", "out.csv"),
    "--timeline needs pods that end": ("--no-departures", "--timeline", "out.csv"),
    "a file each": ("--placements", "out.csv", "--timeline", "./out.csv"),
    "its folder does not exist": ("--placements", "nowhere/out.csv"),
    "is also an input": ("--placements", "pods.csv"),
    "must end in one of": ("--plot", "out.txt"),
    "pods that ask for them": ("--no-departures", "--demand", 130),
    "either with --pods CSV or as manifests": ("-f", EXAMPLE),
}


@pytest.mark.parametrize(("message", "arguments"), WRONG_CALLS.items(), ids=WRONG_CALLS.keys())
def test_a_wrong_call_names_its_cause(berth, trace, tmp_path, monkeypatch, message, arguments):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match=message):
        berth(*trace([("n", 8000, 8192, 1, "A")], [("p", 1, 1, 0, 0)]), *arguments)


WRONG_MANIFESTS = {
    "is not a duration": ("runs-for: 2h", "runs-for: soon"),
    'number of pods must be from 0 to 50000, not "many"': ("parallelism: 8", "parallelism: many"),
    'not "999999999"': ("parallelism: 8", "parallelism: 999999999"),
    "is not a Kubernetes name": ("name: sweep", "name: =sweep"),
    'no PriorityClass "high"': ("restartPolicy: Never", "priorityClassName: high"),
    "it has no metadata.name": ("name: sweep", "title: sweep"),
}


@pytest.mark.parametrize(("message", "change"), WRONG_MANIFESTS.items(), ids=WRONG_MANIFESTS.keys())
def test_a_wrong_manifest_is_named(berth, tmp_path, message, change):
    (tmp_path / "jobs.yaml").write_text((EXAMPLE / "jobs.yaml").read_text().replace(*change))
    with pytest.raises(BadInput, match=f"jobs.yaml: Job/.*{message}"):
        berth("simulate", "-f", EXAMPLE / "cluster.yaml", "-f", tmp_path / "jobs.yaml")


def test_a_deadline_ends_a_pod_and_that_of_a_job_runs_while_it_waits(berth, trace, tmp_path):
    pod = pod_manifest("pod", gpus=1, activeDeadlineSeconds=600, annotations={"berth.dev/runs-for": "5h"})
    template = {"spec": pod_manifest("any", gpus=1)["spec"]}
    jobs = [
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "annotations": {"berth.dev/arrives-after": "10s"}},
            "spec": {"activeDeadlineSeconds": limit, "template": template},
        }
        for name, limit in (("hasty", 300), ("patient", 900))
    ]
    (tmp_path / "jobs.yaml").write_text(yaml.safe_dump_all([pod, *jobs]))
    on_node = trace([("n", 64_000, 262_144, 1, "A")], [])[:3]
    berth(*on_node, "-f", tmp_path / "jobs.yaml", "--timeline", tmp_path / "runs.csv")
    assert (tmp_path / "runs.csv").read_text().split()[1:] == ["pod,n,0,600", "patient,n,600,910"]


def test_a_wait_of_ages_is_refused_and_one_of_days_is_played(berth, results, trace):
    def simulate(limit):
        pods = [("long", 1, 1, 8, 1000, 0, 1, limit), ("gang", 1, 1, 4, 1000, 10, 2, "")]
        return trace([("n", 64_000, 1000, 8, "A")], pods, ",creation_time,replicas,time_limit")

    with pytest.raises(BadInput, match="over 31709 years with nothing happening, until default/long ends"):
        berth(*simulate(10**12))
    assert by_queue(results(*simulate(5 * 86_400))["binpack"])["default"]["started"] == 3
