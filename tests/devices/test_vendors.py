"""HAMi's other vendors, from manifests through the deciders to the annotations of the Binding."""

import json
from random import Random

import msgspec
import pytest

from berth_cli.serve.admission import ADMISSION
from berth_model.api import events as e
from berth_model.api.config import Config
from berth_model.api.reasons import Reason
from berth_model.devices.family import handover_of
from berth_model.devices.index import index_of
from berth_plugins import default_registry
from berth_query.views.nodes import device_rows
from berth_runtime.config import convert_config
from berth_runtime.config.device_config import read_device_config
from berth_runtime.metrics.devices import device_metrics
from berth_sandbox.fleet import NodeSpec, node_manifest
from berth_sandbox.workload import pod_manifest
from berth_watcher.readers.pod_fields import convert_pod
from berth_watcher.readers.pods import pod_view
from tests.devices.support import POLICY, holding, limits, registered
from tests.team import Team
from tests.world import node_fact, pod_fact

SECTIONS = {"deviceConfig": {name: {} for name in ("amd", "biren", "vastai", "metax", "enflame")}}
AMD, VASTAI, METAX = "amd.com/gpu", "vastaitech.com/va", "metax-tech.com/gpu"


def dcu(num=1, name="main", **sizes):
    return limits("hygon.com/dcu", {"num": num} | sizes, name)


def bi(vgpu=1, **sizes):
    return limits("iluvatar.ai/BI-V150", {"-vgpu": vgpu} | {f".{key}": size for key, size in sizes.items()})


def amd(count=1, name="main", **sizes):
    return limits(AMD, {"": count} | sizes, name)


def mlu(vmlu=1, name="main", **sizes):
    return limits(
        "cambricon.com/", {"vmlu": vmlu} | {f"mlu.smlu.{key}": it for key, it in sizes.items()}, name
    )


def mtt(vgpu=1, name="main", **sizes):
    return limits("mthreads.com/", {"vgpu": vgpu} | {f"sgpu-{key}": it for key, it in sizes.items()}, name)


def whole(resource, count=1):
    return limits(resource, {"": count})


# A request of which exactly two fit a node, and how many cards that node has.
HALVES = {
    "hygon": (dcu(mem=1000, cores=50), 1),
    "iluvatar": (bi(vMem=64, vCore=10), 1),
    "amd": (amd(mem=1000, cores=50), 1),
    "biren": (whole("birentech.com/gpu"), 2),
    "vastai": (whole(VASTAI), 2),
    "cambricon": (mlu(vmemory=48, vcore=10), 1),
    "mthreads": (mtt(memory=2, core=8), 1),
    "metax": (whole(METAX), 2),
    "enflame": (whole("enflame.com/gcu"), 2),
}
every_vendor = pytest.mark.parametrize("vendor", HALVES)


def cluster(vendor, cards=None, **settings):
    world = Team(**SECTIONS | settings)
    world.node("n", vendor=vendor, gpus=cards or HALVES[vendor][1])
    return world


def place(world, *containers, name="p", **fields):
    world.pod(name, containers=list(containers), **fields)
    world.settle()
    return world.node_of(name)


def written(world, name="p"):
    state = world.state
    pod, allocation = state.pods[name], state.ledger.allocations[name]
    family, node = state.families[pod.shape.devices.family], state.ledger.nodes[allocation.node].node
    return handover_of(family, pod, allocation, node, 5000).annotations


def review(*containers, settings=SECTIONS, **fields):
    pod = pod_manifest("p", containers=list(containers), scheduler="default-scheduler", **fields)
    return ADMISSION.review(pod, "default", msgspec.convert(settings, Config))


def node_with(annotations, **allocatable):
    manifest = node_manifest(NodeSpec("n", gpus=0, annotations=annotations))
    for amounts in (manifest["status"]["allocatable"], manifest["status"]["capacity"]):
        amounts |= {name: str(amount) for name, amount in allocatable.items()}
    return manifest


