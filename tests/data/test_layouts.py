"""Where a table begins and ends, and layouts other than CSV's."""

import gzip
import io
import os
import subprocess
import sys

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.data.tables import HEADER, as_csv, generate_shop
from tests.data.test_forms import CLEAN, ROWS, build_workbook, read_clean_frame
from woodlot.data.inputs import InputSpec
from woodlot.data.load.frames import stage_frame
from woodlot.errors import InputError
from woodlot.notices import collect

NAMES = ["shop", "visits", "amount"]
SHOPS = [["Ash", 3, 20.5], ["Box", 12, 7.25], ["Fir", 7, 300.75], ["Oak", 1, 42.1], ["Yew", 2, 6]]
TOTAL = ["Total", 25, 376.6]


def encode_rows(file_format, rows):
    return build_workbook(rows) if file_format == "xlsx" else as_csv(rows, None)


def write_to_bytes(write):
    out = io.BytesIO()
    write(out)
    return out.getvalue()


AROUND = {
    "total": ([NAMES], [TOTAL]),
    "total with no name": ([NAMES], [["", 25, 376.6]]),
    "total of one column": ([NAMES], [[], ["Grand Total:", "", 376.6]]),
    "total, mean and source": ([NAMES], [TOTAL, ["Average", 5, 75.32], ["Source: our tills"]]),
    "notes set apart": ([NAMES], [[], ["Provisional"], ["Updated", "2024-05-01"]]),
    "many notes": ([NAMES], [[f"* note {n}"] for n in range(9)]),
    "prose": ([NAMES], [["Figures are before tax", "", ""]]),
    "note with commas": ([NAMES], [["Source: tills", " books", " and guesses"]]),
    "markdown fence": ([["```csv"], NAMES], [["```"]]),
    "units": ([NAMES, ["", "count", "EUR"]], []),
    "units of one column": ([NAMES, ["", "", "[EUR]"]], []),
    "dashes for units": ([NAMES, ["", "-", "-"]], []),
    "units and types": ([NAMES, ["text", "n", "EUR"], ["", "int", "float"]], []),
    "groups": ([["", "2024 sales", "2024 sales"], NAMES], []),
    "settings": ([*([f"key {n}", n] for n in range(12)), [], NAMES], []),
    "all at once": ([["Sales"], ["Made", "2024-05-01"], [], NAMES, ["", "n", "€"]], [TOTAL]),
}


@pytest.mark.parametrize("file_format", ["csv", "xlsx"])
@pytest.mark.parametrize("around", AROUND)
def test_what_lies_around_a_table_is_left_out_and_said(table_loader, file_format, around):
    above, below = AROUND[around]
    result = table_loader.read(encode_rows(file_format, [*above, *SHOPS, *below]))
    assert result.table.read().to_pylist() == [dict(zip(NAMES, r, strict=True)) for r in SHOPS]
    assert bool(result.join_messages("footer")) == bool(below)
    assert bool(result.join_messages("title")) == (len(above) > 1)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_footer_of_a_file_in_many_blocks_is_found(table_loader, small_blocks, pack):
    rows = generate_shop(3000)
    total = ["Total", f"{sum(float(row[1]) for row in rows):.2f}", "", "", "", ""]
    result = table_loader.read(pack(as_csv([*rows, total, [], ["Source: tills"]]).encode()))
    assert result.digest == table_loader.read(as_csv(rows)).digest
    assert "2 rows" in result.join_messages("footer")


WRITERS = {
    "parquet": lambda rows: write_to_bytes(lambda out: rows.to_parquet(out, row_group_size=2)),
    "feather": lambda rows: write_to_bytes(rows.to_feather),
    "json lines": lambda rows: rows.to_json(orient="records", lines=True),
}


