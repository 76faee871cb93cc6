"""A process that ends a cluster if the run that started it is killed."""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from woodlot.compute import child_process


@contextmanager
def guard_shutdown(
    shut_down: Callable[[], object], shut_down_locally: Callable[[], object] | None = None
) -> Iterator[None]:
    """On exit, call `shut_down_locally`, by default `shut_down`.

    If this process dies first, a child process calls `shut_down`.
    """
    child = child_process.ChildProcess(__name__)
    child.send(pickle.dumps(shut_down).hex())
    try:
        yield
    finally:
        try:
            (shut_down_locally or shut_down)()
        except BaseException:
            child.close_stdin()  # For example a second Ctrl-C. The child then retries.
            raise
        child.stop()


if __name__ == "__main__":
    pickle.loads(bytes.fromhex(sys.stdin.read()))()