# The word in the keys, the request, and the first card's entry after its id.
ENTRIES = {
    "hygon": ("dcu", dcu(mem=2000), "DCU,2000,100"),
    "iluvatar": ("BI-V150", bi(vMem=8), "BI-V150,2048,0"),
    "amd": ("amd", amd(cores=33), "AMD Instinct MI300X,196592,100"),
    "biren": ("Biren", whole("birentech.com/gpu"), "Biren,0,0"),
    "vastai": ("Vastai", whole(VASTAI), "Vastai,0,0"),
    "cambricon": ("cambricon-mlu", mlu(vmemory=20, vcore=10), "MLU,5120,10"),
    "mthreads": ("mthreads-vgpu", mtt(memory=4, core=3), "Mthreads,2048,3"),
    "metax": ("metax-gpu", whole(METAX), "Metax-GPU,65536,100"),
    "enflame": ("enflame-gcu", whole("enflame.com/gcu"), "GCU,100,100"),
}
FURTHER = {
    "cambricon": {
        "CAMBRICON_DSMLU_PROFILE": "0_10_20",
        "CAMBRICON_DSMLU_ASSIGHED": "false",
        "CAMBRICON_DSMLU_ASSIGNED": "false",
    },
    "mthreads": {
        "mthreads.com/gpu-index": "0",
        "mthreads.com/predicate-node": "n",
        "mthreads.com/predicate-time": "5000000000",
    },
}


@every_vendor
def test_the_binding_has_the_vendors_annotations_and_a_copy_loses_them(vendor):
    world, (word, container, entry) = cluster(vendor, 1), ENTRIES[vendor]
    assert place(world, {"name": "log", "image": "pause"}, container) == "n"
    (card,) = world.state.ledger.nodes["n"].node.devices
    kinds = ("allocated",) if vendor == "mthreads" else ("allocated", "to-allocate")
    common = {"vgpu-node": "n", "bind-phase": "allocating", "vgpu-time": "5", "bind-time": "5"}
    assert written(world) == (
        {f"hami.io/{word}-devices-{kind}": f";{card.id},{entry}:;" for kind in kinds}
        | {f"hami.io/{key}": value for key, value in common.items()}
        | FURTHER.get(vendor, {})
    )
    copied = review(container, annotations=written(world)).pod["metadata"]["annotations"]
    assert copied.keys().isdisjoint(written(world))


@every_vendor
def test_a_pod_that_another_scheduler_placed_is_charged_as_berths_own(vendor):
    ours, theirs, (container, _) = cluster(vendor, 2), cluster(vendor, 2), HALVES[vendor]
    place(ours, container)
    drained = {"biren": "hami.io/Biren-devices-allocated"}.get(vendor, "to-allocate")
    record = {key: ";" if key.endswith(drained) else value for key, value in written(ours).items()}
    theirs.put_pod(holding("p", record, containers=[container]))
    theirs.settle()
    own, adopted = (world.state.ledger.allocations["p"] for world in (ours, theirs))
    assert (adopted.grants, adopted.shares, adopted.doubt) == (own.grants, own.shares, "")


@every_vendor
def test_preemption_evicts_just_the_pod_whose_share_is_needed(vendor):
    world, (container, _) = cluster(vendor), HALVES[vendor]
    for name, priority in (("low", 1), ("middle", 2)):
        assert place(world, container, name=name, priority=priority) == "n"
    assert place(world, container, name="third", priority=1) is None
    freed = world.cards_of("low")
    world.advance(3_600_000)
    world.pod("high", containers=[container], priority=9)
    world.play_out()
    assert (world.evicted(), world.cards_of("high")) == (["low"], freed)
    assert (world.replay().differences, world.events(e.PlanRejected)) == ([], [])


@every_vendor
def test_a_queue_counts_its_share_of_the_card(vendor):
    (container, cards), world = HALVES[vendor], cluster(vendor, 4)
    count = world.state.ledger.nodes["n"].node.devices[0].resource
    world.queue("lab", capability={count: cards})
    pods = world.lone("p", 3, queue="lab", containers=[container])
    world.settle()
    assert world.placed(pods) == pods[:2]
    assert world.state.waiting[pods[2]].refusal.limit.resource == count
    assert world.state.queues.capacity.total[count] == 4000