@pytest.mark.parametrize("file_format", WRITERS)
def test_a_named_total_is_left_out_of_a_typed_file_and_other_last_rows_are_kept(
    table_loader, file_format
):
    def read(*last, **settings):
        return table_loader.read(
            WRITERS[file_format](pd.DataFrame([*SHOPS, *last], columns=NAMES)), **settings
        )

    for settings in ({}, {"exclude": "shop"}):
        result = read(TOTAL, **settings)
        assert result.digest == read(**settings).digest
        assert "Total 25 376.6" in result.join_messages("footer")
    assert read(TOTAL, skip_footer=0).table.rows == 6
    assert "skip_footer: 1" in read(["Total", 4, 11.5]).join_messages("unsure_reading")
    assert read(["Total", 4, 11.5], skip_footer=1).digest == read().digest
    for last in (["Source: our tills", None, None], [None, 25, 376.6]):
        assert read(last).table.rows == 6


def test_a_total_under_a_frames_index_is_left_out_of_a_pipeline(table_loader):
    shops = pd.DataFrame(SHOPS, columns=NAMES).set_index("shop")
    shops.loc["Total"] = shops.sum()
    assert table_loader.load(
        stage_frame(shops, table_loader.create_scratch_directory())
    ).read_values("visits") == [3, 12, 7, 1, 2]


def test_a_footer_is_left_out_of_rows_to_predict(table_loader):
    spec = InputSpec(table_loader.read(as_csv(SHOPS, NAMES)).table.columns[1:])
    with collect() as reported:
        assert spec.read(table_loader.write(as_csv([*SHOPS, TOTAL], NAMES))).num_rows == 5
    assert [notice.code for notice in reported] == ["footer"]


@pytest.mark.parametrize(
    "last", [["Total", 4, 11.5], ["Elm", 25, 376.6], ["Elm", "", ""], ["", 4, ""], ["#7", "", ""]]
)
def test_a_last_row_that_is_data_is_kept(table_loader, last):
    assert table_loader.read(as_csv([*SHOPS, last], NAMES)).table.rows == 6


def test_a_category_called_mean_is_no_footer(table_loader):
    rows = [["mean", 2001], ["kind", 2002], ["shy", 2003], ["mean", 2002]]
    assert table_loader.read(as_csv(rows, ["mood", "year"])).table.rows == 4


def test_skip_footer_overrides_the_guess_either_way(table_loader):
    doubtful = as_csv([*SHOPS, ["Total", 4, 11.5]], NAMES)
    assert "skip_footer: 1" in table_loader.read(doubtful).join_messages("unsure_reading")
    assert table_loader.read(doubtful, skip_footer=1).table.rows == 5
    assert table_loader.read(as_csv([*SHOPS, TOTAL], NAMES), skip_footer=0).table.rows == 6


def test_a_bad_value_in_rows_to_predict_gets_only_advice_that_can_help(table_loader):
    spec = InputSpec(table_loader.read(as_csv(SHOPS, NAMES)).table.columns)
    dirty = as_csv([*SHOPS, ["Elm", "about 4", 1]], NAMES)
    assert "types:" in table_loader.get_error_message(dirty)
    with pytest.raises(InputError, match=r'missing: \["about 4"\]$'):
        spec.read(table_loader.write(dirty))


def test_a_first_row_of_data_is_no_row_of_units(table_loader):
    for first in (["Elm", "tbd", "tbd"], ["Elm", 1, "tbd"]):
        assert "line 2" in table_loader.get_error_message(as_csv([first, *SHOPS], NAMES))
    assert table_loader.read(as_csv([["Elm", "?", ""], *SHOPS], NAMES)).table.rows == 6
    content = as_csv([["", "few", "little"], *SHOPS], NAMES)
    assert table_loader.read(content, missing=["few", "little"]).table.rows == 6


