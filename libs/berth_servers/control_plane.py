"""A Kubernetes control plane without kubelets: etcd, kube-apiserver and kube-controller-manager."""

import base64
import signal
import ssl
from pathlib import Path

import aiohttp
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from berth_servers.certificates import ensure_certificate
from berth_servers.files import write_private
from berth_servers.process import Command
from berth_servers.server import ENVIRONMENT, LOOPBACK, LocalServer, TcpServer

# Sockets in the private folder keep other users out without certificates. They are relative because a
# socket's path is limited to 107 bytes, and end in a port because etcd insists on one.
_ETCD_CLIENTS = "unix://etcd:0"
_ETCD_PEERS = "unix://etcd-peers:0"
FRONT_PROXY = "front-proxy-client"
# No node lifecycle controller: simulated nodes send no heartbeats, and it would evict all their pods.
_CONTROLLERS = [
    "clusterrole-aggregation-controller",
    "cronjob-controller",
    "daemonset-controller",
    "deployment-controller",
    "device-taint-eviction-controller",
    "disruption-controller",
    "ephemeral-volume-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "resourceclaim-controller",
    "resourcequota-controller",
    "serviceaccount-controller",
    "statefulset-controller",
    "ttl-after-finished-controller",
]
# The parts of Dynamic Resource Allocation that are alpha in 1.34, and on by default from 1.36.
FEATURE_GATES = (
    "--feature-gates=DRAConsumableCapacity=true,DRADeviceBindingConditions=true,DRADeviceTaints=true,"
    "DRAExtendedResource=true,DRAPartitionableDevices=true"
)
# Collect garbage a quarter as often: memory is easier to spare than a core.
_ENVIRONMENT = ENVIRONMENT | {"GOGC": "400", "GOMEMLIMIT": "2GiB"}


class Etcd(LocalServer):
    def __init__(self, programs: Path, folder: Path, logs: Path) -> None:
        super().__init__("etcd", folder, logs)
        self._programs = programs

    def command(self) -> Command:
        arguments = [
            "--data-dir=etcd-data",
            f"--listen-client-urls={_ETCD_CLIENTS}",
            f"--advertise-client-urls={_ETCD_CLIENTS}",
            f"--listen-peer-urls={_ETCD_PEERS}",
            f"--initial-advertise-peer-urls={_ETCD_PEERS}",
            f"--initial-cluster=default={_ETCD_PEERS}",
            "--enable-grpc-gateway=false",
            "--unsafe-no-fsync",
            # A lone member has no one to wait for before it elects itself.
            "--heartbeat-interval=20",
            "--election-timeout=100",
        ]
        return Command([self._programs / "etcd", *arguments], _ENVIRONMENT, self.folder)

    async def start(self) -> None:
        # A killed etcd leaves its sockets behind, and the next one takes them to be in use.
        for url in (_ETCD_CLIENTS, _ETCD_PEERS):
            (self.folder / url.removeprefix("unix://")).unlink(missing_ok=True)
        await super().start()

    async def is_ready(self) -> bool:
        return "ready to serve client requests" in self.output()


class ApiServer(TcpServer):
    """Shares its folder with etcd. The kubeconfig, for an administrator, is written when it has started."""

    stop_signal = signal.SIGKILL  # It holds no state, and would wait a minute for watches to end.

    def __init__(self, programs: Path, folder: Path, logs: Path) -> None:
        super().__init__("kube-apiserver", folder, logs)
        self._programs = programs
        self._certificate = self.folder / "certificates" / "apiserver.crt"
        self.kubeconfig = self.folder / "kubeconfig"

    @property
    def url(self) -> str:
        return f"https://{LOOPBACK}:{self.access.port}"

    def command(self) -> Command:
        arguments = [
            f"--etcd-servers={_ETCD_CLIENTS}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.access.port}",
            "--cert-dir=certificates",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--anonymous-auth=false",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            # For aggregated APIs, as kubeadm sets them.
            f"--requestheader-client-ca-file={FRONT_PROXY}-ca.crt",
            f"--requestheader-allowed-names={FRONT_PROXY}",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            f"--proxy-client-cert-file={FRONT_PROXY}.crt",
            f"--proxy-client-key-file={FRONT_PROXY}.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=service-account.key",
            "--service-account-signing-key-file=service-account.key",
            # No container runs here to use a token, and pods need not wait for their namespace's account.
            "--disable-admission-plugins=ServiceAccount",
            "--allow-privileged",
            "--enable-priority-and-fairness=false",
            "--profiling=false",
            FEATURE_GATES,
            "--runtime-config=resource.k8s.io/v1alpha3=true",  # DeviceTaintRules.
        ]
        return Command([self._programs / "kube-apiserver", *arguments], _ENVIRONMENT, self.folder)

    async def start(self) -> None:
        write_private(
            self.folder / "tokens.csv", f"{self.access.secret},admin,admin,system:masters\n".encode()
        )
        if not (key := self.folder / "service-account.key").exists():
            write_private(key, _new_signing_key())
        ensure_certificate(self.folder, FRONT_PROXY)
        await super().start()
        self._write_kubeconfig()

    async def is_ready(self) -> bool:
        return await self.has("/readyz") and await self.has("/api/v1/namespaces/default")

    async def has(self, path: str) -> bool:
        try:
            # The server makes this certificate as it starts, so no stranger on the port is shown the token.
            trust = ssl.create_default_context(cafile=self._certificate)
            headers = {"Authorization": f"Bearer {self.access.secret}"}
            async with (
                aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(total=5)) as session,
                session.get(self.url + path, ssl=trust) as response,
            ):
                return response.ok
        except (OSError, aiohttp.ClientError):
            return False

    def _write_kubeconfig(self) -> None:
        name = "berth-sandbox"
        authority = base64.b64encode(self._certificate.read_bytes()).decode()
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {"name": name, "cluster": {"server": self.url, "certificate-authority-data": authority}}
            ],
            "users": [{"name": name, "user": {"token": self.access.secret}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }
        write_private(self.kubeconfig, yaml.safe_dump(config).encode())


class ControllerManager(LocalServer):
    def __init__(self, programs: Path, api_server: ApiServer, logs: Path) -> None:
        super().__init__("kube-controller-manager", api_server.folder, logs)
        self._programs = programs
        self._api_server = api_server

    def command(self) -> Command:
        arguments = [
            f"--kubeconfig={self._api_server.kubeconfig}",
            f"--controllers={','.join(_CONTROLLERS)}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
            "--flex-volume-plugin-dir=volume-plugins",  # Else it makes this folder under /usr/libexec.
            FEATURE_GATES,
        ]
        return Command([self._programs / "kube-controller-manager", *arguments], _ENVIRONMENT, self.folder)

    async def is_ready(self) -> bool:
        return await self._api_server.has("/api/v1/namespaces/default/serviceaccounts/default")


class ControlPlane:
    def __init__(self, programs: Path, folder: Path, logs: Path) -> None:
        self.etcd = Etcd(programs, folder, logs)
        self.api_server = ApiServer(programs, folder, logs)
        self.controller_manager = ControllerManager(programs, self.api_server, logs)
        self.kubeconfig = self.api_server.kubeconfig
        self.in_start_order: list[LocalServer] = [self.etcd, self.api_server, self.controller_manager]

    async def start(self) -> None:
        try:
            for server in self.in_start_order:
                await server.start()
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        for server in reversed(self.in_start_order):
            await server.stop()


def _new_signing_key() -> bytes:
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
