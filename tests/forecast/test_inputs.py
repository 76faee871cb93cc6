import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.forecast.series import (
    create_quick_training,
    join_messages,
    make_weekly_series,
    predict_frame,
)
from woodlot import notices
from woodlot.errors import InputError
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.prediction import predict_ahead
from woodlot.forecast.series.reader import read_series
from woodlot.models.scoring import write_rows
from woodlot.schemas.stages.forecast import Series

A = make_weekly_series().assign(shop="00501")
B = make_weekly_series(seed=1).assign(shop="=2+5")


@pytest.fixture(scope="module")
def model(tmp_path_factory, paddle):
    path = tmp_path_factory.mktemp("shops") / "shops.csv"
    pd.concat([A, B]).to_csv(path, sep=";", decimal=",", date_format="%d/%m/%Y", index=False)
    with notices.collect():
        panel = read_series(Series(source=str(path), time="date", target="y", series="shop"))
        return create_quick_training(panel, paddle).run()


@settings(max_examples=8)
@given(st.sampled_from(["", None, "1,5", 2.5]), st.sampled_from(["%d/%m/%Y", "%Y-%m-%d"]))
@pytest.mark.requires("paddle")
def test_a_series_gets_the_same_forecast_beside_any_other(model, paddle, cell, dates):
    first = A.assign(shop=501).to_dict("records")
    second = B.assign(date=B["date"].dt.strftime(dates)).to_dict("records")
    second[5]["y"] = cell
    alone, beside = (
        predict_frame(model, model.read_history(r), paddle) for r in (first, first + second)
    )
    assert set(alone["shop"]) == {"00501"}
    pd.testing.assert_frame_equal(beside[: len(alone)], alone, rtol=1e-6)


@pytest.mark.requires("paddle")
def test_history_that_contradicts_the_date_order_is_refused(model):
    with pytest.raises(InputError, match="not a date with the day first"):
        model.predict(A.assign(date=A["date"].dt.strftime("%m/%d/%Y")))


@pytest.mark.requires("paddle")
def test_a_forecast_in_csv_has_no_live_formula(model, paddle, tmp_path, reported):
    rows = predict_ahead(
        model.blend, model.read_history(B), ExecutionContext(paddle)
    ).rename_columns({"date": "=A1"})
    for exact, mark in ((True, ""), (False, "'")):
        write_rows(rows, out := io.BytesIO(), str(tmp_path), exact)
        assert out.getvalue().decode().startswith(f"shop,{mark}=A1,prediction")
        assert out.getvalue().decode().count(f"\n{mark}=2+5,") == rows.num_rows
        assert bool(join_messages(reported, "formula_label")) != exact


def test_a_column_under_missing_is_found_as_any_other_name_is(read):
    frame = make_weekly_series()
    frame.loc[5, "y"] = -999
    assert read(frame, missing={"Y": ["-999"]}).values.min() > 0
    with pytest.raises(InputError, match='no column "z", which missing names'):
        read(frame, missing={"z": ["-999"]})
