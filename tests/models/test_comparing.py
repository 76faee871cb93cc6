import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import woodlot
from tests.pipelines import generate_sales, join_notices, run_in_process
from woodlot import InputError
from woodlot.data.table import Table
from woodlot.learning.predictions import PredictionResult
from woodlot.models import pairing
from woodlot.schemas.leaderboard import build_leaderboards, format_leaderboard_rows
from woodlot.store.artifacts import Store


def build_stages(source, split=(), target="bought", **extra_stages):
    other = "amount" if target == "bought" else "bought"
    return {
        "data": {"kind": "load", "source": str(source), "target": target, "exclude": other},
        "split": {"kind": "split", "table": "data", **dict(split)},
        "forest": {"kind": "forest", "train": "split.train", "trees": 10},
        **extra_stages,
    }


def score(model="forest", **options):
    return {"kind": "evaluate", "model": model, "table": "split.test", **options}


def test_segments_have_the_metrics_of_their_own_rows(sales_csv):
    manifests = run_in_process(build_stages(sales_csv, score=score(by=["Region", "price"])))
    rows = Table.open(manifests["split"].outputs["test"].folder).read().to_pandas()
    rows["chance"] = woodlot.load_model(manifests["forest"].folder).predict_proba(rows)[:, 1]
    by_column = manifests["score"].summary["segments"]
    for segment, (region, group) in zip(by_column["region"], rows.groupby("region"), strict=True):
        auc = roc_auc_score(group.bought, group.chance)
        assert (segment["name"], segment["rows"]) == (region, len(group))
        assert segment["metrics"]["auc"] == pytest.approx(auc)
        assert segment["intervals"]["auc"][0] < auc <= segment["intervals"]["auc"][1]
    *fifths, missing = by_column["price"]
    assert (missing["name"], missing["rows"]) == ("(missing)", rows.price.isna().sum())
    for segment in fifths:
        assert (
            rows.price.between(*map(float, segment["name"].split(" to "))).sum() == segment["rows"]
        )
    effects = {
        segment["name"]: segment for segment in manifests["score"].summary["effects"]["columns"]
    }
    assert np.corrcoef(np.transpose(effects["visits"]["points"]))[0, 1] > 0.9
    assert max(effects["region"]["means"].items(), key=lambda item: item[1])[0] == "south"


@pytest.mark.parametrize(
    ("requested", "message"),
    [
        ({"min": {"auc": 0.999}}, r"auc is 0\.9\d+, under min 0.999"),
        ({"max": {"log_loss": 0.01}}, "over max 0.01"),
        ({"min": {"log_loss": 0.5}}, "put it under max"),
        ({"min": {"r2": 0.5}}, 'no metric "r2"'),
        ({"by": "regoin"}, 'Did you mean "region"'),
    ],
)
def test_a_missed_limit_or_a_wrong_setting_fails_the_run_every_time(sales_csv, requested, message):
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            run_in_process(build_stages(sales_csv, score=score(**requested)))


def test_folds_score_every_row_by_a_model_that_has_not_seen_it(tmp_path):
    frame = generate_sales(300)
    frame.assign(bought=frame.bought.sample(frac=1, random_state=0).to_numpy()).to_csv(
        source := tmp_path / "noise.csv", index=False
    )
    manifests = run_in_process(build_stages(source, {"folds": 3}, score=score(by="region")))
    summary = manifests["score"].summary
    assert (manifests["forest"].summary["rows"], summary["rows"]) == ({"train": 300}, {"test": 300})
    assert [fold["rows"] for fold in summary["folds"]] == [100] * 3
    assert summary["metrics"]["auc"] == pytest.approx(0.5, abs=0.12)
    assert sum(fold["rows"] for fold in summary["segments"]["region"]) == 300
    rerun = run_in_process(build_stages(source, {"folds": 4}, score=score(by="region")))
    assert len(rerun["score"].summary["folds"]) == 4
    with pytest.raises(InputError, match="give test or folds"):
        run_in_process(build_stages(source, {"folds": 3, "test": 0.3}))


def test_models_scored_on_the_same_rows_are_ranked_with_paired_differences(sales_csv):
    pipeline = build_stages(sales_csv, target="amount")
    pipeline["stump"] = {**pipeline["forest"], "max_depth": 1}
    pipeline["twin"] = {**pipeline["forest"], "seed": 1}
    pipeline |= {f"score {name}": score(name) for name in ("stump", "forest", "twin")}
    pipeline["elsewhere"] = score(table="data")
    summaries = {name: manifest.summary for name, manifest in run_in_process(pipeline).items()}
    (board,) = build_leaderboards(pipeline, summaries)
    rows = list(format_leaderboard_rows(board))
    assert (board["metric"], rows[3][0]) == ("rmse", "stump")
    assert [row[-1] for row in rows[1:]] == ["", "could be chance", ""]
    low, high = summaries["score twin"]["intervals"]["rmse"]
    assert np.ptp(board["models"][1]["interval"]) < 0.6 * (high - low)


