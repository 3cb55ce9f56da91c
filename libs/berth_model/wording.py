"""Reasons in words, for pod conditions, Events and `berth why`."""

from collections.abc import Iterable

from berth_model.api.claim_grants import ClaimGrant
from berth_model.api.dra import DeviceResult
from berth_model.api.objects import Allocation
from berth_model.api.quantity import format_amount
from berth_model.api.reasons import RESOLVABLE_BY_PREEMPTION, Cause, Count, Miss, Refusal, Survey
from berth_model.dra.results import format_quantity
from berth_model.text import plural, some_of

# For each cause: what a count of nodes is labelled, and what one node is said to do.
_PHRASES: dict[Cause, tuple[str, str]] = {
    Cause.SELECTOR: ("not matching the node selector", "lacks the label {detail}"),
    Cause.AFFINITY: ("not matching the node affinity", "does not match the node affinity"),
    Cause.NODE_GROUP: ("outside the queue's node groups", "is outside the node groups of queue {detail}"),
    Cause.NO_DEVICES: ("without shareable devices", "registers no shareable devices of this kind"),
    Cause.NO_RESOURCE: ("without {resource}", "offers no {resource}"),
    Cause.CORDONED: ("cordoned", "is cordoned"),
    Cause.TAINT: ("with a taint that is not tolerated", "has the taint {detail}"),
    Cause.NODE_FEATURE: ("without a feature that the pod needs", "does not declare the feature {detail}"),
    Cause.NODE_FAULT: ("with a hardware fault", "takes no pods: {detail}"),
    Cause.MAINTENANCE: ("due for maintenance", "is due for maintenance {detail}"),
    Cause.DRAINED: ("drained", "is drained, until `berth drain --undo`"),
    Cause.NO_TOPOLOGY_KEY: ("without a topology label", "lacks the topology label {detail}"),
    Cause.POD_AFFINITY: (
        "not matching the pod affinity",
        "has no pod in {detail} that the affinity asks for",
    ),
    Cause.VOLUME_ELSEWHERE: ("out of reach of a volume", "cannot reach the volume of the claim {detail}"),
    Cause.NO_VOLUME: ("with no volume to bind", "has no volume for the claim {detail}, and cannot get one"),
    Cause.NUMA_POLICY: (
        "with another NUMA policy",
        "does not report the static CPU manager with the topology policy {detail}",
    ),
    Cause.NUMA_REPORT: ("with an unreadable NUMA report", "has an unreadable NUMA report ({detail})"),
    Cause.NUMA_SHAPE: ("whose NUMA layout does not suit", "could never align {detail}"),
    Cause.BAD_REGISTRATION: ("with an unusable device list", "has an unusable device list ({detail})"),
    Cause.PLUGIN_STALLED: ("with a stalled device plugin", "has a stalled device plugin ({detail})"),
    Cause.CHIP_FORM: ("whose hardware form does not suit", "does not suit: {detail}"),
    Cause.TOO_FEW_DEVICES: ("with too few cards", "has too few cards: wanted {wanted}, has {free}"),
    Cause.DEVICE_MODE: ("with cards in another mode", "has a card in {detail} mode"),
    Cause.DEVICE_EXCLUDED: ("with cards that the pod excludes", "has a card that is ruled out: {detail}"),
    Cause.DEVICE_CORDONED: ("with cordoned cards", "has a cordoned card"),
    Cause.DEVICE_UNHEALTHY: ("with unhealthy cards", "has an unhealthy card"),
    Cause.DEVICE_TOO_SMALL: (
        "with cards that are too small",
        "has too little GPU memory: wanted {wanted} MiB, the whole card has {free} MiB",
    ),
    Cause.DRA_ELSEWHERE: (
        "out of reach of a claim's devices",
        "cannot reach the devices that the claim {detail} has already",
    ),
    Cause.DRA_CONSUMERS: (
        "waiting for a claim with too many pods",
        "cannot take it while the ResourceClaim {detail} has {wanted} consumers, the most that it can have",
    ),
    Cause.DRA_NO_CLASS: ("waiting for a device class", "there is no DeviceClass {detail}"),
    Cause.DRA_NO_DEVICES: ("without devices of the class", "it has no device of the class {detail}"),
    Cause.DRA_SELECTOR: ("with devices that a selector rules out", "the selector {detail} is false"),
    Cause.DRA_POOL: ("with an unusable device pool", "the pool {detail}"),
    Cause.DRA_SELECTOR_ERROR: ("where a device selector fails", "the selector {detail}"),
    Cause.DRA_TOO_FEW: ("with too few devices of the class", "it has no more devices that match"),
    Cause.DRA_TOO_MANY: (
        "where the claim would get too many devices",
        "the claim would get {wanted} devices, and can hold {free}",
    ),
    Cause.DRA_CAPACITY: (
        "whose devices cannot give that much {resource}",
        "it wants {wanted} of {resource}, and can get at most {free}",
    ),
    Cause.DRA_COUNTER: (
        "whose partitions do not fit together",
        "it needs {wanted} of the counter {resource} in {detail}, and the pod's other devices leave {free}",
    ),
    Cause.DRA_TAINT: ("with tainted devices", "the taint {detail} is not tolerated"),
    Cause.DRA_CONSTRAINT: ("whose devices break a constraint", "{detail} cannot be met"),
    Cause.DRA_BUDGET: (
        "where the search for devices was given up",
        "the search was given up after {wanted} steps; ask for fewer devices, alternatives or constraints",
    ),
    Cause.DRA_IN_USE: ("with their devices in use", "the devices that match are in use"),
    Cause.DRA_CAPACITY_IN_USE: (
        "short of device {resource}",
        "it is short of {resource}: wanted {wanted}, free {free}",
    ),
    Cause.DRA_COUNTER_IN_USE: (
        "with overlapping partitions in use",
        "it is short of the counter {resource} in {detail}: wanted {wanted}, free {free}",
    ),
    Cause.DRA_CONSTRAINT_IN_USE: (
        "whose free devices break a constraint",
        "{detail} cannot be met by the free devices",
    ),
    Cause.DEVICE_SLOTS: ("out of card slots", "has a card with all its {detail} slots in use"),
    Cause.DEVICE_MEMORY: (
        "short of GPU memory",
        "is short of GPU memory: wanted {wanted} MiB, free {free} MiB",
    ),
    Cause.DEVICE_CORES: ("short of GPU cores", "is short of GPU cores: wanted {wanted}%, free {free}%"),
    Cause.DEVICE_EXCLUSIVE: ("with cards that cannot be shared", "cannot share a card: {detail}"),
    Cause.DEVICE_LAYOUT: ("whose free room has the wrong layout", "has room in the wrong layout: {detail}"),
    Cause.RESOURCE: ("short of {resource}", "is short of {resource}: wanted {wanted}, free {free}"),
    Cause.POD_ANTI_AFFINITY: (
        "ruled out by the pod's anti-affinity",
        "has a pod in {detail} that the anti-affinity rules out",
    ),
    Cause.REPELLED: (
        "ruled out by another pod's anti-affinity",
        "has a pod in {detail} whose anti-affinity rules this one out",
    ),
    Cause.SPREAD: ("ruled out by topology spread", "is in {detail}, where one more pod would exceed maxSkew"),
    Cause.HOST_PORT: ("with the host port in use", "has the host port {detail} in use"),
    Cause.ATTACH_LIMIT: (
        "at the volume limit of {resource}",
        "is at the volume limit of {resource}: wanted {wanted}, free {free}",
    ),
    Cause.NUMA_ROOM: ("short of NUMA-aligned room", "has no room for {detail}"),
    Cause.NOMINATED: (
        "with room that is nominated to another pod",
        "keeps its room for {detail}, which another scheduler has nominated there",
    ),
    Cause.CLAIM_NOT_READY: ("waiting for a claim", "cannot take it while {detail}"),
    Cause.CLAIM_IN_USE: ("waiting for a claim that is in use", "cannot take it while {detail}"),
    Cause.CHANGED: ("changed meanwhile", "has changed meanwhile"),
}


