"""The kinds of job that Berth knows. Each reader follows the source of the kind's controller."""

from collections.abc import Callable, Iterator
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from berth_cli.check.manifests import WITH_PODS, Object, letters_of
from berth_cli.jobs.by_form import read_by_form, read_without_pods
from berth_cli.jobs.fields import MAX_PODS, Fields
from berth_cli.jobs.job import QUEUE, Gang, Job
from berth_cli.jobs.jobset import read_jobset
from berth_cli.jobs.kubeflow import read_ascend_job, read_mpi_job, read_training_job
from berth_cli.jobs.leader_worker_set import read_leader_worker_set
from berth_cli.jobs.ray import read_ray_cluster, read_ray_job
from berth_cli.jobs.spark import read_spark_application
from berth_cli.jobs.templates import read_marks
from berth_cli.jobs.trainer import RUNTIMES, read_train_job
from berth_cli.jobs.volcano import read_volcano_job
from berth_model.errors import BadInput
from berth_model.text import plural, quoted, some_of


class Kind(NamedTuple):
    api_group: str
    name: str
    read: Callable[[Object, Fields], Job]
    spec: str = "spec"  # The part that `read` is given.
    is_periodic: bool = False


KINDS = (
    Kind("batch.volcano.sh", "Job", read_volcano_job),
    Kind("batch.volcano.sh", "CronJob", read_volcano_job, "spec.jobTemplate.spec", is_periodic=True),
    Kind("flow.volcano.sh", "JobTemplate", lambda found, _: read_without_pods(found)),
    Kind("mindxdl.gitee.com", "AscendJob", read_ascend_job),
    Kind("kubeflow.org", "PyTorchJob", partial(read_training_job, "pytorchReplicaSpecs")),
    Kind("kubeflow.org", "TFJob", partial(read_training_job, "tfReplicaSpecs")),
    Kind("kubeflow.org", "XGBoostJob", partial(read_training_job, "xgbReplicaSpecs")),
    Kind("kubeflow.org", "PaddleJob", partial(read_training_job, "paddleReplicaSpecs")),
    Kind("kubeflow.org", "JAXJob", partial(read_training_job, "jaxReplicaSpecs")),
    Kind("kubeflow.org", "MXJob", partial(read_training_job, "mxReplicaSpecs")),
    Kind("kubeflow.org", "MPIJob", read_mpi_job),
    Kind("trainer.kubeflow.org", "TrainJob", read_train_job),
    *(Kind("trainer.kubeflow.org", name, lambda found, _: read_without_pods(found)) for name in RUNTIMES),
    Kind("jobset.x-k8s.io", "JobSet", read_jobset),
    Kind("leaderworkerset.x-k8s.io", "LeaderWorkerSet", read_leader_worker_set),
    Kind("ray.io", "RayCluster", read_ray_cluster),
    Kind("ray.io", "RayService", read_ray_cluster, "spec.rayClusterConfig"),
    Kind("ray.io", "RayJob", read_ray_job),
    Kind("ray.io", "RayCronJob", read_ray_job, "spec.jobTemplate", is_periodic=True),
    Kind("sparkoperator.k8s.io", "SparkApplication", read_spark_application),
    Kind("sparkoperator.k8s.io", "ScheduledSparkApplication", read_spark_application, "spec.template", True),
)


def kind_of(found: Object) -> Kind | None:
    written = found.manifest["kind"]
    # Without an API group, a Job is Kubernetes' own.
    is_plain = not found.api_group and written not in WITH_PODS
    for kind in KINDS:
        if kind.name.lower() == letters_of(written) and (is_plain or kind.api_group == found.api_group):
            if kind.name != written:
                raise BadInput(f"the kind {quoted(written)} is unknown; write {kind.name}")
            return kind
    return None


def read_job(found: Object) -> Job:
    """Of any object; most have no pods. Raises BadInput for what would be refused, or could never start."""
    if not (kind := kind_of(found)):
        return read_by_form(found)
    spec = Fields(found.manifest).part(*kind.spec.split("."))
    job = kind.read(found, spec)
    if (pods := sum(it.replicas * it.copies for it in job.templates)) > MAX_PODS:
        raise BadInput(f"the number of pods must be from 0 to {MAX_PODS}, not {pods}")
    _check_order(job)
    if spec.flag("suspend") or spec.part("runPolicy").flag("suspend"):
        job = job._replace(notes=[*job.notes, "It is suspended, and is judged as if it were resumed."])
    return _with_gang_checked(found, job, job.gang) if job.gang else job


def _check_order(job: Job) -> None:
    order = {it.role: [each.role for each in it.after] for it in job.templates}
    for role, others in order.items():
        if unknown := [it for it in others if it not in order]:
            raise BadInput(f"{quoted(role)} depends on {quoted(unknown[0])}, which it does not have")
    try:
        TopologicalSorter(order).prepare()
    except CycleError as error:
        raise BadInput(f"its dependencies form a cycle: {some_of(error.args[1][1:])}") from None


def _with_gang_checked(found: Object, job: Job, gang: Gang) -> Job:
    if why := _why_never_whole(job, gang):
        if gang.is_asked_for:
            raise BadInput(f"it can never start: {why}")
        warning = f"It is judged without a gang. If {gang.setting}, it can never start: {why}."
        return job._replace(gang=None, warnings=[*job.warnings, warning])
    notes = [f"It is judged as if {gang.setting}, which makes its gang."] if gang.setting else []
    return job._replace(notes=[*job.notes, *notes], warnings=[*job.warnings, *_idle_queues(found, job, gang)])


def _why_never_whole(job: Job, gang: Gang) -> str:
    members, minimums = gang.spec["minMember"], gang.spec.get("minTaskMember", {})
    first = sum(job.pods_in_order(it) for it in job.templates if not it.comes_later)
    later = [it.role for it in job.templates if it.comes_later and it.replicas]
    if members > first:
        why = f"its gang needs {members} pods at once, and it has only {plural(first, 'pod')}"
        return why + f" until those run, since {some_of(later)} must wait for them" * bool(later)
    # The tasks' minimums count only if the gang's covers them.
    if sum(minimums.values()) <= members and (needed := [it for it in later if minimums.get(it)]):
        return f"its gang needs {some_of(needed)}, which must wait until the gang runs; set minAvailable: 0 there"
    return ""


def _idle_queues(found: Object, job: Job, gang: Gang) -> Iterator[str]:
    """Each controller takes the queue from one place, and Volcano's PodGroup has one even if that is empty."""
    if "queue" not in gang.spec:
        return
    queue = gang.spec["queue"] or "default"
    marks = (
        each for it in (found.manifest, *(it.pod for it in job.templates)) for each in read_marks(it).values()
    )
    for named in sorted({it[QUEUE] for it in marks if it.get(QUEUE, queue) != queue}):
        yield f"{QUEUE} names {quoted(named)}, but its controller puts it into the queue {quoted(queue)}."
