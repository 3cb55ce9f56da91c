"""For each generated pod, HAMi's scheduler and Berth decide on the same node with the same running pods."""

import contextlib
import os
from collections import Counter
from random import Random

import pytest

from berth_kube.client import ApiError
from berth_sandbox.fleet import NodeSpec
from berth_sandbox.plugins.vendors import VENDORS
from tests.stock.hami.differences import PLACED, REFUSED, UNSTATED, Case, judge, kubelets_count
from tests.stock.hami.outcomes import ask_berth, ask_hami
from tests.stock.hami.records import entries_of, loads
from tests.stock.hami.requests import cards_of, generate
from tests.vendor_pods import names_of

PODS = int(os.environ.get("BERTH_HAMI_PODS", "200"))
SEED = os.environ.get("BERTH_HAMI_SEED", "0")
NODES = {"one": 1, "two": 2, "four": 4, "eight": 8}


def node_spec(name, vendor, cards):
    return NodeSpec(name, gpus=cards, vendor=None if vendor == "nvidia" else vendor)


def brief(fields):
    containers = (*fields.get("initContainers", ()), *fields["containers"])
    return {it["name"]: it.get("resources", {}).get("limits") for it in containers} | fields["annotations"]


async def remove(cluster, path):
    with contextlib.suppress(ApiError):
        await cluster.api.delete(path, {"gracePeriodSeconds": 0})


async def play(cluster, hami, vendor, pods, audits=True):
    """Returns how often each verdict was given, and the pods with differences that are not stated."""
    random, verdicts, unstated = Random(f"{vendor} {SEED}"), Counter(), []
    await cluster.nodes(*(node_spec(name, vendor, cards) for name, cards in NODES.items()))
    await hami.knows_nodes(NODES)
    running, grants, counts = {}, {}, {}
    for name in (f"p-{number}" for number in range(pods)):
        node = random.choice([*NODES, "two", "four", "four"])
        cards = cards_of(vendor, node, NODES[node])
        fields = generate(random, vendor, cards)
        beside = [each for each in running if running[each] == node]
        if random.random() < 0.4 and beside:
            del running[leaving := random.choice(beside)]
            await remove(cluster, f"{cluster.pods_path}/{leaving}")
        await hami.knows_pods(running)
        await cluster.until(
            lambda state: {it.name for it in state.ledger.allocations.values()} == set(running)
        )

        theirs = await ask_hami(hami, cluster, f"twin-{name}", node, fields)
        ours = await ask_berth(cluster, name, node, fields)
        load = loads(cards, (grant for it in running if running[it] == node for grant in grants[it]))
        counts[name] = kubelets_count(names_of(vendor), fields)
        counted = sum(counts[it] for it in running if running[it] == node)
        verdict, details = judge(Case(vendor, fields, cards, load, counted, ours, theirs))
        verdicts[verdict] += 1
        if details:
            unstated.append(f"{name} on {node}: {brief(fields)}\n  " + "\n  ".join(details))
        if ours.fits:
            await cluster.running(name)
        if audits and ours.fits and verdict not in (PLACED, UNSTATED):
            await cluster.assert_clean_audit()
        if ours.fits and theirs.fits:
            lasting = sum("resources" in it for it in fields["containers"])
            entries = entries_of(names_of(vendor), ours.annotations)[-lasting:]
            running[name], grants[name] = node, [grant for entry in entries for grant in entry]
        else:
            await remove(cluster, f"{cluster.pods_path}/{name}")
        # Last, so that HAMi has seen all else once it has let go of this pod.
        await remove(cluster, f"{hami.pods_path}/twin-{name}")
    return verdicts, unstated


@pytest.mark.timeout(300 + 5 * PODS)
@pytest.mark.parametrize("vendor", ["nvidia", *VENDORS])
async def test_both_schedulers_make_the_same_of_generated_pods(cluster, hami, vendor, capsys):
    verdicts, unstated = await play(cluster, hami, vendor, PODS)
    with capsys.disabled():
        print(f"\n{vendor}: {dict(verdicts.most_common())}")
    assert not unstated, "\n".join(unstated)
    assert min(verdicts[PLACED], verdicts[REFUSED]) >= PODS // 5
    await cluster.assert_clean_audit()


PLANTED = {
    "another size": ("hygon", {"deviceConfig": {"hygon": {"memoryFactor": 2}}}, "fits: False"),
    "another card": ("hygon", {"gpuSchedulerPolicy": "binpack"}, "dcu-devices-allocated"),
    "another variable": ("nvidia", {"deviceConfig": {"nvidia": {"gpuCorePolicy": "force"}}}, "force"),
}


@pytest.mark.parametrize(("vendor", "settings", "words"), PLANTED.values(), ids=PLANTED)
async def test_the_comparison_finds_a_setting_that_only_berth_has(cluster, hami, vendor, settings, words):
    await cluster.configure(**settings)
    _, unstated = await play(cluster, hami, vendor, 100, audits=False)  # The audit would find it first.
    assert words in "".join(unstated)
