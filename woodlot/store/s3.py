"""Amazon S3 and compatible services, through s3fs. botocore retries transient errors."""

import time
import uuid
from collections.abc import Callable
from typing import Any

from woodlot.errors import InputError, TransientError, import_extra

_PERMISSIONS = {
    "get": "s3:GetObject, and s3:ListBucket to learn that an object is absent",
    "list": "s3:ListBucket",
    "create": "s3:PutObject",
    "delete": "s3:DeleteObject",
}
_LOGIN_HINT = (
    "Run `aws configure`, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
)
_CONFLICT_RETRY_DELAYS = (0.1, 0.5, 2.0)


def connect() -> Any:
    """Return an s3fs file system with no listings cache."""
    return import_extra("s3fs", "s3", "An s3:// address").S3FileSystem(use_listings_cache=False)


def upload(fs: Any, local_path: str, path: str, exclusive: bool) -> None:
    """Upload `local_path` to `path`. With `exclusive`, raise FileExistsError if it exists."""
    if not exclusive:
        fs.put_file(local_path, path)
        return
    if fs.exists(path):  # Some services silently ignore the condition.
        raise FileExistsError(path)
    write_marker = {"woodlot-write": uuid.uuid4().hex}
    error_code = _create_conditionally(
        lambda: fs.put_file(local_path, path, mode="create", Metadata=write_marker)
    )
    if error_code == "NotImplemented":
        fs.put_file(local_path, path)
    # If only the response was lost, the retry conflicts with this writer's own object.
    elif error_code == "PreconditionFailed" and fs.metadata(path) != write_marker:
        raise FileExistsError(path)


def has_conditional_writes(fs: Any, path: str) -> bool:
    """Return whether `fs` rejects a second creation of `path`. Leaves an empty object there."""
    error_codes = (
        _create_conditionally(lambda: fs.pipe_file(path, b"", mode="create")) for _ in range(2)
    )
    return "PreconditionFailed" in error_codes


def _create_conditionally(put: Callable[[], object]) -> str:
    """Call `put`. Return the error code of a rejected condition, or "" on success."""
    delays = list(_CONFLICT_RETRY_DELAYS)
    while True:
        try:
            put()
        except OSError as error:
            code, _ = _get_error_code_and_status(error)
            if code in ("PreconditionFailed", "NotImplemented"):
                return code
            if code != "ConditionalRequestConflict" or not delays:
                raise
            # A concurrent write is in progress, and may still fail.
            time.sleep(delays.pop(0))
        else:
            return ""


def _get_error_code_and_status(error: BaseException | None) -> tuple[str, int]:
    """Return S3's error code and HTTP status, which s3fs wraps in indistinguishable OSErrors."""
    while error and not isinstance(getattr(error, "response", None), dict):
        error = error.__cause__ or error.__context__
    response = getattr(error, "response", {})
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return response.get("Error", {}).get("Code", ""), status


def translate_error(error: Exception, address: str, fs: Any, action: str) -> Exception | None:
    """Return a woodlot error for `error`, raised by `action` on `address`, or None if unknown."""
    from botocore import exceptions

    code, status = _get_error_code_and_status(error)
    if code == "NoSuchBucket":
        return InputError(f"{address}: the bucket does not exist.\nCorrect its name, or create it.")
    if isinstance(error, FileNotFoundError):
        return None
    if isinstance(error, exceptions.NoCredentialsError):
        return InputError(
            f"{address}: no AWS credentials were found.\n{_LOGIN_HINT} "
            "For a public bucket, set FSSPEC_S3_ANON=true."
        )
    if code in ("ExpiredToken", "InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch"):
        return InputError(f"{address}: S3 did not accept the credentials ({error}).\n{_LOGIN_HINT}")
    if status == 403:
        return InputError(
            f"Access to {address} was denied ({error}).\nIt needs {_PERMISSIONS[action]}. "
            "Have that granted, or use another account."
        )
    connection_errors = exceptions.ConnectionError | exceptions.HTTPClientError | TimeoutError
    if status in (408, 409, 429, 500, 502, 503, 504) or isinstance(error, connection_errors):
        return TransientError(
            f"{address}: S3 kept failing, through every retry ({error}).\n"
            "Run again once it is back."
        )
    if code or isinstance(error, exceptions.BotoCoreError):
        return InputError(f"{address}: the request to S3 was refused. {error}")
    return None
