"""Checks a scheduler's work from the API server's objects alone. Meant for a cluster at rest."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import msgspec

from berth_kube.client import Api
from berth_kube.watch import list_all
from berth_sandbox import rules
from berth_sandbox.audit import cards, waiting
from berth_sandbox.audit.cards import describe
from berth_sandbox.audit.dra.examine import examine_claims, gpu_totals
from berth_sandbox.audit.dra.published import DraObjects, read_dra
from berth_sandbox.audit.finding import Finding, FindingKind
from berth_sandbox.audit.received import swaps
from berth_sandbox.audit.waiting import NodeAccount
from berth_sandbox.node.pod_status import RECEIVED
from berth_sandbox.objects import NODES, PODS, KubeNode, KubePod
from berth_sandbox.plugins import hami, huawei, mig
from berth_sandbox.plugins.flavours import Flavour, flavour_of
from berth_sandbox.plugins.hami import DeviceEntry

_REJECTIONS = ("OutOf", "UnexpectedAdmissionError", "NodeAffinity", "TaintToleration")


class AuditReport(msgspec.Struct, frozen=True):
    nodes: int
    gpus: int
    pods: int
    running: int
    starting: int
    waiting: int
    succeeded: int
    failed: int
    unjudged: int
    """Waiting pods that depend on something which the audit does not model."""
    gpu_allocation: float
    """From 0 to 1."""
    findings: list[Finding]


async def audit(api: Api, scheduler_names: Collection[str] = ("berth",)) -> AuditReport:
    nodes, pods = await list_all(api, NODES, KubeNode), await list_all(api, PODS, KubePod)
    return examine(nodes, pods, scheduler_names, await read_dra(api))


def examine(
    nodes: list[KubeNode],
    pods: list[KubePod],
    scheduler_names: Collection[str] = ("berth",),
    dra: DraObjects | None = None,
) -> AuditReport:
    """Without `dra`, claims are not looked at."""
    accounts = {node.metadata.name: NodeAccount(node) for node in nodes}
    findings: list[Finding] = []
    for pod in pods:
        if pod.status.phase == "Failed" and pod.status.reason.startswith(_REJECTIONS):
            message = f"{pod.status.reason} on {pod.spec.node_name}: {pod.status.message}"
            findings.append(Finding(FindingKind.REJECTED, pod.key, message))
        elif account := accounts.get(pod.spec.node_name):
            findings += _book(pod, account)
    findings += (Finding(FindingKind.CARD_OVERBOOKED, *each) for each in huawei.double_bookings(pods))
    findings += (Finding(FindingKind.SWAPPED, *each) for each in huawei.swaps(pods))
    pods_by_key = {pod.key: pod for pod in pods}
    for account in accounts.values():
        findings += _overbooking(account)
        findings += account.vendor.findings() if account.vendor else _leftover_lock(account.node, pods_by_key)

    unbound = [pod for pod in pods if _state(pod) == "waiting" and not pod.metadata.deletion_timestamp]
    ours = [pod for pod in unbound if pod.spec.scheduler_name in scheduler_names]
    repelling = {
        pod.metadata.namespace
        for pod in pods
        if pod.spec.node_name and not pod.finished and waiting.repels_pods(pod)
    }
    judged = [pod for pod in ours if waiting.can_judge(pod) and pod.metadata.namespace not in repelling]
    findings += _needless_waits(judged, accounts.values())

    states = Counter(map(_state, pods))
    gpus, allocated = _gpu_totals(accounts.values())
    if dra:
        findings += examine_claims(dra, nodes, pods)
        dra_gpus, dra_allocated = gpu_totals(dra, nodes)
        gpus, allocated = gpus + dra_gpus, allocated + dra_allocated
    return AuditReport(
        nodes=len(nodes),
        gpus=gpus,
        pods=len(pods),
        running=states["Running"],
        starting=states["Pending"],
        waiting=states["waiting"],
        succeeded=states["Succeeded"],
        failed=states["Failed"],
        unjudged=len(ours) - len(judged),
        gpu_allocation=round(allocated / gpus, 4) if gpus else 0.0,
        findings=findings,
    )


def _state(pod: KubePod) -> str:
    return pod.status.phase if pod.spec.node_name or pod.finished else "waiting"


def _book(pod: KubePod, account: NodeAccount) -> list[Finding]:
    """Charge a bound pod to its node and cards, and check its record."""
    requests = rules.pod_requests(pod)
    if not pod.finished:
        account.used.update(requests)
    if account.vendor:
        return list(account.vendor.book(pod))
    flavour = account.flavour
    if not flavour or not (requests[flavour.count] or flavour.allocated in pod.metadata.annotations):
        return []
    try:
        entries = cards.allocation_of(pod, flavour)
        if carved := {uuid: each.card for uuid, each in account.cards.items() if each.card.profiles}:
            for position, entry in enumerate(entries):
                mig.check_entry(pod, position, entry, carved)
    except ValueError as error:
        return [Finding(FindingKind.WRONG_ALLOCATION, pod.key, f"{flavour.allocated}: {error}")]
    findings = [Finding(FindingKind.SWAPPED, pod.key, message) for message in _swaps(pod, entries)]
    if not pod.finished:
        if any(grant.uuid in carved for entry in entries for grant in entry):
            account.carving.append(pod)
        for uuid, use in cards.charges(pod, entries).items():
            if card := account.cards.get(uuid):
                card.use += use
                card.holders.append(pod.key)
        mistakes = _allocation_mistakes(pod, entries, account, flavour)
        findings += [Finding(FindingKind.WRONG_ALLOCATION, pod.key, message) for message in mistakes]
    return findings


def _allocation_mistakes(
    pod: KubePod, entries: list[list[DeviceEntry]], account: NodeAccount, flavour: Flavour
) -> Iterator[str]:
    if len(entries) != len(pod.all_containers):
        yield f"{flavour.allocated} has {len(entries)} entries for {len(pod.all_containers)} containers"
        return
    carved = {uuid for uuid, each in account.cards.items() if each.card.mode == "mig"}
    for container, entry in zip(pod.all_containers, entries, strict=True):
        ask, who = cards.ask_of(pod, container, flavour), f"container {container.name}"
        shared = [grant.uuid for grant in entry if grant.uuid not in carved]
        if ask.count != len(entry) or len(shared) != len(set(shared)):
            yield f"{who} asked for {ask.count} distinct cards and has {describe(entry)}"
            continue
        for grant in entry:
            card = account.cards.get(grant.uuid)
            if not card:
                yield f"{who} has {grant.uuid}, which {pod.spec.node_name} does not register"
            elif not cards.allows(pod.metadata.annotations, card.card, flavour):
                yield f"{who} has {grant.uuid}, which the pod's annotations exclude"
            elif card.physical_mib < grant.memory_mib <= card.memory_mib:
                yield f"{who} has {describe([grant])}, more than the card's {card.physical_mib} MiB"
            elif grant.memory_mib < ask.memory_mib if grant.uuid in carved else grant != ask.grant_on(card):
                yield f"{who} should have {describe([ask.grant_on(card)])}, not {describe([grant])}"


def _swaps(pod: KubePod, entries: list[list[DeviceEntry]]) -> Iterator[str]:
    if RECEIVED in pod.metadata.annotations and len(entries) == len(pod.all_containers):
        yield from swaps(pod, entries)


def _overbooking(account: NodeAccount) -> Iterator[Finding]:
    name = account.node.metadata.name
    limits = account.capacity.copy()
    if account.flavour:  # A card can fail under its pods, which lowers only the allocatable count.
        count = account.flavour.count
        limits[count] = max(limits[count], rules.amounts(account.node.status.capacity)[count])
    for resource, used in account.used.items():
        enforced = resource in account.capacity or not rules.is_extended(resource)
        if enforced and used > limits[resource]:
            unit = "m" if resource == "cpu" else ""
            message = f"{resource}: pods request {used}{unit} of {limits[resource]}{unit}"
            yield Finding(FindingKind.NODE_OVERBOOKED, name, message)
    for uuid, card in account.cards.items():
        if excesses := card.excesses():
            message = f"{', '.join(excesses)}; held by {', '.join(card.holders)}"
            yield Finding(FindingKind.CARD_OVERBOOKED, f"{name}/{uuid}", message)
    for uuid, message in mig.overlaps(account.carving):
        yield Finding(FindingKind.CARD_OVERBOOKED, f"{name}/{uuid}", message)


def _leftover_lock(node: KubeNode, pods_by_key: Mapping[str, KubePod]) -> Iterator[Finding]:
    lock = node.metadata.annotations.get(hami.LOCK)
    if lock is None:
        return
    holder = pods_by_key.get("/".join(lock.split(",")[1:]))
    flavour = flavour_of(node)
    if not (
        holder
        and flavour
        and holder.spec.node_name == node.metadata.name
        and holder.status.phase == "Pending"
        and not hami.is_drained(holder.metadata.annotations.get(flavour.to_allocate, ""))
    ):
        message = f"the lock {lock!r} names no pod that awaits its devices here"
        yield Finding(FindingKind.LEFTOVER_LOCK, node.metadata.name, message)


def _needless_waits(pods: list[KubePod], accounts: Collection[NodeAccount]) -> Iterator[Finding]:
    room_by_shape: dict[bytes, str | None] = {}
    for pod in pods:
        shape = waiting.shape_of(pod)
        if shape not in room_by_shape:
            room_by_shape[shape] = waiting.find_room(pod, accounts)
        if node_name := room_by_shape[shape]:
            yield Finding(FindingKind.WOULD_FIT, pod.key, f"it waits although it fits on {node_name}")


def _gpu_totals(accounts: Collection[NodeAccount]) -> tuple[int, float]:
    gpus, allocated = 0, 0.0
    for account in accounts:
        if account.flavour:
            gpus += len(account.cards)
            allocated += sum(card.share() for card in account.cards.values())
        elif account.vendor:
            gpus += len(account.vendor.cards)
            allocated += account.vendor.allocated()
        else:
            gpus += account.capacity[hami.COUNT]
            allocated += min(account.used[hami.COUNT], account.capacity[hami.COUNT])
    return gpus, allocated