@pytest.mark.parametrize("file_format", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("header", "names"),
    [
        ([["shop", 2021, 2022, 2023]], "shop 2021 2022 2023"),
        ([["shop", 2020, 2010, 2005]], "shop 2020 2010 2005"),
        ([["shop", "2023-11", "2023-12", "2024-01"]], "shop 2023-11 2023-12 2024-01"),
        ([["Source", "Us", ""], [], ["shop", 2021, 2022, 2023, 2024]], "shop 2021 2022 2023 2024"),
        ([["", "in", "", "out"], ["shop", "a", "b", "a"]], "shop in_a in_b out_a"),
        ([["", "in", "in", "out"], ["shop", 2021, 2022, 2023]], "shop 2021 2022 2023"),
    ],
)
def test_periods_and_groups_can_name_columns(table_loader, file_format, header, names):
    rows = [["A", 1200, 1350, 1410], ["B", 2010, 2100, 2250], ["C", 980, 1020, 1100]]
    rows = [row + [""] * (len(header[-1]) - 4) for row in rows]
    table = table_loader.read(encode_rows(file_format, [*header, *rows])).table
    assert (" ".join(n.replace(" ", "_") for n in table.features), table.rows) == (names, 3)


def test_years_above_years_are_data(table_loader):
    assert (
        table_loader.read("A,1990,1995,2001\nB,1985,1999,2004\nC,2001,2003,2010\n").table.rows == 3
    )


def test_a_frame_with_two_levels_of_names_keeps_its_index_name(table_loader):
    names = ("Date", "Close", "Volume")
    columns = pd.MultiIndex.from_product([names[1:], ["ABC"]], names=["Price", "Ticker"])
    days = pd.date_range("2024-01-13", periods=4, name="Date")
    table = table_loader.read(pd.DataFrame([[1.5, 8]] * 4, days, columns).to_csv()).table
    assert (table.features, table.rows, table.columns[0].type) == (names, 4, "datetime")


def test_settings_above_a_table_of_two_columns_are_skipped(table_loader):
    text = "Station,Oslo\nHeight,94\n\nday,rain\n" + "2024-01-13,2.5\n2024-01-14,0\n" * 3
    assert table_loader.read(text).read_values("rain") == [2.5, 0] * 3


def test_separators_at_the_end_of_a_row_may_come_and_go(table_loader):
    assert table_loader.read("a;b;c\n1;2;\n3;4;\n5;6\n7;8\n9;1\n").read_values("c") == [None] * 5
    assert table_loader.read("a,b\n1,2\n3,4,,\n5,6,\n7,8\n").read_values("b") == [2, 4, 6, 8]
    excel = "a,b,c\n1,2,3\n" + "1,2,\n" * 14 + "1,2\n" * 16
    assert table_loader.read(excel).read_values("c") == [3] + [None] * 30
    assert "line 4: the row has 2 cells" in table_loader.get_error_message(
        "a,b,c\n1,2,3\n1,2,\n1,2\n4,5,6\n"
    )


def test_a_first_row_among_text_is_never_lost_in_silence(table_loader):
    assert table_loader.read("red,big,a,p\nblue,small,b,q\nred,tiny,c,r\n").table.rows == 3
    unlike = "red,big\nblue,small\ngreen,tiny\n"
    assert "header: false" in table_loader.read(unlike).join_messages("header")
    assert table_loader.read(unlike, header=False).table.rows == 3


@pytest.mark.parametrize(
    "text",
    [
        "# Means, by month\n#\nyear  month  mean\n1958   3   16.5\n# a gap\n1958  11   7.0  \n",
        "# Means\n# year month mean\n1958 3 16.5\n1958 11 7.0\n",
        '"year" "month" "mean"\n"1" 1958 3 16.5\n"4" 1958 11 7\n',
        "year  month  mean\n1958   3   16.5\r\n1958\t11 \t7.0\n",
    ],
)
def test_columns_that_spaces_align_are_read(table_loader, text):
    expected = {"year": [1958, 1958], "month": [3, 11], "mean": [16.5, 7]}
    assert table_loader.read(text).table.read().to_pydict() == expected


