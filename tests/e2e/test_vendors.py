"""HAMi's other vendors, all at once, through the real services and each one's simulated plugin."""

import asyncio
from collections import Counter
from functools import partial

import pytest

from berth_kube.client import ApiError
from berth_model.api import events as e
from berth_sandbox.fleet import NodeSpec
from berth_sandbox.node.kubelet import PLUGIN_DELAY_SECONDS, PLUGIN_STALLED, PLUGIN_STOPPED
from berth_sandbox.plugins import hami
from berth_sandbox.plugins.vendor_plugins import MLU_LOCK
from berth_sandbox.plugins.vendors import VENDORS, Hardware
from tests.e2e.harness import eventually
from tests.e2e.test_sharing import add_class
from tests.e2e.webhook import running_webhook
from tests.vendor_pods import DEVICE_CONFIG, asking

# A part of a card in the vendor's units, of which two fit and three do not, with the MiB and cores that it is.
PARTS = {
    "hygon": ({"memory": 32760, "cores": 20}, (32760, 20)),
    "iluvatar": ({"memory": 64, "cores": 20}, (16384, 20)),
    "amd": ({"memory": 1000, "cores": 50}, (1000, 152)),
    "cambricon": ({"memory": 48, "cores": 20}, (12288, 20)),
    "mthreads": ({"memory": 16, "cores": 8}, (8192, 8)),
}
WHOLE = {"biren": (0, 0), "vastai": (0, 0), "metax": (65536, 100), "enflame": (100, 100)}
SELECTING = [vendor for vendor in VENDORS if VENDORS[vendor].names.uuid_lists[0]]


@pytest.fixture(autouse=True)
async def _configured(cluster):
    await cluster.configure(deviceConfig=DEVICE_CONFIG)


def nodes(cards, **fields):
    return [NodeSpec(vendor, gpus=cards, vendor=vendor, **fields) for vendor in VENDORS]


def card(vendor, position, node=None):
    return Hardware(vendor, position + 1).cards(node or vendor)[position].id


def share(vendor):
    return asking(vendor, **PARTS[vendor][0]) if vendor in PARTS else asking(vendor)


def room(vendor):
    """How many shares one card takes."""
    return 2 if vendor in PARTS else 1


def grants(vendor, pod):
    """From the record, which the audit compares with what the plugin gave."""
    row = VENDORS[vendor]
    entries = hami.decode_devices(pod["metadata"]["annotations"][row.record], row.names.kind)
    return [(it.uuid, it.memory_mib, it.cores) for entry in entries for it in entry]


