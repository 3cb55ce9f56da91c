"""One node's handovers beside a strict kubelet, for each plugin, with the real services on the virtual clock."""

import asyncio
import time
from collections import Counter

import msgspec
import pytest

from berth_binder.evict.restarts import POD_STATUS
from berth_model.api import events as e
from berth_model.api.batch import WATCHER
from berth_model.text import timestamp
from berth_sandbox import faults, objects
from berth_sandbox.audit import examine as audit
from berth_sandbox.node import kubelet
from berth_sandbox.plugins import hami
from berth_sandbox.plugins.flavours import VOLCANO
from berth_sandbox.workload import pod_manifest
from tests.faultsim.apiserver import NODES, PODS
from tests.faultsim.calm import Calm
from tests.faultsim.mishaps import Mishaps
from tests.faultsim.network import API_SERVER

NODE, PATH = "/api/v1/nodes/n", "/api/v1/namespaces/default/pods"
# The node's fields, and the limits of its pod number `n`, which differ from those of its neighbours.
PLUGINS = {
    "hami": ({"gpus": 4}, lambda n: {hami.COUNT: 1, hami.MEMORY: 1000 * (n + 1)}),
    "hami-text": ({"gpus": 4}, lambda n: {hami.COUNT: 1, hami.MEMORY: 1000 * (n + 1)}),
    "hami-mig": ({"gpus": 4}, lambda n: {hami.COUNT: 1, hami.MEMORY: 9000 * (n % 2 + 1)}),
    "volcano": ({"gpus": 4}, lambda n: {VOLCANO.count: 1, VOLCANO.memory: 1000 * (n + 1)}),
    "ascend": (
        {"gpus": 8, "model": "Ascend310P"},
        lambda n: {"huawei.com/Ascend310P": 1, "huawei.com/Ascend310P-memory": 3072 * (n % 2 + 1)},
    ),
    "huawei": ({"gpus": 8, "model": "Ascend910"}, lambda n: {"huawei.com/Ascend910": 1}),
}
each_plugin = pytest.mark.parametrize("plugin", PLUGINS)


class OneNode(Calm):
    def __init__(self, plugin, config=None, **annotations):
        self.log = []
        super().__init__(**config or {})
        fields, self.limits = PLUGINS[plugin]
        self._fields = fields | {"plugin": plugin, "annotations": annotations}

    def on_batch(self, batch):
        super().on_batch(batch)
        self.log += ((self.loop.now, event) for event in batch.events)

    def play(self, script):
        async def on_the_node(_):
            await self.node("n", **self._fields)
            await script()

        super().play(on_the_node)

    async def until(self, condition, seconds=1000):
        await super().until(condition, seconds)
        return condition()

    async def pod(self, number, change=lambda manifest: None, **fields):
        manifest = pod_manifest(f"p{number}", **fields)
        limits = {name: str(amount) for name, amount in self.limits(number).items()}
        manifest["spec"]["containers"][0]["resources"]["limits"] = limits
        change(manifest)
        await self.api.post(PATH, manifest)

    async def annotate(self, path, annotations):
        await self.api.patch(path, {"metadata": {"annotations": annotations}})

    def pods(self):
        return {name: pod for (_, name), pod in self.server.objects[PODS].items()}

    def bound(self):
        return [name for name, pod in self.pods().items() if "nodeName" in pod["spec"]]

    def phases(self):
        return Counter(pod["status"]["phase"] for pod in self.pods().values())

    def times_of(self, kind):
        return [at for at, event in self.log if isinstance(event, kind)]

    async def settled(self):
        await self.until(lambda: not self.phases()["Pending"])
        await asyncio.sleep(1)
        nodes = msgspec.convert(list(self.server.objects[NODES].values()), list[objects.KubeNode])
        report = audit.examine(nodes, msgspec.convert(list(self.pods().values()), list[objects.KubePod]))
        assert [it for it in report.findings if it.kind is not audit.FindingKind.REJECTED] == []
        return dict(self.phases())


@each_plugin
@pytest.mark.parametrize(("late_seconds", "failed"), [(1, 0), (8, 1), (100, 1)])
def test_a_deleted_pods_call_to_the_plugin_costs_one_pod_at_most(plugin, late_seconds, failed):
    run = OneNode(plugin, **{kubelet.PLUGIN_STALLED: "true"})

    async def script():
        for number in range(7):
            await run.pod(number)
        [first] = await run.until(run.bound)
        await asyncio.sleep(1)
        await run.api.delete(f"{PATH}/{first}", {"gracePeriodSeconds": 0})
        await asyncio.sleep(late_seconds)
        # Each call is slow enough for a next pod to be handed over meanwhile.
        await run.annotate(NODE, {kubelet.PLUGIN_STALLED: None, kubelet.PLUGIN_DELAY_SECONDS: "0.5"})
        assert Counter(await run.settled()) == Counter(Running=6 - failed, Failed=failed)

    run.play(script)


