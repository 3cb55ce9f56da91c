"""The folder of downloaded programs, in which an install is either whole or done again."""

import asyncio
import fcntl
import os
import shutil
import stat
from collections.abc import Awaitable, Callable
from pathlib import Path

from berth_model.errors import BadInput

Installer = Callable[[Path, Path], Awaitable[None]]
"""Fills its first argument, and may use the second as scratch space."""


def cache_dir() -> Path:
    if named := os.environ.get("BERTH_CACHE_DIR"):
        return Path(named).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "berth").resolve()


def is_open_to_others(folder: Path) -> bool:
    return all(each.stat().st_mode & stat.S_IXOTH for each in (folder, *folder.parents) if each.exists())


async def install_once(prefix: Path, install: Installer) -> None:
    # A marker, not a rename: conda packages have their final path written into them.
    complete = prefix / ".complete"
    if complete.exists():
        return
    scratch = prefix.with_name(f"{prefix.name}.download")
    try:
        _make_open_folders(prefix.parent)
        with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
            await _acquire(lock.fileno())
            if complete.exists():
                return
            for folder in (prefix, scratch):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
            await install(prefix, scratch)
            shutil.rmtree(scratch)
            _open_to_others(prefix)
            complete.touch()
    except OSError as error:
        raise BadInput(
            f"cannot install into {prefix.parent}: {error.strerror}; set BERTH_CACHE_DIR to another folder"
        ) from error


async def _acquire(lock: int) -> None:
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            await asyncio.sleep(0.1)


def _make_open_folders(folder: Path) -> None:
    for each in (*reversed(folder.parents), folder):
        if not each.exists():
            each.mkdir(exist_ok=True)
            each.chmod(0o755)


def _open_to_others(prefix: Path) -> None:
    """Whatever the umask, the account that runs Postgres for root must be able to read its programs."""
    for path in (prefix, *prefix.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644)
