"""Why a pod or group waits, where it went, or who evicted it. The numbers are computed from the current state."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct

from berth_model.api.config import LEAST_WASTE
from berth_model.api.events import EvictionOrdered
from berth_model.api.objects import Allocation, AllocationState, Pod
from berth_model.api.pauses import describe_pause
from berth_model.api.quantity import PODS, counts_devices
from berth_model.api.reasons import Count, Reason, Refusal
from berth_model.faults.wording import describe_job
from berth_model.queues.promises import promised
from berth_model.queues.selection import pod_order
from berth_model.queues.wording import describe_eviction
from berth_model.state import Plan, State
from berth_model.state.queues.groups import Group
from berth_model.text import nearest_spelling, plural, some_of
from berth_model.traces import trace_id, trace_key
from berth_model.wording import describe, describe_counts, describe_seat
from berth_query.explain.expected_start import ExpectedStart
from berth_query.explain.layouts import describe_layout, describe_post
from berth_query.explain.moves import MoveRow, describe_moves_of, describe_plan
from berth_query.job_names import find_groups
from berth_query.views.nodes import AllocationRow, allocation_row
from berth_query.views.queues import GroupRow, group_row


class RunnerUp(Struct):
    node: str
    why: str


class NodeChoice(Struct):
    """How the nodes compared when a pod's seat was committed."""

    node_policy: str
    card_policy: str  # `least-waste` if that node policy chose the card too.
    fitting_nodes: int
    runners_up: list[RunnerUp]
    misses: list[Count]
    by_layout: bool = False  # The nodes were chosen for its group together, so there are no runners-up.


@dataclass
class PodHistory:
    """What happened to the last pod that had the name in question."""

    uid: str
    trace: str = ""  # The key of its trace. Empty for another scheduler's pod.
    seat: Allocation | None = None
    choice: NodeChoice | None = None  # None unless Berth chose the seat.
    eviction: EvictionOrdered | None = None
    choice_trimmed: bool = False  # Berth chose the seat, before the retained log begins.


class SchedulerView(Protocol):
    """What only the queue manager and placement can compute. The simulator implements it."""

    state: State
    history: PodHistory | None

    def place_in_line(self, pod: Pod) -> tuple[int, int] | None: ...

    def dry_run(self, pod: Pod, now_ms: int) -> Plan | Refusal | None: ...

    def moves_for(self, pod: Pod, now_ms: int) -> list[MoveRow]: ...


class Explanation(ExpectedStart):
    name: str
    # A group's phase, or waiting, committed, bound, finished, deleting, evicted, restarting, gone, ignored, unknown.
    state: str
    message: str
    refusal: Refusal | None = None
    allocation: AllocationRow | None = None
    group: GroupRow | None = None
    place_in_line: int | None = None
    eviction: EvictionOrdered | None = None
    choice: NodeChoice | None = None
    warnings: tuple[str, ...] = ()
    trace_id: str = ""
    moves: tuple[MoveRow, ...] = ()  # Those of `berth defrag` that would start it.

    @property
    def title(self) -> str:
        """A job goes by the name that its user gave it."""
        return self.group.job if self.group and self.group.name == self.name else self.name


def explain(scheduler: SchedulerView, key: str, now_ms: int) -> Explanation:
    explanation = _explain(scheduler, key, now_ms)
    if scheduler.history and scheduler.history.trace and not explanation.trace_id:
        explanation.trace_id = trace_id(scheduler.history.trace)
    if scheduler.history:
        story = describe_moves_of(scheduler.state, scheduler.history.uid)
        explanation.message = " ".join((explanation.message, *story))
    return explanation


def explain_job(scheduler: SchedulerView, typed: str, namespace: str, now_ms: int) -> Explanation | None:
    """By the name that its user gave it. Of several groups it explains one that waits, and names the others."""
    if not (groups := find_groups(scheduler.state, typed, namespace)):
        return None
    explanation = explain(scheduler, groups[0].key, now_ms)
    if others := [it.title for it in groups[1:]]:
        explanation.message += f" That name also covers {some_of(others, 5)}."
    return explanation


