"""Fills the CUDA cache with the emulator's machine code, which each GPU worker would compile."""

import os
import sys
from pathlib import Path

from woodlot.boost.growers.cuda.device_fit import PROGRAM as BOOSTING
from woodlot.forest.grow.cuda.levels import PROGRAM as FOREST
from woodlot.kernels.cuda import compiler
from woodlot.trees.cuda.self_check import PROGRAM as TREES

if __name__ == "__main__":
    os.environ.setdefault("WOODLOT_CUDA_CACHE", str(Path(__file__).parents[2] / "build" / "cuda"))
    sys.path.insert(0, str(Path(__file__).with_name("site")))
    from cupy.cuda import nvrtc

    (capability,) = nvrtc.getSupportedArchs()
    for program in (TREES, FOREST, BOOSTING):
        compiler.load_machine_code(nvrtc, capability, program)
