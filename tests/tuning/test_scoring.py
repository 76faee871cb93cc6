"""The rows that trials are scored on: folds, and out-of-bag rows."""

from collections import Counter

import numpy as np
import pytest

from tests.pipelines import generate_sales
from woodlot import InputError, notices
from woodlot.data.load.loader import load_checked
from woodlot.executor import ThreadExecutor
from woodlot.forest import defaults, trial_scores
from woodlot.forest.parameters import resolve_tree_parameters
from woodlot.forest.training import ForestLearner
from woodlot.learning.folds import assign_folds
from woodlot.learning.masks import Holdout
from woodlot.learning.predictions import PredictionResult
from woodlot.learning.splitting import divide
from woodlot.models.scorecard import estimate_metrics
from woodlot.schemas.stages.forest import ForestSettings
from woodlot.schemas.stages.load import Load
from woodlot.store.artifacts import Store
from woodlot.trees import training_cache


@pytest.fixture
def load(tmp_path_factory):
    def from_frame(frame, files=1):
        directory = tmp_path_factory.mktemp("table")
        for index, rows in enumerate(np.array_split(np.arange(len(frame)), files)):
            frame.iloc[rows].to_csv(directory / f"{index}.csv", index=False)
        settings = Load(source=str(directory / "*.csv"), target="bought", exclude="amount")
        with notices.collect():
            return load_checked(settings, str(directory / "table"), ThreadExecutor(1)).table

    return from_frame


def test_folds_keep_each_classs_share_and_follow_the_seed_not_the_files(load):
    frame = generate_sales().sort_values("bought")
    frame.iloc[:5, -1] = "rare"
    complete, cut = load(frame), load(frame, files=7)
    dealt = assign_folds(complete, 5, 1, [], ThreadExecutor(1))
    assert np.bincount(dealt).tolist() == [120] * 5
    for label in complete.classes:
        assert np.ptp(np.bincount(dealt[frame.bought == label], minlength=5)) <= 1
    assert (dealt == assign_folds(cut, 5, 1, [], ThreadExecutor(1))).all()
    assert (dealt != assign_folds(complete, 5, 2, [], ThreadExecutor(1))).any()


def test_a_fold_is_the_same_table_as_its_rows_loaded_alone(load, tmp_path):
    frame = generate_sales()
    expected_mask = (np.arange(600) > 200) & (np.arange(600) % 3 == 0)
    table = load(frame, files=7)
    holdout = Holdout.from_masks(table, ~expected_mask, expected_mask)
    sides = divide(table, holdout, str(tmp_path), ThreadExecutor(2))[0]
    for part, rows in zip(sides, (~expected_mask, expected_mask), strict=True):
        alone = load(frame[rows])
        assert (part.digest, part.read()) == (alone.digest, alone.read())


def test_a_huge_group_leaves_no_fold_empty_and_too_few_are_refused(load):
    frame = generate_sales().assign(shop=["a"] * 596 + ["b", "b", "c", "d"])
    table = load(frame)
    dealt = assign_folds(table, 4, 1, ["shop"], ThreadExecutor(1))
    assert sorted(Counter(dealt).values()) == [1, 1, 2, 596]
    with pytest.raises(InputError, match='"shop" has 4 values, too few for 5 folds'):
        assign_folds(table, 5, 1, ["shop"], ThreadExecutor(1))


@pytest.mark.parametrize("rows_per_tree", [0.3, 0.7, None])
def test_a_row_has_the_same_out_of_bag_voters_whatever_a_tree_draws(rows_per_tree, load, tmp_path):
    frame, cache, executor = (
        generate_sales(),
        Store.get_default().get_cache_directory,
        ThreadExecutor(2),
    )
    table, settings = load(frame), ForestSettings(trees=6, rows_per_tree=rows_per_tree, smoothing=0)
    grown = ForestLearner(cache).fit(table, settings, executor)
    grown.save(tmp_path / "model")
    model, *outputs = trial_scores.predict_out_of_bag(
        str(tmp_path / "model"), table, settings, executor, cache
    )
    predictions = PredictionResult.from_predictions(model, *outputs)

    data = training_cache.open_training_set(
        cache(training_cache.compute_key(table, defaults.resolve_bins(settings, 600, 3)))
    )
    trial_parameters, full = (
        resolve_tree_parameters(forest_settings, data)
        for forest_settings in (settings, ForestSettings())
    )
    voters = np.array([full.draw_row_counts(tree, 600) == 0 for tree in range(6)])
    assert not any(
        trial_parameters.draw_row_counts(tree, 600)[voters[tree]].any() for tree in range(6)
    )
    model_shards = (grown.load_shard(tmp_path / "model", tree, 6) for tree in range(6))
    votes = np.array(
        [
            6 * model_shard.predict_from_votes(model_shard.predict_partial_sums(frame))[:, 1]
            for model_shard in model_shards
        ]
    )
    judged = voters.any(axis=0)
    expected = (votes * voters).sum(axis=0)[judged] / voters.sum(axis=0)[judged]
    assert predictions.probabilities[:, 1] == pytest.approx(expected)
    accuracy = np.mean((expected > 0.5) == (frame.bought[judged] == "yes"))
    assert estimate_metrics(model, predictions)["accuracy"].value == pytest.approx(
        accuracy, abs=0.01
    )
