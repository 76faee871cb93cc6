import gzip
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cloud.fixtures import storage
from tests.data.tables import TableLoader
from woodlot import load_model, notices
from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.forest.training import ForestLearner
from woodlot.models.scoring import ScoringJob, score
from woodlot.schemas.stages.forest import Forest

__all__ = ["storage"]


def generate_customers(count, seed=0, labels=("stays", "leaves")):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": [f"{i:06}" for i in range(count)],
            "spend": random.normal(50, 10, count).round(2),
            "area": random.choice(["7", "12", "north"], count),
        }
    )
    return frame.assign(y=np.where((frame.spend > 50) ^ (frame.area == "7"), *labels))


def train_model(directory, frame):
    table = (
        TableLoader(directory)
        .read(frame.to_csv(index=False), "train.csv", target="y", id="id")
        .table
    )
    settings = Forest(train="t", trees=5)
    with notices.collect():
        model = ForestLearner(lambda key: f"{directory}/{key}").fit(
            table, settings, ThreadExecutor(1)
        )
    model.save(str(directory / "model"))
    return str(directory / "model")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train_model(tmp_path_factory.mktemp("scoring"), generate_customers(1000))


def score_rows(table_loader, model, rows, out="out.csv", fail_on=(), **settings):
    if isinstance(rows, pd.DataFrame):
        rows = rows.to_csv(index=False)
    if isinstance(rows, str):
        rows = [str(table_loader.write(rows, "new.csv"))]
    address = out if "://" in out else str(table_loader.directory / out)
    with notices.collect(fail_on) as reported:
        score(
            ScoringJob(model, rows, address, **settings),
            table_loader.create_scratch_directory(),
            ThreadExecutor(2),
        )
    return address, {notice.code: notice.message for notice in reported}


def test_there_is_a_row_for_each_row_in_order_with_ids_unchanged(table_loader, model, small_blocks):
    new = generate_customers(5000, 1)
    out, reported = score_rows(table_loader, model, new, keep=["id"])
    result = pd.read_csv(out, dtype={"id": str})
    assert list(result) == ["id", "prediction", "probability_leaves", "probability_stays"]
    assert list(result.id) == list(new.id)
    assert list(result.prediction) == list(load_model(model).predict(new))
    assert (result.prediction == new.y).mean() > 0.95
    assert reported == {}


def test_order_extra_columns_form_and_the_target_change_nothing(table_loader, model):
    new = generate_customers(50, 1)
    expected = pd.read_csv(score_rows(table_loader, model, new)[0])
    for rows in (
        new[["area", "spend"]].assign(extra="x"),
        new.to_csv(sep=";", decimal=","),
        [str(table_loader.write(new.to_parquet(), "new.parquet"))],
    ):
        pd.testing.assert_frame_equal(
            pd.read_csv(score_rows(table_loader, model, rows)[0]), expected
        )


def test_parquet_output_keeps_every_kept_value(table_loader, model):
    text = "spend,area,a,b,c,d,e\n1,7,007,1,1.5,1.10,\n2,7,8,2,2.0,1.1,\n"
    rows = pq.read_table(
        score_rows(table_loader, model, text, "out.parquet", keep=list("abcde"))[0]
    )
    assert rows.select(list("abcde")).to_pydict() == {
        "a": ["007", "8"],
        "b": [1, 2],
        "c": [1.5, 2.0],
        "d": ["1.10", "1.1"],
        "e": [None, None],
    }
    typed = pa.table({"spend": [1], "area": ["7"], "k": pa.array([2**64 - 1], pa.uint64())})
    pq.write_table(typed, table_loader.directory / "typed.parquet")
    out, _ = score_rows(
        table_loader,
        model,
        [str(table_loader.directory / "typed.parquet")],
        "o.parquet",
        keep=["k"],
    )
    assert pq.read_table(out)["k"].equals(typed["k"])


def test_kept_text_survives_quoting_and_packing(table_loader, model, small_blocks):
    notes = ["plain" * 9] * 1500 + ['a,"b"\n\nc\nd\ne'] * 1500
    out, _ = score_rows(
        table_loader, model, generate_customers(3000).assign(note=notes), "o.csv.gz", keep=["note"]
    )
    with gzip.open(out) as file:
        assert list(pd.read_csv(file).note) == notes


def test_one_row_digits_and_an_empty_column_are_read_with_the_models_types(table_loader, model):
    out, reported = score_rows(table_loader, model, "spend,area\n80,7\n")
    assert (list(pd.read_csv(out).prediction), reported) == (["leaves"], {})
    out, reported = score_rows(table_loader, model, "spend,area\n,south\n,12\n")
    assert len(pd.read_csv(out)) == 2
    assert '2 rows in "spend"' in reported["new_missing"]
    assert '1 row in "area"' in reported["unseen_category"]


