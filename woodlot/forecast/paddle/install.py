"""Installs the pinned PaddleTS wheel into a separate directory.

Its metadata pins obsolete NumPy and pandas versions, so no extra can depend on it.
"""

import hashlib
import importlib.util
import io
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from filelock import FileLock

from woodlot import notices
from woodlot.errors import InputError, WoodlotError
from woodlot.logs import redact_secrets

VERSION = "1.1.0"
SHA256 = "2eda7bed2c21e8c13e484c59ff1f70f231cebdeef000df7e38f03f96e0160b00"
VARIABLE = "WOODLOT_PADDLETS"
_MANUAL_INSTALL_HINT = (
    f"Where an index can be reached, run: pip download --no-deps paddlets=={VERSION}\n"
    "Then, here: woodlot setup --wheel FILE"
)


def get_install_directory() -> Path:
    """Return the directory for PaddleTS: under `WOODLOT_PADDLETS`, or else the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "woodlot"
    return Path(os.environ.get(VARIABLE) or cache).absolute() / f"paddlets-{VERSION}"


def ensure(wheel: str | None = None) -> Path:
    """Install PaddleTS from `wheel` or the index if absent, atomically. Return its directory."""
    install_directory = get_install_directory()
    if install_directory.is_dir():
        return install_directory
    temporary_directory = install_directory.with_name(f".{install_directory.name}.draft")
    try:
        install_directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(install_directory.with_name(f".{install_directory.name}.lock")):
            if install_directory.is_dir():
                return install_directory
            shutil.rmtree(temporary_directory, ignore_errors=True)  # From an interrupted install.
            temporary_directory.mkdir()
            try:
                _unpack_wheel(
                    Path(wheel) if wheel else _download_wheel(temporary_directory),
                    temporary_directory / "unpacked",
                )
                (temporary_directory / "unpacked").rename(install_directory)
            finally:
                shutil.rmtree(temporary_directory, ignore_errors=True)
    except OSError as error:
        raise WoodlotError(
            f"PaddleTS cannot be put in {install_directory}: {error.strerror}.\n"
            f"Set {VARIABLE} to a writable directory."
        ) from error
    notices.note(
        "installed", f"Added PaddleTS {VERSION} to {install_directory}, and checked its hash."
    )
    return install_directory


def _unpack_wheel(wheel: Path, directory: Path) -> None:
    if not wheel.is_file():
        raise InputError(f"There is no file at {wheel}.\n{_MANUAL_INSTALL_HINT}")
    content = wheel.read_bytes()
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise InputError(
            f"{wheel} is not PaddleTS {VERSION}: its SHA-256 differs.\n{_MANUAL_INSTALL_HINT}"
        )
    zipfile.ZipFile(io.BytesIO(content)).extractall(directory)


def _download_wheel(directory: Path) -> Path:
    """Download with pip, so that the user's index, proxy and certificates apply."""
    requirements = directory / "requirements.txt"
    requirements.write_text(f"paddlets=={VERSION} --hash=sha256:{SHA256}\n")
    arguments = ["--no-deps", "--require-hashes", "--only-binary", ":all:", "--no-input", "--quiet"]
    process = subprocess.run(
        [
            *_find_pip_command(),
            "download",
            *arguments,
            "--dest",
            directory,
            "--requirement",
            requirements,
        ],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if process.returncode:
        error_output = redact_secrets("\n".join(process.stderr.strip().splitlines()[-4:]))
        raise WoodlotError(
            f"pip could not fetch PaddleTS {VERSION}:\n{error_output}\n{_MANUAL_INSTALL_HINT}"
        )
    return next(directory.glob("*.whl"))


def _find_pip_command() -> list[str]:
    """Return a pip command. A uv environment has no pip, but Python bundles one."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-P", "-m", "pip"]
    bundled = importlib.util.find_spec("ensurepip")
    for wheel in Path(bundled.origin or "").parent.glob("_bundled/pip-*.whl") if bundled else ():
        return [sys.executable, "-P", str(wheel / "pip")]
    if program := shutil.which("pip3") or shutil.which("pip"):
        return [program]
    raise WoodlotError(
        f"PaddleTS is fetched with pip, and there is none here.\n{_MANUAL_INSTALL_HINT}"
    )
