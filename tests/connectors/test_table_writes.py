import datetime as dt
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.connectors.databases import read_raw_rows, write_rows
from tests.pipelines import build_plan
from woodlot.data.write.clashes import reject_output_clash
from woodlot.errors import InputError

UUID = uuid.UUID("76602fd5-d353-4d59-a094-39bf0cbbbabd")
BUILT_IN_DESTINATIONS = [
    pytest.param("postgres", marks=pytest.mark.slow),
    "sqlite",
    "duckdb",
    "delta",
]


@pytest.fixture(params=[*BUILT_IN_DESTINATIONS, "adbc"])
def destination(request, tmp_path):
    """The URL of a table that does not exist yet, ending where an option can follow."""
    if request.param == "delta":
        return f"delta:///{tmp_path}/scores?"
    if request.param == "adbc":
        return f"adbc://sqlite?uri=file:{tmp_path}/shop.db&table=scores&"
    return f"{request.getfixturevalue(request.param).url}?table=scores&"


def read_tuples(url):
    return sorted((tuple(row.values()) for row in read_raw_rows(url).to_pylist()), key=str)


def test_rows_are_appended_once_upserted_and_replaced(destination, tmp_path):
    append = destination + "mode=append"
    assert write_rows(tmp_path, append, id=[1, 1], p=[0.1, 0.1], note=["a", None]) == []
    repeated = write_rows(tmp_path, append, id=[1, 1], p=[0.1, 0.1], note=["a", None])
    assert repeated == ["already_written"]
    write_rows(tmp_path, append, id=[2], p=[0.2], note=["b"])
    assert read_tuples(destination) == [(1, 0.1, "a"), (1, 0.1, None), (2, 0.2, "b")]
    for _ in range(2):
        write_rows(tmp_path, destination + "key=id", p=[0.5, 0.75], id=[2, 3])
    assert read_tuples(destination)[2:] == [(2, 0.5, "b"), (3, 0.75, None)]
    write_rows(tmp_path, destination + "mode=replace", id=[9], p=[0.25], note=["c"])
    assert read_tuples(destination) == [(9, 0.25, "c")]


def test_names_and_values_stay_text(destination, tmp_path):
    name, value = "probability_\"a'); DROP TABLE scores; --`.?", "'); DROP TABLE scores; -- $1 ?"
    for number in (1, 2):
        write_rows(
            tmp_path, destination + "key=Select Id", **{"Select Id": [value], name: [number]}
        )
    assert read_raw_rows(destination).to_pylist() == [{"Select Id": value, name: 2}]


@pytest.mark.parametrize(
    ("options", "columns", "message"),
    [
        ("mode=replace", {"id": [2], "extra": [1]}, 'has no column "extra"'),
        ("key=id", {"id": [2, 2]}, '2 of the rows to write have the key "2"'),
        ("key=id", {"id": [2, None]}, 'key "id" is missing in 1'),
        ("key=di", {"id": [2]}, 'no column "di" for key'),
        ("", {"id": [2]}, "must say what happens"),
        ("mode=upsert", {"id": [2]}, "key=COLUMN"),
    ],
)
def test_a_refused_write_changes_nothing(destination, tmp_path, options, columns, message):
    write_rows(tmp_path, destination + "mode=append", id=[1])
    with pytest.raises(InputError, match=message):
        write_rows(tmp_path, destination + options, **columns)
    assert read_tuples(destination) == [(1,)]


def test_a_violated_constraint_rolls_back_a_replacement(database, tmp_path):
    database.execute("CREATE TABLE t (n integer CHECK (n < 5))", "INSERT INTO t VALUES (1)")
    with pytest.raises(InputError, match="(?is)constraint.*Nothing was changed"):
        write_rows(tmp_path, f"{database.url}?table=t&mode=replace", n=[2, 7])
    assert database.execute("SELECT n FROM t") == [(1,)]


