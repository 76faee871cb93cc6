"""Pipelines on labels that are coin tosses, where any score above chance is a leak."""

import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.pipelines import build_plan, join_notices, run_in_process
from woodlot import InputError
from woodlot.data.table import Table
from woodlot.schemas.leaderboard import build_leaderboards

FOREST = {"kind": "forest", "train": "split.train", "trees": 10}


def generate_customers(customer_count=200, seed=0):
    """Five near-identical rows for each customer, all on one day, with one random label."""
    random, customer = np.random.default_rng(seed), np.repeat(np.arange(customer_count), 5)
    features = random.normal(size=(customer_count, 4))[customer]
    frame = pd.DataFrame(features + random.normal(0, 0.01, features.shape)).add_prefix("x")
    labels = random.integers(0, 2, customer_count)[customer]
    return frame.assign(customer=customer, day=customer // 2, y=labels)


@pytest.fixture
def build_stages(tmp_path):
    def build_stages(frame=None, ids=("customer", "day"), **split):
        frame = generate_customers() if frame is None else frame
        frame.to_csv(source := tmp_path / "rows.csv", index=False)
        return {
            "data": {"kind": "load", "source": str(source), "target": "y", "id": list(ids)},
            "split": {"kind": "split", "table": "data", **split},
        }

    return build_stages


def read_output(manifest, name):
    return Table.open(manifest.outputs[name].folder).read().to_pandas()


def evaluate(model, table="split.test", **limits):
    return {"kind": "evaluate", "model": model, "table": table, "explain": False, **limits}


def register(model, metric="auc", **settings):
    gate = {"gate": {"metric": metric}, "table": "split.test"}
    return {"kind": "register", "model": model, "name": "m", **gate, **settings}


@pytest.mark.parametrize("first_split", [{"group": "customer"}, {"time": "day"}])
@pytest.mark.parametrize("second_split", [{"folds": 3}, {"test": 0.4}])
def test_a_second_split_inherits_from_the_first(build_stages, first_split, second_split):
    stages = build_stages(**first_split)
    stages["second"] = {"kind": "split", "table": "split.train", **second_split}
    stages |= {"m": FOREST | {"train": "second.train"}, "score": evaluate("m", "second.test")}
    assert run_in_process(stages)["score"].summary["metrics"]["auc"] == pytest.approx(0.5, abs=0.17)


def test_a_split_inherits_from_every_split_before_it_through_a_query(build_stages):
    frame = generate_customers().assign(day=np.tile(np.arange(100), 10))
    stages = build_stages(frame, time="day", gap=3)
    roles = {"target": "y", "id": ["customer", "day"]}
    stages["second"] = {"kind": "split", "table": "split.train", "group": "customer"}
    stages["query"] = {"kind": "sql", "tables": {"t": "second.train"}, "query": "FROM t", **roles}
    stages["third"] = {"kind": "split", "table": "query"}
    third = run_in_process(stages)["third"]
    training, test = read_output(third, "train"), read_output(third, "test")
    assert training.day.max() + 3 < test.day.min()
    assert not set(training.customer) & set(test.customer)
    with pytest.raises(InputError, match="gap needs a column"):
        build_plan(build_stages(gap=3))


@pytest.mark.parametrize("split", [{"group": "customer"}, {"time": "day", "gap": 5}])
def test_linear_early_stopping_inherits_from_the_split(build_stages, split):
    frame = generate_customers().assign(name=lambda rows: "c" + rows.customer.astype(str))
    linear = {"kind": "linear", "train": "split.train", "early_stopping": 3, "solver": "lbfgs"}
    manifests = run_in_process(build_stages(frame, **split) | {"m": linear})
    # On random rows, a weight for each name takes the validation loss to 0.3.
    assert min(manifests["m"].summary["model"]["loss_curve"]["validation"]) > 0.6


def test_a_linear_refit_keeps_the_best_epoch_and_holds_no_rows_out(build_stages):
    linear = {"kind": "linear", "train": "split.train", "early_stopping": 2}
    stages = build_stages(time="day") | {"m": linear, "whole": {"kind": "refit", "model": "m"}}
    manifests = run_in_process(stages)
    before, after = (manifests[name].summary["model"]["loss_curve"] for name in ("m", "whole"))
    assert list(after) == ["training"]
    assert len(after["training"]) == 1 + np.argmin(before["validation"])
    assert join_notices(manifests["whole"], "not_converged") == ""


@pytest.mark.parametrize("weight", [None, "w"])
def test_boosting_learns_nothing_from_the_gap_before_its_validation_rows(build_stages, weight):
    day = np.arange(1000)
    frame = pd.DataFrame({"day": day, "x": day % 7, "w": 2.5, "y": day % 7 + 0.5})
    frame.loc[day[540:640], "y"] += 1000
    stages = build_stages(frame, ["day"], time="day", gap=100, test=0.1)
    stages["data"]["weight"] = weight
    stages["m"] = {"kind": "boost", "train": "split.train", "validation": 0.2, "rounds": 300}
    model = woodlot.load_model(run_in_process(stages)["m"].folder)
    assert model.predict(frame[:7]) == pytest.approx(frame.y[:7], abs=0.1)


def test_a_forest_chooses_its_threshold_on_held_out_groups(build_stages):
    stages = build_stages(group="customer") | {"m": FOREST | {"threshold": {"recall": 0.9}}}
    manifests = run_in_process(stages | {"score": evaluate("m")})
    description = manifests["m"].summary["model"]
    assert manifests["score"].summary["metrics"]["recall"] > 0.75  # Out-of-bag rows give 0.2.
    assert description["settings"]["threshold"]["recall"] == 0.9
    assert "out_of_bag" not in description


def test_no_limit_passes_on_training_rows(build_stages):
    stages = build_stages(generate_customers(1000)[::5]) | {"m": FOREST}
    stages["whole"] = {"kind": "refit", "model": "m"}
    stages["copy"] = {"kind": "load", "source": stages["data"]["source"], "like": "data"}
    stages["all"] = FOREST | {"train": "data"}
    for model, table in (("whole", "split.test"), ("m", "split.train"), ("all", "copy")):
        with pytest.raises(InputError, match=r"cannot be checked.* [\d,]+ training rows\."):
            run_in_process(stages | {"score": evaluate(model, table, min={"auc": 0.9})})
    with pytest.raises(InputError, match=r"violates a limit on 200 held-out rows: auc is 0\.[45]"):
        run_in_process(stages | {"score": evaluate("m", "data", min={"auc": 0.8})})

    stages |= {"honest": evaluate("m"), "flattered": evaluate("whole")}
    summaries = {name: manifest.summary for name, manifest in run_in_process(stages).items()}
    assert summaries["flattered"]["scored_on"] == "200 training rows"
    assert summaries["honest"]["scored_on"] == "200 held-out rows"
    assert build_leaderboards(stages, summaries) == []


def test_equal_rows_are_training_rows_only_if_they_are_no_coincidence(build_stages, tmp_path):
    x = np.random.default_rng(0).integers(0, 4, 600)
    frame = pd.DataFrame({"x": x, "z": x % 2, "y": x > 1})
    frame[400:].to_csv(tmp_path / "new.csv", index=False)
    stages = build_stages(frame[:400], ()) | {"m": FOREST | {"train": "data"}}
    stages["new"] = {"kind": "load", "source": str(tmp_path / "new.csv"), "like": "data"}
    manifests = run_in_process(stages | {"new_score": evaluate("m", "new"), "score": evaluate("m")})
    assert manifests["new_score"].summary["scored_on"] == "200 held-out rows"
    assert manifests["score"].summary["scored_on"] == "80 training rows"


def test_the_gate_leaves_out_groups_that_the_champion_trained_on(build_stages):
    frame = generate_customers(600)
    stages = build_stages(frame, group="customer", seed=1)
    first = run_in_process(stages | {"m": FOREST, "register": register("m")})
    trained_on = set(read_output(first["split"], "train").customer)

    # The same customers again, with other rows, and a feature that predicts the label.
    noise = np.random.default_rng(1).normal(size=len(frame))
    frame = frame.assign(x0=frame.x0 + 0.01 * noise, signal=frame.y + 0.4 * noise)
    stages = build_stages(frame, group="customer", seed=2, test=0.5)
    second = run_in_process(
        stages | {"m": FOREST, "register": register("m"), "old": evaluate("m@1")}
    )
    verdict = second["register"].summary["registered"]["gate"]
    unseen_count = (~read_output(second["split"], "test").customer.isin(trained_on)).sum()
    assert (verdict["passed"], verdict["rows"]) == (True, unseen_count)
    assert verdict["current"] == pytest.approx(0.5, abs=0.15)
    assert second["old"].summary["held_out"]["metrics"]["auc"] == pytest.approx(verdict["current"])

    # A random split flatters the challenger, which has seen every group.
    third = run_in_process(build_stages(frame) | {"m": FOREST, "register": register("m")})
    assert 'have a "customer" that was trained on' in join_notices(third["register"], "gate_unsure")


def test_the_gate_counts_only_rows_beyond_the_gap(build_stages):
    for test, gap in ((0.2, None), (0.3, 12)):
        stages = build_stages(time="day", test=test, gap=gap)
        manifests = run_in_process(stages | {"m": FOREST, "register": register("m")})
    finding = manifests["register"].summary["registered"]["gate"]["finding"]
    assert "on 80 rows after 91.0" in finding  # The champion trained until day 79.


def test_a_first_version_with_a_leak_is_not_promoted(build_stages):
    frame = generate_customers().assign(refund=lambda rows: rows.y * 5 + rows.x0 / 100)
    stages = build_stages(frame) | {"m": FOREST, "register": register("m")}
    manifest = run_in_process(stages)["register"]
    assert (manifest.summary["registered"]["promoted"], manifest.outputs) == (False, {})
    assert "does not become m@champion" in join_notices(manifest, "leak")
    for address in ("m@champion", "m@latest"):
        with pytest.raises(InputError, match="none of its versions has been promoted"):
            woodlot.load_model(address)
    with pytest.raises(InputError, match='reads "register", which has no output'):
        run_in_process(stages | {"export": {"kind": "export", "model": "register"}})
    run_in_process(stages | {"register": register("m", accept="leak")})
    assert woodlot.load_model("m@champion").family == "forest"


def test_intervals_count_groups_rather_than_their_rows(build_stages):
    frame = generate_customers(60).loc[lambda rows: rows.index.repeat(8)]
    stages = build_stages(frame, group="customer", test=0.25)
    stages |= {"forest": FOREST, "scores": evaluate("forest") | {"by": ["all"]}}
    frame.assign(all="rows").to_csv(stages["data"]["source"], index=False)
    stages["data"]["id"].append("all")
    summary = run_in_process(stages)["scores"].summary
    # 15 customers give a standard error near 0.13, and 600 independent rows one of 0.02.
    for scores in (summary, summary["segments"]["all"][0]):
        low, high = scores["intervals"]["accuracy"]
        assert 0.35 < high - low < 0.7
