"""The life of a vcjob under Volcano's controller."""

import pytest

from tests.e2e.harness import eventually
from tests.stock.site import task, template, uids

PAIR = ("job-w-0", "job-w-1")


async def test_a_job_runs_completes_and_is_deleted(site):
    await site.job("job", task("w", 2))
    await site.job_in("job", "Running", running=2)
    await site.group_in("job", "Running", running=2)
    await site.event("job-w-0", "Scheduled")
    await site.end(*PAIR)
    await site.job_in("job", "Completed")
    await site.api.delete(f"{site.jobs_path}/job")
    await site.job("next", task("w", 4))
    await site.job_in("next", "Running", running=4)


async def test_a_gang_is_admitted_once_there_is_room_for_all_of_it(site):
    await site.running(*await site.pods("other", 2))
    await site.job("job", task("w", 3), minAvailable=3)
    await site.group_in("job", "Pending")
    assert await site.bound() == {"other-0", "other-1"}
    await site.delete("other-0")
    await site.job_in("job", "Running", running=3)


async def test_an_admitted_gang_that_no_nodes_can_take_binds_nothing_and_says_why(site):
    await site.node("second", cpu_milli=4000)
    await site.job("job", task("w", 3, template(cpu="2500m")))
    await site.unschedulable("job", "/3 tasks in gang unschedulable")
    await site.waiting("job-w-0")
    await site.group_in("job", "Inqueue")
    assert await site.bound() == set()
    await site.node("third", cpu_milli=4000)
    await site.job_in("job", "Running", running=3)


async def test_pods_above_the_minimum_start_as_there_is_room(site):
    await site.job("job", task("w", 6, minAvailable=2), minAvailable=2)
    first = await site.running(count=4)
    await site.group_in("job", "Running", running=4)
    await site.end(*first)
    await site.job_in("job", "Running", succeeded=4, running=2)
    await site.end(*await site.running(count=2))
    await site.job_in("job", "Completed")


async def test_a_job_waits_while_one_task_cannot_have_its_own_minimum(site):
    picky = task("b", 1, template(nodeSelector={"pool": "new"}), minAvailable=1)
    await site.job("job", task("a", 3, minAvailable=1), picky, minAvailable=2)
    await site.waiting("job-b-0")
    assert await site.bound() == set()
    await site.node("new", labels={"pool": "new"})
    await site.job_in("job", "Running", running=4)


async def test_scarce_room_goes_to_the_minimum_of_each_task_first(berths_site):
    await berths_site.job("job", task("a", 6, minAvailable=1), task("b", 3, minAvailable=3), minAvailable=4)
    await berths_site.running("job-b-0", "job-b-1", "job-b-2", count=4)


async def test_a_task_starts_after_the_one_that_it_depends_on(site):
    later = task("later", 2, dependsOn={"name": ["first"]})
    await site.job("job", task("first", 2), later, minAvailable=2)
    await site.job_in("job", "Running", running=4)


async def test_a_job_completes_with_its_least_successes(site):
    await site.job("job", task("w", 3), minSuccess=2)
    await site.running(count=3)
    await site.end(*PAIR)
    await site.job_in("job", "Completed")


async def test_a_job_grows_and_shrinks_to_nothing_and_grows_again(site):
    await site.job("job", task("w", 2))
    first = await site.running(count=2)
    await site.scale("job", 4)
    assert uids(first) < uids(await site.running(count=4))
    await site.scale("job", 1)
    await site.pods_left(1)
    await site.group_in("job", "Running", running=1)
    await site.scale("job", 0)
    await site.pods_left(0)
    await site.scale("job", 3)
    await site.job_in("job", "Running", running=3)


async def disturb(site, event):
    await (site.end("job-w-0", code=3) if event == "PodFailed" else site.delete("job-w-0"))


@pytest.mark.parametrize("event", ["PodFailed", "PodEvicted"])
async def test_a_policy_restarts_the_whole_job(site, event):
    await site.job("job", task("w", 4), policies=[{"event": event, "action": "RestartJob"}])
    await site.job_in("job", "Running", running=4)
    former = await site.running(count=4)
    await disturb(site, event)
    await site.replaced(former, 4)
    await site.job_in("job", "Running", running=4, retryCount=1)


@pytest.mark.parametrize(
    ("event", "action", "phase"),
    [("PodFailed", "TerminateJob", "Terminated"), ("PodEvicted", "AbortJob", "Aborted")],
)
async def test_a_policy_stops_the_job_and_its_room_goes_to_the_next(site, event, action, phase):
    await site.job("job", task("w", 4), policies=[{"event": event, "action": action}])
    await site.job_in("job", "Running", running=4)
    await site.job("next", task("w", 4))
    await site.group_in("next", "Pending")
    await disturb(site, event)
    await site.job_in("job", phase)
    await site.job_in("next", "Running", running=4)


async def test_a_task_that_completes_can_complete_the_job(site):
    leader = task("leader", 1, policies=[{"event": "TaskCompleted", "action": "CompleteJob"}])
    await site.job("job", leader, task("w", 2))
    await site.job_in("job", "Running", running=3)
    await site.end("job-leader-0")
    await site.job_in("job", "Completed")
    await site.running(count=0)


async def test_a_job_fails_once_its_retries_are_spent(site):
    failing = template(annotations={"sandbox.berth.dev/run-seconds": "1", "sandbox.berth.dev/exit-code": "3"})
    await site.job(
        "job", task("w", 2, failing), maxRetry=2, policies=[{"exitCode": 3, "action": "RestartJob"}]
    )
    await site.job_in("job", "Failed", retryCount=2)


async def test_a_job_is_suspended_and_resumed(site):
    await site.job("job", task("w", 4))
    await site.job_in("job", "Running", running=4)
    await site.command("AbortJob", f"{site.jobs_path}/job")
    await site.job_in("job", "Aborted")
    await site.pods_left(0)
    await site.command("ResumeJob", f"{site.jobs_path}/job")
    await site.job_in("job", "Running", running=4)


async def test_a_pod_that_is_replaced_at_once_does_not_set_off_the_policy_for_unknown(berths_site):
    site = berths_site
    await site.job("job", task("w", 2), policies=[{"event": "Unknown", "action": "AbortJob"}])
    for _ in range(3):
        await site.group_in("job", "Running", running=2)
        former = uids(await site.running(count=2))
        await site.delete("job-w-0")

        async def is_replaced(former=former):
            return uids(await site.running(count=2)) != former

        await eventually(is_replaced)
    await site.job_in("job", "Running", running=2)


async def test_a_pod_that_cannot_be_replaced_does(site):
    await site.job("job", task("w", 2), policies=[{"event": "Unknown", "action": "AbortJob"}])
    await site.job_in("job", "Running", running=2)
    await site.api.patch("/api/v1/nodes/n", {"spec": {"taints": [{"key": "closed", "effect": "NoSchedule"}]}})
    await site.until(lambda state: state.ledger.nodes["n"].node.taints)
    await site.delete("job-w-0")
    await site.job_in("job", "Aborted")


async def test_jobs_share_cards_and_the_next_waits_for_memory(berths_site):
    site = berths_site
    await site.node("gpu", gpus=2, gpu_memory_mib=16_000)
    half = template(gpus=1, gpumem=8000)
    for name in ("a", "b"):
        await site.job(name, task("w", 2, half))
        await site.job_in(name, "Running", running=2)
    await site.job("c", task("w", 2, half))
    await site.unschedulable("c")
    await site.assert_clean_audit()
    await site.end("a-w-0", "a-w-1")
    await site.job_in("c", "Running", running=2)
    await site.assert_clean_audit()
