"""The three properties about groups that wait. Each yields the job that is wronged, and how."""

from tests.fairness.oracle import queues
from tests.fairness.oracle.cluster import GPU, total


def next_step(cluster, job):
    """The pods that Berth could start, or admit the job for, if there were room."""
    if not cluster.is_open(job.queue):
        return []
    if job.awaits_admission and job.admitted is None:
        return job.lacking
    running, pending = job.running, job.pending
    if not pending or len(running + pending) < job.min_member:
        return []
    if not running:
        return job.lacking
    return job.lacking if len(running) < job.min_member else [pending[0].shape]


def idle_room(cluster):
    """No group waits beside room that it could use and that is not held for a group ahead of it."""
    for job in cluster.jobs.values():
        if shapes := next_step(cluster, job):
            # A preemptor whose room is on its way takes only room that is free, and ends no other group's hold.
            has_room = any(it.kind == "preemption" for it in cluster.holds_of(job))
            ahead = [seat for seat in cluster.seats(but=job) if has_room or not _outranks(job, seat.job)]
            if queues.can_start(cluster, job, shapes, cluster.bound() + ahead):
                yield job, f"waits beside room for {' '.join(map(str, shapes))}"


def _outranks(job, holder):
    """Elastic pods take nothing from anybody, and a holder that has started would have to be evicted."""
    is_above = job.queue == holder.queue and job.priority > holder.priority
    return is_above and job.lacking and not holder.running and holder.preemptable is not False


def deadlocks(cluster):
    """No groups that have started wait for each other's room."""
    stuck = [job for job in cluster.jobs.values() if job.running and job.lacking and next_step(cluster, job)]

    def can_finish(job, beside):
        return queues.can_start(cluster, job, job.lacking, [pod for it in beside for pod in it.running])

    # All other work ends some day, and so does each of these that can become whole then.
    while free := [job for job in stuck if can_finish(job, stuck)]:
        stuck = [job for job in stuck if job not in free]
    for job in stuck:
        if not job.was_hit and can_finish(job, [job]):
            yield job, f"is deadlocked with {', '.join(it.name for it in stuck if it is not job)}"


def unmet_guarantees(cluster):
    """A group within its queue's `guarantee` or `deserved` does not wait while reclaim could start it."""
    for job in cluster.jobs.values():
        if is_owed(cluster, job) and not any(it.kind == "preemption" for it in cluster.holds_of(job)):
            charges = cluster.bound() + cluster.seats(but=job)
            victims = _reclaim(cluster, job, charges, _units(cluster, job))
            if victims is not None:
                yield job, f"is owed its room, and could have it from {', '.join(victims) or 'nobody'}"


def is_owed(cluster, job):
    need = total(next_step(cluster, job))[GPU]
    if not (need and job.lacking):
        return False
    queue = cluster.queues[job.queue]
    used = cluster.used(queue, queues.limited(cluster, cluster.bound() + cluster.seats(but=job)))[GPU]
    return any(
        used + need <= claim(cluster, queue, GPU) and queues.is_enough_for_all(cluster, GPU, claim)
        for claim in (queues.guarantee, queues.assured)
    )


def _units(cluster, claimant):
    """Each other queue's job, with the GPUs that it runs on, or else with those that are held for it."""
    units = []
    for job in cluster.jobs.values():
        held = [seat for seat in cluster.seats() if seat.job is job]
        charges = [each for each in job.running or held if each.amounts[GPU]]
        if charges and job.preemptable is not False and not (job.running and held):
            queue = cluster.queues[charges[0].queue]
            if queue.name != claimant.queue and queue.reclaimable:
                units.append((job, charges))
    return units


def _reclaim(cluster, job, charges, units):
    """The names of some victims that make room, or None."""
    shapes, at_most = next_step(cluster, job), {each for _, unit in units for each in unit}
    if not queues.fits(cluster, shapes, [each for each in charges if each not in at_most]):
        return None
    if queues.can_start(cluster, job, shapes, charges):
        return []
    for at, (victim, unit) in enumerate(units):
        if _is_borrowed(cluster, job, victim, unit, charges):
            rest = _reclaim(cluster, job, [each for each in charges if each not in unit], units[at + 1 :])
            if rest is not None:
                return [victim.name, *rest]
    return None


def _is_borrowed(cluster, claimant, victim, unit, charges):
    staying = [pod for pod in cluster.bound() if pod.leaving_since is None]
    rivals = staying if victim.running else staying + cluster.seats()
    charges = queues.counted(cluster, [each for each in charges if each in rivals])
    for queue in set(cluster.path(unit[0].queue)) - set(cluster.path(claimant.queue)):
        used = cluster.used(queue, charges)[GPU]
        if used <= queues.entitlement(cluster, queue, GPU, most=True):
            return False
        if victim.running and used - total(unit)[GPU] < queues.guarantee(cluster, queue, GPU):
            return False
    return True