def test_aligned_columns_may_have_quoted_text_and_row_names(table_loader):
    cars = table_loader.read('18.0   8   3504.\t"ash one"\n15.0   ?   3693.\t"box 320"\n' * 2)
    assert (cars.read_values("column_2")[:2], cars.read_values("column_4")[1]) == (
        [8, None],
        "box 320",
    )
    named = table_loader.read("     mpg cyl\nash 21.0   6\nbox 22.8   4\nfir 18.1   6\n")
    assert (named.read_values("column_1")[0], named.read_values("cyl")) == ("ash", [6, 4, 6])
    towns = table_loader.read(
        "town       n   v\nNew York  12   3\nOslo       5   4\nSan Jose   1   2\n"
    )
    assert towns.read_values("town") == ["New York", "Oslo", "San Jose"]
    assert table_loader.read("size\n10 x 20\n5 x 6\n").read_values("size") == ["10 x 20", "5 x 6"]
    assert table_loader.read("the sum\n1 234\n56 789\n").read_values("the sum") == [1234, 56789]


@pytest.mark.parametrize("file_format", ["csv", "xlsx"])
def test_one_column_of_whole_lines_is_refused_with_advice_that_works(table_loader, file_format):
    content = encode_rows(file_format, [["a~b~c"], ["1~x~2"], ["3~y~4"]])
    assert "one column of text" in table_loader.get_error_message(content)
    assert table_loader.read(content, types={"a~b~c": "category"}).table.rows == 2
    if file_format == "csv":
        assert table_loader.read(content, separator="~").read_values("c") == [2, 4]


def build_arff():
    kinds = [
        "{Zürich,'São Paulo',Oslo}",
        "real",
        "integer",
        "string",
        "date 'yyyy-MM-dd'",
        "string",
    ]
    head = "".join(f"@attribute {n} {kind}\n" for n, kind in zip(HEADER, kinds, strict=True))
    return f"% A note\n@RELATION shop\n{head}@data\n" + as_csv(ROWS, None).replace(
        "São Paulo", "'São Paulo'"
    )


TYPED = {
    "feather": lambda: write_to_bytes(read_clean_frame().to_feather),
    "feather by polars": lambda: write_to_bytes(
        pl.from_pandas(read_clean_frame()).cast({"city": pl.Categorical}).write_ipc
    ),
    "arrow stream": lambda: write_to_bytes(pl.from_pandas(read_clean_frame()).write_ipc_stream),
    "orc": lambda: write_to_bytes(read_clean_frame().to_orc),
    "arff": lambda: build_arff().encode(),
}


@pytest.mark.parametrize("file_format", TYPED)
def test_other_formats_give_the_clean_table_or_say_that_they_are_cut_short(
    table_loader, file_format
):
    content = TYPED[file_format]()
    assert table_loader.read(content, "saved").digest == table_loader.read(CLEAN).digest
    assert table_loader.read(gzip.compress(content), "packed").table.rows == 60
    cause = "line 69: this is not valid ARFF" if file_format == "arff" else "cut short or damaged"
    assert cause in table_loader.get_error_message(content[:-30], "saved")


def test_arff_declares_its_categories_and_may_be_sparse(table_loader):
    text = "@relation r\n@attribute x numeric\n@attribute k {0,7}\n@data\n?,7\n{0 2.5}\n"
    assert table_loader.read(text).table.read() == pa.table({"x": [None, 2.5], "k": ["7", "0"]})


def test_an_ascii_terminal_gets_letters_escaped(table_loader):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [
        sys.executable,
        "-m",
        "woodlot",
        "inspect",
        table_loader.write("name,y\nZoë,1\nAnn,2\n"),
    ]
    done = subprocess.run(command, env=os.environ | ascii_only, capture_output=True, check=True)
    assert rb"Zo\xeb" in done.stdout
