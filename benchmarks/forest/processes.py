"""Runs a measurement in a process of its own, under a memory cap."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psutil

MEMORY_CAP = 8 * 2**30


def run(module: str, request: Any, threads: int, env: Mapping[str, str] | None = None) -> Any:
    """The JSON that the module prints last, or `{"stopped": why}`."""
    pools = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen(
            [sys.executable, "-m", f"benchmarks.{module}", json.dumps(request)],
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=errors,
            env={**os.environ, **dict.fromkeys(pools, str(threads)), **(env or {})},
        )
        try:
            with suppress(psutil.NoSuchProcess):
                process.cpu_affinity(sorted(os.sched_getaffinity(0))[:threads])
                while process.poll() is None:
                    if process.memory_info().rss > MEMORY_CAP:
                        return {"stopped": "memory"}
                    time.sleep(0.05)
        finally:
            if process.poll() is None:
                process.kill()
            code = process.wait()
        if code == -signal.SIGALRM:
            return {"stopped": "time"}
        out.seek(0)
        errors.seek(0)
        if code:
            print(errors.read()[-1500:], file=sys.stderr)
            return {"stopped": "error"}
        return json.loads(out.read().splitlines()[-1])
