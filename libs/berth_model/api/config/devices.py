"""The sections of the configuration that concern devices. `DeviceConfig` has the keys of HAMi's own file."""

from typing import Annotated, ClassVar, Literal

import msgspec

from berth_model.api.config import vendors
from berth_model.api.config.section import Factor, Name, Section, Word

Amount = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Size = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
Ratio = Annotated[float, msgspec.Meta(ge=1, le=100)]
PluginRatio = Annotated[float, msgspec.Meta(ge=0, le=100)]
CorePolicy = Literal["default", "force", "disable"]


class NvidiaSettings(Section, frozen=True):
    resource_count_name: Name = "nvidia.com/gpu"
    """The resource that asks for a number of cards."""
    resource_memory_name: Name = "nvidia.com/gpumem"
    """The resource that asks for memory on each card."""
    resource_memory_percentage_name: Name = "nvidia.com/gpumem-percentage"
    """The resource that asks for a percentage of each card's memory."""
    resource_core_name: Name = "nvidia.com/gpucores"
    """The resource that asks for a percentage of each card's cores."""
    resource_priority_name: Name = "nvidia.com/priority"
    """The resource that names the run-time class in HAMi-core."""
    default_memory: Amount = 0
    """MiB for a container that names no memory. 0 is the whole card."""
    default_cores: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    """Percent for a container that names no cores, and does not have its cards alone."""
    default_count: Annotated[int, msgspec.Meta(ge=0, le=256)] = msgspec.field(default=1, name="defaultGPUNum")
    """The count that the webhook adds to a container that names only a size. 0 adds none."""
    memory_factor: Factor = 1
    """MiB in one unit of the memory resource. 0 counts as 1."""
    device_memory_scaling: PluginRatio = 1.0
    """The plugin's ratio. It has applied it already, so this only tells how large a card really is."""
    gpu_core_policy: CorePolicy = "default"
    """Unless it is `default`, the webhook sets `GPU_CORE_UTILIZATION_POLICY` to this."""
    runtime_class_name: str = ""
    """The runtime class that the webhook gives to pods with cards."""
    overwrite_env: bool = False
    """The webhook sets `NVIDIA_VISIBLE_DEVICES=none` in containers that ask for no card."""

    def __post_init__(self) -> None:
        if self.resource_count_name.startswith("volcano.sh/"):
            raise ValueError("this is the file of Volcano's plugin; set volcanoVgpu.gpuMemoryFactor instead")


class Template(Section, frozen=True):
    name: Word
    """The plugin's name for the slice."""
    memory: Size
    """Its MiB."""


class Chip(Section, frozen=True):
    common_word: Word
    """The chip's name in annotations, such as `Ascend910B3`."""
    resource_name: Name
    """The resource that asks for a number of chips."""
    resource_memory_name: Name
    """The resource that asks for memory on each chip."""
    memory_allocatable: Size
    """The MiB that a whole chip is charged."""
    memory_capacity: Amount = 0
    """The most MiB that a container may ask for, if that is above `memoryAllocatable`."""
    resource_core_name: str = ""
    """The resource that asks for a percentage of cores, in soft mode."""
    memory_factor: Factor = 1
    """MiB in one unit of the memory resource. 0 counts as 1."""
    super_pod: bool = False
    """Whole chips come in pairs."""
    runtime_class_name: str = ""
    """The runtime class that the webhook gives to pods with these chips."""
    overwrite_env: bool = False
    """The webhook empties `ASCEND_VISIBLE_DEVICES` in containers that ask for no chip."""
    templates: tuple[Template, ...] = ()
    """The slices that a request is rounded up to."""


def _chip(word: str, memory: int, capacity: int = 0, **templates: int) -> Chip:
    resource = f"huawei.com/{word}"
    return Chip(
        word,
        resource,
        f"{resource}-memory",
        memory,
        capacity or memory,
        f"{resource}-core",
        super_pod=word == "Ascend910C",
        templates=tuple(Template(name, size) for name, size in templates.items()),
    )


