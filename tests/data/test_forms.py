"""A file as its owner saved it gives the same table as the clean file."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from tests.data.tables import HEADER, as_csv, generate_shop
from woodlot.data.load.frames import stage_frame

ROWS = generate_shop()
CLEAN = as_csv(ROWS)


def change_column(index, change):
    return [[change(cell) if i == index else cell for i, cell in enumerate(row)] for row in ROWS]


def change_lines(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


def build_zip(**members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return out.getvalue()


def read_clean_frame():
    return pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"])


def build_workbook(rows, origin=(1, 1), before=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name in before:
        book.create_sheet(name)["A1"] = "See the next sheet"
    sheet = book.create_sheet("Sales")
    for r, row in enumerate(rows):
        for c, value in enumerate(row):
            sheet.cell(origin[0] + r, origin[1] + c, value)
    out = io.BytesIO()
    book.save(out)
    return out.getvalue()


def build_typed_rows():
    return [HEADER, *(list(row.values()) for row in read_clean_frame().to_dict("records"))]


FORMS = {
    "semicolons": lambda: as_csv(ROWS, separator=";"),
    "tabs": lambda: as_csv(ROWS, separator="\t"),
    "bars": lambda: as_csv(ROWS, separator="|"),
    "decimal commas": lambda: as_csv(
        change_column(1, lambda c: c.replace(".", ",")), separator=";"
    ),
    "quoted decimal commas": lambda: as_csv(change_column(1, lambda c: c.replace(".", ","))),
    "sep line": lambda: "sep=;\n" + as_csv(ROWS, separator=";"),
    "utf-8 mark": lambda: CLEAN.encode("utf-8-sig"),
    "utf-16": lambda: CLEAN.encode("utf-16"),
    "utf-16 with no mark": lambda: CLEAN.encode("utf-16-le"),
    "windows-1252": lambda: CLEAN.encode("cp1252"),
    "gb18030": lambda: CLEAN.encode("gb18030"),
    "crlf": lambda: as_csv(ROWS, newline="\r\n"),
    "cr": lambda: as_csv(ROWS, newline="\r"),
    "no last newline": lambda: CLEAN.rstrip(),
    "title": lambda: "Sales report\n\n" + CLEAN,
    "title with a comma": lambda: "Sales, 2024\n" + CLEAN,
    "notes that outnumber the rows": lambda: "# note\n" * 80 + CLEAN,
    "padded title": lambda: "Sales report,,,,,\nExported,2024-05-01,,,,\n,,,,,\n" + CLEAN,
    "empty rows": lambda: change_lines(lambda line: f"{line}\n\n,,,,,\n  "),
    "empty last column": lambda: change_lines(lambda line: line + ","),
    "empty first column": lambda: change_lines(lambda line: "," + line),
    "separator after each row only": lambda: CLEAN.replace("\n", ",\n").replace("label,", "label"),
    "spaces": lambda: change_lines(lambda line: " " + line.replace(",", " , ") + " "),
    "all quoted": lambda: as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "spaces before quotes": lambda: as_csv(ROWS, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "pandas index": lambda: pd.read_csv(io.StringIO(CLEAN)).to_csv(),
    "r row names": lambda: as_csv([[i + 1, *row] for i, row in enumerate(ROWS)]),
    "thousands": lambda: as_csv(change_column(1, lambda c: f"{float(c):,.2f}")),
    "french thousands": lambda: as_csv(
        change_column(1, lambda c: f"{float(c):,.2f}".replace(",", " ").replace(".", ","))
    ),
    "currency": lambda: as_csv(change_column(1, lambda c: f"${c}")),
    "percent": lambda: as_csv(change_column(2, lambda c: f"{c}%")),
    "exponents": lambda: as_csv(change_column(2, lambda c: f"{int(c):e}")),
    "booleans in any case": lambda: CLEAN.replace("true", "TRUE", 5).replace("false", "False", 5),
    "day first": lambda: as_csv(change_column(4, lambda c: "/".join(c.split("-")[::-1]))),
    "month names": lambda: as_csv(
        change_column(4, lambda c: pd.Timestamp(c).strftime("%b %d, %Y"))
    ),
    "gzip": lambda: gzip.compress(CLEAN.encode()),
    "bzip2": lambda: bz2.compress(CLEAN.encode()),
    "xz": lambda: lzma.compress(CLEAN.encode()),
    "zstd": lambda: pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": lambda: build_zip(**{"sales.csv": CLEAN, "__MACOSX/._sales.csv": "x"}),
    "zip of two": lambda: build_zip(a=as_csv(ROWS[:20]), b=as_csv(ROWS[20:])),
    "parquet": lambda: read_clean_frame().to_parquet(),
    "parquet with an index": lambda: read_clean_frame().set_axis([*range(59), 99]).to_parquet(),
    "json lines": lambda: read_clean_frame().to_json(
        orient="records", lines=True, date_format="iso"
    ),
    "json lines of text": lambda: "\n".join(
        json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS
    ),
    "json array": lambda: read_clean_frame().to_json(orient="records", date_format="iso", indent=1),
    "xlsx": lambda: build_workbook(build_typed_rows()),
    "xlsx with a title and a cover": lambda: build_workbook(
        [["Sales"], [], *build_typed_rows()], (3, 2), ["Cover"]
    ),
}


@pytest.mark.parametrize("file_format", FORMS)
def test_a_saved_form_gives_the_clean_table(table_loader, file_format):
    clean = table_loader.read(CLEAN, "clean.csv", target="label")
    saved = table_loader.read(FORMS[file_format](), "saved", target="label")
    assert saved.table.read().to_pylist() == clean.table.read().to_pylist()
    assert saved.digest == clean.digest


def test_the_clean_file_has_the_expected_types(table_loader):
    table = table_loader.read(CLEAN, target="label").table
    kinds = ["category", "number", "number", "boolean", "datetime", "category"]
    assert [column.type for column in table.columns] == kinds
    assert table.read()["price"].to_pylist() == [float(row[1]) for row in ROWS]


def test_a_dataframe_gives_the_clean_table_under_a_name_made_from_its_content(table_loader):
    address = stage_frame(read_clean_frame(), str(table_loader.directory))
    assert table_loader.load(address).digest == table_loader.read(CLEAN).digest
    assert stage_frame(read_clean_frame(), str(table_loader.directory)) == address
    assert stage_frame(read_clean_frame()[1:], str(table_loader.directory)) != address


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("gb18030", ["北京", "上海", "广州市"]),
        ("gb18030", ["男", "女"]),
        ("cp1252", ["Größe", "Müller", "café"]),
        ("cp1252", ["ação", "€ zone", "“quoted”"]),
        ("cp1251", ["Москва", "Казань", "Нижний Новгород"]),
        ("koi8-r", ["Москва", "Казань", "Нижний Новгород"]),
        ("cp949", ["서울", "부산", "인천광역시"]),
        ("cp932", ["東京都", "大阪府", "さいたま市"]),
        ("euc_jis_2004", ["東京都", "大阪府", "さいたま市"]),
        ("big5hkscs", ["臺北市", "高雄市", "臺中市"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1253", ["Αθήνα", "Θεσσαλονίκη", "Πάτρα"]),
        ("cp1254", ["İstanbul", "Eskişehir", "Muğla"]),
        ("cp1255", ["ירושלים", "תל אביב", "חיפה"]),
        ("cp1256", ["القاهرة", "الرياض", "بغداد"]),
        ("cp874", ["กรุงเทพมหานคร", "เชียงใหม่", "ภูเก็ต"]),
    ],
)
def test_a_guessed_encoding_is_right_and_is_shown(table_loader, encoding, cities):
    result = table_loader.read(as_csv(generate_shop(cities=cities)).encode(encoding))
    assert set(result.read_values("city")) == set(cities)
    assert encoding in result.join_messages("encoding")


def test_the_encoding_setting_outranks_the_guess_but_not_a_mark(table_loader):
    text = as_csv(generate_shop(cities=["Rīga"]))
    for content in (text.encode("cp1257"), text.encode("utf-8-sig"), text.encode("utf-16")):
        assert table_loader.read(content, encoding="cp1257").read_values("city")[0] == "Rīga"


def test_an_encoding_that_shows_only_late_is_still_read(table_loader, small_blocks):
    text = as_csv(
        generate_shop(2000, ["Oslo"])
        + generate_shop(1, ["Malmö"])
        + generate_shop(1, ["São Paulo"])
    )
    result = table_loader.read(text.encode("cp1252"))
    assert result.read_values("city")[-2:] == ["Malmö", "São Paulo"]
    assert "cp1252" in result.join_messages("encoding")


def test_damage_in_utf8_is_an_error_with_its_line(table_loader):
    lines = CLEAN.encode().splitlines(keepends=True)
    lines[30] = b"\xff" + lines[30]
    assert "line 31: the text is not valid utf-8" in table_loader.get_error_message(b"".join(lines))


@pytest.mark.parametrize(
    "text",
    ["5.1,3.5,a\n4.9,3.0,a\n4.7,3.2,b\n", "T,2,8\nI,5,12\nD,4,11\n", "1,,\n4,5,6\n7,8,9\n"],
)
def test_a_file_with_no_header_loses_no_row(table_loader, text):
    result = table_loader.read(text)
    assert result.table.rows == 3
    assert result.table.features == ("column_1", "column_2", "column_3")
    assert result.join_messages("no_header")


@pytest.mark.parametrize(
    "header", ["country,2023,2024", "name,0,1", "a,b,c", "x,y,2024", "id,2020-01-01,2020-01-02"]
)
def test_numbers_can_be_column_names(table_loader, header):
    first = "{}" if header.startswith(("x", "a", "id")) else "land {}"
    rows = [[first.format(i), i + 0.5, i * 7.25] for i in range(20)]
    assert table_loader.read(as_csv(rows, header.split(","))).table.features == tuple(
        header.split(",")
    )


def test_spaces_part_columns_of_numbers_but_not_words(table_loader):
    assert table_loader.read("a  b c\n 1 2.5 x \n3 4 y\n").read_values("b") == [2.5, 4]
    assert table_loader.read("the full name\nAnn B Lee\nBo C Ek\n").table.features == (
        "the full name",
    )


def test_settings_override_the_guesses(table_loader):
    result = table_loader.read("x\ny\n1:2\n3:4\n", skip_rows=2, separator=":", names=["a", "b"])
    assert result.table.read().to_pydict() == {"a": [1, 3], "b": [2, 4]}
    assert table_loader.read("1,2\n3,4\n", header=True).table.features == ("1", "2")


def test_one_column_of_decimal_commas_stays_one_column(table_loader):
    assert table_loader.read("x\n1,5\n2,25\n3\n4,5\n").read_values("x") == [1.5, 2.25, 3, 4.5]


def test_the_row_counter_is_said_and_can_still_be_an_id(table_loader):
    assert table_loader.read(FORMS["pandas index"]()).join_messages("row_counter")
    assert table_loader.read(FORMS["pandas index"](), id="column_1").read_values("column_1")[
        :2
    ] == [0, 1]


def test_nested_json_objects_become_dotted_columns(table_loader):
    text = '{"a": {"b": 1}, "c": 9007199254740993}\n{"a": null, "c": 2, "late": "x"}\n'
    expected = {"a.b": [1, None], "c": [2**53 + 1, 2], "late": [None, "x"]}
    assert table_loader.read(text, "data.jsonl").table.read().to_pydict() == expected


def test_a_sheet_can_be_chosen_and_a_workbook_places_faults_by_row(table_loader):
    rows = build_typed_rows()
    rows[10][1] = "about 12"
    content = build_workbook(rows, (3, 2), ["Cover"])
    assert 'row 13: column "price" holds "about 12"' in table_loader.get_error_message(
        content, sheet="Sales"
    )
    assert 'Did you mean "Sales"' in table_loader.get_error_message(content, sheet="Sale")


@pytest.mark.parametrize(
    ("newline", "codec"), [("\r", "utf-8"), ("\r\n", "utf-16"), ("\n", "utf-16-le")]
)
def test_sparse_text_is_the_same_with_any_line_end_or_in_utf16(table_loader, newline, codec):
    text = "1 0:1 3:0.5\n0 1:2\n# a note\n0 1:1 2:-1\n"
    baseline = table_loader.load(table_loader.write(text)).table
    other = table_loader.load(table_loader.write(text.replace("\n", newline).encode(codec))).table
    assert (other.features, other.digest) == (("features",), baseline.digest)
