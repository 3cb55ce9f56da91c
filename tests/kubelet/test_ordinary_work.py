"""Shared cards with nothing going wrong."""

import asyncio
import json

from berth_sandbox.workload import VOLCANO, group_manifest
from tests.kubelet.oracle import cards_of
from tests.kubelet.scene import container, init_container, sidecar


async def test_each_container_gets_its_own_share_from_hamis_plugin(scene):
    node = await scene.node()
    names = [
        await scene.pod("whole", container(node, memory=0)),
        *await scene.pods(node, [1, 500, 3000, 20000]),
        await scene.pod("wide", container(node, cards=3, memory=700, cores=20)),
        await scene.pod(
            "several",
            container(node, "none", cards=0),
            container(node, "one", memory=1100, cores=10),
            container(node, "two", cards=2, memory=1200, cores=30),
        ),
        await scene.pod(
            "staged",
            container(node, memory=1300),
            initContainers=[
                init_container(node, "plain", cards=0),
                init_container(node, cards=2, memory=9000),
                sidecar(node, memory=1400),
            ],
        ),
    ]
    assert await scene.settled(names) == {}
    assert len(scene.created) == 13
    assert await scene.differences() == []
    await scene.cluster.assert_clean_audit()


async def test_each_container_gets_its_own_share_from_volcanos_plugin(scene):
    node = await scene.node(vendor="volcano", cards=2, memory_mib=8192)
    names = [
        *await scene.pods(node, [100, 200, 3000]),
        await scene.pod("wide", container(node, cards=2, memory=700, cores=20)),
        await scene.pod(
            "staged",
            container(node, "none", cards=0),
            container(node, memory=1300),
            initContainers=[init_container(node, cards=0)],
        ),
    ]
    assert await scene.settled(names) == {}
    assert len(scene.created) == 7
    assert await scene.differences() == []
    await scene.cluster.assert_clean_audit()


async def test_a_gang_starts_whole_once_a_pod_has_left_its_card(scene, cluster):
    node, other = await asyncio.gather(scene.node(cards=2), scene.node(cards=2))
    assert await scene.settled([await scene.pod("earlier", container(node, memory=30000))]) == {}
    groups = f"/apis/{VOLCANO}/namespaces/{cluster.namespace}/podgroups"
    await cluster.create(groups, group_manifest("gang", cluster.namespace, minMember=4))
    members = await scene.pods(
        node, range(25000, 25004), annotations={"scheduling.k8s.io/group-name": "gang"}
    )
    for name in members:
        await cluster.waiting(name, "GPU memory")
    assert len(scene.created) == 1

    await cluster.delete("earlier")
    assert await scene.settled(members) == {}
    created = [each for each in scene.created if each.pod in members]
    assert sorted(card for each in created for card in cards_of(each)) == sorted(
        node.spec.uuids + other.spec.uuids
    )
    assert await scene.differences() == []


async def test_mig_instances_are_carved_where_the_ledger_has_them(scene, cluster):
    node = await scene.node(mig=True)
    since = (await cluster.read(cluster.pods_path))["metadata"]["resourceVersion"]
    names = await scene.pods(node, [19000, 9000, 9000, *[4000] * 14])
    names.append(await scene.pod("two", container(node, "a", memory=4000), container(node, "b", memory=4000)))
    assert await scene.settled(names) == {}
    assert await scene.differences() == []

    # The plugin fails a pod that is written to while it carves. That race is rarely lost, so look for the writes.
    history = await cluster.api.get(
        f"{cluster.pods_path}?watch=true&resourceVersion={since}&timeoutSeconds=1"
    )
    as_bound = {}
    for pod in (json.loads(line)["object"] for line in history.splitlines()):
        if "nodeName" in pod["spec"] and "startTime" not in pod["status"]:
            written = (pod["metadata"].get("labels"), set(pod["metadata"]["annotations"]), pod["status"])
            assert as_bound.setdefault(pod["metadata"]["name"], written) == written
    assert set(as_bound) == set(names)


async def test_the_kubelets_reuse_of_an_init_containers_cards_stays_within_the_grant(scene):
    """The kubelet picks one of the four by chance, so eight pods are right by luck once in 65,536 runs."""
    node = await scene.node(follows_ids=True)
    inits = [init_container(node, cards=4, memory=500)]
    names = await scene.pods(node, range(1000, 1008), initContainers=inits)
    assert await scene.settled(names) == {}
    assert await scene.differences() == []
