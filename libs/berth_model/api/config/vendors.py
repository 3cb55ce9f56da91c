"""The sections of HAMi's device-config.yaml for vendors other than NVIDIA and Huawei."""

from typing import ClassVar

import msgspec

from berth_model.api.config.section import Factor, Name, Section, Word


class VendorSection(Section, frozen=True):
    """Its text is the names of resources and models, which a hashed export keeps."""


class HygonSettings(VendorSection, frozen=True):
    resource_count_name: Name = "hygon.com/dcunum"
    """The resource that asks for a number of cards."""
    resource_memory_name: Name = "hygon.com/dcumem"
    """The resource that asks for memory on each card."""
    resource_core_name: Name = "hygon.com/dcucores"
    """The resource that asks for a percentage of each card's cores."""
    memory_factor: Factor = 1
    """MiB in one unit of the memory resource. 0 counts as 1."""


class IluvatarChip(VendorSection, frozen=True):
    common_word: Word
    """The chip's name in annotations, such as `BI-V150`."""
    resource_count_name: Name
    """The resource that asks for a number of cards."""
    resource_memory_name: Name
    """The resource that asks for memory on each card, in units of 256 MiB."""
    resource_core_name: Name
    """The resource that asks for a percentage of a card's cores."""


ILUVATAR_CHIPS = tuple(
    IluvatarChip(word, f"iluvatar.ai/{word}-vgpu", f"iluvatar.ai/{word}.vMem", f"iluvatar.ai/{word}.vCore")
    for word in ("MR-V100", "MR-V50", "BI-V150", "BI-V100")
)


class AmdSettings(VendorSection, frozen=True):
    resource_count_name: Name = "amd.com/gpu"
    """The resource that asks for a number of cards."""
    resource_memory_name: Name = "amd.com/gpumem"
    """The resource that asks for MiB on each card."""
    resource_core_name: Name = "amd.com/gpucores"
    """The resource that asks for a percentage of each card's compute units."""


class BirenSettings(VendorSection, frozen=True):
    resource_count_name: Name = "birentech.com/gpu"
    """The resource that asks for a number of cards."""


class VastaiSettings(VendorSection, frozen=True):
    resource_count_name: Name = "vastaitech.com/va"
    """The resource that asks for a number of cards or dies."""


class CambriconSettings(VendorSection, frozen=True):
    resource_count_name: Name = "cambricon.com/vmlu"
    """The resource that asks for a share of a card."""
    resource_memory_name: Name = "cambricon.com/mlu.smlu.vmemory"
    """The resource that asks for its memory, in units of 256 MiB."""
    resource_core_name: Name = "cambricon.com/mlu.smlu.vcore"
    """The resource that asks for a percentage of its cores."""


class MthreadsSettings(VendorSection, frozen=True):
    resource_count_name: Name = "mthreads.com/vgpu"
    """The resource that asks for a number of cards."""
    resource_memory_name: Name = "mthreads.com/sgpu-memory"
    """The resource that asks for memory on all of them together, in units of 512 MiB."""
    resource_core_name: Name = "mthreads.com/sgpu-core"
    """The resource that asks for cores on all of them together, in sixteenths of a card."""


class MetaxSettings(VendorSection, frozen=True):
    unread_keys: ClassVar[tuple[str, ...]] = ("resourceVCountName",)

    resource_count_name: Name = "metax-tech.com/gpu"
    """The resource that asks for a number of whole cards."""


class EnflameSettings(VendorSection, frozen=True):
    unread_keys: ClassVar[tuple[str, ...]] = ("resourceNameVGCU", "resourceNameDRSGCU")

    resource_count_name: Name = msgspec.field(default="enflame.com/gcu", name="resourceNameGCU")
    """The resource that asks for a number of whole cards."""
