"""What a stock program's chart would provide: its CRDs, and its file of settings."""

import asyncio
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
import yaml

from berth_kube.client import Api, Patch

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_TIMEOUT_SECONDS = 60


async def install_crds(api: Api, files: Iterable[Path]) -> None:
    """Volcano's go over Berth's own, as when its chart is installed later."""
    for file in sorted(files):
        crd = yaml.load(file.read_text(), yaml.CSafeLoader)
        path = f"{_CRDS}/{crd['metadata']['name']}"
        await api.patch(f"{path}?fieldManager=helm&force=true", crd, Patch.APPLY)
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            while not _is_established(await api.get(path)):  # noqa: ASYNC110
                await asyncio.sleep(0.05)


def write_settings(folder: Path, name: str, settings: Mapping[str, object]) -> Path:
    """In a folder of its own, since Volcano reloads it whenever anything there changes."""
    file = folder / name / "settings.yaml"
    file.parent.mkdir()
    file.write_text(yaml.dump(settings))
    return file


def _is_established(crd: bytes) -> bool:
    conditions = msgspec.json.decode(crd)["status"]["conditions"] or ()
    return any((it["type"], it["status"]) == ("Established", "True") for it in conditions)