class VnpuSettings(Section, frozen=True):
    hami_vnpu_core: bool = False
    """Whether a node without the annotation `hami-vnpu-core` is in soft mode."""
    configs: tuple[Chip, ...] = (
        _chip("Ascend910A", 32768, vir02=2184, vir04=4369, vir08=8738, vir16=17476),
        _chip("Ascend910B2", 65536, vir03_1c_8g=8192, vir06_1c_16g=16384, vir12_3c_32g=32768),
        _chip("Ascend910B3", 65536, vir05_1c_16g=16384, vir10_3c_32g=32768),
        _chip("Ascend910B4-1", 65536, vir05_1c_16g=16384, vir10_3c_32g=32768),
        _chip("Ascend910B4", 32768, vir05_1c_8g=8192, vir10_3c_16g=16384),
        _chip("Ascend910C", 65536, vir05_1c_16g=16384, vir10_3c_32g=32768),
        _chip("Ascend310P", 21527, 24576, vir01=3072, vir02=6144, vir04=12288),
    )
    """The kinds of chip. A list replaces HAMi's seven, which are built in."""


class DeviceConfig(Section, frozen=True, cache_hash=True):
    unread_keys: ClassVar[tuple[str, ...]] = ("iluvatar",)  # Of older versions, for another plugin.

    nvidia: NvidiaSettings = NvidiaSettings()
    """For [HAMi's NVIDIA plugin](hami.md#nvidia-resources)."""
    vnpus: VnpuSettings = VnpuSettings()
    """For [HAMi's Ascend plugin](hami.md#hamis-ascend-backend)."""
    hygon: vendors.HygonSettings = vendors.HygonSettings()
    """For Hygon's DCUs."""
    iluvatars: tuple[vendors.IluvatarChip, ...] = vendors.ILUVATAR_CHIPS
    """Iluvatar's kinds of chip. A list replaces HAMi's four, which are built in."""
    cambricon: vendors.CambriconSettings = vendors.CambriconSettings()
    """For Cambricon's MLUs."""
    mthreads: vendors.MthreadsSettings = vendors.MthreadsSettings()
    """For Moore Threads' GPUs."""
    amd: vendors.AmdSettings | None = None
    """For AMD's GPUs. With this section, even an empty one, the webhook also takes pods that name only a count."""
    biren: vendors.BirenSettings | None = None
    """For Biren's GPUs. The webhook takes their pods only with this section, which may be empty."""
    vastai: vendors.VastaiSettings | None = None
    """For Vastai's cards. The webhook takes their pods only with this section, which may be empty."""
    metax: vendors.MetaxSettings | None = None
    """For Metax's whole GPUs. Without this section, which may be empty, they are an ordinary resource."""
    enflame: vendors.EnflameSettings | None = None
    """For Enflame's whole GCUs. Without this section, which may be empty, they are an ordinary resource."""


class NodeOvercommit(Section, frozen=True):
    """What it leaves out is as for the whole cluster."""

    selector: dict[str, str]
    """The labels of the nodes."""
    cores: Ratio | None = None
    """In place of `overcommit.cores`."""
    memory: Ratio | None = None
    """In place of `overcommit.memory`."""
    device_memory_scaling: PluginRatio | None = None
    """The plugin's ratio, if it differs on these nodes."""


class OvercommitSettings(Section, frozen=True):
    cores: Ratio = 1.0
    """How many times a card's cores may be given out."""
    memory: Ratio = 1.0
    """How many times a card's memory may be given out."""
    nodes: tuple[NodeOvercommit, ...] = ()
    """Other ratios for some nodes. The first match counts."""


class VolcanoVgpuSettings(Section, frozen=True):
    gpu_memory_factor: Annotated[int, msgspec.Meta(ge=1, le=2**20)] = 1
    """MiB in one unit of `volcano.sh/vgpu-memory`. It must be the plugin's value."""


class WebhookSettings(Section, frozen=True):
    force_overwrite_default_scheduler: bool = True
    """Take device pods that name `default-scheduler`, as pods that name none do."""
    cuda_disable_control: Literal["warn", "refuse"] = "warn"
    """What to do about a container that lifts its limits with `CUDA_DISABLE_CONTROL`."""
    skip_namespaces: tuple[Name, ...] = ()
    """Namespaces to leave alone, besides Kubernetes' own. HAMi calls them `whitelistNamespaces`."""
