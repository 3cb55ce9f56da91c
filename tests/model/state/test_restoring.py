"""Other tests' workloads, with markers between their batches. They must still pass, and restores must be exact."""

from random import Random

import pytest
from msgspec.structs import replace

from berth_log.store.snapshots import unpack
from berth_model.api import events as e
from berth_model.api.batch import BINDER, INVENTORY, WATCHER
from berth_model.api.dra import DeviceTaintRule
from berth_model.api.facts import Namespace
from berth_model.api.queues import ClassScope, PriorityClass, Quota, Workload
from berth_model.api.selectors import Taint
from berth_plugins import default_registry
from berth_sandbox.dra.manifests import request
from berth_simulator.replay import Replay
from berth_simulator.simulation import Simulation
from tests.binder.bind import test_pre_bind as voiding
from tests.devices import test_vendors as vendors
from tests.dra_world import DraWorld
from tests.fairness import test_hanging_pods as hanging
from tests.model.faults import test_detection as detection
from tests.model.faults import test_properties as faults
from tests.model.faults import test_restarts as restarts
from tests.model.faults.plant import Plant
from tests.model.queues import test_budgets
from tests.model.queues import test_capacity as capacity
from tests.model.queues import test_charges as charges
from tests.model.queues import test_properties as queues
from tests.model.queues import test_stale_sources as stale
from tests.model.state.snapshots import Comparison, at_markers, mark, restored
from tests.moves import test_defrag as defrag
from tests.moves import test_maintenance as maintenance
from tests.moves.site import Site as MovingSite
from tests.plugins.actions import test_moves as moves
from tests.plugins.actions import test_preempt as eviction
from tests.plugins.actions import test_reserve as reservations
from tests.plugins.actions import test_stalled_reservations as stalls
from tests.plugins.actions import test_victims as victims
from tests.plugins.ascend import test_jobs as npu_jobs
from tests.plugins.ascend import test_properties as topology
from tests.plugins.ascend.site import Site
from tests.plugins.dra import test_claims as claims
from tests.plugins.eviction_rules import test_yielding as yielding
from tests.plugins.filters import manifests as m
from tests.plugins.filters import test_churn as churn
from tests.plugins.filters import test_nominations as nominations
from tests.plugins.filters import test_numa as numa
from tests.plugins.filters import test_volumes as volumes
from tests.plugins.gang import test_gangs as gangs
from tests.plugins.gang import test_succeeded as succeeded
from tests.plugins.scorers import test_least_waste as least_waste
from tests.plugins.scorers import test_preferences as preferences
from tests.queue_manager import test_floods as floods
from tests.queue_manager import test_promises as promises
from tests.queue_manager import test_queue_room as queue_room
from tests.simulator import test_pause as pausing
from tests.team import Team


def paused_preemption():
    world = Team()
    world.node("n", gpus=2)
    pausing.test_a_preemption_that_was_planned_before_the_pause_is_carried_out_after_it(
        world, [pausing.BINDS]
    )


def mishaps():
    world = Team()
    world.nodes(3, gpus=2)
    world.gang("gang", 3, gpus=2)
    pausing.decide_without_the_binder(world)
    lost = world.to_bind.popleft()
    world.bind()
    world.append(
        BINDER, [e.BindVoided(lost.pod, 0, "denied", refused=True), e.NodeStalled("n-1", "it rests", 1)]
    )
    world.append(INVENTORY, [e.AllocationReleased(lost.pod, e.Release.VOID)], 0, 99)
    world.observe(*(e.NodeObserved(replace(it.node, devices=())) for it in world.state.ledger.nodes.values()))
    world.observe(*map(e.NodeRemoved, ("n-0", "n-1")), e.PodRemoved("gang-1"), e.PodRemoved("gang-2"))
    world.append(INVENTORY, [e.PlanRejected("default/gang", "it lost a race")], 0, 99)
    world.append(INVENTORY, [e.OfferSetAside("default/gang", "it raised")], 0, 99)
    world.observe(e.SyncRequested("a watcher started"))


