"""What a run that nobody watches may promote, and when it may touch anything."""

import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.pipelines import (
    build_forest_pipeline,
    generate_sales,
    invoke_command,
    invoke_json_command,
)
from woodlot.flows.execution import effects
from woodlot.learning.predictions import PredictionResult
from woodlot.models.gate import run_paired_test
from woodlot.models.scorecard import find_insignificant_metric
from woodlot.schemas.stages.register import Gate
from woodlot.store.artifacts import Store
from woodlot.store.registry import Registry
from woodlot.tasks.kinds import read_pipeline

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")
WEAK, STRONG = {"max_depth": 1, "trees": 1}, {"max_depth": 6, "trees": 30}


def build_registering_pipeline(source, cluster, register=(), **forest):
    pipeline = build_forest_pipeline(source, cluster=cluster, **forest)
    del pipeline["stages"]["export"]
    pipeline["stages"]["register"] = {"kind": "register", "model": "forest", "name": "sales"}
    pipeline["stages"]["register"].update(register)
    return pipeline


def test_a_run_whose_check_fails_changes_nothing_outside(cluster, tmp_path):
    frame = generate_sales()
    frame.assign(bought=np.random.default_rng(1).permutation(frame.bought)).to_csv(
        tmp_path / "noise.csv", index=False
    )
    pipeline = build_registering_pipeline(tmp_path / "noise.csv", cluster)
    stages, out = pipeline["stages"], tmp_path / "out"
    stages["export"] = {"kind": "export", "model": "forest", "out": str(out)}
    stages["predict"] = {
        "kind": "predict",
        "model": "forest",
        "table": "data",
        "out": str(out / "p.csv"),
    }
    # The check comes last, and has the most to wait for.
    stages["other"] = {"kind": "forest", "train": "split.train", "trees": 200, "seed": 1}
    stages["check"] = {
        **stages.pop("score"),
        "model": "other",
        "fail_on": "no_better_than_baseline",
    }
    with pytest.raises(woodlot.InputError, match="may be no better than answering"):
        woodlot.run(pipeline)
    assert (Registry(Store.get_default()).list_names(), out.exists()) == ([], False)
    assert woodlot.run(pipeline, set=["check.fail_on=[]"]).registered["promoted"]
    assert len(pd.read_csv(out / "p.csv")) == 600
    assert (out / "model.treelite").is_file()


def test_effects_wait_for_every_check_that_need_not_wait_for_them():
    vertex = {
        "name": "m",
        "project": "p",
        "location": "l",
        "staging": "gs://b",
        "serving_image": "gcr.io/p/i",
    }
    stages = {
        "data": {"kind": "load", "source": "sample:iris", "target": "species"},
        "forest": {"kind": "forest", "train": "data"},
        "upload": {"kind": "upload", "model": "forest", **vertex},
        "register": {"kind": "register", "model": "forest", "name": "m"},
        "before": {"kind": "evaluate", "model": "forest", "table": "data"},
        "after": {"kind": "evaluate", "model": "register", "table": "data"},
    }
    pipeline, order = read_pipeline({"stages": stages}), []
    assert (
        effects.find_startable_stages(pipeline, ["data", "forest", "before"], ["data", "forest"])
        == []
    )
    while turn := effects.find_startable_stages(pipeline, order, order):
        order += turn
    assert order == ["data", "forest", "before", "register", "after", "upload"]


class Noise:
    def __init__(self, probabilities):
        self.classes, self.baseline = list(range(len(probabilities))), list(probabilities) or 0.0
        self.task = "classify" if self.classes else "regress"

    def describe(self):
        return {"baseline": self.baseline}

    def generate_predictions(self, random, rows, signal):
        if not self.classes:
            y_true = random.normal(size=rows)
            return PredictionResult(y_true, 0.1 * random.normal(size=rows) + 0.2 * signal * y_true)
        y_true = random.choice(self.classes, rows, p=self.baseline)
        probabilities = random.random((rows, len(self.classes)))
        probabilities[np.arange(rows), y_true] += signal / 2
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return PredictionResult(y_true, probabilities.argmax(axis=1), probabilities)


@pytest.mark.parametrize(
    "probabilities", [(), (0.5, 0.5), (0.97, 0.03), (0.4, 0.3, 0.3), (0.1,) * 10]
)
def test_noise_fails_the_baseline_nineteen_times_in_twenty_and_signal_passes(probabilities):
    model, random = Noise(probabilities), np.random.default_rng(0)

    def count_passes(rows, signal, runs):
        return sum(
            not find_insignificant_metric(model, model.generate_predictions(random, rows, signal))
            for _ in range(runs)
        )

    assert max(count_passes(rows, 0, 400) for rows in (40, 300)) <= 20
    assert count_passes(1000, 1, 20) == 20


