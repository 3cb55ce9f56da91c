"""What is wrong with the hardware under a pod, whether or not its job asks to be restarted."""

from collections.abc import Iterator

from berth_model.api.objects import Allocation, AllocationState, Node
from berth_model.faults.claim_devices import failed_claim_devices
from berth_model.state import State
from berth_model.text import some_of

_FAULT_TAINTS = {
    "node.kubernetes.io/not-ready": "is not ready",
    "node.kubernetes.io/unreachable": "is unreachable",
}


def readiness_faults(node: Node) -> list[str]:
    """Each lacks its subject, the node."""
    return list({_FAULT_TAINTS[it.key]: None for it in node.taints if it.key in _FAULT_TAINTS})


def hardware_faults(state: State, allocation: Allocation) -> Iterator[str]:
    name = allocation.node
    if allocation.state is AllocationState.HELD:
        return
    if (account := state.ledger.nodes.get(name)) is None:
        yield f"node {name} is gone"
        return
    node, pod = account.node, state.pods.get(allocation.pod)
    yield from (f"node {name} {it}" for it in readiness_faults(node))
    if node.fault:
        yield f"node {name} has a fault: {node.fault}"
    if pod and (request := pod.shape.devices) and not allocation.assumed:
        held = dict.fromkeys(grant.device for grant in allocation.grants if not grant.is_slot_only)
        if failed := state.families[request.family].failed_devices(request, list(held), node):
            yield f"device {some_of(failed)} on node {name} is unhealthy"
    yield from (f"device {it}" for it in failed_claim_devices(state, allocation))
