import os
import subprocess
import sys

import pytest

from tests.compute.machines import GB, build_uuid, describe_gpu
from tests.pipelines import run_command, run_json_command
from woodlot.compute.gpu import engine, leases, visibility
from woodlot.compute.resources import GpuRequest, Resources
from woodlot.errors import InputError
from woodlot.schemas.cluster import Cluster, Gpus
from woodlot.tasks.cuda import CUDA
from woodlot.tasks.stages.forest import CUML

THREE = (
    describe_gpu(0, free=10, pid=os.getpid(), load=90),
    describe_gpu(1, free=70),
    describe_gpu(2, free=40),
)
ANY_LIBRARY = engine.GpuRequirements("a library", ("cudf",), "Install it")


def get_indices(gpus):
    return [gpu.index for gpu in gpus]


def take(**request):
    lease = leases.acquire_lease(Gpus(**request), "a test")
    lease.release()
    return get_indices(lease.gpus)


def test_no_driver_is_an_ordinary_case(machine):
    output = run_command("devices").stdout
    assert output == "Engine for a large forest: CPU, because no NVIDIA driver is installed.\n"


def test_devices_shows_memory_load_and_processes(machine):
    machine(*THREE)
    busy = run_command("devices").stdout.splitlines()[1]
    assert busy.split()[:7] == ["0", "A100", "10.0", "GB", "80.0", "GB", "90%"]
    assert f"(process {os.getpid()}, 70.0 GB)" in busy
    assert [gpu["free"] for gpu in run_json_command("devices")["gpus"]] == [
        10 * GB,
        70 * GB,
        40 * GB,
    ]


def test_every_process_on_a_card_is_listed(machine, monkeypatch):
    machine(describe_gpu(0, free=10, pid=os.getpid()))
    monkeypatch.setenv("STAND_IN_SECOND_PID", str(os.getppid()))
    (gpu,) = visibility.get_visible_gpus().gpus
    assert [process.pid for process in gpu.processes] == [os.getpid(), os.getppid()]


def test_a_lost_card_does_not_hide_the_others(machine):
    machine(describe_gpu(0, total=0, free=0), describe_gpu(1))
    actual = visibility.get_visible_gpus()
    assert get_indices(actual.gpus) == [1]
    assert "GPU 0 does not answer" in actual.errors[0]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("2,0", [2, 0]),
        (" 1, 2", [1, 2]),
        ("", []),
        ("-1", []),
        ("0,-1,2", [0]),
        ("1,7,2", [1]),
        ("1,1", []),
        ("NoDevFiles", []),
        (f"{build_uuid(2)},{build_uuid(1)}", [2, 1]),
        ("GPU-11", [1]),
        ("GPU-", []),
        ("GPU-22,0", [2]),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(machine, monkeypatch, setting, expected):
    machine(*THREE)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert get_indices(visibility.get_visible_gpus().gpus) == expected


def test_numbers_follow_cuda_where_it_differs_from_nvml(machine, monkeypatch):
    machine(describe_gpu(0, "T4", ordinal=1), describe_gpu(1, "H100", ordinal=0))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert visibility.get_visible_gpus().gpus[0].name == "H100"
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert visibility.get_visible_gpus().gpus[0].name == "T4"


def test_mig_instances_stand_in_place_of_their_card(machine, monkeypatch):
    machine(
        describe_gpu(0),
        describe_gpu(3, total=10, free=10, parent=0),
        describe_gpu(4, total=20, free=20, parent=0),
    )
    assert [gpu.uuid for gpu in visibility.get_visible_gpus().gpus] == [
        build_uuid(3, "MIG"),
        build_uuid(4, "MIG"),
    ]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", build_uuid(4, "MIG"))
    assert [(gpu.total, gpu.load) for gpu in visibility.get_visible_gpus().gpus] == [
        (20 * GB, None)
    ]


def test_the_freest_that_fit_are_taken(machine):
    machine(*THREE)
    assert take(count=2) == [1, 2]
    assert take(min_free="50GB") == [1]
    assert take(ids=[0, "GPU-22"]) == [2, 0]
    assert take() == [1, 2, 0]


def test_what_no_wait_could_give_is_refused_at_once(machine):
    machine(*THREE)
    with pytest.raises(InputError, match="asks for 4"):
        take(count=4, wait="1h")
    with pytest.raises(InputError, match='no visible GPU is "5"'):
        take(ids=5)


