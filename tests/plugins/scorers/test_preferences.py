import msgspec
import pytest

from berth_model.errors import BadInput
from berth_model.state.rules.scaling import DELETION_COST, WRITTEN_COST, deletion_cost, read_deletion_cost
from berth_runtime.config import read_config
from berth_sandbox.fleet import NodeSpec, node_manifest
from berth_sandbox.workload import group_manifest, pod_manifest
from tests.plugins.filters import manifests as m
from tests.world import World, pod_fact, source_of

STEPS = (
    "no accelerators",
    "no soft taint",
    "node affinity",
    "pod affinity",
    "spread",
    "priority",
    "NUMA",
    "fuller",
)


@pytest.mark.parametrize("step", range(len(STEPS)), ids=STEPS)
def test_each_preference_outweighs_all_that_follow(step):
    """Node `z` wins only this step, and `a` wins all later ones and the tie on names."""
    world = World()
    for name, wins in (("a", STEPS[step + 1 :]), ("z", STEPS[step : step + 1])):
        labels = {
            "liked": str("node affinity" in wins),
            m.BILLING: "pre-paid" if "priority" in wins else "post-paid",
        }
        taints = [] if "no soft taint" in wins else [{"key": "k", "effect": "PreferNoSchedule"}]
        world.node(name, gpus=0 if "no accelerators" in wins else 1, labels=labels, taints=taints)
        world.put(m.cpu_report(name, "best-effort", (16, 16) if "NUMA" in wins else (10, 10)))
        friend, twin = "friend" if "pod affinity" in wins else "", "" if "spread" in wins else "twin"
        world.pod(f"{name}-1", nodeName=name, labels={"app": friend}, cpu="9" if "fuller" in wins else "1")
        world.pod(f"{name}-2", nodeName=name, labels={"app": twin})
    affinity = {
        "nodeAffinity": {
            m.PREFERRED: [{"weight": 1, "preference": {"matchExpressions": [m.is_in("liked", "True")]}}]
        },
        "podAffinity": {m.PREFERRED: [{"weight": 1, "podAffinityTerm": m.term(m.HOST, "friend")}]},
    }
    world.pod(
        "p", affinity=affinity, **m.spread(m.HOST, "twin", whenUnsatisfiable="ScheduleAnyway"), **m.pinned(12)
    )
    world.settle()
    assert world.node_of("p") == "z"


DRAINS = {
    "a cordon": {"unschedulable": True},
    "cluster-autoscaler": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]},
    "Karpenter": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]},
}


@pytest.mark.parametrize("drain", DRAINS.values(), ids=DRAINS)
@pytest.mark.parametrize("is_gang", [False, True])
def test_a_pod_that_tolerates_everything_takes_a_draining_node_last(drain, is_gang):
    """Node `a` is the fuller, has no accelerators to keep free, and comes first by name."""
    world, node = World(), node_manifest(NodeSpec("a"))
    world.put_node(node | {"spec": drain})
    world.pod("old", nodeName="a", cpu="10")
    world.node("z", gpus=1)
    fields = {"tolerations": [{"operator": "Exists"}], "cpu": "25"}
    if is_gang:
        world.put(group_manifest("g", "default", minMember=2))
        fields["annotations"] = {"scheduling.k8s.io/group-name": "g"}
    names = world.pods("p", 2, **fields)
    world.settle()
    world.pod("last", **fields)
    world.settle()
    assert [world.node_of(name) for name in (*names, "last")] == ["z", "z", "a"]
    world.delete("p-0")
    world.put_node(node)
    world.pod("after", tolerations=fields["tolerations"])
    world.settle()
    assert world.node_of("after") == "a"


def test_a_placed_pods_preference_steers_newcomers_but_bars_none(world):
    shy = {"podAntiAffinity": {m.PREFERRED: [{"weight": 5, "podAffinityTerm": m.term(m.ZONE, "web")}]}}
    world.pod("db", nodeName="a1", affinity=shy)
    names = world.pods("web", 3, labels={"app": "web"}, cpu="40")
    world.settle()
    assert [world.node_of(name) for name in names] == ["b1", "b2", "a1"]


def test_schedule_anyway_uses_a_node_without_the_label_last(world):
    world.node("0-unlabelled")
    names = world.pods(
        "p", 5, labels={"app": "p"}, cpu="40", **m.spread(m.ZONE, "p", whenUnsatisfiable="ScheduleAnyway")
    )
    world.settle()
    assert [world.node_of(name) for name in names] == ["a1", "b1", "a2", "b2", "0-unlabelled"]


