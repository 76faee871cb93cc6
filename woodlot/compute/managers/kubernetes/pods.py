"""Interprets a pod's status."""

import re
from typing import Any

_PERMANENT_FAILURE = re.compile(
    r"InvalidImageName|ErrImageNeverPull|CrashLoopBackOff|RunContainerError"
    r"|ImagePull.*(not found|denied|unauthorized|forbidden)",
    re.I | re.S,
)


def is_ready(pod: Any) -> bool:
    """Return whether the Ready condition of `pod` is true."""
    conditions = pod["status"].get("conditions", [])
    return any(
        condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions
    )


def has_failed(pod: Any) -> bool:
    """Return whether `pod` has terminated, or is in a state from which it cannot start."""
    ended = pod["status"].get("phase") in ("Failed", "Succeeded")
    return ended or bool(_PERMANENT_FAILURE.search(describe_pod(pod)))


def describe_pod(pod: Any) -> str:
    """Return the phase and reasons of `pod`, with the end of its log if it has crashed."""
    status = pod["status"]
    unscheduled = [
        condition
        for condition in status.get("conditions", [])
        if condition["type"] == "PodScheduled" and condition["status"] == "False"
    ]
    states = [
        state
        for container in status.get("containerStatuses", [])
        for key in ("state", "lastState")
        for state in container.get(key, {}).values()
    ]
    causes = [
        ": ".join(filter(None, (entry.get("reason"), entry.get("message", "").strip())))
        for entry in (status, *unscheduled, *states)
    ]
    return ". ".join(filter(None, [f"pod {pod['metadata']['name']} is {status['phase']}", *causes]))
