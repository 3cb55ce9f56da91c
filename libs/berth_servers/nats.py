"""NATS with JetStream, for one user with a password."""

import json
from pathlib import Path

from berth_servers.files import write_private
from berth_servers.process import Command
from berth_servers.server import ENVIRONMENT, LOOPBACK, TcpServer


class Nats(TcpServer):
    def __init__(self, program: Path, folder: Path, logs: Path) -> None:
        super().__init__("nats", folder, logs)
        self._program = program

    @property
    def url(self) -> str:
        return f"nats://berth:{self.access.secret}@{LOOPBACK}:{self.access.port}"

    def command(self) -> Command:
        arguments = ["--config=nats.conf", f"--addr={LOOPBACK}", f"--port={self.access.port}"]
        return Command([self._program, *arguments], ENVIRONMENT, self.folder)

    async def start(self) -> None:
        config = {
            "authorization": {"user": "berth", "password": self.access.secret},
            "jetstream": {"store_dir": "."},
        }
        write_private(self.folder / "nats.conf", json.dumps(config, indent=2).encode())
        await super().start()

    async def is_ready(self) -> bool:
        return "Listening for client connections" in self.output()
