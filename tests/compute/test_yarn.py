import os
import shutil
import sys
from contextlib import closing

import pytest

from tests.compute import training
from tests.compute.yarn import Yarn
from tests.pipelines import ROOT, run_in_background, wait_until
from woodlot.compute import managers
from woodlot.compute.clusters.connection import Connection
from woodlot.compute.resources import Resources
from woodlot.errors import InputError, TransientError, WoodlotError
from woodlot.schemas.cluster import Cluster

pytestmark = pytest.mark.slow


@pytest.fixture
def yarn(tmp_path, monkeypatch):
    with Yarn(tmp_path / "yarn") as service:
        monkeypatch.setenv("JAVA_HOME", str(service.folder))
        monkeypatch.setenv("PATH", f"{service.folder}/bin", prepend=os.pathsep)
        yield service
        assert service.state not in ("ACCEPTED", "RUNNING")


def build_settings(options=None, **settings):
    options = {"environment": f"python://{sys.executable}", **(options or {})}
    return {"kind": "yarn", "queue": "etl", "options": options, **settings}


def test_containers_train_the_local_models_over_tls(yarn, thread_digests, tmp_path):
    (programs := tmp_path / "packed/bin").mkdir(parents=True)
    (programs / "activate").write_text("export ACTIVATED=yes\n")
    (programs / "python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (programs / "python").chmod(0o755)
    text = "true; $(false) {{HOME}} 'a'\n"
    options = {
        "environment": shutil.make_archive(tmp_path / "env", "gztar", programs.parent),
        "worker_env": {"TEXT": text, "DEBUG": "true"},
        **{"name": "sales", "tags": "nightly", "node_label": "fast", "file_systems": "hdfs://b"},
    }
    with Resources(Cluster(**build_settings(options, gpus=2, cores=2, memory="3GiB"))) as resources:
        client = resources.connect().client
        with pytest.raises(InputError, match="No Dask scheduler answers at tls://"):
            Connection(Cluster(address=client.scheduler.address))
        assert training.train_digests(tmp_path / "made", client) == thread_digests
        seen = client.run(lambda: [os.environ[name] for name in ("TEXT", "DEBUG", "ACTIVATED")])
        assert list(seen.values()) == [[text, "true", "yes"]] * 2
        assert vars(resources.get_shape()) == {"workers": 2, "cores": 2, "memory": 3 * 2**30}
    worker, scheduler = (
        yarn.spec.services[f"dask.{role}"].resources for role in ("worker", "scheduler")
    )
    assert (worker.vcores, worker.memory, worker.gpus, scheduler.gpus) == (2, 3072, 1, 0)
    spec = yarn.spec
    passed_on = [spec.name, *spec.tags, spec.node_label, *spec.file_systems]
    assert passed_on == ["sales", "nightly", "fast", "hdfs://b"]
    assert yarn.state == "FINISHED"


@pytest.mark.parametrize(
    ("settings", "error", "expected_message"),
    [
        (build_settings({"enviroment": "x"}), InputError, 'Did you mean "environment"'),
        (build_settings({"port": 8786}), InputError, "cluster.options.port"),
        (build_settings(queue="lte"), WoodlotError, "unknown queue: lte"),
        (
            build_settings(queue="full", start_timeout=1),
            TransientError,
            "ACCEPTED in the queue full",
        ),
        (
            build_settings({"environment": "venv:///no/such"}),
            WoodlotError,
            "yarn logs -applicationId",
        ),
    ],
)
def test_a_cluster_that_cannot_start_says_why(yarn, settings, error, expected_message):
    with pytest.raises(error, match=expected_message):
        managers.start_manager(Cluster(**settings))


def test_a_killed_run_leaves_no_application(yarn, tmp_path):
    with run_in_background(*training.build_command(build_settings(queue="full")), cwd=ROOT):
        wait_until(lambda: yarn.was_polled and yarn.state == "ACCEPTED")
    wait_until(lambda: yarn.state == "KILLED", 60)


def test_the_application_ends_when_no_caller_is_heard(yarn):
    settings = build_settings({"environment": f"venv://{sys.prefix}", "orphan_timeout": 3})
    with closing(managers.start_manager(Cluster(**settings))):
        wait_until(lambda: yarn.state == "FAILED")
