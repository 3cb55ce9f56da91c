"""The audit's second opinion on waiting pods: is there a node that would take one now?"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction

import msgspec

from berth_sandbox import rules
from berth_sandbox.audit import cards
from berth_sandbox.audit.cards import CardAccount
from berth_sandbox.audit.vendors import VendorAccount
from berth_sandbox.objects import KubeContainer, KubeNode, KubePod
from berth_sandbox.plugins import hami
from berth_sandbox.plugins.flavours import ALAUDA, flavour_of
from berth_sandbox.plugins.vendors import VENDORS, hardware_of

# A scheduler's own overcommit shows nowhere in the cluster, so the audit has to be told.
CORE_RATIO = "sandbox.berth.dev/core-ratio"
MEMORY_RATIO = "sandbox.berth.dev/memory-ratio"

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_GROUP_KEYS = ("scheduling.k8s.io/group-name", "scheduling.x-k8s.io/pod-group", "scheduling.volcano.sh/")
_VENDOR_DOMAINS = (vendor.names.count.partition("/")[0] + "/" for vendor in VENDORS.values())
_OTHER_DEVICES = ("huawei.com/", "volcano.sh/", *_VENDOR_DOMAINS)
_CARD_ANNOTATIONS = ("nvidia.com/", "hami.io/")
_PLAIN_POLICIES = {
    "hami.io/node-scheduler-policy": ("binpack", "spread"),
    cards.GPU_POLICY: ("binpack", "spread", "mutex"),
    "hami.io/device-scoring-weights": (),
    "nvidia.com/vgpu-mode": ("hami-core", "mig"),
}


class NodeAccount:
    """A node and what its unfinished pods have taken."""

    def __init__(self, node: KubeNode) -> None:
        self.node = node
        self.capacity = rules.amounts(node.status.allocatable)
        self.used: Counter[str] = Counter()
        self.flavour = flavour_of(node)
        hardware = hardware_of(node)
        self.vendor = VendorAccount(node, hardware) if hardware else None
        self.carving: list[KubePod] = []  # Those that hold MIG instances.
        self.cards: dict[str, CardAccount] = {}
        with suppress(ValueError):  # A garbled register offers no card.
            registered = self.flavour.cards_of(node) if self.flavour else []
            self.cards = {card.id: self._account_for(card) for card in registered}

    def _account_for(self, card: hami.PluginCard) -> CardAccount:
        labels, annotations = self.node.metadata.labels, self.node.metadata.annotations
        memory, cores = (Fraction(annotations.get(key, "1")) for key in (MEMORY_RATIO, CORE_RATIO))
        label = labels.get("nvidia.com/gpu.memory", "")
        physical_mib = int(label) if label.isdecimal() and not card.profiles else card.devmem
        return CardAccount(card, physical_mib, int(card.devmem * memory), int(card.devcore * cores))

    def takes_pods(self) -> bool:
        conditions = self.node.status.conditions
        ready = any(condition.type == "Ready" and condition.status == "True" for condition in conditions)
        return ready and not self.node.spec.unschedulable and not self.node.metadata.deletion_timestamp

    def usable_cards(self) -> list[CardAccount]:
        annotations = self.node.metadata.annotations
        if hami.LOCK in annotations:  # A stuck handover is a reason to place elsewhere.
            return []
        cordoned = {uuid.strip() for uuid in annotations.get(hami.DEVICE_CORDON, "").split(",")}
        return [
            account
            for uuid, account in self.cards.items()
            if account.card.health and account.card.mode != "mig" and uuid not in cordoned
        ]


def repels_pods(pod: KubePod) -> bool:
    return _REQUIRED in pod.spec.affinity.pod_anti_affinity


def can_judge(pod: KubePod) -> bool:
    """False if the pod may be waiting for something other than room."""
    spec, annotations = pod.spec, pod.metadata.annotations
    return not (
        spec.scheduling_gates
        or spec.scheduling_group
        or spec.resource_claims
        or spec.topology_spread_constraints
        or _REQUIRED in spec.affinity.pod_affinity
        or repels_pods(pod)
        or any("persistentVolumeClaim" in volume or "ephemeral" in volume for volume in spec.volumes)
        or any(port.host_port for container in pod.all_containers for port in container.ports)
        or any(key.startswith(_GROUP_KEYS) for key in (*annotations, *pod.metadata.labels))
        or any(resource.startswith(_OTHER_DEVICES) for resource in rules.pod_requests(pod))
        or any(key in annotations and annotations[key] not in known for key, known in _PLAIN_POLICIES.items())
        or any(_is_malformed(container) for container in pod.all_containers)
    )


def _is_malformed(container: KubeContainer) -> bool:
    wanted = rules.container_requests(container)
    shares = any(resource in wanted for resource in cards.SHARING_RESOURCES)
    return (shares and not (wanted[hami.COUNT] or wanted[ALAUDA.count])) or wanted[
        hami.MEMORY_PERCENTAGE
    ] > 100


def shape_of(pod: KubePod) -> bytes:
    """Equal for pods that fit the same nodes."""
    spec = pod.spec
    containers = [(pod.runs_to_completion(c), c.resources) for c in pod.all_containers]
    requests = rules.pod_requests(pod)
    return msgspec.json.encode(
        (containers, requests, spec.node_selector, spec.affinity, spec.tolerations, _card_annotations(pod))
    )


def find_room(pod: KubePod, accounts: Iterable[NodeAccount]) -> str | None:
    """The name of a node that would take the pod."""
    requests = rules.pod_requests(pod)
    wants_share = bool(_card_annotations(pod)) or any(requests[name] for name in cards.SHARING_RESOURCES)
    counted = {
        resource: wanted
        for resource, wanted in requests.items()
        if resource not in (*cards.SHARING_RESOURCES, "nvidia.com/priority")
    }
    for account in accounts:
        node = account.node
        if (
            all(account.used[name] + wanted <= account.capacity[name] for name, wanted in counted.items())
            and account.takes_pods()
            and rules.matches_node(pod, node)
            and rules.tolerates(pod, (t for t in node.spec.taints if t.effect != "PreferNoSchedule"))
            and (
                cards.fits_cards(pod, account.usable_cards(), account.flavour)
                if account.flavour and requests[account.flavour.count]
                else not (requests[hami.COUNT] and (wants_share or account.flavour))
            )
        ):
            return node.metadata.name
    return None


def _card_annotations(pod: KubePod) -> dict[str, str]:
    return {
        key: value for key, value in pod.metadata.annotations.items() if key.startswith(_CARD_ANNOTATIONS)
    }
