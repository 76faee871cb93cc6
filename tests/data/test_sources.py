import datetime as dt
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import datasets

from tests.data.tables import HEADER, as_csv, generate_shop
from woodlot.data.read import samples
from woodlot.data.types.text import flatten_values
from woodlot.errors import InputError
from woodlot.schemas.stages.load import Load

ROWS = generate_shop(140)


@pytest.mark.parametrize("count", [2, 7, 14, 140])
@pytest.mark.slow
def test_the_table_is_the_same_however_the_rows_are_cut_into_files(table_loader, count):
    size = len(ROWS) // count
    for index in range(count):
        table_loader.write(as_csv(ROWS[index * size : (index + 1) * size]), f"cut/part-{index}.csv")
    complete = table_loader.read(as_csv(ROWS), target="label").table
    cut = table_loader.load(table_loader.directory / "cut", target="label", threads=2).table
    assert (cut.digest, cut.columns) == (complete.digest, complete.columns)


def test_the_digest_changes_with_any_value_the_order_or_the_roles(table_loader):
    edited = [*ROWS[:-1], [*ROWS[-1][:2], "77", *ROWS[-1][3:]]]
    swapped = [ROWS[1], ROWS[0], *ROWS[2:]]
    digests = [
        table_loader.read(as_csv(rows)).digest for rows in (ROWS, edited, swapped, ROWS[:-1])
    ]
    digests += [
        table_loader.read(as_csv(ROWS), **{role: "city"}).digest for role in ("id", "target")
    ]
    assert len(set(digests)) == 6


def test_the_digest_tells_neighbouring_64_bit_numbers_apart(table_loader):
    assert (
        table_loader.load_column([str(2**60)]).digest
        != table_loader.load_column([str(2**60 + 1)]).digest
    )


def test_files_are_matched_by_column_name_and_clutter_is_skipped(table_loader):
    table_loader.write(as_csv(ROWS[:70]), "in/1.csv")
    table_loader.write(
        as_csv([row[::-1] for row in ROWS[70:]], [n.title() for n in HEADER[::-1]]), "in/2.csv"
    )
    table_loader.write(as_csv([]), "in/0.csv")
    for name, content in {"_SUCCESS": "", ".1.csv.crc": "x", "2.csv.crc": "x", "3.csv": ""}.items():
        table_loader.write(content, f"in/{name}")
    expected = table_loader.read(as_csv(ROWS)).digest
    assert table_loader.load(table_loader.directory / "in").digest == expected
    assert table_loader.load(table_loader.directory / "in/*.csv").digest == expected
    assert (
        table_loader.load(
            [table_loader.directory / "in/1.csv", table_loader.directory / "in/2.csv"]
        ).digest
        == expected
    )


@pytest.mark.parametrize("narrow", ["a.csv", "z.csv"])
def test_a_file_that_lacks_a_column_is_named(table_loader, narrow):
    table_loader.write(as_csv(ROWS), "in/m.csv")
    table_loader.write(as_csv([row[1:] for row in ROWS], HEADER[1:]), f"in/{narrow}")
    with pytest.raises(InputError, match=f'{narrow} lacks the column "city"'):
        table_loader.load(table_loader.directory / "in")
    assert table_loader.load(table_loader.directory / "in", exclude="city").table.rows == 280


def test_parquet_parts_of_different_types_become_one_type(table_loader):
    parts = [
        {"n": pa.array([1], pa.int32()), "s": pa.nulls(1), "f": pa.array([1], pa.int8())},
        {"n": pa.array([2**40]), "s": pa.array(["x"]), "f": pa.array([0.5], pa.float32())},
    ]
    for index, part in enumerate(parts):
        pq.write_table(pa.table(part), table_loader.write("", f"in/{index}.parquet"))
    rows = table_loader.load(table_loader.directory / "in").table.read()
    assert rows.schema.types == [pa.int64(), pa.string(), pa.float64()]
    assert rows.to_pydict() == {"n": [1, 2**40], "s": [None, "x"], "f": [1.0, 0.5]}


def test_hive_directories_become_columns(table_loader):
    frame = pd.DataFrame({"x": [1, 2, 3], "year": [2023, 2024, 2024], "city": ["a b", "c", None]})
    frame.to_parquet(table_loader.directory / "hive", partition_cols=["year", "city"])
    rows = table_loader.load(table_loader.directory / "hive").table.read().sort_by("x")
    assert rows.to_pydict() == {
        "x": [1, 2, 3],
        "year": [2023, 2024, 2024],
        "city": ["a b", "c", None],
    }