@each_plugin
def test_a_stopped_plugin_costs_one_pod_and_leaves_no_entry_for_the_next(plugin):
    run = OneNode(plugin)

    async def script():
        await run.annotate(NODE, {kubelet.PLUGIN_STOPPED: "true"})
        for number in range(7):
            await run.pod(number)
        await asyncio.sleep(12)
        assert run.phases() == {"Failed": 1, "Pending": 6}
        await run.annotate(NODE, {kubelet.PLUGIN_STOPPED: None})
        assert await run.settled() == {"Failed": 1, "Running": 6}

    run.play(script)


def test_the_backoff_doubles_outlasts_the_binder_and_ends_with_an_admission():
    run = OneNode("huawei")  # Its sandbox node goes on looking healthy.

    async def script():
        await run.annotate(NODE, {kubelet.PLUGIN_STOPPED: "true"})
        for number in range(5):
            await run.pod(number)
        await run.until(lambda: len(run.times_of(e.NodeStalled)) == 2)
        run.berth._kill(next(it for it in run.berth.processes if it.service == "binder"))
        await run.until(lambda: len(run.times_of(e.NodeStalled)) == 3)
        await run.annotate(NODE, {kubelet.PLUGIN_STOPPED: None})
        assert await run.settled() == {"Failed": 3, "Running": 2}
        await run.annotate(NODE, {kubelet.PLUGIN_STOPPED: "true"})
        await run.pod(5)
        await run.until(lambda: len(run.times_of(e.NodeResumed)) == 4)

    run.play(script)
    rests = zip(run.times_of(e.NodeStalled), run.times_of(e.NodeResumed), strict=True)
    assert [round(end - start) for start, end in rests] == [15, 30, 60, 15]


@pytest.mark.parametrize("cause", ["a rejection", "a deleted pod"])
def test_a_clock_that_is_set_back_does_not_prolong_a_backoff(cause):
    run = OneNode("huawei", **{kubelet.PLUGIN_STALLED: "true"})

    async def script():
        await run.pod(0)
        await run.until(run.bound)
        await asyncio.sleep(1)
        if cause == "a rejection":
            await run.annotate(NODE, {kubelet.PLUGIN_STOPPED: "true"})
        else:
            await run.api.delete(f"{PATH}/p0", {"gracePeriodSeconds": 0})
        await asyncio.sleep(1)
        await run.annotate(NODE, {kubelet.PLUGIN_STALLED: None, kubelet.PLUGIN_STOPPED: None})
        for process in run.berth.processes:
            process.clock_skew -= 3600
        run.postgres.clock_skew -= 3600
        await run.until(lambda: run.times_of(e.ClockStepped))
        await run.pod(1)
        await asyncio.sleep(60)
        assert run.pods()["p1"]["status"]["phase"] == "Running"

    run.play(script)


def test_a_pod_that_went_round_the_scheduler_is_awaited_and_does_not_rest_the_node():
    run = OneNode("hami", **{kubelet.PLUGIN_DELAY_SECONDS: "2"})

    async def script():
        await run.pod(0, nodeName="n")
        await asyncio.sleep(0.5)
        await run.pod(1)
        await run.settled()

    run.play(script)
    assert [pod["status"]["phase"] for pod in run.pods().values()] == ["Failed", "Running"]
    assert run.times_of(e.NodeStalled) == []


@each_plugin
@pytest.mark.parametrize("start_seconds", ["0", "60"], ids=["running", "pulling its image"])
def test_annotations_that_are_written_back_neither_stall_the_node_nor_reach_another_pod(
    plugin, start_seconds
):
    run = OneNode(plugin, **{kubelet.PLUGIN_DELAY_SECONDS: "1"})

    async def script():
        await run.pod(0, annotations={kubelet.START_SECONDS: start_seconds})
        await run.until(run.bound)
        handover = run.pods()["p0"]["metadata"]["annotations"]
        await asyncio.sleep(3)
        await run.annotate(f"{PATH}/p0", handover)
        await asyncio.sleep(1)
        await run.pod(1)
        await asyncio.sleep(3)
        assert run.pods()["p1"]["status"]["phase"] == "Running"
        assert await run.settled() == {"Running": 2}

    run.play(script)


