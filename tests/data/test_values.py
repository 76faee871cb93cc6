import datetime as dt
import math

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.tables import as_csv
from woodlot.data.types import dates, numbers
from woodlot.errors import InputError


@pytest.mark.parametrize(
    "missing_text", ["NA", "N/A", "null", "?", "#N/A", "-", "", "NaN", " na ", ": ", "***"]
)
def test_the_usual_words_are_missing_among_numbers(table_loader, missing_text):
    assert table_loader.load_column(["1", missing_text, "3"]).read_values("x") == [1, None, 3]


@pytest.mark.parametrize("cells", [["EU", "NA", "AS", "AF"], ["Mild", "None", "Severe"]])
def test_the_same_words_are_categories_among_text(table_loader, cells):
    assert table_loader.load_column(cells).read_values("x") == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.50", "12"], [1234.5, 12]),
        (["1 234,50", "1\u00a0000"], [1234.5, 1000]),
        (["1.234,50", "1.000"], [1234.5, 1000]),
        (["1'234.50", "12,34,567.5"], [1234.5, 1234567.5]),
        (["$12", "-$1,200", "($3.50)"], [12, -1200, -3.5]),
        (["12 €", "1,5 €"], [12, 1.5]),
        (["12%", "0.5 %"], [12, 0.5]),
        (["1e3", "−2", "+4", ".5"], [1000, -2, 4, 0.5]),
        (["１２", "3"], [12, 3]),
        (["1,234", "12", "999"], [1234, 12, 999]),
        (["0,234", "1,234"], [0.234, 1.234]),
        (["inf", "-Infinity", "1"], [math.inf, -math.inf, 1]),
        (["16777216", "16777217", "9007199254740993"], [2**24, 2**24 + 1, 2**53 + 1]),
    ],
)
def test_numbers_are_read_as_people_write_them(table_loader, cells, expected):
    assert table_loader.load_column(cells).read_values("x") == expected


def test_a_doubtful_comma_is_settled_by_the_rest_of_the_file_or_by_a_setting(table_loader):
    def build_csv(other):
        return as_csv([["1,234", other], ["5,678", other]], ["x", "y"], ";")

    assert table_loader.read(build_csv("2.5")).read_values("x") == [1234, 5678]
    assert table_loader.read(build_csv("2,5")).read_values("x") == [1.234, 5.678]
    assert 'decimal: ","' in table_loader.get_error_message(build_csv("2"))
    assert table_loader.read(build_csv("2"), decimal=",").read_values("x") == [1.234, 5.678]


def test_a_doubtful_point_among_semicolons_is_warned_of(table_loader):
    assert 'decimal: ","' in table_loader.read("x;y\n1.234;a\n999;b\n").join_messages(
        "unsure_reading"
    )
    assert table_loader.read("x;y\n1.234;2,5\n999;3\n").read_values("x") == [1234, 999]


@pytest.mark.parametrize(
    ("common_value", "odd"),
    [
        ("12%", "0.5"),
        ("$12", "€12"),
        ("12", "0x1F"),
        ("1.5", "1,5"),
        ("7", "10²"),
        ("true", "maybe"),
    ],
)
def test_a_value_written_unlike_the_others_is_an_error(table_loader, common_value, odd):
    with pytest.raises(InputError, match=f'line 52: column "x" holds "{odd}"'):
        table_loader.load_column([common_value] * 50 + [odd])


@pytest.mark.parametrize(
    "cells",
    [
        ["00501", "02134", "94110"],
        ["1" * 25, "2" * 25],
        [str(2**63), "1"],
        ["0", "1", "2"] * 20 + ["3+"] * 5,
    ],
)
def test_codes_and_levels_stay_text(table_loader, cells):
    assert table_loader.load_column(cells).read_values("x") == cells


@pytest.mark.parametrize(
    ("common_value", "late", "first", "last"),
    [
        ("7", "2.5", 7.0, 2.5),
        ("7", "", 7, None),
        ("7", "2,5", 7.0, 2.5),
        ("70000", "00501", "70000", "00501"),
        ("", "Oslo", None, "Oslo"),
        ("NA", "EU", "NA", "EU"),
        ("1,234", "2,5", 1.234, 2.5),
        ("01/02/2020", "13/01/2020", dt.datetime(2020, 2, 1), dt.datetime(2020, 1, 13)),
        ("01/02/2020", "01/13/2020", dt.datetime(2020, 1, 2), dt.datetime(2020, 1, 13)),
    ],
)
def test_a_late_value_settles_its_whole_column(
    table_loader, small_blocks, common_value, late, first, last
):
    result = table_loader.load_column([common_value] * 9000 + [late])
    values = result.read_values("x")
    assert len(result.table.parts) > 1
    assert (values[0], values[-1], len(values)) == (first, last, 9001)
    assert type(values[0]) is type(first)


