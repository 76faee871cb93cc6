"""The Data section's charts, against the rows themselves."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.pipelines import run_in_process
from tests.report.marks import parse_sparkline
from woodlot.data.quality import summary
from woodlot.data.quality.histogram import compute_histogram
from woodlot.report import distribution


def load_columns(source, **settings):
    manifests = run_in_process({"data": {"kind": "load", "source": str(source), **settings}})
    stored = json.loads(Path(manifests["data"].outputs[""].folder, "table.json").read_text())
    return {column["name"]: column for column in stored["columns"]}


def assert_draws(column, counts):
    heights, _ = parse_sparkline(distribution.draw_sparkline(column))
    counts = np.array(counts)
    expected = np.where(counts, np.maximum(counts / counts.max(), 1 / 20), 0)  # A pixel at least.
    assert heights == pytest.approx(expected, abs=0.005)


def as_stored_earlier(column):
    return {**column, "profile": {k: v for k, v in column["profile"].items() if k != "histogram"}}


def test_titanics_columns_are_counted_value_by_value(shared_data):
    source = shared_data / "titanic/titanic.csv"
    rows, columns = pd.read_csv(source), load_columns(source)
    for name in ("survived", "pclass", "sibsp", "parch"):
        assert_draws(columns[name], rows[name].value_counts().sort_index())
    assert parse_sparkline(distribution.draw_sparkline(columns["survived"]))[1] == [
        "0: 549 rows",
        "1: 342 rows",
    ]
    assert distribution.describe_distribution(columns["survived"]) == "0 (62%), 1 (38%)"
    assert_draws(columns["sex"], rows.sex.value_counts())
    assert_draws(columns["fare"], np.histogram(rows.fare, 32)[0])
    assert_draws(columns["age"], np.histogram(rows.age.dropna(), 32)[0])
    assert distribution.describe_sampling(list(columns.values())) == ""

    earlier = {name: as_stored_earlier(column) for name, column in columns.items()}
    for name in ("survived", "pclass"):
        assert_draws(earlier[name], rows[name].value_counts().sort_index())
    assert "estimated" in distribution.describe_sampling(list(earlier.values()))


def test_housings_caps_stand_out(shared_data):
    source = shared_data / "california-housing/housing.csv"
    rows, columns = pd.read_csv(source), load_columns(source)
    ages, values = rows.housing_median_age.astype(int), rows.median_house_value.astype(int)
    assert_draws(columns["housing_median_age"], np.bincount(ages)[1:])
    counts = np.bincount((values - values.min()) // 15157)
    assert_draws(columns["median_house_value"], counts)
    assert counts[-1] > 5 * counts[-2]


def test_a_large_tables_charts_say_that_they_count_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "_SAMPLE_CELLS", 2000)
    rare = np.zeros(20_000, int)
    rare[7] = 1
    pd.DataFrame({"rare": rare, "even": np.arange(20_000.0) / 3}).to_parquet(tmp_path / "a.parquet")
    columns = load_columns(tmp_path / "a.parquet")
    assert "a sample of 1,000 rows" in distribution.describe_sampling(list(columns.values()))
    assert parse_sparkline(distribution.draw_sparkline(columns["rare"]))[0] == [1, 0.05]
    assert distribution.describe_distribution(columns["rare"]) == "0 to 1, mean 5e-05"
    assert min(parse_sparkline(distribution.draw_sparkline(columns["even"]))[0]) > 0.9


@pytest.mark.parametrize(
    "numbers",
    [
        np.linspace(-1, 1, 99) * 1.7e308,
        np.arange(99) * 5e-324,
        np.arange(99) + 2**62,
        np.linspace(0, 3e38, 99, dtype=np.float32),
        np.r_[np.zeros(999), np.arange(99.0)],
        np.ones(9),
    ],
)
def test_every_row_is_counted_whatever_the_range(numbers):
    result = compute_histogram(numbers, numbers.min().item(), numbers.max().item())
    assert sum(map(int, result["counts"].split())) == len(numbers)


def test_the_first_releases_tables_are_drawn():
    stored = list(
        (Path(__file__).parents[1] / "release").glob("*/store/artifacts/load-*/*/table.json")
    )
    columns = [column for table in stored for column in json.loads(table.read_text())["columns"]]
    numbers = [column for column in columns if "edges" in column["profile"]]
    assert numbers
    for column in numbers:
        _, names = parse_sparkline(distribution.draw_sparkline(column))
        percentages = [int(name[6:-1]) for name in names if name[6:-1].isdigit()]
        assert sum(percentages) == pytest.approx(100, abs=6)
