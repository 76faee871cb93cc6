"""The `text` column type: its detection, and what later stages make of it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.pipelines import join_notices, run_in_process
from woodlot import notices
from woodlot.data import limits
from woodlot.data.load.frames import from_frame
from woodlot.data.load.inspection import inspect
from woodlot.data.quality.drift import Drift
from woodlot.data.table import Table
from woodlot.executor import ThreadExecutor
from woodlot.forest.export.checked import FORMATS, export
from woodlot.report.distribution import describe_distribution, draw_sparkline
from woodlot.schemas.read_options import ReadOptions

WORDS = [
    "late",
    "flight",
    "kind",
    "crew",
    "lost",
    "bag",
    "great",
    "seat",
    "rude",
    "agent",
    "clean",
    "cabin",
]


def generate_reviews(row_count=300, seed=0, word_count=6):
    random = np.random.default_rng(seed)
    stars = random.normal(size=row_count)
    return pd.DataFrame(
        {
            "review": [" ".join(random.choice(WORDS, word_count)) for _ in range(row_count)],
            "stars": stars,
            "liked": stars + random.normal(size=row_count) > 0,
        }
    )


def load_frame(table_loader, frame, name="data.csv", **settings):
    return table_loader.read(frame.to_csv(index=False), name, **settings)


def get_type(table, name="review"):
    return table.get_column(name).type


@pytest.mark.parametrize(
    ("template", "distinct_count", "expected_type"),
    [
        ("The flight was {} minutes late.", 100, "text"),
        ("O'Brien, Mr. José {}", 100, "text"),
        ("这家航空公司的服务非常好{}", 100, "text"),
        ("Married with a civilian spouse {}", 40, "category"),
        ("order-{}", 100, "category"),
        ("PC 17{} A1B", 100, "category"),
        ("https://example.com/red-shoes/{}?q=a+b", 100, "category"),
    ],
)
def test_only_distinct_values_of_several_words_are_text(
    table_loader, template, distinct_count, expected_type
):
    cells = [template.format(index % distinct_count) for index in range(100)]
    loaded = table_loader.load_column(cells)
    assert get_type(loaded.table, "x") == expected_type
    assert bool(loaded.join_messages("text_column")) == (expected_type == "text")
    assert from_frame(pd.DataFrame({"x": cells}))[1][0].type == expected_type
    inspected = inspect([str(table_loader.directory / "data.csv")], ReadOptions(), ThreadExecutor())
    assert inspected.columns[0].type == expected_type


def test_text_causes_no_warning_and_is_not_stored(table_loader):
    frame = generate_reviews()
    frame.loc[:2, "review"] = ["Great crew", "great crew.", None]
    loaded = load_frame(table_loader, frame, target="liked")
    assert [notice.code for notice in loaded.notices] == ["text_column"]
    assert loaded.read_values("review")[:3] == ["Great crew", "great crew.", None]
    assert "crew" not in Path(loaded.table.folder, "table.json").read_text()
    column = loaded.table.get_column("review").to_json()
    assert "characters" in describe_distribution(column)
    assert "svg" in draw_sparkline(column)


def test_the_type_depends_on_all_rows_and_not_on_files(table_loader, small_blocks):
    frame = generate_reviews(900)
    frame["late"] = frame.review.where(frame.index >= 300, "no comment")
    frame["early"] = frame.review.where(frame.index < 300, "no comment")
    whole = load_frame(table_loader, frame).table
    paths = [
        table_loader.write(frame[start : start + 150].to_csv(index=False), f"{start}.csv")
        for start in range(0, 900, 150)
    ]
    assert table_loader.load(paths, threads=2).digest == whole.digest
    assert (get_type(whole, "late"), get_type(whole, "early")) == ("text", "category")


def test_types_and_roles_override_the_detection(table_loader):
    frame = generate_reviews().assign(word="one")
    stated = load_frame(table_loader, frame, types={"review": "category", "word": "text"})
    assert (get_type(stated.table), get_type(stated.table, "word")) == ("category", "text")
    contract = {"review": {"type": "text", "pattern": "[a-z ]+"}}
    assert get_type(load_frame(table_loader, frame, contract=contract).table) == "text"
    for role in ("id", "target"):
        assert get_type(load_frame(table_loader, frame, **{role: "review"}).table) == "category"
    assert from_frame(frame.astype({"review": "category"}))[1][0].type == "category"


def test_text_has_no_limit_on_its_values(table_loader, small_blocks, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CATEGORIES", 100)
    assert get_type(load_frame(table_loader, generate_reviews(900)).table) == "text"


@pytest.mark.parametrize("stated_type", ["text", "category"])
def test_like_keeps_the_type(table_loader, stated_type):
    first = load_frame(table_loader, generate_reviews(), types={"review": stated_type})
    later = load_frame(table_loader, generate_reviews(60, 1), "later.csv", like=first.table)
    assert get_type(later.table) == stated_type
    assert bool(later.join_messages("unseen_category")) == (stated_type == "category")


def test_drift_compares_lengths():
    columns = from_frame(generate_reviews())[1]
    shifted = [
        Drift.from_rows(from_frame(frame)[0], columns).find_shifted_columns(columns)
        for frame in (generate_reviews(seed=1), generate_reviews(seed=1, word_count=12))
    ]
    assert list(map(list, shifted)) == [[], ["review"]]


@pytest.mark.parametrize("family", ["forest", "boost", "linear"])
def test_single_models_read_text_as_a_category(tmp_path, family):
    generate_reviews().to_csv(source := tmp_path / "reviews.csv", index=False)
    derive = {"loud": "upper(review)", "size": "length(review)"}
    manifests = run_in_process(
        {
            "data": {"kind": "load", "source": str(source), "target": "liked", "derive": derive},
            "split": {"kind": "split", "table": "data"},
            "model": {"kind": family, "train": "split.train"},
            "scores": {"kind": "evaluate", "model": "model", "table": "split.test"},
        }
    )
    assert "--model auto" in join_notices(manifests["model"], "text_as_category")
    assert not join_notices(manifests["scores"], "unseen_category")
    assert "crew" not in Path(manifests["model"].folder, "model.json").read_text()
    model = woodlot.load_model(manifests["model"].folder)
    assert [column.type for column in model.columns] == ["text", "number", "text", "number"]
    rows = [{"review": "kind crew", "stars": stars} for stars in (-2, 2)]
    assert model.predict(rows).tolist() == [False, True]


def test_a_query_keeps_a_type_and_a_category_model_scores_text(tmp_path):
    generate_reviews().to_csv(source := tmp_path / "reviews.csv", index=False)
    load = {"kind": "load", "source": str(source), "target": "liked"}
    query = "SELECT *, upper(review) AS loud FROM t LIMIT {}"
    manifests = run_in_process(
        {
            "old": {**load, "types": {"review": "category"}},
            "new": load,
            "few": {"kind": "sql", "tables": {"t": "new"}, "query": query.format(10)},
            "many": {"kind": "sql", "tables": {"t": "old"}, "query": query.format(100)},
            "model": {"kind": "forest", "train": "old", "trees": 5},
            "on_old": {"kind": "evaluate", "model": "model", "table": "old"},
            "on_new": {"kind": "evaluate", "model": "model", "table": "new"},
        }
    )
    for name, expected_types in (("few", ["text", "category"]), ("many", ["category", "text"])):
        table = Table.open(manifests[name].folder)
        assert [get_type(table), get_type(table, "loud")] == expected_types
    assert manifests["on_new"].headline == manifests["on_old"].headline


def test_exports_describe_text_as_a_category(tmp_path):
    frame = generate_reviews()
    frame.loc[:60, "review"] = "no comment"
    estimator = woodlot.ForestClassifier(3, random_state=0, derive={"size": "length(review)"})
    model = estimator.fit(frame[["review", "stars"]], frame.liked).model_
    assert (model.columns[0].type, model.features[0].categories) == ("text", ("no comment",))
    with notices.collect():
        export(model, tmp_path, FORMATS, frame)
    described = [json.loads(path.read_text()) for path in tmp_path.rglob("*.json")]
    types = {entry["inputs"][0]["type"] for entry in described if "inputs" in entry}
    assert types == {"category"}
