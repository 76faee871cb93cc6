"""Files of statistics packages, loggers, web services and data frames."""

import datetime as dt
import io
import json
import subprocess
import sys
import uuid
import zipfile

import duckdb
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from tests.data.tables import as_csv
from woodlot.data.inputs import InputSpec
from woodlot.errors import InputError
from woodlot.forecast.series.reader import read_series
from woodlot.schemas.stages.forecast import Series

SURVEY = pd.DataFrame(
    {
        "sex": [1.0, 2.0, 2.0, 1.0, 9.0],
        "age": [31.0, 45.0, 27.0, 60.0, 99.0],
        "town": ["Zürich", "Oslo", "", "Oslo", "Bern"],
        "day": [dt.date(2024, 1, day) for day in range(13, 18)],
    }
)
LABELS = {"sex": {1: "male", 2: "female", 9: "refused"}, "age": {99: "refused"}}
PEOPLE = pd.DataFrame({"age": [31, 45, 27], "plan": ["basic", "plus", "basic"]})


def test_spss_labels_and_missing_codes_give_the_clean_table(table_loader, tmp_path):
    path = tmp_path / "survey.sav"
    missing = {"sex": [9], "age": [{"lo": 98, "hi": 99}]}
    pyreadstat.write_sav(SURVEY, path, variable_value_labels=LABELS, missing_ranges=missing)
    clean = SURVEY.assign(
        sex=["male", "female", "female", "male", None], age=[31, 45, 27, 60, None]
    )
    assert table_loader.load(path).digest == table_loader.read(clean.to_csv(index=False)).digest
    assert table_loader.load(path, types={"sex": "number"}).read_values("sex") == [1, 2, 2, 1, None]
    assert "cut short or damaged" in table_loader.get_error_message(
        path.read_bytes()[:-40], "a.sav"
    )


def test_stata_periods_tagged_missing_values_and_partial_labels(table_loader, tmp_path):
    path = tmp_path / "survey.dta"
    pyreadstat.write_dta(
        SURVEY.assign(month=[648.0, 649, 650, 651, None], income=[1.5, "a", 2.0, 3.0, 4.0]),
        path,
        variable_value_labels=LABELS,
        missing_user_values={"income": ["a"]},
        variable_format={"month": "%tm"},
    )
    loaded = table_loader.load(path)
    assert loaded.read_values("sex") == ["male", "female", "female", "male", "refused"]
    assert loaded.read_values("income") == [1.5, None, 2, 3, 4]
    assert loaded.read_values("month")[::4] == [dt.datetime(2014, 1, 1), None]
    assert 'missing: {"age": [99]}' in loaded.join_messages("unsure_reading")
    corrected = table_loader.load(path, missing={"age": ["99"]})
    assert corrected.read_values("age") == [31, 45, 27, 60, None]
    assert not corrected.join_messages("unsure_reading")


@pytest.mark.parametrize("version", [5, 8])
def test_a_sas_transport_file_of_two_members_names_them(table_loader, tmp_path, version):
    contents = []
    for name, frame in {"SURVEY": SURVEY, "PEOPLE": PEOPLE}.items():
        pyreadstat.write_xport(frame, tmp_path / name, table_name=name, file_format_version=version)
        contents.append((tmp_path / name).read_bytes())
    assert table_loader.load(tmp_path / "SURVEY").read_values("day")[0] == dt.datetime(2024, 1, 13)
    library = contents[0] + contents[1][240:]
    assert 'the tables "SURVEY", "PEOPLE"' in table_loader.get_error_message(library, "a.xpt")
    assert table_loader.read(library, "a.xpt", sheet="people").read_values("age") == [31, 45, 27]


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (PEOPLE.to_json(orient="values"), {"names": ["age", "plan"]}),
        (PEOPLE.to_json(orient="table"), {}),
        (PEOPLE.set_axis(list("xyz")).to_json(orient="index"), {"names": ["age", "plan"]}),
        (PEOPLE.set_axis(list("xyz")).to_json(), {"names": ["age", "plan"]}),
        (json.dumps([["age", "plan"], *PEOPLE.astype(str).values.tolist()]), {}),
        (json.dumps([{"page": 1}, PEOPLE.to_dict("records")]), {}),
        ("\n".join(json.dumps(row, indent=1) for row in PEOPLE.to_dict("records")), {}),
        (json.dumps({"a": [{"x": 1}], "b": {"c": PEOPLE.to_dict("records")}}), {"sheet": "b.c"}),
    ],
)
def test_a_json_layout_gives_the_clean_table(table_loader, content, settings):
    expected = table_loader.read(PEOPLE.to_csv(index=False)).digest
    assert table_loader.read(content, "a.json", **settings).digest == expected


