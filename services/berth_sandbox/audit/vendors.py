"""The audit of nodes with the cards of HAMi's other vendors."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from berth_sandbox import rules
from berth_sandbox.audit.cards import CardUsage, charges, describe
from berth_sandbox.audit.finding import Finding, FindingKind
from berth_sandbox.audit.received import swaps
from berth_sandbox.objects import KubeContainer, KubeNode, KubePod
from berth_sandbox.plugins import hami
from berth_sandbox.plugins.hami import DeviceEntry, PluginCard
from berth_sandbox.plugins.vendor_plugins import MLU_ASSIGNED, MLU_LOCK
from berth_sandbox.plugins.vendors import Hardware, Vendor

_ADDED_LIMITS = "berth.dev/added-limits"


class VendorAccount:
    """One node's cards, and what its unfinished pods have of them."""

    def __init__(self, node: KubeNode, hardware: Hardware) -> None:
        self._node, self._name, self._vendor = node, hardware.name, hardware.vendor
        self.cards = {card.id: card for card in hardware.cards(node.metadata.name)}
        self._use: defaultdict[str, CardUsage] = defaultdict(CardUsage)
        self._holders: defaultdict[str, list[str]] = defaultdict(list)
        self._awaiting: list[KubePod] = []
        self._only_counted = hardware.name in ("metax", "enflame")  # The kubelet picks their cards.

    def book(self, pod: KubePod) -> Iterator[Finding]:
        vendor = self._vendor
        if pod.finished or not rules.pod_requests(pod)[vendor.names.count]:
            return
        if self._only_counted and vendor.record not in pod.metadata.annotations:
            return
        if pod.status.phase == "Pending":
            self._awaiting.append(pod)
        try:
            entries = self._entries(pod)
        except ValueError as error:
            yield Finding(FindingKind.WRONG_ALLOCATION, pod.key, f"{vendor.record}: {error}")
            return
        for card_id, use in charges(pod, entries).items():
            self._use[card_id] += use
            self._holders[card_id].append(pod.key)
        for container, entry in zip(pod.all_containers, entries, strict=True):
            for mistake in self._mistakes(pod, container, entry):
                yield Finding(FindingKind.WRONG_ALLOCATION, pod.key, f"container {container.name} {mistake}")
        if pod.status.phase == "Running" and not self._only_counted:
            yield from (Finding(FindingKind.SWAPPED, pod.key, message) for message in swaps(pod, entries))

    def findings(self) -> Iterator[Finding]:
        name, annotations = self._node.metadata.name, self._node.metadata.annotations
        for card_id, card in self.cards.items():
            use = self._use[card_id]
            measures = [
                (use.slots, card.count, "slots"),
                (use.memory_mib, card.devmem, "MiB"),
                (use.cores, card.devcore, "cores"),
            ]
            if excesses := [f"{used} of {total} {unit}" for used, total, unit in measures if used > total]:
                message = f"{', '.join(excesses)}; held by {', '.join(self._holders[card_id])}"
                yield Finding(FindingKind.CARD_OVERBOOKED, f"{name}/{card_id}", message)
        for key in (hami.LOCK, MLU_LOCK):
            if key in annotations and not any(self._holds(pod, key) for pod in self._awaiting):
                message = f"the lock {annotations[key]!r} is held for no pod that awaits its devices here"
                yield Finding(FindingKind.LEFTOVER_LOCK, name, message)

    def allocated(self) -> float:
        """In cards, each by the scarcest of slots, memory and cores."""
        total = 0.0
        for card_id, card in self.cards.items():
            use = self._use[card_id]
            whole = use.slots if card.count == 1 else 0
            total += min(
                1, max(whole, use.memory_mib / max(1, card.devmem), use.cores / max(1, card.devcore))
            )
        return total

    def _holds(self, pod: KubePod, lock: str) -> bool:
        annotations = pod.metadata.annotations
        if lock == MLU_LOCK:
            return annotations.get(MLU_ASSIGNED) == "false"
        named = self._node.metadata.annotations[lock].endswith(f",{pod.key.replace('/', ',')}")
        return named and not hami.is_drained(annotations.get(self._vendor.drained, ""))

    def _entries(self, pod: KubePod) -> list[list[DeviceEntry]]:
        """One for each container. The plugins skip empty entries, so those may be missing. Raises ValueError."""
        names = self._vendor.names
        record = pod.metadata.annotations.get(self._vendor.record, "")
        given = [entry for entry in hami.decode_devices(record, names.kind) if entry]
        asks = [bool(rules.container_requests(each)[names.count]) for each in pod.all_containers]
        if len(given) != sum(asks):
            raise ValueError(f"it has {len(given)} entries for {sum(asks)} containers with devices")
        return [given.pop(0) if asking else [] for asking in asks]

    def _mistakes(self, pod: KubePod, container: KubeContainer, entry: list[DeviceEntry]) -> Iterator[str]:
        wanted = rules.container_requests(container)
        memory = self._vendor.names.memory
        if self._name == "cambricon" and memory in pod.metadata.annotations.get(_ADDED_LIMITS, ""):
            del wanted[memory]  # It is only there so that the kubelet calls the plugin.
        count = wanted[self._vendor.names.count]
        if not count == len(entry) == len({grant.uuid for grant in entry}):
            yield f"asked for {count} distinct cards and has {describe(entry)}"
            return
        for grant in entry:
            if not (card := self.cards.get(grant.uuid)):
                yield f"has {grant.uuid}, which {pod.spec.node_name} does not have"
            elif not _allows(pod.metadata.annotations, card, self._vendor):
                yield f"has {grant.uuid}, which the pod's annotations exclude"
            elif grant != (due := self._due(wanted, card)):
                yield f"should have {describe([due])}, not {describe([grant])}"

    def _due(self, wanted: Mapping[str, int], card: PluginCard) -> DeviceEntry:
        vendor, names = self._vendor, self._vendor.names
        memory_mib = wanted.get(names.memory, 0) * vendor.unit_mib
        cores = wanted.get(names.cores, vendor.default_cores)
        match self._name:
            case "biren" | "vastai":
                return DeviceEntry(card.id, 0, 0)
            case "amd":
                cores = max(1, card.devcore * cores // 100)
            case "hygon" if wanted[names.count] > 1:
                cores = 100  # The plugin would not confine it.
            case "mthreads":
                memory_mib, cores = memory_mib // wanted[names.count], cores // wanted[names.count]
            case _:
                cores = min(cores, 100)
        return DeviceEntry(card.id, memory_mib or card.devmem, cores)


def _allows(annotations: Mapping[str, str], card: PluginCard, vendor: Vendor) -> bool:
    def listed(key: str) -> list[str]:
        return [item.strip() for item in annotations.get(key, "").split(",") if item.strip()]

    def has_type(names: list[str]) -> bool:
        return any(name.lower() in card.type.lower() for name in names)

    ids, other_ids = map(listed, vendor.names.uuid_lists)
    types, other_types = map(listed, vendor.type_lists)
    wanted = (not ids or card.id in ids) and (not types or has_type(types))
    return wanted and card.id not in other_ids and not has_type(other_types)