def describe(refusal: Refusal) -> str:
    survey = describe_survey(refusal.survey) if refusal.survey else ""
    return f"{refusal.message} {survey}".strip()


def describe_survey(survey: Survey) -> str:
    miss = survey.nearest
    if miss is None:
        return "The cluster has no nodes."
    nearest = f"Nearest miss: {describe_miss(survey.nearest_node, miss)}"
    if survey.holders:
        nearest += f", held by {some_of(survey.holders)}"
    sentences = [f"{nearest}."]
    if miss.cause in RESOLVABLE_BY_PREEMPTION and survey.devices_found >= miss.devices_wanted > 1:
        noun = "devices" if miss.request else "cards"
        sentences.append(
            f"The room is fragmented: {survey.devices_found} {noun} would fit, "
            f"but at most {miss.devices_found} on one node."
        )
    total = sum(count.nodes for count in survey.counts)
    counts = describe_counts(survey.counts)
    return " ".join([*sentences, f"0 of {plural(total, 'node')} can take it: {counts}."])


def describe_counts(counts: Iterable[Count]) -> str:
    return ", ".join(f"{it.nodes} {_PHRASES[it.cause][0].format(resource=it.resource)}" for it in counts)


def describe_miss(node: str, miss: Miss) -> str:
    if miss.request:
        return _describe_request_miss(node, miss)
    phrase = _PHRASES[miss.cause][1].format(
        resource=miss.resource,
        wanted=format_amount(miss.resource, miss.wanted),
        free=format_amount(miss.resource, miss.free),
        detail=miss.detail,
    )
    if miss.devices_wanted > 1:
        found = f"{miss.devices_found} of the {miss.devices_wanted} cards wanted"
        phrase = f"can give {found}, and for the next it {phrase}"
    return f"node {node} {phrase}" + (f" (card {miss.device})" if miss.device else "")