def _explain(scheduler: SchedulerView, key: str, now_ms: int) -> Explanation:
    state, history = scheduler.state, scheduler.history
    pods = {pod.key: pod for pod in state.pods.values()}
    # Of a workload's several groups, such as a Job that was made again, the newest.
    groups = {title: it for it in state.queues.groups.values() for title in (it.key, it.title)}
    if history and history.eviction:
        message = " ".join((describe_eviction(history.eviction), *_describe_last_seat(history)))
        return Explanation(key, "evicted", message, eviction=history.eviction, choice=history.choice)
    if pod := pods.get(key):
        explanation, group = _explain_pod(scheduler, pod, now_ms), state.queues.group_of.get(pod.uid)
        explanation.warnings, explanation.choice = pod.warnings, history.choice if history else None
        explanation.trace_id = "" if pod.other_scheduler else trace_id(trace_key(state, pod))
    elif group := groups.get(key):
        explanation = _explain_group(scheduler, group, now_ms)
        explanation.trace_id = "" if group.settings.has_no_minimum else trace_id(group.key)
    elif restarting := [it for it, repair in state.faults.open.items() if key in (it, repair.title)]:
        story = describe_job(state, restarting[-1], now_ms)
        return Explanation(key, "restarting", " ".join(("Its controller has yet to make new pods.", *story)))
    elif history:
        return Explanation(
            key, "gone", " ".join(("It was deleted.", *_describe_last_seat(history))), choice=history.choice
        )
    else:
        known, name = [*pods, *groups], key.rpartition("/")[2]
        elsewhere = (each for each in known if each.endswith(f"/{name}"))
        jobs = (it.title for it in find_groups(state, name))
        guess = next(elsewhere, None) or next(jobs, None) or nearest_spelling(key, known, cutoff=0.85)
        return Explanation(
            key, "unknown", "Berth knows no such pod or group." + (f" Did you mean {guess}?" if guess else "")
        )
    if group:
        explanation.message = " ".join((explanation.message, *describe_job(state, group.key, now_ms)))
        explanation.warnings += (group.settings.warning,) if group.settings.warning else ()
    if (pause := state.pauses.current) and explanation.state in (
        "waiting",
        "pending",
        AllocationState.COMMITTED,
    ):
        explanation.message += f" In the whole cluster, {describe_pause(pause)}."
    explanation.group = group_row(state, group) if group else None
    return explanation


def _explain_group(scheduler: SchedulerView, group: Group, now_ms: int) -> Explanation:
    row = group_row(scheduler.state, group)
    bound = (
        f"{row.bound} of its {plural(row.pods, 'pod')} {'is' if 1 in (row.bound, row.pods) else 'are'} bound"
    )
    summary = f"{bound if row.pods else 'It has no pods'}, and it needs {row.min_member}."
    if nodes := sorted({each.node for each in promised(scheduler.state, group)}):
        names = [*filter(counts_devices, row.promised)] or [it for it in row.promised if it != PODS]
        amounts = ", ".join(f"{row.promised[name]} {name}" for name in names)
        summary += f" Berth holds {amounts} on {some_of(nodes)} for its minResources."
    summary = " ".join((summary, *describe_layout(scheduler.state, group)))
    waiting = [pod for pod in group.members.values() if scheduler.state.is_unplaced(pod)]
    if not waiting:
        refusal = None if group.is_admitted else group.not_admitted
        return Explanation(row.name, row.phase.lower(), f"{summary} {row.reason}".strip(), refusal)
    explanation = _explain_wait(scheduler, min(waiting, key=pod_order), now_ms)
    explanation.name, explanation.message = row.name, f"{summary} {explanation.message}"
    return explanation


