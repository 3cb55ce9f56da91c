"""Looks at processes from outside, as a user with `ps` would."""

import contextlib
import time
from pathlib import Path


def eventually(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.02)
    return result


def processes_using(folder):
    """Command lines, by id, of the processes whose output goes to a log under the folder."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "fd" / "2").readlink().is_relative_to(folder):
                found[int(process.name)] = (process / "cmdline").read_text().replace("\0", " ")
    return found


def listening_hosts(server):
    """The hosts of its TCP listeners as the kernel spells them: 127.0.0.1 is 0100007F."""
    sockets = set()
    for descriptor in Path(f"/proc/{server.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            sockets.add(str(descriptor.readlink()))
    # Root in a container may not read another user's descriptors, so the known port counts too.
    known_port = f"{server.access.port:04X}" if hasattr(server, "access") else None
    hosts = []
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            host, port = row[1].split(":")
            if row[3] == "0A" and (f"socket:[{row[9]}]" in sockets or port == known_port):
                hosts.append(host)
    return hosts
