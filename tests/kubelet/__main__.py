"""`python -m tests.kubelet [--stock FOLDER] [PYTEST'S OPTIONS]`: confines itself, then runs this folder's tests."""

import argparse
import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from berth_model.errors import BadInput, BerthError
from berth_servers import programs
from tests.kubelet import ascend
from tests.kubelet.confinement import HOME, SCRATCH, run_confined
from tests.kubelet.plugins import NVML, STOCK, STOCK_PROGRAMS

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parents[1]
SOURCES = ("libs", "services", "migrations", "tests", "pyproject.toml")


async def fetch_servers():
    """Inside there is no network, so all is fetched first and shown as a cache that is complete."""
    shown = {HOME / "bin/nats-server": await programs.fetch_nats()}
    for folder in (await programs.fetch_kubernetes(), await programs.fetch_postgres()):
        # Also where it was installed, since conda writes that path into its programs.
        shown |= {HOME / "cache" / folder.parent.name: folder.parent, folder.parent: folder.parent}
    return shown


def write_bytecode():
    """Inside, the sources are read-only, and each of some forty processes would compile them anew."""
    for command in (["compileall", "-q", "libs", "services"], ["pytest", "--collect-only", HERE]):
        subprocess.run([sys.executable, "-m", *command], cwd=PROJECT, stdout=subprocess.DEVNULL)


def prepare_stock(folder, scratch):
    names = (*STOCK_PROGRAMS.values(), *ascend.STOCK_FILES)
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise BadInput(f"{folder} lacks {' and '.join(missing)}: see docs/testing.md")
    shown = {STOCK / name: folder.absolute() / name for name in names}
    for library, source in ((NVML, "nvml.c"), (ascend.DCMI, "dcmi.c")):
        shown[library] = scratch / library.name
        subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-o", shown[library], HERE / source], check=True)
    return shown


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.kubelet", allow_abbrev=False)
    parser.add_argument("--stock", type=Path, metavar="FOLDER", help="use the real plugins in this folder")
    options, for_pytest = parser.parse_known_args()
    python = (Path(sys.prefix), Path(sys.base_prefix))
    shown = {path: path for path in (*python, *(PROJECT / name for name in SOURCES))}
    shown |= asyncio.run(fetch_servers())
    environment = {
        "PATH": f"{HOME}/bin:/usr/bin:/bin",
        "HOME": str(SCRATCH),
        "TERM": os.environ.get("TERM", "dumb"),
        "BERTH_CACHE_DIR": str(HOME / "cache"),
        "GRPC_ENABLE_FORK_SUPPORT": "0",  # No child of the tests goes on to use gRPC.
    }
    # The tests mostly wait, so there are more workers than cores. Each has a control plane of its own.
    command = [sys.executable, "-m", "pytest", "-n3", "--maxschedchunk=1", "-pno:cacheprovider"]
    command.append(f"--basetemp={SCRATCH}/tests")
    with tempfile.TemporaryDirectory() as built:
        if options.stock:
            shown |= prepare_stock(options.stock, Path(built))
        write_bytecode()
        scratch = Path(tempfile.mkdtemp(prefix="berth-kubelet-"))
        status = run_confined([*command, str(HERE), *for_pytest], environment, PROJECT, shown, scratch)
    if status and (scratch / "tests").exists():
        print(f"The logs are in {scratch}, which the tests saw as {SCRATCH}", file=sys.stderr)
    else:
        shutil.rmtree(scratch)
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BerthError as error:
        sys.exit(str(error))