@pytest.mark.parametrize("where", [{"scheduler": "nobody"}, {"nodeName": "n"}], ids=["unbound", "bound"])
def test_volcanos_plugin_does_not_serve_the_entry_in_a_copied_manifest(where, monkeypatch):
    """The copy asks for no device, and its kubelet is slow to write its status."""
    write = kubelet.Kubelet._write

    async def write_late(self, tenant, status):
        await asyncio.sleep(5 if tenant.pod.metadata.name == "copy" else 0)
        await write(self, tenant, status)

    monkeypatch.setattr(kubelet.Kubelet, "_write", write_late)
    run = OneNode("volcano")

    async def script():
        entry = {
            "volcano.sh/vgpu-node": "n",
            "volcano.sh/vgpu-time": "1",
            VOLCANO.to_allocate: "GPU-x,NVIDIA,7,0:",
        }
        await run.api.post(PATH, pod_manifest("copy", annotations=entry, **where))
        await run.pod(0)
        await run.until(lambda: run.phases()["Running"])
        await run.api.delete(f"{PATH}/copy", {"gracePeriodSeconds": 0})
        assert await run.settled() == {"Running": 1}

    run.play(script)


@each_plugin
def test_nothing_is_written_to_a_pod_between_its_binding_and_its_admission(plugin):
    scaling = {"groups": [{"priority": 5, "nodeSelector": {}}]}  # So that there is a deletion cost to write.
    run, untimely = OneNode(plugin, {"scaling": scaling}, **{kubelet.PLUGIN_DELAY_SECONDS: "1"}), []

    def note(resource, before, after, cause):
        is_awaited = resource == PODS and before and "nodeName" in before["spec"]
        if is_awaited and before["status"]["phase"] == "Pending" and cause[0]:
            untimely.append(cause[1])

    def own(manifest):
        owner = {"kind": "ReplicaSet", "name": "web", "uid": "web", "controller": True}
        manifest["metadata"]["ownerReferences"] = [owner]

    async def script():
        for number in range(3):
            await run.pod(number, own)
        assert await run.settled() == {"Running": 3}

    run.server.observers.append(note)
    run.play(script)
    assert untimely == []
    for metadata in (pod["metadata"] for pod in run.pods().values()):
        assert "controller.kubernetes.io/pod-deletion-cost" in metadata["annotations"]
        assert metadata["labels"].get(hami.ASSIGNED_NODE) == (
            None if plugin in ("volcano", "huawei") else "n"
        )


def test_a_fault_mark_is_not_removed_while_the_kubelet_that_came_back_admits_the_pod():
    run = OneNode("hami-mig", {"faults": {"notReadySeconds": 1}}, **{kubelet.PLUGIN_STALLED: "true"})

    def is_marked():
        return POD_STATUS in run.pods()["p0"]["metadata"]["annotations"]

    async def taint(*keys):
        await run.api.patch(
            NODE, {"spec": {"taints": [{"key": key, "effect": "NoSchedule"} for key in keys]}}
        )

    def own(manifest):
        manifest["metadata"]["ownerReferences"] = [
            {"kind": "Job", "name": "j", "uid": "j", "controller": True}
        ]

    async def script():
        await run.pod(0, own, labels={"fault-scheduling": "external-force"})
        await run.until(run.bound)
        await taint("node.kubernetes.io/unreachable")
        await run.until(is_marked)  # The verdict may never come, and the job must not wait for it.
        await taint()
        await run.until(lambda: run.times_of(e.FaultCleared))
        await asyncio.sleep(1)
        assert is_marked()
        await run.annotate(NODE, {kubelet.PLUGIN_STALLED: None})
        assert await run.settled() == {"Running": 1}
        assert not is_marked()

    run.play(script)


@pytest.mark.parametrize("plugin", ["hami", "hami-text", "hami-mig"])
def test_no_card_is_granted_until_the_register_says_which_one_died(plugin):
    run = OneNode(plugin, **{faults.REGISTER_DELAY_SECONDS: "25"})

    async def script():
        dying = asyncio.create_task(faults.inject(run.api, faults.InjectedFault.DEVICE, "n", 0))
        await asyncio.sleep(1)
        for number in range(4):
            await run.pod(number)
        await asyncio.sleep(20)
        assert run.bound() == []
        assert "has not said which has failed" in run.pods()["p0"]["status"]["conditions"][0]["message"]
        await dying
        assert await run.settled() == {"Running": 4}

    run.play(script)
    cards = hami.decode_register(run.server.objects[NODES]["", "n"]["metadata"]["annotations"][hami.REGISTER])
    granted = "".join(pod["metadata"]["annotations"][hami.ALLOCATED] for pod in run.pods().values())
    assert [card.id in granted for card in cards if not card.health] == [False]


