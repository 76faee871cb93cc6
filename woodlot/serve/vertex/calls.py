"""Vertex AI calls that tolerate slow operations, conflicts and lost responses."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from woodlot.data.read import vertex
from woodlot.errors import WoodlotError

OPERATION_SECONDS = 2 * 3600
"""The longest that Vertex AI lets a deployment take."""
POLL_SECONDS = 5.0


def call_with_retry(call: Callable[..., Any], request: dict[str, Any]) -> Any:
    """Return `call(request)`, retried on transient errors."""
    return call(request, retry=vertex.create_retry_policy(), timeout=vertex.RETRY_SECONDS)


def get_if_exists(get: Callable[..., Any], name: str) -> Any:
    """Return the resource `name` from `get`, or None if it does not exist."""
    from google.api_core.exceptions import NotFound

    with suppress(NotFound):
        return call_with_retry(get, {"name": name})
    return None


def reconcile(client: Any, action: str, step: Callable[[], Any]) -> None:
    """Call `step`, which reads the state and makes the next change, until it returns None.

    Only the state shows what a conflict meant: an earlier attempt succeeded, it is still running,
    or another client's change is. `action` describes the goal in errors.
    """
    from google.api_core import exceptions, operation

    deadline, blocking_reason = time.monotonic() + OPERATION_SECONDS, "it keeps being undone"
    while time.monotonic() < deadline:
        try:
            if (response := step()) is None:
                return
        except (exceptions.Conflict, exceptions.FailedPrecondition) as error:
            blocking_reason = error.message
            if (
                not isinstance(error, exceptions.Conflict)
                and "operation" not in blocking_reason.lower()
            ):
                raise
            time.sleep(POLL_SECONDS)
            continue
        if isinstance(response, operation.Operation):
            # Not `Operation.result`, which fails or hangs on a dropped connection.
            state = response.operation
            blocking_reason = f"{state.name} is still running"
            while not state.done and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
                state = call_with_retry(client.get_operation, {"name": state.name})
            if state.HasField("error"):
                raise WoodlotError(f"Vertex AI could not {action}: {state.error.message}")
    raise WoodlotError(
        f"After {OPERATION_SECONDS / 60:g} minutes Vertex AI has yet to {action}: "
        f"{blocking_reason}\n"
        "Look at it in Google's console. A new run takes up where this one stopped."
    )


def ensure_resource(
    client: Any, name: str, get: Callable[..., Any], create: Callable[..., Any], **request: Any
) -> None:
    """Call `create` with `request`, unless `get` finds the resource `name`."""

    def create_if_missing() -> Any:
        return call_with_retry(create, request) if get_if_exists(get, name) is None else None

    reconcile(client, f"create {name}", create_if_missing)
