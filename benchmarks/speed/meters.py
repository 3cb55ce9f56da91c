"""CPU time and memory of other processes, from /proc."""

import contextlib
import os
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """With its children, living or reaped: Postgres has one for each connection."""
    process = Path(f"/proc/{pid}")
    ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:15]
    seconds = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    for child in _children(pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            seconds += cpu_seconds(child)
    return seconds


def machine_idle_seconds() -> float:
    """Summed over the cores. Waiting for the disk is idle too."""
    ticks = Path("/proc/stat").read_text().split()[4:6]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def proportional_mib(pid: int) -> float:
    """With its children. A page that several processes share counts in part for each."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    mib = int(rollup.partition("\nPss:")[2].split()[0]) / 1024
    for child in _children(pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            mib += proportional_mib(child)
    return mib


def _children(pid: int) -> list[int]:
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                children.append(int(stat.parent.name))
    return children