def test_a_pod_that_a_sync_brings_to_light_is_awaited_too():
    run = OneNode("hami", **{kubelet.PLUGIN_STALLED: "true"})

    async def script():
        await run.pod(0)
        await run.pod(1)
        await run.until(run.bound)
        await asyncio.sleep(1)
        await run.api.delete(f"{PATH}/p0", {"gracePeriodSeconds": 0})
        await asyncio.sleep(1)
        # The wait for its late call ends while a new watcher cannot list the cluster.
        run.network.down.add(API_SERVER)
        run.berth._stop(next(it for it in run.berth.processes if it.service == WATCHER))
        await asyncio.sleep(8)
        await run.pod(2, nodeName="n")
        run.network.down.clear()
        await run.until(lambda: len(run.times_of(e.LedgerSynced)) > 1)
        await asyncio.sleep(2)
        await run.annotate(NODE, {kubelet.PLUGIN_STALLED: None})
        await run.settled()

    run.play(script)
    assert {name: pod["status"]["phase"] for name, pod in run.pods().items()} == {
        "p1": "Running",
        "p2": "Failed",
    }


@pytest.mark.parametrize("seconds", [2.1, 2.35])
def test_a_handover_behind_another_schedulers_lock_goes_on_as_soon_as_that_pod_is_admitted(seconds):
    run = OneNode("hami")

    async def script():
        await run.pod(0, scheduler="other")
        await run.annotate(NODE, {hami.LOCK: f"{timestamp(int(time.time() * 1000))},default,p0"})
        await run.pod(1)
        await asyncio.sleep(seconds)
        assert run.bound() == []
        await run.api.post(f"{PATH}/p0/binding", {"metadata": {"annotations": {}}, "target": {"name": "n"}})
        await run.until(lambda: "p1" in run.bound(), seconds=0.2)

    run.play(script)


def add_container(manifest):
    containers = manifest["spec"]["containers"]
    containers.append(containers[0] | {"name": "second"})


@pytest.mark.parametrize("seconds", [2.1, 2.35])
def test_a_pod_that_must_be_served_alone_is_bound_as_soon_as_its_neighbour_has_started(seconds):
    run = OneNode("ascend")

    async def script():
        await run.pod(0, annotations={kubelet.START_SECONDS: str(seconds)})
        await run.pod(1, add_container)
        await run.until(lambda: run.runs("p0"))
        assert run.times_of(e.PodBound)[1:] == []
        await run.until(lambda: "p1" in run.bound(), seconds=0.2)

    run.play(script)


@pytest.mark.parametrize("paused_seconds", [0.1, 10, 30])
@pytest.mark.parametrize("blocker", ["a starting pod", "a lock"])
def test_the_timeout_of_a_waiting_handover_starts_anew_after_a_pause_of_binds(blocker, paused_seconds):
    run = OneNode("ascend", {"handoverTimeoutSeconds": 20})

    async def script():
        if blocker == "a lock":
            await run.annotate(NODE, {hami.LOCK: timestamp(int(time.time() * 1000) + 29_000)})
        else:
            await run.pod(0, annotations={kubelet.START_SECONDS: "600"})
        await run.pod(1, add_container)
        await asyncio.sleep(5.2)
        await Mishaps(run).order(e.SchedulingPaused(e.Pausable.BINDS))
        await asyncio.sleep(paused_seconds)
        await Mishaps(run).order(e.SchedulingResumed())
        await run.until(lambda: run.times_of(e.BindVoided), seconds=30)

    run.play(script)
    assert run.times_of(e.BindVoided)[0] - run.times_of(e.SchedulingResumed)[0] == pytest.approx(20, abs=1.5)


@each_plugin
def test_a_pod_that_is_deleted_before_the_log_shows_its_bind_is_given_time_for_its_late_call(plugin):
    run = OneNode(plugin, **{kubelet.PLUGIN_STALLED: "true"})
    call = run.api._call

    async def answer_late(method, path, *arguments, **options):
        answer = await call(method, path, *arguments, **options)
        await asyncio.sleep(0.5 if path.endswith("/p0/binding") else 0)
        return answer

    async def script():
        run.api._call = answer_late
        await run.pod(0)
        while not run.bound():  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.007)
        await run.api.delete(f"{PATH}/p0", {"gracePeriodSeconds": 0})
        await run.pod(1)
        await asyncio.sleep(2)
        await run.annotate(NODE, {kubelet.PLUGIN_STALLED: None})
        assert await run.settled() == {"Running": 1}

    run.play(script)