QUOTAS = {
    "hygon": ("hygon.com/dcumem", 2000),
    "iluvatar": ("iluvatar.ai/BI-V150.vMem", 128),
    "amd": ("amd.com/gpucores", 100),
    "cambricon": ("cambricon.com/mlu.smlu.vmemory", 96),
    "mthreads": ("mthreads.com/sgpu-core", 16),
}


@pytest.mark.parametrize("vendor", QUOTAS)
def test_a_namespaces_quota_is_in_the_units_of_the_requests(vendor):
    world, (resource, amount) = cluster(vendor, 4), QUOTAS[vendor]
    metadata, hard = {"name": "q", "namespace": "default"}, {f"limits.{resource}": str(amount)}
    world.put({"kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}})
    pods = world.pods("p", 3, containers=[HALVES[vendor][0]])
    world.settle()
    assert world.placed(pods) == pods[:2]
    assert world.state.waiting[pods[2]].refusal.limit.resource == resource


MINIMA = [
    *HALVES.items(),
    ("cambricon", (mlu(), 2)),
    ("mthreads", (mtt(), 2)),
    ("mthreads", (mtt(memory=20), 2)),  # The mean of 8 and 32.
    ("iluvatar", (bi(2), 4)),
]


@pytest.mark.parametrize(("vendor", "case"), MINIMA, ids=[vendor for vendor, _ in MINIMA])
def test_a_pod_group_is_admitted_while_its_min_resources_fit(vendor, case):
    world = cluster(vendor, case[1])
    twice = {name: str(2 * int(amount)) for name, amount in case[0]["resources"]["limits"].items()}
    for name in ("first", "second"):
        world.group(name, 2, minResources=twice)
        world.settle()
    assert world.admitted() == ["first"]


SELECTIONS = {
    "hygon": ("hygon.com/use-gpuuuid", "hygon.com/nouse-gpuuuid"),
    "iluvatar": ("hami.io/use-BI-V150-uuid", "hami.io/no-use-BI-V150-uuid"),
    "amd": ("amd.com/use-gpu-uuid", "amd.com/nouse-gpu-uuid"),
    "biren": ("birentech.com/use-gpuuuid", "birentech.com/nouse-gpuuuid"),
    "vastai": ("vastaitech.com/use-gpuuuid", "vastaitech.com/nouse-gpuuuid"),
    "cambricon": ("cambricon.com/use-gpuuuid", "cambricon.com/nouse-gpuuuid"),
    "mthreads": ("mthreads.ai/use-gpuuuid", "mthreads.ai/nouse-gpuuuid"),
}


@pytest.mark.parametrize("vendor", SELECTIONS)
def test_a_pod_selects_cards_by_id(vendor):
    world, (use, no_use) = cluster(vendor, 4), SELECTIONS[vendor]
    ids = [card.id for card in world.state.ledger.nodes["n"].node.devices]
    place(world, HALVES[vendor][0], annotations={use: f"{ids[1]}, {ids[2]}", no_use: ids[1]})
    assert [grant.device for grant in world.state.ledger.allocations["p"].grants] == [ids[2]]
    assert world.state.pods["p"].warnings == ()


@pytest.mark.parametrize(
    ("vendor", "key", "model"),
    [("hygon", "hygon.com/{}-dcutype", "k100"), ("amd", "amd.com/{}-gputype", "mi300")],
)
def test_a_pod_selects_cards_by_model(vendor, key, model):
    world, container = cluster(vendor), HALVES[vendor][0]
    assert place(world, container, name="a", annotations={key.format("use"): model}) == "n"
    assert place(world, container, name="b", annotations={key.format("nouse"): model}) is None


IMPOSSIBLE = {
    "cores above all": ([dcu(cores=101)], "is not a whole number from 0 to 100"),
    "bytes for units": ([bi(vMem="4Gi")], "units of 256 MiB, so 4Gi is far too much; write 16"),
    "a size alone": ([limits(AMD, {"mem": 10})], "add amd.com/gpu: 1"),
    "no compute unit": ([amd(cores=0)], "is not a whole number from 1 to 100"),
    "parts of several": ([bi(2, vCore=50)], "need iluvatar.ai/BI-V150.vCore: 200"),
    "two chips": ([bi(), limits("iluvatar.ai/MR-V50-vgpu", {"": 1}, "b")], "use one"),
    "two instances": ([mlu(2, vcore=1, vmemory=1)], "cambricon.com/vmlu must be 1"),
    "one of two sizes": ([mlu(vmemory=1)], "needs both cambricon.com/mlu.smlu.vcore, from 1 to 100"),
    "two containers": ([mlu(name=it, vcore=1, vmemory=1) for it in "ab"], "only one container may"),
    "between the slices": ([mtt(memory=3)], "the valid values are 2, 4, 8, 16, 32, 64, 96"),
    "a seventeenth": ([mtt(memory=2, core=17)], "from 0 to 16"),
    "unsized cards": ([mtt(2)], "mthreads.com/sgpu-core: 32 and mthreads.com/sgpu-memory: 192"),
    "cards beside a share": ([mtt(2, memory=192, core=32), mtt(name="b", memory=2)], "must share one card"),
}


@pytest.mark.parametrize(("containers", "advice"), IMPOSSIBLE.values(), ids=IMPOSSIBLE.keys())
def test_an_impossible_request_waits_and_says_what_is_valid(containers, advice):
    obstacle = pod_fact(pod_manifest("p", containers=containers)).obstacle
    assert obstacle.reason is Reason.INVALID
    assert advice in obstacle.message


LEFT = (
    "kunlunxin.com/vxpu",
    "enflame.com/drs-gcu",
    "enflame.com/gcu-memory",
    "enflame.com/gcu-core",
    "metax-tech.com/sgpu",
)


@pytest.mark.parametrize("resource", LEFT)
def test_the_backends_that_are_left_are_refused(resource):
    pod = pod_fact(pod_manifest("p", containers=[whole(resource)]), msgspec.convert(SECTIONS, Config))
    assert (pod.obstacle.reason, pod.warnings) == (Reason.UNSUPPORTED, ())


@pytest.mark.parametrize(
    ("resource", "meant"),
    [("hami.io/gpumem", "nvidia.com/gpumem"), ("amd.com/gpu-mem", "amd.com/gpumem")],
)
def test_a_misspelt_size_is_not_taken_for_that_of_a_vendor_which_the_pod_does_not_name(resource, meant):
    warnings = pod_fact(pod_manifest("p", containers=[whole(resource)])).warnings
    assert warnings == (f"The resource {resource} is unknown; did you mean {meant}?",)


AMENDED = {
    "Iluvatar's several cards": (bi(2), bi(2, vCore=200), "iluvatar"),
    "Moore Threads' whole card": (mtt(), mtt(core=16, memory=96), "mthreads"),
    "Moore Threads' several": (mtt(2, core=32), mtt(2, core=32, memory=192), "mthreads"),
    "Cambricon's cores": (mlu(vmemory=1), mlu(vmemory=1, vcore=100), "cambricon"),
}


@pytest.mark.parametrize(("asked", "amended", "vendor"), AMENDED.values(), ids=AMENDED.keys())
def test_the_webhook_completes_a_request_so_that_it_runs(asked, amended, vendor):
    verdict, world = review(asked), cluster(vendor, 2)
    assert (verdict.pod["spec"]["containers"][0]["resources"], verdict.warnings) == (amended["resources"], ())
    world.put_pod(verdict.pod)
    world.settle()
    assert world.node_of("p") == "n"


def test_the_webhooks_other_changes():
    named = [{"name": "SOL_CONTINER_NAME", "value": "main"}]
    assert review(bi()).pod["spec"]["containers"][0]["env"] == named
    own = bi() | {"env": [{"name": "SOL_CONTINER_NAME", "value": "mine"}]}
    assert review(own).pod["spec"]["containers"] == [own]
    assert review(mtt(2)).pod["metadata"]["annotations"]["mthreads.com/request-gpu-num"] == "2"
    assert "from 1 to 100" in review(amd(cores=101)).refusal
    for part in (mtt(core=4), mtt(2, memory=4), bi(2, vCore=50)):
        assert "it asks for whole cards, which need" in review(part).refusal
    assert "valid values" in review(mtt(memory=3)).refusal


def test_a_container_that_hygons_plugin_does_not_confine_shares_its_cards_with_nobody():
    several, small = dcu(2, mem=10, cores=10), dcu(mem=10, cores=10)
    assert "gets its DCUs to itself" in review(several).warnings[0]
    assert review(dcu(2)).warnings == ()
    world = cluster("hygon", 2)
    place(world, small, name="before")
    assert place(world, several) is None
    world.delete("before")
    world.settle()
    assert (world.node_of("p"), place(world, small, name="after")) == ("n", None)

    adopting = cluster("hygon", 2)
    hamis = {key: value.replace(",100:", ",10:") for key, value in written(world).items()}
    adopting.put_pod(holding("theirs", hamis, containers=[several]))
    assert place(adopting, small) is None


@pytest.mark.parametrize(
    ("vendor", "large", "small", "node"),
    [
        ("hygon", dcu(mem=65520, cores=1), dcu(mem=8, cores=1), "n"),
        ("iluvatar", bi(vMem=128), bi(vMem=8), None),
        ("mthreads", mtt(memory=96), mtt(memory=2), None),
    ],
)
def test_an_init_containers_room_is_free_only_if_the_kubelet_does_not_count_it(vendor, large, small, node):
    world, fields = cluster(vendor), {"initContainers": [large | {"name": "init"}]}
    assert place(world, small, **fields) == "n"
    running = holding("p", written(world), containers=[small], **fields)
    running["status"]["conditions"] = [{"type": "Initialized", "status": "True"}]
    world.put_pod(running)
    assert place(world, small, name="next") == node


def finished_cambricon_pod():
    """Its node has room for the next pod only in its place, or in that of a pod of low priority."""
    world, container = cluster("cambricon"), HALVES["cambricon"][0]
    for name in ("done", "low"):
        world.pod(name, containers=[container])
    world.settle()
    world.advance(3_600_000)
    world.finish("done")
    return world


@pytest.mark.parametrize("priority", [0, 9])
def test_a_finished_cambricon_pods_room_is_free_after_the_plugins_sweep(priority):
    world = finished_cambricon_pod()
    place(world, HALVES["cambricon"][0], priority=priority)
    world.advance(60_000)
    assert world.node_of("p") is None
    world.advance(5_000)
    assert (world.node_of("p"), world.evicted(), world.replay().differences) == ("n", [], [])


def test_a_deleted_cambricon_pods_room_is_free_at_once():
    world = finished_cambricon_pod()
    world.settle()
    world.delete("done")
    assert place(world, HALVES["cambricon"][0]) == "n"


def test_a_bare_cambricon_count_gets_the_whole_card():
    world = cluster("cambricon")
    world.put_pod(review(mlu()).pod)
    world.settle()
    assert written(world)["CAMBRICON_DSMLU_PROFILE"] == "0_100_96"


DCU_REGISTER, AMD_REGISTER = "hami.io/node-dcu-register", "hami.io/node-amd-register"
MLU_CORES, MLU_MEMORY = "cambricon.com/mlu.smlu.vcore", "cambricon.com/mlu.smlu.vmemory"
GARBLED = {
    "too few fields": (node_with({DCU_REGISTER: "a,4,100:"}), "hygon", "expected 7 or 9"),
    "another type": (node_with(registered({}, key=DCU_REGISTER)), "hygon", "must contain DCU"),
    "no compute units": (
        node_with(registered({"type": "AMD", "devcore": 0}, key=AMD_REGISTER)),
        "amd",
        "expected 1 or more",
    ),
    "a lost register": (
        node_with({"hami.io/node-handshake-va": "Reported"}, **{VASTAI: 4}),
        "vastai",
        "hami.io/node-va-register is missing",
    ),
    "a million cards": (
        node_with({}, **{MLU_CORES: 10**8, MLU_MEMORY: 1}),
        "cambricon",
        "expected 0 to 25600",
    ),
}


@pytest.mark.parametrize(("manifest", "vendor", "problem"), GARBLED.values(), ids=GARBLED.keys())
def test_a_garbled_node_takes_no_such_pod_and_harms_no_other(manifest, vendor, problem):
    world = Team()
    world.put_node(manifest)
    assert place(world, HALVES[vendor][0]) is None
    assert problem in world.reason("p")
    assert place(world, limits("cpu", {"": 1}), name="plain") == "n"
    world.node("sound", vendor=vendor, gpus=1)
    world.settle()
    assert world.node_of("p") == "sound"


@pytest.mark.parametrize("vendor", ["cambricon", "mthreads", "amd"])
def test_a_node_that_has_lost_an_unknown_card_takes_no_new_pod_until_a_cordon_names_it(vendor):
    world, container = cluster(vendor, 3), HALVES[vendor][0]
    ids = [card.id for card in world.state.ledger.nodes["n"].node.devices]
    place(world, container)

    def fail(cards, cordoned):
        annotations = {"hami.io/device-cordon": ",".join(cordoned)}
        manifest = node_manifest(NodeSpec("n", vendor=vendor, gpus=3, annotations=annotations))
        left = node_manifest(NodeSpec("n", vendor=vendor, gpus=3 - cards))["status"]["allocatable"]
        world.put_node(manifest | {"status": manifest["status"] | {"allocatable": left}})
        world.settle()

    fail(1, [])
    assert place(world, container, name="late") is None
    assert "the kubelet offers" in world.reason("late")
    assert "in the annotation hami.io/device-cordon" in world.reason("late")
    fail(2, ids[:1])
    assert world.node_of("late") is None
    fail(1, ids[:1])
    assert world.cards_of("late") in ([1], [2])
    assert world.evicted() == []
    assert world.state.ledger.allocations["p"].grants


@pytest.mark.parametrize(("vendor", "is_known"), [("hygon", True), ("cambricon", False), ("metax", False)])
def test_a_card_that_is_gone_counts_as_failed_only_where_the_node_says_which(vendor, is_known):
    world = cluster(vendor, 2)
    place(world, HALVES[vendor][0])
    request, last = world.state.pods["p"].shape.devices, world.state.ledger.nodes["n"].node.devices[1].id
    smaller = node_fact(node_manifest(NodeSpec("n", vendor=vendor, gpus=1)), world.state.config)
    assert world.state.families[vendor].failed_devices(request, [last], smaller) == [last] * is_known


@pytest.mark.parametrize("seed", range(5))
def test_amd_pods_fit_exactly_while_compute_units_are_left(seed):
    random, world = Random(seed), Team()
    left = units = random.choice((8, 64, 110, 304))
    card = {"type": "AMD", "devcore": units, "count": 20}
    world.put_node(node_with(registered(card, key=AMD_REGISTER), **{AMD: 20}))
    for number in range(15):
        percent = random.choice((1, 1, 7, 34, 49))
        wanted = max(1, units * percent // 100)
        is_placed = place(world, amd(mem=1, cores=percent), name=f"p-{number}") is not None
        assert is_placed == (wanted <= left)
        left -= wanted * is_placed
    assert world.state.ledger.nodes["n"].use("GPU-0000").cores == units - left


def test_compute_units_are_shown_as_a_share_of_the_card():
    world = cluster("amd")
    place(world, amd(mem=1, cores=50))
    (row,) = device_rows(world.state)
    assert (row.cores_used, row.cores, row.notes, row.core_shares[0].under_contention) == (152, 304, [], 50)
    gauges = {it.name: it.samples[0].value for it in device_metrics(world.state)}
    assert (gauges["berth_device_compute"], gauges["berth_device_compute_allocated"]) == (1, 0.5)


def test_two_amd_containers_run_only_under_amds_own_plugin():
    world = cluster("amd", 2)
    assert place(world, amd(name="a"), amd(name="b")) is None
    assert "serves only one container" in world.reason("p")
    world.node("stock", gpus=0, allocatable={AMD: 2})
    world.settle()
    assert world.node_of("p") == "stock"


def test_moore_threads_containers_share_the_one_card_that_has_room_for_all():
    world = cluster("mthreads", 2, gpuSchedulerPolicy="binpack")
    place(world, mtt(memory=64), name="first")
    place(world, mtt(name="a", memory=32), mtt(name="b", memory=32))
    assert (world.cards_of("p"), written(world)["mthreads.com/gpu-index"]) == ([1, 1], "1")
    assert place(world, mtt(name="a", memory=32), mtt(name="b", memory=32), name="split") is None


def test_each_slot_of_a_card_without_limits_takes_a_pod():
    world, card = Team(), {"type": "Biren", "count": 3}
    world.put_node(node_with(registered(card, key="hami.io/node-biren-register"), **{"birentech.com/gpu": 3}))
    pods = world.pods("p", 4, containers=[HALVES["biren"][0]])
    world.settle()
    assert world.placed(pods) == pods[:3]


def boards(*names):
    dies = [
        {"type": "Vastai", "count": 1, "custominfo": {"DeviceStrategy": "die", "AIC": it}} for it in names
    ]
    world = Team()
    world.put_node(node_with(registered(*dies, key="hami.io/node-va-register"), **{VASTAI: len(dies)}))
    return world


def test_vastai_dies_come_from_the_board_with_the_most():
    world = boards(*"abbcb")
    place(world, whole(VASTAI, 3))
    assert sorted(world.cards_of("p")) == [1, 2, 4]


def test_vastai_mutex_wants_an_idle_board():
    world, mutex = boards(*"aabb"), {POLICY: "mutex"}
    for name in "pq":
        place(world, whole(VASTAI), name=name, annotations=mutex)
    assert {world.cards_of(name)[0] // 2 for name in "pq"} == {0, 1}
    assert place(world, whole(VASTAI), name="r", annotations=mutex) is None
    world.delete("p")
    world.settle()
    assert world.node_of("r") == "n"


@pytest.mark.parametrize(("policy", "best"), [("binpack", "least-loss"), ("spread", "best-score")])
def test_metax_nodes_are_ranked_by_their_own_ratings(policy, best):
    world = Team(**SECTIONS)
    for name, (loss, score) in {"a": ("?", "?"), "best-score": (50, 90), "least-loss": (10, 20)}.items():
        ratings = {"losses": json.dumps({"1": 0, "2": loss}), "scores": json.dumps({"2": score})}
        annotations = {f"metax-tech.com/gpu.topology.{key}": value for key, value in ratings.items()}
        world.node(name, vendor="metax", gpus=4, annotations=annotations)
    assert place(world, whole(METAX, 2), annotations={"hami.io/node-scheduler-policy": policy}) == best
    assert list(world.state.ledger.nodes["a"].node.problems) == ["link scores"]


def test_a_metax_pod_with_no_record_takes_only_its_count():
    world = cluster("metax", 4)
    world.put_pod(holding("theirs", {}, containers=[whole(METAX, 2)]))
    pods = world.pods("p", 3, containers=[whole(METAX)])
    world.settle()
    assert (world.placed(pods), world.state.ledger.allocations["theirs"].doubt) == (pods[:2], "")


STOCK = (AMD, "birentech.com/gpu", VASTAI, METAX, "enflame.com/gcu", "cambricon.com/mlu", "mthreads.com/gpu")
STOCK += ("kunlunxin.com/xpu", "aws.amazon.com/neuron")


@pytest.mark.parametrize("resource", STOCK)
def test_a_vendors_own_plugin_is_a_plain_count(resource):
    world = Team()
    # HAMi's scheduler leaves these on every node.
    asked = {f"hami.io/node-handshake-{word}": "Requesting_2026-01-01 00:00:00" for word in ("biren", "va")}
    world.put_node(node_with(asked, **{resource: 4}))
    world.put_pod(holding("theirs", {}, containers=[whole(resource, 2)]))
    pods = world.pods("p", 3, containers=[whole(resource)])
    world.settle()
    assert world.placed(pods) == pods[:2]
    assert {(it.grants, it.doubt) for it in world.state.ledger.allocations.values()} == {((), "")}
    privileged = whole(resource) | {"securityContext": {"privileged": True}}
    verdict = review(privileged, settings={})
    assert (verdict.pod["spec"]["schedulerName"], *verdict[1:]) == ("default-scheduler", (), "")


def test_a_plain_count_goes_beside_shared_cards_unless_the_node_shares_both():
    world, both = Team(), limits("", {AMD: 1, "nvidia.com/gpu": 1, "nvidia.com/gpumem": 100})
    shared = registered({"type": "AMD"}, key=AMD_REGISTER)
    world.node("shares-both", gpus=1, allocatable={AMD: 10}, annotations=shared)
    assert place(world, both) is None
    world.node("stock", gpus=1, allocatable={AMD: 1})
    world.settle()
    assert world.node_of("p") == "stock"


UNSERVED = {
    "hygon": ({"hami.io/dcu-devices-to-allocate": "a,DCU,1,1:;"}, {"hami.io/dcu-devices-to-allocate": ";"}),
    "iluvatar": ({"hami.io/MR-V50-devices-to-allocate": ";a,MR-V50,1,1:;"}, {}),
    "biren": (
        {"hami.io/Biren-devices-allocated": "a,Biren,0,0:;"},
        {"hami.io/Biren-devices-to-allocate": "a,Biren,0,0:;"},
    ),
    "cambricon": (
        {"CAMBRICON_DSMLU_ASSIGHED": "false"},
        {"CAMBRICON_DSMLU_ASSIGHED": "true", "CAMBRICON_DSMLU_ASSIGNED": "false"},
    ),
}


@pytest.mark.parametrize(("unserved", "served"), UNSERVED.values(), ids=UNSERVED.keys())
def test_an_entry_that_a_plugin_would_serve_to_the_next_pod_is_found(unserved, served):
    def stray_on(annotations):
        return pod_fact(pod_manifest("p", nodeName="n", annotations=annotations)).status.stray_entry_on

    assert (stray_on(unserved), stray_on(served)) == ("n", "")


def test_hamis_sections_rename_the_resources(tmp_path):
    file = {
        "hygon": {
            "resourceCountName": "a.example/n",
            "resourceMemoryName": "a.example/m",
            "memoryFactor": 1024,
        },
        "metax": {"resourceVCountName": "metax-tech.com/sgpu"},
        "enflame": {"resourceNameGCU": "a.example/gcu", "resourceNameDRSGCU": "x", "resourceNameVGCU": "y"},
        "iluvatar": {"resourceCountName": "iluvatar.ai/vgpu"},
    }
    config = convert_config({"deviceConfig": read_device_config(file, tmp_path)})
    shape = pod_fact(pod_manifest("p", containers=[limits("a.example/", {"n": 1, "m": 2})]), config).shape
    assert (shape.devices.family, shape.devices.asks[0].memory_mib) == ("hygon", 2048)
    assert len(node_fact(node_with({}, **{"a.example/gcu": 2, METAX: 3}), config).devices) == 5


def mixed_fleet():
    """Also a workload for the tests of snapshots and of hashed exports."""
    world = Team(**SECTIONS)
    ratings = {"metax-tech.com/gpu.topology.losses": '{"1": 5}'}
    for vendor, (container, cards) in HALVES.items():
        world.node(vendor, vendor=vendor, gpus=cards, annotations=ratings)
        world.pods(vendor, 3, containers=[container])
    world.settle()
    world.delete(*(f"{vendor}-0" for vendor in HALVES))
    world.finish("cambricon-1")
    world.advance(65_000)
    return world


def test_the_vendors_share_one_cluster():
    world = mixed_fleet()
    assert {vendor: world.node_of(f"{vendor}-2") for vendor in HALVES} == {it: it for it in HALVES}


def test_only_the_vendor_that_a_pod_names_is_asked():
    def asked(container):
        view = pod_view(convert_pod(pod_manifest("p", containers=[container])))
        return {
            it.name for it in index_of(default_registry().families, Config()).of_pod(view)
        } & HALVES.keys()

    assert (asked(whole("nvidia.com/gpu")), asked(dcu())) == (set(), {"hygon"})
