"""Series that have ended or not begun, and new history that reads otherwise than the old."""

import numpy as np
import pandas as pd
import pytest

from tests.forecast.series import join_messages, predict_frame, train_boosted
from woodlot.errors import InputError

DAYS = pd.date_range("2024-01-01", periods=87)
ROLES = {"series": "store", "known": "promo", "static": "format"}


def make_shop_rows():
    rows = pd.DataFrame({"date": DAYS.repeat(3), "store": ["a", "b", "c"] * 87})
    rows = rows.assign(format=["1", "2", "X"] * 87, promo=np.arange(len(rows)) % 4 == 0)
    return rows.assign(y=(10.0 + 20 * rows.promo).mask(rows.date > DAYS[79]))


def test_a_fact_that_now_reads_as_a_number_is_refused_with_advice_that_works(read):
    trained, fewer = read(make_shop_rows(), **ROLES).spec, make_shop_rows().query("store != 'c'")
    with pytest.raises(InputError, match='types: {"format": category}'):
        trained.require_like(read(fewer, **ROLES).spec, "new.csv")
    trained.require_like(read(fewer, **ROLES, types={"format": "category"}).spec, "new.csv")


def test_a_series_that_has_ended_needs_no_plan(read, reported):
    panel = read(make_shop_rows().query("store != 'a' or date < '2024-03-01'"), **ROLES)
    firsts = predict_frame(train_boosted(panel), panel).groupby("store").date.min()
    assert firsts.astype(str).tolist() == ["2024-03-01", "2024-03-21", "2024-03-21"]
    assert "is filled as a blank is" in join_messages(reported, "early_end")
    with pytest.raises(InputError, match="does not cover the horizon"):
        train_boosted(read(make_shop_rows().dropna(), **ROLES))


def test_a_store_that_is_only_in_the_plan_is_warned_of(read, reported, tmp_path):
    plan = make_shop_rows()[make_shop_rows().y.isna()].replace({"store": {"c": "new"}})
    plan.to_csv(future := str(tmp_path / "plan.csv"), index=False)
    read(make_shop_rows().dropna(), **ROLES, future=future, only="a")
    assert join_messages(reported, "empty_series") == ""
    read(make_shop_rows().dropna(), **ROLES, future=future)
    assert join_messages(reported, "empty_series").endswith('the series "new".')
