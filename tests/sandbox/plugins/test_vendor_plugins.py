"""The test plays a scheduler, and mostly a careless one."""

import pytest

from berth_sandbox.plugins import hami
from berth_sandbox.plugins.vendor_plugins import MLU_ASSIGNED, MLU_LOCK, MLU_PROFILE
from berth_sandbox.plugins.vendors import VENDORS, Hardware
from tests.sandbox.site import LOCK_TIME, received
from tests.vendor_pods import asking


def card(site, vendor, index=0):
    return Hardware(vendor, 2).cards(site.name)[index].id


async def hand_over(site, vendor, name, containers, *shares, annotations=None):
    """A share is one container's MiB and cores on the first card."""
    names = VENDORS[vendor].names
    record = "".join(f"{card(site, vendor)},{names.kind},{mib},{cores}:;" for mib, cores in shares)
    written = {names.allocated: record, names.to_allocate: record, hami.ASSIGNED_NODE: site.name}
    written |= {hami.BIND_TIME: "1772352900", hami.BIND_PHASE: "allocating"}
    await site.create(name, containers=containers, annotations=written | (annotations or {}))
    if vendor == "cambricon":
        await site.annotate_node({MLU_LOCK: LOCK_TIME})
    elif names.register:
        await site.lock_for(name)
    await site.bind(name)
    return await site.admitted(name)


@pytest.mark.parametrize(
    ("vendor", "share"), {"hygon": (65520, 100), "iluvatar": (32768, 0), "vastai": (0, 0)}.items()
)
async def test_a_locking_plugin_serves_a_full_card_again_and_the_audit_finds_it(site, vendor, share):
    await site.add_node(gpus=2, vendor=vendor)
    pod = await hand_over(site, vendor, "a", [asking(vendor)], share)
    assert received(pod) == {"main": [card(site, vendor)]}
    assert (pod.metadata.annotations[hami.BIND_PHASE], await site.lock()) == ("success", None)
    assert await site.findings() == []
    await hand_over(site, vendor, "b", [asking(vendor)], share)
    assert await site.findings() == [("card-overbooked", card(site, vendor))]


async def test_biren_erases_the_record_and_keeps_the_lock_of_a_pod_that_it_fails(site):
    await site.add_node(gpus=3, vendor="biren")
    left = (await hand_over(site, "biren", "a", [asking("biren")], (0, 0))).metadata.annotations
    names = VENDORS["biren"].names
    assert (left[names.allocated], left[names.to_allocate]) == (";", "card_0,Biren,0,0:;")
    assert (left[hami.BIND_PHASE], await site.findings()) == ("allocating", [])
    await hand_over(site, "biren", "b", [asking("biren", 2)], (0, 0))
    assert await site.findings() == [("leftover-lock", site.name), ("rejected", "b")]


async def test_amd_serves_one_container_and_only_compute_units_that_are_free(site):
    await site.add_node(gpus=2, vendor="amd")
    part = {"memory": 1000, "cores": 50}
    both = [asking("amd", **part), asking("amd", name="more", **part)]
    pod = await hand_over(site, "amd", "two", both, (1000, 152), (1000, 152))
    assert "no binding pod" in pod.status.message
    for name in "ab":
        await hand_over(site, "amd", name, both[:1], (1000, 152))
    pod = await hand_over(site, "amd", "c", both[:1], (1000, 152))
    assert "need=152 free=0" in pod.status.message
    assert await site.findings() == [("rejected", "c"), ("rejected", "two")]


MLU = {MLU_ASSIGNED: "false", MLU_PROFILE: "0_50_48"}
HALF = {"memory": 48, "cores": 50}
LOCKED = "leftover-lock"
CAMBRICON = {
    "by the book": (HALF, (12288, 50), MLU, []),
    "the flag as HAMi spells it": (
        HALF,
        (12288, 50),
        {"CAMBRICON_DSMLU_ASSIGNED": "false", MLU_PROFILE: "0_50_48"},
        [LOCKED, "rejected"],
    ),
    "one resource is one call": ({"memory": 48}, (12288, 100), MLU | {MLU_PROFILE: "0_100_48"}, [LOCKED]),
    "a count alone never reaches it": ({}, (24576, 100), MLU, [LOCKED, "swapped"]),
    "the profile names another card": (HALF, (12288, 50), MLU | {MLU_PROFILE: "1_50_48"}, ["swapped"]),
    "more than the card": (HALF, (12288, 50), MLU | {MLU_PROFILE: "0_50_97"}, [LOCKED, "rejected"]),
    "another size": (HALF, (12288, 40), MLU | {MLU_PROFILE: "0_40_48"}, ["wrong-allocation"]),
}


@pytest.mark.parametrize(("limits", "share", "written", "findings"), CAMBRICON.values(), ids=CAMBRICON)
async def test_cambricon(site, limits, share, written, findings):
    await site.add_node(gpus=2, vendor="cambricon")
    await hand_over(site, "cambricon", "p", [asking("cambricon", **limits)], share, annotations=written)
    assert [kind for kind, _ in await site.findings()] == findings


@pytest.mark.parametrize(("index", "findings"), [("0", []), ("1", ["swapped"]), ("2", ["rejected"])])
async def test_moore_threads_follows_the_index(site, index, findings):
    await site.add_node(gpus=2, vendor="mthreads")
    written = {"mthreads.com/gpu-index": index, "mthreads.com/predicate-time": "1"}
    part = asking("mthreads", memory=32, cores=8)
    await hand_over(site, "mthreads", "p", [part], (16384, 8), annotations=written)
    assert [kind for kind, _ in await site.findings()] == findings


@pytest.mark.parametrize(("vendor", "share"), {"metax": (65536, 100), "enflame": (100, 100)}.items())
async def test_the_kubelet_only_counts_whole_cards(site, vendor, share):
    await site.add_node(gpus=2, vendor=vendor)
    for name in "abc":
        await hand_over(site, vendor, name, [asking(vendor)], share)
    assert await site.findings() == [("card-overbooked", card(site, vendor)), ("rejected", "c")]
