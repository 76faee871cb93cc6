import time

import numpy as np
import pandas as pd
import pyarrow as pa

import woodlot
from tests.dashboard.stores import read_rows, to_text
from tests.pipelines import record_run
from woodlot.models.prediction_log import PredictionLog
from woodlot.store.registry import Registry


def log_predictions(dashboard, source):
    """Version 1 predicts on one day, and 2 on the next two. Prices triple on the last."""
    frame = pd.read_csv(source).rename_axis("order").reset_index()
    frame.loc[400:, "price"] *= 3
    log = PredictionLog.from_name("shop", dashboard.store)
    for day, version in enumerate(("buyers@1", "buyers@2", "buyers@2")):
        model = woodlot.load_model(Registry(dashboard.store).find(version).folder)
        rows = pa.Table.from_pandas(frame[day * 200 : (day + 1) * 200])
        times = np.full(200, time.time() - (2 - day) * 86400)
        inputs = [rows.select([column.name for column in model.columns])]
        log.introduce(model)
        ids = {"order": rows["order"]}
        log.append(model.digest, version, times, ids, inputs, model.predict_table(rows))
    return frame


def test_a_failed_monitor_shows_its_metrics_and_drift_by_day_and_version(
    dashboard, source, tmp_path
):
    assert "has no log of predictions" in dashboard.get_text("/monitoring")
    log_predictions(dashboard, source)[:400].to_csv(tmp_path / "labels.csv", index=False)
    assert "No monitor stage has measured this log" in dashboard.get_text("/monitoring")
    stages = {
        "labels": {"kind": "load", "source": str(tmp_path / "labels.csv"), "id": "order"},
        "monitor": {"kind": "monitor", "log": "shop", "labels": "labels"},
    }
    first = record_run("watch", stages, dashboard.store.root)
    stages["monitor"]["fail_on"] = "drift"
    record_run("watch", stages, dashboard.store.root)
    page = dashboard.get_page("/monitoring")
    assert to_text(page).startswith("Monitoring shop failed")
    versions, days = read_rows(page, 0), read_rows(page, 1)
    assert [row[1:4] for row in versions] == [
        ["buyers@2", "400", "200"],
        ["buyers@1", "200", "200"],
    ]
    assert [row[-1].split()[:1] for row in days] == [["price"], [], []]
    expected = [day["metrics"].get("auc") for day in first.result["monitored"]["days"][::-1]]
    assert [row[5].split()[0] for row in days] == ["–", *(f"{auc:.4f}" for auc in expected[1:])]
    assert len(page.findall(".//svg")) == 4
