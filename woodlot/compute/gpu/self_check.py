"""Runs a GPU's self-check outside the calling process.

A broken driver could crash or hang the caller, which would also keep its GPU memory until exit.
"""

import asyncio
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from woodlot.errors import WoodlotError

Check = Callable[[], None]

_TIMEOUT_SECONDS = 600
_FAILED_EXIT_CODE = 3
DRIVER_HINT = "Check the driver with nvidia-smi."


def run_check(check: Check) -> str:
    """Return "" if this process's GPU passes `check`, else a line of cause and a line of fix."""
    try:
        check()
    except WoodlotError as error:
        return str(error)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())}\n{DRIVER_HINT}"
    return ""


async def run_on_worker(check: Check) -> str:
    """Run `check` on a thread, so that the worker stays responsive while it compiles."""
    return await asyncio.to_thread(run_check, check)


def run_in_children(check: Check, uuids: Sequence[str]) -> dict[str, str]:
    """Return the error message of `check` for each of `uuids`, from a process with only
    that GPU.
    """

    def check_gpu(uuid: str) -> str:
        path = os.pathsep.join(os.path.abspath(directory) for directory in sys.path)
        try:
            child = subprocess.run(
                [sys.executable, "-P", "-m", __name__],
                input=pickle.dumps(check),
                env={**os.environ, "CUDA_VISIBLE_DEVICES": uuid, "PYTHONPATH": path},
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"The GPU gave no answer in {_TIMEOUT_SECONDS} s.\n{DRIVER_HINT}"
        if child.returncode in (0, _FAILED_EXIT_CODE):
            return child.stdout.decode().strip() if child.returncode else ""
        last_line = "".join(f": {line}" for line in child.stderr.decode().strip().splitlines()[-1:])
        return f"Its process ended with status {child.returncode}{last_line}\n{DRIVER_HINT}"

    with ThreadPoolExecutor(len(uuids)) as pool:
        return dict(zip(uuids, pool.map(check_gpu, uuids), strict=True))


if __name__ == "__main__":
    if error_message := run_check(pickle.loads(sys.stdin.buffer.read())):
        print(error_message)
        sys.exit(_FAILED_EXIT_CODE)
