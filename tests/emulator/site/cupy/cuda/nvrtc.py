"""Compiles for the emulator, with the C++ compiler."""

import hashlib
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

_HEADER = Path(__file__).parents[1] / "emulator.h"
_FLAGS = "-O2 -std=c++17 -fno-strict-aliasing -fwrapv -shared -fPIC -w -Wl,-Bsymbolic"
# A load that is not aligned is a fault on a GPU.
_CHECKS = "-fsanitize=alignment -fsanitize-undefined-trap-on-error"


class NVRTCError(RuntimeError):
    pass


def getVersion():
    return "emulator", hashlib.sha256(_HEADER.read_bytes()).hexdigest()


def getSupportedArchs():
    return (90,)


def createProgram(src, name, headers, include_names):
    return SimpleNamespace(source=src, log="", code=b"")


def compileProgram(program, options):
    named = dict(option.split("=", 1) for option in options)
    root = Path(named["--include-path"])
    included = "".join(
        (root / header).read_text() for header in re.findall('include "(.+)"', program.source)
    )
    kernels = re.findall(r"KERNEL(?:\(.*\))? (\w+)\(const", included)
    launchers = [f"LAUNCHER({name})" for name in kernels]
    contract = "off" if named.get("--fmad") == "false" else "fast"
    with tempfile.TemporaryDirectory() as directory:
        flags = [*_FLAGS.split(), *_CHECKS.split(), f"-ffp-contract={contract}", f"-I{root}"]
        command = [
            "c++",
            *flags,
            "-include",
            _HEADER,
            "-xc++",
            "-",
            "-o",
            f"{directory}/kernels.so",
        ]
        text = "\n".join([program.source, *launchers])
        done = subprocess.run(command, input=text, text=True, capture_output=True)
        program.log = done.stderr
        if done.returncode:
            raise NVRTCError("NVRTC_ERROR_COMPILATION")
        program.code = Path(directory, "kernels.so").read_bytes()


def getCUBIN(program):
    return program.code


def getProgramLog(program):
    return program.log


def destroyProgram(program):
    pass
