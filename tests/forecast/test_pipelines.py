import io
from pathlib import Path

import pandas as pd
import pytest

import woodlot
from benchmarks.forecast.panels import as_known, generate_retail
from tests.forecast.series import QUICK, make_weekly_series
from tests.pipelines import (
    get_statuses,
    invoke_command,
    invoke_json_command,
)
from woodlot.units import format_metric


def test_the_command_forecasts_reports_and_leaves_a_model_for_predict(tmp_path, cluster):
    data, out = tmp_path / "shop.csv", tmp_path / "next.csv"
    as_known(generate_retail(2, 4, days=120)).to_csv(data, index=False)
    arguments = [
        "forecast",
        data,
        "--time",
        "date",
        "--target",
        "sales",
        "--horizon",
        4,
        "--out",
        out,
    ]
    arguments += ["--series", "store,item", "--known", "promo", "--static", "category,floor"]
    arguments += ["--model", "boost", "--quantiles", "0.95,0.5", "--set", "gaps=zero"]
    arguments += ["--set", f"cluster.address={cluster['address']}"]
    result = invoke_json_command(*arguments)
    output = out.read_text()
    rows = pd.read_csv(io.StringIO(output))
    numbers = ["prediction", "lower", "upper", "quantile_0.5", "quantile_0.95"]
    assert list(rows) == ["store", "item", "date", *numbers, "method"]
    assert rows.date.tolist() == [f"2022-05-0{day}" for day in (1, 2, 3, 4)] * 8
    assert set(result["metrics"]) == set(result["intervals"]) > {"mae", "rmsse", "bias", "coverage"}
    assert result["device"] == "CPU"
    page = Path(result["report"]).read_text()
    assert page.count("sales against time") == 2 * 6  # For a desktop and for a phone.
    assert "loss against round" in page
    assert all(f">{format_metric(value)}</td>" in page for value in rows.loc[0, numbers])
    assert invoke_command("predict", result["model"], data).stdout == output

    out.unlink()
    assert set(get_statuses(invoke_json_command(*arguments)).values()) == {"reused"}
    assert out.read_text() == output


@pytest.mark.requires("paddle")
def test_two_models_train_in_one_pipeline_and_one_predicts_and_meets_a_gate(tmp_path, cluster):
    data, out = str(tmp_path / "days.csv"), tmp_path / "next.parquet"
    make_weekly_series(600).to_csv(data, index=False)
    gate = {"name": "days", "series": "data", "gate": {"metric": "mae"}}
    both = QUICK | {"candidates": ["network", "boost"], "refit": True}
    stages = {
        "data": {"kind": "series", "source": data, "time": "date", "target": "y"},
        "auto": {"kind": "forecaster", "series": "data", **both},
        "trees": {"kind": "forecaster", "series": "data", "model": "boost", "horizon": 4},
        "next": {"kind": "predict", "model": "trees", "source": data, "out": str(out)},
        "keep": {"kind": "register", "model": "trees", **gate},
    }
    pipeline = {"name": "two", "cluster": cluster, "stages": stages}
    result = woodlot.run(pipeline)
    assert {line["method"].split(",")[0] for line in result.candidates} >= {"mlp", "boost"}
    assert "mlp, 16 steps in" in Path(result.report).read_text()
    assert list(pd.read_parquet(out)) == ["date", "prediction", "lower", "upper"]
    assert result.registered["promoted"]

    second = woodlot.run(pipeline, set={"trees.season": 5, "trees.boost": {"rounds": 1}}).registered
    assert (second["version"], second["promoted"], second["gate"]["rows"]) == (2, False, 30)
    assert second["gate"]["new"] > second["gate"]["current"]


def test_the_typed_flow_forecasts(tmp_path, cluster):
    from woodlot.flows import forecast

    make_weekly_series().to_csv(data := str(tmp_path / "days.csv"), index=False)
    settings = [f"cluster.address={cluster['address']}"]
    result = forecast(data, "date", "y", 3, model="boost", quantiles=[0.9], set=settings)
    assert pd.read_csv(result["exports"]["forecast"])["quantile_0.9"].count() == 3


@pytest.mark.gpu
def test_the_command_trains_on_the_gpu(tmp_path):
    make_weekly_series().to_csv(tmp_path / "days.csv", index=False)
    arguments = ["--time", "date", "--target", "y", "--horizon", 4, "--set", "engine=cuda"]
    assert "GPU-" in invoke_json_command("forecast", tmp_path / "days.csv", *arguments)["device"]