def _describe_request_miss(node: str, miss: Miss) -> str:
    spell = format_quantity if miss.resource else str
    why = _PHRASES[miss.cause][1].format(
        resource=miss.resource, wanted=spell(miss.wanted), free=spell(miss.free), detail=miss.detail
    )
    found = f" can give {miss.devices_found} of the {miss.devices_wanted} devices of"
    said = f"node {node}{found if miss.devices_wanted > 1 else ' cannot serve'} the request {miss.request}: {why}"
    return said + (f" (device {miss.device})" if miss.device else "")


def describe_seat(allocation: Allocation) -> str:
    shares = [
        f"{grant.device} ({grant.memory_mib} MiB, {grant.cores}{grant.cores_unit} of cores)"
        if grant.memory_mib
        else grant.device
        for grant in allocation.grants
    ]
    parts = filter(None, (some_of(shares, 8), *map(_describe_claim, allocation.claims)))
    return ", on ".join(filter(None, (f"node {allocation.node}", " and on ".join(parts))))


def describe_results(results: Iterable[DeviceResult]) -> str:
    return some_of([_describe_result(it) for it in results], 8)


def _describe_claim(grant: ClaimGrant) -> str:
    devices = describe_results(grant.allocation.results)
    return f"{devices} of the claim {grant.claim}" if devices and grant.claim else devices


def _describe_result(result: DeviceResult) -> str:
    amounts = [f"{name} {format_quantity(amount)}" for name, amount in sorted(result.consumed.items())]
    terms = ["admin access"] if result.admin else amounts
    return f"{result.device} ({', '.join(terms)})" if terms else result.device
