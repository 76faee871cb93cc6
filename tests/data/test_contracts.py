import os

import pandas as pd
import pandera.pandas as pandera
import pytest

from tests.data.tables import as_csv
from woodlot.data.load import uniqueness

HEADER = ["id", "age", "plan", "joined", "code"]
CONTRACT = {
    "id": {"unique": True},
    "age": {"type": "integer", "nullable": False, "min": 0, "max": "1.2e2"},
    "plan": {"allowed": ["no", "on", 2024]},
    "joined": {"min": "2020-01-01"},
    "code": {"pattern": "[A-Z]{2}"},
}
FAULTS = {
    (10, 1): "-3",
    (700, 1): "-4",
    (900, 1): "121",
    (1200, 1): "",
    (1300, 1): "old",
    (1400, 1): "2.5",
    (1800, 2): "gold",
    (2100, 3): "2019-12-31",
    (2500, 4): "ABC",
    (2900, 0): "5",
}


def generate_people(invalid_cells=None):
    """Row i stands on line i + 2."""
    rows = [[i, i % 90, ["no", "on", "2024"][i % 3], "2021-05-06", "AB"] for i in range(3000)]
    for (row, column), value in (invalid_cells or {}).items():
        rows[row][column] = value
    return as_csv(rows, HEADER)


def test_rows_that_keep_the_contract_load_as_they_would_without_it(table_loader):
    assert (
        table_loader.read(generate_people(), contract=CONTRACT).digest
        == table_loader.read(generate_people()).digest
    )


def test_all_failures_come_at_once_with_line_column_value_and_count(table_loader, small_blocks):
    message = table_loader.get_error_message(generate_people(FAULTS), contract=CONTRACT, threads=2)
    for expected in [
        'line 12: column "age" holds "-3", which is below the min of 0 (2 rows; also line 702',
        'line 902: column "age" holds "121", which is above the max',
        'line 1202: column "age" is empty, which is not allowed (1 row)',
        'line 1302: column "age" holds "old", which is not a number',
        'line 1402: column "age" holds "2.5", which is not whole',
        'line 1802: column "plan" holds "gold", which is not one of "no", "on", "2024"',
        'line 2102: column "joined" holds "2019-12-31", which is below',
        'line 2502: column "code" holds "ABC", which does not match',
        'line 2902: column "id" holds "5", which repeats an earlier row',
        "the 10 such rows",
    ]:
        assert expected in message


def test_dropped_rows_are_counted_and_kept_with_their_reasons(table_loader, small_blocks):
    result = table_loader.read(generate_people(FAULTS), contract=CONTRACT, on_invalid="drop")
    dropped = sorted(row for row, _ in FAULTS)
    assert result.read_values("id") == [i for i in range(3000) if i not in dropped]
    assert [result.validation[key] for key in ("rows", "checked", "dropped")] == [2990, 3000, 10]
    rejects = pd.read_csv(result.validation["rejects"], dtype=str).set_index("rejected_line")
    assert sorted(map(int, rejects.index)) == [row + 2 for row in dropped]
    assert list(rejects.loc["1302", ["age", "rejected_because"]]) == ["old", "age is not a number"]
    assert "Dropped 10 of 3,000" in result.join_messages("dropped_rows")
    stored = {part.file for part in result.table.parts} | {"rejects.csv", "table.json"}
    assert set(os.listdir(result.table.folder)) == stored


def test_dropping_is_capped_by_a_share(table_loader):
    settings = {"contract": {"age": {"max": 79}}, "on_invalid": "drop"}
    assert "max_dropped allows 5.00%" in table_loader.get_error_message(
        generate_people(), **settings
    )
    assert table_loader.read(generate_people(), max_dropped=0.2, **settings).table.rows == 2670


def test_uniqueness_holds_across_files_and_buckets(table_loader, monkeypatch):
    monkeypatch.setattr(uniqueness, "BUCKET_ROWS", 2)
    table_loader.write("k,x\na,1\nb,2\n,3\n", "in/1.csv")
    table_loader.write("k,x\nc,4\nb,5\n,6\na,7\n", "in/2.csv")
    settings = {"contract": {"k": {"unique": True}}, "exclude": "k"}
    with pytest.raises(ValueError, match=r'2.csv, line 3: column "k" holds "b".*2 rows'):
        table_loader.load(table_loader.directory / "in", **settings)
    retained = table_loader.load(
        table_loader.directory / "in", on_invalid="drop", max_dropped=1, **settings
    )
    assert retained.read_values("x") == [1, 2, 3, 4, 6]


