"""`woodlot ui`'s server and worker, driven from the command line, a schedule and the UI."""

import datetime as dt
import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import pandas as pd
import psutil
import pytest
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.filters import (
    ArtifactFilter,
    DeploymentFilter,
    FlowRunFilter,
    LogFilter,
)
from prefect.client.schemas.schedules import IntervalSchedule
from prefect.states import Cancelling

import woodlot
from tests.browser import keep_picture, open_browser_page
from tests.dashboard.stores import MARKUP, record_contest
from tests.flows.test_failures import assert_all_end, build_blocking_pipeline
from tests.pipelines import (
    BIN,
    ROOT,
    build_forest_pipeline,
    build_python_path,
    free_port,
    generate_sales,
    run_command,
    run_in_background,
    wait_until,
    write_pipeline,
)
from woodlot.store.artifacts import Store
from woodlot.store.registry import Registry
from woodlot.store.runs import Runs

UNUSED_SERVICES = "FOREMAN LATE_RUNS PAUSE_EXPIRATIONS REPOSSESSOR TRIGGERS"
"""No test waits for these, which would poll the database throughout."""


def start_ui(stack, directory, env, port):
    output = directory / "said"
    arguments = (BIN / "woodlot", "ui", "--port", port)
    process = stack.enter_context(run_in_background(*arguments, env=env, cwd=directory, log=output))
    stack.callback(process.wait, 90)
    stack.callback(process.terminate)
    wait_until(lambda: "Open http" in output.read_text() or process.poll() is not None, 240)
    assert f"Open http://127.0.0.1:{port}/v2/deployments" in output.read_text()
    return process


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("ui"), free_port()
    shutil.copytree(ROOT / "deployments", directory / "deployments")
    shutil.copy(ROOT / "prefect.yaml", directory)
    env = {
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_HOME": str(directory / "prefect"),
        "PREFECT_WORKER_QUERY_SECONDS": "1",
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
        "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "2",
        **{f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in UNUSED_SERVICES.split()},
        "WOODLOT_HOME": str(directory / ".woodlot"),
        "PYTHONPATH": build_python_path(ROOT),
    }
    with ExitStack() as stack:
        start = partial(start_ui, stack, directory, dict(env), port)
        server = {"process": start(), "start": start, "url": f"http://127.0.0.1:{port}"}
        env["PREFECT_API_AUTH_STRING"] = password = (
            (directory / ".woodlot/ui/password").read_text().strip()
        )
        with SyncPrefectClient(env["PREFECT_API_URL"], auth_string=password) as client:
            runs = Runs(Store(env["WOODLOT_HOME"]))
            yield SimpleNamespace(env=env, client=client, runs=runs, **server)


