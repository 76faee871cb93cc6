"""Child processes that cannot outlive their parent, however it exits.

The child has its own session, so Ctrl-C in the terminal does not reach it. It kills its whole
process group once the pipe from its parent closes.
"""

import gc
import os
import queue
import select
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress


class ChildProcess:
    """Runs `python -m module`, with its output captured in a temporary file.

    The child's first argument is the descriptor of the pipe that `send_reply` writes to.
    """

    def __init__(
        self,
        module: str,
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        read_fd, write_fd = os.pipe()
        self.replies = open(read_fd)  # noqa: SIM115
        with open(write_fd, "w"):
            self.process = subprocess.Popen(
                # -P: a `tasks.py` or `random.py` in the working directory must not shadow a module.
                [sys.executable, "-P", "-m", module, str(write_fd), *args],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                env={**os.environ, **(env or {})},
                pass_fds=[write_fd, *pass_fds],
                start_new_session=True,
            )

    def send(self, line: str) -> None:
        """Write `line` to the child's standard input. Do nothing if the child has exited."""
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):
            self.process.stdin.write(line.encode() + b"\n")
            self.process.stdin.flush()

    def read_reply(self, timeout: float) -> str:
        """Return the child's next reply, or "" if it exits or sends none in `timeout` seconds."""
        ready = select.select([self.replies], [], [], timeout)[0]
        return self.replies.readline().strip() if ready else ""

    def read_output_tail(self, size: int = 3000) -> str:
        """Return the last `size` bytes of the child's output, as text."""
        end = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), size, max(0, end - size)).decode(errors="replace")

    def close_stdin(self) -> None:
        """Close the child's standard input, which it treats as its parent's exit."""
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):
            self.process.stdin.close()

    def stop(self) -> None:
        """Kill the child's process group, and close its pipes. Idempotent."""
        if self._log.closed:
            return
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.close_stdin()
        self.replies.close()
        self._log.close()


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """In the child: disable collection during startup, then exclude its objects from later ones.

    Imports create no garbage, and collections would take a quarter of their time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def send_reply(line: str) -> None:
    """In the child: send `line` to the parent."""
    with open(int(sys.argv[1]), "w", closefd=False) as pipe:
        print(line, file=pipe)


def watch_parent(scratch_directory: str | None = None) -> "queue.Queue[str]":
    """In the child, before anything else: exit with the parent. Return a queue of its lines.

    `scratch_directory` is removed if the parent exits without removing it.
    """
    lines: queue.Queue[str] = queue.Queue()

    def watch() -> None:
        with open(0, "rb", buffering=0, closefd=False) as pipe:
            for line in pipe:
                lines.put(line.decode())
        if scratch_directory:
            import shutil

            shutil.rmtree(scratch_directory, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    return lines
