"""Plays a plan in virtual time, and puts each moment and each of Berth's acts before the judge."""

import heapq
from collections import Counter
from copy import deepcopy
from itertools import count

from tests.fairness.controllers import Controller
from tests.fairness.oracle.cluster import MINUTE, SECOND, Cluster, Queue
from tests.fairness.oracle.judge import CHECKS, Judge, Violation
from tests.fairness.plan import DAY
from tests.fairness.stage import Stage

TAINT_EVICTION = 5 * MINUTE
POD_COLLECTION = 4 * MINUTE


class Day:
    def __init__(self, plan, checks=CHECKS, narrate=None, stage=Stage):
        self._plan, self._narrate = deepcopy(plan), narrate
        self._agenda, self._order, self._controllers = [], count(), {}
        self._has_news = False
        self.cluster, self.tally = Cluster(), Counter()
        self.judge = Judge(self.cluster, checks, self.tally)
        self.stage = stage(self.cluster, self)

    def play(self, replays=True):
        """Returns the first violation, or None."""
        try:
            self._open()
            while self.cluster.now < DAY:
                self._step()
            if replays and (differences := self.stage.replay().differences):
                raise Violation("replay", str(differences[0]))
        except Violation as violation:
            return violation
        return None

    def after(self, delay, act, *arguments):
        heapq.heappush(self._agenda, (self.cluster.now + delay, next(self._order), act, arguments))

    def tell(self, text):
        self._has_news = True
        if self._narrate:
            minutes, seconds = divmod(self.cluster.now // SECOND, 60)
            self._narrate(f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02} {text}")

    def _open(self):
        for node in self._plan.nodes:
            self.cluster.nodes[node.name] = node
            self.stage.write_node(node)
            self.tell(f"node {node.name}: {node.cpu // 1000} CPUs, {node.gpus} GPUs, pool {node.pool}")
        for queue in self._plan.queues:
            self._put_queue(queue)
        for at, what, arguments in self._plan.happenings:
            self.after(at, getattr(self, what), *arguments)

    def _step(self):
        cluster, stage = self.cluster, self.stage
        while self._agenda and self._agenda[0][0] <= cluster.now:
            *_, act, arguments = heapq.heappop(self._agenda)
            act(*arguments)
        stage.settle()
        then = stage.next_stop_ms(min(DAY, self._agenda[0][0]) if self._agenda else DAY)
        if then > cluster.now:
            then = self.judge.rest(then, self._has_news)
            self._has_news = False
        cluster.now = stage.now_ms = then

    # What users and machines do.

    def submit(self, job, habits):
        marks = f"priority {job.priority}, preemptable {job.preemptable}, minimum {job.minimum}"
        self.tell(f"{job.name} comes to queue {job.queue}: {' '.join(map(str, job.shapes))}; {marks}")
        self.tally[f"jobs: {job.kind}"] += 1
        self._controllers[job.name] = Controller(self, job, habits)
        self._controllers[job.name].submit()

    def cordon(self, name, lasts):
        if not self.cluster.nodes[name].cordoned:
            self._change_node(name, "is cordoned", cordoned=True)
            self.after(lasts, lambda: self._change_node(name, "is uncordoned", cordoned=False))

    def lose_node(self, name, lasts, is_deleted):
        node, since = self.cluster.nodes[name], self.cluster.now
        if node.down_since is not None:
            return
        fate = "is deleted" if is_deleted else "dies" if lasts > TAINT_EVICTION else "is away for a moment"
        self._change_node(name, fate, down_since=since, exists=not is_deleted)

        def delete_pods():
            for pod in self._pods_on(name) if node.down_since == since else ():
                self._controllers[pod.job.name].delete(pod)
                self.tell(f"{pod.name} is deleted with its node")
                if is_deleted:
                    self._controllers[pod.job.name].remove(pod)
                self.tally["pods that hang on a dead node"] += not is_deleted

        def come_back():
            self._change_node(name, "is back", down_since=None, exists=True)
            for pod in self._pods_on(name):
                if pod.leaving_since is not None:
                    self.after(SECOND, self._controllers[pod.job.name].reap, pod)

        self.after(POD_COLLECTION if is_deleted else TAINT_EVICTION, delete_pods)
        self.after(lasts, come_back)

    def edit_queue(self, name, field, value):
        if (queue := self.cluster.queues[name]).exists:
            self.tally[f"queue edits: {field}"] += 1
            setattr(queue, field, value)
            self._put_queue(queue)

    def orphan_queue(self, name, lasts):
        if (parent := self.cluster.queues[name].parent) != "missing":
            self.edit_queue(name, "parent", "missing")
            self.after(lasts, self.edit_queue, name, "parent", parent)

    def delete_queue(self, name, lasts):
        if (queue := self.cluster.queues[name]).exists:
            self.tally["queue edits: deletion"] += 1
            self._put_queue(Queue(name, exists=False, place=queue.place))
            self.after(lasts, self._put_queue, queue)

    def misdirect_group(self, pick, lasts):
        def move(job, queue):
            if not job.is_over:
                job.queue, job.was_hit = queue, True
                self.stage.write_group(job)
                self.tell(f"{job.name} is edited to queue {queue}")

        jobs = [
            it for it in self.cluster.jobs.values() if it.has_group and it.running and it.queue != "missing"
        ]
        if jobs:
            job = jobs[pick % len(jobs)]
            self.tally["running groups edited to a missing queue"] += 1
            self.after(lasts, move, job, job.queue)
            move(job, "missing")

    def _change_node(self, name, news, **fields):
        node = self.cluster.nodes[name]
        vars(node).update(fields)
        self.stage.write_node(node)
        self.tell(f"node {name} {news}")
        self.tally[f"a node {news}"] += 1
        if not node.is_usable:
            self._hit_all()

    def _put_queue(self, queue):
        self.cluster.queues[queue.name] = queue
        for each in self.cluster.queues.values():
            if self.cluster.is_open(each.name):
                each.place = each.parent
        self.stage.write_queue(queue)
        usual = vars(Queue(queue.name, place=queue.place))
        self.tell(f"queue {queue.name}: { {key: it for key, it in vars(queue).items() if it != usual[key]} }")
        self._hit_all()

    def _hit_all(self):
        for job in self.cluster.jobs.values():
            job.was_hit |= bool(job.running and job.lacking)

    def _pods_on(self, node):
        return [pod for pod in self.cluster.pods.values() if pod.node == node]

    # What Berth does.

    def job_named(self, name):
        return self._controllers[name].job

    def admitted(self, job):
        self.tell(f"  Berth admits {job.name}")
        job.admitted = job.progressed = self.cluster.now
        self.judge.admitted(job)
        self._controllers[job.name].admitted()

    def started(self, pod):
        self.tell(f"  Berth binds {pod.name} to {pod.node} {sorted(pod.cards) or ''}")
        if len(pod.job.running) == 1:
            pod.job.was_hit = False
        pod.started = pod.job.progressed = self.cluster.now
        pod.job.outlasted_by.clear()
        self.judge.started(pod)
        self._controllers[pod.job.name].started()

    def held(self, hold):
        seats = ", ".join(f"{it.node} {sorted(it.cards)} {it.amounts.cpu}m" for it in hold.seats.values())
        self.tell(f"  Berth holds for {hold.job.name}, as a {hold.kind}: {seats}")

    def hold_ended(self, hold, why):
        self.tell(f"  Berth ends the {hold.kind} of {hold.job.name}: {why}")
        if "in time" in why:
            hold.job.outlasted_by += (pod for pod in hold.victims if pod.name in self.cluster.pods)

    def evicting(self, job, shapes, victims):
        names = ", ".join(f"{pod.name} ({rule})" for pod, rule in victims.items())
        self.tell(f"  Berth evicts {names} for {job.name if job else 'nobody'}")
        self.judge.evicting(job, shapes, victims)

    def evicted(self, pod):
        self._controllers[pod.job.name].lost(pod)
