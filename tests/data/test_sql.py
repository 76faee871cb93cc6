"""The `sql` stage."""

import datetime as dt
import math
import re
import sys

import numpy as np
import pandas as pd
import pytest

from tests.cloud.fixtures import storage
from tests.data.test_stages import Restless
from tests.pipelines import ROOT, build_plan, join_notices, run_in_process
from woodlot import load_model, notices
from woodlot.data.load.loader import load
from woodlot.data.sql import execution
from woodlot.data.table import Table
from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.report.page import render
from woodlot.schemas.stages.load import Load
from woodlot.schemas.stages.sql import Sql
from woodlot.store.artifacts import Store
from woodlot.store.lineage import Lineage
from woodlot.store.runs import Run, Runs, StageRecord
from woodlot.tasks.kinds import read_pipeline

__all__ = ["storage"]

TOTALS = """
SELECT customer, region, churned, count(*) AS orders, sum(amount) AS spent
FROM o JOIN c USING (customer)
GROUP BY ALL
"""


def generate_orders(count=400, customers=40):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "customer": random.integers(0, customers, count),
            "amount": random.lognormal(3, 2, count),
            "items": random.integers(1, 5, count),
            "day": np.datetime64("2024-01-01") + random.integers(0, 90, count).astype("m8[D]"),
        }
    )


@pytest.fixture
def shop(table_loader):
    """A pipeline's stages, given those of its sql stage's settings that differ."""
    ids = np.arange(40)
    people = {"customer": ids, "region": np.take(["01", "02", "N"], ids % 3), "churned": ids % 2}
    sources = {
        "orders": table_loader.write(generate_orders().to_csv(index=False), "orders.csv"),
        "customers": table_loader.write(pd.DataFrame(people).to_csv(index=False), "customers.csv"),
    }
    loads = {name: {"kind": "load", "source": str(path)} for name, path in sources.items()}
    data = {"kind": "sql", "tables": {"o": "orders", "c": "customers"}, "query": TOTALS}
    return lambda **settings: loads | {"data": data | settings}


def open_table(manifest):
    return Table.open(manifest.outputs[""].folder)


def store_frame(table_loader, frame, files=1):
    directory = table_loader.directory / f"in{files} [*]"
    directory.mkdir(exist_ok=True)
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), files)):
        frame.iloc[rows].to_parquet(directory / f"{number}.parquet")
    with notices.collect():
        return load(Load(source=str(directory)), str(directory) + "table", ThreadExecutor(1))


def execute_query(table_loader, query, table, executor=None, **settings):
    settings = Sql(tables={"o": "o"}, query=query, **settings)
    with notices.collect():
        loaded, strategy = execution.run_query(
            settings,
            {"o": table},
            table_loader.create_scratch_directory(),
            executor or ThreadExecutor(1),
        )
    return loaded.table, strategy


def test_a_join_makes_a_table_with_roles_lineage_and_a_report(shop):
    manifests = run_in_process(
        shop(target="churned", id="customer", derive={"each": "spent / orders"})
    )
    table = open_table(manifests["data"])
    assert (table.features, table.classes) == (("region", "orders", "spent", "each"), (0, 1))
    expected = generate_orders().groupby("customer").amount.agg(["size", math.fsum])
    actual = table.read().to_pandas()
    assert actual.customer.tolist() == list(range(40))
    assert actual.region[:3].tolist() == ["01", "02", "N"]
    assert actual.orders.tolist() == expected["size"].tolist()
    assert actual.spent.tolist() == pytest.approx(expected.fsum.tolist(), rel=1e-15)
    related = Lineage(manifests.values()).find_related([manifests["data"].key], down=False)
    assert {node.name.rpartition("/")[2] for node in related} >= {"orders.csv", "customers.csv"}
    stages = [StageRecord(name, manifest.kind, {}) for name, manifest in manifests.items()]
    page = render(
        Run("r", "shop", {"stages": shop()}, "2026-03-01", stages),
        manifests,
        Runs(Store.get_default()),
    )
    for expected_text in ("FROM o JOIN c", "o (400 rows), c (40 rows)", "= spent / orders"):
        assert expected_text in page