def test_a_leaky_model_replaces_no_champion_unless_that_is_accepted(
    in_process_cluster, sales_csv, tmp_path
):
    honest = woodlot.run(build_registering_pipeline(sales_csv, in_process_cluster))
    frame = generate_sales(seed=1)
    frame.assign(paid=frame.bought.map({"yes": "card", "no": "none"})).to_csv(
        sales_csv, index=False
    )
    for gate in ({}, {"gate": {"metric": "auc"}, "table": "split.test"}):
        with pytest.warns(
            woodlot.WoodlotWarning, match="(?s)does not replace sales@1.*accept: leak"
        ):
            leaky = woodlot.run(build_registering_pipeline(sales_csv, in_process_cluster, gate))
        assert (leaky.metrics["auc"], leaky.registered["promoted"]) == (1, False)
        assert (
            leaky.model_digest == woodlot.load_model("sales@latest").digest == honest.model_digest
        )
    accepted = woodlot.run(
        build_registering_pipeline(sales_csv, in_process_cluster, {**gate, "accept": "leak"})
    )
    assert woodlot.load_model("sales@latest").digest == accepted.model_digest != honest.model_digest


@pytest.fixture
def weekly(in_process_cluster, tmp_path):
    days = pd.date_range("2026-03-01", "2026-03-20")
    for number, day in enumerate(days):
        generate_sales(150, number).assign(day=day).to_csv(
            tmp_path / f"{day:%Y-%m-%d}.csv", index=False
        )

    def run(date, time=None, gate=(), **forest):
        register = {"gate": {"metric": "auc", **dict(gate)}, "table": "split.test"}
        pipeline = build_registering_pipeline(
            tmp_path / "{date-10..date-1}.csv", in_process_cluster, register, **forest
        )
        pipeline["stages"]["data"]["id"] = "day"
        pipeline["stages"]["split"]["time"] = time
        return woodlot.run(pipeline, date=date)

    return run


def test_on_dated_files_a_random_split_opens_no_gate_and_the_advice_works(weekly):
    weekly("2026-03-11", **WEAK)
    shut = weekly("2026-03-14", **STRONG)
    assert not shut.registered["promoted"]
    assert "Split by time" in shut.registered["gate"]["finding"]
    repeated = woodlot.run(shut.report.replace("report.html", "pipeline.yaml"))
    assert not repeated.registered["promoted"]
    passed = weekly("2026-03-14", time="day", **STRONG).registered
    assert (passed["promoted"], passed["gate"]["rows"]) == (True, 300)


def test_the_gate_counts_only_rows_later_than_both_models_have_seen(weekly):
    weekly("2026-03-13", **WEAK)
    later = weekly("2026-03-14", time="day", **STRONG).registered["gate"]
    assert "150 rows after 2026-03-12" in later["finding"]
    earlier = weekly("2026-03-12", time="day", gate={"min_gain": -0.5}, **STRONG).registered
    assert (earlier["promoted"], "has 0 rows" in earlier["gate"]["finding"]) == (False, True)
    assert weekly("2026-03-21", gate={"time": False, "min_gain": -0.5}).registered["promoted"]


@pytest.mark.parametrize(
    ("gain", "min_gain", "count_passes"),
    [
        (0, 0, False),
        (0, -0.05, True),
        (-0.02, -0.05, True),
        (-0.045, -0.05, False),
        (0, -0.001, False),
    ],
)
def test_a_negative_min_gain_holds_the_gains_lower_bound(gain, min_gain, count_passes):
    noise = np.random.default_rng(0).normal(0, 0.3, 2000)
    gains = noise - noise.mean() + gain
    gate, group = Gate(metric="accuracy", min_gain=min_gain), np.arange(2000) % 20
    assert (
        run_paired_test(gate, lambda row_mask: [gains[row_mask].mean(), 0], group, "").passed
        == count_passes
    )


def test_models_that_read_dates_differently_are_two_models_everywhere(in_process_cluster, tmp_path):
    frame = generate_sales().assign(
        day=pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(600), "D")
    )
    runs = []
    for date_format, trees in (("%d/%m/%Y", 3), ("%m/%d/%Y", 3), ("%m/%d/%Y", 3)):
        frame.to_csv(tmp_path / "sales.csv", index=False, date_format=date_format)
        pipeline = build_registering_pipeline(
            tmp_path / "sales.csv", in_process_cluster, trees=trees
        )
        runs.append(woodlot.run(pipeline, force=True))
    assert len({run.model_digest for run in runs}) == 1
    same = [invoke_json_command("diff", run.run, runs[2].run)["same_model"] for run in runs[:2]]
    assert same == [False, True]
    assert "sales@1 again" in invoke_command("models", "rollback", "sales").stdout
