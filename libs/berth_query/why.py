"""Why a pod or group waits, where it went, or who evicted it. The numbers are computed now, not recalled."""

from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct

from berth_model.events import EvictionOrdered
from berth_model.objects import Allocation, AllocationState, Pod
from berth_model.reasons import Refusal
from berth_model.sharing.groups import Group
from berth_model.sharing.selection import pod_order
from berth_model.sharing.wording import describe_eviction
from berth_model.state import Plan, State
from berth_model.text import nearest_spelling, plural
from berth_model.wording import describe, describe_seat
from berth_query.sharing import GroupRow, group_row
from berth_query.views import AllocationRow, allocation_row


class Oracle(Protocol):
    """What only the deciding services can say."""

    state: State

    @property
    def evictions(self) -> Mapping[str, EvictionOrdered]: ...

    def place_in_line(self, pod: Pod) -> tuple[int, int] | None: ...

    def outlook(self, pod: Pod, now_ms: int) -> Plan | Refusal | None: ...


class Answer(Struct):
    name: str
    state: str  # waiting, committed, bound, finished, deleting, evicted, ignored, unknown, or a group's phase
    message: str
    refusal: Refusal | None = None
    allocation: AllocationRow | None = None
    group: GroupRow | None = None
    place_in_line: int | None = None
    eviction: EvictionOrdered | None = None
    warnings: tuple[str, ...] = ()


def explain(oracle: Oracle, name: str, now_ms: int) -> Answer:
    key, state = name if "/" in name else f"default/{name}", oracle.state
    pods = {pod.key: pod for pod in state.pods.values()}
    # Of a workload's several groups, such as a Job that was made again, the newest.
    groups = {title: it for it in state.sharing.groups.values() for title in (it.key, it.title)}
    pod, order = pods.get(key), oracle.evictions.get(key)
    if order and (pod is None or pod.uid == order.pod):
        return Answer(key, "evicted", describe_eviction(order), eviction=order)
    if pod:
        answer, group = _explain_pod(oracle, pod, now_ms), state.sharing.group_of.get(pod.uid)
        answer.warnings = pod.warnings
    elif group := groups.get(key):
        answer = _explain_group(oracle, group, now_ms)
    else:
        guess = nearest_spelling(key, [*pods, *groups], cutoff=0.85)
        return Answer(
            key, "unknown", "Berth knows no such pod or group." + (f" Did you mean {guess}?" if guess else "")
        )
    answer.group = group_row(state, group) if group else None
    return answer


def _explain_group(oracle: Oracle, group: Group, now_ms: int) -> Answer:
    row = group_row(oracle.state, group)
    summary = f"{row.bound} of its {plural(row.pods, 'pod')} are bound, and it needs {row.min_member}."
    waiting = [pod for pod in group.members.values() if oracle.state.is_unplaced(pod)]
    if not waiting:
        refusal = None if group.is_admitted else group.not_admitted
        return Answer(row.name, row.phase.lower(), f"{summary} {row.reason}".strip(), refusal)
    answer = _explain_wait(oracle, min(waiting, key=pod_order), now_ms)
    answer.name, answer.message = row.name, f"{summary} {answer.message}"
    return answer


def _explain_pod(oracle: Oracle, pod: Pod, now_ms: int) -> Answer:
    state = oracle.state
    if state.is_unplaced(pod):
        return _explain_wait(oracle, pod, now_ms)
    if allocation := state.ledger.allocations.get(pod.uid):
        message = _describe_placement(state, pod, allocation)
        return Answer(pod.key, allocation.state, message, allocation=allocation_row(allocation))
    if pod.status.finished:
        where = f" on node {pod.status.node}" if pod.status.node else ""
        return Answer(pod.key, "finished", f"It ended as {pod.status.phase}{where}, and holds nothing.")
    if pod.status.node:
        return Answer(pod.key, "bound", f"It is on node {pod.status.node}, and is about to be charged.")
    if pod.status.deleting:
        return Answer(pod.key, "deleting", "It is being deleted.")
    ours = ", ".join(state.config.scheduler_names)
    return Answer(
        pod.key, "ignored", f"It names the scheduler {pod.other_scheduler}; Berth answers to {ours}."
    )


def _explain_wait(oracle: Oracle, pod: Pod, now_ms: int) -> Answer:
    state, outlook = oracle.state, oracle.outlook(pod, now_ms)
    if isinstance(outlook, Refusal):
        answer = Answer(pod.key, "waiting", describe(outlook), outlook)
    else:
        until = "its turn" if state.ledger_synced else "the log to catch up with the cluster"
        cost = f" if {plural(len(outlook.victims), 'pod')} go" if outlook and outlook.victims else ""
        answer = Answer(
            pod.key,
            "waiting",
            f"It fits{cost}, and waits for {until}." if outlook else f"It waits for {until}.",
        )
    if place := oracle.place_in_line(pod):
        queue = state.sharing.group_of[pod.uid].terms.queue
        answer.place_in_line = place[0]
        answer.message += f" It is number {place[0]} of {place[1]} in queue {queue}."
    return answer


def _describe_placement(state: State, pod: Pod, allocation: Allocation) -> str:
    if allocation.assumed:
        return (
            f"It runs on node {allocation.node}. Its devices are unknown, so all of them are charged for it."
        )
    verb = "is bound to" if allocation.state is AllocationState.BOUND else "is being bound to"
    seat = f"It {verb} {describe_seat(allocation)}."
    if pod.uid not in state.chosen_under:
        return f"{seat} Berth did not choose that: it found the pod there."
    config, request = state.chosen_under[pod.uid], pod.shape.devices
    policy = pod.shape.node_policy or config.node_scheduler_policy
    seat += f" Of the nodes where it fitted, its preferences and node policy {policy} ranked that one first."
    if request and allocation.grants:
        seat += f" Card policy {request.policy or config.gpu_scheduler_policy} chose the cards."
    return seat
