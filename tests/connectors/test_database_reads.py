import datetime as dt
import gc
import uuid
from contextlib import closing
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.connectors import postgresql
from tests.connectors.databases import read_raw_rows
from tests.pipelines import build_plan, free_port, generate_sales, invoke_command, run_in_process
from woodlot.data.connectors import spool
from woodlot.data.read import sources
from woodlot.data.table import Table
from woodlot.errors import InputError, WoodlotError
from woodlot.executor import ThreadExecutor
from woodlot.models.prediction_log import to_id_text

SALES = generate_sales(300).reset_index(names="id")
UUID = "76602fd5-d353-4d59-a094-39bf0cbbbabd"


def test_a_table_gives_the_digest_of_its_parquet_file_in_any_physical_order(
    database, table_loader, monkeypatch
):
    monkeypatch.setattr(spool, "PARTITION_ROWS", 70)
    database.create_table("ordered", SALES)
    database.create_table("shuffled", SALES.sample(frac=1, random_state=0).reset_index(drop=True))
    roles = {"target": "bought", "id": "id"}
    expected = table_loader.read(SALES.to_parquet(), "sales.parquet", **roles).digest
    urls = [f"{database.url}?table={name}" for name in ("ordered", "shuffled")]
    assert [table_loader.load(url, threads=2, **roles).digest for url in urls] == [expected] * 2
    assert len({file.version for file in sources.resolve(urls).files}) == 1


def test_rows_without_a_key_are_ordered_by_all_columns(database):
    database.execute(
        "CREATE TABLE t (a text, b integer)",
        "INSERT INTO t VALUES ('b', 2), (NULL, 0), ('B', 1), ('b', 1), ('b', 1), ('Total', 5)",
    )
    rows = read_raw_rows(f"{database.url}?table=t").to_pydict()
    assert rows == {"a": ["B", "Total", "b", "b", "b", None], "b": [1, 5, 1, 1, 2, 0]}


@pytest.mark.parametrize("partition_rows", [7, 100, 5000])
def test_the_external_sort_equals_a_sort_in_memory(monkeypatch, partition_rows):
    monkeypatch.setattr(spool, "PARTITION_ROWS", partition_rows)
    random = np.random.default_rng(0)
    rows = pa.table(
        {
            "few": pa.array(random.integers(3, size=500), mask=random.random(500) < 0.1),
            "text": random.choice(["a", "B", "é", ""], 500),
            "number": random.choice([0.5, -1, np.inf], 500),
        }
    )
    snapshot = spool.spool_rows(rows.to_batches(64), rows.schema, None, "test")
    tables = (t for part in snapshot.partitions for t in part.iter_tables(snapshot.names, 50))
    assert pa.concat_tables(tables) == rows.sort_by([(n, "ascending") for n in rows.column_names])


@pytest.mark.parametrize("name", ["sqlite", "duckdb"])
def test_a_file_that_this_process_has_open_is_refused(request, name):
    database = request.getfixturevalue(name)
    with closing(database.connect()) as connection:
        if name == "sqlite":
            connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("CREATE TABLE t AS SELECT 1 AS n")
        with pytest.raises(InputError, match="Close your connection"):
            read_raw_rows(f"{database.url}?table=t")
    assert read_raw_rows(f"{database.url}?table=t").to_pylist() == [{"n": 1}]


def test_a_query_takes_the_run_date_and_any_text_as_values(database):
    hostile = "x'); DROP TABLE t; -- $since"
    database.execute(
        "CREATE TABLE t (day date, shop text, n integer)",
        "INSERT INTO t VALUES ('2026-03-01', 'a', 1), ('2026-03-08', 'a', 2), "
        "('2026-03-09', 'x''); DROP TABLE t; -- $since', 3), ('2026-03-09', 'a', 4)",
    )
    load = {
        "kind": "load",
        "source": database.url,
        "query": "SELECT n, '$shop' AS \"$text\" FROM t -- it's $unused\n"
        "WHERE day >= $since AND shop <> $shop AND n > $low - $low;",
        "where": "n < $high",
        "params": {"since": "{date-2}", "shop": hostile, "low": 1, "high": 4},
    }
    manifest = run_in_process({"data": load}, date=dt.date(2026, 3, 10))["data"]
    assert Table.open(manifest.folder).read().to_pylist() == [{"n": 2, "$text": "$shop"}]


def test_a_changed_table_is_loaded_again_and_equal_content_is_reused(database):
    database.create_table("sales", SALES)
    stages = {
        "data": {"kind": "load", "source": f"{database.url}?table=sales", "target": "bought"},
        "split": {"kind": "split", "table": "data"},
    }
    first = run_in_process(stages)
    database.execute(
        "CREATE TABLE moved AS SELECT * FROM sales WHERE id < 9",
        "DELETE FROM sales WHERE id < 9",
        "INSERT INTO sales SELECT * FROM moved",
    )
    assert run_in_process(stages)["split"].run == first["split"].run
    database.execute("UPDATE sales SET amount = amount + 1 WHERE id = 200")
    changed = run_in_process(stages)
    assert changed["split"].key != first["split"].key
    assert changed["data"].recipe["sources"] != first["data"].recipe["sources"]