def test_it_is_reused_until_a_table_or_a_parameter_changes(shop, table_loader):
    stages = shop(query="FROM o WHERE day < $today", params={"today": "{date}"})
    february, march = dt.date(2024, 2, 1), dt.date(2024, 3, 1)
    manifests = run_in_process(stages, date=february)
    assert open_table(manifests["data"]).rows == (generate_orders().day < "2024-02-01").sum()
    assert build_plan(stages, february).predict_stage_status({})["data"].reused
    assert not build_plan(stages, march).predict_stage_status({})["data"].reused
    table_loader.write(generate_orders(300).to_csv(index=False), "orders.csv")
    assert run_in_process(stages, date=february)["data"].key != manifests["data"].key


@pytest.mark.parametrize(
    ("query", "strategy"),
    [
        (
            "SELECT customer, sum(amount) a, avg(amount) FILTER (items > 1) b, sum(items) c, "
            "stddev(amount) d, sum(DISTINCT amount) e FROM o GROUP BY 1 ORDER BY c % 2",
            "on one worker",
        ),
        ("SELECT items / 3 AS k, sum(k) s, sum(amount) a FROM o GROUP BY k", "on one worker"),
        ("SELECT items, sum(amount * 1e-30) a, sum(amount * 1e30) b FROM o GROUP BY 1", "worker"),
        (
            "SELECT a.customer, first(b.amount) f FROM o a JOIN (FROM o LIMIT 90) b USING (items) "
            "WHERE a.customer < 30 GROUP BY 1",
            "on one thread, for first",
        ),
        (
            "SELECT customer, lag(amount) OVER (PARTITION BY customer ORDER BY day) AS before "
            "FROM o USING SAMPLE 50% (bernoulli, 1)",
            "on one thread, for a sample",
        ),
        ("SELECT DISTINCT customer FROM o ORDER BY amount", "an ORDER BY of other columns"),
        ("SELECT DISTINCT customer, items i FROM o ORDER BY i, customer", "on one worker"),
        ("SELECT amount, day FROM (FROM o WHERE items = 2) WHERE customer < 99", "part by part"),
    ],
)
def test_the_result_does_not_depend_on_threads_or_parts(table_loader, large, query, strategy):
    reference_table, way = execute_query(table_loader, query, large[0])
    other, _ = execute_query(table_loader, query, large[1], ThreadExecutor(3))
    assert way.endswith(strategy)
    assert reference_table.digest == other.digest


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Enough for several of DuckDB's threads to have rows."""
    from tests.data.tables import TableLoader

    table_loader, frame = (
        TableLoader(tmp_path_factory.mktemp("large")),
        generate_orders(60_000, 500),
    )
    return store_frame(table_loader, frame), store_frame(table_loader, frame, files=5)


def test_rewritten_aggregates_keep_their_values_names_and_types(table_loader):
    frame = pd.DataFrame({"k": [1, 1, 2, 2, 3], "x": [0.1, -7.25, 1e-3, None, None], "n": 2**61})
    query = """
        SELECT k, sum(x), avg(x) AS mean, sum(x::FLOAT) FILTER (x < 0) AS low, sum(n) + 1 AS n,
               sum(sum(x)) OVER () AS every
        FROM o GROUP BY ALL ORDER BY k DESC
    """
    table = store_frame(table_loader, frame)
    actual = execute_query(table_loader, query, table)[0].read().to_pydict()
    assert actual.pop("every") == pytest.approx([-7.149] * 3)
    assert actual == {
        "k": [3, 2, 1],
        "sum(x)": [None, 1e-3, -7.15],
        "mean": [None, 1e-3, -3.575],
        "low": [None, None, -7.25],
        "n": [2**61 + 1, 2**62 + 1, 2**62 + 1],
    }
    inner = 'SELECT "sum(x)" AS s FROM (SELECT sum(x) FROM o WHERE k = 1)'
    assert execute_query(table_loader, inner, table)[0].read().to_pylist() == [{"s": -7.15}]
    far = "SELECT sum(x * 1e-30) a, sum(abs(x) / 0) b, sum(x * 1e30) c FROM o WHERE k = 1"
    (row,) = execute_query(table_loader, far, table)[0].read().to_pylist()
    assert list(row.values()) == pytest.approx([-7.15e-30, math.inf, -7.15e30], rel=1e-12, abs=0)