async def test_pods_that_arrive_together_fill_each_card_and_are_adopted_and_evicted_card_by_card(cluster):
    # With a slow plugin, a second pod that is bound too early reaches the node before the first is served.
    await cluster.nodes(*nodes(2, annotations={PLUGIN_DELAY_SECONDS: "0.1"}))
    names = {it: [f"{it}-{number}" for number in range(2 * room(it))] for it in VENDORS}
    await asyncio.gather(*(cluster.pod(name, containers=[share(it)]) for it in names for name in names[it]))
    count = sum(map(len, names.values()))
    pods = await cluster.running(count=count)
    for vendor in VENDORS:
        size = PARTS[vendor][1] if vendor in PARTS else WHOLE[vendor]
        given = Counter(grant for name in names[vendor] for grant in grants(vendor, pods[name]))
        assert given == {(card(vendor, position), *size): room(vendor) for position in (0, 1)}
        await cluster.pod(f"{vendor}-extra", containers=[share(vendor)])
    for vendor in VENDORS:
        await cluster.waiting(f"{vendor}-extra")
    await cluster.assert_clean_audit()

    await cluster.lose_log()
    await cluster.until(lambda state: len(state.ledger.allocations) == count and len(state.waiting) == 9)
    assert len(await cluster.recorded(e.AllocationAdopted)) == count
    for vendor in VENDORS:
        await cluster.delete(names[vendor][0])
    after = await cluster.running(*(f"{vendor}-extra" for vendor in VENDORS), count=count)
    for vendor in VENDORS:
        assert grants(vendor, after[f"{vendor}-extra"]) == grants(vendor, pods[names[vendor][0]])

    urgent, victims = await add_class(cluster, 100), set()
    for vendor in VENDORS:
        row = VENDORS[vendor]
        sizes = (
            {}
            if vendor in WHOLE
            else {"memory": row.memory_mib // row.unit_mib, "cores": min(100, row.cores)}
        )
        await cluster.pod(f"{vendor}-urgent", containers=[asking(vendor, **sizes)], **urgent)
    last = await cluster.running(*(f"{vendor}-urgent" for vendor in VENDORS))
    for vendor in VENDORS:
        [(taken, _, _)] = grants(vendor, last[f"{vendor}-urgent"])
        own = (name for name in after if name.startswith(vendor))
        victims |= {name for name in own if grants(vendor, after[name])[0][0] == taken}
    evicted = [it.victim.partition("/")[2] for it in await cluster.recorded(e.EvictionOrdered)]
    assert sorted(evicted) == sorted(victims)
    assert len(victims) == sum(map(room, VENDORS))
    await cluster.assert_clean_audit()


async def test_pods_choose_cards_and_a_quota_counts_what_they_get(cluster):
    await cluster.nodes(*nodes(3))
    hard = {f"limits.{VENDORS[it].names.memory}": str(2 * PARTS[it][0]["memory"]) for it in PARTS}
    quota = {"metadata": {"name": "cards"}, "spec": {"hard": hard}}
    await cluster.create(f"/api/v1/namespaces/{cluster.namespace}/resourcequotas", quota)
    await cluster.until(lambda state: state.queues.quotas)
    for vendor in SELECTING:
        use, avoid = VENDORS[vendor].names.uuid_lists
        chosen = {"this": {use: card(vendor, 1)}, "other": {avoid: f"{card(vendor, 1)},{card(vendor, 2)}"}}
        for name, annotations in chosen.items():
            await cluster.pod(f"{vendor}-{name}", containers=[share(vendor)], annotations=annotations)
    pods = await cluster.running(count=2 * len(SELECTING))
    for vendor in SELECTING:
        got = [grants(vendor, pods[f"{vendor}-{name}"])[0][0] for name in ("this", "other")]
        assert got == [card(vendor, 1), card(vendor, 0)]

    for vendor in PARTS:
        await cluster.pod(f"{vendor}-over", containers=[share(vendor)])
    for vendor in PARTS:
        await cluster.waiting(f"{vendor}-over", "ResourceQuota")
        await cluster.delete(f"{vendor}-this")
    await cluster.running(*(f"{vendor}-over" for vendor in PARTS))

    await cluster.assert_clean_audit()

    # So that the quota is not why a pod waits.
    await cluster.api.delete(cluster.pods_path, {"gracePeriodSeconds": 0})
    await cluster.until(lambda state: not state.ledger.allocations)
    for vendor, model in {"hygon": "k100", "amd": "mi300x"}.items():
        for name, key in zip(("model", "not-model"), VENDORS[vendor].type_lists, strict=True):
            await cluster.pod(f"{vendor}-{name}", containers=[share(vendor)], annotations={key: model})
        await cluster.running(f"{vendor}-model")
        await cluster.waiting(f"{vendor}-not-model", f"ruled out: by {VENDORS[vendor].type_lists[1]}")
    await cluster.assert_clean_audit()


async def test_a_bare_count_that_names_no_scheduler_gets_whole_cards_through_the_webhook(cluster, tmp_path):
    await cluster.nodes(*nodes(2))
    counts = dict.fromkeys(VENDORS, 2) | {"cambricon": 1}
    async with running_webhook(cluster, tmp_path):
        for vendor, count in counts.items():
            await cluster.pod(vendor, containers=[asking(vendor, count)], scheduler="default-scheduler")
        for vendor, sizes, words in [
            ("mthreads", {"memory": 48}, "2, 4, 8, 16, 32, 64"),
            ("amd", {"cores": 101}, "100"),
        ]:
            with pytest.raises(ApiError, match=words):
                await cluster.pod(
                    "wrong", containers=[asking(vendor, **sizes)], scheduler="default-scheduler"
                )
    pods = await cluster.running(*VENDORS)
    for vendor, count in counts.items():
        row = VENDORS[vendor]
        size = WHOLE.get(vendor, (row.memory_mib, row.cores))
        assert [grant[1:] for grant in grants(vendor, pods[vendor])] == [size] * count
    assert pods["iluvatar"]["spec"]["containers"][0]["env"] == [
        {"name": "SOL_CONTINER_NAME", "value": "main"}
    ]
    assert pods["mthreads"]["metadata"]["annotations"]["mthreads.com/request-gpu-num"] == "2"
    await cluster.assert_clean_audit()


async def test_a_garbled_node_or_an_impossible_size_hurts_only_itself(cluster):
    def garbled(vendor):
        row = VENDORS[vendor]
        if row.names.register:
            cut = Hardware(vendor, 1).annotations("any")[row.names.register][:-25]
            return {"annotations": {row.names.register: cut}}
        return {"allocatable": dict.fromkeys(Hardware(vendor, 1).resources(), 10**12)}

    def valid_size(vendor):
        if vendor == "mthreads":
            return "the valid values are 2, 4, 8, 16, 32, 64, 96"
        return (
            f"the whole card has {VENDORS[vendor].memory_mib} MiB" if vendor in PARTS else "wanted 2, has 1"
        )

    await cluster.nodes(
        *nodes(1), *(NodeSpec(f"bad-{it}", gpus=1, vendor=it, **garbled(it)) for it in VENDORS)
    )
    for vendor, row in VENDORS.items():
        pinned = {"nodeSelector": {"kubernetes.io/hostname": f"bad-{vendor}"}}
        await cluster.pod(f"{vendor}-pinned", containers=[share(vendor)], **pinned)
        too_much = (
            {"memory": row.memory_mib // row.unit_mib + 1, "cores": 1} if vendor in PARTS else {"count": 2}
        )
        await cluster.pod(f"{vendor}-large", containers=[asking(vendor, **too_much)])
        await cluster.pod(vendor, containers=[share(vendor)])
    pods = await cluster.running(*VENDORS)
    for vendor in VENDORS:
        assert pods[vendor]["spec"]["nodeName"] == vendor
        where = VENDORS[vendor].names.register or "status.capacity"
        assert where in (await cluster.waiting(f"{vendor}-pinned", "unusable device list"))["message"]
        await cluster.waiting(f"{vendor}-large", valid_size(vendor))
    troubled = {node["name"] for node in await cluster.json("get", "nodes") if node["problems"]}
    assert troubled == {f"bad-{vendor}" for vendor in VENDORS}
    await cluster.assert_clean_audit()


async def test_each_container_gets_its_own_share_and_a_rejected_pod_leaves_no_lock(cluster):
    await cluster.nodes(*nodes(2))
    plain = {"name": "plain", "image": "pause"}
    for vendor in VENDORS:
        await cluster.pod(vendor, containers=[plain, share(vendor), share(vendor) | {"name": "more"}])
    serving_one = ("amd", "cambricon")
    for vendor in serving_one:
        await cluster.waiting(vendor, "plugin serves")
    pods = await cluster.running(*(vendor for vendor in VENDORS if vendor not in serving_one))
    assert [len(grants(vendor, pod)) for vendor, pod in pods.items()] == [2] * 7
    await cluster.assert_clean_audit()

    await cluster.api.delete(cluster.pods_path, {"gracePeriodSeconds": 0})
    locks = {vendor: hami.LOCK for vendor, row in VENDORS.items() if row.names.register}

    async def has(node, lock, *, locked):
        return (lock in (await cluster.read(f"/api/v1/nodes/{node}"))["metadata"]["annotations"]) == locked

    for vendor, lock in (locks | {"cambricon": MLU_LOCK}).items():
        await cluster.annotate_node(vendor, {PLUGIN_STALLED: "true"})
        await cluster.pod(f"{vendor}-rejected", containers=[share(vendor)])
        await eventually(partial(has, vendor, lock, locked=True))
        await cluster.annotate_node(vendor, {PLUGIN_STOPPED: "true"})
        await eventually(partial(has, vendor, lock, locked=False))
        assert (await cluster.all_pods())[f"{vendor}-rejected"]["status"]["phase"] == "Failed"
