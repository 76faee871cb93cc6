"""A frame's own types and names hold, and equal values are equal in any form."""

import datetime as dt
import io
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pandera.pandas as pandera
import polars as pl
import pyarrow as pa
import pytest

import woodlot
from tests.data.tables import as_csv
from woodlot.data.inputs import InputSpec
from woodlot.data.load.frames import from_frame, stage_frame
from woodlot.errors import InputError
from woodlot.forest.export.checked import export
from woodlot.schemas.columns import Column

BRANDS = pd.DataFrame({"brand": pd.Categorical([30, 31, 32] * 12), "y": [0, 1, 0] * 12})


def test_integer_categoricals_are_categories_in_a_frame_and_in_a_file(table_loader):
    rows = BRANDS[["brand"]]
    assert woodlot.ForestClassifier(5, max_depth=1).fit(rows, BRANDS.y).score(rows, BRANDS.y) == 1
    feather = io.BytesIO()
    BRANDS.to_feather(feather)
    files = (
        table_loader.write(BRANDS.to_parquet(), "a"),
        table_loader.write(feather.getvalue(), "b"),
    )
    for source in (*files, stage_frame(BRANDS, str(table_loader.directory))):
        assert table_loader.load(source).table.get_column("brand").categories == ("30", "31", "32")
    assert table_loader.load(files[0], target="brand").table.classes == (30, 31, 32)


def test_a_polars_frame_keeps_its_names_and_types(table_loader):
    frame = pl.DataFrame({"a": range(12), "r": ["u", "v"] * 6, "y": ["x", "y"] * 6})
    forest = woodlot.ForestClassifier(5, max_features=None).fit(frame.drop("y"), frame["y"])
    assert list(forest.feature_names_in_) == ["a", "r"]
    for kind in (pl.String, pl.Categorical, pl.Enum(["v", "u"])):
        rows = frame.cast({"r": kind}).select("r", "a")
        for source in (rows, rows.lazy(), pa.table(rows)):
            assert forest.model_.predict(source).tolist() == frame["y"].to_list()
        assert forest.predict(rows).tolist() == frame["y"].to_list()
        assert (
            table_loader.load(stage_frame(rows, str(table_loader.directory))).read_values("r")
            == ["u", "v"] * 6
        )


@pytest.mark.parametrize(
    ("labels", "kind"), [([False, True], "boolean"), ([2**60, 2**60 + 1], "Int64")]
)
def test_nullable_labels_stay_what_they_are(labels, kind):
    rows, y = np.arange(20.0)[:, None], pd.Series(np.repeat(labels, 10), dtype=kind)
    forest = woodlot.ForestClassifier(3, bootstrap=False).fit(rows, y)
    assert repr(forest.classes_.tolist()) == repr(labels)
    assert forest.score(rows, y) == 1
    with pytest.raises(InputError, match="y is missing .* in 1 row"):
        forest.fit(rows, y.mask(y.index == 3))


@pytest.mark.parametrize(
    "names", [[2020, 2021], [0, 1], pd.MultiIndex.from_product([["a"], ["x", "y"]])]
)
def test_columns_whose_names_are_not_text_are_matched_by_name(names):
    frame = pd.DataFrame(np.c_[np.arange(20), np.arange(20)[::-1]], columns=names)
    y = np.arange(20) >= 10
    forest = woodlot.ForestClassifier(3, bootstrap=False).fit(frame, y)
    for rows in (frame, frame.iloc[:, ::-1], frame.to_numpy()):
        assert (forest.predict(rows) == y).all()


def test_text_that_looks_the_same_is_one_category(table_loader):
    cells = ["New York", "New\u00a0York", "Zoë", unicodedata.normalize("NFD", "Zoë")]
    assert table_loader.load_column(cells).table.get_column("x").categories == ("New York", "Zoë")
    frame = pd.DataFrame({"x": cells * 5})
    assert from_frame(frame)[1][0].categories == ("New York", "Zoë")
    forest = woodlot.ForestClassifier(3).fit(frame, [0, 0, 1, 1] * 5)
    assert export(forest.model_, table_loader.directory / "out", ["onnx"], frame).rows == 20
    stored = Column("x", "category", categories=tuple(cells[:2]))  # From before they were one.
    assert InputSpec([stored]).read({"x": cells})["x"].to_pylist() == cells


