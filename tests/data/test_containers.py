"""Files and directories that hold a table in a wrapper, or with marks that are not its values."""

import json
import re

import pandas as pd
import pytest

from woodlot.data.read.formats.text import is_mostly_utf8
from woodlot.errors import InputError

PEOPLE = pd.DataFrame({"age": [31, 45, 27], "plan": ["basic", "plus", "basic"]})
RECORDS = PEOPLE.to_dict("records")


@pytest.mark.parametrize(
    "content",
    [
        *(PEOPLE.to_json(orient=orient) for orient in ("columns", "index", "split")),
        PEOPLE.to_json(orient="table", index=False),
        PEOPLE.to_json(indent=2),
        json.dumps(PEOPLE.to_dict("list")),
        json.dumps({"count": 3, "results": RECORDS}),
        json.dumps({"response": {"items": RECORDS}}, indent=1),
        '{"type": "x", "features": [' + ",\n".join(map(json.dumps, RECORDS)) + "]}",
    ],
)
def test_a_json_document_gives_its_rows(table_loader, content):
    loaded = table_loader.read(content, "people.json")
    assert loaded.digest == table_loader.read(PEOPLE.to_csv(index=False)).digest
    assert "The rows are read from" in loaded.join_messages("json_layout")


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"new": RECORDS, "old": RECORDS}, 'rows under "new"'),
        ({"age": {"ann": 1, "bob": 2}, "size": {"ann": 3, "bob": 4}}, "could be its columns"),
        ({"count": 2, "values": [[1, 2], [3, 4]]}, "rows without names"),
    ],
)
def test_a_json_document_that_reads_two_ways_is_refused(table_loader, document, cause):
    assert cause in table_loader.get_error_message(json.dumps(document), "people.json")


def test_one_record_is_still_one_row(table_loader):
    assert table_loader.read(json.dumps(RECORDS[0], indent=1), "a.json").read_values("age") == [31]
    assert table_loader.read(json.dumps({"age": 3, "items": RECORDS}), "a.jsonl").read_values(
        "age"
    ) == [3]


@pytest.mark.parametrize("source", ["", "orders/day=1", "orders/*/*.parquet"])
@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("schema/schema-0", "Paimon"),
        ("_spark_metadata/0", "Spark streaming"),
    ],
)
def test_a_table_with_a_transaction_log_is_not_read_as_files(table_loader, source, marker, name):
    table_loader.write("{}", f"orders/{marker}")
    part = table_loader.write(PEOPLE.to_parquet(), "orders/day=1/part-0.parquet")
    with pytest.raises(InputError, match=f"orders is a {name} table"):
        table_loader.load(str(table_loader.directory / source))
    assert table_loader.load(part).table.rows == 3


@pytest.mark.parametrize(
    ("file", "name"),
    [
        (".hoodie/hoodie.properties", "Hudi"),
        ("delete_delta_0000002_0000002_0000/bucket_00000", "Hive ACID"),
        ("ducklake-0198c6a1-7d2e-7c55-9f3a-5d1e2b3c4d5e.parquet", "DuckLake"),
    ],
)
def test_the_root_of_an_unreadable_table_format_is_refused(table_loader, file, name):
    table_loader.write("{}", f"orders/{file}")
    table_loader.write(PEOPLE.to_parquet(), "orders/part-0.parquet")
    with pytest.raises(InputError, match=f"(?s)orders is a {name} table.*cannot read its log"):
        table_loader.load(table_loader.directory / "orders")


@pytest.mark.parametrize("source", ["orders", "orders/data"])
def test_an_iceberg_table_is_refused(table_loader, source):
    table_loader.write("{}", "orders/metadata/v1.metadata.json")
    table_loader.write(PEOPLE.to_parquet(), "orders/data/part-0.parquet")
    with pytest.raises(InputError, match="orders is an Iceberg table"):
        table_loader.load(table_loader.directory / source)


@pytest.mark.parametrize("accented_count", [1, 6, 60])
def test_one_bad_byte_in_utf8_is_an_error_with_its_line(table_loader, accented_count):
    content = b"city,x\nBern,1\nBas\xe9l,2\n" + "Zürich,3\n".encode() * accented_count
    assert "line 3: the text is not valid utf-8" in table_loader.get_error_message(content)


def test_a_bad_byte_far_above_the_first_accent_does_not_choose_the_encoding(
    table_loader, small_blocks
):
    content = b"city,x\nBas\xe9l,2\n" + b"Bern,1\n" * 3000 + "Zürich,3\n".encode()
    assert re.search(
        "line 2: the text is not valid utf-8|from here on is UTF-8",
        table_loader.get_error_message(content),
    )


def test_eurostats_flags_leave_their_values(table_loader):
    rows = "NR,AA\t1000 \t1010 p\nNR,AB\t: c\t1051 \nNR,AC\t1074 bep\t1092.5 e\n"
    loaded = table_loader.read("unit,geo\\time\t2018 \t2019 \n" + rows, "in.tsv")
    assert loaded.read_values("2018") == [1000, None, 1074]
    assert loaded.read_values("2019") == [1010, 1051, 1092.5]


def test_the_advice_for_other_flags_keeps_the_values(table_loader):
    content = "x,y\n" + "".join(f"{value},a\n" for value in range(30)) + "30 p,a\n"
    assert 'flags: ["p"]' in table_loader.get_error_message(content)
    assert table_loader.read(content, flags=["p"]).read_values("x") == list(range(31))


def test_a_last_column_that_no_row_reaches_is_empty(table_loader):
    loaded = table_loader.read("kind,amount,cash\na,1.5\nb,2.5\nc,3.5\n")
    assert (loaded.read_values("amount"), loaded.read_values("cash")) == (
        [1.5, 2.5, 3.5],
        [None] * 3,
    )
    assert '"cash" is read as empty' in loaded.join_messages("unsure_reading")


def test_a_row_of_groups_that_spans_the_last_columns_does_not_name_them(table_loader):
    loaded = table_loader.read("Details,Values,\nregion,units,revenue\na,1,2.5\nb,2,3.5\nc,3,4.5\n")
    assert loaded.table.features == ("region", "units", "revenue")


@pytest.mark.parametrize(
    ("encoding", "valid_as_utf8", "other"), [("gbk", "女", "男"), ("euc_kr", "치킨", "서울")]
)
def test_a_legacy_cell_that_is_valid_utf8_by_chance_is_no_sign_of_it(
    encoding, valid_as_utf8, other
):
    for cells in ([valid_as_utf8] * 150 + [other] * 150, ([valid_as_utf8] * 19 + [other]) * 10):
        assert not is_mostly_utf8("\n".join(cells).encode(encoding))
    assert not is_mostly_utf8(f"{valid_as_utf8},{other}\n1,2\n".encode(encoding))


def test_arrays_beside_metadata_are_columns(table_loader):
    columns = {"hour": list(range(24)), "rain": [0.5] * 24}
    for document in ({"unit": "mm", **columns}, {"latitude": 52.5, "hourly": columns}):
        assert (
            table_loader.read(json.dumps(document), "in.json").read_values("hour")
            == columns["hour"]
        )
    assert "columns in" in table_loader.get_error_message(
        json.dumps({"n": 2, "a": columns, "b": columns}), "in.json"
    )
