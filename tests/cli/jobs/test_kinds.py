"""Each kind of job, in `berth check` and `berth simulate`, on four nodes of eight GPUs in two racks."""

import pytest
import yaml
from typer.testing import CliRunner

from berth_cli.check.forecasts import check_with_forecast
from berth_cli.check.joint_findings import examine_all
from berth_cli.check.manifests import Object
from berth_cli.inputs.manifest_scenario import ManifestScenario
from berth_cli.jobs.kinds import read_job
from berth_cli.main import app
from berth_model.api import events as e
from berth_model.api.batch import fold
from berth_model.api.config import Config
from berth_model.errors import BadInput
from berth_plugins import default_registry
from berth_simulator.explain.dry_run import DryRun
from berth_simulator.scenarios.scenario import ClusterChange, Scenario
from berth_simulator.scenarios.timeline import play
from tests.cli.jobs.manifests import (
    QUEUE,
    TRAINER,
    after,
    jobset,
    lws,
    manifest,
    mpi,
    pytorch,
    ray,
    replicated,
    runtime,
    spark,
    task,
    template,
    train_job,
    vcjob,
)
from tests.world import World

CONFIG = Config(scheduler_names=("berth", "volcano"))
VOLCANO_GANG = {"podGroupPolicy": {"volcano": {}}}
OF_THREE = {"annotations": {"scheduling.volcano.sh/group-min-member": "3"}}
RACK_EACH = {"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}
ON_WORKERS = {"dependsOn": {"name": ["worker"]}}
MPI_POLICY = {"numNodes": 1, "mpi": {"runLauncherAsNode": True}}
STAGES = [replicated("prepare", 1, 4), replicated("train", 1, 4, **after("prepare", "Complete"))]


def patched(**changes):
    return [{"manager": "me", "trainingRuntimeSpec": {"template": changes}}]


def objects(*manifests):
    return [Object("file", each) for each in manifests]


@pytest.fixture(scope="module")
def world():
    world = World(schedulerNames=list(CONFIG.scheduler_names))
    for index in range(4):
        world.node(f"n{index}", gpus=8, labels={"rack": f"r{index // 2}"})
    world.settle()
    return world


def forecasts(world, *manifests):
    dry_run = DryRun(default_registry())
    for batch in world.log:
        fold(dry_run, batch)
    return check_with_forecast(objects(*manifests), dry_run, world.now_ms + 86_400_000)


def simulated(world, *manifests):
    applied = ManifestScenario(objects(*manifests), CONFIG, {})
    nodes = [ClusterChange(0, e.NodeObserved(it.node)) for it in world.state.ledger.nodes.values()]
    return play(Scenario(nodes + applied.changes, applied.arrivals), CONFIG, default_registry())


IN_RACK = {"name": "node", "template": {"spec": {"template": {"spec": {"nodeSelector": {"rack": "r0"}}}}}}
# For each template, the pods that start and those that it has.
STARTS = {
    "each replica of an LWS is a gang": ([lws(2, 3)], "1/2 2/4"),
    "an LWS of 128 GPUs": ([lws(2, 8)], "0/2 0/14"),
    "an LWS whose leader goes first": ([lws(2, 2, startupPolicy="LeaderReady")], "2/2 2/2"),
    "no leader starts without room for its workers": ([lws(1, 5, startupPolicy="LeaderReady")], "0/1 0/4"),
    "each replica has a rack to itself": ([lws(3, 1, RACK_EACH)], "2/3 0/0"),
    "workers stay in their leader's rack": ([lws(1, 3, RACK_EACH)], "1/1 1/2"),
    "a JobSet is no gang": ([jobset(replicated("w", 2, 3))], "4/6"),
    "its Jobs may be gangs": ([jobset(replicated("w", 2, 3, metadata=OF_THREE))], "3/6"),
    "a Job waits for all of the one before": (
        [
            jobset(
                replicated("a", 5, 1),
                replicated("b", 1, 1, 0),
                startupPolicy={"startupPolicyOrder": "InOrder"},
            )
        ],
        "4/5 0/1",
    ),
    "a TrainJob without a gang": ([runtime(), train_job(100)], "0/0 4/100"),
    "its trainer is one Job": ([runtime(replicated("node", 3, 1, 0, TRAINER)), train_job(2)], "0/0 2/2"),
    "a TrainJob with a gang": ([runtime(**VOLCANO_GANG), train_job(5)], "0/0 0/5"),
    "a TrainJob with coscheduling": ([train_job(5), runtime(podGroupPolicy={"coscheduling": {}})], "0/5 0/0"),
    "a patch applies": (
        [runtime(), train_job(4, runtimePatches=patched(spec={"replicatedJobs": [IN_RACK]}))],
        "0/0 2/4",
    ),
    "an MPI launcher counts as a node": (
        [
            runtime(
                replicated("node", 1, 1, 0),
                replicated("launcher", 1, 1, 0, TRAINER, **after("node", "Ready")),
                mlPolicy=MPI_POLICY,
            ),
            train_job(5),
        ],
        "0/0 0/0 4/4 0/1",
    ),
    "Ray's hosts multiply": ([ray("RayCluster", {"replicas": 2, "numOfHosts": 2})], "1/1 4/4"),
    "a RayService is a gang": ([ray("RayService", {"replicas": 3, "numOfHosts": 2})], "0/1 0/6"),
    "replicas keep to their bounds": ([ray("RayCluster", {"replicas": 9, "maxReplicas": 2})], "1/1 2/2"),
    "a suspended group has no pods": ([ray("RayCluster", {"replicas": 9, "suspend": True})], "1/1 0/0"),
    "with autoscaling the gang is the minimum": (
        [
            ray(
                "RayCluster",
                {"replicas": 6, "minReplicas": 2, "maxReplicas": 2**31 - 1},
                enableInTreeAutoscaling=True,
            )
        ],
        "1/1 4/6",
    ),
    "a RayJob has a submitter": ([ray("RayJob", {"minReplicas": 4})], "1/1 4/4 1/1"),
    "a PyTorchJob without a policy is a gang": ([pytorch(4)], "0/1 0/4"),
    "so is a TFJob": ([pytorch(4, "TFJob", "tfReplicaSpecs")], "0/1 0/4"),
    "an MPIJob counts its launcher": ([mpi(5)], "0/1 0/5"),
    "its launcher may wait for the workers": (
        [mpi(5, launcherCreationPolicy="WaitForWorkersReady")],
        "0/1 4/5",
    ),
    "Spark's executors follow the driver": ([spark(5)], "1/1 4/5"),
    "Spark's driver waits for the resources that it names": (
        [spark(5, batchScheduler="volcano", batchSchedulerOptions={"resources": {"nvidia.com/gpu": 40}})],
        "0/1 0/5",
    ),
    "the tasks' minimums add up": ([vcjob(task("ps", 1, 0), task("worker", 6, minAvailable=3))], "1/1 4/6"),
    "one task cannot stand in for another": (
        [vcjob(task("ps", 9, 0, minAvailable=1), task("worker", 5))],
        "0/9 0/5",
    ),
    "a task follows the other's minimum": (
        [vcjob(task("master", 1, 0, **ON_WORKERS), task("worker", 5, minAvailable=4), minAvailable=4)],
        "1/1 4/5",
    ),
    "a task with no minimum holds nothing up": (
        [vcjob(task("master", 2, **ON_WORKERS), task("worker", 1, 0, minAvailable=0))],
        "2/2 1/1",
    ),
    "and not less": (
        [vcjob(task("master", 1, 0, **ON_WORKERS), task("worker", 5), minAvailable=1)],
        "0/1 4/5",
    ),
}


@pytest.mark.parametrize(("manifests", "expected"), STARTS.values(), ids=STARTS.keys())
def test_check_and_simulate_start_the_same_pods(world, manifests, expected):
    results = forecasts(world, *manifests)
    assert [(it.errors, it.not_judged) for it in results] == [([], [])] * len(results)
    assert " ".join(f"{len(it.forecast.seats)}/{it.forecast.pods}" for it in results) == expected
    assert all(it.forecast.reason for it in results if len(it.forecast.seats) < it.forecast.pods)
    assert len(simulated(world, *manifests).runs) == sum(len(it.forecast.seats) for it in results)


def test_a_vcjob_gets_no_pods_until_its_first_ones_could_be_held(world):
    large, small = task("large", 5), task("small", 5, 0)
    waiting = [it.forecast for it in forecasts(world, vcjob(large, small, minAvailable=5))]
    assert [(it.starts, it.pods) for it in waiting] == [("no", 5)] * 2
    assert all("wanted 40" in it.reason and "cannot start" in it.expected_start_message for it in waiting)
    assert [len(it.forecast.seats) for it in forecasts(world, vcjob(small, large, minAvailable=5))] == [5, 4]


def test_a_vcjobs_volumes_are_its_pods(world):
    named = vcjob(task("a", 1), volumes=[{"mountPath": "/data", "volumeClaimName": "data"}])
    assert "default/data does not exist" in forecasts(world, named)[0].forecast.reason
    made = vcjob(task("a", 1), volumes=[{"mountPath": "/data", "volumeClaim": {}}])
    assert "volumeClaim" in forecasts(world, made)[0].not_judged[0]


def test_a_stage_gets_the_room_of_the_one_that_it_waits_for(world):
    first, second = (it.forecast for it in forecasts(world, jobset(*STAGES)))
    assert (len(first.seats), first.after, len(second.seats), second.after) == (4, [], 4, ["prepare"])
    assert second.expected_start is None
    timed = jobset(*STAGES, annotations={"berth.dev/runs-for": "1h"})
    assert simulated(world, timed).score.seconds == 7200
    with pytest.raises(BadInput, match='wait for "prepare" to finish'):
        simulated(world, jobset(*STAGES))


def test_a_job_that_has_ended_is_promised_nothing(world):
    first = lws(1, 4, {"berth.dev/runs-for": "1h"}, startupPolicy="LeaderReady")
    second = pytorch(3, annotations={"berth.dev/runs-for": "1h", "berth.dev/arrives-after": "1m"})
    assert simulated(world, first, second).score.seconds == 7200


LAB = {QUEUE: "lab"}
IN_LAB = {
    "LeaderWorkerSet": [lws(1, 2, LAB)],
    "JobSet": [jobset(replicated("w", 1, 2, metadata={"annotations": LAB}))],
    "RayJob": [ray("RayJob", {"replicas": 1}, {"volcano.sh/queue-name": "lab"})],
    "MPIJob": [mpi(1, LAB)],
    "TrainJob": [
        runtime(**VOLCANO_GANG),
        train_job(1, runtimePatches=patched(metadata={"annotations": LAB})),
    ],
    "SparkApplication": [spark(1, batchScheduler="volcano", batchSchedulerOptions={"queue": "lab"})],
}


@pytest.mark.parametrize("manifests", IN_LAB.values(), ids=IN_LAB.keys())
def test_the_queue_is_read_where_the_controller_reads_it(world, manifests):
    queue = {"kind": "Queue", "metadata": {"name": "lab"}, "spec": {}}
    assert [it.queue for it in simulated(world, queue, *manifests).score.queues if it.started] == ["lab"]


def test_the_gangs_priority_class_counts(world):
    top = {"kind": "PriorityClass", "metadata": {"name": "top"}, "value": 100}
    urgent = pytorch(3, name="urgent", annotations={"berth.dev/arrives-after": "1m"})
    urgent["spec"]["runPolicy"] = {"schedulingPolicy": {"priorityClass": "top"}}
    assert [it.evictions for it in simulated(world, top, mpi(4), urgent).score.queues] == [5]
    assert 'no PriorityClass "top"' in forecasts(world, urgent)[0].errors[0]


def test_spark_adds_its_overhead():
    def requests(**spec):
        templates = read_job(*objects(spark(1, **spec))).templates
        return [it.pod["spec"]["containers"][0]["resources"]["requests"] for it in templates]

    assert requests() == [{"cpu": "2", "memory": "896Mi"}, {"cpu": "1", "memory": "4505Mi"}]
    assert requests(type="Python", sparkConf={"spark.executor.pyspark.memory": "1g"})[1]["memory"] == "6758Mi"


def marked(kind, key):
    return {"kind": kind, "metadata": {"name": "x", "annotations": {key: "a"}}, "spec": {}}


CYCLE = vcjob(task("a", 1, dependsOn={"name": ["b"]}), task("b", 1, dependsOn={"name": ["a"]}))
FINDINGS = {
    "a gang that waits for itself": (
        vcjob(task("master", 1, **ON_WORKERS), task("worker", 2)),
        *("errors", "needs 3 pods at once, and it has only 2 pods until those run"),
    ),
    "a later task's own minimum": (
        vcjob(task("master", 1, **ON_WORKERS), task("worker", 3, minAvailable=1)),
        *("errors", "needs master, which must wait until the gang runs"),
    ),
    "partitions that leave pods over": (
        vcjob(task("a", 5, partitionPolicy={"totalPartitions": 2, "partitionSize": 2})),
        *("errors", "totalPartitions times partitionSize, which is 4"),
    ),
    "the same, if gangs are on": (
        lws(1, 2, RACK_EACH),
        "warnings",
        "schedulerProvider: volcano, it can never",
    ),
    "the same, and it names a queue": (lws(1, 2, RACK_EACH | LAB), "errors", "can never start"),
    "an exclusive Job that is a gang": (
        jobset(
            replicated("w", 1, 3, metadata=OF_THREE),
            annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"},
        ),
        *("errors", "can never start as a gang"),
    ),
    "a kind that was pasted": (pytorch(1, "PyTorchJob."), "errors", "write PyTorchJob"),
    "tasks in Kubernetes' Job": (
        vcjob(task("a", 1)) | {"apiVersion": "batch/v1"},
        "errors",
        "write apiVersion",
    ),
    "a policy in the wrong place": (
        mpi(1, schedulingPolicy={"queue": "lab"}),
        "errors",
        "under spec.runPolicy",
    ),
    "a cycle": (CYCLE, "errors", "form a cycle"),
    "an unknown task": (vcjob(task("master", 1, **ON_WORKERS)), "errors", 'depends on "worker"'),
    "a task's minimum is too high": (vcjob(task("a", 1, minAvailable=2)), "errors", "only 1 replicas"),
    "a job's minimum is too high": (vcjob(task("a", 1), minAvailable=2), "errors", "only 1 pods"),
    "a number in quotes": (lws(1, "8"), "errors", "leaderWorkerTemplate.size: the number of pods must be"),
    "too many pods": (lws(1000, 1000), "errors", "not 1000000"),
    "a slip in a field": (ray("RayCluster", {"numofhosts": 4}), "errors", "write numOfHosts"),
    "a slip in a kind": (pytorch(1, "PytorchJob"), "errors", "write PyTorchJob"),
    "a size that is not Spark's": (spark(1, driver={"memory": "4Gi"}), "errors", "such as 512m or 4g"),
    "a queue in the wrong place": (pytorch(1, annotations=LAB), "warnings", 'into the queue "default"'),
    "what is assumed": (pytorch(1), "notes", "--gang-scheduler-name=volcano"),
    "no runtime": (train_job(100), "not_judged", 'ClusterTrainingRuntime "rt"; add that manifest'),
    "an unknown workload": (manifest("a.example/v1", "Model", {"replicas": 3}), "not_judged", "kind Model"),
    "task topology": (
        vcjob(task("a", 1), annotations={"volcano.sh/task-topology-affinity": "a"}),
        *("warnings", "ignores volcano.sh/task-topology-affinity"),
    ),
    "a hierarchy": (marked("Queue", "volcano.sh/hierarchy"), "warnings", "spec.parent"),
    "a revocable zone": (
        marked("Node", "volcano.sh/revocable-zone"),
        "warnings",
        "ignores volcano.sh/revocable",
    ),
}


@pytest.mark.parametrize(("written", "field", "words"), FINDINGS.values(), ids=FINDINGS.keys())
def test_findings_are_the_same_with_and_without_an_installation(world, written, field, words):
    for results in (examine_all(objects(written), CONFIG), forecasts(world, written)):
        assert words in " ".join(getattr(results[0], field))
        assert bool(results[0].errors) == (field == "errors")


def test_an_unknown_kind_has_its_templates_checked_and_its_start_is_not_judged(world):
    written = manifest("a.example/v1", "Model", {"template": template()})
    assert not examine_all(objects(written), CONFIG)[0].not_judged
    assert "guesses the number of pods" in forecasts(world, written)[0].not_judged[0]


def test_what_is_not_judged_fails_and_what_has_no_pods_passes(tmp_path):
    def check(*manifests):
        (tmp_path / "job.yaml").write_text(yaml.dump_all(manifests))
        result = CliRunner().invoke(app, ["check", "--offline", "-f", str(tmp_path)])
        return result.exit_code, result.output.splitlines()[-1]

    assert check(train_job(100)) == (1, "1 pod template: 0 errors, 1 warning, 1 not judged")
    assert check(train_job(100), runtime())[0] == 0
    others = manifest("v1", "Service", {}), manifest("cert-manager.io/v1", "Certificate", {"dnsNames": ["a"]})
    assert check(*others) == (0, "0 pod templates: 0 errors, 0 warnings")


def test_whatif_adds_a_job_in_its_order(installation, tmp_path):
    written = lws(1, 2, startupPolicy="LeaderReady")
    written["spec"]["leaderWorkerTemplate"]["workerTemplate"] = template(0)
    (tmp_path / "job.yaml").write_text(yaml.dump(written))

    period = "--since=2026-03-01T00:00Z", "--until=2026-03-01T04:00Z"
    results = installation.json("whatif", *period, "-f", tmp_path / "job.yaml")["results"]
    started = {it["name"]: sum(queue["started"] for queue in it["runs"][0]["queues"]) for it in results}
    assert started["what-if"] == started["unchanged"] + 2
