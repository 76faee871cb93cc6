"""The TLS key that every process of one run shares."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import distributed

_ROLES = ("client", "scheduler", "worker")


class EofTolerantSecurity(distributed.Security):
    """Dask's Security, with TLS contexts that treat EOF without `close_notify` as a normal close.

    Dask never sends that alert. Recent OpenSSL versions report its absence as an error, which
    Python leaves in the thread's error queue, so that the next read of any other connection fails
    with EPIPE (CPython issue 148594). Dask's messages have length prefixes, so it still detects a
    truncated one.
    """

    def get_connection_args(self, role: str) -> dict[str, Any]:
        """Return the arguments with which `role` connects."""
        return _ignore_unexpected_eof(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        """Return the arguments with which `role` listens."""
        return _ignore_unexpected_eof(super().get_listen_args(role))


def _ignore_unexpected_eof(arguments: dict[str, Any]) -> dict[str, Any]:
    if context := arguments["ssl_context"]:
        context.options |= getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)  # New in OpenSSL 3.
    return arguments


@dataclass(frozen=True)
class TlsKeys:
    """A self-signed certificate and its key, each as PEM text or a file path."""

    cert: str
    key: str = field(repr=False)

    @classmethod
    def generate(cls) -> "TlsKeys":
        config = distributed.Security.temporary().get_tls_config_for_role("client")
        return cls(config["cert"], config["key"])

    def write_files(self, directory: str) -> "TlsKeys":
        """Write both to `directory`, and return keys that refer to those files."""
        cert, key = Path(directory, "cert.pem"), Path(directory, "key.pem")
        cert.write_text(self.cert)
        key.touch(0o600)
        key.write_text(self.key)
        return TlsKeys(str(cert), str(key))

    def to_security(self, authority: str | None = None) -> distributed.Security:
        """Return Dask's Security, with `authority`, by default the certificate, as the CA."""
        role_options = {
            f"tls_{role}_{part}": text for role in _ROLES for part, text in vars(self).items()
        }
        ca = authority or self.cert
        return EofTolerantSecurity(require_encryption=True, tls_ca_file=ca, **role_options)

    def to_dask_config(self) -> dict[str, object]:
        """Return the equivalent of `to_security()` as Dask configuration."""
        tls = "distributed.comm.tls"
        role_options = {
            f"{tls}.{role}.{part}": text for role in _ROLES for part, text in vars(self).items()
        }
        return {
            "distributed.comm.require-encryption": True,
            f"{tls}.ca-file": self.cert,
            **role_options,
        }