@pytest.mark.parametrize("rows", [2000, 30_000])
def test_replicates_give_the_standard_error_of_a_difference(rows):
    class Regressor:
        task, classes = "regress", ()

        def describe(self):
            return {}

    random, ratios = np.random.default_rng(0), []
    for _ in range(12):
        y_true, new_errors, current_errors = random.normal(size=(3, rows))
        a, b = (
            pairing.compute_metric_replicates(
                Regressor(), PredictionResult(y_true, errors), np.arange(rows) % 20
            )["mae"]
            for errors in (new_errors, current_errors)
        )
        each = np.abs(y_true - new_errors) - np.abs(y_true - current_errors)
        ratios.append(np.std(np.subtract(a, b)) / (each.std() / rows**0.5))
    assert np.mean(ratios) == pytest.approx(1, abs=0.12)


def test_two_refits_are_judged_before_them_on_rows_that_neither_had_seen(tmp_path):
    def run(rows, **forest):
        generate_sales(2000)[:rows].to_csv(source := tmp_path / f"{rows}.csv", index=False)
        gate = {"gate": {"metric": "rmse"}, "table": "split.test"}
        pipeline = build_stages(source, target="amount", whole={"kind": "refit", "model": "forest"})
        pipeline["keep"] = {"kind": "register", "model": "whole", "name": "sales", **gate}
        pipeline["forest"] |= forest
        return run_in_process(pipeline)

    first = run(1000, max_depth=1)
    assert woodlot.load_model("sales@champion").describe()["rows"] == 1000
    assert first["keep"].outputs[""].digest == first["whole"].outputs[""].digest
    second = run(2000)
    verdict = second["keep"].summary["registered"]["gate"]
    test_table = Table.open(second["split"].outputs["test"].folder).read().to_pandas()
    trained_on = Table.open(first["split"].outputs["train"].folder).read().to_pandas()
    fresh = test_table.merge(trained_on, how="left", indicator=True).query("_merge == 'left_only'")
    assert (verdict["passed"], verdict["rows"]) == (True, len(fresh))
    for role, manifests in (("new", second), ("current", first)):
        errors = woodlot.load_model(manifests["forest"].folder).predict(fresh) - fresh.amount
        assert verdict[role] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert woodlot.load_model("sales@champion").describe()["rows"] == 2000


def test_refitted_boosting_learns_from_every_row_and_keeps_what_was_chosen(sales_csv):
    pipeline = build_stages(sales_csv, whole={"kind": "refit", "model": "forest"})
    options = {"calibrate": "sigmoid", "threshold": {"recall": 0.9}, "members": 1}
    pipeline["forest"] = {"kind": "boost", "train": "split.train", **options}
    manifests = run_in_process(pipeline)
    before, after = (woodlot.load_model(manifests[name].folder) for name in ("forest", "whole"))
    assert (after.nodes[0].count_rows()[0], after.rounds) == (600, before.rounds)
    assert (after.threshold, after.positive) == (before.threshold, before.positive)
    assert after.calibration.to_json() == before.calibration.to_json()
    assert Store.get_default().read(manifests["whole"].key).outputs[""].digest == after.digest
    with pytest.raises(InputError, match="how .* was trained"):
        run_in_process(
            pipeline
            | {"whole": {"kind": "refit", "model": manifests["forest"].folder, "table": "data"}}
        )


def build_sql_stage(table, query="FROM t", **roles):
    return {"kind": "sql", "tables": {"t": table}, "query": query, "target": "bought", **roles}


def test_a_query_after_a_split_keeps_its_groups_apart_or_no_rows_are_held_out(sales_csv):
    def run_training(train, **extra_stages):
        pipeline = build_stages(sales_csv, {"group": "region"}, **extra_stages)
        pipeline["data"]["id"] = "region"
        pipeline["forest"] |= {"train": train, "calibrate": "sigmoid"}
        return run_in_process(pipeline)

    direct, retained = (
        run_training("split.train"),
        run_training("q", q=build_sql_stage("split.train", id="region")),
    )
    assert retained["forest"].outputs[""].digest == direct["forest"].outputs[""].digest
    with pytest.raises(InputError, match='no column "region", which group names'):
        run_training("q", q=build_sql_stage("split.train", "SELECT * EXCLUDE region FROM t"))


@pytest.mark.parametrize(
    "overrides",
    [
        {"whole": {"kind": "refit", "model": "forest"}, "score": score("whole")},
        {"q": build_sql_stage("split.test", "FROM t WHERE visits > 3"), "score": score(table="q")},
    ],
)
def test_folds_are_never_passed_over_for_the_training_rows(sales_csv, overrides):
    with pytest.raises(InputError, match="was trained on all the rows"):
        run_in_process(build_stages(sales_csv, {"folds": 3}, **overrides))


def test_a_positive_class_that_is_only_the_second_is_named(sales_csv):
    assert (
        join_notices(run_in_process(build_stages(sales_csv, score=score()))["score"], "positive")
        == ""
    )
    generate_sales().replace({"bought": {"yes": "fraud", "no": "ok"}}).to_csv(
        sales_csv, index=False
    )
    assert 'of "ok"' in join_notices(
        run_in_process(build_stages(sales_csv, score=score()))["score"], "positive"
    )
