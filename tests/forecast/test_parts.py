import numpy as np
import pandas as pd
import pytest

from benchmarks.forecast import panels
from tests.forecast.series import QUICK, join_messages, make_weekly_series
from woodlot.compute.dask_executor import DaskExecutor
from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.forecast import survey
from woodlot.forecast.evaluation.backtest import backtest
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.output import Output, write_forecast
from woodlot.forecast.series.collection import Collection, open_part
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.partitioning import store_series
from woodlot.forecast.training import ForecastTrainer
from woodlot.schemas.stages.forecast import Forecaster, Series

SHOP = panels.as_known(panels.generate_retail(3, 10, days=150))
SHOP["sky"] = np.where(SHOP.date.dt.day % 3, "sun", SHOP.store.astype(str))
COLUMNS = panels.RETAIL_COLUMNS | {"observed": "sky"}


@pytest.fixture
def store(tmp_path):
    """Stores a frame in parts of so many rows, from three files."""

    def store_collection(frame, rows, executor=None, **settings):
        for index in range(3):
            frame[index * len(frame) // 3 : (index + 1) * len(frame) // 3].to_csv(
                tmp_path / f"rows-{index}.csv", index=False
            )
        settings = Series(source=str(tmp_path / "rows-*.csv"), **COLUMNS | settings)
        directory = str(tmp_path / f"in-{rows}")
        store_series(settings, None, directory, executor or ThreadExecutor(1), rows)
        return Collection.open(directory)

    return store_collection


def assert_alike(divided, unpartitioned):
    joined, (panel,) = Panel.concatenate([*map(open_part, divided.parts)]), unpartitioned.parts
    assert len(divided.parts) > 1
    for name in ("spec", "names", "static", "categories"):
        assert getattr(joined, name) == getattr(panel, name)
    for name in ("first", "lengths", "sizes", "values", "real", "covariates"):
        assert np.array_equal(getattr(joined, name), getattr(panel, name), equal_nan=True)


@pytest.mark.parametrize(
    "settings", [{}, {"gaps": "zero"}, {"only": ["store 001", "store 002 / item 004"]}]
)
def test_parts_hold_the_series_that_one_reading_gives(store, settings, tmp_path):
    # Only the last store opens on Sundays, and the first has shut down.
    rows = SHOP[(SHOP.date.dt.day_of_week < 6) | (SHOP.store == "store 002")]
    rows = rows[(rows.store != "store 000") | (rows.date < "2022-05-25")].sample(
        frac=1, random_state=0
    )
    rows[rows.sales.isna()].to_csv(plan := tmp_path / "plan.csv", index=False)
    both = (store(rows.dropna(), size, future=str(plan), **settings) for size in (500, 10**6))
    assert_alike(*both)


def test_times_with_offsets_keep_them_in_parts(store):
    hours = make_weekly_series(300, "h", "2023-03-20").assign(
        sales=1, promo=0, sky="sun", floor=1, category="c"
    )
    hours["date"] = hours.date.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    rows = pd.concat([hours.assign(store=name, item="i") for name in "abcd"])
    divided, unpartitioned = store(rows, 300), store(rows, 10**6)
    assert_alike(divided, unpartitioned)
    assert open_part(divided.parts[-1]).format_step(divided.last) == "2023-04-01 13:00+02:00"


def test_a_fault_in_a_later_piece_has_its_row_and_parts_speak_once(store, reported):
    with pytest.raises(InputError, match='"item" is empty in 1 row, first in row 3,001'):
        store(SHOP.assign(item=SHOP["item"].mask(SHOP.index == 3000)), 500)
    store(SHOP[SHOP.index % 37 > 0], 500)
    assert join_messages(reported, "gaps").count("more parts had the like") == 1


def test_the_model_and_its_forecast_do_not_depend_on_parts_or_workers(
    store, dask_client, tmp_path, monkeypatch
):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 2500)
    results = []
    for rows, executor in ((10**6, ThreadExecutor(1)), (700, DaskExecutor(dask_client))):
        series, tools = store(SHOP, rows, executor), ExecutionContext(None, executor)
        training = ForecastTrainer(
            series, Forecaster(series="data", model="boost", horizon=7), tools
        )
        model = training.run()
        with Output.open_at(str(out := tmp_path / f"{rows}.csv"), str(tmp_path)) as output:
            plots = write_forecast(model.blend, series, output, tools)
        scored = backtest(model.backtested, training.task, tools)
        results.append((model.digest, out.read_text(), scored.metrics, scored.parts, plots["rows"]))
    assert len(training.periods.panel.names) < series.series
    assert results[0] == results[1]
    assert plots["first_rows"][0]["date"] == "2022-05-31"


@pytest.mark.requires("paddle")
def test_a_network_that_learns_from_a_sample_has_every_series_scale(store, paddle, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 1500)
    settings = Forecaster(series="data", **QUICK | {"refit": True})
    model = ForecastTrainer(store(SHOP, 700), settings, ExecutionContext(paddle)).run()
    assert len(model.blend.methods[0].scaler.series) == 30
