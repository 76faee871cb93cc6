"""A machine with GPUs, as the real nvidia-ml-py sees it through a compiled stand-in for NVML."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

GB = 10**9


def build_uuid(digit, kind="GPU"):
    return f"{kind}-" + "-".join(str(digit) * length for length in (8, 4, 4, 4, 12))


def describe_gpu(digit, name="A100", total=80, free=80, load=0, pid=0, ordinal=None, parent=-1):
    identity = build_uuid(digit, "GPU" if parent < 0 else "MIG")
    used_bytes = (total - free) * GB
    ordinal = digit if ordinal is None else ordinal
    return (
        f"{identity} {name} {total * GB} {free * GB} {load} {pid} {used_bytes} {parent} {ordinal}\n"
    )


def build_driver(directory):
    source = Path(__file__).with_name("nvml_stand_in.c")
    for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
        flags = ["-shared", "-fPIC", f"-Wl,-soname,{name}"]
        subprocess.run(["cc", *flags, "-o", directory / name, source], check=True)
    return directory


@pytest.fixture(scope="session")
def driver_folder(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("the stand-in for NVML needs a C compiler")
    return build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def own_leases(tmp_path, monkeypatch):
    """Tests on a real GPU run side by side, and must not find it taken by one another."""
    monkeypatch.setenv("WOODLOT_GPU_LOCKS", str(tmp_path / "locks"))


@pytest.fixture
def machine(driver_folder, own_leases, tmp_path, monkeypatch):
    """Call it with cards, to give them to this process and its children."""
    import pynvml

    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(driver_folder / "libnvidia-ml.so.1"))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver_folder))
    monkeypatch.setenv("STAND_IN_GPUS", str(tmp_path / "gpus"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)

    def install(*cards):
        (tmp_path / "gpus.new").write_text("".join(cards))
        (tmp_path / "gpus.new").replace(tmp_path / "gpus")

    return install