def late_twin():
    world = floods.full_node(1)
    world.pod("old", gpus=1)
    world.advance(floods.FRESH_REASON_MS)
    world.pod("twin", gpus=1)
    world.delete("running")
    world.settle()


def odd_facts():
    world = Team()
    attachment = m.named("VolumeAttachment", "old")
    attachment["spec"] = {"nodeName": "n", "source": {"persistentVolumeName": "old"}}
    world.put(attachment, m.cpu_report("n", "none"), *preferences.SCALING["the heavier Balancer"][1])
    world.budget("b", 1, app="a")
    world.observe(
        *map(e.FactObserved, (PriorityClass("high", 9), Workload("job"), Quota("default/q", {"cpu": 1})))
    )
    world.group("early", 1, queue="missing")
    world.pod("separated", labels={"fault-type": "Separate"})
    world.observe(e.FactObserved(Namespace("default", {}, "team")))
    world.observe(e.FactObserved(Quota("default/classes", classes=ClassScope())))
    for name, priority in (("low", 1), ("high", 9)):
        world.members("mixed", 2, prefix=name, priority=priority)
    world.settle()


def odd_devices():
    world = DraWorld()
    for driver in ("nvidia", "nvidia-mig", "hami"):
        world.node(driver, gpus=1, driver=driver)
    world.device_class("fabric")
    device = {"name": "link", "allowMultipleAllocations": True, "capacity": {"rate": {"value": "1"}}}
    anywhere = {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}]
    }
    world.pool("fabric", "links", {"nodeSelector": anywhere, "devices": [device]})
    world.pool("fabric", "half", {"nodeName": "hami", "devices": [{"name": "other"}]}, count=2)
    world.observe(e.FactObserved(DeviceTaintRule("rule", Taint("broken", "NoSchedule"), pool="nvidia-mig")))
    world.template("link", request("fabric"))
    for priority in (0, 9):
        world.pod(f"p-{priority}", templates=["link"], priority=priority)
        world.settle()


def past_use():
    world = Team(queues={"usageHalfLife": "1h"})
    world.node("n", gpus=2)
    test_budgets.budget(world, "nvidia.com/gpu=5h/1d", "a")
    world.queue("b")
    first = world.lone("first", 2, "a", gpus=1)
    world.advance(7_200_000)
    world.append(INVENTORY, [e.ClockStepped(1000)])
    world.delete(*first)
    world.lone("light", 2, "b", gpus=1)
    world.lone("heavy", 2, "a", gpus=1)
    for _ in range(4):
        world.advance(3_600_000)
        world.play_out()


def tainted_nodes():
    world = Team()
    for key in ("kept", "shared"):
        world.node(key, gpus=1, taints=[{"key": key, "effect": "NoSchedule"}])
    world.pod("p", gpus=1, tolerations=[{"key": "shared", "operator": "Exists"}])
    world.settle()


def moved_pods():
    site = MovingSite()
    defrag.test_one_deployment_leaves_two_nodes_in_one_plan(site)
    site.due_node("due", maintenance.AT_ONE)
    site.drain("n-2", apply=True)
    site.due_node("closed", "soon")
    site.advance(1000)
    site.finish_moves()
    site.run("movable", "n-1", gpus=1, annotations=maintenance.MOVABLE)
    site.pod("large", gpus=4)
    site.finish_moves()


def make_plant(nodes=0, gpus=1, **settings):
    plant = Plant(**settings)
    plant.nodes(nodes, gpus=gpus)
    return plant


def zoned_world():
    world = Team()
    for name in ("a1", "a2", "b1", "b2"):
        world.node(name, labels={m.ZONE: name[0]})
    return world


REPLAYS_PER_LOG = 3

