"""The programs that check the chart, the Compose file and the alert rules. Only the tests need them."""

import shutil
import sys
from pathlib import Path

from berth_model.errors import BadInput
from berth_servers import cache, debian
from berth_servers.process import ProcessFailed
from berth_servers.programs import from_conda

HELM_VERSION = "4"
COMPOSE_VERSION = "5"
_HOW_TO_INSTALL_PROMTOOL = "install Prometheus with your package manager, or put promtool on PATH"


async def fetch_helm() -> Path:
    prefix = cache.cache_dir() / f"helm-{HELM_VERSION}"
    return await from_conda("Helm", [f"kubernetes-helm {HELM_VERSION}.*"], prefix) / "helm"


async def fetch_compose() -> Path:
    prefix = cache.cache_dir() / f"compose-{COMPOSE_VERSION}"
    return await from_conda("Compose", [f"docker-compose {COMPOSE_VERSION}.*"], prefix) / "docker-compose"


async def fetch_promtool() -> Path:
    """conda-forge's Prometheus comes without it."""
    if found := shutil.which("promtool"):
        return Path.cwd() / found

    async def install(prefix: Path, scratch: Path) -> None:
        if not debian.is_available():
            raise BadInput(f"promtool is not on PATH: {_HOW_TO_INSTALL_PROMTOOL}")
        print("Fetching promtool", file=sys.stderr, flush=True)
        try:
            await debian.unpack("prometheus", prefix, scratch / "prometheus")
            if not (prefix / "usr/bin/promtool").exists():
                # Later releases have a package for it alone.
                await debian.unpack("promtool", prefix, scratch / "promtool")
        except ProcessFailed as error:
            raise BadInput(f"promtool is not on PATH, and {error}: {_HOW_TO_INSTALL_PROMTOOL}") from error

    prefix = cache.cache_dir() / "promtool"
    await cache.install_once(prefix, install)
    return prefix / "usr/bin/promtool"


async def fetch_tools() -> None:
    await fetch_helm()
    await fetch_compose()
    await fetch_promtool()
