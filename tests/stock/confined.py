"""Runs a program that cannot be told to listen on loopback alone, in namespaces with no other interface.

    python confined.py PORT FOLDER TARGET PROGRAM...

The program finds FOLDER at TARGET, and reaches one thing outside: PORT on loopback.
"""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

from berth_servers.process import Command

UNSHARE = ("unshare", "--user", "--map-root-user", "--net", "--mount")


def confined(command, port, folder, target):
    return Command(
        [sys.executable, __file__, str(port), folder, target, *command.arguments], command.environment
    )


def inside(channel, port, folder, target, *arguments):
    """A socket stays in the namespace where it was made, so the one that is sent out accepts callers from here."""
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    Path(target).mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "--bind", folder, target], check=True)
    with (
        socket.create_server(("127.0.0.1", int(port))) as listener,
        socket.socket(fileno=int(channel)) as out,
    ):
        socket.send_fds(out, [b"listener"], [listener.fileno()])
    os.execv(arguments[0], arguments)


async def copy(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(65_536):
            writer.write(data)
            await writer.drain()


async def relay(port, reader, writer):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


async def outside(*arguments):
    ours, theirs = socket.socketpair()
    with theirs:
        command = (
            *UNSHARE,
            "setpriv",
            "--pdeathsig=KILL",
            sys.executable,
            __file__,
            "inside",
            str(theirs.fileno()),
        )
        child = await asyncio.create_subprocess_exec(*command, *arguments, pass_fds=[theirs.fileno()])
    for descriptor in socket.recv_fds(ours, 64, 1)[1]:
        await asyncio.start_server(partial(relay, int(arguments[0])), sock=socket.socket(fileno=descriptor))
    return await child.wait()


if __name__ == "__main__":
    sys.exit(inside(*sys.argv[2:]) if sys.argv[1] == "inside" else asyncio.run(outside(*sys.argv[1:])))
