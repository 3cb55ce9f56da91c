"""Two tenants who get in each other's way in many ways. Every name of the second has the marker in it."""

from berth_model.api import events as e
from berth_model.api.batch import BINDER
from berth_query.scope import Scope
from berth_sandbox.workload import pod_manifest
from tests.cli.conftest import START
from tests.dra_world import DraWorld
from tests.moves.site import Site
from tests.team import GPU, LINK, QUEUE

MARKER = "zq7"
THEIRS = f"{MARKER}ns"
# Their queue with a name that is also one of Berth's own words.
PLAIN_QUEUE = "training"
LAB = Scope("ann", frozenset(["lab"]))
OWN_PODS = [
    *("short", "victim", "reclaimer", "reclaimed", "behind", "capped", "repelled"),
    *("stalled", "nominated", "claiming", "wide", "orphan"),
]


class Tenants(Site, DraWorld):
    """Each story has nodes of its own."""

    def story(self, name, nodes=1, **fields):
        self.where = {"story": name}
        for index in range(nodes):
            self.node(f"{name}-{index}", labels=self.where, **{"gpus": 1, "gpu_memory_mib": 1000} | fields)

    def ours(self, name, queue="research", **fields):
        fields = {"gpus": 1, "nodeSelector": self.where} | fields
        self.pod(name, namespace="lab", annotations={QUEUE: queue}, **fields)
        self.play_out()

    def theirs(self, name, queue=f"{MARKER}queue", node="", annotations=None, **fields):
        fields = {
            "gpus": 1,
            "nodeSelector": self.where,
            "labels": {f"{MARKER}key": f"{MARKER}value"},
        } | fields
        annotations = {QUEUE: queue} | (annotations or {})
        self.run(
            MARKER + name,
            node,
            owner=f"{MARKER}owner{name}",
            namespace=THEIRS,
            annotations=annotations,
            **fields,
        )
        self.play_out()


def two_tenants():
    it = Tenants()
    it.now_ms = int(START.timestamp() * 1000)
    it.queue("research", reclaimable=False)
    it.queue("lending", deserved={GPU: "0"})
    it.queue("entitled", deserved={GPU: "1"})
    it.queue(f"{MARKER}queue", reclaimable=False)
    it.queue(f"{MARKER}gone", deserved={GPU: "1"})
    it.queue(PLAIN_QUEUE, deserved={GPU: "0"})
    it.queue("shared", reclaimable=False)
    it.queue("line", dequeueStrategy="fifo")
    it.queue("small", capability={GPU: "1"}, reclaimable=False)

    it.story("reclaim")
    it.ours("reclaimed", "lending")
    it.theirs("reclaimer", f"{MARKER}gone")
    it.delete(f"{MARKER}reclaimer")
    it.observe(e.FactRemoved("Queue", f"{MARKER}gone"))
    it.theirs("borrower", PLAIN_QUEUE)
    it.ours("reclaimer", "entitled")

    it.story("full")
    it.group(f"{MARKER}group", 2, THEIRS, queue=f"{MARKER}queue")
    for name in "ab":
        it.theirs(name, gpumem=400, annotations={LINK: f"{MARKER}group"})
    it.ours("short", gpumem=500)

    it.story("priority")
    it.ours("victim", "shared")
    it.theirs("urgent", "shared", priority=10)
    it.theirs("head", "line")
    it.advance(1000)
    it.ours("behind", "line")

    it.story("check")
    it.theirs("weak", "shared")

    it.story("capability", gpus=2)
    it.theirs("holder", "small")
    it.ours("capped", "small")

    it.story("affinity", gpus=2)
    term = {
        "topologyKey": "story",
        "namespaceSelector": {},
        "labelSelector": {"matchExpressions": [_lacks_their_label]},
    }
    it.theirs(
        "loner", affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    )
    it.ours("repelled")

    it.story("stall")
    it.append(
        BINDER, [e.NodeStalled("stall-0", f"pod {THEIRS}/{MARKER}stuck has not been given its devices")]
    )
    it.ours("stalled")

    it.story("nomination")
    nominee = pod_manifest(f"{MARKER}nominee", namespace=THEIRS, cpu="64", scheduler=MARKER, priority=10)
    it.put_pod(nominee | {"status": {"nominatedNodeName": "nomination-0"}})
    it.ours("nominated")

    it.story("dra", driver="nvidia")
    it.template("one")
    it.theirs("claiming", gpus=0, templates=["one"])
    it.ours("claiming", gpus=0, templates=["one"])

    it.story("fragments", nodes=2, gpus=2)
    for index in range(2):
        it.theirs(f"piece{index}", node=f"fragments-{index}")
    it.ours("wide", gpus=2)

    it.story("removal", gpus=2)
    it.theirs("struck")
    it.ours("orphan")
    it.advance(1000)
    it.observe(e.NodeRemoved("removal-0"))
    it.settle()
    return it


_lacks_their_label = {"key": f"{MARKER}key", "operator": "DoesNotExist"}
