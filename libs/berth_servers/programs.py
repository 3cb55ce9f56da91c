"""Where each program comes from. Only the first call on a machine uses the network."""

import os
import pwd
import shutil
import sys
from pathlib import Path

from berth_model.errors import BadInput
from berth_servers import cache, debian
from berth_servers.process import ProcessFailed

POSTGRES_VERSION = "18"
KUBERNETES_VERSION = "1.34"
ETCD_VERSION = "3.4"
_SYSTEM_CACHE = Path("/var/cache/berth")
_HOW_TO_INSTALL_NATS = "install nats-server 2.9 or later with your package manager, or put it on PATH"


def postgres_account() -> pwd.struct_passwd | None:
    """Postgres refuses to run as root. None means that it runs as the caller."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("nobody")
    except KeyError:
        raise BadInput("Postgres cannot run as root, and there is no account `nobody` to run it as") from None


async def fetch_postgres() -> Path:
    """Returns the folder of postgres, initdb and psql."""
    folder = cache.cache_dir()
    if postgres_account() and not cache.is_open_to_others(folder):
        folder = _SYSTEM_CACHE
    prefix = folder / f"postgres-{POSTGRES_VERSION}"
    return await from_conda("Postgres", [f"postgresql {POSTGRES_VERSION}.*"], prefix)


async def fetch_kubernetes() -> Path:
    """Returns the folder of etcd, kube-apiserver, kube-controller-manager, kube-scheduler and kubectl."""
    specs = [
        f"etcd {ETCD_VERSION}.*",
        f"kubernetes-server {KUBERNETES_VERSION}.*",
        f"kubernetes-client {KUBERNETES_VERSION}.*",
    ]
    return await from_conda("Kubernetes", specs, cache.cache_dir() / f"kubernetes-{KUBERNETES_VERSION}")


async def fetch_nats() -> Path:
    """Returns nats-server itself."""
    if found := shutil.which("nats-server"):
        return Path.cwd() / found

    async def install(prefix: Path, scratch: Path) -> None:
        if not debian.is_available():
            raise BadInput(f"nats-server is not on PATH: {_HOW_TO_INSTALL_NATS}")
        print("Fetching NATS", file=sys.stderr, flush=True)
        try:
            await debian.unpack("nats-server", prefix, scratch)
        except ProcessFailed as error:
            raise BadInput(f"nats-server is not on PATH, and {error}: {_HOW_TO_INSTALL_NATS}") from error

    prefix = cache.cache_dir() / "nats"
    await cache.install_once(prefix, install)
    return next(prefix.glob("usr/*bin/nats-server"))


async def fetch_all() -> None:
    await fetch_nats()
    await fetch_postgres()
    await fetch_kubernetes()


async def from_conda(title: str, specs: list[str], prefix: Path) -> Path:
    async def install(prefix: Path, scratch: Path) -> None:
        from berth_servers import conda  # Slow to import, and needed once per machine.

        await conda.install(title, specs, prefix, scratch)

    await cache.install_once(prefix, install)
    return prefix / "bin"
