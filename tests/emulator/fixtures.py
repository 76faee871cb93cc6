"""Gives a test the CUDA engine: on the emulator, and with `make test-gpu` on a real GPU."""

import sys
from pathlib import Path

import pytest

SITE = Path(__file__).with_name("site")
EMULATED = pytest.param("emulated", marks=pytest.mark.emulated)
REAL = pytest.param("real", marks=pytest.mark.gpu)


@pytest.fixture(scope="session")
def emulated_modules():
    return {}


@pytest.fixture
def emulator(emulated_modules, monkeypatch):
    """The stand-in for CuPy. It is gone after the test, or Dask and others would find it."""
    from woodlot.trees.cuda import self_check

    with monkeypatch.context() as patch:
        patch.syspath_prepend(SITE)
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        patch.setattr(self_check, "_engines", {})
        sys.modules.update(emulated_modules)
        import cupy

        assert Path(cupy.__file__).is_relative_to(SITE), "run emulated tests apart from real ones"
        yield cupy
        for name in [name for name in sys.modules if name.partition(".")[0] == "cupy"]:
            emulated_modules[name] = sys.modules.pop(name)


def _cupy(request):
    if request.param == "emulated":
        return request.getfixturevalue("emulator")
    import cupy

    return cupy


@pytest.fixture(params=[EMULATED, REAL])
def cupy(request):
    return _cupy(request)


@pytest.fixture(params=["cpu", EMULATED, REAL])
def device(request):
    """Each engine's name in turn, for the tests that all of them must pass."""
    if request.param == "cpu":
        return "cpu"
    _cupy(request)
    return "cuda"


def is_emulated(cupy):
    return Path(cupy.__file__).is_relative_to(SITE)