def favouring(kind):
    return [{"priority": 7, "nodeSelector": {"matchLabels": {"kind": kind}}}]


def template(name, kind, policy="Priority"):
    groups = [{"priority": 7, "requirements": [m.is_in("kind", kind)]}]
    spec = {"policy": {"policyName": policy, "priorities": {"priorityGroups": groups}}}
    return m.named("BalancerPolicyTemplate", name) | {"spec": spec}


def balancer(name, weight, **target):
    spec = {"balancerPolicyTemplateName": name, "weight": weight, "targets": [target]}
    return m.named("Balancer", name) | {"spec": spec}


def in_namespace(name):
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}


WEB, SPOT = [{"kind": "Deployment", "name": "web"}], {"groups": favouring("spot")}
SCALING = {
    "by default, pre-paid": ({}, [], "reserved", 100),
    "groups in the configuration": (SPOT, [], "spot", 7),
    "no groups": ({"groups": []}, [], "on-demand", 0),
    "a policy for the namespace": ({"policies": [SPOT | in_namespace("default")]}, [], "spot", 7),
    "a policy for another": ({"policies": [SPOT | in_namespace("shop")]}, [], "reserved", 100),
    "a policy for the workload": ({"policies": [SPOT | {"workloads": WEB}]}, [], "spot", 7),
    "a template alone steers only scale-out": ({}, [template("t", "spot")], "spot", 0),
    "the heavier Balancer": (
        {"policies": [{"groups": favouring("reserved"), "weight": 15}]},
        [
            *(template("a", "on-demand"), balancer("a", 10, **in_namespace("default"))),
            *(template("b", "spot"), balancer("b", 20, objectSelectors=WEB)),
        ],
        "spot",
        7,
    ),
}


UNREADABLE = {
    "Random.*policyName": template("t", "spot", "Random"),
    "priorityGroups: .*values": template("t", 7),
    "matchLabel'.*namespaceSelector": balancer("b", 1, namespaceSelector={"matchLabel": {"team": "a"}}),
    "targets: .*workloads.*name": balancer("b", 1, objectSelectors=[{"kind": "Deployment"}]),
}


@pytest.mark.parametrize(("words", "manifest"), UNREADABLE.items())
def test_a_balancer_that_cannot_be_used_fails_in_decoding_so_that_status_names_it(words, manifest):
    with pytest.raises(msgspec.ValidationError, match=words):
        msgspec.json.decode(msgspec.json.encode(manifest), type=source_of(manifest).manifest)


@pytest.mark.parametrize(("scaling", "objects", "node", "cost"), SCALING.values(), ids=SCALING.keys())
def test_which_nodes_are_filled_first_and_what_leaving_them_costs(scaling, objects, node, cost):
    world = World(scaling=scaling)
    world.put(*objects)
    world.node("on-demand", labels={"kind": "on-demand", m.BILLING: "post-paid"})
    world.node("reserved", labels={"kind": "reserved", m.BILLING: "pre-paid"})
    world.node("spot", labels={"kind": "spot"})
    pod = pod_manifest("p", labels={"pod-template-hash": "5d8f"})
    pod["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "web-5d8f", "controller": True}]
    world.put_pod(pod)
    world.settle()
    state = world.state
    assert world.node_of("p") == node
    assert (
        deletion_cost(state.rules, state.config.scaling, pod_fact(pod), state.ledger.nodes[node].node.labels)
        == cost
    )


@pytest.mark.parametrize(
    ("cost", "copy", "ours"),
    [(None, None, 0), (None, "9", 0), ("9", "9", 9), ("0", None, None), ("3", "9", None)],
)
def test_a_cost_is_berths_only_while_it_equals_the_copy(cost, copy, ours):
    annotations = {key: value for key, value in ((DELETION_COST, cost), (WRITTEN_COST, copy)) if value}
    assert read_deletion_cost(annotations) == ours


def test_a_mistyped_selector_is_refused(tmp_path):
    (tmp_path / "config").write_text("scaling: {groups: [{priority: 1, nodeSelector: {matchLabel: {a: b}}}]}")
    with pytest.raises(BadInput, match="did you mean matchLabels"):
        read_config(tmp_path / "config")
