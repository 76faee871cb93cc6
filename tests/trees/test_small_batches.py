"""The fast path for a few rows gives what the general path does."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from woodlot import AutoRegressor, BoostRegressor
from woodlot.data.quality.novelty import UnseenValueCounts
from woodlot.data.types.convert import convert
from woodlot.data.types.few import MAX_SMALL_BATCH_ROWS
from woodlot.schemas.columns import Column

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")


@pytest.mark.parametrize(
    ("estimator", "zone"),
    [
        (BoostRegressor(30), None),
        (BoostRegressor(30), "UTC"),
        (AutoRegressor("fast", folds=2), None),
    ],
)
def test_dicts_of_dates_nulls_and_categories_predict_as_a_table_does(estimator, zone):
    random = np.random.default_rng(0)
    times = pd.Timestamp("2023", tz=zone) + pd.to_timedelta(random.integers(0, 10**6, 400), "min")
    frame = pd.DataFrame(
        {"time": times, "size": random.normal(size=400), "shop": random.choice(["a", "b"], 400)}
    )
    targets = (
        times.hour + times.minute / 9 + times.day_of_week + times.day + times.month + frame["size"]
    )
    frame = frame.mask(random.random(frame.shape) < 0.1)
    model = estimator.set_params(random_state=0).fit(frame, targets).model_
    rows = pa.Table.from_pandas(frame[:60]).to_pylist()
    for index, (row, expected) in enumerate(zip(rows, model.predict(frame), strict=False)):
        if time := row["time"]:
            time = dt.datetime(*time.timetuple()[:5], tzinfo=zone and dt.UTC)
            row["time"] = time if index % 2 else time.isoformat().replace("+00:00", "Z")
        for form in (row, [{"id": 7, **row}], {name: [row[name]] for name in reversed(row)}):
            assert model.inputs.read_small_batch(form)
            assert model.predict(form).tolist() == [expected]
    for time in ("2023-02-30", "2023-01-01T10:00+02:00", "9999-12-31"):
        assert not model.inputs.read_small_batch(row | {"time": time})


@pytest.mark.parametrize("repeat_count", [1, MAX_SMALL_BATCH_ROWS])
@pytest.mark.parametrize("categories", [("00501", "10", "9", "é"), ("é", "9", "10", "00501")])
def test_few_and_many_rows_match_categories_alike(categories, repeat_count):
    column = Column("code", "category", 1, categories, {"alike": "codes"})
    cells = ["501", "9.0", None, "x", "é", "77", "x", "10", "y", "z"] * repeat_count
    converted, _ = convert(pa.array(cells), column)
    expected = ["00501", "9", None, "x", "é", "77", "x", "10", "y", "z"] * repeat_count
    assert converted.to_pylist() == expected
    counts = UnseenValueCounts.from_rows(pa.table({"code": converted}), [column])
    assert counts.unseen == {"code": 5 * repeat_count}
    assert counts.examples == {"code": ["x", "77", "y"]}
