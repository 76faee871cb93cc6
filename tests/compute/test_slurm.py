import os
import time
from contextlib import closing

import pytest

import woodlot
from tests.compute import slurm, training
from tests.pipelines import ROOT, build_forest_pipeline, run_in_background, wait_until
from woodlot import progress
from woodlot.compute import managers
from woodlot.compute.clusters.connection import Connection
from woodlot.compute.managers import slurm as manager
from woodlot.compute.resources import Resources
from woodlot.errors import InputError, TransientError, WoodlotError
from woodlot.schemas.cluster import Cluster

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def cluster_of_one_node(tmp_path_factory):
    training.require("munged", "slurmctld", "slurmd", "sbatch")
    directory = tmp_path_factory.mktemp("slurm")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
        patch.setattr(manager, "POLL_SECONDS", 0.3)
        with slurm.run_slurm(directory):
            yield


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    """The working directory. A test leaves nothing in it, and no job."""
    directory = tmp_path / "it's 100% mine"
    directory.mkdir()
    monkeypatch.chdir(directory)
    yield directory
    wait_until(lambda: not slurm.list_jobs() and not os.listdir(directory), 60, "the clean-up")


def build_settings(options=None, **settings):
    options = {"interface": "lo", **(options or {})}
    return {"kind": "slurm", "cores": 1, "memory": "2GB", "options": options, **settings}


def test_a_whole_run_goes_through_sbatch(prefect, sales_csv):
    pipeline = build_forest_pipeline(sales_csv, cluster=build_settings())
    pipeline["stages"] = {name: pipeline["stages"][name] for name in ("data", "split", "forest")}
    model = woodlot.load_model(woodlot.run(pipeline).model)
    assert model.describe()["trees"] == 12


def test_models_are_the_local_ones_though_a_job_is_cancelled_midway(thread_digests, tmp_path):
    cancelled = []

    def cancel(*_):
        if not cancelled:
            cancelled.append(slurm.list_jobs()[0])
            slurm.call("scancel", cancelled[0])

    with Resources(Cluster(**build_settings(workers=2))) as resources, progress.listen(cancel):
        client = resources.connect().client
        assert client.scheduler.address.startswith("tls://")
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            Connection(Cluster(address=client.scheduler.address))
        assert training.train_digests(tmp_path / "made", client) == thread_digests
        assert slurm.list_jobs() == [str(int(cancelled[0]) + 1)]


def test_a_job_that_runs_out_of_time_is_replaced_and_its_task_is_not_blamed(tmp_path):
    def get_later_job_id(first):
        (tmp_path / "begun").touch()
        time.sleep(600 * (os.environ["SLURM_JOB_ID"] == first))
        return os.environ["SLURM_JOB_ID"]

    options = {"scheduler_options": {"allowed_failures": 0}}
    with Resources(Cluster(**build_settings(options, lost_timeout=0))) as resources:
        connection = resources.connect()
        (first,) = slurm.list_jobs()
        task = connection.client.submit(get_later_job_id, first)
        wait_until((tmp_path / "begun").exists)
        slurm.call("scontrol", "update", f"JobId={first}", "EndTime=now+25")
        wait_until(lambda: connection.check_alive() or task.done())
        assert task.result() == slurm.list_jobs()[0] != first


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "UNLIMITED gres:gpu:1"),
        ({"walltime": "00:30:00", "job_extra_directives": ["--nice=5"]}, "30:00 gres:gpu:1"),
        ({"job_extra_directives": ["--gres=tmp:10"]}, "UNLIMITED gres:tmp:10,gres:gpu:1"),
        ({"job_extra_directives": ["--gres=gpu:2"]}, "UNLIMITED gres:gpu:2"),
    ],
)
def test_each_gpu_gets_a_job_with_the_partitions_own_time_limit(options, expected):
    with closing(
        managers.start_manager(Cluster(**build_settings(options, gpus=4, queue="closed")))
    ):
        assert slurm.list_jobs("%l %b") == [expected] * 4


@pytest.mark.parametrize(
    ("settings", "error", "expected_message"),
    [
        (build_settings(queue="lnog"), InputError, "invalid partition specified: lnog"),
        (build_settings(queue="short\n#SBATCH -H"), InputError, "invalid partition"),
        (build_settings({"waltime": "1:00"}), InputError, "waltime"),
        (build_settings(workers=2, gpus=4), InputError, "each of the 2 workers takes one"),
        (
            build_settings({"python": "/no/python"}),
            WoodlotError,
            r"(?s)FAILED.*/no/python: No such file",
        ),
        (
            build_settings(queue="closed", start_timeout=2),
            TransientError,
            r"PENDING \(PartitionDown\)",
        ),
    ],
)
def test_a_cluster_that_cannot_start_says_why(settings, error, expected_message):
    with pytest.raises(error, match=expected_message), Resources(Cluster(**settings)) as resources:
        resources.connect()


def test_a_killed_run_leaves_no_job_and_no_key(work):
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    with run_in_background(
        *training.build_command(build_settings(queue="closed", workers=2)), env={"PYTHONPATH": path}
    ):
        wait_until(lambda: len(slurm.list_jobs()) == 2)
        assert list(work.glob("*/*key*"))
    wait_until(lambda: not slurm.list_jobs() and not os.listdir(work), 60)
