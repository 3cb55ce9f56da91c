"""Held room excuses a wait, so each hold must itself have a reason, and an end."""

from tests.fairness.oracle import queues
from tests.fairness.oracle.cluster import (
    ADMISSION_TIMEOUT,
    HOLD,
    RESERVATION,
    RESERVE_AFTER,
    TERMINATION,
    total,
)

_LONGEST = {"promise": ADMISSION_TIMEOUT, "preemption": TERMINATION + HOLD, "reservation": RESERVATION}


def unjustified_holds(cluster):
    for hold in cluster.holds.values():
        if why := _objection(cluster, hold):
            yield hold.job, f"has a {hold.kind}, though {why}"


def _objection(cluster, hold):
    job, seats = hold.job, hold.seats.values()
    waiting = [pod for pod in job.pods if not pod.node]
    if job.is_over:
        return "it is over"
    if not cluster.is_open(job.queue):
        return "its queue takes no work"
    if waiting and not (job.pending or job.running):
        return "all its pods are gated"
    if job.pending and not any(queues.fits(cluster, [pod.shape], []) for pod in job.pending):
        return "its pods fit no node"
    if any(total(seats) - (total(job.pending) | total(job.lacking if job.has_min_resources else ()))):
        return "it needs less than that"
    if any(cluster.nodes[it.node].cordoned or cluster.is_lost(cluster.nodes[it.node]) for it in seats):
        return "no pod can start there"
    if hold.kind == "reservation" and hold.since < job.created + RESERVE_AFTER:
        return "it has only just come"
    longest = max(_LONGEST[hold.kind], job.victims_took + HOLD if hold.kind == "preemption" else 0)
    if cluster.now >= max(hold.since, job.progressed if hold.kind == "promise" else 0) + longest:
        return "its time is up"
    return ""
