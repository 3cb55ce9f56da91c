"""The audit's own account of shared cards: what is asked of them, what they hold, what still fits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from berth_sandbox import rules
from berth_sandbox.objects import KubeContainer, KubePod
from berth_sandbox.plugins import hami
from berth_sandbox.plugins.flavours import NVIDIA, VOLCANO, Flavour
from berth_sandbox.plugins.hami import DeviceEntry, PluginCard

SHARING_RESOURCES = (hami.MEMORY, hami.MEMORY_PERCENTAGE, hami.CORES)
GPU_POLICY = "hami.io/gpu-scheduler-policy"


@dataclass(frozen=True, slots=True)
class CardRequest:
    """What one container wants of each of `count` distinct cards."""

    count: int
    memory_mib: int
    percentage: int
    cores: int

    def grant_on(self, account: "CardAccount") -> DeviceEntry:
        share = min(account.card.devmem * self.percentage // 100, account.physical_mib)
        # The plugin reads 0 MiB as unlimited.
        return DeviceEntry(account.card.id, self.memory_mib or max(1, share), self.cores)


@dataclass(frozen=True, slots=True)
class CardUsage:
    slots: int = 0
    memory_mib: int = 0
    cores: int = 0
    exclusive: bool = False
    """Some container has all 100 cores."""

    @classmethod
    def of(cls, grant: DeviceEntry) -> "CardUsage":
        return cls(1, grant.memory_mib, grant.cores, grant.cores == 100)

    def __add__(self, other: "CardUsage") -> "CardUsage":
        return CardUsage(
            self.slots + other.slots,
            self.memory_mib + other.memory_mib,
            self.cores + other.cores,
            self.exclusive or other.exclusive,
        )

    def or_earlier(self, init: "CardUsage") -> "CardUsage":
        """The peak of this use and an init container's, which ends before this begins."""
        return CardUsage(
            max(self.slots, init.slots),
            max(self.memory_mib, init.memory_mib),
            max(self.cores, init.cores),
            self.exclusive or (init.exclusive and self.slots <= 1),
        )


@dataclass(slots=True)
class CardAccount:
    card: PluginCard
    physical_mib: int
    memory_mib: int
    """Like `cores`, with the scheduler's own overcommit."""
    cores: int
    use: CardUsage = CardUsage()
    holders: list[str] = field(default_factory=list)

    def excesses(self) -> list[str]:
        use = self.use
        measures = [(use.slots, self.card.count, "slots"), (use.memory_mib, self.memory_mib, "MiB")]
        if not self.card.profiles:  # There, slices are what must not overlap.
            measures.append((use.cores, self.cores, "cores"))
        found = [f"{used} of {total} {unit}" for used, total, unit in measures if used > total]
        if use.exclusive and use.slots > 1:
            found.append(f"{use.slots} containers although one has it exclusively")
        return found

    def share(self) -> float:
        """How much of the card is given out, by the scarcer of memory and cores."""
        memory, cores = (
            self.use.memory_mib / max(1, self.card.devmem),
            self.use.cores / max(1, self.card.devcore),
        )
        return min(1.0, max(memory, cores))


def describe(grants: list[DeviceEntry]) -> str:
    return ", ".join(f"{g.uuid} ({g.memory_mib} MiB, {g.cores} cores)" for g in grants) or "nothing"


def ask_of(pod: KubePod, container: KubeContainer, flavour: Flavour) -> CardRequest:
    wanted = rules.amounts(container.resources.requests | container.resources.limits)
    count, memory_mib, cores = wanted[flavour.count], wanted[flavour.memory], min(wanted[flavour.cores], 100)
    if chip := flavour.chip:
        if pod.metadata.annotations.get(hami.VNPU_MODE) != "hami-core":
            memory_mib = min((size for size in chip.templates.values() if 0 < memory_mib <= size), default=0)
        return CardRequest(count, memory_mib or chip.memory_mib, 0, cores)
    percentage = wanted[flavour.percentage] or (0 if memory_mib else 100)
    if flavour is VOLCANO:
        return CardRequest(count, 0 if percentage else memory_mib, percentage, cores)
    return CardRequest(
        count, memory_mib, percentage, 100 if percentage == 100 and flavour.cores not in wanted else cores
    )


