import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

import woodlot
from tests.pipelines import generate_sales, run_in_process
from woodlot import InputError
from woodlot.models.prediction_log import PredictionLog
from woodlot.store.artifacts import Store


@pytest.fixture
def history(tmp_path):
    """Six days of 300 rows from two versions. On the last two the prices double."""
    log, frame, days = PredictionLog.from_name("sales", Store.get_default()), generate_sales(), []
    data = {
        "kind": "load",
        "source": str(tmp_path / "s.csv"),
        "target": "bought",
        "exclude": "amount",
    }
    frame.to_csv(tmp_path / "s.csv", index=False)
    for day in range(6):
        forest = {"kind": "forest", "train": "data", "trees": 10, "seed": day // 3}
        model = woodlot.load_model(run_in_process({"data": data, "m": forest})["m"].folder)
        rows = generate_sales(300, day + 1).assign(order=np.arange(300) + 1000 * day, day=day)
        rows["price"] *= 2 if day > 3 else 1
        read = model.inputs.read(rows)
        predictions, when = (
            model.predict_table(read),
            np.full(300, time.time() - 86_400 * (5 - day)),
        )
        log.introduce(model)
        for _ in range(1 + (day == 1)):  # That day's job ran twice.
            ids = {"order": pa.array(rows.order * 1.0)}
            log.append(model.digest, f"sales@{1 + day // 3}", when, ids, [read], predictions)
        days.append(rows.assign(chance=predictions["probability_yes"].to_numpy()))
    return pd.concat(days)


def run_monitor(directory, labels, **settings):
    labels.to_csv(directory / "labels.csv", index=False)
    load = {"kind": "load", "source": str(directory / "labels.csv"), "id": labels.columns[0]}
    stage = {"kind": "monitor", "log": "sales", "labels": "labels", **settings}
    return run_in_process({"labels": load, "watch": stage})["watch"]


def test_metrics_and_drift_are_by_day_and_version(history, tmp_path):
    labelled = history[history.day < 5].sample(frac=0.8, random_state=0)
    manifest = run_monitor(tmp_path, labelled[["order", "bought"]], recent=2)
    monitored = manifest.summary["monitored"]
    assert [period["predictions"] for period in monitored["days"]] == [300] * 6
    assert [list(period["drift"]) for period in monitored["days"]] == [[]] * 4 + [["price"]] * 2
    for day, day_rows in labelled.groupby("day"):
        assert monitored["days"][day]["metrics"]["auc"] == pytest.approx(
            roc_auc_score(day_rows.bought, day_rows.chance)
        )
    assert (monitored["days"][5]["rows"], monitored["days"][5]["metrics"]) == (0, {})
    assert [period["rows"] for period in monitored["versions"]] == [
        (labelled.day < 3).sum(),
        (labelled.day > 2).sum(),
    ]
    assert monitored["judged"]["metrics"] == monitored["versions"][1]["metrics"]
    assert monitored["days"][0]["mean"] == pytest.approx(history[history.day == 0].chance.mean())
    assert [period["code"] for period in manifest.notices] == ["drift"]


def test_decay_drift_and_wrong_labels_fail_the_run(history, tmp_path):
    labels = history[["order", "bought"]]
    both = pd.concat([labels, labels[:1].assign(bought="maybe")])
    for label_rows, settings, message in [
        (
            labels,
            {"min": {"accuracy": 0.8}, "recent": 2},
            "sales@2 violates a limit on 600 labelled",
        ),
        (labels, {"fail_on": "drift"}, 'have drifted .* "price"'),
        (labels.assign(order=labels.order + 500), {"min": {"auc": 0.5}}, "write the ids alike"),
        (labels.rename(columns={"order": "key"}), {}, 'lacks the column "order"'),
        (both, {}, 'more than one "bought" for the id "0"'),
        (labels, {"log": "sale"}, 'Did you mean "sales"'),
    ]:
        with pytest.raises(InputError, match=message):
            run_monitor(tmp_path, label_rows, **settings)


def test_a_predict_stage_logs_for_the_monitor(sales_csv, tmp_path):
    new = generate_sales(200, 1).assign(order=[f"{n:05}" for n in range(200)], note="x")
    new.to_csv(tmp_path / "new.csv", index=False)
    scored = {"source": str(tmp_path / "new.csv"), "out": str(tmp_path / "out.csv")}
    run_in_process(
        {
            "data": {
                "kind": "load",
                "source": str(sales_csv),
                "target": "amount",
                "exclude": "bought",
            },
            "m": {"kind": "boost", "train": "data", "rounds": 20, "interval": 0.8},
            "keep": {"kind": "register", "model": "m", "name": "amounts"},
            "use": {
                "kind": "predict",
                "model": "keep",
                "keep": ["order", "note"],
                "log": "sales",
                **scored,
            },
        }
    )
    (period,) = run_monitor(tmp_path, new[["order", "amount"]]).summary["monitored"]["versions"]
    out = pd.read_csv(tmp_path / "out.csv")
    assert (period["version"], period["rows"]) == ("amounts@1", 200)
    assert period["metrics"]["mae"] == pytest.approx((out.prediction - new.amount).abs().mean())
    assert period["metrics"]["coverage"] == new.amount.between(out.lower, out.upper).mean()


def test_labels_are_found_by_their_own_id_on_the_days_that_were_logged_with_it(history, tmp_path):
    log, rows = PredictionLog.from_name("sales", Store.get_default()), generate_sales(30)
    stages = {"data": {"kind": "load", "source": str(tmp_path / "s.csv"), "target": "bought"}}
    stages["m"] = {"kind": "forest", "train": "data", "trees": 2}
    model = woodlot.load_model(run_in_process(stages)["m"].folder)
    log.introduce(model)
    read, orders = model.inputs.read(rows), np.arange(30) + 9000
    kept_columns = {"order": pa.array(orders), "date": pa.repeat("asked", 30)}
    for days, ids in ((8, {"prediction_id": pa.array(orders)}), (7, kept_columns)):
        when = np.full(30, time.time() - 86_400 * days)
        log.append(model.digest, "sales@0", when, ids, [read], model.predict_table(read))
    labels = pd.DataFrame({"order": orders, "date": "answered", "bought": rows.bought})
    days = run_monitor(tmp_path, labels).summary["monitored"]["days"]
    assert [period["rows"] for period in days[:2]] == [0, 30]