def test_drift_is_warned_of_by_column(table_loader, model):
    new = generate_customers(500, 1)
    drift = score_rows(table_loader, model, new.assign(spend=new.spend + 15))[1]["drift"]
    assert ('"spend"' in drift, '"area"' in drift) == (True, False)
    assert '"area"' in score_rows(table_loader, model, new.assign(area="12"))[1]["drift"]
    assert not any(
        "drift" in score_rows(table_loader, model, generate_customers(60, seed))[1]
        for seed in range(10)
    )


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        ("spend\n1\n", {}, 'lacks the column "area"'),
        ("spend,area\n1,7\nlots,7\n", {}, 'new.csv, line 3: column "spend" holds "lots"'),
        ("spend,area\n1,7\n2,7\n3\n", {}, "line 4: the row has 1 cell"),
        ("spend,area\n1,x\n", {"fail_on": ["unseen_category"]}, "fail_on"),
        ("spend,area\n1,7\n", {"min_rows": 2}, "min_rows is 2"),
        ("spend,area\n1,7\n", {"keep": ["spent"]}, 'Did you mean "spend"'),
        ("spend,area,prediction\n1,7,a\n", {"keep": ["prediction"]}, "cannot be kept"),
        ("spend,area\n1,7\n", {"out": "new.csv"}, "one of the files to score"),
        ("spend,area\n1,7\n", {"out": "out.txt"}, "must end in"),
    ],
)
def test_a_refusal_leaves_the_last_output_as_it_was(table_loader, model, rows, settings, cause):
    before = table_loader.write("yesterday", "out.csv")
    with pytest.raises(InputError, match=cause):
        score_rows(table_loader, model, rows, **settings)
    assert before.read_text() == "yesterday"


def test_a_late_bad_value_is_placed_in_the_whole_file(table_loader, model, small_blocks):
    with pytest.raises(InputError, match="line 5002"):
        score_rows(
            table_loader, model, generate_customers(5000).to_csv(index=False) + "1,lots,7,stays\n"
        )


def test_a_stored_table_keeps_its_ids(table_loader, model):
    new = generate_customers(30, 1)
    table = table_loader.read(new.to_csv(index=False), id="id").table
    assert list(
        pd.read_parquet(score_rows(table_loader, model, table, "out.parquet")[0]).id
    ) == list(new.id)


def test_a_label_that_looks_like_a_formula_stays_text(table_loader):
    model = train_model(table_loader.directory, generate_customers(200, labels=("=1+1", "-1")))
    out, reported = score_rows(table_loader, model, generate_customers(50))
    assert set(pd.read_csv(out).prediction) == {"'=1+1", "-1"}
    assert "formula_label" in reported
    out, _ = score_rows(table_loader, model, generate_customers(50), exact_labels=True)
    assert set(pd.read_csv(out).prediction) == {"=1+1", "-1"}


def test_kept_cells_and_headers_that_look_like_formulas_stay_text(table_loader, model):
    live = ["=2+5", "+2+5", "@SUM(A1)", " =1", "-\nHYPERLINK(1)"]
    harmless = ["-5", "-1.5e+10", "+ve", "a=b"]
    name = "=HYPERLINK(1)"
    new = generate_customers(9).assign(**{name: live + harmless, "typed": -5})

    def write_predictions(rows=new, out="out.csv", **settings):
        out, reported = score_rows(table_loader, model, rows, out, keep=[name, "typed"], **settings)
        actual = pd.read_csv(out, dtype=str) if "csv" in out else pd.read_parquet(out)
        assert set(map(str, actual["typed"])) == {"-5"}
        return [actual.columns[0], *actual.iloc[:, 0]], "formula_label" in reported

    escaped = [*(f"'{text}" for text in (name, *live)), *harmless]
    typed = new.astype({name: "category"}).to_parquet()
    assert (
        write_predictions()
        == write_predictions([str(table_loader.write(typed, "new.parquet"))])
        == (escaped, True)
    )
    assert write_predictions(new[len(live) :]) == ([f"'{name}", *harmless], True)
    exact = ([name, *live, *harmless], False)
    assert write_predictions(exact_labels=True) == write_predictions(out="out.parquet") == exact


def test_rejected_rows_and_their_header_are_escaped(table_loader):
    rules = {"contract": {"x": {"min": 0}}, "on_invalid": "drop", "max_dropped": 0.5}
    loaded = table_loader.read("x,=A1\n1,a\n2,b\n-5,=2+5\n", **rules)
    rejected = pd.read_csv(loaded.validation["rejects"]).iloc[0]
    assert (rejected["x"], rejected["'=A1"]) == (-5, "'=2+5")


def test_a_mixed_json_column_can_be_kept(table_loader, model):
    lines = '{"spend": 80, "area": 7, "k": 1.5}\n{"spend": "", "area": "north", "k": "=A1"}\n'
    rows = [str(table_loader.write(lines, "new.jsonl"))]
    assert list(pd.read_csv(score_rows(table_loader, model, rows, keep=["k"])[0]).k) == [
        "1.5",
        "'=A1",
    ]
    out, _ = score_rows(table_loader, model, rows, "out.parquet", keep=["k"])
    assert list(pd.read_parquet(out).k) == ["1.5", "=A1"]


def test_the_model_the_rows_and_the_output_can_all_be_in_a_bucket(table_loader, model, storage):
    from woodlot.store import files

    load_model(model).save("gs://bucket/model")
    new = generate_customers(50, 1)
    source = storage.put("new.csv", new.to_csv(index=False))
    out, _ = score_rows(table_loader, "gs://bucket/model", [source], "gs://bucket/out.parquet")
    result = pd.read_parquet(io.BytesIO(files.read_bytes(out)))
    assert list(result.prediction) == list(load_model(model).predict(new))
