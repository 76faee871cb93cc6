"""Files that are wrong, broken or over a limit are refused with the place and the cause."""

import gzip

import pandas as pd
import pyarrow as pa
import pytest

from tests.data.tables import as_csv, generate_shop
from woodlot.data import limits
from woodlot.data.read.formats import delimited
from woodlot.errors import InputError

LONG = as_csv(generate_shop(3000))


def with_line(number, line, text=LONG):
    lines = text.splitlines()
    lines[number - 1] = line
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("number", [2, 3, 1500, 3001])
@pytest.mark.parametrize(("row", "cells"), [("Oslo,1", 2), ("a,1,2,true,2024-01-01,no,7", 7)])
def test_a_row_of_the_wrong_width_is_placed(table_loader, small_blocks, number, row, cells):
    message = table_loader.get_error_message(with_line(number, row))
    assert f"data.csv, line {number}: the row has {cells} cells" in message


def test_a_row_of_the_wrong_width_can_be_dropped_and_is_kept(table_loader):
    result = table_loader.read(with_line(7, "Oslo,1"), on_invalid="drop")
    rejects = pd.read_csv(result.validation["rejects"])
    assert (result.table.rows, list(rejects["rejected_line"])) == (2999, [7])
    assert rejects["rejected_because"][0].endswith("Oslo,1")


@pytest.mark.parametrize("first_multiline_row", [0, 1000])
def test_quoted_newlines_survive_being_read_in_blocks(
    table_loader, small_blocks, first_multiline_row
):
    notes = [
        f'say "hi",\n{i},x\n\nend' if i >= first_multiline_row else "-" * 30 for i in range(4000)
    ]
    result = table_loader.read(as_csv(list(enumerate(notes)), ["n", "note"]), threads=2)
    assert result.read_values("note") == notes
    assert result.read_values("n") == list(range(4000))


def test_lines_are_counted_through_blank_lines_and_quoted_newlines(table_loader, small_blocks):
    text = "n,note\n" + '1,"a\nb"\n\n' * 3000 + "oops,c\n"
    assert 'line 9002: column "n" holds "oops"' in table_loader.get_error_message(text)


@pytest.mark.parametrize("closed_on", [None, 40])
def test_a_stray_quote_never_swallows_rows(table_loader, closed_on):
    text = with_line(20, '"Oslo,1,2,true,2024-01-01,no')
    if closed_on:
        text = with_line(closed_on, '"Rome,1,2,true,2024-01-01,no', text)
    assert "line 20: a quote opens" in table_loader.get_error_message(text)


@pytest.mark.parametrize("row", ["1,x\n", "p,x\n"])
def test_the_header_of_a_second_file_joined_on_is_not_taken_for_data(table_loader, row):
    text = ("\ufeffa,b\n" + row * 20) * 2
    assert "line 22: the row repeats the header" in table_loader.get_error_message(text)
    assert table_loader.read(text, on_invalid="drop").table.rows == 40


def test_a_quote_within_a_cell_is_just_a_character(table_loader):
    assert table_loader.read('item,n\n12" pipe,1\nnail,2\n3" nail,3\n').read_values("n") == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("packing", ["gzip", "zstd", "bz2"])
def test_a_truncated_archive_is_an_error_with_a_line(table_loader, packing):
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, packing) as stream:
        stream.write(LONG.encode())
    with pytest.raises(InputError, match=r"data.csv, line \d+: the \w+ file is cut short"):
        table_loader.read(sink.getvalue().to_pybytes()[:-20])


def test_a_truncated_parquet_file_is_an_error(table_loader):
    content = pd.DataFrame({"a": range(1000)}).to_parquet()
    assert "x.parquet: the Parquet file is cut short" in table_loader.get_error_message(
        content[:-50], "x.parquet"
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n \n", "is empty"),
        (b"a,b\n", "a header, but no rows"),
        (b"a,b,a\n1,2,3\n", '2 columns named "a": columns 1 and 3'),
        (b'"a,b\n1,2\n', "line 1: a quote opens"),
        (b"<!DOCTYPE html><html>", "web page"),
        (bytes(range(256)) * 20, "binary data"),
        (b'{"a": 1}\n{"a": 2\n', "line 2: this is not valid JSON"),
        (b'{"a": 1, "a": 2}\n', 'the key "a" stands twice'),
        (b'{"a":' * 100 + b"1" + b"}" * 100, "nested more than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_table_is_refused_by_its_cause(table_loader, content, cause):
    assert cause in table_loader.get_error_message(content)


def test_a_value_in_a_column_taken_for_empty_is_not_lost(table_loader):
    assert "line 302: cell 3" in table_loader.get_error_message(
        "a,b,\n" + "1,2,\n" * 300 + "1,2,3\n"
    )


def test_too_many_columns_are_refused(table_loader):
    names = [f"c{i}" for i in range(limits.MAX_COLUMNS + 1)]
    assert "20,001 columns" in table_loader.get_error_message(as_csv([["1"] * len(names)], names))


@pytest.mark.slow
def test_an_endless_line_is_refused(table_loader):
    assert "line 1: the line is longer" in table_loader.get_error_message(
        b"x" * (2 * limits.MAX_LINE_BYTES + 1)
    )


def test_a_file_that_unpacks_without_end_is_refused(table_loader, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_FREE_BYTES", 2**20)
    bomb = gzip.compress(b"a,b\n" + b"1,1\n" * 8_000_000)
    assert "more than 500 times its size" in table_loader.get_error_message(bomb)


def test_too_many_categories_or_classes_are_refused_but_ids_are_free(table_loader, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CATEGORIES", 100)
    monkeypatch.setattr(limits, "MAX_CLASSES", 50)
    text = as_csv([[f"user-{i}", i % 7] for i in range(200)], ["user", "n"])
    assert 'id: ["user"]' in table_loader.get_error_message(text)
    assert "the limit for classes" in table_loader.get_error_message(text, target="user")
    assert table_loader.read(text, id="user").table.rows == 200


def test_a_message_cannot_carry_terminal_codes(table_loader):
    assert "\x1b" not in table_loader.get_error_message(
        with_line(9, "Oslo,\x1b[2J,2,true,2024-01-01,no")
    )


@pytest.mark.slow
def test_a_flood_of_categories_is_refused_before_the_last_row(table_loader, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CATEGORIES", 100_000)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2**20)
    text = "user,n\n" + "".join(f"u{i},1\n" for i in range(800_000)) + '"never closed\n'
    assert "the limit for a category" in table_loader.get_error_message(text)


@pytest.mark.parametrize(("before", "quote"), [(1, ""), (1, '"'), (100_000, "")])
@pytest.mark.slow
def test_a_cell_over_the_limit_gets_the_limits_message(table_loader, before, quote):
    cell = quote + "x" * (limits.MAX_LINE_BYTES + 2**20) + quote
    refusal = table_loader.get_error_message("a,b\n" + "k,2\n" * before + f"{cell},3\nk\nk,5\n")
    assert f"line {before + 2}: the line is longer than the limit of 16 MB" in refusal
