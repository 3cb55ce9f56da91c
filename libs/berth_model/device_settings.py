"""The sections of the configuration that concern devices. `DeviceConfig` has the keys of HAMi's own file."""

from typing import Annotated, Literal

import msgspec

from berth_model.settings import Name, Section

Amount = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Size = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
Factor = Annotated[int, msgspec.Meta(ge=0, le=2**20)]  # HAMi reads 0 as 1.
Ratio = Annotated[float, msgspec.Meta(ge=1, le=100)]
PluginRatio = Annotated[float, msgspec.Meta(ge=0, le=100)]
# It becomes part of annotation keys and of device strings.
Word = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]*\Z", max_length=40)]
CorePolicy = Literal["default", "force", "disable"]


class NvidiaSettings(Section, frozen=True):
    resource_count_name: Name = "nvidia.com/gpu"
    resource_memory_name: Name = "nvidia.com/gpumem"
    resource_memory_percentage_name: Name = "nvidia.com/gpumem-percentage"
    resource_core_name: Name = "nvidia.com/gpucores"
    resource_priority_name: Name = "nvidia.com/priority"
    default_memory: Amount = 0
    default_cores: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    default_count: Annotated[int, msgspec.Meta(ge=0, le=256)] = msgspec.field(default=1, name="defaultGPUNum")
    memory_factor: Factor = 1
    # The plugin has applied this already. It serves only to tell how large a card really is.
    device_memory_scaling: PluginRatio = 1.0
    gpu_core_policy: CorePolicy = "default"
    runtime_class_name: str = ""
    overwrite_env: bool = False

    def __post_init__(self) -> None:
        if self.resource_count_name.startswith("volcano.sh/"):
            raise ValueError("this is the file of Volcano's plugin; set volcanoVgpu.gpuMemoryFactor instead")


class Template(Section, frozen=True):
    name: Word
    memory: Size


class Chip(Section, frozen=True):
    common_word: Word
    resource_name: Name
    resource_memory_name: Name
    memory_allocatable: Size
    memory_capacity: Amount = 0
    resource_core_name: str = ""
    memory_factor: Factor = 1
    super_pod: bool = False
    runtime_class_name: str = ""
    overwrite_env: bool = False
    templates: tuple[Template, ...] = ()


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
    configs: tuple[Chip, ...] = (
        _chip("Ascend910A", 32768, vir02=2184, vir04=4369, vir08=8738, vir16=17476),
        _chip("Ascend910B2", 65536, vir03_1c_8g=8192, vir06_1c_16g=16384, vir12_3c_32g=32768),
        _chip("Ascend910B3", 65536, vir05_1c_16g=16384, vir10_3c_32g=32768),
        _chip("Ascend910B4-1", 65536, vir05_1c_16g=16384, vir10_3c_32g=32768),
        _chip("Ascend910B4", 32768, vir05_1c_8g=8192, vir10_3c_16g=16384),
        _chip("Ascend910C", 65536, vir05_1c_16g=16384, vir10_3c_32g=32768),
        _chip("Ascend310P", 21527, 24576, vir01=3072, vir02=6144, vir04=12288),
    )


class DeviceConfig(Section, frozen=True, cache_hash=True):
    nvidia: NvidiaSettings = NvidiaSettings()
    vnpus: VnpuSettings = VnpuSettings()


class NodeOvercommit(Section, frozen=True):
    """What it leaves out is as for the whole cluster."""

    selector: dict[str, str]
    cores: Ratio | None = None
    memory: Ratio | None = None
    device_memory_scaling: PluginRatio | None = None


class OvercommitSettings(Section, frozen=True):
    """Berth's own ratios for NVIDIA cards. They come on top of the plugin's."""

    cores: Ratio = 1.0
    memory: Ratio = 1.0
    nodes: tuple[NodeOvercommit, ...] = ()  # The first that matches counts.


class VolcanoVgpuSettings(Section, frozen=True):
    gpu_memory_factor: Annotated[int, msgspec.Meta(ge=1, le=2**20)] = 1


class WebhookSettings(Section, frozen=True):
    force_overwrite_default_scheduler: bool = True
    cuda_disable_control: Literal["warn", "refuse"] = "warn"
    skip_namespaces: tuple[Name, ...] = ()  # Besides Kubernetes' own.
