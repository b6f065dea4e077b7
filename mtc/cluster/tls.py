"""One run's certificate, which both ends of every connection must hold."""

from __future__ import annotations

import contextlib
import datetime
import os
import ssl
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed.security import Security


def write_credentials(path: Path) -> None:
    """Write a new key and its certificate to a file that only the user can read."""
    # Not Security.temporary(), whose certificate fails on a node whose clock is a little behind.
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "mtc")])
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=2))
        .not_valid_after(now + datetime.timedelta(days=366))
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(secret + certificate.public_bytes(pem))


def security(path: Path) -> Security:
    """Dask's settings for mutual TLS with these credentials, and with no others."""
    files = {
        f"tls_{role}_{part}": str(path)
        for role in ("client", "scheduler", "worker")
        for part in ("key", "cert")
    }
    return _Security(
        require_encryption=True,
        tls_ca_file=str(path),
        tls_min_version=ssl.TLSVersion.TLSv1_3,
        tls_max_version=None,
        **files,
    )


class _Socket(ssl.SSLSocket):
    def close(self) -> None:
        """From OpenSSL 3.4 on, Python leaves a broken connection's error in the thread's queue,
        where every other connection finds it and ends too (CPython's issue 148594)."""
        super().close()
        with contextlib.suppress(ssl.SSLError):  # Failing empties the queue.
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("nonesuch")


class _Security(Security):
    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _with_our_sockets(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _with_our_sockets(super().get_listen_args(role))


def _with_our_sockets(arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["ssl_context"].sslsocket_class = _Socket
    return arguments
