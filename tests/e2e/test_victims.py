"""The choice of victims, a preemptor's move and a reservation's lapse, through the real services."""

from berth_model.api import events as e
from berth_sandbox.fleet import NodeSpec
from berth_sandbox.objects import SIMULATED
from tests.e2e.test_sharing import add_class

SLOW = {"annotations": {"sandbox.berth.dev/stop-seconds": "600"}, "terminationGracePeriodSeconds": 600}


async def test_an_executor_goes_before_its_driver_and_the_preemptor_does_not_wait_for_it(cluster):
    await cluster.node("a", gpus=2)
    await cluster.pod("driver", gpus=1, labels={"spark-role": "driver"})
    driver = (await cluster.read(f"{cluster.pods_path}/driver"))["metadata"]
    executor = cluster.manifest("executor", gpus=1, labels={"spark-role": "executor"}, **SLOW)
    executor["metadata"]["ownerReferences"] = [
        {"apiVersion": "v1", "kind": "Pod", "name": "driver", "uid": driver["uid"], "controller": True}
    ]
    await cluster.create(cluster.pods_path, executor)
    await cluster.running("driver", "executor")
    await cluster.until(lambda state: list(state.dependents.of(state.pods[driver["uid"]])))

    await cluster.pod("urgent", gpus=1, **await add_class(cluster, 100))
    await cluster.waiting("urgent", "1 of them evicted for it")
    await cluster.event("executor", "Preempted")
    why = await cluster.json("why", f"{cluster.namespace}/urgent")
    assert ("evicted for it" in why["message"], why.get("place_in_line")) == (True, None)

    await cluster.nodes(NodeSpec("b", gpus=1))
    await cluster.running("urgent")
    assert [it.why for it in await cluster.recorded(e.HoldEnded)] == ["other room came free sooner"]
    assert [it.victim for it in await cluster.recorded(e.EvictionOrdered)] == [
        f"{cluster.namespace}/executor"
    ]
    stop = dict.fromkeys(SLOW["annotations"], "0")
    await cluster.api.patch(f"{cluster.pods_path}/executor", {"metadata": {"annotations": stop}})


async def test_a_reservation_behind_a_pod_that_runs_on_lapses(cluster):
    await cluster.configure(gangs={"reserveAfterSeconds": 1, "reservationSeconds": 2})
    await cluster.node("n", gpus=2)
    await cluster.pod("forever", gpus=1)
    await cluster.running("forever")
    await cluster.pod("big", gpus=2)
    await cluster.waiting("big", "Its last reservation lapsed")
    await cluster.pod("small", gpus=1)
    await cluster.running("small")
    assert "lapsed" in (await cluster.json("why", f"{cluster.namespace}/big"))["message"]
    for name in ("forever", "small"):
        await cluster.delete(name)
    await cluster.running("big")


async def test_a_preemptor_whose_victim_hung_holds_its_room_for_longer_the_next_time(cluster):
    await cluster.configure(eviction={"holdSeconds": 3})
    # A kubelet would report that the pod has ended, and that frees its room whatever finalizers it has.
    await cluster.node("n", cpu_milli=2000, labels={SIMULATED: "false"})

    async def start(name):
        manifest = cluster.manifest(name, cpu="1", terminationGracePeriodSeconds=0)
        manifest["metadata"]["finalizers"] = ["example.com/slow"]
        uid = (await cluster.create(cluster.pods_path, manifest))["metadata"]["uid"]
        await cluster.until(lambda state: uid in state.pods and state.pods[uid].status.node)
        return uid

    async def let_go(name):
        await cluster.api.patch(f"{cluster.pods_path}/{name}", {"metadata": {"finalizers": None}})

    await start("first")
    urgent = (await cluster.pod("urgent", cpu="2", **await add_class(cluster, 100)))["metadata"]["uid"]
    await cluster.event("first", "Preempted")
    second = await start("second")  # Once the hold has lapsed.
    await cluster.waiting("urgent", "cpu")
    assert len(await cluster.recorded(e.EvictionOrdered)) == 1

    await let_go("first")
    evicted_ms = await cluster.until(lambda state: state.queues.deleting_since_ms.get(second))
    plans = [it for it in await cluster.recorded(e.PlanProposed) if second in it.victims]
    assert plans[0].hold.until_ms - evicted_ms > 3000
    await let_go("second")
    await cluster.until(lambda state: state.pods[urgent].status.node)
    assert len(await cluster.recorded(e.EvictionOrdered)) == 2