def test_a_sum_is_the_same_whether_it_is_split_in_its_table_or_not(table_loader, large):
    query = """
        SELECT a.items, sum({0}) AS s, avg({0}) AS m
        FROM o AS a {1} GROUP BY 1 HAVING sum({0}) > 0 ORDER BY sum({0})
    """
    join = "LEFT JOIN o USING (amount)"
    baseline, computed = (query.format(term, join) for term in ("a.Amount", "a.amount * 1"))
    assert (
        execute_query(table_loader, baseline, large[0])[0].digest
        == execute_query(table_loader, computed, large[1])[0].digest
    )
    grouped_query = "SELECT *, sum(amount) AS s FROM o GROUP BY ALL"
    assert execute_query(table_loader, grouped_query, large[0])[0].features == (
        *large[0].features,
        "s",
    )


def test_a_row_wise_query_keeps_the_order_when_its_work_is_pickled_and_repeated(table_loader):
    query = "WITH few AS (FROM o WHERE items < 3) SELECT amount * 2 AS twice FROM few"
    table, strategy = execute_query(
        table_loader, query, store_frame(table_loader, generate_orders(), files=2), Restless()
    )
    assert strategy == "part by part"
    assert (
        table.read()["twice"].to_pylist()
        == (generate_orders().query("items < 3").amount * 2).tolist()
    )


@pytest.mark.parametrize(
    ("query", "expected_text"),
    [
        ("SELECT customer,\n  amount amount amount\nFROM o", "line 2: syntax error"),
        ("SELECT 'é',\n  amont\nFROM o", 'line 2: Referenced column "amont" not found'),
        ("SELECT 1 AS x\nFROM orders", 'line 2: there is no table "orders", only "o", "c"'),
        ("SELECT\n  summ(amount) FROM o", "line 2: Scalar Function with name summ"),
        ("SELECT items,\n  sum(amount) FROM o", "must appear in the GROUP BY"),
        ("FROM 'orders.csv'", "Read a file with a load stage"),
        ("FROM read_csv('orders.csv')", "read_csv is not allowed"),
        ("FROM (DESCRIBE o)", "only select from its tables"),
        ("COPY o TO 'out.csv'", "one SELECT"),
        ("FROM o; FROM c", "one SELECT"),
        ("WITH gone AS (DELETE FROM o RETURNING *) FROM gone", "must only select"),
        ("FROM o\nWHERE random() < 0.5", "line 2: random can give another value"),
        ("FROM o WHERE day < current_date", 'params: {day: "{date}"}'),
        ("SELECT day.age() AS since FROM o", "call it by its name alone"),
        ("FROM (WITH duckdb_databases AS (FROM o) SELECT 1), duckdb_databases", "no table"),
        ("FROM o USING SAMPLE 10", "a sample needs a seed"),
        ("FROM o JOIN c ON o.customer = c.customer", 'two columns named "customer"'),
        ("SELECT day - day AS gap FROM o", "date_diff"),
        ("SELECT amount FROM o", 'The query\'s result has no column "churned", which target'),
    ],
)
def test_a_mistake_is_refused_with_its_line_before_anything_runs(shop, query, expected_text):
    with pytest.raises(InputError) as caught:
        build_plan(shop(query=query, target="churned"))
    assert expected_text in str(caught.value)


def test_a_gate_sees_that_a_querys_table_comes_by_date(shop):
    stages = shop() | {"forest": {"kind": "forest", "train": "data"}}
    stages["orders"]["source"] = "{date}.csv"
    gate = {"table": "data", "gate": {"metric": "auc"}}
    stages["keep"] = {"kind": "register", "model": "forest", "name": "shop", **gate}
    assert read_pipeline({"stages": stages}).stages["keep"].gate.time is True


def test_a_table_that_no_stage_makes_is_refused_in_its_place(shop):
    with pytest.raises(InputError, match=r'data\.tables\.c: .* Did you mean "customers"'):
        build_plan(shop(tables={"o": "orders", "c": "custommers"}))


@pytest.mark.parametrize(
    ("query", "settings", "expected_text"),
    [
        ("SELECT x,\n code::INT AS n FROM o", {}, "line 2: Could not convert string 'b'"),
        ("SELECT sum(x) AS s,\n max(code::INT) AS n FROM o", {}, "line 2: Could not convert"),
        ("FROM o WHERE x > 9", {}, "The query's result has no rows"),
        ("FROM o", {"contract": {"x": {"max": 2}}}, 'result, row 2: column "x" holds "2.5"'),
    ],
)
def test_what_only_the_rows_show_is_placed_too(table_loader, query, settings, expected_text):
    table = store_frame(table_loader, pd.DataFrame({"x": [1.5, 2.5], "code": ["1", "b"]}))
    with pytest.raises(InputError) as caught:
        execute_query(table_loader, query, table, **settings)
    assert expected_text in str(caught.value)


