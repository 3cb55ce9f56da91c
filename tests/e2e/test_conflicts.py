"""The binder's own writes to a pod cost its Binding no conflict, by the API server's count."""

import re

import pytest


async def refused_bindings(cluster):
    metrics = (await cluster.api.get("/metrics")).decode()
    counts = re.findall(
        r'^apiserver_request_total{code="(\d+)".*subresource="binding".*} (\d+)$', metrics, re.M
    )
    assert counts
    return sum(int(count) for code, count in counts if code == "409")


NODES = {"plain": {"plugin": "plain"}, "with a handover": {}, "with an extended claim": {"driver": "nvidia"}}


@pytest.mark.parametrize("fields", NODES.values(), ids=NODES.keys())
async def test_pods_that_waited_are_bound_at_the_first_try(cluster, fields):
    await cluster.node("without-cards")
    await cluster.pod("first")
    await cluster.running("first")
    before = await refused_bindings(cluster)
    await cluster.node("n", gpus=4, taints=[{"key": "closed", "effect": "NoSchedule"}], **fields)
    names = await cluster.pods("p", 4, gpus=1)
    for name in names:
        await cluster.waiting(name, "taint")
    await cluster.api.patch("/api/v1/nodes/n", {"spec": {"taints": None}})
    await cluster.running(*names)
    assert await refused_bindings(cluster) == before