@pytest.mark.parametrize("twin", ["OSLO", "Oslo.", "Ｏｓｌｏ"])
def test_categories_that_nearly_match_are_kept_apart_and_warned_of(table_loader, twin):
    result = table_loader.load_column(["Oslo", twin, "Bern"])
    assert result.read_values("x")[1] == twin
    assert f'"Oslo", "{twin}"' in result.join_messages("suspect_category")
    assert not table_loader.load_column(["Oslo", twin], types={"x": "category"}).join_messages(
        "suspect_category"
    )


@pytest.mark.parametrize("trained", [["501", "7"], ["501.0", "7.0"], ["00501", "00007"]])
def test_a_code_is_found_as_text_integer_or_float(table_loader, trained):
    like = table_loader.load_column(trained, types={"x": "category"}).table
    code = like.read()["x"][0].as_py()
    for cell in (501, 501.0, "501", "501.0"):
        assert InputSpec(like.columns[:1]).read({"x": [cell]})["x"].to_pylist() == [code]
        assert table_loader.load_column([cell], like=like).read_values("x") == [code]
    assert table_loader.load_column(["7", "7.0"], types={"x": "category"}).read_values("x") == [
        "7",
        "7",
    ]
    assert (
        table_loader.load_column(["1.0", "1.1", "1.10"], types={"x": "category"}).read_values("x")[
            0
        ]
        == "1.0"
    )


TIMES = pd.to_datetime(["2020-01-01 10:00:00.5", "2020-07-01 10:00:00.25"])
KINDS = pd.DataFrame(
    {
        "codes": pd.Categorical([1, 2]),
        "shares": pd.Categorical([1.0, 2.5]),
        "flags": pd.Categorical([True, False]),
        "towns": pd.Categorical([" Oslo", "New\u00a0York"]),
        "narrow": np.float32([0.1, 0.7]),
        "wide": [0.1 + 0.2, np.inf],
        "large": np.uint64([1, 2**64 - 1]),
        "gaps": pd.array([1, None], "Int64"),
        "money": [Decimal("1.10"), Decimal("2.30")],
        "plain": TIMES,
        "zoned": TIMES.tz_localize("Europe/Berlin"),
        "utc": TIMES.tz_localize("UTC"),
        "days": [dt.date(2020, 1, 1), dt.date(2020, 1, 2)],
        "spans": pd.to_timedelta([1, 2], "D"),
        "digits": ["1", "2"],
        2020: [True, False],
    }
)


@pytest.mark.parametrize("file_format", ["csv", "frame"])
def test_rows_pass_the_schema_that_pandera_inferred_from_them(table_loader, file_format):
    def load(rows):
        staged = stage_frame(rows, str(table_loader.directory))
        return table_loader.load(
            table_loader.write(rows.to_csv()) if file_format == "csv" else staged, contract=contract
        )

    contract = table_loader.write(pandera.infer_schema(KINDS).to_yaml(), "schema.yaml")
    assert load(KINDS).table.rows == 2
    beyond = {"codes": [1, 3], "narrow": np.float32([0.1, 0.70001]), "flags": ["True", "x"]}
    beyond["zoned"] = KINDS.zoned + pd.Timedelta("1s")
    with pytest.raises(InputError) as refusal:
        load(KINDS.assign(**beyond))
    assert {name for name in KINDS if f'"{name}" holds' in str(refusal.value)} == set(beyond)


@pytest.mark.parametrize("step", [1, -1])
def test_a_few_codes_with_letters_among_them_are_a_category(table_loader, small_blocks, step):
    cells = [str(1 + row * 22 // 4600) for row in range(4600)] + ["X"] * 300 + ["Y"] * 100
    for rows in (cells[::step], cells[::step][::50]):
        result = table_loader.load_column(rows)
        assert result.read_values("x") == rows
    assert '"X"' in table_loader.load_column(cells).join_messages("codes")
    assert (
        table_loader.load_column(cells, missing=["X", "Y"]).table.get_column("x").type == "number"
    )


@pytest.mark.parametrize(
    "cells",
    [
        [row % 9 for row in range(4000)] + ["X"] * 3,
        [row % 9 for row in range(4000)] + ["12 EUR"] * 300,
        [row // 40 for row in range(4000)] + ["X"] * 300,
    ],
)
def test_stray_text_among_measurements_stays_an_error(table_loader, small_blocks, cells):
    assert "line 4002" in table_loader.get_error_message(
        as_csv([[cell, "k"] for cell in cells], ["x", "other"])
    )
