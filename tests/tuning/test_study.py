import random
import time

import pytest

from woodlot.schemas.stages.tune import Range, Tune
from woodlot.tuning.study import Evaluation, find_best_trial, run_search

SPACE = {
    "learning_rate": Range(low="1e-3", high=0.1, log=True),
    "batch_size": Range(low=32, high=128),
    "share": Range(low=0.0, high=1.0),
    "solver": Range(choices=["a", "b"]),
}


def run(journal, prune=False, calls=None, **tune):
    def evaluate(number, settings, is_preview):
        time.sleep(random.random() / 200)  # So that trials end in any order.
        (calls if calls is not None else []).append((number, is_preview))
        return Evaluation(abs(settings.get("share", 0.5) - 0.2) + is_preview)

    return run_search(
        Tune(**{"trials": 14, **tune}), SPACE, "minimize", evaluate, prune, str(journal)
    )


def test_the_same_seed_and_parallel_give_the_same_trials(tmp_path):
    first, repeated, other = (
        run(tmp_path / n, True, seed=s) for n, s in zip("abc", (1, 1, 2), strict=True)
    )
    assert first == repeated != other


def test_the_defaults_come_first_and_the_rest_keep_to_their_ranges(tmp_path):
    default, *others = run(tmp_path)
    assert default.settings == {}
    for trial in others:
        assert 0.001 <= trial.settings["learning_rate"] <= 0.1
        assert trial.settings["batch_size"] in range(32, 129)
    assert find_best_trial([default, *others], "minimize").value < 0.1


def test_a_hopeless_trial_gets_only_its_brief_look(tmp_path):
    calls = []
    trials = run(tmp_path, True, calls)
    pruned = {trial.number for trial in trials if trial.state == "pruned"}
    assert pruned
    assert {number for number, is_preview in calls if not is_preview} == set(range(14)) - pruned


def test_a_longer_study_repeats_nothing(tmp_path):
    short, calls = run(tmp_path, trials=6), []
    assert run(tmp_path, calls=calls, trials=9)[:6] == short
    assert sorted(number for number, _ in calls) == [6, 7, 8]


def test_no_batch_starts_after_the_time_limit(tmp_path):
    assert len(run(tmp_path, time_limit=0)) == 3


@pytest.mark.parametrize(
    "settings", [{"low": 2, "high": 1}, {"low": 0, "high": 1, "log": True}, {}]
)
def test_a_faulty_range_is_refused(settings):
    with pytest.raises(ValueError, match="low"):
        Range(**settings)
