"""Who is at the other end of a loopback connection. Every user of the machine can open one."""

import asyncio
import contextlib
import os
import struct
from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path

from aiohttp import web

_ESTABLISHED = "01"


async def is_own_user(request: web.Request) -> bool:
    """Root counts too, since it can read the console's credentials anyway."""
    client, server = request.get_extra_info("peername"), request.get_extra_info("sockname")
    return bool(client) and await asyncio.to_thread(_owner, client[:2], server[:2]) in (0, os.geteuid())


def _owner(local: tuple[str, int], remote: tuple[str, int]) -> int | None:
    wanted = set(zip(_spellings(*local), _spellings(*remote), strict=True))
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(FileNotFoundError), Path("/proc/net", table).open() as lines:
            for _, own, other, state, _, _, _, uid, *_ in map(str.split, lines):
                # A socket that its process has closed is listed as root's.
                if (own, other) in wanted and state == _ESTABLISHED:
                    return int(uid)
    return None


def _spellings(host: str, port: int) -> Iterator[str]:
    """As the kernel's tables have it. An IPv6 socket can reach an IPv4 address too."""
    address = ip_address(host)
    for each in (address, ip_address(f"::ffff:{address}")) if address.version == 4 else (address,):
        words = "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", each.packed))
        yield f"{words}:{port:04X}"
