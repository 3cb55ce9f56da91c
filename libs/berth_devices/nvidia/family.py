"""The NVIDIA family: what HAMi's plugin registers on a node and needs on a pod."""

from collections.abc import Mapping, Sequence

from berth_devices.hami.device_string import Share, decode_device_string, encode_device_string, is_drained
from berth_devices.hami.lock import HamiLock
from berth_devices.hami.register import decode_register
from berth_devices.nvidia import cards
from berth_devices.nvidia import request as requests
from berth_model.config import Config
from berth_model.devices import Device, DeviceRequest, Grant, Stage, charge_of
from berth_model.errors import BadInput
from berth_model.family import Handover, NodeLock, NodeView, PodView
from berth_model.ledger import Account
from berth_model.objects import Allocation
from berth_model.reasons import Miss
from berth_model.text import printable

REGISTER = "hami.io/node-nvidia-register"
HANDSHAKE = "hami.io/node-handshake"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
ALLOCATED = "hami.io/vgpu-devices-allocated"
NODE = "hami.io/vgpu-node"
BIND_PHASE = "hami.io/bind-phase"


class Nvidia:
    name = requests.FAMILY
    lock: NodeLock = HamiLock()

    def virtual_resources(self, config: Config) -> frozenset[str]:
        return frozenset((*requests.SIZES, requests.PRIORITY))

    def read_devices(self, node: NodeView, config: Config) -> tuple[Device, ...]:
        if REGISTER not in node.annotations:
            if HANDSHAKE in node.annotations and node.allocatable.get(requests.COUNT):
                # Its count is one of slots. Taking it for whole cards would fail pods at the kubelet.
                raise BadInput(f"annotation {REGISTER} is missing; restart HAMi's device plugin")
            return ()
        try:
            registered = decode_register(node.annotations[REGISTER])
        except BadInput as error:
            raise BadInput(f"annotation {REGISTER}: {error}") from None
        # The plugin lists its cards in a different order each time.
        return tuple(
            Device(
                family=self.name,
                id=card.id,
                index=card.index,
                model=printable(card.type, 128),
                slots=card.count,
                memory_mib=card.devmem,
                cores=card.devcore,
                numa=card.numa,
                healthy=card.health,
                mode=printable(card.mode, 32),
            )
            for card in sorted(registered, key=lambda card: (card.index, card.id))
        )

    def read_request(self, pod: PodView, config: Config) -> DeviceRequest | None:
        return requests.read_request(pod)

    def guess_request(self, pod: PodView, config: Config) -> DeviceRequest | None:
        return requests.guess_request(pod)

    def unsupported(self, pod: PodView, config: Config) -> list[str]:
        return requests.unsupported(pod)

    def lint(self, pod: PodView, config: Config) -> list[str]:
        return [
            f"{size} is an annotation here, where it does nothing; put it under the container's limits."
            for size in requests.SIZES
            if size in pod.annotations
        ]

    def read_grants(self, pod: PodView, config: Config) -> tuple[Grant, ...]:
        try:
            entries = decode_device_string(pod.annotations.get(ALLOCATED, ""))
        except BadInput as error:
            raise BadInput(f"annotation {ALLOCATED}: {error}") from None
        # Some schedulers leave entries out. Then positions mean nothing, and all may run together.
        positional = len(entries) == len(pod.containers)
        return tuple(
            Grant(
                device=share.uuid.partition("[")[0],  # Old MIG records add the instance in brackets.
                memory_mib=share.memory,
                cores=share.cores,
                container=position,
                stage=pod.containers[position].stage if positional else Stage.APP,
                exclusive=share.cores >= requests.WHOLE,
            )
            for position, shares in enumerate(entries)
            for share in shares
            if share.uuid
        )

    def awaits_devices(self, annotations: Mapping[str, str]) -> bool:
        return annotations.get(BIND_PHASE) != "failed" and not is_drained(annotations.get(TO_ALLOCATE, ""))

    def choose(self, request: DeviceRequest, account: Account, config: Config) -> tuple[Grant, ...] | Miss:
        return cards.choose(request, account, request.policy or config.gpu_scheduler_policy)

    def recheck(self, request: DeviceRequest, grants: Sequence[Grant], account: Account) -> Miss | None:
        return cards.recheck(request, grants, account)

    def assume_worst(self, request: DeviceRequest, account: Account) -> tuple[Grant, ...]:
        return tuple(cards.grant_for(ask, card) for ask in request.asks for card in cards.cards_of(account))

    def quota_use(self, request: DeviceRequest, grants: Sequence[Grant], config: Config) -> dict[str, int]:
        uses = charge_of(grants).values()
        return {
            requests.MEMORY: sum(use.memory_mib for use in uses),
            requests.CORES: sum(use.cores for use in uses),
        }

    def handover(self, request: DeviceRequest, allocation: Allocation, now_ms: int) -> Handover:
        containers: list[list[Share]] = [[] for _ in range(request.containers)]
        for grant in allocation.grants:
            containers[grant.container].append(Share(grant.device, "NVIDIA", grant.memory_mib, grant.cores))
        devices, now = encode_device_string(containers), str(now_ms // 1000)
        annotations = {
            TO_ALLOCATE: devices,
            ALLOCATED: devices,
            NODE: allocation.node,
            "hami.io/vgpu-time": now,
            "hami.io/bind-time": now,
            BIND_PHASE: "allocating",
        }
        return Handover(annotations, labels={NODE: allocation.node})