def test_a_nested_parquet_column_must_be_left_out(table_loader):
    content = pd.DataFrame({"x": [1, 2], "tags": [["a"], []]}).to_parquet()
    assert 'exclude: ["tags"]' in table_loader.get_error_message(content)
    assert table_loader.read(content, exclude="tags").read_values("x") == [1, 2]


def test_every_missing_day_of_a_window_is_named(table_loader):
    table_loader.write(as_csv(ROWS), "2024-05-02.csv")
    context = {"base": str(table_loader.directory), "date": dt.date(2024, 5, 4)}
    stage = Load.model_validate({"source": "{date-3..date-1}.csv"}, context=context)
    with pytest.raises(InputError, match=r"(?s)05-01.csv does not exist.*05-03.csv does not"):
        table_loader.load(stage.source)


def test_a_name_with_brackets_is_a_file_before_it_is_a_glob(table_loader):
    assert table_loader.read(as_csv(ROWS), "sales [1].csv").table.rows == 140
    with pytest.raises(InputError, match="matches no files"):
        table_loader.load(table_loader.directory / "*.parquet")


@pytest.mark.parametrize("name", samples.NAMES)
def test_samples_hold_what_scikit_learn_loads(table_loader, name):
    bundled = getattr(datasets, f"load_{name}")(**({"scaled": False} if name == "diabetes" else {}))
    table = table_loader.load(
        f"sample:{name}", target="species" if name == "iris" else "target"
    ).table
    assert (table.read(table.features).to_pandas().to_numpy() == bundled.data).all()
    named = (
        bundled.target if name in ("diabetes", "digits") else bundled.target_names[bundled.target]
    )
    assert table.read()[table.target].to_pylist() == named.tolist()


def test_csv_spectrum_reads_to_its_expected_values(table_loader, shared_data):
    cases = sorted((shared_data / "csv-spectrum/csvs").glob("*.csv"))
    assert cases
    for case in cases:
        expected = json.loads((case.parent.parent / f"json/{case.stem}.json").read_text())
        rows = table_loader.load(case).table.read().to_pylist()
        texts = [{k: "" if v is None else str(v) for k, v in row.items()} for row in rows]
        assert texts == expected, case.name


def test_parquet_testing_reads_to_its_expected_values(table_loader, shared_data):
    cases = sorted((shared_data / "parquet-testing").glob("*.parquet"))
    assert cases
    for case in cases:
        actual, reference = table_loader.load(case).table.read(), pq.read_table(case)
        assert actual.column_names == [name.strip() for name in reference.column_names]
        for mine, stored in zip(actual.columns, reference.columns, strict=True):
            expected = flatten_values(stored).to_pylist()
            if pa.types.is_decimal(stored.type):
                expected = [float(value) for value in expected]
            if pa.types.is_timestamp(mine.type) and pa.types.is_binary(stored.type):
                expected = [dt.datetime.strptime(value, "%m/%d/%y") for value in expected]
            assert mine.to_pylist() == [v if v == v else None for v in expected], case.name


def test_the_delta_encoded_file_matches_the_csv_published_with_it(table_loader, shared_data):
    stem = shared_data / "parquet-testing/delta_encoding_optional_column"
    stored = table_loader.load(f"{stem}.parquet").table.read()
    text = table_loader.load(
        f"{stem}_expect.csv", types={"c_last_review_date": "category"}
    ).table.read()
    assert stored.to_pylist() == text.to_pylist()


@pytest.mark.parametrize(
    ("source", "target", "rows"),
    [
        ("iris/iris-noheader.csv", "column_5", 150),
        ("titanic", "Survived", 891),
        ("penguins", "species", 344),
        ("california-housing", "median_house_value", 20_640),
        ("pjm", "PJME_MW", 145_366),
        ("wth", "WetBulbCelsius", 35_064),
        ("kddcup99", "column_42", 494_021),
    ],
)
def test_public_files_load_whole(table_loader, shared_data, source, target, rows):
    assert table_loader.load(shared_data / source, target=target).table.rows == rows


def test_the_short_row_in_bank_marketing_is_found(table_loader, shared_data):
    with pytest.raises(InputError, match="line 782: the row has 20 cells"):
        table_loader.load(shared_data / "bank-marketing", target="y")
    assert table_loader.load(shared_data / "bank-marketing", on_invalid="drop").table.rows == 4118
