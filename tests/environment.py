"""Environment variables that shorten the startup of every process that the tests start."""

import os
import tempfile
from importlib import metadata
from pathlib import Path

import certifi

_DIRECTORY = tempfile.TemporaryDirectory(prefix="environment-", ignore_cleanup_errors=True)
_CERTIFICATE_END = "-----END CERTIFICATE-----\n"


def write_single_certificate(directory):
    """Return a bundle of one root certificate. The tests connect to loopback only.

    Prefect and httpx parse the bundle several times in each process, at 75 ms for a full one.
    """
    path = directory / "root.pem"
    path.write_text(certifi.contents().partition(_CERTIFICATE_END)[0] + _CERTIFICATE_END)
    return path


def hide_entry_points(directory, distribution_name):
    """Copy the metadata of `distribution_name` to `directory`, without its entry points."""
    for distribution in metadata.distributions(name=distribution_name):
        copy = directory / f"{distribution_name}-{distribution.version}.dist-info"
        copy.mkdir(exist_ok=True)
        (copy / "METADATA").write_text(distribution.read_text("METADATA"), encoding="utf-8")


def build_startup_environment():
    directory = Path(_DIRECTORY.name)
    directory.chmod(0o755)
    # Prefect imports all its plugins in each worker, and this one takes a second. It stays
    # importable, for the tests that use it.
    hide_entry_points(directory, "prefect_kubernetes")
    python_path = [os.environ.get("PYTHONPATH"), Path(__file__).with_name("site"), directory]
    return {
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, python_path))),
        "SSL_CERT_FILE": str(write_single_certificate(directory)),
        # malloc requests transparent huge pages, which saves page faults during imports.
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    }
