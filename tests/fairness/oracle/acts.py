"""The two properties about what Berth does. Each is asked at that moment, and says what is wrong, if anything."""

from tests.fairness.oracle import queues
from tests.fairness.oracle.cluster import CPU, GPU, OVERDUE, total


def passed_capability(cluster, pod):
    """For a pod that has just started. A capability that was lowered later is not Berth's doing."""
    for queue in cluster.path(pod.queue):
        used = cluster.used(queue, queues.limited(cluster, cluster.bound()))
        for resource, most in queue.capability.items():
            if pod.amounts[resource] and used[resource] > most:
                return f"takes queue {queue.name} to {used}, of {most}"
    return ""


def needless_eviction(cluster, job, shapes, victims):
    """`victims` has each pod that is evicted so that these shapes of the job can start, with the rule."""
    if why := _in_vain(cluster, job, shapes, victims):
        return why
    if job.has_min_resources and job.lacking:
        shapes = job.lacking
    return (
        _spared_by_packing(cluster, job, shapes, victims)
        or _broken_gang(victims)
        or _against_the_rules(cluster, job, total(shapes), victims)
    )


def _in_vain(cluster, job, shapes, victims):
    """Nobody can know that a victim will hang. But once one has gone, it is known how long its mates take."""
    for pod in job.outlasted_by:
        if pod.is_second_victim and any(it.job is pod.job for it in victims):
            return f"it has evicted {pod.job.name} in vain twice"
    hoped, sure = (
        [it for it in pods if it not in victims] for pods in (cluster.staying(), cluster.staying(OVERDUE))
    )
    if hoped != sure and queues.fits(cluster, shapes, hoped) and not queues.fits(cluster, shapes, sure):
        return "it also needs the room of a pod that is overdue"
    return ""


def _spared_by_packing(cluster, job, shapes, victims):
    if queues.can_start(cluster, job, shapes, cluster.staying() + cluster.seats(but=job)):
        return "it fits without any eviction"
    charges = cluster.staying(OVERDUE) + cluster.seats(but=job)
    for victim in dict.fromkeys(pod.job for pod in victims):
        spared = [each for each in charges if each not in victims or each.job is victim]
        if queues.can_start(cluster, job, shapes, spared):
            return f"it fits beside {victim.name}"
    return ""


def _broken_gang(victims):
    for job in dict.fromkeys(pod.job for pod in victims):
        if 0 < len([pod for pod in job.running if pod not in victims]) < job.min_member:
            return f"{job.name} is left running below its minimum"
    return ""


def _against_the_rules(cluster, job, need, victims):
    if not cluster.lacking(job):
        return "elastic pods evict nothing"
    for pod, rule in victims.items():
        if pod.job.preemptable is False:
            return f"{pod.name} is protected"
        if pod.started == cluster.now and max(job.created, job.progressed) < cluster.now:
            return f"{pod.name} was started at this very moment"
        if rule == "loan" and not pod.job.preemptable:
            return f"{pod.name} never agreed to a loan"
        if rule in ("priority", "elastic") and not _may_preempt(job, pod):
            return f"it does not outrank {pod.name}"
    reclaimed = [pod for pod, rule in victims.items() if rule == "reclaim"]
    for queue in dict.fromkeys(pod.queue for pod in reclaimed):
        if why := _wrong_reclaim(cluster, job, need, queue, reclaimed):
            return why
    return ""


def _may_preempt(job, pod):
    yields = pod.job.preemptable and len(pod.job.running) > pod.job.min_member
    return pod.queue == job.queue and pod.job.priority < job.priority + bool(yields)


def _wrong_reclaim(cluster, job, need, victim_queue, reclaimed):
    if not cluster.queues[victim_queue].reclaimable:
        return f"queue {victim_queue} is not reclaimable"
    own, other = cluster.path(job.queue), cluster.path(victim_queue)
    mine, theirs = [it for it in own if it not in other], [it for it in other if it not in own]
    running = queues.counted(cluster, [pod for pod in cluster.bound() if pod.leaving_since is None])
    staying = queues.counted(cluster, cluster.staying(OVERDUE))
    measure = GPU if need[GPU] else CPU

    def short_of(queue, resource, most):
        used = cluster.used(queue, running if most else staying)
        return queues.entitlement(cluster, queue, resource, most) - used[resource]

    # The job's earlier pods may have reclaimed already, so only its next is sure to be within the entitlement.
    next_need = min(shape.amounts[measure] for shape in cluster.lacking(job))
    if not any(short_of(queue, measure, most=True) >= next_need for queue in mine):
        return f"queue {job.queue} would be beyond its entitlement"
    for queue in theirs:
        lost = cluster.used(queue, [pod for pod in reclaimed if pod in running])
        if all(short_of(queue, resource, most=False) >= 0 for resource in (CPU, GPU)):
            return f"queue {queue.name} is within its entitlement"
        is_sure = cluster.is_open(queue.name) and queues.is_enough_for_all(cluster, GPU, queues.guarantee)
        left = cluster.used(queue, staying)[GPU] - lost[GPU]
        if lost[GPU] and is_sure and left < queues.guarantee(cluster, queue, GPU):
            return f"queue {queue.name} falls below its guarantee"
    by_weight = not any(it.deserved or it.guarantee for it in mine)
    if by_weight and need[GPU] and all(short_of(it, CPU, most=False) >= 0 for it in cluster.queues.values()):
        loss = cluster.used(theirs[-1], reclaimed)[GPU] + short_of(theirs[-1], GPU, most=False)
        if loss >= need[GPU]:
            return f"queue {theirs[-1].name} falls as far short of its share as queue {job.queue} gains"
    return ""