@pytest.mark.slow
def test_text_after_half_a_million_numbers_is_an_error_with_line_and_value(table_loader):
    text = "price,y\n" + "".join(f"{i},a\n" for i in range(500_000)) + "12 EUR,b\n"
    message = table_loader.get_error_message(text)
    assert 'data.csv, line 500002: column "price" holds "12 EUR"' in message
    assert 'missing: ["12 EUR"]' in message
    assert table_loader.read(text, missing="12 EUR").table.get_column("price").missing == 1


def test_missing_can_name_a_number_for_one_column(table_loader):
    result = table_loader.read("a,b\n-999,-999\n1,-999.0\n", missing={"A": -999})
    assert result.table.read().to_pydict() == {"a": [None, 1], "b": [-999, -999]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1949-01", "1949-01-01"),
        ("2020/1/13 7:05", "2020-01-13 07:05"),
        ("13.01.2020 23:59:59,5", "2020-01-13 23:59:59.5"),
        ("1/13/20 12:30 AM", "2020-01-13 00:30"),
        ("Mon, 13 Jan 2020 10:00:00 GMT", "2020-01-13 10:00Z"),
        ("January 13th, 2020", "2020-01-13"),
        ("13-Jan-99", "1999-01-13"),
        ("2020-Q3", "2020-07-01"),
        ("2020-01-13T00:30:00+05:30", "2020-01-13 00:30"),
        ("13/03/2004 18.00.00", "2004-03-13 18:00"),
        ("2020-01-13 1 PM", "2020-01-13 13:00"),
        ("Jan-21", "2021-01-01"),
        ("Dec '99", "1999-12-01"),
        ("2020-W01", "2019-12-30"),
        ("2020W53", "2020-12-28"),
        ("2021-W01-7", "2021-01-10"),
        ("2020-01-13 24:00", "2020-01-14"),
    ],
)
def test_dates_are_read_as_people_write_them(table_loader, text, expected):
    assert table_loader.load_column([text]).read_values("x") == [
        dt.datetime.fromisoformat(expected)
    ]


def test_dates_that_fit_both_orders_take_the_regular_one_or_need_the_setting(table_loader):
    monthly = [f"01/{month:02}/{year}" for year in (2020, 2021) for month in range(1, 13)]
    assert table_loader.load_column(monthly).read_values("x")[1] == dt.datetime(2020, 2, 1)
    scattered = ["01/02/2020", "03/04/2020", "11/07/2020"]
    with pytest.raises(InputError, match="date_order: day_first"):
        table_loader.load_column(scattered)
    assert (
        table_loader.load_column(scattered, date_order="month_first").read_values("x")[0].day == 2
    )


def test_an_impossible_date_is_an_error_and_a_version_is_no_date(table_loader):
    with pytest.raises(InputError, match='line 30: column "x" holds "2021-02-29"'):
        table_loader.load_column([f"2021-02-{day:02}" for day in range(1, 30)])
    assert table_loader.load_column(["1.2.10", "1.3.11"]).table.get_column("x").type == "category"


@given(st.lists(st.datetimes(dt.datetime(1700, 1, 1), dt.datetime(2199, 1, 1)), min_size=1))
def test_any_moment_survives_being_written_and_read(moments):
    forms = {"%d/%m/%Y %H:%M:%S.%f": "day_first", "%m-%d-%Y %I:%M:%S.%f %p": "month_first"}
    for date_format, order in forms.items():
        texts = pa.array([moment.strftime(date_format) for moment in moments])
        assert dates.parse(texts, order).to_pylist() == moments


@given(st.lists(st.integers(-(10**12), 10**12), min_size=1))
def test_any_amount_survives_being_written_and_read(cents):
    english = [f"{cent / 100:,.2f}" for cent in cents]
    german = [text.translate(str.maketrans(",.", ".,")) for text in english]
    for texts, mark in ((english, "."), (german, ",")):
        assert numbers.parse(pa.array(texts), mark, "").to_pylist() == [c / 100 for c in cents]
