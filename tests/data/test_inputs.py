"""One row, one answer."""

import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.data.parcels import TOWNS, load_parcels, train_model
from tests.data.tables import TableLoader
from woodlot.data.inputs import InputSpec
from woodlot.data.load.frames import from_frame, stage_frame
from woodlot.errors import InputError
from woodlot.schemas.columns import Column

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.WoodlotWarning")

ROW = {"kg": 1.234, "sent": "02/11/2024", "zip": 501, "town": "Oslo", "paid": True}
ROW |= {"fee": 0.5, "age": 2}
READ = ROW | {"sent": dt.datetime(2024, 11, 2), "zip": "00501"}
CELLS = {
    "kg": [1.234, 1500, np.float32(0.1), Decimal("1.234"), True, 10**30, "1.234", "1,234", "?"],
    "sent": [
        *("02/11/2024", "25/11/2024", "2024-02-11", "2024-02-11T10", "2024-02-11T23:00-05:00"),
        *(dt.date(2024, 2, 11), dt.datetime(2024, 2, 11, 17), 20240211, pd.NaT),
        pd.Timestamp("2024-02-11 23:00", tz="America/Lima"),
    ],
    "zip": [501, 501.0, 2.5, 10**30, Decimal("501"), Decimal("0.25"), "00501", "501", " 10001"],
    "town": [*TOWNS, " Oslo", "Atlantis", 7, False],
    "paid": [True, False, "yes", "FALSE", 0, 1.0],
    "fee": [0.5, 1, "0,5 €", "0,5"],
    "age": [-1, -1.0, "-1", 2, "3", "NA"],
}
BLANKS = [None, "", np.nan, pd.NA]
ROWS = st.fixed_dictionaries(
    {name: st.sampled_from(cells + BLANKS) for name, cells in CELLS.items()}
)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return load_parcels(TableLoader(tmp_path_factory.mktemp("parcels")))


@pytest.fixture(scope="module")
def spec(table):
    return InputSpec([table.get_column(name) for name in table.features])


@pytest.fixture(scope="module", params=["forest", "linear"])
def model(request, table, tmp_path_factory):
    return train_model(request.param, table, tmp_path_factory.mktemp("model"))


@given(st.lists(ROWS, min_size=2, max_size=3))
@example([ROW, ROW | {"kg": "", "sent": "25/11/2024", "zip": "10001"}])
@pytest.mark.slow
def test_a_row_gets_the_same_answer_beside_any_others(model, rows):
    alone = [model.predict([row])[0] for row in rows]
    assert model.predict(rows).tolist() == alone
    assert model.predict(pd.DataFrame(rows, dtype=object)).tolist() == alone


@pytest.mark.parametrize("name", CELLS)
def test_a_cell_is_read_alike_beside_every_other(spec, name):
    column_spec = InputSpec([column for column in spec.columns if column.name == name])

    def read(*cells):
        values = column_spec.read({name: list(cells)})[name]
        numeric = column_spec.columns[0].type == "number"
        return (values.cast("float64", safe=False) if numeric else values).to_pylist()

    alone = [(cell, *read(cell)) for cell in CELLS[name] + BLANKS]
    for a, first in alone:
        for b, second in alone:
            assert read(a, b) == [first, second], (a, b)


def test_typed_cells_are_taken_as_they_are_and_text_by_the_formats_of_training(spec):
    text = {"kg": "1.234", "sent": "25/11/2024", "zip": "10001", "fee": "0,25 €", "age": "-1"}
    first, second = spec.read([ROW, ROW | text]).to_pylist()
    assert first == READ
    assert [second[name] for name in text] == [1234, dt.datetime(2024, 11, 25), "10001", 0.25, None]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ({"kg": "1.5"}, "not a number with a decimal comma"),
        ({"sent": "11/25/2024"}, "not a date with the day first"),
        ({"fee": "$2"}, "not a number in €"),
        ({"kg": "12%"}, "not a number"),
    ],
)
def test_a_row_that_contradicts_the_formats_is_refused_alone_or_not(spec, cell, cause):
    for rows in ([ROW | cell], [ROW, ROW | cell]):
        with pytest.raises(InputError, match=f"Row {len(rows)}: .*{cause}"):
            spec.read(rows)


def test_each_row_answers_for_its_own_keys(spec):
    shouted = {name.upper(): value for name, value in ROW.items()}
    assert spec.read([shouted, ROW]).to_pylist() == [READ, READ]
    with pytest.raises(InputError, match='Row 2 lacks the column "kg"'):
        spec.read([ROW, {name: value for name, value in ROW.items() if name != "kg"}])


