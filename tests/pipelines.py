"""Fixtures for tests that run whole pipelines: a real Prefect server, and real Dask workers."""

import io
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import warnings
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests import prefect_database

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
FOREST_MODULES = (
    *("woodlot.forest.training", "woodlot.forest.export", "woodlot.models.evaluation"),
    *("woodlot.tasks.stages.load", "woodlot.flows.execution.run_flow", "prefect_dask"),
    *("prefect.flow_engine", "pandera.pandas", "scipy.linalg", "treelite"),
)
"""What a worker imports for a forest's pipeline, at two seconds for each worker and restart."""
_UNUSED_SERVICES = (
    "CANCELLATION_CLEANUP CLEANUP_RECONCILER EVENT_PERSISTER FOREMAN LATE_RUNS "
    "PAUSE_EXPIRATIONS REPOSSESSOR SCHEDULER TRIGGERS"
)

# Before Prefect is imported: the developer's own profile, server and database stay out of it.
_PREFECT_HOME = tempfile.TemporaryDirectory(prefix="prefect-", ignore_cleanup_errors=True)
os.environ["PREFECT_HOME"] = _PREFECT_HOME.name
prefect_database.copy_template(_PREFECT_HOME.name)
os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
for _name in ("PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_PROFILE"):
    os.environ.pop(_name, None)


def mark_long(*values):
    """A case that only `make test-long` runs."""
    return pytest.param(*values, marks=pytest.mark.long)


def build_python_path(*directories):
    """The PYTHONPATH of a child process that imports from `directories` first."""
    return os.pathsep.join([*map(str, directories), os.environ["PYTHONPATH"]])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(check, seconds=120, description="the condition"):
    """The first true answer of `check`."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if result := check():
            return result
        time.sleep(0.1)
    raise AssertionError(f"{description} did not come true")


def is_responding(url):
    with suppress(OSError):
        urllib.request.urlopen(url, timeout=5).close()
        return True
    return False


@contextmanager
def run_in_background(*command, env=None, cwd=None, log=None):
    """A process that is ended with all of its children."""
    with open(log or os.devnull, "w") as output:
        process = subprocess.Popen(
            [str(argument) for argument in command],
            env={**os.environ, **(env or {})},
            cwd=cwd,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def check_exit(done, status):
    """Returns the completed command `done`, which must have exit code `status` and no traceback."""
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def run_command(*arguments, status=0, cwd=None, env=None, before=()):
    """Runs `woodlot` as a user would."""
    done = subprocess.run(
        [*before, BIN / "woodlot", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, **(env or {})},
    )
    return check_exit(done, status)


def run_json_command(*arguments, **options):
    return json.loads(run_command(*arguments, "--json", **options).stdout)


def invoke_command(*arguments, status=0, cwd="."):
    """Like `run_command`, but in this process, which saves seconds of imports."""
    from woodlot.cli.main import main

    stdout, stderr = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    exit_code = 0
    with (
        pytest.MonkeyPatch.context() as patch,
        chdir(cwd),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        warnings.catch_warnings(),
    ):
        patch.setattr(sys, "argv", ["woodlot", *map(str, arguments)])
        try:
            main()
        except SystemExit as system_exit:
            exit_code = system_exit.code or 0
    stdout.seek(0)
    done = subprocess.CompletedProcess(arguments, exit_code, stdout.read(), stderr.getvalue())
    return check_exit(done, status)


def invoke_json_command(*arguments, **options):
    return json.loads(invoke_command(*arguments, "--json", **options).stdout)


def get_statuses(result):
    return {stage["name"]: stage["status"] for stage in result["stages"]}


def generate_sales(rows=600, seed=0):
    """Numbers, text and gaps, with a class and an amount that both follow from them."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "price": random.normal(20, 5, rows).round(2),
            "visits": random.integers(0, 40, rows),
            "region": random.choice(["north", "south", "east", "west"], rows),
        }
    )
    signal = frame.visits / 10 - frame.price / 8 + (frame.region == "south")
    frame["amount"] = (100 * signal + random.normal(0, 30, rows)).round(2)
    frame["bought"] = np.where(signal + random.normal(0, 0.5, rows) > 0, "yes", "no")
    frame.loc[random.random(rows) < 0.05, "price"] = np.nan
    return frame


def build_forest_pipeline(source, target="bought", cluster=None, **forest):
    other = "amount" if target == "bought" else "bought"
    return {
        "name": "sales",
        **({"cluster": cluster} if cluster else {}),
        "stages": {
            "data": {"kind": "load", "source": str(source), "target": target, "exclude": other},
            "split": {"kind": "split", "table": "data"},
            "forest": {"kind": "forest", "train": "split.train", "trees": 12, **forest},
            "score": {"kind": "evaluate", "model": "forest", "table": "split.test"},
            "export": {"kind": "export", "model": "forest"},
        },
    }


