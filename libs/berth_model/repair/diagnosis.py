"""What is wrong with a bound pod, by Ascend-for-volcano's table. The first row that matches decides."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from berth_model.fabric.facts import NPU, Health
from berth_model.objects import Allocation, AllocationState, Node, Phase, Pod
from berth_model.repair.facts import Fault, FaultKind
from berth_model.repair.policy import Policy
from berth_model.sharing.gang import Tally
from berth_model.state import State
from berth_model.text import some_of

_FAULT_TYPE = "fault-type"  # ClusterD's label.
_RANK_LABELS = (
    "statefulset.kubernetes.io/pod-name",
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    "volcano.sh/task-index",
)
_NO_REPORT = Health()


class Diagnosis(NamedTuple):
    fault: Fault
    due_ms: int  # Before then it may still pass.


def diagnose(state: State, pod: Pod, policy: Policy) -> Diagnosis | None:
    if not (policy.is_watched and pod.status.node) or pod.status.phase is Phase.SUCCEEDED:
        return None
    for kind, why, due_ms in _symptoms(state, pod, policy):
        standing = state.sharing.group_of[pod.uid].standing
        size = len(standing) + (pod.uid not in standing)
        fault = Fault(kind, why, pod.name, pod.status.node, size, rank_of(state, pod), leads(state, pod))
        if _was_leaving(state, pod):
            fault = replace(fault, job_size=len(standing), leads=False, was_leaving=True)
        return Diagnosis(fault, due_ms)
    return None


def rank_of(state: State, pod: Pod) -> int | None:
    charge = state.ledger.allocations.get(pod.uid)
    if post := (charge and charge.post) or pod.status.post:
        return post.rank
    numbers = (pod.labels.get(key, "").rpartition("-")[2] for key in _RANK_LABELS)
    return next((int(it) for it in numbers if it.isascii() and it.isdigit() and len(it) < 10), None)


def leads(state: State, pod: Pod) -> bool:
    """The other ranks meet at rank 0, so they cannot go on without it."""
    return rank_of(state, pod) == 0 and not pod.member.is_worker


def _symptoms(state: State, pod: Pod, policy: Policy) -> Iterator[tuple[FaultKind, str, int]]:
    status, charge = pod.status, state.ledger.allocations.get(pod.uid)
    if charge and (charge.state is AllocationState.HELD or charge.node != status.node):
        charge = None
    account = state.ledger.nodes.get(status.node)
    # Hardware that fails after a pod has ended is nothing to its job.
    if charge:
        yield from ((FaultKind.NODE, *each) for each in _of_node(state, pod, charge))
    if status.deleting:
        return  # It is leaving anyway, and its containers were told to stop.
    if charge and account and (cards := _failed_cards(pod, charge, account.node)):
        yield FaultKind.CARD, f"its device {some_of(cards)} on node {status.node} is unhealthy", 0
    if policy.retries and _has_failed(state, pod, charge):
        failure = "it failed" if status.finished else "a container exited with an error"
        yield FaultKind.POD, f"the kubelet rejected it ({status.rejected})" if status.rejected else failure, 0
    if charge and pod.labels.get(_FAULT_TYPE) == "Separate":
        yield FaultKind.RELATION, "ClusterD has separated it", 0
    if charge and account and policy.leaves_sub_health and _is_sub_healthy(pod, charge, account.node):
        yield FaultKind.SUB_HEALTH, f"its hardware on node {status.node} is sub-healthy", 0


def _has_failed(state: State, pod: Pod, charge: Allocation | None) -> bool:
    """A job that Berth finds running may have got over a failure long ago."""
    status = pod.status
    if status.phase is Phase.FAILED:
        return charge is not None or _is_missed(state, pod)
    if not (status.crashed and charge):
        return False
    return not status.crashed_ms or state.repairs.forgets_at_ms(status.crashed_ms) > charge.since_ms


def _was_leaving(state: State, pod: Pod) -> bool:
    """As when a job is scaled down or rolled, and the emptied node is then switched off."""
    if not pod.status.deleting:
        return False
    away_ms = state.repairs.watch.not_ready_since_ms.get(pod.status.node)
    left_first = away_ms is None or state.sharing.deleting_since_ms.get(pod.uid, away_ms) < away_ms
    return left_first and not _is_missed(state, pod)


def _is_missed(state: State, pod: Pod) -> bool:
    """By the pods alone, since those that Berth has just found have no charges yet."""
    group = state.sharing.group_of[pod.uid]
    bound = (it for it in group.members.values() if it.status.node and not it.status.deleting)
    return bool(
        Tally(group.terms.minimum, (it for it in bound if it.status.phase is not Phase.FAILED)).lack()
    )


def _of_node(state: State, pod: Pod, charge: Allocation) -> Iterator[tuple[str, int]]:
    name, watch = charge.node, state.repairs.watch
    if name in watch.gone_nodes:
        yield f"its node {name} is gone", 0
    if account := state.ledger.nodes.get(name):
        node = account.node
        if node.isolated or (node.health and node.health.failed):
            yield f"its node {name} has a fault: {node.fault}", 0
    if name in watch.not_ready_since_ms:
        patience_ms = 0 if pod.status.finished else state.config.faults.not_ready_seconds * 1000
        yield (
            f"its node {name} is not ready",
            max(watch.not_ready_since_ms[name], charge.since_ms) + patience_ms,
        )


def _failed_cards(pod: Pod, charge: Allocation, node: Node) -> list[str]:
    request = pod.shape.devices
    if request is None or charge.assumed:
        return []
    held = dict.fromkeys(grant.device for grant in charge.grants)
    if request.family == NPU:
        # A chip that is being reset takes no new pod either, and is no fault.
        return [chip for chip in held if chip in (node.health or _NO_REPORT).unhealthy]
    if not any(card.family == request.family for card in node.devices):
        return []  # It is the plugin that is away, which running pods do not need.
    sound = {card.id for card in node.devices if card.healthy or card.unserved}
    return [card for card in held if card not in sound]


def _is_sub_healthy(pod: Pod, charge: Allocation, node: Node) -> bool:
    health = node.health or _NO_REPORT
    on_own_chip = any(grant.device in health.sub_healthy for grant in charge.grants)
    return on_own_chip or health.degraded or pod.labels.get(_FAULT_TYPE) == "SubHealth"
