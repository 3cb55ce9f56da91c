"""`berth run webhook` beside the sandbox, registered as the manual says, and real kubectl."""

import asyncio
import base64
import contextlib
import ipaddress
import json
import ssl
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from berth_servers.state import StateDir
from tests.e2e.harness import eventually

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
REGISTRATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


def write_certificate(folder):
    """Self-signed. Returns it as PEM."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=webhook")
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(1)
        )
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    unencrypted = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "tls.key").write_bytes(key.private_bytes(serialization.Encoding.PEM, *unencrypted))
    (folder / "tls.crt").write_bytes(certificate)
    return certificate


class Webhook:
    def __init__(self, cluster, process, port):
        self.cluster, self.process, self.port = cluster, process, port

    async def kubectl(self, *arguments, text=""):
        """Returns the exit code and what it wrote to stderr."""
        sandbox, pipe = self.cluster.sandbox, asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            StateDir(sandbox.state_dir).tools / "kubectl",
            f"--kubeconfig={sandbox.endpoints.kubeconfig}",
            f"--cache-dir={sandbox.state_dir.parent / 'kubectl-cache'}",
            f"--namespace={self.cluster.namespace}",
            *arguments,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
        )
        _, errors = await process.communicate(text.encode())
        return process.returncode, errors.decode()

    async def apply(self, *examples):
        code, warnings = await self.kubectl(
            "apply", *(f"--filename={EXAMPLES / name}.yaml" for name in examples)
        )
        assert code == 0, warnings
        return warnings

    async def certificate(self):
        return (await asyncio.to_thread(ssl.get_server_certificate, ("127.0.0.1", self.port))).encode()

    async def stop(self):
        if self.process.returncode is None:
            self.process.terminate()
        assert await self.process.wait() == 0


@contextlib.asynccontextmanager
async def running_webhook(cluster, folder):
    authority = write_certificate(folder)
    files = (
        f"--tls-cert={folder}/tls.crt",
        f"--tls-key={folder}/tls.key",
        f"--config={cluster.sandbox.config_file}",
    )
    command = (sys.executable, "-m", "berth_cli", "run", "webhook", "--listen=127.0.0.1:0", *files)
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    webhook = Webhook(cluster, process, 0)
    try:
        url = (await process.stdout.readline()).decode().removeprefix("ready: ").strip()
        webhook.port = int(url.removesuffix("/webhook").rpartition(":")[2])
        registration = yaml.safe_load((EXAMPLES / "webhook" / "registration.yaml").read_text())
        registration["webhooks"][0]["clientConfig"] = {
            "url": url,
            "caBundle": base64.b64encode(authority).decode(),
        }
        await cluster.create(REGISTRATIONS, registration)

        async def in_force():
            probe = cluster.manifest("probe", gpus=1, scheduler="default-scheduler")
            created = json.loads(await cluster.api.post(f"{cluster.pods_path}?dryRun=All", probe))
            return created["spec"]["schedulerName"] == "berth"

        await eventually(in_force)
        yield webhook
    finally:
        await webhook.stop()
