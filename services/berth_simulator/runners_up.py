"""Ranks the nodes again for a pod that is being committed, to say which came next and why they lost."""

from collections import Counter
from itertools import islice

from berth_model.fit import fit
from berth_model.objects import Allocation, Pod
from berth_model.quantity import CPU, format_amount, is_accelerator
from berth_model.reasons import Count, Miss
from berth_model.sharing.usage import MILLI, format_usage, usage_of
from berth_model.state import State
from berth_placement.columns import Columns
from berth_placement.preferences import narrow, preference_keys
from berth_placement.seating import seats_for
from berth_query.why import Choice, RunnerUp

MAX_RUNNERS_UP = 3


def review_choice(state: State, pod: Pod, chosen: Allocation) -> Choice:
    """Call it just before the state folds the commit."""
    columns = Columns(state.ledger)
    best = [seat.node for seat in islice(seats_for(state, columns, pod), MAX_RUNNERS_UP + 1)]
    ahead = best[: best.index(chosen.node)] if chosen.node in best else best
    runners_up = [
        RunnerUp(node, _PASSED_OVER if node in ahead else _why_behind(state, columns, pod, chosen.node, node))
        for node in best
        if node != chosen.node
    ]
    answers = (
        fit(state, pod, account) for name, account in state.ledger.nodes.items() if name != chosen.node
    )
    misses = Counter((answer.cause, answer.resource) for answer in answers if isinstance(answer, Miss))
    request = pod.shape.devices
    return Choice(
        node_policy=pod.shape.node_policy or state.config.node_scheduler_policy,
        card_policy=(request.policy or state.config.gpu_scheduler_policy)
        if request and chosen.grants
        else "",
        fitting_nodes=max(1, len(state.ledger.nodes) - misses.total()),
        runners_up=runners_up[:MAX_RUNNERS_UP],
        misses=[Count(cause, nodes, resource) for (cause, resource), nodes in sorted(misses.items())],
    )


_PASSED_OVER = (
    "it ranked higher for this pod alone, but the seat was chosen with its gang, "
    "within a queue's limit, or before that room came free"
)


def _why_behind(state: State, columns: Columns, pod: Pod, winner: str, loser: str) -> str:
    """The first step of the ranking that tells the two apart."""
    won, lost, shape = columns.rows[winner], columns.rows[loser], pod.shape
    accelerator = next(filter(is_accelerator, shape.resources), None)
    if accelerator is None and columns.has_accelerators[won] != columns.has_accelerators[lost]:
        return "it has accelerators, which are kept for pods that want them"
    candidates = narrow(state, columns.labels, pod, columns.candidates(shape))
    if any(key[won] != key[lost] for key in preference_keys(state, columns.labels, pod, candidates)):
        return "it suited the pod's preferences less (soft taints, affinity, spread, node groups or NUMA)"
    policy = shape.node_policy or state.config.node_scheduler_policy
    ours, theirs = (_use(state, node, accelerator) for node in (winner, loser))
    if ours == theirs:
        return f"it was as full ({theirs}), so a finer point of node policy {policy}, or the name, decided"
    return f"node policy {policy} preferred {ours} to its {theirs}"


def _use(state: State, node: str, accelerator: str | None) -> str:
    account = state.ledger.nodes[node]
    resource = accelerator or CPU
    used = format_usage(
        resource, sum(usage_of(each).get(resource, 0) for each in account.allocations.values())
    )
    if accelerator and account.node.devices:
        total = format_usage(resource, len(account.node.devices) * MILLI)
    else:
        total = format_amount(resource, account.node.allocatable.get(resource, 0))
    return f"{used} of {total} {resource} in use"
