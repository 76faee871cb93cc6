"""Each chart's marks, read back by its own axes, against the data that it stands for."""

import datetime as dt
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import woodlot
from tests.pipelines import build_forest_pipeline, generate_sales
from tests.report.marks import Chart, find_figure, parse_bars, report_of
from woodlot.data.table import Table
from woodlot.report import charts, study
from woodlot.report.timeline import draw_timeline


def run_and_score(source, target, **forest):
    """The report, the model and the test rows."""
    stages = build_forest_pipeline(source, target, max_depth=4, **forest)["stages"]
    del stages["export"]
    result = report_of(stages)
    (split,) = Path(result.stages[1]["folder"]).rglob("test/table.json")
    rows = Table.open(str(split.parent)).read().to_pandas()
    return Path(result.report).read_text(), woodlot.load_model(result.model), rows


def assert_bars(svg, values):
    drawn = parse_bars(svg)
    assert drawn.keys() == values.keys()
    scale = max(length for _, length, _ in drawn.values()) / max(map(abs, values.values()))
    for name, (_, length, printed) in drawn.items():
        assert length == pytest.approx(scale * abs(values[name]), abs=0.2)
        assert printed == pytest.approx(values[name], rel=0.01)


def test_a_classifiers_charts_follow_from_its_answers(sales_csv):
    page, model, rows = run_and_score(sales_csv, "bought", positive="yes")
    claimed, true = model.predict_proba(rows)[:, 1], (rows.bought == "yes").to_numpy()
    roc = Chart(find_figure(page, "ROC"))
    false_rate, recall, _ = metrics.roc_curve(true, claimed, drop_intermediate=False)
    precision, recalled, _ = metrics.precision_recall_curve(true, claimed)
    for chart, points in (
        (roc, np.column_stack([false_rate, recall])),
        (Chart(find_figure(page, "Precision")), np.column_stack([recalled, precision])),
    ):
        (line,) = chart.read_lines()
        assert len(line) > 20
        assert all((np.abs(points - mark) <= chart.slack).all(axis=1).any() for mark in line)
    area = np.trapezoid(*roc.read_lines()[0].T[::-1])
    assert area == pytest.approx(metrics.roc_auc_score(true, claimed), abs=0.005)

    calibration, tenth = (
        Chart(find_figure(page, "Calibration")),
        np.minimum(claimed * 10, 9).astype(int),
    )
    means = [
        (claimed[tenth == bin_index].mean(), true[tenth == bin_index].mean())
        for bin_index in np.unique(tenth)
    ]
    assert calibration.has_points(calibration.dots, means)
    row_counts = np.unique(tenth, return_counts=True)[1]
    radii = np.array([float(circle.get("r")) for circle in calibration.root.iter("circle")])
    assert (radii / radii.max()) ** 2 == pytest.approx(row_counts / row_counts.max(), abs=0.02)
    for method, values in model.describe()["importances"].items():
        assert_bars(find_figure(page, f"Importance: {method}"), values)


def test_a_regressors_charts_follow_from_its_answers(sales_csv):
    page, model, rows = run_and_score(sales_csv, "amount")
    predicted = model.predict(rows)
    against = Chart(find_figure(page, "True against"))
    assert against.has_points(against.dots, np.column_stack([predicted, rows.amount]))

    errors, residuals = rows.amount - predicted, Chart(find_figure(page, "Residuals"))
    counts, edges = np.histogram(errors, 30, np.quantile(errors, [0.005, 0.995]))
    corners = np.array([area[1] for area in residuals.areas])
    assert residuals.has_points(corners, np.column_stack([edges[:-1], counts]))

    effects = dict(zip(model.explained, model.contributions(rows, 0).T, strict=False))
    price, is_present = Chart(find_figure(page, "price")), rows.price.notna()
    assert price.has_points(price.dots, np.column_stack([rows.price, effects["price"]])[is_present])
    means = {region: effects["region"][rows.region == region].mean() for region in set(rows.region)}
    assert_bars(find_figure(page, "region"), means)
    drawn = parse_bars(find_figure(page, "region"))
    zeros = [left + length * (means[name] < 0) for name, (left, length, _) in drawn.items()]
    assert np.ptp(zeros) < 0.2
    assert min(means.values()) < 0 < max(means.values())


def test_a_trees_nodes_say_what_they_count(sales_csv):
    page, model, _ = run_and_score(sales_csv, "bought")
    root = model.trees[0].root
    assert f">{root.rows} distinct rows<" in page
    assert f"({root.value[root.prediction]:.0%} of draws)<" in page
    assert f"got {root.rows} of 480 training rows" in page
    page, *_ = run_and_score(sales_csv, "bought", bootstrap=False)
    assert (">480 rows<" in page, "draws" in page) == (True, False)