def test_geojson_points_have_numeric_coordinates(table_loader):
    features = [
        {"type": "Feature", "geometry": geometry, "properties": {"depth": 3}}
        for geometry in ({"type": "Point", "coordinates": [8.5, 47.4]}, None)
    ]
    content = json.dumps({"type": "FeatureCollection", "features": features}, indent=1)
    assert table_loader.read(content, "a.geojson").table.read().to_pydict() == {
        "geometry.longitude": [8.5, None],
        "geometry.latitude": [47.4, None],
        "properties.depth": [3, 3],
    }


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('[{"a": 1, "a": 2}]', "stands twice"),
        ("[" * 200_000 + "]" * 200_000, "nested more than"),
        ("[[1, " + "[" * 5000 + "]" * 5000 + "]]", "nested more than"),
        ('[{"a": ' + "[" * 41 + "]" * 41 + "}]", "row 1: values are nested more than 40"),
        ("[[1, 2], [3]]", "row 2: it has 1 value"),
        ('{"a": [{"x": 1}], "b": [{"y": 2}]}', 'sheet: "b"'),
    ],
    ids=["repeated key", "deep", "deep row", "deep cell", "ragged", "two tables"],
)
def test_valid_json_is_not_called_invalid(table_loader, content, expected):
    message = table_loader.get_error_message(content, "a.json")
    assert expected in message
    assert "not valid" not in message


@pytest.mark.parametrize(("cell", "flag"), [("1297 p", "p"), ("1297*", "*"), ("1297 (e)", "(e)")])
def test_flags_are_named_removed_on_request_and_kept_in_the_format(table_loader, cell, flag):
    cells = [*map(str, range(1000, 1020)), cell]
    with pytest.raises(InputError) as refused:
        table_loader.load_column(cells)
    assert f'flags: ["{flag}"]' in str(refused.value)
    loaded = table_loader.load_column([*cells, f": {flag}"], flags=[flag])
    assert loaded.read_values("x")[-2:] == [1297, None]
    inputs = InputSpec([loaded.table.get_column("x")])
    assert inputs.read({"x": [cell]})["x"].to_pylist() == [1297]
    assert inputs.read(table_loader.write(f"x,y\n{cell},1\n", "new.csv"))["x"].to_pylist() == [1297]


def test_mostly_flagged_numbers_are_not_categories_in_silence(table_loader):
    cells = [f"{1000 + n} p" if n % 4 else str(1000 + n) for n in range(40)]
    assert "flags" in table_loader.load_column(cells).join_messages("mixed_column")
    assert table_loader.load_column(cells, flags="p").read_values("x") == list(range(1000, 1040))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("20160113:0010", "2016-01-13 00:10"),
        ("20160113 00:10", "2016-01-13 00:10"),
        ("20160113T001011Z", "2016-01-13 00:10:11+00:00"),
        ("2016:01:13 00:10:11", "2016-01-13 00:10:11"),
        ("13JAN2016:00:10:11.5", "2016-01-13 00:10:11.5"),
        ("13/Jan/2016:00:10:11 -0700", "2016-01-13 00:10:11"),
        ("Wed Jan 13 00:10:11 2016", "2016-01-13 00:10:11"),
        ("Jan13 2016", "2016-01-13"),
        ("Jan132016", "2016-01-13"),
        ("2016Jan13", "2016-01-13"),
        ("JAN2016", "2016-01-01"),
    ],
)
def test_a_logged_time_is_a_datetime(table_loader, cell, expected):
    assert table_loader.load_column([cell] * 3).read_values("x")[0] == pd.Timestamp(expected)


def test_durations_are_seconds_in_every_form(table_loader):
    frame = pd.DataFrame({"x": pd.to_timedelta([71, 100_000.5, -1, None], unit="s"), "other": "k"})
    typed = table_loader.read(frame.to_parquet(), "a.parquet")
    assert typed.read_values("x") == [71, 100_000.5, -1, None]
    assert table_loader.read(frame.to_csv(index=False)).digest == typed.digest
    clock = table_loader.load_column(["00:01:11", "27:46:40.5", "-0:00:01", ""])
    assert clock.digest == typed.digest
    inputs = InputSpec([clock.table.get_column("x")])
    for cell in ("0:01:11", dt.timedelta(seconds=71), dt.time(0, 1, 11), 71):
        assert inputs.read({"x": [cell]})["x"].to_pylist() == [71]


