"""Starts and stops the server and the worker. Does not import Prefect."""

import os
import secrets
import shlex
import socket
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from woodlot import sockets
from woodlot.compute.child_process import ChildProcess
from woodlot.dashboard.urls import PREFECT_HOME_PAGE, format_url
from woodlot.errors import InputError, WoodlotError
from woodlot.store.artifacts import Store

STATE_DIRECTORY = Path(".woodlot", "ui")
READY = "ready"
_STOP_TIMEOUT_SECONDS = 60


def serve_ui(port: int, log_message: Callable[[str], None]) -> None:
    """Serve the UI on `port` until interrupted. Raise WoodlotError if a child process dies."""
    with ExitStack() as stack:
        listener = stack.enter_context(_open_listener(port))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        # Any client of the server can read its secrets and run code as this user.
        password = _ensure_password()
        env = {
            "PREFECT_API_URL": f"{url}/api",
            "PREFECT_API_AUTH_STRING": password,
            "PREFECT_SERVER_API_AUTH_STRING": password,
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        }
        log_message(f"Starting Prefect. Its logs are in {STATE_DIRECTORY}.")
        server = ChildProcess(
            "woodlot.flows.ui.server", [str(listener.fileno())], env, [listener.fileno()]
        )
        stack.callback(server.stop)
        listener.close()
        # The worker inherits the pipe that keeps the server alive, so it can record its runs' final
        # states even if this process is killed.
        assert server.process.stdin is not None
        worker = ChildProcess("woodlot.flows.ui.worker", (), env, [server.process.stdin.fileno()])
        stack.callback(_stop_worker, worker, log_message)
        for line in worker.replies:
            if line.strip() == READY:
                break
            log_message(line.strip())
        else:
            raise _create_exit_error(server, worker)
        password_path = shlex.quote(str((STATE_DIRECTORY / "password").absolute()))
        log_message("For the prefect and woodlot commands:")
        log_message(
            f'  export PREFECT_API_URL={url}/api PREFECT_API_AUTH_STRING="$(cat {password_path})"'
        )
        log_message(f"Models, runs and monitoring: {url}{format_url('models')}")
        log_message(
            f"Open {url}{PREFECT_HOME_PAGE} and log in with the line in "
            f"{STATE_DIRECTORY / 'password'}"
        )
        while server.process.poll() is None and worker.process.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(1)
        raise _create_exit_error(server, worker)


def redirect_output(name: str) -> None:
    """Redirect this process's output, and its children's, to the owner-only log file `name`."""
    log = os.open(STATE_DIRECTORY / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.close(log)


def _open_listener(port: int) -> socket.socket:
    try:
        return sockets.listen(port=port)
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}.\n"
            f"Choose another: woodlot ui --port {port + 100 if port < 60_000 else 4200}"
        ) from None


def _ensure_password() -> str:
    path = STATE_DIRECTORY / "password"
    try:
        # `mkdir(parents=True)` would create it world-readable.
        Store.get_default(STATE_DIRECTORY.parent).create()
        STATE_DIRECTORY.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.chmod(0o600)
        if not path.read_text().strip():
            path.write_text(f"admin:{secrets.token_hex(16)}\n")
    except OSError as error:
        raise InputError(
            f"{path.absolute()} cannot be written: {error.strerror}.\n"
            "Start woodlot ui in a writable directory."
        ) from None
    return path.read_text().strip()


def _stop_worker(worker: ChildProcess, log_message: Callable[[str], None]) -> None:
    worker.close_stdin()
    # The worker cancels its runs itself, even if a second Ctrl-C interrupts this wait.
    with suppress(subprocess.TimeoutExpired):
        worker.process.wait(_STOP_TIMEOUT_SECONDS)
        for line in worker.replies:
            if line.strip() != READY:
                log_message(line.strip())
    worker.stop()


def _create_exit_error(server: ChildProcess, worker: ChildProcess) -> WoodlotError:
    name, child = ("worker", worker) if server.process.poll() is None else ("server", server)
    log = STATE_DIRECTORY / f"{name}.log"
    output = child.read_output_tail() or (log.read_text(errors="replace") if log.exists() else "")
    return WoodlotError(f"The Prefect {name} has stopped. The end of {log}:\n{output[-1500:]}")
