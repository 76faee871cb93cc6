"""Where an executor on GPUs sends its items. The GPUs are NVML's stand-ins, and do no work."""

import os
import signal
import time
from functools import partial
from pathlib import Path

import pytest

from tests.compute.machines import build_uuid, describe_gpu
from tests.pipelines import start_local_cluster, wait_until
from woodlot import notices
from woodlot.compute.dask_executor import DaskExecutor
from woodlot.compute.gpu import worker_pool
from woodlot.compute.gpu.engine import EngineChoice
from woodlot.compute.resources import GpuRequest, Resources
from woodlot.compute.workers import get_workers
from woodlot.errors import GpuError, WoodlotError
from woodlot.executor import DEVICE
from woodlot.schemas.cluster import Cluster
from woodlot.tasks import cuda
from woodlot.tasks.kind import Context


def check_gpu():
    if os.environ["CUDA_VISIBLE_DEVICES"].startswith(build_uuid(3)):
        raise GpuError("It miscounts.\nReplace it.")


def get_device(_):
    time.sleep(0.05)
    return DEVICE.get(), os.environ["CUDA_VISIBLE_DEVICES"].partition(",")[0]


def die_once(directory, item):
    mark = Path(directory) / "died"
    if item == 1 and not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return item, *get_device(item)


def give(client, *gpus):
    for worker, gpu in zip(sorted(get_workers(client)), gpus, strict=True):
        client.run(lambda gpu=gpu: os.environ.update(CUDA_VISIBLE_DEVICES=gpu), workers=[worker])


@pytest.fixture
def one_gpu(machine):
    """dask-cuda's own cluster, of one worker."""
    machine(describe_gpu(0))
    use = cuda.GpuRequirements("a library", (), "", dask_cuda=True, self_check=check_gpu)
    with Resources(Cluster(kind="cuda")) as resources:
        resources.env["A_SECRET"] = "kept"
        resources.acquire_engines({"stage": GpuRequest("auto", use, None)}, "a test", print)
        yield resources.connect().client


def test_items_go_only_to_workers_with_a_sound_gpu_of_their_own(machine):
    machine(describe_gpu(0), describe_gpu(1), describe_gpu(3))
    with start_local_cluster(workers=5) as client:
        give(client, build_uuid(0), build_uuid(0), build_uuid(1), build_uuid(3), "")
        gpus = DaskExecutor(client).select_gpu_workers(check_gpu)
        assert (gpus.workers, gpus.cpu_executor.workers) == (2, 3)
        assert set(gpus.map(get_device, range(30))) == {
            ("cuda", build_uuid(0)),
            ("cuda", build_uuid(1)),
        }
        assert {device for device, _ in gpus.cpu_executor.map(get_device, range(6))} == {"cpu"}
        with pytest.raises(ZeroDivisionError):
            list(gpus.map(lambda item: 1 / item, range(9)))


@pytest.mark.requires("dask_cuda")
def test_a_gpu_worker_has_all_cores_and_the_runs_environment(one_gpu):
    (worker,) = get_workers(one_gpu).values()
    assert worker["nthreads"] == len(os.sched_getaffinity(0))
    assert list(one_gpu.run(os.sched_getaffinity, 0).values()) == [os.sched_getaffinity(0)]
    assert list(one_gpu.run(os.getenv, "A_SECRET").values()) == ["kept"]


@pytest.mark.requires("dask_cuda")
def test_the_worker_that_a_nanny_restarts_takes_the_lost_work(one_gpu, tmp_path):
    before, gpus = set(get_workers(one_gpu)), DaskExecutor(one_gpu).select_gpu_workers(check_gpu)
    actual = list(gpus.map(partial(die_once, tmp_path), range(4)))
    assert actual == [(item, "cuda", build_uuid(0)) for item in range(4)]
    assert set(get_workers(one_gpu)).isdisjoint(before)
    with pytest.raises(WoodlotError, match="4 GPU workers in a row died"):
        list(gpus.map(lambda _: os.kill(os.getpid(), signal.SIGKILL), [0]))


def test_when_no_gpu_comes_back_the_cpu_finishes_and_says_so(machine, tmp_path, monkeypatch):
    machine(describe_gpu(0))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(worker_pool, "RESTART_SECONDS", 0)
    monkeypatch.setattr(cuda, "run_self_check", check_gpu)
    with start_local_cluster(workers=2) as client, notices.collect() as reported:
        give(client, build_uuid(0), "")
        context = Context("", {}, "", None, DaskExecutor(client), EngineChoice("cuda"), None, "")
        work = partial(die_once, tmp_path)
        actual = cuda.run_on_engine(context, lambda executor: list(executor.map(work, range(3))))
    assert actual == [(item, "cpu", "") for item in range(3)]
    assert [notice.code for notice in reported] == ["gpu_lost"]


@pytest.mark.requires("dask_cuda")
def test_a_consumer_that_stops_leaves_no_task_behind(one_gpu):
    results = DaskExecutor(one_gpu).select_gpu_workers(check_gpu).map(time.sleep, [0, *[2] * 50])
    next(results)
    results.close()
    wait_until(lambda: not any(one_gpu.processing().values()), 20)
