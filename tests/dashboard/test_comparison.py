import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.dashboard.stores import MARKUP, build_stages, read_rows, to_text
from tests.pipelines import generate_sales, record_run
from woodlot.data.table import Table


def compare(dashboard, *items, **query):
    page = dashboard.get_page("/compare", item=list(items), **query)
    return page, {row[0]: row[1:] for row in read_rows(page, 1)}


def test_the_interval_on_shared_rows_is_that_of_the_paired_difference(dashboard, runs):
    _, metrics = compare(dashboard, "buyers@champion", "buyers@1")
    test_rows = dashboard.store.read(runs[0].stages[1].key).outputs["test"].folder
    frame = Table.open(test_rows).read().to_pandas()
    old, new = (woodlot.load_model(run.result["scored"]["model"]) for run in runs[:2])
    gains = 1.0 * (new.predict(frame) == frame.bought) - (old.predict(frame) == frame.bought)
    *_, difference, interval, _ = metrics["accuracy"]
    low, high = map(float, interval.split(" to "))
    assert float(difference) == pytest.approx(gains.mean(), abs=1e-4)
    assert (high - low) / 2 == pytest.approx(2 * gains.std() / np.sqrt(len(gains)), rel=0.3)
    assert [metrics[name][-1] for name in ("auc", "log_loss")] == ["B is better"] * 2
    _, swapped = compare(dashboard, "buyers@2", "buyers@1", baseline="buyers@2")
    assert [swapped[name][-1] for name in ("auc", "log_loss")] == ["B is worse"] * 2


def test_settings_and_importances_stand_side_by_side(dashboard, runs):
    for items in (("buyers@1", "buyers@2"), (runs[1].id, runs[0].id)):
        page, _ = compare(dashboard, *items)
        assert read_rows(page, 2) == [
            ["forest.trees", "1", "20"],
            ["forest.max_depth", "1", "unset"],
        ]
        assert not page.xpath("//tr[@class='changed']")
        description = woodlot.load_model(runs[1].result["model"]).describe()
        shown = {name: new_value for name, _, new_value in read_rows(page, -1)}
        assert shown[MARKUP] == f"{description['importances']['impurity'][MARKUP]:.4f}"


def test_scores_on_different_rows_get_no_interval(dashboard, runs, tmp_path):
    generate_sales(500, seed=1).to_csv(tmp_path / "later.csv", index=False)
    stages = build_stages(tmp_path / "later.csv", "later", trees=20)
    later = record_run("later", stages, dashboard.store.root)
    page, metrics = compare(dashboard, runs[0].id, later.id)
    assert "a difference may come from the rows" in to_text(page)
    assert metrics["auc"][3:] == [""]
    assert ["test rows", "240", "200"] in read_rows(page, 4)


def test_metrics_of_different_quantities_get_no_difference(dashboard, runs, source, tmp_path):
    other_class = build_stages(source, "a", positive="no", trees=20)
    pd.read_csv(source).rename(columns={"bought": "left"}).to_csv(tmp_path / "b.csv", index=False)
    other_target = build_stages(tmp_path / "b.csv", "b", load={"target": "left"}, trees=20)
    for stages, metric, reason in (
        (other_class, "recall", "different positive classes"),
        (other_target, "auc", "different targets"),
    ):
        run = record_run("other", stages, dashboard.store.root)
        _, metrics = compare(dashboard, runs[1].id, run.id)
        assert (metrics[metric][2], metrics[metric][-1]) == ("–", reason)


def test_a_run_is_not_compared_with_a_version(dashboard, runs):
    text = dashboard.get_text("/compare", 400, item=[runs[0].id, "buyers@2"])
    assert "A run cannot be compared with a version" in text


def test_a_shared_baseline_does_not_stand_in_for_the_runs_own_models(dashboard, source):
    compared = []
    for seed in (1, 2):
        stages = build_stages(source, "own", trees=5) | {
            "fixed": {"kind": "split", "table": "data"},
            "stump": {"kind": "forest", "train": "fixed.train", "trees": 1},
            "baseline": {"kind": "evaluate", "model": "stump", "table": "fixed.test"},
        }
        stages["split"]["seed"] = seed
        compared.append(record_run("own", stages, dashboard.store.root))
    _, metrics = compare(dashboard, *(run.id for run in compared))
    scores = [dashboard.store.read(run.stages[3].key).summary["metrics"] for run in compared]
    assert metrics["auc"][:2] == [f"{entry['auc']:.4f}" for entry in scores]


def test_forecasters_of_different_horizons_get_no_difference(dashboard, tmp_path):
    days = pd.date_range("2025-01-01", periods=200)
    values = np.random.default_rng(0).normal(size=200).cumsum()
    pd.DataFrame({"day": days, "sales": values}).to_csv(tmp_path / "days.csv", index=False)
    data = {
        "kind": "series",
        "source": str(tmp_path / "days.csv"),
        "time": "day",
        "target": "sales",
    }
    model = {"kind": "forecaster", "series": "data", "model": "boost"}
    ids = [
        record_run(
            "days", {"data": data, "model": model | {"horizon": steps}}, dashboard.store.root
        ).id
        for steps in (2, 7)
    ]
    assert compare(dashboard, *ids)[1]["mae"][2:] == ["–", "different horizons"]
