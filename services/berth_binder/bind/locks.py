"""Takes and frees a node's lock. A lock never expires while its pod awaits the kubelet's admission."""

import re
from typing import NamedTuple

from berth_binder.api.cluster import Cluster, PodRef
from berth_model.api.objects import Allocation, AllocationState
from berth_model.devices.family import LockHolder, NodeLock
from berth_model.errors import BadInput
from berth_model.state import State
from berth_model.text import printable

# How long another scheduler may take between locking a node and binding its pod.
FOREIGN_BIND_MS = 30_000

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?")


class Held(NamedTuple):
    value: str


class Busy(NamedTuple):
    why: str
    # A former binder locked for this committed pod. It may still wake and bind it, so that pod goes first.
    first: str | None = None


async def take(
    cluster: Cluster, state: State, lock: NodeLock, allocation: Allocation, now_ms: int
) -> Held | Busy:
    node, key = allocation.node, lock.annotation
    wanted = lock.encode(LockHolder(now_ms, allocation.namespace, allocation.name))
    if await cluster.swap_node_annotation(node, key, None, wanted):
        return Held(wanted)
    live = await cluster.read_node(node)
    if live is None:
        return Busy("the node is gone")
    found = live.metadata.annotations.get(key)
    if found is not None and (
        busy := await _why_busy(cluster, state, lock, node, found, now_ms, allocation.key)
    ):
        return busy
    if await cluster.swap_node_annotation(node, key, found, wanted):
        return Held(wanted)
    return Busy("its lock keeps changing, or cannot be written")


async def free(cluster: Cluster, lock: NodeLock, node: str, held: Held) -> None:
    await cluster.swap_node_annotation(node, lock.annotation, held.value, None)


async def free_if_stray(
    cluster: Cluster, state: State, lock: NodeLock, node: str, now_ms: int
) -> Busy | None:
    live = await cluster.read_node(node)
    found = live.metadata.annotations.get(lock.annotation) if live else None
    if found is None:
        return None
    if busy := await _why_busy(cluster, state, lock, node, found, now_ms):
        return busy
    await free(cluster, lock, node, Held(found))
    return None


async def _why_busy(
    cluster: Cluster, state: State, lock: NodeLock, node: str, value: str, now_ms: int, wanted_for: str = ""
) -> Busy | None:
    """None if the lock protects nothing and may be replaced."""
    try:
        holder = lock.decode(value)
    except BadInput:
        return None  # It fails every allocation on the node for as long as it stays.
    name = f"{holder.namespace}/{holder.name}"
    if name == wanted_for:
        return None  # It is written anew, since a request to free the old value may be under way.
    is_named = _NAME.fullmatch(holder.namespace) and _NAME.fullmatch(holder.name)
    # As NAMESPACE/NAME, the form that is hidden from other tenants.
    why = "another scheduler holds its lock" + (f" for pod {printable(name, 317)}" if is_named else "")
    recent = Busy(why) if abs(now_ms - holder.since_ms) < FOREIGN_BIND_MS else None
    if not is_named:
        return recent
    pod = await cluster.read_pod(PodRef(holder.namespace, holder.name, ""))
    if pod is None or pod.status.phase != "Pending":
        return None
    if pod.spec.node_name:
        return Busy(f"pod {name} has not been given its devices") if pod.awaits_admission_on(node) else None
    charged = state.ledger.allocations.get(pod.metadata.uid)
    # A pod that only holds room here will not be bound soon. The lock is that of an earlier pod of its name.
    committed = charged if charged and charged.state is not AllocationState.HELD else None
    if committed and committed.node == node and pod.voided <= committed.attempt:
        return Busy(f"pod {name} is being bound", first=committed.pod)
    known = state.pods.get(pod.metadata.uid)
    return None if known and not known.other_scheduler else recent