def test_a_loss_curve_has_each_steps_loss():
    losses = {"training": [0.9, 0.5, 0.31, 0.2], "validation": [0.95, 0.6, 0.55, 0.58]}
    chart = Chart(charts.draw_lines(losses, "round", "loss"))
    for line, values in zip(chart.read_lines(), losses.values(), strict=True):
        assert chart.has_points(line, list(enumerate(values, 1)))


def test_each_versions_days_have_their_values_and_intervals():
    days = [("2026-03-01", "a@1", 0.8), ("2026-03-02", "a@1", 0.7), ("2026-03-09", "a@2", 0.9)]
    periods = [
        {"name": day, "version": version, "mean": 1 - auc, "metrics": {"auc": auc}}
        | {"intervals": {"auc": [auc - 0.05, auc + 0.02]}}
        for day, version, auc in days
    ]
    unlabelled = {"name": "2026-03-10", "version": "a@2", "mean": 0.5, "metrics": {}}
    chart = Chart(charts.draw_daily_metric([*periods, unlabelled | {"intervals": {}}], "auc"))
    points = [(dt.date.fromisoformat(day).toordinal(), auc) for day, _, auc in days]
    newest_first = [points[2], *points[:2]]
    assert chart.has_points(chart.dots, newest_first)
    assert [len(line) for line in chart.read_lines()] == [1, 2]
    for stroke, (day, auc) in zip(chart.read_lines(dashed=True), newest_first, strict=True):
        assert chart.has_points(stroke, [(day, auc - 0.05), (day, auc + 0.02)])


def test_a_forecast_follows_its_history_inside_its_band():
    history = generate_sales(40).amount.tolist()
    history[5] = None
    sketch = {"target": "load", "times": [str(step) for step in range(43)], "history": history}
    sketch |= {"prediction": [10, 20, 30], "lower": [-5, 0, 5], "upper": [40, 60, 90]}
    chart = Chart(draw_timeline(sketch, 0.8, 520))
    before, after, ahead = chart.read_lines()
    assert chart.has_points(
        np.r_[before, after], [point for point in enumerate(history) if point[1]]
    )
    assert chart.has_points(ahead, [(40, 10), (41, 20), (42, 30)])
    assert chart.has_points(
        chart.areas[0], [(40, -5), (41, 0), (42, 5), (42, 90), (41, 60), (40, 40)]
    )


def test_pruned_trials_do_not_flatten_the_others():
    values = [0.34, 0.36, 2.5, 0.30, 0.37, None, 0.32]
    states = ["complete", "complete", "pruned", "complete", "pruned", "failed", "complete"]
    trials = [
        {"number": index, "state": state, "value": value}
        | {
            "settings": {"depth": 2 * index, "rate": 10.0**-index, "kind": "ab"[index % 2]}
            if index
            else {}
        }
        for index, (state, value) in enumerate(zip(states, values, strict=True))
    ]
    space = {"depth": {"low": 1, "high": 12}, "rate": {"low": 1e-6, "high": 1, "log": True}}
    space["kind"] = {"choices": ["a", "b"]}
    study_summary = {"metric": "log_loss", "goal": "minimize", "trials": trials, "space": space}
    history = Chart(study.draw_history(study_summary))
    assert history.has_points(history.dots, [(index, values[index]) for index in (0, 1, 3, 6, 4)])
    assert np.ptp(history.dots[:, 1]) / history.slack[1] > 300  # Over 150 pixels.
    assert [marker[0].text for marker in history.root.findall("path[@class='beyond']")] == ["2.5"]
    best = [(0, 0.34), (1, 0.34), (1, 0.34), (3, 0.34), (3, 0.3), (6, 0.3), (6, 0.3), (6, 0.3)]
    assert history.has_points(history.read_lines()[0], best)
    for name, read, position in (
        ("depth", float, lambda index: 2 * index),
        ("rate", lambda label: np.log10(float(label)), lambda index: -index),
        ("kind", "ab".index, lambda index: index % 2),
    ):
        effect = Chart(study.draw_effect(study_summary, name), read)
        assert effect.has_points(
            effect.dots, [(position(index), values[index]) for index in (1, 3, 6, 4)]
        )
        assert effect.read_lines(dashed=True)[0][:, 1] == pytest.approx(0.34, abs=effect.slack[1])
