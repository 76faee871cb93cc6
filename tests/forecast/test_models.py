import json
from dataclasses import replace

import numpy as np
import pytest

from tests.forecast.series import (
    create_quick_training,
    join_messages,
    make_weekly_series,
    predict_frame,
)
from woodlot import load_model, progress
from woodlot.errors import InputError
from woodlot.forecast.paddle import runtime
from woodlot.forecast.paddle.catalog import ARCHITECTURES
from woodlot.models.interface import Model

SMALL = {
    "informer": {"d_model": 8, "nhead": 2, "ffn_channels": 8},
    "nhits": {"layer_widths": 16},
    "nbeats": {"layer_widths": 16},
    "tft": {"hidden_size": 8},
    "deepar": {"hidden_size": 8},
}


@pytest.fixture
def rich(read):
    """Two targets, with a known and an observed covariate."""
    random = np.random.default_rng(0)
    frame = make_weekly_series(104).assign(
        z=make_weekly_series(104, seed=1).y * 50, plan=random.random(104)
    )
    frame["sky"] = random.choice(["sun", "rain"], 104)
    frame.loc[100:, ["y", "z"]] = np.nan
    return read(frame, target=["y", "z"], known="plan", observed="sky")


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.requires("paddle")
def test_each_model_round_trips_and_reads_the_covariates_it_claims(
    name, rich, paddle, tmp_path, reported
):
    model = create_quick_training(
        rich, paddle, model=name, candidates=[], options=SMALL.get(name, {})
    ).run()
    before = predict_frame(model, rich, paddle)
    model.save(str(tmp_path / "model"))
    opened = load_model(tmp_path / "model")
    assert opened.describe()["summary"] in repr(opened)
    assert isinstance(opened, Model)
    assert opened.digest == model.digest
    assert predict_frame(opened, rich, paddle).equals(before)
    assert before.target.tolist() == ["y", "z"] * 4
    assert np.allclose(before.groupby("target").prediction.mean(), [100, 5000], rtol=0.6)

    def changes_forecast(rows, column):
        changed = rich.covariates.copy()
        changed[rows, column] = 1 - changed[rows, column]
        return not predict_frame(opened, replace(rich, covariates=changed), paddle).equals(before)

    claims = ARCHITECTURES[name]
    assert changes_forecast(slice(100, None), 0) == (claims.known == "future")
    assert changes_forecast(slice(90, 100), 0) == (claims.known != "ignored")
    assert changes_forecast(slice(90, 100), 1) == claims.observed
    ignores = claims.known != "future" or not claims.observed
    assert bool(join_messages(reported, "ignored_covariates")) == ignores


@pytest.mark.requires("paddle")
def test_tft_runs_without_a_known_covariate(read, paddle, reported):
    panel = read(make_weekly_series(80))
    model = create_quick_training(panel, paddle, model="tft", options=SMALL["tft"]).run()
    assert np.isfinite(predict_frame(model, panel, paddle).prediction).all()
    assert join_messages(reported, "calendar")


@pytest.mark.requires("paddle")
def test_a_stored_model_is_json_and_arrays_and_damage_is_noticed(read, paddle, tmp_path):
    directory = tmp_path / "model"
    create_quick_training(read(make_weekly_series()), paddle).run().save(str(directory))
    assert {path.name for path in directory.rglob("*.*")} == {"model.json", "weights.npz"}
    assert json.loads((directory / "model.json").read_text())["family"] == "forecast"
    weights = dict(np.load(directory / "blend/0-mlp/weights.npz", allow_pickle=False))
    for damaged in ({name: 2 * array for name, array in weights.items()}, {"w": np.array([{}])}):
        np.savez(directory / "blend/0-mlp/weights.npz", **damaged)
        with pytest.raises(InputError, match="is damaged"):
            load_model(directory)


@pytest.mark.requires("paddle")
def test_progress_is_reported_by_epoch(read, paddle):
    events = []
    with progress.listen(lambda *step: events.append(step)):
        model = create_quick_training(read(make_weekly_series()), paddle, max_epochs=3).run()
    assert events == [("epochs", 1, 3), ("epochs", 2, 3), ("epochs", 3, 3)]
    assert len(model.describe()["loss_curve"]["validation"]) == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rate": 1e30}, r"(?s)NaN.*Lower learning_rate"),
        ({"options": {"hiden_config": [4]}}, 'Did you mean "hidden_config"'),
        ({"model": "scinet", "in_chunk_len": 15}, "SCINet cannot run with in_chunk_len 15"),
    ],
)
@pytest.mark.requires("paddle")
def test_a_failed_training_is_an_error_with_advice(read, paddle, settings, message):
    with pytest.raises(InputError, match=message):
        create_quick_training(read(make_weekly_series()), paddle, **settings).run()


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if name != "nhits"])
def test_weights_trained_on_the_chosen_gpu_forecast_on_the_cpu(name, rich, paddle):
    from woodlot.compute.gpu.visibility import get_visible_gpus

    uuid = get_visible_gpus().gpus[-1].uuid
    with runtime.start(uuid) as gpu:
        model = create_quick_training(rich, gpu, model=name, options=SMALL.get(name, {})).run()
        there = predict_frame(model, rich, gpu).prediction
    assert uuid in model.describe()["device"]
    assert np.allclose(predict_frame(model, rich, paddle).prediction, there, rtol=0.05)