def test_runs_started_together_take_different_gpus_and_a_kill_frees_them(machine):
    machine(describe_gpu(0), describe_gpu(1))
    hold = (
        "from woodlot.compute.gpu.leases import *; import sys;"
        "lease = acquire_lease(Gpus(count=1), 'the other run');"
        "print(lease.gpus[0].index, flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    runs = [subprocess.Popen([sys.executable, "-c", hold], **pipes) for _ in range(2)]
    try:
        assert sorted(int(run.stdout.readline()) for run in runs) == [0, 1]
        with pytest.raises(InputError, match=rf"held by the other run \(process {runs[0].pid}\)"):
            take(count=1)
    finally:
        for run in runs:
            run.kill()
            run.communicate()
    assert take(count=2) == [0, 1]


def test_a_run_waits_for_memory_or_names_what_holds_it(machine):
    machine(THREE[0])
    with pytest.raises(InputError, match=rf"(?s)10.0 GB of 80.0 GB free.*{os.getpid()}.*Waited"):
        take(min_free="50GB", wait=0.1)
    lease = leases.acquire_lease(
        Gpus(min_free="50GB", wait=60), "a test", lambda _: machine(describe_gpu(0))
    )
    lease.release()
    assert get_indices(lease.gpus) == [0]


def choose_test_engine(cluster, requested="auto", unsupported_reason=None, use=ANY_LIBRARY):
    with Resources(Cluster.model_validate(cluster)) as resources:
        gpu_requests = {"forest": GpuRequest(requested, use, unsupported_reason)}
        return resources.acquire_engines(gpu_requests, "a test", print)["forest"]


@pytest.fixture
def cuda_extra(monkeypatch):
    monkeypatch.setattr(
        engine, "find_installed_gpu_packages", lambda: frozenset(engine.GPU_PACKAGES)
    )


def test_auto_takes_the_gpu_only_when_the_library_can_do_the_job(machine, cuda_extra):
    machine(*THREE)
    assert (
        str(choose_test_engine({"workers": 1}))
        == "CUDA, because a library can do the job on GPU 1 (A100)"
    )
    assert (
        str(choose_test_engine({}, unsupported_reason="it has weights"))
        == "CPU, because it has weights"
    )
    assert choose_test_engine("local").name == choose_test_engine({}, requested="cpu").name == "cpu"


def test_auto_says_when_the_extra_is_missing(machine, monkeypatch):
    machine(*THREE)
    monkeypatch.setattr(engine, "find_installed_gpu_packages", frozenset)
    assert "cannot run without cupy, dask-cuda" in choose_test_engine({}, use=CUDA).reason
    with pytest.raises(InputError, match="cuda12"):
        choose_test_engine("cuda", use=CUDA)
    with pytest.raises(InputError, match="rapids12"):
        choose_test_engine({}, "cuml", use=CUML)


def test_a_gpu_asked_for_by_name_never_falls_back(machine, cuda_extra):
    with pytest.raises(InputError, match="no NVIDIA driver"):
        choose_test_engine("cuda")
    with pytest.raises(InputError, match="no NVIDIA driver"):
        choose_test_engine({}, requested="cuda")
    machine(describe_gpu(0))
    with pytest.raises(InputError, match="it has weights"):
        choose_test_engine({"gpus": 1}, unsupported_reason="it has weights")
    other = leases.acquire_lease(Gpus(), "the other run")
    assert "held by the other run" in choose_test_engine({}).reason
    with pytest.raises(InputError, match="held by the other run"):
        choose_test_engine("cuda")
    other.release()


def test_on_an_existing_cluster_the_workers_devices_count(machine, cuda_extra, dask_client):
    from tests.pipelines import start_local_cluster

    machine(describe_gpu(0))
    without = choose_test_engine({"address": dask_client.scheduler.address})
    assert without.name == "cpu"
    assert without.reason.startswith("on worker tcp://127.0.0.1")
    with start_local_cluster(workers=2) as client, pytest.raises(InputError, match="share one GPU"):
        choose_test_engine({"address": client.scheduler.address}, "cuml", use=CUML)


@pytest.mark.slow
def test_each_local_worker_sees_only_its_own_gpu(machine):
    machine(*THREE)
    use = engine.GpuRequirements("a library", (), "")
    with Resources(Cluster(gpus=Gpus(count=2))) as resources:
        resources.acquire_engines({"stage": GpuRequest("auto", use, None)}, "a test", print)
        seen = resources.connect().client.run(os.getenv, "CUDA_VISIBLE_DEVICES")
    assert sorted(seen.values()) == [build_uuid(1), build_uuid(2)]
    assert take() == [1, 2, 0]
