"""A monitor passes only on enough recent labels of the versions that serve."""

import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import woodlot
from tests.pipelines import join_notices, run_in_process
from woodlot import InputError
from woodlot.models.prediction_log import PredictionLog
from woodlot.store.artifacts import Store

LIMIT = {"min": {"accuracy": 0.8}}


@pytest.fixture(scope="module")
def model():
    """Predicts whether `x` is positive."""
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=500)})
    labels = (frame.x > 0).astype(int).rename("y")
    return woodlot.ForestClassifier(3, random_state=0).fit(frame, labels).model_


@pytest.fixture
def log_day(model):
    """Logs one day's predictions, and returns labels by which they are right or else wrong."""
    log, random = PredictionLog.from_name("m", Store.get_default()), np.random.default_rng(1)
    log.introduce(model)
    midnight = time.time() // 86_400 * 86_400

    def log_day(version, days_ago, row_count=100, is_right=True, ids=None, shift=0, hour=0):
        rows = pd.DataFrame({"x": random.normal(shift, 1, row_count)})
        ids = ids or [f"{version}-{days_ago}-{index}" for index in range(row_count)]
        times = np.full(row_count, midnight - 86_400 * days_ago + 3600 * hour)
        inputs, predictions = [model.inputs.read(rows)], model.predict_table(rows)
        log.append(model.digest, version, times, {"id": pa.array(ids)}, inputs, predictions)
        labels = (predictions["prediction"].to_numpy() == 1) == is_right
        date = pd.to_datetime(times, unit="s").date
        return pd.DataFrame({"id": ids, "date": date, "y": labels.astype(int)})

    return log_day


@pytest.fixture
def run_monitor(tmp_path):
    def run_monitor(labels, load=(), **settings):
        pd.concat(labels).to_csv(source := tmp_path / "labels.csv", index=False)
        stages = {"labels": {"kind": "load", "source": str(source), "id": "id", **dict(load)}}
        stages["monitor"] = {"kind": "monitor", "log": "m", "labels": "labels", **settings}
        return run_in_process(stages)["monitor"]

    return run_monitor


@pytest.mark.parametrize("version", ["m@1", "m@2"])
def test_limits_fail_when_no_label_has_joined_for_long(log_day, run_monitor, version):
    labels = [log_day("m@1", 60)]
    for days_ago in (30, 0):
        log_day(version, days_ago)
    with pytest.raises(InputError, match="cannot be checked.* 60 days ago"):
        run_monitor(labels, **LIMIT)
    assert "60 days ago" in join_notices(run_monitor(labels), "no_labels")
    assert (
        run_monitor(labels, max_label_age=61, **LIMIT).summary["monitored"]["judged"]["rows"] == 100
    )


def test_a_few_new_labels_do_not_make_old_ones_recent(log_day, run_monitor):
    with pytest.raises(InputError, match="60 days ago"):
        run_monitor([log_day("m@1", 60), log_day("m@1", 0)[:3]], **LIMIT)


@pytest.mark.parametrize("canary_count", [3, 50])
def test_a_canary_hides_neither_the_champions_errors_nor_its_drift(
    log_day, run_monitor, canary_count
):
    champion = [log_day("m@1", days_ago, is_right=False, shift=3) for days_ago in (3, 2, 1)]
    canary = log_day("m@2", 0, canary_count)
    with pytest.raises(InputError, match="m@1 violates a limit on 300 labelled rows"):
        run_monitor([*champion, canary], **LIMIT)
    with pytest.raises(InputError, match="m@1 has 0 labelled rows among 300 predictions"):
        run_monitor([canary], **LIMIT)
    assert "m@1 answered" in join_notices(run_monitor([canary]), "drift")


def test_a_champion_does_not_hide_a_failing_canary(log_day, run_monitor):
    labels = [log_day("m@2", 0, 30, is_right=False), log_day("m@1", 0, 1000, hour=1)]
    with pytest.raises(InputError, match="m@2 violates a limit on 30 labelled rows"):
        run_monitor(labels, **LIMIT)


def test_a_version_that_was_rolled_back_fails_no_limit(log_day, run_monitor):
    labels = [log_day("m@1", 3), log_day("m@2", 2, is_right=False), log_day("m@1", 1)]
    labels.append(log_day("m@3", 1, 3, is_right=False, hour=1))
    manifest = run_monitor(labels, **LIMIT)
    assert manifest.summary["monitored"]["judged"]["rows"] == 200
    assert "m@3 has 3 labelled rows" in join_notices(manifest, "no_labels")


@pytest.fixture
def nightly_labels(log_day):
    """The same customers are scored on each of four nights, by two versions on the last."""
    ids = [f"c{index}" for index in range(100)]
    labels = [log_day("m@1", days_ago, ids=ids) for days_ago in (4, 3, 1, 0)]
    log_day("m@2", 0, ids=ids, hour=1)
    return labels


def get_daily_scores(manifest):
    days = manifest.summary["monitored"]["days"]
    return [day["rows"] for day in days], [day["metrics"].get("accuracy") for day in days[:4]]


def test_a_label_without_a_date_counts_once_and_passes_no_limit(nightly_labels, run_monitor):
    manifest = run_monitor(nightly_labels[:1])
    assert get_daily_scores(manifest) == ([100, 0, 0, 0, 0], [1, None, None, None])
    with pytest.raises(InputError, match=r"(?s)cannot be checked.*time: COLUMN"):
        run_monitor(nightly_labels[:1], **LIMIT)


@pytest.mark.parametrize("ids", ["id", ["id", "date"]])
def test_a_dated_label_belongs_to_the_last_prediction_up_to_its_day(
    nightly_labels, run_monitor, ids
):
    _, second, _, last = nightly_labels
    late = second.assign(date=second.date + pd.Timedelta(days=1))
    labels = [second[:30], late[30:], late[:30].assign(y=1 - late.y), last]
    manifest = run_monitor(labels, {"id": ids}, time="date")
    assert get_daily_scores(manifest) == ([0, 100, 0, 100, 100], [None, 1, None, 1])
    with pytest.raises(InputError, match='"y" in the table of labels is a number'):
        run_monitor(labels, time="y")


def test_the_labels_weights_count(log_day, run_monitor):
    labels = [log_day("m@1", 1).assign(w=1), log_day("m@1", 0, is_right=False).assign(w=3)]
    judged = run_monitor(labels, {"weight": "w"}).summary["monitored"]["judged"]
    assert judged["metrics"]["accuracy"] == pytest.approx(0.25)
