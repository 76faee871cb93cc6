import sys
from pathlib import Path

import pandas as pd
import pytest

import woodlot
from tests.pipelines import (
    BIN,
    build_forest_pipeline,
    free_port,
    generate_sales,
    is_responding,
    mark_long,
    run_in_background,
    run_in_process,
    wait_until,
)
from woodlot import InputError


@pytest.fixture(params=["direct", mark_long("proxied")])
def tracking_uri(request, tmp_path):
    """A server. With proxied artifacts, each of a model's 500 files takes its own HTTP request."""
    port, stores = free_port(), ("--backend-store-uri", f"sqlite:///{tmp_path}/mlflow.db")
    arguments = ("server", "--host", "127.0.0.1", "--port", port, "--workers", 1, *stores)
    if request.param == "direct":
        arguments += ("--no-serve-artifacts", "--default-artifact-root", tmp_path / "artifacts")
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with run_in_background(BIN / "mlflow", *arguments, env=env, cwd=tmp_path):
        yield f"http://127.0.0.1:{port}"


def test_mlflow_has_the_run_and_loads_the_model(
    tracking_uri, sales_csv, in_process_cluster, monkeypatch
):
    import mlflow

    pipeline = build_forest_pipeline(sales_csv, cluster=in_process_cluster, calibrate="sigmoid")
    del pipeline["stages"]["export"]
    logged = {"kind": "mlflow", "model": "forest", "tracking_uri": tracking_uri, "name": "buyers"}
    pipeline["stages"]["log"] = logged
    wait_until(lambda: is_responding(f"{tracking_uri}/health"))
    result = woodlot.run(pipeline)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow prepends the bundled code.
    run = mlflow.get_run(result.mlflow["run"])
    assert (run.info.status, run.data.metrics) == ("FINISHED", result.metrics)
    assert (run.data.params["trees"], run.data.tags["woodlot.sources"]) == ("12", str(sales_csv))
    assert mlflow.get_experiment(run.info.experiment_id).name == "sales"
    rows = generate_sales(50, seed=1).set_axis(range(100, 150))
    expected = woodlot.load_model(result.model).predict_table(rows).to_pandas().set_axis(rows.index)
    for uri in (result.mlflow["model"], "models:/buyers/1"):
        pd.testing.assert_frame_equal(mlflow.pyfunc.load_model(uri).predict(rows), expected)
    directory = Path(mlflow.artifacts.download_artifacts(result.mlflow["model"]))
    requirements = (directory / "requirements.txt").read_text()
    assert "woodlot" not in requirements
    assert "numba" in requirements
    assert (directory / "code/woodlot/serve/mlflow_model.py").exists()


def test_without_an_address_nothing_is_trained(sales_csv, store_directory):
    stages = build_forest_pipeline(sales_csv)["stages"] | {
        "log": {"kind": "mlflow", "model": "forest"}
    }
    with pytest.raises(InputError, match="MLFLOW_TRACKING_URI"):
        run_in_process(stages)
    assert not (store_directory / "artifacts").exists()