# With the share of batches after which a marker comes.
WORKLOADS = [
    (1, tainted_nodes),
    (1, past_use),
    (0.3, vendors.mixed_fleet),
    *(
        (
            0.02,
            lambda it=it: queues.test_no_partial_gang_no_queue_above_its_capability_and_no_eviction_loop(it),
        )
        for it in (1, 2)
    ),
    *((0.02, lambda it=it: churn.test_no_pod_that_fits_is_left_waiting(it)) for it in range(4)),
    (0.1, lambda: topology.test_whoever_evicts_for_a_layout_starts_and_needs_each_victim(Site(), 1)),
    (0.1, lambda: topology.test_gangs_and_subgroups_lie_in_the_lowest_tier_that_fits(Site(), 1)),
    (0.3, lambda: npu_jobs.test_a_replacement_takes_the_vacated_position(Site())),
    (0.3, lambda: npu_jobs.test_a_node_offers_no_chips_while_its_report_is_missing_garbled_or_old(Site())),
    (0.1, least_waste.test_a_share_leaves_a_gap_to_the_pods_that_fill_it),
    (1, moved_pods),
    (1, numa.test_room_comes_back_with_the_report_and_a_trial_foresees_it),
    (1, voiding.test_after_a_refused_bind_a_pod_tries_each_other_node_before_that_one_again),
    (1, lambda: eviction.test_a_refused_eviction_ends_the_hold_and_another_victim_is_found(Team())),
    (1, lambda: eviction.test_a_hold_ends_when_its_node_does(Team())),
    (1, lambda: gangs.test_roles_have_their_own_minimum(Team())),
    (1, lambda: reservations.test_a_backfilled_pod_is_evicted_only_once_it_alone_is_in_the_way(Team())),
    (0.1, floods.test_a_pod_that_fits_behind_its_own_namespace_s_flood_starts_in_its_turn),
    (1, lambda: nominations.test_a_nomination_outlasts_a_slow_victim_and_lapses_once(nominations.one_node())),
    (1, paused_preemption),
    (
        1,
        lambda: hanging.test_a_preemptor_whose_victims_outlasted_its_hold_waits_long_enough_the_next_time(
            Team()
        ),
    ),
    (0.3, lambda: capacity.test_a_lost_node_is_no_way_around_a_capability(Team(), "deleted")),
    (0.3, lambda: charges.test_it_can_be_reclaimed(Team(), "both are deleted", "dept")),
    (0.3, lambda: charges.test_it_can_be_preempted_in_the_queue_that_its_group_has_left(Team())),
    (0.3, lambda: charges.test_pods_of_one_controller_are_each_charged_to_their_own_queue(Team(), "small")),
    (1, lambda: stale.test_nobody_is_preempted_while_a_protection_may_be_unknown(Team(), "nodes")),
    (1, late_twin),
    (0.3, lambda: victims.test_executors_go_before_their_driver(Team(), victims.JOBS["Ray"], False)),
    (0.5, lambda: moves.test_a_gang_completes_its_hold_elsewhere(Team(), ("kept-0", "slow-0"))),
    (0.5, lambda: stalls.test_a_job_at_its_queues_limit_does_not_reserve_an_idle_node_instead(Team())),
    (0.5, lambda: yielding.test_they_yield_to_a_lone_pod(Team())),
    (0.5, lambda: promises.test_a_reservation_does_not_keep_out_the_executor_whose_job_it_waits_for(Team())),
    (0.5, lambda: promises.test_the_first_pod_moves_the_promise_to_where_the_group_can_run(Team())),
    (0.5, lambda: promises.test_a_group_of_another_schedulers_pods_is_promised_nothing(Team())),
    (0.5, lambda: promises.test_promises_keep_the_order_of_a_fifo_queue(Team())),
    (1, lambda: promises.test_a_started_group_loses_its_room_cordon_by_cordon(Team())),
    (
        0.5,
        lambda: charges.test_a_gang_whose_waiting_pods_name_two_queues_starts_once_they_agree(
            Team(), "PodGroup"
        ),
    ),
    (1, mishaps),
    (0.5, claims.test_pods_that_share_a_claim_get_one_device_and_pay_once),
    (0.5, claims.test_an_extended_resource_comes_from_the_plugin_or_else_from_its_class),
    (
        1,
        lambda: claims.test_a_commit_keeps_its_devices_until_they_are_withdrawn(claims.ENDINGS["void"]),
    ),
    (1, odd_facts),
    (0.3, odd_devices),
    (1, lambda: queue_room.test_pods_that_differ_take_the_room_in_queue_order(Team())),
    (1, lambda: queue_room.test_a_gang_that_reserves_behind_its_queues_limit_asks_for_no_nodes(Team())),
    (1, lambda: succeeded.test_a_deleted_pod_counts_for_its_own_role_alone(Team())),
    (1, lambda: succeeded.test_a_job_without_pods_is_forgotten_in_time(Team())),
    (0.03, lambda: faults.test_restarts_are_wanted_proven_and_rationed(1)),
    (0.5, lambda: detection.test_a_node_has_time_to_become_ready_again(make_plant)),
    (
        0.5,
        lambda: restarts.test_a_budget_outlives_all_the_pods_of_a_stateful_set_and_goes_with_the_job(
            make_plant
        ),
    ),
    (0.5, lambda: restarts.test_a_job_restarts_for_a_pod_that_somebody_else_has_removed(make_plant)),
    (0.5, lambda: restarts.test_where_configured_a_gang_that_stays_broken_is_released(make_plant)),
    (
        0.5,
        lambda: restarts.test_a_gang_that_cannot_be_mended_after_a_kubelet_rejection_is_requeued(make_plant),
    ),
    (0.5, lambda: volumes.test_each_claim_gets_the_smallest_volume_that_nobody_has_picked(zoned_world())),
    (0.3, lambda: gangs.test_subgroups_start_whole(Team())),
]