def test_a_matrix_is_read_with_the_values_that_mean_missing(table_loader):
    model = train_model(
        "forest", load_parcels(table_loader, features=["age"]), table_loader.directory
    )
    unknown, youngest = model.predict({"age": [None, 0]})
    assert model.predict(np.array([[-1.0]]))[0] == unknown != youngest


@pytest.mark.parametrize("name", ["new.jsonl", "new.xlsx"])
def test_typed_cells_of_a_file_do_not_go_through_text(table_loader, table, spec, name):
    rows = [ROW | {"cost": 1.5}, ROW | {"kg": "", "zip": "10001", "cost": 2.5}]
    path = table_loader.write("\n".join(map(json.dumps, rows)), name)
    if name.endswith("xlsx"):
        pd.DataFrame(rows).to_excel(path, index=False)
    assert spec.read(path).to_pylist()[0] == READ
    assert table_loader.load(path, like=table).table.read(table.features).to_pylist()[0] == READ


@pytest.mark.parametrize(
    ("cells", "cause", "setting", "expected"),
    [
        (
            ["02/11/2024", "11/25/2024"],
            "sent",
            {"date_order": "month_first"},
            "2024-02-11 00:00:00",
        ),
        (["1.234", "2.5"], "kg", {"decimal": "."}, "1.234"),
    ],
)
def test_a_file_that_contradicts_the_formats_is_refused_where_a_value_reads_two_ways(
    table_loader, table, spec, cells, cause, setting, expected
):
    baseline = ROW | {"kg": 1, "sent": "2024-01-01", "fee": 1, "cost": 1}
    frame = pd.DataFrame([baseline | {cause: cell} for cell in cells])
    path = table_loader.write(frame.to_csv(index=False))
    with pytest.raises(InputError, match=f"{cells[0]}.*two ways.*\n.*set {next(iter(setting))}"):
        spec.read(path)
    assert str(table_loader.load(path, like=table, **setting).read_values(cause)[0]) == expected
    assert spec.read(table_loader.write(frame[1:].to_csv(index=False))).num_rows == 1


def test_a_column_that_keeps_its_own_mark_says_nothing_of_the_others(table_loader):
    spec = InputSpec(table_loader.read("a;b\n1.5;2,5\n3.5;4,5\n").table.columns)
    assert spec.read(table_loader.write("a;b\n1.234;2,5\n")).to_pylist() == [{"a": 1.234, "b": 2.5}]


@pytest.mark.parametrize(("trained_on", "sent"), [("$5", "€5"), ("0.05", "5%"), ("5%", "0.05")])
def test_a_file_in_another_unit_is_refused(table_loader, trained_on, sent):
    spec = InputSpec(table_loader.load_column([trained_on] * 2).table.columns)
    with pytest.raises(InputError, match='[Cc]olumn "x" holds'):
        spec.read(table_loader.write(f"x,other\n{sent},k\n"))


def test_typed_cells_of_a_training_frame_do_not_go_through_text(table_loader):
    frame = pd.DataFrame({"a": [1.234, "", 2.345], "b": ["2,5", 1.234, "3,5"], "c": [1, "x", "y"]})
    expected = {"a": [1.234, None, 2.345], "b": [2.5, 1.234, 3.5], "c": ["1", "x", "y"]}
    assert from_frame(frame)[0].to_pydict() == expected
    assert (
        table_loader.load(stage_frame(frame, str(table_loader.directory))).table.read().to_pydict()
        == expected
    )


def test_a_file_is_read_year_first_if_training_was(table_loader):
    spec = InputSpec(table_loader.load_column(["24/01/13"], date_order="year_first").table.columns)
    rows = spec.read(table_loader.write("x,other\n24/02/11,k\n"))
    assert rows["x"].to_pylist() == [dt.datetime(2024, 2, 11)]


@pytest.mark.parametrize("size", [3, 2.5, -0.0, 2**60, float("inf"), float("nan"), None, True, "4"])
@pytest.mark.parametrize("town", ["Oslo", " Oslo", "oslo", "Zug", "", None, 7])
def test_a_requests_few_cells_are_read_as_among_many(size, town):
    spec = InputSpec([Column("size", "number"), Column("town", "category", 0, ("7", "Oslo"))])
    alone, many = (spec.read({"size": [size] * n, "town": [town] * n}) for n in (1, 40))
    assert alone.equals(many[:1])
