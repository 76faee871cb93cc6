"""A forest's smoothed probabilities, and the warning when they lose to a constant."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.forest.tables import generate_mixed_table
from tests.pipelines import join_notices, run_in_process
from woodlot import ForestClassifier, WoodlotWarning, load_model
from woodlot.trees.ensemble.target import Target

FRAME, TARGETS = generate_mixed_table(400)


def generate_noise(row_count=600):
    """Few distinct rows a leaf and random labels: a forest is overconfident."""
    random = np.random.default_rng(0)
    return pd.DataFrame({"x": random.normal(size=row_count), "y": random.random(row_count) < 0.2})


@pytest.mark.parametrize("kind", ["two", "many"])
def test_probabilities_are_mixed_with_the_class_frequencies(kind, tmp_path):
    plain, smoothed = (
        ForestClassifier(4, random_state=0, **settings).fit(FRAME, TARGETS[kind])
        for settings in ({"smoothing": 0}, {})
    )
    fractions, probabilities = plain.predict_proba(FRAME), smoothed.predict_proba(FRAME)
    assert fractions.min() == 0 < probabilities.min()
    frequencies = TARGETS[kind].value_counts(normalize=True).sort_index().to_numpy()
    np.testing.assert_allclose(probabilities, 0.99 * fractions + 0.01 * frequencies, atol=1e-4)
    assert (smoothed.predict(FRAME) == smoothed.classes_[probabilities.argmax(axis=1)]).all()
    for index in range(len(frequencies)):
        contributions = smoothed.model_.contributions(FRAME[:20], index)
        np.testing.assert_allclose(contributions.sum(axis=1), probabilities[:20, index], atol=1e-6)
    smoothed.save(tmp_path / "smoothed")
    assert (load_model(tmp_path / "smoothed").predict_proba(FRAME) == probabilities).all()
    plain.save(tmp_path / "plain")
    assert "prior" not in json.loads((tmp_path / "plain/model.json").read_text())["target"]


def test_a_stored_prior_must_fit_the_classes():
    stored = Target("y", (0, 1), smoothing=0.1, prior=(1.0,)).to_json()
    with pytest.raises(ValueError, match="smoothing or prior"):
        Target.from_json(stored)


@pytest.mark.parametrize("calibrate", [None, "sigmoid"])
def test_a_log_loss_above_the_baselines_is_a_warning_that_calibration_ends(tmp_path, calibrate):
    frame = generate_noise()
    frame["y"] |= frame.x > 1.3
    frame.to_csv(source := tmp_path / "noise.csv", index=False)
    manifests = run_in_process(
        {
            "data": {"kind": "load", "source": str(source), "target": "y"},
            "split": {"kind": "split", "table": "data", "test": 0.5},
            "forest": {"kind": "forest", "train": "split.train", "calibrate": calibrate},
            "scores": {"kind": "evaluate", "model": "forest", "table": "split.test"},
        }
    )
    for stage in ("forest", "scores"):
        message = join_notices(manifests[stage], "worse_than_baseline")
        assert "calibrate: sigmoid" in message if calibrate is None else not message


def test_an_estimator_warns_by_its_out_of_bag_rows():
    frame = generate_noise()
    with pytest.warns(WoodlotWarning, match="out-of-bag log loss"):
        ForestClassifier(oob_score=True, random_state=0).fit(frame[["x"]], frame.y)