def logs_of(workload, share, random):
    worlds, append = {}, Simulation.append

    def append_and_mark(world, writer, events, *arguments):
        append(world, writer, events, *arguments)
        worlds[id(world)] = world
        if random.random() < share:
            append(world, WATCHER, [e.SnapshotMarked()])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Simulation, "append", append_and_mark)
        workload()
    for world in worlds.values():
        mark(world)
    return [world.log for world in worlds.values()]


def verdict_from(log, index, bodies):
    replay = Replay(default_registry())
    replay.restore(unpack(log[index].header, bodies))
    for batch in log[index + 1 :]:
        replay.add(batch)
    return replay.verdict


def test_a_restored_service_equals_one_that_folded_all_and_decides_the_same():
    comparison, decisions = Comparison(), 0
    for number, (share, workload) in enumerate(WORKLOADS):
        random = Random(0)
        for log in logs_of(workload, share, random):
            snapshots = []
            for index, bodies, services in at_markers(log):
                snapshots.append((index, bodies))
                for pair in zip(services, restored(log[index].header, bodies), strict=True):
                    differences = comparison.differences(*pair)
                    assert not differences, (
                        f"workload {number}: carry it in the snapshot, or list it in CACHES"
                    )
            for index, bodies in random.sample(snapshots, min(len(snapshots), REPLAYS_PER_LOG)):
                verdict = verdict_from(log, index, bodies)
                assert verdict.differences == [], f"workload {number}, from batch {index}"
                decisions += verdict.decisions
    assert decisions > 1000
    assert comparison.seen - comparison.filled == set(), "add a workload that fills new state"


def test_state_that_no_snapshot_carries_is_noticed():
    world = Team()
    world.pod("p", gpus=1)
    mark(world)
    [(index, bodies, services)] = at_markers(world.log)
    services[0].state.queues.groups["default/podgroup-p"].with_topology = 7
    services[0].state.budgets_spent, again = {"p": 1}, restored(world.log[index].header, bodies)
    again[0].state.budgets_spent = {}
    assert len(Comparison().differences(services[0], again[0])) == 2


def test_a_marker_requeues_no_unschedulable_class():
    world = Team()
    world.node("n", gpus=1)
    world.pods("p", 5, gpus=1)
    world.settle()
    before = len(world.log)
    mark(world)
    world.advance(60_000)
    assert len(world.log) == before + 1
