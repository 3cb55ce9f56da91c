"""Certificates for local servers, each with an authority that signs nothing else."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from berth_servers.files import write_private


class CertificateFiles(NamedTuple):
    authority: Path
    certificate: Path
    key: Path


def ensure_certificate(folder: Path, name: str) -> CertificateFiles:
    """For a client or a server of that name. One that is there already is kept."""
    files = CertificateFiles(*(folder / f"{name}{ending}" for ending in ("-ca.crt", ".crt", ".key")))
    if files.key.exists():
        return files
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    pem, now = serialization.Encoding.PEM, datetime.now(UTC)

    def signed(subject: str, owner: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> bytes:
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string(f"CN={name}-ca"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
            public_key=owner.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=3650),
        )
        return (
            builder.add_extension(extension, critical=True)
            .sign(authority_key, hashes.SHA256())
            .public_bytes(pem)
        )

    write_private(files.authority, signed(f"{name}-ca", authority_key, x509.BasicConstraints(True, 0)))
    write_private(files.certificate, signed(name, key, x509.SubjectAlternativeName([x509.DNSName(name)])))
    write_private(
        files.key, key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return files
