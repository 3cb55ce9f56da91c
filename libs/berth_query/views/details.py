"""Finds pods, groups, nodes and devices by name, and gives the details of one."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from berth_model.api.objects import Allocation, Pod
from berth_model.api.quantity import CPU, MEMORY, PODS, format_amount
from berth_model.ledger import Account
from berth_model.state import State
from berth_model.state.dra.shown import Shown, cards_on, show, show_all
from berth_model.state.queues.groups import Group
from berth_model.state.queues.usage import usage_of
from berth_query.device_names import require_one_node, split_device_name
from berth_query.job_names import find_groups, job_of, job_title
from berth_query.views.nodes import DeviceRow, allocation_row, device_rows_of, node_problems
from berth_query.views.pod_faults import hardware_faults, readiness_faults
from berth_query.views.queues import GroupRow, Quantities, group_row, quantities

Kind = Literal["pod", "group", "node", "device"]

MAX_PODS = 200


class SearchResult(NamedTuple):
    kind: Kind
    name: str


class PodRow(Struct):
    name: str
    queue: str
    state: str
    node: str = ""
    devices: list[str] = []
    used: Quantities = {}
    uid: str = ""
    faults: list[str] = []  # Of its node and devices.


class ResourceUse(Struct):
    resource: str
    used: str
    allocatable: str
    fraction: float


class ObjectDetails(Struct):
    """Empty for an object that does not exist at that moment."""

    kind: Kind | None = None
    node: str = ""
    gauges: list[ResourceUse] = []
    faults: list[str] = []  # Of the hardware that it is on.
    problems: list[str] = []
    devices: list[DeviceRow] = []
    group: GroupRow | None = None
    pods: list[PodRow] = []
    more_pods: int = 0


def search(state: State, words: str, limit: int) -> list[SearchResult]:
    """The groups of a job that is named in full, and then the shortest names that hold all the words."""
    parts = words.lower().split()
    found = (each for each in _all_objects(state) if all(map(each.name.lower().__contains__, parts)))
    named = [SearchResult("group", it.title) for it in find_groups(state, words.strip())]
    label = labeller(state)
    nearest = heapq.nsmallest(limit, set(found), key=lambda it: (len(label(it)), it.name, it.kind))
    exact = [each for each in nearest if words.strip() in (each.name, each.name.partition("/")[2])]
    titles = {each.name for each in exact}
    return list(dict.fromkeys((*exact, *(it for it in named if it.name not in titles), *nearest)))[:limit]


def labeller(state: State) -> Callable[[SearchResult], str]:
    """What its user calls each. A group may be gone from the state."""
    groups = {it.title: it for it in state.queues.groups.values()}

    def label(found: SearchResult) -> str:
        if found.kind != "group":
            return found.name
        return job_of(groups[found.name]) if found.name in groups else job_title(found.name, None, None)

    return label


def find(state: State, kind: Kind | None, name: str) -> list[SearchResult]:
    """What has this full name. Else the pods and jobs that are called so, in any namespace."""
    if found := details_of(state, kind, name).kind:
        return [SearchResult(found, name)]
    bare = name.removeprefix("pod/")  # As kubectl prints it.
    pods = {pod.key for pod in state.pods.values() if pod.name == bare} if kind in (None, "pod") else set()
    groups = (it.title for it in find_groups(state, name)) if kind in (None, "group") else ()
    return [
        *(SearchResult("pod", it) for it in sorted(pods)),
        *(SearchResult("group", it) for it in dict.fromkeys(groups) if it not in pods),
    ]


def full_name(state: State, kind: Kind | None, name: str) -> str:
    """The first that it finds, unless they are in several namespaces. Else the name as it is."""
    found = find(state, kind, name)
    return found[0].name if len({it.name.partition("/")[0] for it in found}) == 1 else name


def details_of(state: State, kind: Kind | None, name: str) -> ObjectDetails:
    """Without a kind, of the first kind that has the name."""
    nodes = state.ledger.nodes
    if kind in (None, "pod") and (pods := [pod for pod in state.pods.values() if pod.key == name]):
        return _of_pods(state, "pod", state.queues.group_of.get(pods[-1].uid), pods[-1:])
    if kind in (None, "group"):
        for group in reversed(state.queues.groups.values()):
            if group.title == name:
                return _of_pods(state, "group", group, list(group.members.values()))
    if kind in (None, "node") and name in nodes:
        return _of_node(state, nodes[name])
    if kind in (None, "node") and (absent := state.ledger.absent.get(name)):
        pods_there = _allocated_pods(state, absent.allocations.values())
        return ObjectDetails(
            "node", name, faults=["it is gone, and these pods still name it"], pods=pods_there
        )
    return _of_device(state, name) if kind in (None, "device") else ObjectDetails()


def _of_device(state: State, name: str) -> ObjectDetails:
    node, device = split_device_name(name)
    found = {
        shown.account.node.name: (shown, card)
        for shown in show_all(state, node)
        if (card := _card_named(shown, device))
    }
    if not found:
        return ObjectDetails()
    require_one_node(device, list(filter(None, found)))
    node, (shown, card) = next(iter(found.items()))
    holders = {it.pod for it in shown.account.holders(card)}.union(
        shown.cards[card].users if card in shown.cards else ()
    )
    pods = _allocated_pods(state, map(state.ledger.allocations.__getitem__, holders))
    faults = [f"its node {it}" for it in readiness_faults(shown.account.node)]
    rows = [row for row in device_rows_of(shown) if row.id == card]
    return ObjectDetails("device", node, faults=faults, devices=rows, pods=pods)


def _card_named(shown: Shown, name: str) -> str:
    """A partition's name stands for its card."""
    if any(each.id == name for each in shown.account.node.devices):
        return name
    return next((card for card, use in shown.cards.items() if name in use.card.members), "")


