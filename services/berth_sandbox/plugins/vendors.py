"""The cards of HAMi's other vendors, and what each vendor's plugin publishes about them."""

import uuid
from dataclasses import dataclass
from typing import Literal

import msgspec

from berth_sandbox.objects import KubeNode
from berth_sandbox.plugins.flavours import Flavour
from berth_sandbox.plugins.hami import PluginCard

VendorName = Literal[
    "hygon", "iluvatar", "amd", "biren", "vastai", "cambricon", "mthreads", "metax", "enflame"
]

HARDWARE = "sandbox.berth.dev/vendor-cards"
DIES_PER_BOARD = 2


@dataclass(frozen=True)
class Vendor:
    names: Flavour
    model: str
    card_id: str
    slots: int
    memory_mib: int
    cores: int
    register_form: Literal["text", "json", "capacity"]
    advertises: tuple[Literal["count", "memory", "cores"], ...] = ("count",)
    unit_mib: int = 1
    default_cores: int = 100
    type_lists: tuple[str, str] = ("", "")
    first_index: int = 0
    drains_record: bool = False
    """The plugin erases `allocated`, and leaves `to_allocate` alone."""

    @property
    def record(self) -> str:
        """The annotation that outlasts the handover."""
        return self.names.to_allocate if self.drains_record else self.names.allocated

    @property
    def drained(self) -> str:
        return self.names.allocated if self.drains_record else self.names.to_allocate


def _names(
    kind: str,
    key: str,
    count: str,
    memory: str = "",
    cores: str = "",
    register: str = "",
    uuid_lists: tuple[str, str] | None = None,
) -> Flavour:
    domain = count.partition("/")[0]
    return Flavour(
        count,
        memory and f"{domain}/{memory}",
        "",
        cores and f"{domain}/{cores}",
        register and f"hami.io/node-{register}-register",
        f"hami.io/{key}-devices-to-allocate",
        f"hami.io/{key}-devices-allocated",
        uuid_lists or (f"{domain}/use-gpuuuid", f"{domain}/nouse-gpuuuid"),
        "",
        kind,
    )


VENDORS: dict[VendorName, Vendor] = {
    "hygon": Vendor(
        _names("DCU", "dcu", "hygon.com/dcunum", "dcumem", "dcucores", "dcu"),
        model="DCU-K100_AI",
        card_id="DCU-{serial}",
        slots=4,
        memory_mib=65520,
        cores=100,
        register_form="text",
        type_lists=("hygon.com/use-dcutype", "hygon.com/nouse-dcutype"),
    ),
    "iluvatar": Vendor(
        _names(
            "BI-V150",
            "BI-V150",
            "iluvatar.ai/BI-V150-vgpu",
            "BI-V150.vMem",
            "BI-V150.vCore",
            "BI-V150",
            ("hami.io/use-BI-V150-uuid", "hami.io/no-use-BI-V150-uuid"),
        ),
        model="BI-V150",
        card_id="GPU-{uuid}",
        slots=10,
        memory_mib=32768,
        cores=100,
        register_form="text",
        advertises=("count", "memory", "cores"),
        unit_mib=256,
        default_cores=0,
    ),
    "amd": Vendor(
        _names(
            "AMD Instinct MI300X",
            "amd",
            "amd.com/gpu",
            "gpumem",
            "gpucores",
            "amd",
            ("amd.com/use-gpu-uuid", "amd.com/nouse-gpu-uuid"),
        ),
        model="AMD Instinct MI300X",
        card_id="{uuid}",
        slots=10,
        memory_mib=196592,
        cores=304,
        register_form="json",
        type_lists=("amd.com/use-gputype", "amd.com/nouse-gputype"),
        first_index=1,  # The number of the DRM device, after the mainboard's own graphics.
    ),
    "biren": Vendor(
        _names("Biren", "Biren", "birentech.com/gpu", register="biren"),
        model="Biren166M",
        card_id="card_{index}",
        slots=1,
        memory_mib=65536,
        cores=0,
        register_form="json",
        drains_record=True,
    ),
    "vastai": Vendor(
        _names("Vastai", "Vastai", "vastaitech.com/va", register="va"),
        model="Vastai",
        card_id="{index}-0-batch-0",
        slots=1,
        memory_mib=0,
        cores=0,
        register_form="json",
    ),
    "cambricon": Vendor(
        _names("MLU", "cambricon-mlu", "cambricon.com/vmlu", "mlu.smlu.vmemory", "mlu.smlu.vcore"),
        model="MLU",
        card_id="{node}-cambricon-mlu-{index}",
        slots=100,
        memory_mib=24576,
        cores=100,
        register_form="capacity",
        advertises=("memory", "cores"),
        unit_mib=256,
    ),
    "mthreads": Vendor(
        _names(
            "Mthreads",
            "mthreads-vgpu",
            "mthreads.com/vgpu",
            "sgpu-memory",
            "sgpu-core",
            uuid_lists=("mthreads.ai/use-gpuuuid", "mthreads.ai/nouse-gpuuuid"),
        ),
        model="Mthreads",
        card_id="{node}-mthreads-{index}",
        slots=100,
        memory_mib=49152,
        cores=16,
        register_form="capacity",
        advertises=("memory", "cores"),
        unit_mib=512,
        default_cores=0,
    ),
    "metax": Vendor(
        _names("Metax-GPU", "metax-gpu", "metax-tech.com/gpu", uuid_lists=("", "")),
        model="Metax-GPU",
        card_id="{node}-metax-{index}",
        slots=1,
        memory_mib=65536,
        cores=100,
        register_form="capacity",
    ),
    "enflame": Vendor(
        _names("GCU", "enflame-gcu", "enflame.com/gcu", uuid_lists=("", "")),
        model="GCU",
        card_id="{node}-GCU-{index}",
        slots=1,
        memory_mib=100,
        cores=100,
        register_form="capacity",
    ),
}