def run_prefect_command(ui, *arguments):
    done = subprocess.run(
        [BIN / "prefect", *arguments], env={**os.environ, **ui.env}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def wait_for_run(ui, run):
    return wait_until(lambda: (s := ui.client.read_flow_run(run.id).state).is_final() and s, 200)


# First, because it needs no UI, whose idle server and worker would poll meanwhile.
def test_the_shipped_retraining_and_scoring_pipelines_work_together(cluster, tmp_path):
    directory = shutil.copytree(ROOT / "deployments", tmp_path / "deployments")
    (directory / "data").mkdir()
    for number, day in enumerate(pd.date_range("2026-02-02", "2026-03-02")):
        orders = (
            generate_sales(50, number).drop(columns="amount").rename(columns={"bought": "returned"})
        )
        orders.insert(0, "order_id", [f"{number:03}-{row}" for row in range(50)])
        orders.insert(1, "ordered_at", day)
        orders.to_csv(directory / "data" / f"orders-{day:%Y-%m-%d}.csv", index=False)
    there = {"cluster.address": cluster["address"]}
    trained = woodlot.run(directory / "weekly-retraining.yaml", date="2026-03-02", set=there)
    assert trained.exports["treelite"].startswith(str(directory / "exports/2026-03-02"))
    woodlot.run(directory / "nightly-scoring.yaml", date="2026-03-03", set=there)
    scored = pd.read_parquet(directory / "predictions/2026-03-02.parquet")
    assert list(scored.order_id) == list(orders.order_id)
    assert list(scored.prediction) == list(woodlot.load_model("orders@latest").predict(orders))


def test_the_server_answers_only_to_its_password_which_only_its_owner_can_read(ui):
    assert httpx.post(f"{ui.url}/api/block_documents/filter", json={}).status_code == 401
    assert Path(ui.env["WOODLOT_HOME"], "ui/password").stat().st_mode & 0o077 == 0


def test_deployment_run_completes_with_a_changed_parameter(ui):
    changed = ("-p", 'set=["forest.trees=7"]', "--watch", "--watch-interval", "1")
    run_prefect_command(ui, "deployment", "run", "woodlot-pipeline/iris", *changed)
    run = next(run for run in ui.runs.list_runs()[0] if run.name == "iris")
    assert len(woodlot.load_model(run.result["model"]).trees) == 7


def test_a_users_own_file_runs_on_a_schedule_with_the_scheduled_date(ui, tmp_path):
    zone = "Pacific/Kiritimati" if dt.datetime.now(dt.UTC).hour >= 11 else "Etc/GMT+12"
    write_pipeline(tmp_path, build_forest_pipeline("{date-1}.csv"))
    output = run_command("deploy", "pipeline.yaml", "--cron", "0 3 1 1 *", cwd=tmp_path, env=ui.env)
    assert "Deployed woodlot-pipeline/sales" in output.stdout
    deployment = ui.client.read_deployment_by_name("woodlot-pipeline/sales")
    assert deployment.schedules[0].schedule.cron == "0 3 1 1 *"

    def create_scheduled_run():
        """A daily schedule's first run. None if a busy server saw the schedule only too late."""
        # In that zone it is another day than in UTC, and only its yesterday has a file.
        soon = pd.Timestamp.now(zone).to_pydatetime() + dt.timedelta(seconds=8)
        generate_sales().to_csv(tmp_path / f"{soon.date() - dt.timedelta(days=1)}.csv", index=False)
        daily = IntervalSchedule(interval=dt.timedelta(days=1), anchor_date=soon, timezone=zone)
        (schedule,) = ui.client.create_deployment_schedules(deployment.id, [(daily, True)])
        own_filter = DeploymentFilter(id={"any_": [deployment.id]})

        def list_planned_runs():
            runs = ui.client.read_flow_runs(deployment_filter=own_filter)
            return [run for run in runs if run.created_by and run.created_by.id == schedule.id]

        first = min(wait_until(list_planned_runs), key=lambda run: run.expected_start_time)
        return first if first.expected_start_time < soon + dt.timedelta(hours=1) else None

    run = wait_until(create_scheduled_run, description="a scheduled run")
    state = wait_for_run(ui, run)
    assert (run.auto_scheduled, state.name) == (True, "Completed"), state.message


def test_a_mistake_is_the_runs_state(ui):
    deployment = ui.client.read_deployment_by_name("woodlot-train/train")
    fields = deployment.parameter_openapi_schema["properties"]
    assert (fields["trees"]["default"], fields["model"]["default"]) == (None, "auto")
    assert fields["model"]["enum"] == ["forest", "boost", "linear", "auto"]
    assert all(field["description"] for field in fields.values())
    parameters = {"target": "specie", "model": "forest"}
    run = ui.client.create_flow_run_from_deployment(deployment.id, parameters=parameters)
    state = wait_for_run(ui, run)
    assert state.name == "Failed"
    assert 'Did you mean "species"?' in state.message
    process = int(ui.client.read_flow_run(run.id).infrastructure_pid)
    wait_until(lambda: not psutil.pid_exists(process), 60)
    logged = " ".join(
        log.message for log in ui.client.read_logs(LogFilter(flow_run_id={"any_": [run.id]}))
    )
    assert ("Finished in state" in logged, "Traceback" in logged) == (True, False)


def test_the_tune_deployment_runs_from_its_form(ui):
    deployment = ui.client.read_deployment_by_name("woodlot-tune/tune")
    fields = deployment.parameter_openapi_schema["properties"]
    assert fields["model"]["enum"] == ["forest", "boost", "linear", "forecaster"]
    assert all(field["description"] for field in fields.values())
    parameters = {"trials": 2, "folds": 2, "set": ["trees=8", "name=searched"]}
    state = wait_for_run(
        ui, ui.client.create_flow_run_from_deployment(deployment.id, parameters=parameters)
    )
    assert state.name == "Completed", state.message
    run = next(run for run in ui.runs.list_runs()[0] if run.name == "searched")
    assert run.result["study"]["scored_on"] == "2 folds"


def test_cancelling_stops_the_workers(ui, tmp_path):
    deployment = ui.client.read_deployment_by_name("woodlot-pipeline/iris")
    file = str(write_pipeline(tmp_path, build_blocking_pipeline(tmp_path)))
    run = ui.client.create_flow_run_from_deployment(deployment.id, parameters={"file": file})
    wait_until((tmp_path / "pid").exists, 240)
    worker = psutil.Process(int((tmp_path / "pid").read_text()))
    family = [worker, *worker.parents()[:3]]  # Its fork server, its host, and the flow's process.
    ui.client.set_flow_run_state(run.id, Cancelling())  # What the UI's Cancel button sends.
    assert wait_for_run(ui, run).name == "Cancelled"
    assert_all_end(family)
    own_filter = ArtifactFilter(flow_run_id={"any_": [run.id]})
    artifacts = {
        artifact.key: artifact for artifact in ui.client.read_artifacts(artifact_filter=own_filter)
    }
    assert (artifacts["progress"].data, artifacts["progress"].description) == (
        0,
        "Cancelled after 0 of 1 stage",
    )
    assert "The run was cancelled." in artifacts["summary"].data


def test_a_run_started_from_the_uis_form_finishes_with_its_artifacts(ui):
    deployment = ui.client.read_deployment_by_name("woodlot-train/train")
    with open_browser_page() as page:
        page.set_default_timeout(90_000)
        page.goto(f"{ui.url}/v2/deployments/deployment/{deployment.id}/run")
        page.locator("input[type=password]").fill(ui.env["PREFECT_API_AUTH_STRING"])
        page.get_by_role("button", name="Login").click()
        page.get_by_role("button", name="Select model").click()
        assert page.get_by_text("Authentication failed").count() == 0
        page.get_by_role("option", name="forest").click()
        keep_picture(page, "prefect-form.png", animations="disabled")
        page.get_by_role("tab", name="int", exact=True).first.click()  # The type of "trees".
        page.get_by_role("tabpanel", name="int", exact=True).get_by_role("spinbutton").fill("25")
        with page.expect_response("**/create_flow_run") as submission:
            page.get_by_role("button", name="Submit").click()
        assert submission.value.ok, submission.value.text()
        run = ui.client.read_flow_run(submission.value.json()["id"])
        page.goto("about:blank")  # The open page would poll the server until the run ends.
        assert wait_for_run(ui, run).name == "Completed"
        assert (run.parameters["model"], run.parameters["trees"]) == ("forest", 25)
        page.set_viewport_size({"width": 1280, "height": 1000})
        page.goto(f"{ui.url}/v2/runs/flow-run/{run.id}")
        page.get_by_role("tab", name="Artifacts").click()
        for key in ("summary", "score-metrics", "forest-tree", "data-validation", "progress"):
            page.get_by_text(key, exact=True).locator("visible=true").first.wait_for()
        if "WOODLOT_PICTURES" in os.environ:
            page.wait_for_timeout(2000)  # The graph settles.
        keep_picture(page, "prefect-run.png")
        page.get_by_text("summary", exact=True).locator("visible=true").first.click()
        for expected_text in ("log_loss", "iris@20", "report.html"):
            page.get_by_text(expected_text).first.wait_for()
        page.get_by_role("link", name="This run").click()
        page.get_by_role("heading", name="Stages").wait_for()
        page.go_back()
        page.get_by_role("link", name="Open the report").click()
        page.frame_locator("iframe").get_by_role("heading", name="iris").first.wait_for()
        assert page.title().startswith("iris · ")
    assert httpx.get(f"{ui.url}/api/reports/{run.id}").status_code == 401


@pytest.fixture(scope="module")
def contest(ui, tmp_path_factory):
    return record_contest(tmp_path_factory.mktemp("contest"), ui.env["WOODLOT_HOME"])


def test_the_dashboard_needs_the_password_and_cannot_be_framed(ui, contest):
    shell = httpx.get(f"{ui.url}/woodlot/models")
    assert "frame-ancestors 'none'" in shell.headers["Content-Security-Policy"]
    assert "buyers" not in shell.text
    assert httpx.get(f"{ui.url}/api/woodlot/models").status_code == 401
    move = {"alias": "champion", "expected_moves": 2, "version": 3}
    assert httpx.post(f"{ui.url}/api/woodlot/aliases/buyers", json=move).status_code == 401


@pytest.mark.parametrize("width", [1280, 390])
def test_a_mouse_can_promote_roll_back_sort_and_compare(ui, contest, width):
    registry = Registry(ui.runs.store)
    with open_browser_page(width) as page:

        def click(role, name, expected_heading):
            page.get_by_role(role, name=name, exact=True).first.click()
            page.get_by_role("heading", name=expected_heading, level=1).wait_for()
            assert page.evaluate("document.documentElement.scrollWidth") <= width

        page.goto(f"{ui.url}/woodlot")
        page.get_by_label("password").fill("admin:wrong")
        page.get_by_role("button", name="Log in").click()
        page.get_by_text("That is not the password.").wait_for()
        page.get_by_label("password").fill(ui.env["PREFECT_API_AUTH_STRING"])
        click("button", "Log in", "Models")
        click("link", "buyers", re.compile("^buyers$"))
        if width == 1280:
            keep_picture(
                page, "dashboard-model.png", clip={"x": 0, "y": 0, "width": width, "height": 490}
            )
        click("link", "Promote buyers@3", "Promote buyers@3?")
        assert registry.find("buyers@champion").number == 2
        click("button", "Promote", re.compile("^buyers$"))
        assert registry.find("buyers@champion").number == 3
        click("link", "Roll back champion", "Roll back buyers@champion?")
        click("button", "Roll back", re.compile("^buyers$"))
        assert registry.find("buyers@champion").number == 2
        click("link", "Monitoring", "Monitoring")
        click("link", "Runs", "Runs")
        page.locator("select[name=pipeline]").select_option("buyers")
        if width == 390:
            page.locator("select[name=sort]").select_option("auc")
        page.get_by_role("button", name="Apply").click()
        page.wait_for_url("**pipeline=buyers**")
        if width == 1280:
            page.get_by_role("link", name="auc", exact=True).click()
        page.wait_for_url("**sort=auc**")
        assert page.get_by_role("checkbox").first.input_value() == contest[1].id
        assert page.get_by_role("button", name="Compare").is_disabled()
        for run in contest[:2]:
            page.get_by_label(f"Compare run {run.id}").click()
        click("button", "Compare two selected", f"Runs {contest[0].id[-6:]} and")
        assert page.get_by_text("B is better").count() > 0
        assert page.get_by_role("cell", name=MARKUP).count() == 1


def test_ctrl_c_cancels_the_runs_and_a_restart_keeps_what_the_user_saved(ui, tmp_path):
    name = "woodlot-pipeline/weekly-retraining"
    before = ui.client.read_deployment_by_name(name)
    saved = {"file": str(write_pipeline(tmp_path, build_blocking_pipeline(tmp_path)))}
    ui.client.update_deployment(before.id, DeploymentUpdate(parameters=saved))
    ui.client.update_deployment_schedule(before.id, before.schedules[0].id, active=True)
    run = ui.client.create_flow_run_from_deployment(before.id)
    wait_until((tmp_path / "pid").exists, 240)
    family = psutil.Process(ui.process.pid).children(recursive=True)
    assert int((tmp_path / "pid").read_text()) in [child.pid for child in family]
    os.killpg(ui.process.pid, signal.SIGINT)
    assert ui.process.wait(90) == 0
    assert_all_end(family)
    ui.process = ui.start()
    assert ui.client.read_flow_run(run.id).state.name == "Cancelled"
    tasks = ui.client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run.id]}))
    assert all(task.state.is_final() for task in tasks)
    after = ui.client.read_deployment_by_name(name)
    assert (after.parameters, [schedule.active for schedule in after.schedules]) == (saved, [True])
