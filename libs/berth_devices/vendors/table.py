"""The names, units and keys of each backend, as HAMi v2.10 has them."""

from berth_devices.vendors.backend import Row
from berth_model.api.config import vendors
from berth_model.api.config.devices import DeviceConfig
from berth_model.api.devices import WHOLE


def _selection(domain: str, what: str = "gpuuuid") -> tuple[str, str]:
    return f"{domain}/use-{what}", f"{domain}/nouse-{what}"


def hygon(settings: DeviceConfig) -> list[Row]:
    own = settings.hygon
    row = Row(
        word="dcu",
        type="DCU",
        count=own.resource_count_name,
        memory=own.resource_memory_name,
        cores=own.resource_core_name,
        unit_mib=own.memory_factor or 1,
        default_cores=WHOLE,
        register="hami.io/node-dcu-register",
        handshake="hami.io/node-handshake-dcu",
        by_id=_selection("hygon.com"),
        by_model=_selection("hygon.com", "dcutype"),
    )
    return [row]


def iluvatar(settings: DeviceConfig) -> list[Row]:
    return [
        Row(
            word=chip.common_word,
            type=chip.common_word,
            count=chip.resource_count_name,
            memory=chip.resource_memory_name,
            cores=chip.resource_core_name,
            unit_mib=256,
            register=f"hami.io/node-{chip.common_word}-register",
            handshake=f"hami.io/node-handshake-{chip.common_word}",
            by_id=(f"hami.io/use-{chip.common_word}-uuid", f"hami.io/no-use-{chip.common_word}-uuid"),
        )
        for chip in settings.iluvatars
    ]


def amd(settings: DeviceConfig) -> list[Row]:
    own = settings.amd or vendors.AmdSettings()
    row = Row(
        word="amd",
        type="AMD",
        count=own.resource_count_name,
        memory=own.resource_memory_name,
        cores=own.resource_core_name,
        default_cores=WHOLE,
        register="hami.io/node-amd-register",
        by_id=_selection("amd.com", "gpu-uuid"),
        by_model=_selection("amd.com", "gputype"),
        has_stock_plugin=True,
        is_configured=settings.amd is not None,
    )
    return [row]


def biren(settings: DeviceConfig) -> list[Row]:
    row = Row(
        word="Biren",
        type="Biren",
        count=(settings.biren or vendors.BirenSettings()).resource_count_name,
        register="hami.io/node-biren-register",
        handshake="hami.io/node-handshake-biren",
        by_id=_selection("birentech.com"),
        has_stock_plugin=True,
        is_configured=settings.biren is not None,
    )
    return [row]


def vastai(settings: DeviceConfig) -> list[Row]:
    row = Row(
        word="Vastai",
        type="Vastai",
        count=(settings.vastai or vendors.VastaiSettings()).resource_count_name,
        register="hami.io/node-va-register",
        handshake="hami.io/node-handshake-va",
        by_id=_selection("vastaitech.com"),
        has_stock_plugin=True,
        is_configured=settings.vastai is not None,
    )
    return [row]


def cambricon(settings: DeviceConfig) -> list[Row]:
    own = settings.cambricon
    row = Row(
        word="cambricon-mlu",
        type="MLU",
        count=own.resource_count_name,
        memory=own.resource_memory_name,
        cores=own.resource_core_name,
        unit_mib=256,
        default_cores=WHOLE,
        by_id=_selection("cambricon.com"),
    )
    return [row]


def mthreads(settings: DeviceConfig) -> list[Row]:
    own = settings.mthreads
    row = Row(
        word="mthreads-vgpu",
        type="Mthreads",
        count=own.resource_count_name,
        memory=own.resource_memory_name,
        cores=own.resource_core_name,
        unit_mib=512,
        by_id=_selection("mthreads.ai"),
    )
    return [row]


def metax(settings: DeviceConfig) -> list[Row]:
    row = Row(
        word="metax-gpu",
        type="Metax-GPU",
        count=(settings.metax or vendors.MetaxSettings()).resource_count_name,
        default_cores=WHOLE,
        has_stock_plugin=True,
        is_configured=settings.metax is not None,
    )
    return [row]


def enflame(settings: DeviceConfig) -> list[Row]:
    row = Row(
        word="enflame-gcu",
        type="GCU",
        count=(settings.enflame or vendors.EnflameSettings()).resource_count_name,
        default_cores=WHOLE,
        has_stock_plugin=True,
        is_configured=settings.enflame is not None,
    )
    return [row]
