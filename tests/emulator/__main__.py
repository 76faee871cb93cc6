"""Runs a command with two emulated GPUs: `python -m tests.emulator woodlot devices`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.compute.machines import build_driver, describe_gpu
from tests.emulator.fixtures import SITE

with tempfile.TemporaryDirectory() as name:
    directory = Path(name)
    build_driver(directory)
    (directory / "gpus").write_text(describe_gpu(0) + describe_gpu(1))
    machine = {
        "LD_LIBRARY_PATH": name,
        "STAND_IN_GPUS": str(directory / "gpus"),
        "WOODLOT_GPU_LOCKS": str(directory / "locks"),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(SITE), os.environ.get("PYTHONPATH")])),
    }
    sys.exit(subprocess.call(sys.argv[1:], env={**os.environ, **machine}))