def _explain_pod(scheduler: SchedulerView, pod: Pod, now_ms: int) -> Explanation:
    state = scheduler.state
    if state.is_unplaced(pod):
        return _explain_wait(scheduler, pod, now_ms)
    if allocation := state.ledger.allocations.get(pod.uid):
        message = _describe_placement(allocation, scheduler.history)
        layout = describe_layout(state, state.queues.group_of.get(pod.uid))
        message = " ".join((message, *describe_post(allocation), *layout))
        return Explanation(pod.key, allocation.state, message, allocation=allocation_row(allocation))
    if pod.status.finished:
        where = f" on node {pod.status.node}" if pod.status.node else ""
        ending = f"It ended as {pod.status.phase}{where}, and holds nothing."
        return Explanation(pod.key, "finished", " ".join((ending, *_describe_last_seat(scheduler.history))))
    if pod.status.node:
        return Explanation(pod.key, "bound", f"It is on node {pod.status.node}, and is about to be charged.")
    if pod.status.deleting:
        return Explanation(pod.key, "deleting", "It is being deleted.")
    ours = ", ".join(state.config.scheduler_names)
    return Explanation(
        pod.key, "ignored", f"It names the scheduler {pod.other_scheduler}; Berth answers to {ours}."
    )


def _explain_wait(scheduler: SchedulerView, pod: Pod, now_ms: int) -> Explanation:
    state, dry_run = scheduler.state, scheduler.dry_run(pod, now_ms)
    if isinstance(dry_run, Refusal):
        explanation = Explanation(pod.key, "waiting", describe(dry_run), dry_run)
        if dry_run.reason in (Reason.NO_ROOM, Reason.RESERVED) and (
            moves := scheduler.moves_for(pod, now_ms)
        ):
            explanation.moves = tuple(moves)
            explanation.message += f" {describe_plan(moves)}"
    else:
        until = "its turn" if state.ledger_synced else "the log to catch up with the cluster"
        until = "another scheduler, since Berth is in shadow mode" if state.config.shadow else until
        cost = f" if {plural(len(dry_run.victims), 'pod')} go" if dry_run and dry_run.victims else ""
        explanation = Explanation(
            pod.key,
            "waiting",
            f"It fits{cost}, and waits for {until}." if dry_run else f"It waits for {until}.",
        )
    if place := scheduler.place_in_line(pod):
        queue = state.queues.group_of[pod.uid].settings.queue
        explanation.place_in_line = place[0]
        explanation.message += f" It is number {place[0]} of {place[1]} in queue {queue}."
    return explanation


def _describe_placement(allocation: Allocation, history: PodHistory | None) -> str:
    if allocation.assumed:
        return (
            f"It runs on node {allocation.node}. Its devices are unknown, so all of them are charged for it."
        )
    verb = "is bound to" if allocation.state is AllocationState.BOUND else "is being bound to"
    return " ".join((f"It {verb} {describe_seat(allocation)}.", *_describe_choice(history)))


def _describe_last_seat(history: PodHistory | None) -> Iterator[str]:
    if history and history.seat:
        yield f"It was on {describe_seat(history.seat)}."
        yield from _describe_choice(history)


def _describe_choice(history: PodHistory | None) -> Iterator[str]:
    choice = history.choice if history else None
    if choice is None and history and history.choice_trimmed:
        yield "Berth chose that before the retained log begins."
        return
    if choice is None:
        yield "Berth did not choose that: it found the pod there."
        return
    fitting = plural(choice.fitting_nodes, "node")
    if choice.by_layout:
        yield f"It fitted on {fitting}, and its group's layout chose among them."
    else:
        yield f"It fitted on {fitting}, ranked by its preferences and node policy {choice.node_policy}."
    yield from (f"Runner-up {each.node}: {each.why}." for each in choice.runners_up)
    if choice.misses:
        yield f"The other nodes: {describe_counts(choice.misses)}."
    if choice.card_policy == LEAST_WASTE:
        yield f"Node policy {LEAST_WASTE} chose the card too."
    elif choice.card_policy:
        yield f"Card policy {choice.card_policy} chose the cards."
