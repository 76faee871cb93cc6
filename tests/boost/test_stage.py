"""The `boost` stage's offsets, functions, continuation and sparse rows, with the other stages."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

import woodlot
from tests.boost.pricing_tables import RISKS, generate_policies
from tests.boost.test_notebook import compute_expectile_loss
from tests.boost.test_training import train_model
from tests.forest.tables import store_table
from tests.pipelines import ROOT, join_notices, run_in_process, write_pipeline
from woodlot import BoostRegressor, InputError
from woodlot.compute.dask_executor import DaskExecutor
from woodlot.data.table import Table
from woodlot.schemas.leaderboard import build_leaderboards
from woodlot.tasks.user_code import unload_pipeline_modules

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")
FRAME, CLAIMS, _ = generate_policies(1500)
POISSON = {"loss": "poisson", "exposure": "years"}


def build_stages(directory, frame=FRAME, claims=CLAIMS, **boost):
    frame.assign(claims=claims).to_csv(directory / "policies.csv", index=False)
    return {
        "data": {
            "kind": "load",
            "source": str(directory / "policies.csv"),
            "target": "claims",
            "task": "regress",
        },
        "split": {"kind": "split", "table": "data"},
        "boost": {
            "kind": "boost",
            "train": "split.train",
            "rounds": 25,
            "learning_rate": 0.2,
            **boost,
        },
        "score": {"kind": "evaluate", "model": "boost", "table": "split.test"},
    }


def open_results(manifests):
    """Returns the model, its training rows and its test rows."""
    tables = (Table.open(manifests["split"].outputs[name].folder) for name in ("train", "test"))
    model = woodlot.load_model(manifests["boost"].outputs[""].folder)
    return model, *(table.read().to_pandas() for table in tables)


def test_a_rate_model_is_the_estimators_and_is_judged_by_its_deviance(tmp_path):
    stages = build_stages(tmp_path, **POISSON, monotone={"risk": RISKS}, interval=0.8)
    stages["export"] = {"kind": "export", "model": "boost", "optional": True}
    stages["refit"] = {"kind": "refit", "model": "boost"}
    manifests = run_in_process(stages)
    model, training, test = open_results(manifests)
    estimator = BoostRegressor(
        25,
        learning_rate=0.2,
        monotonic_cst={"risk": RISKS},
        interval=0.8,
        random_state=42,
        **POISSON,
    )
    assert (
        estimator.fit(training, training.pop("claims")).predict(test).tolist()
        == model.predict(test).tolist()
    )
    scores = manifests["score"].summary
    assert next(iter(scores["metrics"].items())) == (
        "poisson_deviance",
        pytest.approx(mean_poisson_deviance(test.claims, model.predict(test))),
    )
    constant = test.years * test.claims.sum() / test.years.sum()
    assert scores["baseline"]["poisson_deviance"] == pytest.approx(
        mean_poisson_deviance(test.claims, constant)
    )
    assert scores["baseline"]["gini"] == pytest.approx(0, abs=1e-9)
    assert np.all(np.diff(scores["figures"]["lift"]["predicted"]) > 0)
    assert "export.formats=onnx" in manifests["export"].headline


def test_a_gate_compares_quantile_models_by_the_pinball_loss(tmp_path):
    for rounds in (1, 25):
        stages = build_stages(tmp_path, loss="quantile", quantile=[0.2, 0.9], rounds=rounds)
        stages["register"] = {
            "kind": "register",
            "model": "boost",
            "name": "claims",
            "gate": {},
            "table": "split.test",
        }
        manifests = run_in_process(stages)
    model, _, test = open_results(manifests)
    table, gate = model.predict_table(test), manifests["register"].summary["registered"]["gate"]
    expected = np.mean(
        [
            mean_pinball_loss(test.claims, table[f"quantile_{level}"], alpha=level)
            for level in (0.2, 0.9)
        ]
    )
    assert (gate["passed"], gate["new"]) == (True, pytest.approx(expected))
    assert gate["finding"].startswith("pinball_loss")


def test_a_limit_measures_its_metric_for_any_model(tmp_path):
    stages = build_stages(tmp_path)
    stages["score"] |= {"max": {"tweedie_deviance": 1e-3}, "min": {"gini": 0.1}}
    with pytest.raises(InputError, match=r"rows: tweedie_deviance is [\d.,]+, over max 0.001.\n"):
        run_in_process(stages)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [POISSON, {"loss": "quantile", "quantile": [0.2, 0.9], "offset": "power"}]
)
def test_workers_give_one_process_model(tmp_path, dask_client, settings):
    table = store_table(tmp_path / "table", FRAME, CLAIMS.to_numpy(float), 3)
    settings = settings | {"rounds": 3, "interactions": [["age", "risk"]]}
    distributed = train_model(table, tmp_path / "a", DaskExecutor(dask_client), 2, **settings)
    assert distributed.facts["workers"] == 2
    assert distributed.digest == train_model(table, tmp_path / "b", **settings).digest


def test_functions_beside_the_pipeline_train_and_decide_reuse(tmp_path):
    source = "import numpy\nloss = lambda y, p: ((w := numpy.where(p > y, 1, {})) * (p - y), w)\n"
    stages = build_stages(tmp_path, loss_function="pricing_losses:loss", stopping_metric="mae")
    path, results = write_pipeline(tmp_path, {"stages": stages}), []
    for weight in ("1.25", "9.0"):
        (tmp_path / "pricing_losses.py").write_text(source.format(weight))
        results.append(run_in_process(path))
        unload_pipeline_modules()
    model, training, test = open_results(results[1])
    estimator = BoostRegressor(25, learning_rate=0.2, loss=compute_expectile_loss, random_state=42)
    estimator.fit(training, training.pop("claims"), eval_metric="mae")
    assert results[0]["boost"].key != results[1]["boost"].key
    assert (model.predict(test).tolist(), model.facts["loss_name"]) == (
        estimator.predict(test).tolist(),
        "mae",
    )


def test_a_continued_models_training_rows_include_the_earlier_ones(tmp_path):
    first = run_in_process(stages := build_stages(tmp_path, **POISSON))
    earlier, training, _ = open_results(first)
    training.to_csv(tmp_path / "earlier.csv", index=False)
    stages = build_stages(
        tmp_path,
        *generate_policies(900, 1)[:2],
        **POISSON,
        start_from=first["boost"].outputs[""].folder,
    )
    stages["earlier"] = {**stages["data"], "source": str(tmp_path / "earlier.csv")}
    stages["score"]["table"] = "earlier"
    stages["refit"] = {"kind": "refit", "model": "boost"}
    manifests = run_in_process(stages)
    model = open_results(manifests)[0]
    assert model.facts["start_from"] == earlier.digest
    assert earlier.rounds < model.rounds == manifests["refit"].summary["model"]["rounds"]
    assert manifests["score"].summary["scored_on"] == f"{len(training):,} training rows"


def test_libsvm_rows_train_trees_that_are_explained_and_exported(tmp_path):
    random = np.random.default_rng(0)
    values = random.random((900, 150)).round(2) * (random.random((900, 150)) < 0.08)
    labels = values[:, 7] + values[:, 140] > 0
    dump_svmlight_file(values, labels, str(path := tmp_path / "rows.libsvm"))
    stages = build_stages(tmp_path) | {"data": {"kind": "load", "source": str(path)}}
    stages["export"] = {
        "kind": "export",
        "model": "boost",
        "table": "split.test",
        "formats": ["treelite", "json"],
    }
    manifests = run_in_process(stages)
    model = woodlot.load_model(manifests["boost"].outputs[""].folder)
    assert manifests["score"].summary["metrics"]["auc"] > 0.99
    assert (model.predict(path) == load_svmlight_file(str(path))[1]).mean() > 0.99
    reasons = model.explain({"features": ["140:0.9 100000:1"]}).to_pylist()[0]
    assert max(reasons, key=reasons.get) == "features.140"
    assert "features.7" in model.trees[0].to_text() + model.trees[1].to_text()
    with pytest.raises(InputError, match="cannot express sparse rows"):
        model.export(tmp_path, "onnx")


@pytest.mark.slow
def test_the_pricing_example_beats_the_mean_rate(tmp_path, shared_data):
    (tmp_path / "data").symlink_to(shared_data / "car-insurance")
    (path := tmp_path / "pipeline.yaml").write_text(
        (ROOT / "deployments/car-insurance.yaml").read_text()
    )
    manifests = run_in_process(path)
    summaries = {name: manifests[name].summary for name in ("glm_score", "boost_score")}
    for summary in summaries.values():
        assert summary["metrics"]["poisson_deviance"] < summary["baseline"]["poisson_deviance"]
    (board,) = build_leaderboards({name: {"model": name} for name in summaries}, summaries)
    assert board["metric"] == "poisson_deviance"
    assert not join_notices(manifests["data"], "leak")


def test_quantiles_are_logged_and_monitored_by_their_loss(tmp_path):
    frame = FRAME.assign(policy=np.arange(len(FRAME)))
    stages = build_stages(tmp_path, frame, loss="quantile", quantile=[0.2, 0.9], offset="power")
    stages["data"]["id"] = "policy"
    output = str(tmp_path / "scores.csv")
    stages["predict"] = {
        "kind": "predict",
        "model": "boost",
        "table": "split.test",
        "out": output,
        "log": "claims",
        "reasons": 1,
    }
    first = run_in_process(stages)
    stages["monitor"] = {
        "kind": "monitor",
        "log": "claims",
        "labels": "data",
        "max": {"poisson_deviance": 99},
    }
    del stages["predict"]
    metrics = run_in_process(stages)["monitor"].summary["monitored"]["judged"]["metrics"]
    assert metrics["pinball_loss"] == pytest.approx(
        first["score"].summary["metrics"]["pinball_loss"]
    )
    assert "poisson_deviance" in metrics
    assert "policy,prediction,quantile_0.2,quantile_0.9,reason_1" in Path(
        output
    ).read_text().replace('"', "")


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize(("rounds", "is_noted"), [(3, True), (2000, False)])
def test_a_round_limit_that_ends_boosting_early_is_noted(tmp_path, members, rounds, is_noted):
    manifests = run_in_process(build_stages(tmp_path, rounds=rounds, members=members))
    message = join_notices(manifests["boost"], "rounds")
    assert (f"still falling after {rounds:,} rounds" in message) == is_noted