def test_a_column_that_passes_through_keeps_its_format_and_its_clock(table_loader):
    content = "x;y;at\n1,5;-1;2024-07-01 23:30\n2,5;3;2024-07-02 09:00\n"
    first = table_loader.read(content, missing=["-1"], timezone="Europe/Berlin").table
    query = 'SELECT x, coalesce(y, -1) AS y, "at", hour("at") AS h, \'1.5\' AS text FROM o'
    table, _ = execute_query(table_loader, query, first)
    assert [table.get_column(n).reading for n in ("x", "at")] == [
        first.get_column(n).reading for n in ("x", "at")
    ]
    assert table.read(["at"]).equals(first.read(["at"]))
    assert table.read(["y", "h", "text"]).to_pylist()[0] == {"y": -1, "h": 23, "text": "1.5"}
    assert "missing" not in table.get_column("y").reading


def test_a_column_derived_before_the_query_is_said_to_be_an_input(shop):
    stages = shop(query="FROM o")
    stages["orders"]["derive"] = {"each": "amount / items"}
    assert 'will ask for "each"' in join_notices(run_in_process(stages)["data"], "derived_before")


def test_a_query_spills_to_disk_and_warns_only_if_order_counts(table_loader, monkeypatch):
    monkeypatch.setattr(execution, "get_worker_resources", lambda executor: (1, 40 * 2**20))
    table = store_frame(table_loader, pd.DataFrame({"x": [1.5]}))
    many = "SELECT range AS k, sum(x) AS s FROM o, range(700000) GROUP BY 1"
    for aggregate, warnings in (("max", []), ("first", ["unsure_order"])):
        settings = Sql(tables={"o": "o"}, query=f"SELECT sum(k), {aggregate}(s) FROM ({many})")
        with notices.collect() as reported:
            loaded, _ = execution.run_query(
                settings, {"o": table}, table_loader.create_scratch_directory(), ThreadExecutor(1)
            )
        assert loaded.table.read()[0].to_pylist() == [sum(range(700_000))]
        assert [notice.code for notice in reported] == warnings


def test_tables_may_lie_in_a_bucket(storage, shop, monkeypatch):
    local_manifest = run_in_process(shop())["data"]
    monkeypatch.setenv("WOODLOT_HOME", "gs://bucket/store")
    there = run_in_process(shop())["data"]
    assert there.folder.startswith("gs://")
    assert there.outputs[""].digest == local_manifest.outputs[""].digest


def test_the_documented_pipeline_runs(table_loader):
    rows = generate_orders().assign(
        status=lambda frame: np.where(frame["items"] > 3, "cancelled", "sent")
    )
    table_loader.write(rows.to_csv(index=False), "orders.csv")
    people = "".join(f"{n},{1000 + n % 7},{n % 2}\n" for n in range(45))
    table_loader.write(f"customer,income,churned\n{people}", "customers.csv")
    pipeline = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/sql.md").read_text(), re.DOTALL)[0]
    manifests = run_in_process(
        table_loader.write(pipeline, "pipeline.yaml"), date=dt.date(2024, 3, 1)
    )
    counted = rows[(rows.status == "sent") & (rows.day < "2024-03-01")]
    assert sum(open_table(manifests["data"]).read()["orders"].to_pylist()) == len(counted)
    assert load_model(manifests["forest"].folder).inputs.names == ["income", "orders", "spent"]


def test_the_documented_stage_writes_a_table(table_loader, monkeypatch):
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    module, pipeline = (block for block in blocks if "LIKENESS" in block)
    table_loader.write(module, "likeness.py")
    rows = [f"Ann {n},{'Bob' if n % 2 else f'Ann {n}'},{n},{n % 2}" for n in range(20)]
    table_loader.write("\n".join(["card_name,parcel_name,amount,fraud", *rows]), "orders.csv")
    monkeypatch.setattr(sys, "path", list(sys.path))
    manifests = run_in_process(table_loader.write(pipeline, "pipeline.yaml"))
    assert open_table(manifests["data"]).read()["likeness"].to_pylist() == [1, 0] * 10
    assert load_model(manifests["forest"].folder).inputs.names == ["amount", "likeness"]
