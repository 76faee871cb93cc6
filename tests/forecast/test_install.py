import importlib.util
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.pipelines import run_command, wait_until
from woodlot.compute.gpu.engine import Hardware, choose_engine
from woodlot.errors import InputError, WoodlotError
from woodlot.forecast.paddle import install, runtime
from woodlot.schemas.stages.forecast import Forecaster
from woodlot.tasks.stages.forecaster import KIND


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.setenv(install.VARIABLE, str(tmp_path / "library"))
    return install.get_install_directory()


@pytest.mark.requires("paddle")
def test_concurrent_installs_recover_from_an_interrupted_one(elsewhere):
    leftover = elsewhere.with_name(f".{elsewhere.name}.draft") / "unpacked"
    leftover.mkdir(parents=True)
    (leftover / "half.py").write_text("")
    with ThreadPoolExecutor() as pool:
        done = list(pool.map(run_command, ["setup"] * 2))
    assert all(str(elsewhere) in process.stdout for process in done)
    assert {path.name for path in elsewhere.iterdir()} == {"paddlets", "paddlets-1.1.0.dist-info"}
    assert not leftover.exists()


def test_an_environment_without_pip_installs_and_says_so(elsewhere, monkeypatch, reported):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "pip" and find(name))
    assert (install.ensure() / "paddlets/__init__.py").exists()
    install.ensure()
    assert [notice.code for notice in reported] == ["installed"]


def test_another_wheel_is_refused(elsewhere, tmp_path):
    (tmp_path / "other.whl").write_bytes(b"not PaddleTS")
    with pytest.raises(InputError, match="SHA-256 differs"):
        install.ensure(str(tmp_path / "other.whl"))
    assert not elsewhere.exists()


def test_an_offline_machine_is_told_how_to_bring_the_wheel(elsewhere, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(elsewhere.parent))
    with pytest.raises(WoodlotError, match="woodlot setup --wheel"):
        install.ensure()


@pytest.mark.requires("paddle")
def test_a_gpu_that_cannot_be_used_is_an_error_not_a_fallback():
    with pytest.raises(WoodlotError, match="GPU"), runtime.start("GPU-00000000") as paddle:
        print(paddle.device)


def test_nhits_stays_on_the_cpu_and_says_why():
    hardware = Hardware(("a GPU",), packages=frozenset(["paddlepaddle-gpu"]))

    def choose_for_model(model):
        requirements = KIND.get_gpu_requirements(Forecaster(series="data", horizon=1))
        reason = requirements.get_unsupported_reason(
            Forecaster(series="data", horizon=1, model=model), {}
        )
        return choose_engine("forecaster", "auto", requirements, reason, hardware)

    assert choose_for_model("MLP").name == "cuda"
    assert str(choose_for_model("N-HiTS")).startswith("CPU, because PaddleTS documents its N-HiTS")


@pytest.mark.requires("paddle")
def test_paddle_stays_out_of_the_parent_and_dies_with_it():
    script = (
        "import sys; from woodlot.forecast.paddle import runtime\n"
        "with runtime.start() as paddle: print(paddle.device, 'paddle' in sys.modules); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-u", "-c", script], **pipes) as parent:
        assert parent.stdout.readline() == "CPU False\n"
        (child,) = psutil.Process(parent.pid).children()
        assert child.environ()["CUDA_VISIBLE_DEVICES"] == ""
        parent.kill()

    def has_exited():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_exited, description="the child's end")
