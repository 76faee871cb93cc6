"""The Prefect server of a run: the configured one, or a temporary one on loopback."""

import logging
import os
import secrets
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import Any

from woodlot import sockets
from woodlot.compute import child_process
from woodlot.errors import WoodlotError

_START_TIMEOUT_SECONDS = 300
_FLUSH_TIMEOUT_SECONDS = 5
_MAX_RESTARTS = 3


class Server(AbstractContextManager["Server"]):
    """The configured server, or a temporary one that needs a per-run password.

    `start` does not block; `connect` waits for the server. A temporary server is restarted if it
    dies.
    """

    def __init__(self, log_message: Callable[[str], None]) -> None:
        self._child: child_process.ChildProcess | None = None
        self._is_used, self._log_message = False, log_message
        self._stopping, self._child_lock = threading.Event(), threading.Lock()
        self._password = f"woodlot:{secrets.token_urlsafe(24)}"
        self.url = _get_configured_url()
        self.is_temporary = self.url is None
        self._expected_runs: tuple[str, int] | None = None

    def start(self) -> None:
        """Start a temporary server in the background, unless one is configured or running."""
        if self.url is None:
            # This process keeps the socket, so that no other can take the port, and requests queue
            # while the server restarts.
            self._listener = sockets.listen()
            self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/api"
            self._child = self._spawn_child()

    def _spawn_child(self) -> child_process.ChildProcess:
        fd, env = self._listener.fileno(), {"PREFECT_SERVER_API_AUTH_STRING": self._password}
        return child_process.ChildProcess("woodlot.flows.server.process", [str(fd)], env, [fd])

    def _keep_alive(self) -> None:
        for restart in range(_MAX_RESTARTS + 1):
            assert self._child is not None
            self._child.process.wait()
            with self._child_lock:
                if self._stopping.is_set():
                    return
                output = self._child.read_output_tail(300).strip() or "no message"
                self._child.stop()
                if restart < _MAX_RESTARTS:
                    self._log_message(
                        f"The temporary Prefect server died ({output}). Starting another."
                    )
                    self._child = self._spawn_child()
        self._log_message(
            f"The temporary Prefect server died {_MAX_RESTARTS + 1} times, so this run cannot be "
            "recorded.\nStart a server, set PREFECT_API_URL, and run again: finished work is kept."
        )
        self._listener.close()

    def __exit__(self, *_: object) -> None:
        if self._child is None:
            return
        try:
            if self._is_used:  # Otherwise Prefect would send to the stopped server at exit.
                with self.connect():
                    self._wait_for_final_states()
        finally:
            with self._child_lock:
                self._stopping.set()
                self._child.stop()
                self._listener.close()

    @contextmanager
    def connect(self) -> Iterator[None]:
        """Wait for the server. In the block, flows use it and log nothing to the terminal."""
        from prefect.context import SettingsContext, get_settings_context

        context = SettingsContext(profile=get_settings_context().profile, settings=self._settings)
        if self._child and not self._is_used:
            self._wait_until_healthy(self._child)
            self._is_used = True
            threading.Thread(target=self._keep_alive, daemon=True).start()
        with context, _suppress_console_logs():
            try:
                yield
            except RuntimeError as error:
                if "Failed to reach API" not in str(error):
                    raise
                raise WoodlotError(
                    f"The Prefect server at {self.url} does not respond.\nStart it, or run with a "
                    "temporary one: unset PREFECT_API_URL, here and in your Prefect profile."
                ) from error

    @cached_property
    def _settings(self) -> Any:
        from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings

        settings = get_current_settings()
        if settings.api.url == self.url:
            return settings  # A copy takes 80 ms.
        updates: dict[Any, Any] = {PREFECT_API_URL: self.url}
        if self._child:
            updates[PREFECT_API_AUTH_STRING] = self._password
        return settings.copy_with_update(updates)

    def expect_task_runs(self, flow_run: str, task_run_count: int) -> None:
        """Make shutdown wait until `flow_run` has `task_run_count` task runs in a final state."""
        self._expected_runs = flow_run, task_run_count

    def _wait_for_final_states(self) -> None:
        """Wait for the temporary server to record the task states, which it does asynchronously."""
        from prefect import get_client
        from prefect.client.schemas.filters import FlowRunFilter

        from woodlot.tasks.prefect.internals import flush_to_api

        flush_to_api()
        if self._expected_runs is None:
            return
        flow_run, task_run_count = self._expected_runs
        run_filter = FlowRunFilter.model_validate({"id": {"any_": [flow_run]}})
        deadline = time.monotonic() + _FLUSH_TIMEOUT_SECONDS
        with suppress(Exception), get_client(sync_client=True) as client:
            while time.monotonic() < deadline:
                tasks = client.read_task_runs(flow_run_filter=run_filter)
                if len(tasks) >= task_run_count and all(
                    t.state and t.state.is_final() for t in tasks
                ):
                    return
                time.sleep(0.05)

    def _wait_until_healthy(self, child: child_process.ChildProcess) -> None:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while child.process.poll() is None and time.monotonic() < deadline:
            try:
                opener.open(f"{self.url}/health", timeout=5).close()
                return
            except OSError:
                time.sleep(0.05)
        raise WoodlotError(
            f"The temporary Prefect server did not start:\n{child.read_output_tail()}\n"
            "Set PREFECT_HOME to a new directory, or PREFECT_API_URL to a running server."
        )


def _get_configured_url() -> str | None:
    if url := os.environ.get("PREFECT_API_URL"):
        return url
    if "prefect" not in sys.modules and not _is_url_possibly_configured():
        return None  # Avoids importing Prefect's settings, which would delay the server.
    from prefect.context import FlowRunContext
    from prefect.settings import get_current_settings

    if context := FlowRunContext.get():
        return str(context.client.api_url).rstrip("/")
    return get_current_settings().api.url


def _is_url_possibly_configured() -> bool:
    """Return whether any of Prefect's settings files could define an API URL."""
    prefect_home = os.environ.get("PREFECT_HOME", "~/.prefect")
    profiles = os.environ.get("PREFECT_PROFILES_PATH", f"{prefect_home}/profiles.toml")
    hints = {
        profiles: b"url",
        "prefect.toml": b"url",
        ".env": b"prefect_",
        "pyproject.toml": b"tool.prefect",
    }
    for path, hint in hints.items():
        with suppress(OSError), open(os.path.expanduser(path), "rb") as file:
            if hint in file.read().lower():
                return True
    return "PREFECT_PROFILE" in os.environ


@contextmanager
def _suppress_console_logs() -> Iterator[None]:
    """Keep Prefect's and Dask's logs off the terminal. They still reach the Prefect server."""
    from woodlot.tasks.prefect.internals import ensure_logging_setup

    def is_shown(record: logging.LogRecord) -> bool:
        return not record.name.startswith(
            ("prefect", "distributed", "tornado", "asyncio", "woodlot")
        )

    ensure_logging_setup()
    names = (None, "prefect", "distributed", "tornado", "asyncio")
    handlers = {handler for name in names for handler in logging.getLogger(name).handlers}
    consoles = (
        []
        if os.environ.get("WOODLOT_DEBUG")
        else [h for h in handlers if isinstance(h, logging.StreamHandler)]
    )
    for console in consoles:
        console.addFilter(is_shown)
    try:
        yield
    finally:
        for console in consoles:
            console.removeFilter(is_shown)
