"""A GPU is compiled for, checked and explained before it is trusted."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pipelines import ROOT, mark_long
from woodlot import ForestRegressor
from woodlot.boost.growers.cuda import self_check as boosting_check
from woodlot.boost.growers.cuda.device_fit import PROGRAM as BOOSTING
from woodlot.errors import GpuError
from woodlot.forest.grow.cuda import self_check as forest_check
from woodlot.forest.grow.cuda.levels import PROGRAM as FOREST
from woodlot.kernels.cuda import compiler, errors
from woodlot.trees.cuda import self_check
from woodlot.trees.devices import get_engine

PROGRAMS = (self_check.PROGRAM, FOREST, BOOSTING)


def test_the_self_check_passes(cupy):
    self_check.check(get_engine("cuda"))
    forest_check.check(get_engine("cuda"))


def find_kernel_names(program):
    return set(re.findall(r"KERNEL(?:\(.*\))? (\w+)\(const", compiler.read_source(program)))


@pytest.mark.emulated
def test_the_self_check_meets_every_kernel(emulator, monkeypatch, tmp_path):
    engine = get_engine("cuda")
    monkeypatch.setenv("EMULATOR_LOG", str(tmp_path / "log"))
    self_check.check(engine)
    forest_check.check(engine)
    boosting_check.check(engine)
    launched = {line.split()[-1] for line in (tmp_path / "log").read_text().splitlines()}
    launched.add("sample_values")  # It only copies the user's own array.
    assert launched == set().union(*map(find_kernel_names, PROGRAMS))


@pytest.mark.emulated
def test_a_gpu_that_rounds_otherwise_is_refused_every_time(emulator, monkeypatch):
    monkeypatch.setenv("EMULATOR_FAULT", "flush")
    for _ in range(2):
        with pytest.raises(GpuError, match="failed its self-check"):
            ForestRegressor(1, device="cuda").fit([[0], [1]], [0, 1])


@pytest.mark.emulated
def test_the_check_is_made_once_for_a_gpu_and_again_for_a_new_driver(
    emulator, monkeypatch, tmp_path
):
    get_engine("cuda")
    cache = shutil.copytree(os.environ["WOODLOT_CUDA_CACHE"], tmp_path / "cache")
    monkeypatch.setenv("WOODLOT_CUDA_CACHE", str(cache))
    checked = []
    monkeypatch.setattr(self_check, "check", checked.append)
    for driver, count in ((self_check._get_driver_version(), 0), ("999.1", 1), ("999.1", 1)):
        monkeypatch.setattr(self_check, "_get_driver_version", lambda driver=driver: driver)
        self_check._engines.clear()
        get_engine("cuda")
        assert len(checked) == count


@pytest.mark.emulated
def test_damaged_machine_code_is_compiled_again(emulator, monkeypatch, tmp_path):
    monkeypatch.setenv("WOODLOT_CUDA_CACHE", str(tmp_path))
    codes = iter([b"first", b"second"])
    monkeypatch.setattr(compiler, "compile_program", lambda *_: next(codes))
    assert [compiler.load_machine_code(emulator.cuda.nvrtc, 90, FOREST) for _ in range(2)] == [
        b"first"
    ] * 2
    (cached_file,) = tmp_path.glob("?" * 32)
    cached_file.write_bytes(cached_file.read_bytes()[:-1])
    assert compiler.load_machine_code(emulator.cuda.nvrtc, 90, FOREST) == b"second"


def test_without_cupy_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(GpuError, match="(?s)needs CuPy.*cuda12"):
        ForestRegressor(1, device="cuda").fit([[0], [1]], [0, 1])


@pytest.mark.parametrize(
    ("message", "fix"),
    [
        ("cudaErrorInsufficientDriver: CUDA driver version is insufficient", "Update it"),
        ("cudaErrorMemoryAllocation: out of memory", "Free the GPU's memory"),
        ("cudaErrorECCUncorrectable: uncorrectable ECC error encountered", "hardware fault"),
        ("cudaErrorDevicesUnavailable: CUDA-capable device(s) is/are busy", "Another process"),
        ('Failure finding "libnvrtc.so.13"', "library is missing"),
        ("CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access", "start it anew"),
    ],
)
def test_an_error_of_cudas_comes_with_its_fix(message, fix):
    with pytest.raises(GpuError) as caught, errors.translate_errors("growing trees"):
        raise RuntimeError(message)
    cause, advice = str(caught.value).splitlines()
    assert (cause, fix in advice) == (f"CUDA failed while growing trees: {message}.", True)


class Nvrtc:
    """NVRTC from its wheel, under the names that CuPy gives its calls."""

    NVRTCError = RuntimeError

    def __init__(self, directory):
        ctypes.CDLL(next(directory.rglob("libnvrtc-builtins.so.*")), ctypes.RTLD_GLOBAL)
        self.library = ctypes.CDLL(next(directory.rglob("libnvrtc.so.*")))

    def call(self, name, *arguments):
        if status := self.library[f"nvrtc{name}"](*arguments):
            raise RuntimeError(f"nvrtc{name} gave {status}")

    def getSupportedArchs(self):
        self.call("GetNumSupportedArchs", ctypes.byref(count := ctypes.c_int()))
        self.call("GetSupportedArchs", architectures := (ctypes.c_int * count.value)())
        return tuple(architectures)

    def createProgram(self, source, name, headers, names):
        program = ctypes.c_void_p()
        self.call(
            "CreateProgram", ctypes.byref(program), source.encode(), name.encode(), 0, None, None
        )
        return program

    def compileProgram(self, program, options):
        texts = (ctypes.c_char_p * len(options))(*map(str.encode, options))
        self.call("CompileProgram", program, len(options), texts)

    def read_output(self, name, program):
        self.call(f"Get{name}Size", program, ctypes.byref(size := ctypes.c_size_t()))
        self.call(f"Get{name}", program, content := ctypes.create_string_buffer(size.value))
        return content.raw

    def getCUBIN(self, program):
        return self.read_output("CUBIN", program)

    def getPTX(self, program):
        return self.read_output("PTX", program)

    def getProgramLog(self, program):
        return self.read_output("ProgramLog", program).decode()

    def destroyProgram(self, program):
        self.call("DestroyProgram", ctypes.byref(program))


@pytest.fixture(scope="module")
def nvrtc():
    directory = Path(os.environ.get("WOODLOT_NVRTC", "nowhere"))
    if not directory.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("WOODLOT_NVRTC does not name the directory that `make nvrtc` fills")
    return Nvrtc(directory)


@pytest.mark.parametrize(
    ("capability", "max_bytes"),
    [(90, {}), mark_long(80, {"boost_build_histograms": 80, "boost_process_rows": 16})],
)
def test_boosting_kernels_spill_no_more_than_documented(nvrtc, capability, max_bytes):
    """Runs first: one `--Ofast-compile` changes how NVRTC optimises a process's later code."""
    program = nvrtc.createProgram(BOOSTING.read_text(), BOOSTING.name, [], [])
    options = [f"--gpu-architecture=sm_{capability}", "--ptxas-options=-v"]
    nvrtc.compileProgram(program, [*compiler.OPTIONS, *options])
    report = r"properties for (\w+)\n.* (\d+) bytes spill stores"
    spilled_bytes = dict(re.findall(report, nvrtc.getProgramLog(program)))
    assert set(spilled_bytes) == find_kernel_names(BOOSTING)
    assert [
        name for name, size in spilled_bytes.items() if int(size) > max_bytes.get(name, 0)
    ] == []