def test_a_run_reads_one_snapshot_and_then_removes_its_copy(sqlite, store_directory):
    sqlite.create_table("sales", SALES)
    plan = build_plan({"data": {"kind": "load", "source": f"{sqlite.url}?table=sales"}})
    sqlite.execute("DELETE FROM sales")
    manifest = plan.create_job("data", {}, {}, "run").execute(ThreadExecutor(1))
    assert manifest.summary["validation"]["rows"] == len(SALES)
    assert list(store_directory.glob("cache/snapshot-*"))
    del plan
    gc.collect()
    assert not list(store_directory.glob("cache/snapshot-*"))


@pytest.mark.slow
def test_postgresql_types_are_kept(postgres, table_loader):
    postgres.execute(
        "CREATE TYPE grade AS ENUM ('2', '1')",
        "CREATE TABLE t (n int2, price numeric(10, 2), big numeric, u uuid, g grade, zip text, "
        "at timestamptz, until date, wait interval, cash money, ip inet, ok bool, tags int[])",
        f"INSERT INTO t VALUES (2, 1.10, 12345678901234567890123.5, '{UUID}', '2', '00501', "
        "'2024-06-01 12:00+02', 'infinity', '1 mon 1:00', 12.34, '10.0.0.1', true, '{1}')",
        "INSERT INTO t (n, price) VALUES (1, 'NaN')",
    )
    empty, filled = read_raw_rows(f"{postgres.url}?table=public.t").to_pylist()
    assert {value for name, value in empty.items() if name != "n"} == {None}
    assert filled == {
        "n": 2,
        "price": Decimal("1.10"),
        "big": Decimal("12345678901234567890123.5"),
        "u": uuid.UUID(UUID),
        "g": "2",
        "zip": "00501",
        "at": dt.datetime(2024, 6, 1, 10, tzinfo=dt.UTC),
        "until": dt.date(9999, 12, 31),
        "wait": dt.timedelta(days=30, hours=1),
        "cash": Decimal("12.34"),
        "ip": "10.0.0.1/32",
        "ok": True,
        "tags": [1],
    }
    loaded = table_loader.load(f"{postgres.url}?table=t", exclude="tags")
    types = {column.name: column.type for column in loaded.table.columns}
    assert [name for name in types if types[name] == "category"] == ["u", "g", "zip", "ip"]
    assert loaded.read_values("u") == [None, UUID]
    assert loaded.read_values("price") == [None, 1.1]
    assert loaded.table.get_column("at").reading["zone"] == "UTC"


def test_duckdb_types_are_kept(duckdb):
    duckdb.execute(
        f"CREATE TABLE t AS SELECT 1.10::DECIMAL(5, 2) price, '{UUID}'::UUID u, "
        "'2'::ENUM('2', '1') g, TIMESTAMPTZ '2024-06-01 12:00+02' AS \"at\", INTERVAL 2 DAY wait"
    )
    rows = read_raw_rows(f"{duckdb.url}?table=t")
    assert pa.types.is_dictionary(rows["g"].type)
    instant = dt.datetime(2024, 6, 1, 10, tzinfo=dt.UTC)
    expected = [Decimal("1.10"), UUID, "2", instant, dt.timedelta(2)]
    assert list(rows.to_pylist()[0].values()) == expected


@pytest.mark.parametrize("precision", [20, 38])
def test_a_decimal_id_keeps_all_its_digits(duckdb, table_loader, precision):
    duckdb.execute(f"CREATE TABLE t AS SELECT {2**64 - 1}::DECIMAL({precision}, 0) AS id, 1 AS n")
    loaded = table_loader.load(f"{duckdb.url}?table=t", id="id")
    assert loaded.read_values("id") == [str(2**64 - 1)]


def test_a_logged_decimal_id_matches_its_loaded_form():
    assert to_id_text(pa.array([Decimal("90.20")])) == to_id_text(pa.array([90.2]))


def test_sqlite_columns_are_typed_by_all_their_rows(sqlite, table_loader):
    sqlite.execute(
        "CREATE TABLE t (id integer, late text, amount, ok boolean, day date, imported integer)",
        "WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < 70000) "
        "INSERT INTO t SELECT i, NULL, i, i % 2, '2024-01-13', 5 FROM s",
        "INSERT INTO t VALUES (70001, 'x', 0.1 + 0.2, NULL, NULL, '')",
    )
    loaded = table_loader.load(f"{sqlite.url}?table=t")
    types = [column.type for column in loaded.table.columns]
    assert types == ["number", "category", "number", "boolean", "datetime", "number"]
    last = list(loaded.table.read()[-1:].to_pylist()[0].values())
    assert last == [70001, "x", 0.1 + 0.2, None, None, None]


