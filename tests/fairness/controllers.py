"""What a job's controller and the kubelets do with its pods."""

from itertools import count

from tests.fairness.oracle.cluster import HOUR, SECOND, Pod

GIVE_UP_AFTER = 12 * HOUR
_HAVE_LEADERS = ("leader", "spark")


class Controller:
    def __init__(self, day, job, habits):
        self.job, self._day, self._habits = job, day, habits
        self._cluster, self._stage = day.cluster, day.stage
        self._serial, self._is_working = count(), False
        self._gated_until = day.cluster.now + habits.gated_for

    def submit(self):
        job = self.job
        job.created, job.is_over = self._cluster.now, job.kind == "leftover"
        if job.has_group:
            self._stage.write_group(job, "Completed" if job.is_over else "")
        if not job.is_over:
            self._cluster.jobs[job.name] = job
            self._make_pods()
            self._day.after(self._habits.gated_for, self._open_gates)
            self._day.after(GIVE_UP_AFTER, self._end)

    def admitted(self):
        self._day.after(0, lambda: self.job.is_over or self._stage.write_group(self.job))
        self._day.after(self._habits.delay, self._make_pods)

    def started(self):
        self._day.after(self._habits.delay, self._make_pods)
        if not (self.job.lacking or self._is_working):
            self._is_working = True
            self._day.after(self._habits.work, self._end, not self._habits.leaves_group)

    def lost(self, pod):
        """The pod has begun to terminate."""
        self.job.was_hit = True
        self._day.after(self._habits.exit_takes, self.reap, pod)
        if self.job.kind == "pod" or (self.job.kind in _HAVE_LEADERS and pod.index == 0):
            self._day.after(0, self._end)
        else:
            self._day.after(SECOND, self._make_pods)

    def delete(self, pod):
        if not pod.node:
            self.remove(pod)
        elif pod.leaving_since is None:
            pod.leaving_since = self._cluster.now
            self._stage.terminate(pod)
            self.lost(pod)

    def reap(self, pod):
        """Only its kubelet can end a pod, so on a dead node it hangs."""
        if pod.node and self._cluster.nodes[pod.node].down_since is None:
            self.remove(pod)

    def remove(self, pod):
        if self._cluster.pods.pop(pod.name, None):
            self.job.pods.remove(pod)
            if (preemptor := pod.evicted_for) and pod.leaving_since is not None:
                preemptor.victims_took = max(preemptor.victims_took, self._cluster.now - pod.leaving_since)
            self._stage.delete(pod.name)
            self._day.after(SECOND, self._make_pods)
            self._day.tell(f"{pod.name} is gone")

    def _make_pods(self):
        job, now = self.job, self._cluster.now
        if job.is_over or job.kind == "abandoned" or (job.awaits_admission and job.admitted is None):
            return
        present = {it.index for it in job.pods if it.leaving_since is None or not self._habits.replaces_early}
        awaits_leader = job.kind in _HAVE_LEADERS and not job.running
        for index in range(1 if awaits_leader else len(job.shapes)):
            if index not in present:
                pod = Pod(f"{job.name}-{next(self._serial)}", job, index, now, gated=now < self._gated_until)
                self._cluster.pods[pod.name], job.progressed = pod, now
                job.pods.append(pod)
                self._stage.write_pod(pod)
                self._day.tell(f"{pod.name} is created{', gated' * pod.gated}")
                self._day.tally["pods made late"] += now > job.created
                self._day.tally["pods with a gate"] += pod.gated

    def _open_gates(self):
        for pod in self.job.pods:
            if pod.gated:
                pod.gated, self.job.progressed = False, self._cluster.now
                self._stage.write_pod(pod)
                self._day.tell(f"{pod.name} loses its gate")

    def _end(self, deletes_group=True):
        job = self.job
        if job.is_over:
            return
        job.is_over = True
        del self._cluster.jobs[job.name]
        self._day.tell(f"{job.name} ends")
        for pod in list(job.pods):
            self.delete(pod)
        if job.has_group and deletes_group:
            self._stage.delete_group(job)
        elif job.has_group:
            self._stage.write_group(job, "Completed")
            self._day.tally["groups left over by their jobs"] += 1
