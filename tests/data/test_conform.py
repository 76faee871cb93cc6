import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from woodlot import notices
from woodlot.data.inputs import conform
from woodlot.data.load.frames import from_frame
from woodlot.errors import InputError

FRAME = pd.DataFrame(
    {
        "zip": ["00501", "A1", "77"],
        "size": np.array([1.5, 2.5, 3.5], np.float32),
        "big": [2**60 + 1, 1, 2],
        "paid": [True, False, True],
        "day": pd.to_datetime(["2024-01-13", "2024-02-01", "2024-03-01"]),
    }
)
TABLE, COLUMNS = from_frame(FRAME)


def test_a_frame_gets_canonical_types_and_described_columns():
    kinds = [pa.string(), pa.float32(), pa.int64(), pa.bool_(), pa.timestamp("us")]
    assert TABLE.schema.types == kinds
    assert TABLE["big"][0].as_py() == 2**60 + 1
    assert COLUMNS[0].categories == ("00501", "77", "A1")


def test_untidy_frame_columns_are_read_as_a_file_would_be():
    frame = pd.DataFrame(
        {
            "mixed": [1, "2.5", None],
            "marked": ["1", "?", "3"],
            "nullable": pd.array([1, None, 3], "Int32"),
            "month": pd.period_range("2024-01", periods=3, freq="M"),
            "zoned": pd.date_range("2024-01-01", periods=3, tz="Europe/Oslo"),
            "band": pd.cut([1, 5, 9], [0, 4, 10]),
            7: pd.Categorical(["1", "2", "1"]),
        }
    )
    assert from_frame(frame)[0].to_pylist()[1] == {
        "mixed": 2.5,
        "marked": None,
        "nullable": None,
        "month": dt.datetime(2024, 2, 1),
        "zoned": dt.datetime(2024, 1, 1, 23, tzinfo=dt.UTC),
        "band": "(4, 10]",
        "7": "2",
    }


def test_rows_in_any_form_and_order_conform_alike(table_loader):
    wider = FRAME.assign(extra=object())[["extra", *FRAME.columns[::-1]]]
    forms = [TABLE, wider, FRAME.to_dict("records"), FRAME.to_dict("list"), FRAME.set_index("zip")]
    forms += [table_loader.write(FRAME.rename(columns=str.upper).to_csv(sep=";", decimal=","))]
    forms += [pl.from_arrow(TABLE), pl.from_arrow(TABLE).lazy(), TABLE.to_batches()[0]]
    for rows in forms:
        assert conform(rows, COLUMNS).to_pylist() == TABLE.to_pylist()


def test_canonical_numbers_are_not_copied():
    before, after = (t["size"].chunk(0).buffers()[1] for t in (TABLE, conform(TABLE, COLUMNS)))
    assert before.address == after.address


def test_one_row_is_read_with_the_models_types():
    row = {"zip": 501, "size": "2", "big": None, "paid": "yes", "day": "2024-01-13"}
    with notices.collect() as reported:
        assert conform(row, COLUMNS).to_pylist() == [
            {"zip": "00501", "size": 2, "big": None, "paid": True, "day": dt.datetime(2024, 1, 13)}
        ]
    assert [(notice.code, '1 row in "big"' in notice.message) for notice in reported] == [
        ("new_missing", True)
    ]


def test_doubtful_text_is_read_as_it_was_in_training(table_loader):
    columns = table_loader.read("day;x\n13/01/2024;1,5\n14/01/2024;2,5\n").table.columns
    rows = conform([{"day": "01/02/2024", "x": "1,234"}], columns)
    assert rows.to_pylist() == [{"day": dt.datetime(2024, 2, 1), "x": 1.234}]


def test_unseen_categories_are_counted():
    with pytest.warns(notices.WoodlotWarning, match='2 rows in "zip" \\(such as "B2"\\)'):
        conform(FRAME.assign(zip=["B2", "77", "B2"]), COLUMNS)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (FRAME.drop(columns=["big", "day"]), 'lacks the columns "big", "day"'),
        (FRAME.assign(size=["1", "large", "2"]), 'Row 2: column "size" holds "large"'),
        (np.zeros((2, 5)), "need column names"),
    ],
)
def test_rows_that_cannot_conform_are_refused(rows, cause):
    with pytest.raises(InputError, match=cause):
        conform(rows, COLUMNS)