def allocation_of(pod: KubePod, flavour: Flavour = NVIDIA) -> list[list[DeviceEntry]]:
    """The scheduler's record, one entry per container if it is well formed. Raises ValueError."""
    entries = hami.decode_devices(pod.metadata.annotations.get(flavour.allocated, ""), flavour.kind)
    if flavour is VOLCANO:  # It has no entries for init containers, and no closing semicolon.
        entries[:0] = ([] for _ in pod.spec.init_containers)
    elif not entries[-1]:
        entries.pop()
    return [[grant for grant in entry if grant.uuid] for entry in entries]


def charges(pod: KubePod, entries: list[list[DeviceEntry]]) -> dict[str, CardUsage]:
    """Per card, the larger of the largest init container and the sum of app containers and sidecars."""
    containers = pod.all_containers
    if len(entries) == len(containers):
        brief = [pod.runs_to_completion(container) for container in containers]
    else:  # Older schedulers leave entries out, so nothing says which are init containers.
        brief = [False] * len(entries)
    charged: dict[str, CardUsage] = {}
    for grant in (grant for entry, ends in zip(entries, brief, strict=True) if not ends for grant in entry):
        charged[grant.uuid] = charged.get(grant.uuid, CardUsage()) + CardUsage.of(grant)
    if not _initialized(pod):
        for grant in (grant for entry, ends in zip(entries, brief, strict=True) if ends for grant in entry):
            charged[grant.uuid] = charged.get(grant.uuid, CardUsage()).or_earlier(CardUsage.of(grant))
    return charged


def _initialized(pod: KubePod) -> bool:
    exited = {
        status.name
        for status in pod.status.init_container_statuses
        if status.state.terminated and status.state.terminated.exit_code == 0
    }
    return all(c.name in exited for c in pod.spec.init_containers if pod.runs_to_completion(c))


def allows(annotations: Mapping[str, str], card: PluginCard, flavour: Flavour) -> bool:
    """Whether a pod's choice of type, UUID and mode lets it use this card."""

    def listed(key: str) -> list[str]:
        return [item.strip() for item in annotations.get(key, "").split(",") if item.strip()]

    def has_type(names: list[str]) -> bool:
        return any(name.lower() in card.type.lower() for name in names)

    uuids, excluded = map(listed, flavour.uuid_lists)
    if (uuids and card.id not in uuids) or card.id in excluded:
        return False
    types = listed("nvidia.com/use-gputype")
    return bool(flavour.chip) or (
        (not types or has_type(types))
        and not has_type(listed("nvidia.com/nouse-gputype"))
        and card.mode in annotations.get(flavour.mode, card.mode)
    )


def fits_cards(pod: KubePod, accounts: Iterable[CardAccount], flavour: Flavour) -> bool:
    """Containers take cards greedily, so the order matters: say yes only if both policies find room."""
    usable = [account for account in accounts if allows(pod.metadata.annotations, account.card, flavour)]
    return all(_fits_greedily(pod, usable, flavour, fullest_first=order) for order in (True, False))


def _fits_greedily(pod: KubePod, usable: list[CardAccount], flavour: Flavour, *, fullest_first: bool) -> bool:
    accounts = [replace(account) for account in usable]
    annotations = pod.metadata.annotations
    same_numa = annotations.get("nvidia.com/numa-bind") in hami.TRUE
    idle_only = "mutex" in annotations.get(GPU_POLICY, "")
    for container in pod.all_containers:
        ask = ask_of(pod, container, flavour)
        if not ask.count:
            continue
        groups: dict[int, list[CardAccount]] = {}
        for account in sorted(accounts, key=CardAccount.share, reverse=fullest_first):
            if _has_room(account, ask) and not (idle_only and account.use.slots):
                groups.setdefault(account.card.numa if same_numa else 0, []).append(account)
        chosen = next((group[: ask.count] for group in groups.values() if len(group) >= ask.count), None)
        if chosen is None:
            return False
        if not pod.runs_to_completion(container):
            for account in chosen:
                account.use += CardUsage.of(ask.grant_on(account))
    return True


def _has_room(account: CardAccount, ask: CardRequest) -> bool:
    use, memory_mib = account.use, ask.grant_on(account).memory_mib
    return (
        use.slots < account.card.count
        and memory_mib <= min(account.physical_mib, account.memory_mib - use.memory_mib)
        and use.cores + ask.cores <= account.cores
        and not (use.exclusive or (ask.cores == 100 and use.slots))
        and not (ask.cores == 0 and account.cores and use.cores == account.cores)
    )