def test_another_driver_is_named_in_the_url(sqlite, monkeypatch, tmp_path):
    import adbc_driver_sqlite

    sqlite.create_table("t", pd.DataFrame({"n": [3, 1, 2]}))
    manifest = f"[Driver]\nshared = '{adbc_driver_sqlite._driver_path()}'\n"
    (tmp_path / "warehouse.toml").write_text(manifest)
    monkeypatch.setenv("ADBC_DRIVER_PATH", str(tmp_path))
    monkeypatch.setenv("SHOP_URI", f"file:{sqlite.path}")
    assert read_raw_rows("adbc://sqlite?uri_env=SHOP_URI&table=t")["n"].to_pylist() == [1, 2, 3]
    options = {"query": "SELECT n FROM t WHERE n > $low", "params": {"low": 1}}
    assert read_raw_rows("adbc://warehouse?uri_env=SHOP_URI", **options)["n"].to_pylist() == [2, 3]
    with pytest.raises(InputError, match="Could not load `absent`"):
        read_raw_rows("adbc://absent?uri_env=SHOP_URI&table=t")


@pytest.mark.parametrize(
    ("suffix", "options", "message"),
    [
        ("?table=order", {}, 'has no table "order". Did you mean "orders"'),
        ("?table=orders%22%3B DROP TABLE orders--", {}, "has no table"),
        ("", {}, 'names no table. Its tables are "orders"'),
        ("", {"query": "SELECT absent FROM orders"}, "reports: .*absent"),
        ("", {"query": "DELETE FROM orders RETURNING n"}, "reports: "),
        ("", {"query": "SELECT n FROM orders WHERE n > $low"}, r"\$low has no value"),
        ("?table=orders", {"query": "SELECT 1"}, "URL without table="),
        ("", {"query": "SELECT n FROM orders WHERE n < 0"}, "is empty"),
    ],
)
def test_a_bad_source_names_its_cause(database, table_loader, suffix, options, message):
    database.execute("CREATE TABLE orders AS SELECT 1 AS n")
    with pytest.raises(InputError, match=message):
        table_loader.load(database.url + suffix, **options)
    assert database.execute("SELECT n FROM orders") == [(1,)]


def test_a_database_file_is_found_beside_the_pipeline_file_and_never_created(sqlite, tmp_path):
    sqlite.create_table("sales", SALES)
    (tmp_path / "jobs").mkdir()
    arguments = ["sqlite:///shop.db?table=sales", "--target", "bought", "--out", "jobs/p.yaml"]
    invoke_command("init", *arguments, cwd=tmp_path)
    plan = build_plan(tmp_path / "jobs/p.yaml")
    assert (plan.pipeline.name, plan.prepared["data"].facts.rows) == ("sales", len(SALES))
    refused = invoke_command("inspect", "shop.db", status=2, cwd=tmp_path)
    assert "sqlite:///shop.db?table=NAME" in refused.stderr
    missing = invoke_command("inspect", "sqlite:///absent.db?table=t", status=2, cwd=tmp_path)
    assert "does not exist" in missing.stderr
    assert not (tmp_path / "absent.db").exists()


@pytest.mark.slow
def test_a_login_is_explained_without_its_password(postgres, monkeypatch):
    postgres.execute("CREATE TABLE t AS SELECT 1 AS n")
    monkeypatch.setenv("PGPASSWORD", "wrong-hunter2")
    with pytest.raises(InputError, match="(?s)login was refused.*PGPASSWORD") as refused:
        read_raw_rows(f"{postgres.url}?table=t")
    assert "hunter2" not in str(refused.value)
    monkeypatch.setenv("SHOP_PASSWORD", postgresql.PASSWORD)
    assert read_raw_rows(f"{postgres.url}?table=t&password_env=SHOP_PASSWORD").num_rows == 1
    with pytest.raises(WoodlotError) as malformed:
        read_raw_rows("postgresql://[::1/shop?table=t&password_env=SHOP_PASSWORD")
    assert "s3cret" not in str(malformed.value)
    with pytest.raises(InputError, match='database "absent" does not exist'):
        read_raw_rows(f"{postgres.server.get_url('absent')}?password_env=SHOP_PASSWORD")
    with pytest.raises(WoodlotError, match="(?s)cannot be reached.*server is running"):
        read_raw_rows(f"postgresql://127.0.0.1:{free_port()}/shop?table=t")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:hunter2@127.0.0.1/shop?table=t",
        "postgresql://ann:hunter2/x@127.0.0.1/shop?table=t",
        "postgresql://127.0.0.1/shop?table=t&password=hunter2",
        "postgresql://127.0.0.1/shop?table=t&pass%77ord=hunter2",
        "adbc://absent?uri=ann:hunter2@127.0.0.1/shop&table=t",
    ],
)
def test_a_password_in_a_url_is_refused_and_not_repeated(url, tmp_path):
    pipeline = tmp_path / "pipeline.yaml"
    pipeline.write_text(f"stages:\n  data: {{kind: load, source: '{url}'}}\n")
    for command in (
        ["inspect", url],
        ["init", url, "--target", "y"],
        ["plan", pipeline],
        ["train", url, "--target", "y"],
        ["plan", pipeline, "--set", f"data.source={url}"],
    ):
        message = invoke_command(*command, status=2, cwd=tmp_path).stderr
        assert "must not hold a password" in message
        assert "hunter2" not in message
