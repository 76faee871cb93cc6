"""Stages whose sources and outputs are tables."""

import datetime as dt
import re
import runpy
import shlex
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import woodlot
from tests.connectors import postgresql
from tests.connectors.databases import read_raw_rows
from tests.pipelines import (
    ROOT,
    build_plan,
    generate_sales,
    invoke_command,
    run_in_process,
)
from woodlot.errors import InputError

pytestmark = pytest.mark.slow
SALES = generate_sales(300).reset_index(names="id")


def build_training_stages(source):
    roles = {"target": "bought", "id": "id", "exclude": "amount"}
    return {
        "data": {"kind": "load", "source": source, **roles},
        "forest": {"kind": "forest", "train": "data", "trees": 5},
    }


def test_the_churn_example_runs_for_two_weeks(postgres, shared_data, monkeypatch):
    commands = re.search(r"```sh\n(.*?)```", (ROOT / "docs/churn.md").read_text(), re.S)[1]
    load, *weeks = map(shlex.split, commands.splitlines())
    server = {"PGHOST": "127.0.0.1", "PGPORT": str(postgres.server.port), "PGUSER": postgresql.USER}
    for name, value in server.items():
        monkeypatch.setenv(name, value)
    events_path = shared_data / "cdnow" / load[-1]
    monkeypatch.setattr(sys, "argv", [load[1], str(events_path)])
    runpy.run_path(str(ROOT / load[1]))

    for _, _, pipeline, _, date in weeks:
        manifests = run_in_process(ROOT / pipeline, date=dt.date.fromisoformat(date))
    gate = manifests["champion"].summary["registered"]["gate"]
    assert gate["passed"]
    assert gate["new"] == pytest.approx(manifests["score"].summary["metrics"]["auc"], abs=0.01)

    scores = read_raw_rows(f"{postgres.url}?table=churn_scores").to_pandas()
    events = pd.read_csv(events_path, parse_dates=["date"])
    assert list(scores.as_of.unique().astype(str)) == [week[-1] for week in weeks]
    for as_of, rows in scores.groupby("as_of"):
        days = (events.date - as_of).dt.days
        active = events.customer_id[days.between(-90, -1)]
        assert sorted(rows.customer_id) == sorted(set(active))
        churned = ~rows.customer_id.isin(events.customer_id[days.between(0, 55)])
        assert roc_auc_score(churned, rows.probability_true) > 0.67
    assert {"days_since_last", "orders"} <= set(scores.reason_1)


def test_a_flow_on_workers_takes_its_password_from_a_block_and_writes_after_its_checks(
    postgres, cluster, prefect, monkeypatch, store_directory
):
    from prefect.blocks.system import Secret

    postgres.create_table("sales", SALES)
    monkeypatch.delenv("PGPASSWORD")
    Secret(value=postgresql.PASSWORD).save("shop-password", overwrite=True)
    source = f"{postgres.url}?table=sales"
    stages = build_training_stages(source)
    stages["scores"] = {"kind": "predict", "model": "forest", "source": source, "keep": "id"}
    stages["scores"]["out"] = f"{postgres.url}?table=scores&mode=append"
    pipeline = {"cluster": cluster, "secrets": {"PGPASSWORD": "shop-password"}, "stages": stages}
    check = {"kind": "sql", "tables": {"t": "data"}, "query": "FROM t", "min_rows": 1000}
    with pytest.raises(InputError, match="min_rows"):
        woodlot.run(pipeline | {"stages": stages | {"check": check}})
    assert postgres.execute("SELECT to_regclass('scores') IS NULL") == [(True,)]

    result = woodlot.run(pipeline)
    written = postgres.execute("SELECT prediction FROM scores ORDER BY id")
    assert [row[0] for row in written] == list(woodlot.load_model(result.model).predict(SALES))
    stored = [path.read_bytes() for path in store_directory.rglob("*") if path.is_file()]
    logged = [log.message.encode() for log in prefect.read_logs()]
    assert not any(b"s3cret" in content for content in [*stored, *logged])


def test_predict_and_monitor_write_tables(sqlite, tmp_path):
    sqlite.create_table("sales", SALES)
    stages = build_training_stages(f"{sqlite.url}?table=sales")
    stages["scores"] = {"kind": "predict", "model": "forest", "table": "data", "log": "sales"}
    with pytest.raises(InputError, match="one of the tables that the run reads"):
        build_plan(
            stages | {"scores": stages["scores"] | {"out": f"{sqlite.url}?table=SALES&key=id"}}
        )
    stages["scores"]["out"] = f"delta:///{tmp_path}/scores?mode=replace"
    model = run_in_process(stages)["forest"].folder

    query = ["--set", "query=SELECT * FROM sales WHERE id < $end", "--set", "params.end=300"]
    output = ["--keep", "id", "--out", "sqlite:///shop.db?table=scores&key=id"]
    invoke_command("predict", model, "sqlite:///shop.db", *query, *output, cwd=tmp_path)
    from_stage = read_raw_rows(tmp_path / "scores").to_pydict()
    assert read_raw_rows(f"{sqlite.url}?table=scores").to_pydict() == from_stage

    monitor = {"kind": "monitor", "log": "sales", "labels": "data"}
    monitor["out"] = f"{sqlite.url}?table=health&key=day,version,measure"
    for _ in range(2):
        run_in_process({"data": stages["data"], "health": monitor})
    measures = sqlite.execute("SELECT measure, value FROM health")
    assert len(measures) == len(dict(measures))
    accuracy = np.mean(SALES.bought == from_stage["prediction"])
    assert (dict(measures)["predictions"], dict(measures)["accuracy"]) == (300, accuracy)


def test_a_forecast_reads_and_writes_tables(duckdb, tmp_path):
    days = pd.date_range("2024-01-01", periods=127)
    frame = pd.DataFrame({"day": days, "promo": np.arange(127) % 3 == 0})
    frame["sold"] = 20 + 5 * frame.promo + days.day_of_week
    history, future = frame[:120], frame[120:].drop(columns="sold").reset_index(drop=True)
    for name, rows in {"history": history, "future": future}.items():
        duckdb.create_table(name, rows[::-1].reset_index(drop=True))
        rows.to_parquet(tmp_path / f"{name}.parquet")

    def run_forecast(source, future_source, out):
        series = {"source": source, "future": future_source, "time": "day", "target": "sold"}
        forecaster = {"series": "data", "model": "boost", "horizon": 7}
        run_in_process(
            {
                "data": {"kind": "series", "known": "promo", **series},
                "model": {"kind": "forecaster", **forecaster},
                "next": {"kind": "forecast", "model": "model", "series": "data", "out": out},
            }
        )

    run_forecast(*(str(tmp_path / f"{name}.parquet") for name in ("history", "future", "out")))
    for _ in range(2):
        run_forecast(*(f"{duckdb.url}?table={t}" for t in ("history", "future", "out&mode=append")))
    written = read_raw_rows(f"{duckdb.url}?table=out")
    assert written.to_pylist() == read_raw_rows(tmp_path / "out.parquet").to_pylist()
    assert written.num_rows == 7
