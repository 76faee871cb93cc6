import sys

import numpy as np
import pandas as pd
import pytest

from benchmarks.forecast import panels
from tests.forecast.series import (
    QUICK,
    create_training,
    join_messages,
    make_weekly_series,
    predict_frame,
)
from woodlot import load_model
from woodlot.errors import InputError
from woodlot.schemas.stages.forecast import Forecaster
from woodlot.tasks.stages.forecaster import KIND

pytestmark = pytest.mark.requires("statsforecast")


def test_each_kind_of_series_gets_its_own_blend_and_a_new_one_the_trees(
    read, paddle, reported, tmp_path
):
    frame = panels.generate_retail(2, 20, days=140)
    panel = read(panels.as_known(frame), **panels.RETAIL_COLUMNS)
    model = create_training(
        panel, paddle, **QUICK | {"candidates": ["network", "boost", "croston"], "refit": True}
    ).run()
    table = pd.DataFrame(model.describe()["candidates"])
    assert set(table.series) == {"regular", "intermittent"}
    assert {name.split(",")[0] for name in table.method} - {"blend"} == {
        "nbeats",
        "boost",
        "croston",
    }
    for _, group in table.groupby("series"):
        assert group.weight[group.method != "blend"].sum() == pytest.approx(1)
        assert group.error[group.weight == 1].min() < 1.01 * group.error.min()
    model.save(str(tmp_path / "model"))
    rows = predict_frame(load_model(tmp_path / "model"), panel, paddle)
    assert rows.equals(predict_frame(model, panel, paddle))
    kinds = rows.merge(frame[["store", "item", "kind"]].drop_duplicates())
    assert set(kinds.method[kinds.kind == "new"]) == {"boost"}
    assert "borrow from the others" in join_messages(reported, "new_series")


def test_a_method_that_does_not_fit_is_left_out_with_its_reason(read, reported):
    model = create_training(panel := read(make_weekly_series(21)), horizon=6).run()
    assert np.isfinite(predict_frame(model, panel).prediction).all()
    assert 'leaves out "network"' in join_messages(reported, "left_out")
    assert "needs at least" in join_messages(reported, "left_out")


def test_without_the_extra_auto_is_the_trees_and_has_another_key(read, reported, monkeypatch):
    settings = Forecaster(series="data", horizon=4)
    all_code = KIND.prepare(settings, {}).code
    for name in ("paddle", "statsforecast", "statsmodels"):
        monkeypatch.setitem(sys.modules, name, None)
    assert KIND.prepare(settings, {}).code != all_code
    model = create_training(read(make_weekly_series()), horizon=4).run()
    assert {method.name for method in model.blend.methods} == {"boost"}
    assert 'leaves out "network", "theta", "ets", "arima"' in join_messages(reported, "left_out")
    for name in ("ets", "mlp"):
        with pytest.raises(InputError, match='needs the "forecast" extra'):
            KIND.prepare(Forecaster(series="data", horizon=4, model=name), {})