@pytest.mark.parametrize("destination", BUILT_IN_DESTINATIONS, indirect=True)
def test_typed_values_are_read_back(destination, tmp_path, table_loader):
    columns = {
        "u": pa.array([UUID.bytes], pa.uuid()),
        "price": [Decimal("1.10")],
        "day": [dt.date(2024, 1, 13)],
        "at": pa.array([dt.datetime(2024, 1, 13, 10, 30)], pa.timestamp("us", "UTC")),
        "label": pa.array(["a"]).dictionary_encode(),
        "unknown": pa.nulls(1),
    }
    write_rows(tmp_path, destination + "mode=append", **columns)
    assert write_rows(tmp_path, destination + "mode=append", **columns) == ["already_written"]
    row = table_loader.load(destination).table.read().to_pylist()[0]
    at = dt.datetime(2024, 1, 13, 10, 30, tzinfo=dt.UTC)
    assert list(row.values()) == [str(UUID), 1.1, dt.datetime(2024, 1, 13), at, "a", None]


@pytest.mark.slow
def test_an_existing_postgresql_table_keeps_its_types_defaults_and_views(postgres, tmp_path):
    postgres.execute(
        "CREATE SCHEMA ml",
        "CREATE TYPE answer AS ENUM ('yes', 'no')",
        'CREATE TABLE ml."My Scores" (id uuid PRIMARY KEY, label answer, code varchar(3), '
        "n int, p real, source text DEFAULT 'model')",
        'CREATE VIEW latest AS SELECT id::text, label::text, source FROM ml."My Scores"',
    )
    url = f"{postgres.url}?table=ml.My Scores&mode="
    for mode in ("replace", "append"):
        write_rows(tmp_path, url + mode, id=[str(UUID)], label=["yes"], n=[2.0], p=[0.1])
    with pytest.raises(InputError, match="too long"):
        write_rows(tmp_path, url + "replace", id=[str(UUID)], code=["abcd"])
    with pytest.raises(InputError, match="fractions would be rounded"):
        write_rows(tmp_path, url + "replace", id=[str(UUID)], n=[0.5])
    assert postgres.execute("SELECT * FROM latest") == [(str(UUID), "yes", "model")]


@pytest.mark.parametrize(
    "source",
    [{"table": "orders"}, {"table": "recent"}, {"query": "SELECT count(*) AS n FROM recent"}],
)
def test_an_output_is_never_a_table_that_the_run_reads(database, source):
    database.execute(
        "CREATE TABLE orders AS SELECT 1 AS scores",
        "CREATE TABLE scores AS SELECT 1 AS n",
        "CREATE VIEW recent AS SELECT * FROM orders",
    )
    url = f"{database.url}?table={source['table']}" if "table" in source else database.url
    load = {"kind": "load", "source": url, "query": source.get("query")}
    prepared = build_plan({"data": load}).prepared["data"]
    alias = database.url.replace("127.0.0.1", "localhost").replace("/shop.", "/./shop.")
    with pytest.raises(InputError, match="one of the tables that the run reads"):
        reject_output_clash(f"{alias}?table=orders&mode=append", [url], prepared.relations)
    reject_output_clash(f"{alias}?table=scores&mode=append", [url], prepared.relations)


@pytest.mark.parametrize(
    ("output", "source", "message"),
    [
        ("delta:///{0}/t?mode=append", "delta:///{0}/t?version=0", "one of the files to read"),
        ("delta:///{0}/t?mode=append", "{0}/t", "one of the files to read"),
        ("{0}/t/scores.parquet", "delta:///{0}/t", "would be read as a part"),
        ("sqlite:///{0}/scores.db?table=s&mode=append", "{0}", "would be read as a part"),
        ("delta:///{0}?mode=replace", "sample:iris", "holds other files"),
        ("sqlite:///{0}/s.db?table=s&mod=append", "sample:iris", 'Did you mean "mode"'),
        ("iceberg://lake/shop.scores?mode=append", "sample:iris", "only reads Iceberg"),
        ("bq://shop.sales.scores", "sample:iris", "only reads BigQuery"),
    ],
)
def test_an_unsafe_output_is_refused(tmp_path, output, source, message):
    write_rows(tmp_path, f"delta:///{tmp_path}/t?mode=append", n=[1])
    with pytest.raises(InputError, match=message):
        reject_output_clash(output.format(tmp_path), [source.format(tmp_path)])
