"""Runs the import in a child process, under limits on memory and CPU time.

The libraries' native loaders trust the sizes and indices in a file, so a damaged one can crash them
or exhaust memory. The child is reused until it fails.
"""

import os
import pickle
import resource
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from woodlot import notices
from woodlot.compute import child_process

Result = TypeVar("Result")
_SINGLE_THREADED = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_children: dict[int, child_process.ChildProcess] = {}
"""By the parent's process id, so that a forked process starts a child of its own."""
_lock = threading.Lock()


class ChildFailure(Exception):
    """The child crashed or exceeded a limit. The message says which."""


def call_isolated(function: Callable[[], Result], memory_bytes: int, cpu_seconds: float) -> Result:
    """Returns what the picklable `function` returns, and re-emits its notices and exception."""
    with _lock, TemporaryDirectory() as directory:
        path = Path(directory, "call")
        path.write_bytes(pickle.dumps((function, memory_bytes, cpu_seconds)))
        child = _children.pop(os.getpid(), None)
        child = child or child_process.ChildProcess(__name__, env=_SINGLE_THREADED)
        try:
            child.send(str(path))
            if not child.replies.readline():
                raise ChildFailure(_describe_exit(child, cpu_seconds))
            result, error, emitted = pickle.loads(path.read_bytes())
            if isinstance(error, MemoryError):
                raise ChildFailure(f"reading it takes over {memory_bytes / 2**30:.1f} GB of memory")
        except BaseException:
            child.stop()
            raise
        _children[os.getpid()] = child
    if error is not None:
        raise error
    notices.emit_notices(*emitted)
    return result


def _describe_exit(child: child_process.ChildProcess, cpu_seconds: float) -> str:
    status = child.process.wait()
    if status == -signal.SIGPROF:
        return f"reading it takes over {cpu_seconds:.0f} s of CPU time"
    if status < 0:
        return f"its reader was ended by {signal.Signals(-status).name}"
    return f"its reader exited with status {status}: {child.read_output_tail(300).strip()}"


def _serve_call(path: Path) -> None:
    function, memory_bytes, cpu_seconds = pickle.loads(path.read_bytes())
    hard_limit = resource.getrlimit(resource.RLIMIT_DATA)[1]
    if hard_limit != resource.RLIM_INFINITY:
        memory_bytes = min(memory_bytes, hard_limit)
    resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, hard_limit))
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # SIGPROF ends even native code.
    outcome: tuple[object, Exception | None]
    with notices.collect() as emitted:
        try:
            outcome = function(), None
        except Exception as error:
            outcome = None, error
    path.write_bytes(pickle.dumps((*outcome, emitted)))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for line in iter(child_process.watch_parent().get, None):
        _serve_call(Path(line.rstrip("\n")))
        child_process.send_reply("done")
