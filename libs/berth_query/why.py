"""Why a pod waits, or why it went where it did. The numbers are computed now, not read from the log."""

from msgspec import Struct

from berth_model.fit import survey
from berth_model.objects import Allocation, AllocationState, Pod
from berth_model.reasons import Cause, Reason, Refusal
from berth_model.state import State
from berth_model.text import nearest_spelling, plural
from berth_model.wording import describe, describe_seat
from berth_query.views import AllocationRow, allocation_row


class Answer(Struct):
    name: str
    state: str  # waiting, committed, bound, finished, deleting, ignored or unknown
    message: str
    refusal: Refusal | None = None
    allocation: AllocationRow | None = None
    warnings: tuple[str, ...] = ()


def explain(state: State, name: str) -> Answer:
    key = name if "/" in name else f"default/{name}"
    pods = {pod.key: pod for pod in state.pods.values()}
    if key not in pods:
        guess = nearest_spelling(key, pods, cutoff=0.85)
        return Answer(
            key, "unknown", "Berth knows no such pod." + (f" Did you mean {guess}?" if guess else "")
        )
    answer = _explain_pod(state, pods[key])
    answer.warnings = pods[key].warnings
    return answer


def _explain_pod(state: State, pod: Pod) -> Answer:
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
    if pod.other_scheduler:
        ours = ", ".join(state.config.scheduler_names)
        return Answer(
            pod.key, "ignored", f"It names the scheduler {pod.other_scheduler}; Berth answers to {ours}."
        )
    return _explain_wait(state, pod)


def _explain_wait(state: State, pod: Pod) -> Answer:
    recorded = state.waiting.get(pod.uid)
    refusal = pod.obstacle
    if refusal is None and recorded and recorded.refusal.reason is Reason.BIND_FAILED:
        refusal = recorded.refusal
    if refusal is None:
        nodes = survey(state, pod)
        if fitting := sum(count.nodes for count in nodes.counts if count.cause is Cause.CHANGED):
            until = "its turn" if state.ledger_synced else "the log to catch up with the cluster"
            return Answer(pod.key, "waiting", f"It fits on {plural(fitting, 'node')}, and waits for {until}.")
        refusal = Refusal(Reason.NO_ROOM, survey=nodes)
    return Answer(pod.key, "waiting", describe(refusal), refusal)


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
    seat += f" Of the nodes where it fitted, node policy {policy} ranked that one first."
    if request and allocation.grants:
        seat += f" Card policy {request.policy or config.gpu_scheduler_policy} chose the cards."
    return seat
