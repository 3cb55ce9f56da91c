"""Unpacks a package from the machine's own apt sources. It needs no root and leaves the system as it is."""

import os
import shutil
from pathlib import Path

from berth_servers.process import Command, Program


def is_available() -> bool:
    return all(shutil.which(tool) for tool in ("apt-get", "dpkg-deb"))


async def unpack(package: str, prefix: Path, scratch: Path) -> None:
    async def run(*arguments: str | Path) -> None:
        command = Command(arguments, os.environ | {"LC_ALL": "C"}, scratch)
        await Program(str(arguments[0]), scratch / "apt.log", command).run()

    for folder in ("lists/partial", "cache/archives/partial"):
        (scratch / folder).mkdir(parents=True)
    # Read after the system's settings, so that its hooks, which look after the system's lists, do not run.
    (scratch / "apt.conf").write_text(
        f'Dir::State::Lists "{scratch}/lists";\n'
        f'Dir::Cache "{scratch}/cache";\n'
        "#clear APT::Update::Pre-Invoke;\n"
        "#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
    )
    apt = ("apt-get", "--quiet", "--config-file", scratch / "apt.conf")
    await run(*apt, "update")
    await run(*apt, "download", package)
    await run("dpkg-deb", "--extract", _package_in(scratch), prefix)


def _package_in(folder: Path) -> Path:
    (package,) = folder.glob("*.deb")
    return package