def _all_objects(state: State) -> Iterator[SearchResult]:
    for name, account in state.ledger.nodes.items():
        yield SearchResult("node", name)
        devices = (*account.node.devices, *(card.device for card in cards_on(state, account)))
        yield from (SearchResult("device", f"{name}/{device.id}") for device in devices)
    pods = {pod.key for pod in state.pods.values()}
    yield from (SearchResult("pod", name) for name in pods)
    yield from (
        SearchResult("group", it.title) for it in state.queues.groups.values() if it.title not in pods
    )


def _of_pods(state: State, kind: Kind, group: Group | None, pods: list[Pod]) -> ObjectDetails:
    def row(pod: Pod) -> PodRow:
        if allocation := state.ledger.allocations.get(pod.uid):
            return _allocated_pod(state, allocation)
        phase = "waiting" if state.is_unplaced(pod) else pod.status.phase.lower()
        return PodRow(pod.key, group.settings.queue if group else "", phase, pod.status.node, uid=pod.uid)

    charges = filter(None, (state.ledger.allocations.get(pod.uid) for pod in pods))
    faults = {it.pod: found for it in charges if (found := list(hardware_faults(state, it)))}
    first = sorted(
        pods, key=lambda pod: (pod.uid not in faults, not state.is_unplaced(pod), len(pod.name), pod.name)
    )[:MAX_PODS]
    return ObjectDetails(
        kind,
        faults=list(dict.fromkeys(it for pod in first for it in faults.get(pod.uid, ()))),
        group=group_row(state, group) if group else None,
        pods=list(map(row, first)),
        more_pods=len(pods) - len(first),
    )


def _of_node(state: State, account: Account) -> ObjectDetails:
    node, in_use, shown = account.node, account.in_use(), show(state, account)

    def gauge(resource: str) -> ResourceUse:
        used, total = in_use.used.get(resource, 0), node.allocatable.get(resource, 0)
        return ResourceUse(
            resource, format_amount(resource, used), format_amount(resource, total), used / (total or 1)
        )

    pods = _allocated_pods(state, account.allocations.values())
    notes = ["cordoned"] * node.cordoned + [f"taint {taint}" for taint in node.taints]
    return ObjectDetails(
        "node",
        node.name,
        gauges=[gauge(resource) for resource in (CPU, MEMORY, PODS)],
        faults=[f"it {each}" for each in readiness_faults(node)],
        problems=list(dict.fromkeys(filter(None, (node.fault, *node_problems(state, shown), *notes)))),
        devices=device_rows_of(shown),
        pods=pods[:MAX_PODS],
        more_pods=len(pods[MAX_PODS:]),
    )


def _allocated_pods(state: State, allocations: Iterable[Allocation]) -> list[PodRow]:
    return [_allocated_pod(state, it) for it in sorted(allocations, key=lambda each: each.key)]


def _allocated_pod(state: State, allocation: Allocation) -> PodRow:
    devices = list(dict.fromkeys(share.device for share in allocation_row(allocation).devices))
    used = quantities(usage_of(allocation))
    return PodRow(
        allocation.key,
        allocation.queue,
        allocation.state,
        allocation.node,
        devices,
        used,
        allocation.pod,
        list(hardware_faults(state, allocation)),
    )