def test_a_wide_table_is_still_checked_in_every_column(table_loader):
    rows = [["1"] * 300 for _ in range(30)]
    rows[5][10], rows[6][299] = "-1", "oops"
    message = table_loader.get_error_message(
        as_csv(rows, [f"c{i}" for i in range(300)]), contract={"c10": {"min": 0}}
    )
    assert 'line 7: column "c10"' in message
    assert 'line 8: column "c299"' in message


def test_a_stated_type_decides_how_a_column_is_read(table_loader):
    contract = {"x": {"type": "category", "allowed": [1, 2]}}
    assert table_loader.load_column(["1", "2"], contract=contract).read_values("x") == ["1", "2"]
    assert table_loader.load_column(["007", "8"], types={"x": "number"}).read_values("x") == [7, 8]
    assert table_loader.load_column(["yes", "N"], types={"x": "boolean"}).read_values("x") == [
        True,
        False,
    ]
    assert (
        table_loader.load_column(["20240131"], types={"x": "datetime"}).read_values("x")[0].day
        == 31
    )


def test_a_bound_is_compared_at_the_precision_of_its_column(table_loader):
    content = pd.DataFrame({"x": [0.1]}, dtype="float32").to_parquet()
    assert table_loader.read(content, contract={"x": {"max": 0.1}}).table.rows == 1


@pytest.mark.parametrize(
    ("contract", "cause"),
    [
        ({"agee": {"min": 0}}, 'Did you mean "age"'),
        ({"age": {"min": "young"}}, 'min: "young", which is not a number'),
        ({"code": {"min": 1}}, "read as a category"),
        ({"code": {"pattern": "("}}, "pattern that is not valid"),
        ("absent.yaml", "does not exist"),
    ],
)
def test_a_contract_that_does_not_fit_is_refused(table_loader, contract, cause):
    assert cause in table_loader.get_error_message(generate_people(), contract=contract)


def write_pandera_file(table_loader, **options):
    schema = pandera.DataFrameSchema(
        {
            "id": pandera.Column(int, unique=True),
            "age": pandera.Column(int, pandera.Check.in_range(0, 120)),
            "plan": pandera.Column(str, pandera.Check.isin(["no", "on", "2024"])),
            "joined": pandera.Column(
                "datetime64[ns]", pandera.Check.ge(pd.Timestamp("2020-01-01"))
            ),
            "co.*": pandera.Column(str, pandera.Check.str_length(2, 2), regex=True),
            "optional": pandera.Column(float, required=False),
        },
        **options,
    )
    return table_loader.write(schema.to_yaml(), "contract.yaml")


def test_a_pandera_file_is_a_contract(table_loader, small_blocks):
    contract = write_pandera_file(table_loader)
    assert table_loader.read(generate_people(), contract=contract).table.rows == 3000
    message = table_loader.get_error_message(generate_people(FAULTS), contract=contract)
    for row, column in FAULTS:
        assert f"line {row + 2}" in message, HEADER[column]
    assert "fails the check in_range(0, 120) (3 rows" in message


def test_a_pandera_file_can_be_strict_and_make_columns_unique_together(table_loader):
    wider = generate_people().replace("\n", ",x\n")
    assert '"x", which' in table_loader.get_error_message(
        wider, contract=write_pandera_file(table_loader, strict=True)
    )
    message = table_loader.get_error_message(
        generate_people(), contract=write_pandera_file(table_loader, unique=["age", "plan"])
    )
    assert 'line 92: column "age + plan" holds "0, no", which repeats' in message


def test_a_pandera_files_order_is_held_and_its_index_is_said_to_be_unchecked(table_loader):
    schema = (
        "ordered: true\ncolumns: {a: {dtype: int64}, b: {dtype: int64}}\nindex: [{dtype: int64}]"
    )
    contract = table_loader.write(schema, "contract.yaml")
    assert "not checked" in table_loader.read("a,x,b\n1,2,3\n", contract=contract).join_messages(
        "contract_index"
    )
    assert 'in the order "a", "b"' in table_loader.get_error_message(
        "b,a\n1,2\n", contract=contract
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("age: {min: 0}", "not a pandera schema"),
        ("columns: !!python/object/apply:os.getcwd []", "not a pandera schema"),
        ("columns: " + "[" * 100 + "]" * 100, "nested over"),
    ],
)
def test_a_file_that_is_no_pandera_schema_is_refused(table_loader, text, cause):
    assert cause in table_loader.get_error_message(
        generate_people(), contract=table_loader.write(text, "contract.yaml")
    )
