"""A node with eight Ascend chips under Huawei's real plugin. There is no simulated one here."""

import base64
from urllib.parse import urlsplit

import yaml

from berth_servers.process import Command
from berth_servers.server import ENVIRONMENT
from tests.kubelet.confinement import HOME
from tests.kubelet.node import RealNode
from tests.kubelet.plugins import STOCK

RESOURCE = "huawei.com/Ascend910"
PROGRAM, FAULT_CODES = STOCK_FILES = ("ascend-device-plugin", "faultCode.json")
DCMI = HOME / "lib/libdcmi.so"

_SHOWN = ("/lib", "/lib64", "/usr/lib", "/proc", "/sys", STOCK)


def address_of(chip):
    """As dcmi.c has it."""
    return f"198.51.100.{chip + 1}"


class AscendNode(RealNode):
    def _plugin_command(self, kubeconfig):
        """The node's folder is the plugin's root, since it loads a driver only from folders that root owns."""
        access = yaml.safe_load(kubeconfig.read_text())
        cluster, user = access["clusters"][0]["cluster"], access["users"][0]["user"]
        account = "var/run/secrets/kubernetes.io/serviceaccount"
        files = {
            f"{account}/token": user["token"].encode(),
            f"{account}/ca.crt": base64.b64decode(cluster["certificate-authority-data"]),
            f"driver/{DCMI.name}": DCMI.read_bytes(),
            f"usr/local/{FAULT_CODES}": (STOCK / FAULT_CODES).read_bytes(),
            "dev/davinci_manager": b"",
        }
        for name, content in files.items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_bytes(content)
        server = urlsplit(cluster["server"])
        environment = {
            "NODE_NAME": self.name,
            "KUBERNETES_SERVICE_HOST": server.hostname,
            "KUBERNETES_SERVICE_PORT": str(server.port),
            "LD_LIBRARY_PATH": "/driver",
            "ASCEND_DOCKER_RUNTIME": "True",  # Chips are then named in a container's environment.
        }
        mounts = "".join(f'mkdir -p "$0{each}" && mount -n --rbind {each} "$0{each}" && ' for each in _SHOWN)
        confined = [
            "unshare",
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            f'{mounts}exec unshare --root="$0" "$@"',
        ]
        plugin = [STOCK / PROGRAM, "-volcanoType=true", "-listWatchPeriod=3"]
        return Command([*confined, self._folder, *plugin], ENVIRONMENT | environment, self._folder)

    async def offers(self, cards):
        async def is_seen():
            account = (await self._cluster.state()).ledger.nodes.get(self.name)
            node = account and account.node
            return (
                node
                and node.health
                and not node.taints
                and node.allocatable.get(RESOURCE) == sum(chip.healthy for chip in node.devices) == cards
            )

        await self._until(is_seen, self.kubelet, self.plugin)

    def break_card(self, index):
        (self._folder / f"run/fault-{index}").touch()
        return f"Ascend910-{index}"
