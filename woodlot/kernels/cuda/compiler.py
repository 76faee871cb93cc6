"""Compiles CUDA programs with NVRTC, and caches the machine code on disk."""

import functools
import hashlib
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from woodlot.compute.gpu.speeds import get_cache_directory
from woodlot.store import files

ROOT = Path(__file__).parents[2]
"""The package's directory, to which every include path is relative."""
# Fused multiply-adds, or the flushed denormals that CuPy's own compiler asks for, would round
# unlike the CPU.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", f"--include-path={ROOT}")


@functools.cache
def read_source(program: Path) -> str:
    """Returns the text of `program`, followed by that of the files that it includes."""
    main = program.read_text()
    return main + "".join((ROOT / name).read_text() for name in re.findall(r'include "(.+)"', main))


@functools.cache
def parse_argument_fields(kernel: str, program: Path) -> dict[str, str]:
    """Returns the `struct` format of each field of the kernel's argument, by name and in order."""
    text = re.sub("//.*", "", read_source(program))
    (struct,) = re.findall(rf" {kernel}\(const (\w+) ", text)
    (body,) = re.findall(rf"struct {struct} \{{(.*?)\}};", text, re.S)
    fields = re.findall(r"(\S+) (\w+);", body)
    return {name: "d" if c_type == "double" else "q" for c_type, name in fields}


def get_cache_path(*identity: object) -> str:
    """Returns the cache file whose name is the hash of `identity`."""
    return str(get_cache_directory() / hashlib.sha256(repr(identity).encode()).hexdigest()[:32])


def write_cache_file(path: str, content: bytes) -> None:
    """Writes `content` to `path`, and ignores any OSError."""
    with suppress(OSError):  # Without a cache the next run is only slower.
        files.write_bytes(path, content)


def load_machine_code(nvrtc: Any, capability: int, main: Path) -> bytes:
    """Returns the cached or newly compiled program `main` for a compute `capability` such as 90."""
    path = get_cache_path(read_source(main), OPTIONS[:-1], nvrtc.getVersion(), capability)
    with suppress(OSError):
        cached = Path(path).read_bytes()
        if hashlib.sha256(cached[32:]).digest() == cached[:32]:
            return cached[32:]
    code = compile_program(nvrtc, capability, main)
    write_cache_file(path, hashlib.sha256(code).digest() + code)
    return code


def compile_program(nvrtc: Any, capability: int, main: Path) -> bytes:
    """Returns the cubin of `main`, or its PTX if NVRTC does not support `capability`."""
    supported = max(
        (architecture for architecture in nvrtc.getSupportedArchs() if architecture <= capability),
        default=capability,
    )
    target = f"sm_{supported}" if supported == capability else f"compute_{supported}"
    program = nvrtc.createProgram(main.read_text(), main.name, [], [])
    try:
        nvrtc.compileProgram(program, [*OPTIONS, f"--gpu-architecture={target}"])
        return bytes(nvrtc.getCUBIN(program) if supported == capability else nvrtc.getPTX(program))
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"{error}: {nvrtc.getProgramLog(program).strip()}") from error
    finally:
        nvrtc.destroyProgram(program)
