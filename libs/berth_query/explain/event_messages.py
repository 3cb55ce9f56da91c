"""The events of a history, in words."""

from collections.abc import Iterable, Iterator

import msgspec

from berth_model.api import events as e
from berth_model.api.dra import ResourceClaim, ResourceSlice
from berth_model.api.faults import REPAIR
from berth_model.api.objects import Node, PodStatus
from berth_model.api.quantity import CPU, MEMORY, format_amount
from berth_model.api.queues import PROMISE
from berth_model.queues.wording import describe_eviction
from berth_model.state.queues.usage import only_counted
from berth_model.text import plural, some_of
from berth_model.wording import describe, describe_results, describe_seat
from berth_query.log.stored_events import StoredEvent


def describe_events(entries: Iterable[StoredEvent]) -> Iterator[tuple[StoredEvent, str, str]]:
    """Each entry with the name of its pod, if it has one, and a sentence."""
    names: dict[str, str] = {}
    for entry in entries:
        kind = e.EVENT_TYPES.get(entry.type)
        if kind is None:
            yield entry, "", fields_of(entry)
            continue
        event = msgspec.json.decode(entry.event, type=kind)
        subject = getattr(event, "allocation", None) or getattr(event, "pod", None)
        if subject is None or isinstance(subject, str):
            pod = names.get(
                (subject or getattr(event, "offer", "")).removesuffix(REPAIR).partition(PROMISE)[0], ""
            )
        else:
            pod = names[getattr(subject, "uid", None) or subject.pod] = subject.key
        yield entry, pod, _sentence(event) or getattr(event, "why", "") or _meaning(kind)


def fields_of(entry: StoredEvent) -> str:
    return bytes(entry.event).decode().partition(",")[2].removesuffix("}")


def _meaning(kind: type[e.Event]) -> str:
    return (kind.__doc__ or "").partition(".")[0]


def _sentence(event: e.Event) -> str:
    match event:
        case e.PodObserved(pod):
            return _status(pod.status)
        case e.PodProgressed(status=status):
            return _status(status)
        case e.FactObserved(ResourceClaim() as claim):
            return _claim_status(claim)
        case e.FactObserved(ResourceSlice() as it):
            taints = [
                f"{device.name} has the taint {taint}" for device in it.devices for taint in device.taints
            ]
            listed = f"ResourceSlice {it.key} lists {plural(len(it.devices), 'device')}"
            return "; ".join(filter(None, (listed, some_of(taints), it.problem)))
        case e.FactObserved(fact):
            return f"{fact.kind()} {fact.key} is new or has changed"
        case e.FactRemoved(kind, key):
            return f"{kind} {key} is gone, or no longer matters"
        case e.ReasonPosted():
            return "The pod's condition is up to date"
        case e.NodeObserved(node):
            unhealthy = [f"{device.id} is unhealthy" for device in node.devices if not device.healthy]
            notes = ["cordoned"] * node.cordoned + [f"taint {taint}" for taint in node.taints] + unhealthy
            return ", ".join([*_offers(node), *notes, *node.problems.values()])
        case (
            e.PodWaiting(refusal=refusal) | e.GroupWaiting(refusal=refusal) | e.OfferRefused(refusal=refusal)
        ):
            return describe(refusal) or refusal.reason
        case e.PlanProposed(seats=()):
            return "There is no room for the job"
        case e.PlanProposed(seats=seats, moves=moves) | e.MovesRequested(seats=seats, moves=moves) if moves:
            moved = f"{plural(len(moves), 'pod')} to {some_of(sorted({seat.node for seat in moves}))}"
            nodes = some_of(sorted({seat.node for seat in seats}))
            return f"On {nodes}, by moving {moved}" if seats else f"An operator asks to move {moved}"
        case e.PlanProposed(seats=seats, victims=victims):
            cost = f", once {plural(len(victims), 'pod')} left" if victims else ""
            return f"On {some_of(sorted({seat.node for seat in seats}))}{cost}"
        case e.PlanShadowed(allocations=allocations, victims=victims):
            cost = f", evicting {some_of(victims)}" if victims else ""
            return f"Would go to {some_of([describe_seat(each) for each in allocations])}{cost}"
        case e.AllocationHeld(offer, allocation) if offer.endswith(PROMISE):
            return f"For its minResources, on {describe_seat(allocation)}"
        case e.AllocationHeld(allocation=allocation) if allocation.stands_for:
            return f"For its replacement, on {describe_seat(allocation)}"
        case (
            e.AllocationCommitted(allocation=allocation)
            | e.AllocationHeld(allocation=allocation)
            | e.AllocationAdopted(allocation)
        ):
            return f"On {describe_seat(allocation)}"
        case e.FaultDetected(fault=fault):
            return f"{fault.kind}: {fault.why}"
        case e.GroupOffered(restart=restart) if restart:
            return f"A restart is due, with the scope {restart.scope}"
        case e.EvictionOrdered():
            return describe_eviction(event)
        case _:
            return ""


def _offers(node: Node) -> list[str]:
    """A node's own object says nothing of its DRA devices, so it is never said to have none."""
    registered = [plural(len(node.devices), "shareable device")] * bool(node.devices)
    counted = [f"{node.allocatable[it]} {it}" for it in only_counted(node)]
    return registered + counted or [
        f"{format_amount(it, node.allocatable.get(it, 0))} {it}" for it in (CPU, MEMORY)
    ]


def _claim_status(claim: ResourceClaim) -> str:
    if claim.allocation is None:
        said = "Not allocated"
    else:
        where = f" on node {node}" if (node := claim.allocation.nodes.node) else ""
        consumers = plural(len(claim.reserved_for), "consumer")
        said = f"Allocated {describe_results(claim.allocation.results)}{where}, with {consumers}"
    return said + ", being deleted" * claim.deleting


def _status(status: PodStatus) -> str:
    return (
        status.phase
        + (f" on node {status.node}" if status.node else "")
        + (f", nominated to node {status.nominated}" if status.nominated else "")
        + ", being deleted" * status.deleting
    )
