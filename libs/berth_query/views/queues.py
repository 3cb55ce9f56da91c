"""Queues and groups as `berth get` lists them. Amounts are Kubernetes quantities; devices may be fractions."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from berth_model.api.durations import HOUR_MS, format_duration
from berth_model.api.objects import AllocationState, Pod
from berth_model.api.quantity import CPU, MEMORY, Resources, add_to, counts_devices
from berth_model.api.queues import ROOT
from berth_model.framework.transaction import total_usage
from berth_model.queues.budgets import renewal_ms
from berth_model.queues.phases import progress_of
from berth_model.queues.promises import promised
from berth_model.queues.shares import BILLION, Shares, dominant_share
from berth_model.state import State
from berth_model.state.queues.groups import Group
from berth_model.state.queues.past_use import PastUse
from berth_model.state.queues.usage import MILLI, format_usage, usage_of
from berth_model.text import timestamp
from berth_model.wording import describe
from berth_query.explain.expected_start import ExpectedStart
from berth_query.job_names import job_of

Quantities = dict[str, str]


class BudgetRow(Struct):
    resource: str
    hours: float
    period: str
    used_hours: float
    spent_until: str | None  # At the earliest.


class QueueRow(Struct):
    name: str
    parent: str
    depth: int
    state: str
    weight: int
    priority: int
    capability: Quantities
    guarantee: Quantities
    entitled: Quantities
    used: Quantities
    held: Quantities
    borrowed: Quantities
    share: float  # Its dominant share of the cluster, from 0 to 1.
    waiting_pods: int
    problem: str
    past_use: Quantities  # These two are empty without `queues.usageHalfLife`.
    fair_share: Quantities
    budgets: list[BudgetRow]


class GroupRow(ExpectedStart):
    name: str
    job: str  # As `name`, but a vcjob or a Deployment has its own name here.
    queue: str
    priority: int
    phase: str
    min_member: int
    pods: int
    bound: int
    waiting: int
    used: Quantities
    promised: Quantities  # What is held of its minResources, for pods to come.
    reason: str


def queue_rows(state: State, now_ms: int = 0) -> list[QueueRow]:
    """Parents before their children. Queues that have no place in the tree come last."""
    queues, tree, shares = state.queues, state.queues.tree, Shares(state.queues, now_ms)
    waiting = waiting_by_queue(state)
    budgets = _budget_rows(queues.past_use, now_ms or queues.past_use.logged_ms)

    def walk(name: str) -> Iterator[str]:
        yield name
        for child in tree.children[name]:
            yield from walk(child)

    def row(name: str) -> QueueRow:
        queue, below = tree.queues[name], tree.below.get(name, [name])
        used: Resources = {}
        held: Resources = {}
        for each in below:
            add_to(used, queues.usage.of_queue.get(each, {}))
            add_to(held, queues.usage.held_by_queue.get(each, {}))
        add_to(used, held, -1)
        shared = [it for it in queues.capacity.total if it in (CPU, MEMORY) or counts_devices(it)]
        entitled = {
            it: shares.entitlement(name, it) for it in (*shared, *queue.deserved) if name in tree.paths
        }
        return QueueRow(
            name=name,
            parent="" if name == ROOT else tree.paths.get(name, (name, queue.parent))[1],
            depth=len(tree.paths.get(name, (name,))) - 1,
            state=queue.state or "Open",
            weight=queue.weight,
            priority=queue.priority,
            capability=quantities(queue.capability),
            guarantee=quantities(queue.guarantee),
            entitled=quantities(entitled),
            used=quantities(used),
            held=quantities(held),
            borrowed=quantities(
                {it: used[it] - most for it, most in entitled.items() if used.get(it, 0) > most}
            ),
            share=round(dominant_share(used, queues.capacity.total) / BILLION, 4),
            waiting_pods=sum(waiting[each] for each in below),
            problem=tree.faults.get(name) or tree.warnings.get(name, ""),
            past_use=quantities(
                {it: amount for it, amount in shares.past_use(name).items() if it in entitled}
            ),
            fair_share=quantities(
                {it: shares.fair_share(name, it) for it in entitled if queues.past_use.half_life_ms}
            ),
            budgets=budgets.get(name, []),
        )

    return [row(name) for name in (*walk(ROOT), *(it for it in tree.faults if it not in tree.paths))]


def _budget_rows(past: PastUse, now_ms: int) -> dict[str, list[BudgetRow]]:
    rows: dict[str, list[BudgetRow]] = {}
    for queue, budget, meter in past.budgets():
        used = meter.used(past.time(now_ms), budget.period_ms) / MILLI / HOUR_MS
        until = None if meter.spent_until_ms is None else timestamp(renewal_ms(past, budget, meter, now_ms))
        hours, period = budget.allowed_ms / HOUR_MS, format_duration(budget.period_ms)
        rows.setdefault(queue, []).append(
            BudgetRow(budget.resource, round(hours, 3), period, round(used, 3), until)
        )
    return rows


def group_rows(state: State) -> list[GroupRow]:
    return list(group_rows_by_key(state).values())


def group_rows_by_key(state: State) -> dict[str, GroupRow]:
    groups = sorted(state.queues.groups.values(), key=lambda group: group.title)
    return {group.key: group_row(state, group) for group in groups}


def group_row(state: State, group: Group) -> GroupRow:
    progress = progress_of(state, group)
    return GroupRow(
        name=group.title,
        job=job_of(group),
        queue=group.settings.queue,
        priority=group.settings.priority,
        phase=progress.phase,
        min_member=group.settings.minimum.members,
        pods=len(group.members),
        bound=progress.bound,
        waiting=len(waiting_pods(state, group)),
        used=quantities(_in_use(state, group)),
        promised=quantities(total_usage(promised(state, group))),
        reason=describe(progress.refusal) if progress.refusal else "",
    )


def _in_use(state: State, group: Group) -> Resources:
    """The group's account includes the room that is held for it."""
    used: Resources = {}
    for allocation in filter(None, map(state.ledger.allocations.get, group.members)):
        if allocation.state is not AllocationState.HELD:
            add_to(used, usage_of(allocation))
    return used


def waiting_by_queue(state: State) -> Counter[str]:
    """Pods, also those of queues that do not exist."""
    waiting: Counter[str] = Counter()
    for group in state.queues.groups.values():
        if pods := waiting_pods(state, group):
            waiting[group.settings.queue] += len(pods)
    return waiting


def waiting_pods(state: State, group: Group) -> list[Pod]:
    if len(group.placed) == len(group.members):
        return []  # As in nearly all groups of a large cluster.
    return list(filter(state.is_unplaced, group.members.values()))


def quantities(amounts: Resources) -> Quantities:
    return {name: format_usage(name, amount) for name, amount in sorted(amounts.items())}
