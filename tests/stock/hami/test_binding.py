"""What both schedulers write when they bind, and whether the simulated plugins take HAMi's own handover."""

import re

from berth_sandbox.fleet import NodeSpec
from berth_sandbox.node.kubelet import PLUGIN_STALLED
from berth_sandbox.plugins.hami import BIND_PHASE, BIND_TIME, LOCK
from berth_sandbox.plugins.vendor_plugins import MLU_LOCK
from berth_sandbox.plugins.vendors import VENDORS
from tests.e2e.harness import eventually
from tests.e2e.test_vendors import grants, share
from tests.stock.hami.outcomes import ask_berth


async def handover(cluster, node, pod_path):
    """The locks and the marks of the binding, with each digit of a time as 0."""
    pod = (await cluster.read(pod_path))["metadata"]
    on_node = (await cluster.read(f"/api/v1/nodes/{node}"))["metadata"]["annotations"]
    found = {key: on_node.get(key) for key in (LOCK, MLU_LOCK)}
    found |= {key: pod["annotations"].get(key) for key in (BIND_PHASE, BIND_TIME)}
    owner = f",{pod['namespace']},{pod['name']}"
    return {key: re.sub(r"\d", "0", text.replace(owner, ",POD")) for key, text in found.items() if text}


async def admitted(cluster, pod_path):
    async def check():
        status = (await cluster.read(pod_path))["status"]
        return status["phase"] != "Pending" and status

    return await eventually(check)


async def test_both_lock_and_mark_alike_and_berth_adopts_what_hami_binds(cluster, hami):
    await cluster.nodes(*(NodeSpec(vendor, gpus=2, vendor=vendor) for vendor in VENDORS))
    await hami.knows_nodes(VENDORS)
    for vendor in VENDORS:
        fields = {"containers": [share(vendor)]}
        await cluster.annotate_node(vendor, {PLUGIN_STALLED: "true"})
        assert (await ask_berth(cluster, vendor, vendor, fields)).fits
        ours = await handover(cluster, vendor, f"{cluster.pods_path}/{vendor}")
        await cluster.annotate_node(vendor, {PLUGIN_STALLED: None})
        await cluster.running(vendor)
        await cluster.delete(vendor)
        await hami.knows_pods([])
        await cluster.until(lambda state: not state.ledger.allocations)
        await cluster.assert_clean_audit()

        await cluster.annotate_node(vendor, {PLUGIN_STALLED: "true"})
        pod, path = await hami.create(vendor, **fields), f"{hami.pods_path}/{vendor}"
        assert await hami.filter(pod, vendor)
        await hami.knows_pods([vendor])
        await hami.bind(pod, vendor)
        assert ours == await handover(cluster, vendor, path), vendor
        await cluster.annotate_node(vendor, {PLUGIN_STALLED: None})
        status = await admitted(cluster, path)
        if vendor == "cambricon":  # HAMi writes the flag in a spelling that the plugin does not read.
            assert "0 dynamic smlu candidate pods" in status["message"]
            await cluster.annotate_node(vendor, {MLU_LOCK: None})
        else:
            assert status["phase"] == "Running", status
            await cluster.assert_clean_audit()
            [adopted] = await cluster.until(lambda state: list(state.ledger.allocations.values()))
            [(card, _, _)] = grants(vendor, await cluster.read(path))
            assert [grant.device for grant in adopted.grants] == [card], vendor
        await cluster.api.delete(path, {"gracePeriodSeconds": 0})
