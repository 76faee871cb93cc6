"""Google Cloud Storage, through gcsfs.

gcsfs retries transient errors (408, 429, 5xx, dropped connections) six times with backoff.
"""

import logging
import os
import re
import uuid
from typing import Any

from woodlot.errors import InputError, TransientError

_ROLES = {
    "storage.objects.get": "roles/storage.objectViewer",
    "storage.objects.list": "roles/storage.objectViewer",
}
_PERMISSION = re.compile(
    r"\b(storage|aiplatform|artifactregistry|bigquery|serviceusage)\.(?!googleapis)[a-z]+\.[a-zA-Z]+\b"
)
_LOGIN_HINT = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."


def connect() -> Any:
    """Return a gcsfs file system with no listings cache."""
    # fsspec's default class is experimental, and also opens a gRPC channel.
    from gcsfs.core import GCSFileSystem

    # gcsfs logs a traceback for each error that it also raises.
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)
    options = {}
    # As Google's own clients do, so that no real token is ever sent to an emulator.
    if (emulator := os.environ.get("STORAGE_EMULATOR_HOST", "")) not in ("", "default"):
        url = emulator if "://" in emulator else f"http://{emulator}"
        options = {"token": "anon", "endpoint_url": url}
    return GCSFileSystem(use_listings_cache=False, **options)


def upload(fs: Any, local_path: str, path: str, exclusive: bool) -> None:
    """Upload `local_path` to `path`. With `exclusive`, raise FileExistsError if it exists."""
    write_marker = {"woodlot-write": uuid.uuid4().hex}
    try:
        fs.put_file(
            local_path, path, metadata=write_marker, mode="create" if exclusive else "overwrite"
        )
    except FileExistsError:
        # If only the response was lost, the retry conflicts with this writer's own object.
        if fs.info(path).get("metadata") != write_marker:
            raise


def get_account(fs: Any) -> str | None:
    """Return the account of `fs`, or None if gcsfs fell back to anonymous access."""
    credentials = getattr(getattr(fs, "credentials", None), "credentials", None)
    return None if credentials is None else get_account_name(credentials)


def get_account_name(credentials: Any) -> str:
    """Return the account name of `credentials`, or a generic description if they have none."""
    candidates = (getattr(credentials, key, None) for key in ("service_account_email", "account"))
    return next(
        (name for name in candidates if name and name != "default"),
        "the account you are logged in with",
    )


def translate_error(error: Exception, address: str, fs: Any, action: str) -> Exception | None:
    """Return a woodlot error for `error`, raised by `action` on `address`, or None if unknown."""
    from gcsfs.retry import is_retriable
    from google.auth.exceptions import GoogleAuthError

    text = str(error)
    if isinstance(error, FileNotFoundError):
        missing = f"{address}: the bucket does not exist.\nCorrect its name, or create it."
        return InputError(missing) if action == "create" else None
    if text.startswith("Forbidden") or getattr(error, "code", None) in (401, 403):
        return build_denial_error(address, text, get_account(fs), f"storage.objects.{action}")
    if isinstance(error, GoogleAuthError) and not getattr(error, "retryable", False):
        return InputError(
            f"{address}: Google did not accept the credentials ({text}).\n{_LOGIN_HINT}"
        )
    if is_retriable(error) or isinstance(error, TimeoutError):
        return TransientError(
            f"{address}: Cloud Storage kept failing, through every retry "
            f"({text or type(error).__name__}).\nRun again once it is back."
        )
    if text.startswith(("Bad Request", "Bucket is requester pays")):
        return InputError(f"{address}: Cloud Storage refused the request. {text}")
    return None


def build_denial_error(
    address: str, response: str, principal: str | None, permission: str
) -> InputError:
    """Return the error for denied access to `address`.

    `principal` and `permission` are defaults, used unless Google's `response` names them.
    """
    if permission_match := _PERMISSION.search(response):
        permission = permission_match[0]
    if caller := re.search(r"(\S+@\S+) does not have", response):
        principal = caller[1]
    if principal is None:
        return InputError(
            f"Access to {address} was denied. You are not logged in to Google Cloud, and an "
            f"anonymous caller lacks the permission {permission}.\n{_LOGIN_HINT}"
        )
    if "Invalid Credentials" in response:
        return InputError(
            f"{address}: the credentials of {principal} are no longer valid.\n{_LOGIN_HINT}"
        )
    role = _ROLES.get(permission, "roles/storage.objectUser")
    example = f", as with the role {role}" if permission.startswith("storage.objects.") else ""
    if (
        not permission_match and response.strip()
    ):  # For example, disabled billing or a service perimeter.
        last_line = response.strip().splitlines()[-1]
        return InputError(
            f"Access to {address} was denied to {principal}, who needs {permission}.\n"
            f"Google said: {last_line}"
        )
    return InputError(
        f"Access to {address} was denied: {principal} lacks the permission {permission}.\n"
        f"Have it granted{example}, or use another account."
    )
