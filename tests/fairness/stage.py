"""Between the oracle's cluster and Berth: changes go in as manifests, and Berth's acts come back from the log."""

from datetime import UTC, datetime
from itertools import groupby

from msgspec.structs import replace

from berth_model.api import events as e
from berth_sandbox.fleet import NodeSpec, node_manifest
from berth_sandbox.workload import group_manifest, pod_manifest, queue_manifest
from tests.fairness.oracle.cluster import CARD, Amounts, Hold, Seat, total
from tests.fairness.oracle.judge import Violation
from tests.team import LINK, QUEUE
from tests.world import World, pod_fact

MAX_BATCHES = 5000  # A day has under 1,000.
PRIORITIES = (0, 10, 20)
_UNREACHABLE = [{"key": "node.kubernetes.io/unreachable", "effect": it} for it in ("NoSchedule", "NoExecute")]


def _quantities(amounts):
    names = "cpu", "nvidia.com/gpu"
    return {names[resource]: amount // 1000 for resource, amount in amounts.items() if amount}


class Stage(World):
    """`audience` hears of each admission, bind, hold and eviction."""

    def __init__(self, cluster, audience, registry=None, **settings):
        self.cluster, self._audience = cluster, audience
        self._card_index, self._plans = {}, {}
        super().__init__(registry, **settings)
        for value in PRIORITIES:
            self.put({"kind": "PriorityClass", "metadata": {"name": f"p{value}"}, "value": value})

    def write_node(self, node):
        if not node.exists:
            self.observe(e.NodeRemoved(node.name))
            return
        taints = () if node.down_since is None else _UNREACHABLE
        spec = NodeSpec(
            node.name,
            node.cpu,
            gpus=node.gpus,
            gpu_memory_mib=CARD,
            labels={"pool": node.pool},
            taints=taints,
        )
        manifest = node_manifest(spec)
        manifest["spec"]["unschedulable"] = node.cordoned
        manifest["status"]["conditions"][0]["status"] = "Unknown" if taints else "True"
        self.put_node(manifest)
        self._card_index |= {it.id: it.index for it in self.state.ledger.nodes[node.name].node.devices}

    def write_queue(self, queue):
        if not queue.exists:
            self.observe(e.FactRemoved("Queue", queue.name))
            return
        spec = {"parent": queue.parent, "weight": queue.weight, "reclaimable": queue.reclaimable}
        spec |= {"capability": _quantities(queue.capability), "deserved": _quantities(queue.deserved)}
        self.put(queue_manifest(queue.name, guarantee={"resource": _quantities(queue.guarantee)}, **spec))

    def write_group(self, job, phase=""):
        spec = {"minMember": job.min_member, "queue": job.queue, "priorityClassName": f"p{job.priority}"}
        if job.has_min_resources:
            spec["minResources"] = _quantities(dict(enumerate(total(job.shapes[: job.minimum]))))
        manifest = group_manifest(job.name, "default", **spec)
        created = datetime.fromtimestamp(job.created // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        manifest["metadata"] |= {"uid": job.name, "creationTimestamp": created}
        self.put(manifest | {"status": {"phase": phase or ("" if job.admitted is None else "Inqueue")}})

    def delete_group(self, job):
        self.observe(e.FactRemoved("PodGroup", f"default/{job.name}"))

    def write_pod(self, pod):
        job, shape = pod.job, pod.shape
        annotations = {LINK: job.name} if job.has_group else {QUEUE: job.queue}
        if job.preemptable is not None:
            annotations["volcano.sh/preemptable"] = str(job.preemptable).lower()
        role = {"spark-app-selector": job.name, "spark-role": "executor" if pod.index else "driver"}
        manifest = pod_manifest(
            pod.name,
            cpu=f"{shape.cpu}m",
            gpus=shape.gpus,
            gpumem=shape.share if shape.share < CARD else None,
            annotations=annotations,
            labels=role if job.kind == "spark" else {},
            priority=job.priority,
            nodeSelector={"pool": shape.pool} if shape.pool else {},
            schedulingGates=[{"name": "example.com/gate"}] if pod.gated else [],
            terminationGracePeriodSeconds=30,
        )
        self.observe(e.PodObserved(replace(pod_fact(manifest, self.state.config), created_ms=pod.created)))

    def terminate(self, pod):
        self.observe(e.PodProgressed(pod.name, replace(self.state.pods[pod.name].status, deleting=True)))

    def append(self, writer, events, *rest):
        super().append(writer, events, *rest)
        if len(self.log) > MAX_BATCHES:
            raise Violation("rest", f"Berth is still busy after {MAX_BATCHES} batches: {events[0]}")
        for (kind, offer), run in groupby(events, lambda it: (type(it), getattr(it, "offer", ""))):
            if kind is e.EvictionOrdered:
                self._read_evictions(self.cluster.holds.get(offer), list(run))
                continue
            for event in run:
                self._read(event)
            if kind is e.AllocationHeld:
                self._audience.held(self.cluster.holds[offer])

    def _read(self, event):
        cluster = self.cluster
        match event:
            case e.GroupAdmitted(group):
                self._audience.admitted(self._job(group))
            case e.AllocationCommitted(_, charge):
                pod = cluster.pods[charge.pod]
                pod.node, pod.queue, pod.cards = charge.node, pod.job.queue, self._cards(charge)
                self._release(pod.name)
                self._audience.started(pod)
            case e.PlanProposed(offer, hold=terms) if terms:
                is_promise = getattr(terms, "promise", None)
                self._plans[offer] = (
                    "reservation" if terms.is_reservation else "promise" if is_promise else "preemption"
                )
            case e.HoldStarted(offer):
                cluster.holds[offer] = Hold(self._job(offer), self._plans[offer], cluster.now)
            case e.AllocationHeld(offer, charge):
                hold, cards = cluster.holds[offer], self._cards(charge)
                amounts = Amounts(charge.resources.get("cpu", 0), sum(cards.values()))
                hold.seats[charge.pod] = Seat(
                    hold.job, hold.job.queue, charge.node, cards, amounts, hold.kind == "reservation"
                )
            case e.HoldEnded(offer, why):
                self._audience.hold_ended(cluster.holds.pop(offer), why)
            case e.AllocationReleased(uid, why):
                self._release(uid)
                if why is e.Release.VOID and (pod := cluster.pods.get(uid)):
                    pod.node, pod.leaving_since = "", None
            case e.EvictionCancelled(uid) if uid in cluster.pods:
                cluster.pods[uid].leaving_since = None
            case e.PodEvicted(uid):
                self._audience.evicted(cluster.pods[uid])
            case e.PlanRejected(offer, why):
                self._audience.tell(f"  Berth rejects its own plan for {offer}: {why}")
            case e.OfferSetAside(offer, why):
                raise RuntimeError(f"{offer} was set aside: {why}")

    def _read_evictions(self, hold, orders):
        victims = {self.cluster.pods[order.pod]: str(order.rule) for order in orders}
        pods = self.cluster.pods
        shapes = [pods[uid].shape for uid in hold.seats if uid in pods] if hold else []
        self._audience.evicting(hold and hold.job, shapes, victims)
        for pod in victims:
            pod.leaving_since = self.cluster.now
            if hold:
                hold.victims.append(pod)
                gone = (it.job for it in hold.job.outlasted_by if it.name not in pods)
                pod.evicted_for, pod.is_second_victim = hold.job, pod.job in gone

    def _release(self, uid):
        for hold in self.cluster.holds.values():
            if hold.seats.pop(uid, None) and hold.kind == "promise":
                hold.since = self.cluster.now

    def _job(self, offer):
        return self._audience.job_named(offer.removeprefix("default/").partition("+")[0].partition("-")[0])

    def _cards(self, charge):
        return {self._card_index[grant.device]: grant.memory_mib for grant in charge.grants}
