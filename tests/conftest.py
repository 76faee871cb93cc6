import gc
import ipaddress
import os
import pkgutil
import re
import socket
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

from tests.environment import build_startup_environment

# Set before any library is imported, so that workers and subprocesses inherit them.
os.environ.update(
    DO_NOT_TRACK="1",
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    ORT_DISABLE_TELEMETRY="1",
    # Idle threads of OpenMP and OpenBLAS would spin on a core that another test needs.
    OMP_WAIT_POLICY="passive",
    OPENBLAS_THREAD_TIMEOUT="4",
    # A dependency of Prefect would compile checks of its own types as it is imported.
    PY_KEY_VALUE_DISABLE_BEARTYPE="true",
    **build_startup_environment(),
)
os.environ.setdefault("WOODLOT_CUDA_CACHE", str(Path(__file__).parents[1] / "build" / "cuda"))
gc.set_threshold(100_000)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

pytest_plugins = [
    "tests.cloud.fixtures",
    "tests.pipelines",
    "tests.compute.machines",
    "tests.emulator.fixtures",
]


ROOT = Path(__file__).parent
SLOW_PATHS = (
    *("flows", "compute/test_cuda.py", "tuning/test_tune_stage.py", "cli", "registry"),
    *("compute/test_kubernetes.py", "serve", "forecast/test_pipelines.py", "release", "report"),
    *(
        "ensembles",
        "boost",
        "forest",
        "trees",
        "compute/test_clusters.py",
        "forecast/test_forecasts.py",
    ),
    *("tasks", "store/test_checksums.py", "compute/test_cuml.py", "compute/test_slurm.py"),
    *("linear", "soak", "compute/test_gpu_executor.py", "cloud", "compute/test_yarn.py"),
    *("compute/test_roster.py", "forecast/test_models.py", "forecast/test_install.py"),
    *("models/test_auto.py", "models/test_importing.py", "models/test_families.py"),
    *("store/test_growth.py", "answers", "models/test_comparing.py", "models/test_monitoring.py"),
    *("forecast/test_boosted.py", "forecast/test_auto.py", "forecast/test_parts.py"),
    *("models/test_leaks.py", "models/test_weights.py", "models/test_monitor_limits.py"),
)
"""Their tests start servers, or train many models. The longest come first, and run first."""
QUICK_FILES = (
    *("answers/test_calibration.py", "boost/test_learning.py", "cli/test_reference.py"),
    *("flows/test_forms.py", "forecast/test_boosted.py", "forest/test_exports.py"),
    *("forest/test_learning.py", "linear/test_losses.py", "report/test_charts.py"),
    *("serve/test_limits.py", "tasks/test_refusals.py", "trees/test_partition.py"),
    "ensembles/test_portfolio.py",
)
"""Exceptions to SLOW_PATHS, so that `make test-quick` covers every package."""
GPU_TEST_PATTERN = re.compile(r"mark\.gpu|\b(cupy|device|small_teams)[,)]")
SLOW_FIXTURES = {
    *("dask_client", "paddle", "prefect_server", "shared_data", "emulator"),
    *("storage", "s3", "vertex", "bigquery"),
}
SLOW_HELPERS = {
    *("run_in_background", "open_browser_page", "start_local_cluster"),
    *("run_command", "run_json_command", "subprocess"),
}
"""A test that names one of these starts other processes."""


def get_slow_rank(path):
    """Its rank among SLOW_PATHS; one more than the last, if it is in none."""
    ranks = (index for index, name in enumerate(SLOW_PATHS) if path.is_relative_to(ROOT / name))
    return next(ranks, len(SLOW_PATHS))


def is_slow_path(path):
    has_quick_file = any((ROOT / name).is_relative_to(path) for name in QUICK_FILES)
    return get_slow_rank(path) < len(SLOW_PATHS) and not has_quick_file


def is_slow(item):
    return bool(
        is_slow_path(item.path)
        or SLOW_FIXTURES.intersection(item.fixturenames)
        or SLOW_HELPERS.intersection(item.function.__code__.co_names)
    )


def pytest_ignore_collect(collection_path, config):
    """Importing the slow tests would be a third of the quick ones' time.

    `-m gpu` imports only the files with such tests: others need libraries that a GPU host lacks.
    """
    if config.option.markexpr == "gpu" and collection_path.name.startswith("test_"):
        return not GPU_TEST_PATTERN.search(collection_path.read_text()) or None
    quick = "not slow" in config.option.markexpr
    return (quick and is_slow_path(collection_path)) or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in filter(is_slow, items):
        item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: get_slow_rank(item.path))
    gc.freeze()  # What the imports made would be searched again by every full collection.


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Skips a test whose `requires` marker names a missing module. Under CI it fails instead."""
    required = [name for marker in item.iter_markers("requires") for name in marker.args]
    if missing := [name for name in required if find_spec(name) is None]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")


@pytest.fixture(scope="session")
def shared_data():
    """The directory of public data sets that WOODLOT_TEST_DATA names."""
    directory = os.environ.get("WOODLOT_TEST_DATA")
    if directory and Path(directory).is_dir():
        return Path(directory).resolve()
    reason = "WOODLOT_TEST_DATA does not name the directory of public data sets"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(autouse=True, scope="session")
def shared_store_directory(tmp_path_factory):
    """Workers that outlive a test would otherwise keep their store in the working directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WOODLOT_HOME", str(tmp_path_factory.mktemp("store")))
        yield


@pytest.fixture(autouse=True)
def store_directory(tmp_path, monkeypatch):
    """Each test has a store of its own."""
    monkeypatch.setenv("WOODLOT_HOME", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture(autouse=True, scope="session")
def only_listed_warnings():
    """Fails a warning of ours that `fail_on` would refuse to name."""
    from woodlot import notices
    from woodlot.schemas import stages

    names = (
        module.name for module in pkgutil.iter_modules(stages.__path__, "woodlot.schemas.stages.")
    )
    documented_codes = {
        code for name in names for code in vars(import_module(name)).get("WARNING_CODES", ())
    }
    documented_codes |= {"failed_trial", "damaged"}  # Those of `tune`, and of the store itself.
    make = notices.Notice.__init__

    def init_checked(notice, *args, **kwargs):
        make(notice, *args, **kwargs)
        frame = sys._getframe(1)
        while frame.f_globals is vars(notices):
            frame = frame.f_back
        if notice.level == "warning" and frame.f_globals["__name__"].startswith("woodlot."):
            assert (
                notice.code in documented_codes
                or frame.f_globals["__name__"] == "woodlot.tasks.jobs"
            )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(notices.Notice, "__init__", init_checked)
        yield


@pytest.fixture(autouse=True, scope="session")
def loopback_only():
    """Fails a connection to anything but this machine, before it is made."""

    def guard_connect(connect):
        def connect_checked(sock, address):
            if sock.family in (socket.AF_INET, socket.AF_INET6):
                host = address[0]
                if host != "localhost" and not ipaddress.ip_address(host).is_loopback:
                    raise AssertionError(f"a test tried to reach {host}")
            return connect(sock, address)

        return connect_checked

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", guard_connect(socket.socket.connect))
        patch.setattr(socket.socket, "connect_ex", guard_connect(socket.socket.connect_ex))
        yield