def test_extension_types_are_read_as_their_meaning(table_loader, tmp_path):
    identifier = uuid.UUID(int=2**100 + 7)
    frame = pd.DataFrame({"month": pd.PeriodIndex(["2020-03", None], freq="M")})
    frame["band"] = pd.arrays.IntervalArray.from_breaks([0, 5, 10])
    rows = pa.table(frame).append_column("id", pa.array([identifier.bytes, None], pa.uuid()))
    rows = rows.append_column("ok", pa.array([1, 0], pa.int8()).cast(pa.bool8()))
    pq.write_table(rows, tmp_path / "a.parquet")
    assert table_loader.load(tmp_path / "a.parquet").table.read().to_pydict() == {
        "month": [dt.datetime(2020, 3, 1), None],
        "band": ["(0, 5]", "(5, 10]"],
        "id": [str(identifier), None],
        "ok": [True, False],
    }
    duckdb.connect().sql("SELECT INTERVAL '1 day 11 s' AS x").to_parquet(f"{tmp_path}/b.parquet")
    assert table_loader.load(tmp_path / "b.parquet").read_values("x") == [86_411]


def test_a_period_is_a_date_in_a_process_where_pandas_has_not_registered_it(tmp_path):
    pd.DataFrame({"month": pd.period_range("2020-03", periods=2, freq="M")}).to_parquet(
        tmp_path / "a"
    )
    command = [sys.executable, "-m", "woodlot", "inspect", tmp_path / "a"]
    assert "2020-03-01, 2020-04-01" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize("first_name", ["Contents", "Sheet1"])
def test_a_table_of_contents_is_not_the_table(table_loader, first_name):
    book = openpyxl.Workbook()
    book.active.title = first_name
    book.active.append(["Sheet", "Description"])
    for number in range(1, 15):
        book.active.append([f"Table {number}", f"Sales in region {number}"])
        sheet = book.create_sheet(f"Table {number}")
        for row in [["x", "y"], *([number, n] for n in range(12))]:
            sheet.append(row)
    book.save(content := io.BytesIO())
    loaded = table_loader.read(content.getvalue(), "a.xlsx")
    assert loaded.read_values("x") == [1] * 12
    assert 'only "Table 1" is read. The sheet setting' in loaded.join_messages("sheet")


def test_an_archive_of_different_tables_names_the_setting(table_loader):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("people.csv", PEOPLE.to_csv(index=False))
        archive.writestr("plans.csv", "name,price\nbasic,5\n")
    assert 'sheet: "people.csv"' in table_loader.get_error_message(content.getvalue(), "a.zip")
    loaded = table_loader.read(content.getvalue(), "a.zip", sheet="plans.csv")
    assert loaded.read_values("price") == [5]


def test_stacked_tables_name_the_settings_that_read_each(table_loader):
    first = as_csv([[n, n * 1.5] for n in range(30)], ["id", "x"])
    content = f"{first}\nTable 2\n" + as_csv([["north", 1], ["south", 2]], ["region", "sold"])
    message = table_loader.get_error_message(content)
    assert "holds 2 tables" in message
    assert (
        "set skip_rows: 33; to read only the first, set skip_rows: 0 and skip_footer: 4" in message
    )
    assert table_loader.read(content, skip_rows=33).read_values("sold") == [1, 2]
    assert table_loader.read(content, skip_footer=4).digest == table_loader.read(first).digest


def test_a_time_of_day_beside_a_date_stays_a_series_time(table_loader):
    times = pd.date_range("2024-01-01", periods=60, freq="h")
    rows = [[f"{time:%F}", f"{time:%T}", index] for index, time in enumerate(times)]
    path = table_loader.write(as_csv(rows, ["day", "clock", "load"]))
    panel = read_series(Series(source=path, time=["day", "clock"], target="load"))
    assert panel.values[:, 0].tolist() == list(range(60))
    assert panel.format_step(int(panel.last[0])).startswith("2024-01-03 11:00")