@pytest.mark.parametrize("capability", [75, 90, 120, *map(mark_long, (80, 86, 89, 100))])
def test_nvrtc_compiles_the_kernels(nvrtc, capability, monkeypatch):
    if capability != 90 and "WOODLOT_CUDA_CASES" not in os.environ:  # Optimising takes the time.
        monkeypatch.setattr(compiler, "OPTIONS", (*compiler.OPTIONS, "--Ofast-compile=max"))
    code = compiler.compile_program(nvrtc, capability, FOREST)
    assert code.startswith(b"\x7fELF")
    assert b"split_nodes" in code
    assert b"bin_values" in compiler.compile_program(nvrtc, capability, self_check.PROGRAM)
    assert b"boost_build_histograms" in compiler.compile_program(nvrtc, capability, BOOSTING)


def test_a_newer_gpu_gets_ptx_that_rounds_as_the_cpu_does(nvrtc):
    code = "".join(compiler.compile_program(nvrtc, 990, program).decode() for program in PROGRAMS)
    assert ".entry split_nodes" in code
    assert ".entry boost_process_rows" in code
    assert not re.search(r"\b(fma|mad)\S*\.f(32|64)|\.ftz|\.approx|div\.full", code)


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer_finds_no_fault(tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    get_engine("cuda")
    program = (
        "from woodlot.trees.devices import get_engine; from woodlot.trees.cuda import self_check;"
        "self_check.check(get_engine('cuda')); "
        "from woodlot.forest.grow.cuda.self_check import check; check(get_engine('cuda'));"
        "from woodlot.boost.growers.cuda.self_check import check; check(get_engine('cuda'));"
        "print('the check passed')"
    )
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=9", sys.executable]
    done = subprocess.run([*command, "-c", program], cwd=ROOT, capture_output=True, text=True)
    if "Device not supported" in done.stdout:
        pytest.skip("compute-sanitizer does not support this machine")
    assert (done.returncode, "the check passed" in done.stdout) == (0, True), done.stdout[-5000:]