class Hardware(msgspec.Struct, frozen=True):
    """What is in the machine, whatever its register says."""

    name: VendorName
    count: int

    @property
    def vendor(self) -> Vendor:
        return VENDORS[self.name]

    def cards(self, node_name: str) -> list[PluginCard]:
        vendor, cards = self.vendor, []
        for index in range(vendor.first_index, vendor.first_index + self.count):
            unique = uuid.uuid5(uuid.NAMESPACE_DNS, f"{index}.{node_name}")
            card_id = vendor.card_id.format(
                node=node_name, index=index, uuid=unique, serial=unique.hex[:14].upper()
            )
            die = {"DeviceStrategy": "die", "AIC": f"board-{index // DIES_PER_BOARD}"}
            cards.append(
                PluginCard(
                    card_id,
                    index,
                    vendor.slots,
                    vendor.memory_mib,
                    vendor.cores,
                    vendor.model,
                    health=True,
                    custominfo=die if self.name == "vastai" else None,
                )
            )
        return cards

    def resources(self) -> dict[str, int]:
        vendor, names = self.vendor, self.vendor.names
        per_card = {
            "count": (names.count, vendor.slots),
            "memory": (names.memory, vendor.memory_mib // vendor.unit_mib),
            "cores": (names.cores, vendor.cores),
        }
        return {name: self.count * amount for name, amount in (per_card[it] for it in vendor.advertises)}

    def annotations(self, node_name: str) -> dict[str, str]:
        vendor, cards = self.vendor, self.cards(node_name)
        annotations = {HARDWARE: msgspec.json.encode(self).decode()}
        if vendor.register_form == "json":
            annotations[vendor.names.register] = msgspec.json.encode(cards).decode()
        elif vendor.register_form == "text":
            annotations[vendor.names.register] = "".join(
                f"{it.id},{it.count},{it.devmem},{it.devcore},{it.type},0,true,{it.index},hami:"
                for it in cards
            )
        return annotations


def hardware_of(node: KubeNode) -> Hardware | None:
    try:
        return msgspec.json.decode(node.metadata.annotations[HARDWARE], type=Hardware)
    except (KeyError, msgspec.DecodeError):
        return None


def cards_on(node: KubeNode, vendor: Vendor) -> list[PluginCard]:
    hardware = hardware_of(node)
    return hardware.cards(node.metadata.name) if hardware and hardware.vendor is vendor else []