def build_plan(stages, date=None):
    """`stages` may be a pipeline file."""
    from woodlot.flows.planning.plan import Plan
    from woodlot.store.artifacts import Store
    from woodlot.tasks.kinds import read_pipeline

    source = {"stages": stages} if isinstance(stages, dict) else stages
    return Plan(read_pipeline(source, date=date), Store.get_default())


def run_in_process(stages, executor=None, date=None):
    """Each stage's manifest, from running them on threads, with no Prefect and no cluster."""
    from woodlot.executor import ThreadExecutor

    plan, manifests, run = build_plan(stages, date), {}, f"run-{time.monotonic_ns()}"
    for name in plan.pipeline.stages:
        job = plan.create_job(name, manifests, {}, run)
        manifest = job.find_stored_result() or job.execute(executor or ThreadExecutor(1))
        manifests[name] = job.deliver(job.review(manifest))
    return manifests


def record_run(name, stages, store=None):
    """Like `run_in_process`, but returns the run's record, which it writes with the report."""
    from woodlot.errors import WoodlotError
    from woodlot.executor import ThreadExecutor
    from woodlot.flows.execution.run_recorder import RunRecorder
    from woodlot.flows.planning.plan import Plan
    from woodlot.flows.result import Observer
    from woodlot.store.artifacts import Store
    from woodlot.tasks.kinds import read_pipeline

    with Store.get_default(store).activate():
        plan = Plan(read_pipeline({"name": name, "stages": stages}), Store.get_default())
    recorder = RunRecorder(plan, Observer(), "")
    try:
        for stage in stages:
            stored = recorder.start(stage, {})
            recorder.finish(stage, stored or recorder.jobs[stage].execute(ThreadExecutor(1)))
        recorder.deliver(stages)
        recorder.complete()
    except WoodlotError as error:
        recorder.fail(error)
    return recorder.run


def join_notices(manifest, code):
    return " ".join(notice["message"] for notice in manifest.notices if notice["code"] == code)


def pass_for(plan, stage, rows):
    """Has the plan take the stage's table for one of so many rows."""
    prepared = plan.prepared[stage]
    plan.prepared[stage] = replace(prepared, facts=replace(prepared.facts, rows=rows))
    return rows


def write_pipeline(directory, pipeline):
    import yaml

    path = Path(directory) / "pipeline.yaml"
    path.write_text(yaml.safe_dump(pipeline, sort_keys=False))
    return path


@contextmanager
def start_local_cluster(workers=2, cores=1, preload=()):
    """A client of a scheduler with worker processes, as a user's existing cluster would be.

    The modules in `preload` are imported once, before the workers are forked.
    """
    from woodlot.compute.resources import Resources
    from woodlot.schemas.cluster import Cluster

    settings = Cluster(kind="local", workers=workers, cores=cores, options={"security": None})
    with Resources(settings, ["woodlot.tasks.preload", *preload]) as resources:
        yield resources.connect().client


@pytest.fixture
def sales_csv(tmp_path):
    generate_sales().to_csv(tmp_path / "sales.csv", index=False)
    return tmp_path / "sales.csv"


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """The API address of `prefect server start`, with only the services that record a run."""
    directory, port = tmp_path_factory.mktemp("prefect"), free_port()
    prefect_database.copy_template(directory)
    api = f"http://127.0.0.1:{port}/api"
    env = {
        "PREFECT_HOME": str(directory),
        "PREFECT_API_URL": api,
        "PREFECT_SERVER_UI_ENABLED": "false",
        # Registration imports every Prefect plugin. Saving a block registers its type.
        "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "2",
        # Idle, these would take a tenth of a core from every test.
        **{f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in _UNUSED_SERVICES.split()},
    }
    start = (BIN / "prefect", "server", "start", "--host", "127.0.0.1", "--port", port)
    with run_in_background(*start, env=env, log=directory / "server.log"):
        wait_until(lambda: is_responding(f"{api}/health"), 240, "the Prefect server's start")
        yield api


@pytest.fixture
def prefect(prefect_server, monkeypatch):
    """A client of that server, which this process and its children are configured to use."""
    from prefect import get_client
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", prefect_server)
    with temporary_settings({PREFECT_API_URL: prefect_server}), get_client(sync_client=True) as c:
        yield c


@pytest.fixture(scope="session")
def dask_client():
    with start_local_cluster(preload=FOREST_MODULES) as client:
        yield client


@pytest.fixture
def cluster(dask_client, prefect):
    """A pipeline's `cluster` setting, for two workers that the tests share."""
    return {"address": dask_client.scheduler.address}


@pytest.fixture
def in_process_cluster(prefect):
    """The `cluster` setting for a test that is not about workers: a small run needs none."""
    return {"kind": "local"}
