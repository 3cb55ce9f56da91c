"""Six hours that end now, on a cluster where one of each thing has gone wrong."""

from msgspec.structs import replace

from berth_model.api import events as e
from berth_model.api.selectors import Taint
from berth_sandbox.workload import group_manifest, pod_manifest, queue_manifest
from tests.cli.conftest import HOUR_MS
from tests.console.site import begin_hours_ago
from tests.dra_world import DraWorld

UID = "0b5e2a52-7c1d-4c7e-9a53-3f6d1c2b8e90"
QUEUE, GROUP = "scheduling.volcano.sh/queue-name", "scheduling.k8s.io/group-name"
QUEUES = ("research", "serving", "speech", "vision", "batch", "notebooks", "robotics")


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


def gang(world, name, size, group="", **fields):
    world.put(group_manifest(group or name, "lab", minMember=size, queue="research"))
    world.pods(name, size, namespace="lab", gpus=1, annotations={GROUP: group or name}, **fields)


def replica(deployment, revision):
    owner = f"{deployment}-{revision}"
    pod = pod_manifest(f"{owner}-x", namespace="shop", labels={"pod-template-hash": revision})
    pod["metadata"]["ownerReferences"] = [
        {"kind": "ReplicaSet", "name": owner, "uid": owner, "controller": True}
    ]
    return pod


def change_node(world, name, **changes):
    world.observe(e.NodeObserved(replace(world.state.ledger.nodes[name].node, **changes)))


def break_card(world, name):
    first, *others = world.state.ledger.nodes[name].node.devices
    change_node(world, name, devices=(replace(first, healthy=False), *others))


def live_a_bad_day():
    """Work starts at hour 0, and 40 pods of `vision` wait from hour 2 to 3. At hour 4 the hardware fails."""
    world = DraWorld()
    begin_hours_ago(world, 6)
    world.put(*map(queue_manifest, QUEUES))
    for name in ("bad-card", "crowded", "doomed", "flaky", "not-ready", "shared"):
        world.node(name, gpus=2)
    world.node("rare", allocatable={"amd.com/gpu": 1})
    world.node("dra", gpus=2, driver="nvidia-mig")
    gang(world, "tuning", 2, f"tuning-{UID}", **on("bad-card"))
    gang(world, "pretrain", 2, **on("doomed"))
    gang(world, "sturdy", 2, labels={"fault-scheduling": "force"}, **on("flaky"))
    world.pod("hog", gpus=1, cpu="64", **on("crowded"))
    world.pod("cut-off", gpus=1, **on("not-ready"))
    serving = {QUEUE: "serving", "hami.io/gpu-scheduler-policy": "binpack"}
    world.pods(
        "model", 2, namespace="shop", gpus=1, gpumem_percentage=40, annotations=serving, **on("shared")
    )
    web = replica("web", "5d8f"), replica("api", "66b4"), replica("api", "77c9")
    twins = [pod_manifest("twin", namespace=it) for it in ("lab", "shop")]
    twins[0]["metadata"]["uid"] = "other-twin"
    world.put_pod(*web, *twins, pod_manifest("mover", namespace="shop", **on("rare")))
    world.advance(2 * HOUR_MS)
    rush = world.pods("rush", 40, namespace="eyes", gpus=3, annotations={QUEUE: "vision"})
    world.advance(HOUR_MS)
    world.delete(*rush)
    world.advance(HOUR_MS)

    break_card(world, "bad-card")
    break_card(world, "flaky")
    change_node(world, "not-ready", taints=(Taint("node.kubernetes.io/not-ready", "NoSchedule"),))
    world.observe(e.NodeRemoved("doomed"))
    world.advance(60_000)
    world.delete("pretrain-0", "pretrain-1")
    world.observe(e.FactRemoved("PodGroup", "lab/pretrain"))
    world.pods("lost", 2, gpus=1, annotations={QUEUE: "nowhere".ljust(63, "e")})
    world.pods("large", 6, gpus=3, annotations={QUEUE: "speech"})
    gang(world, "sweep", 2, f"sweep-{UID}", **on("doomed"))
    world.advance(60_000)
    return world
