"""A search that is deterministic for a given seed and `parallel`, even if it is interrupted.

Trials are sampled in batches, and a batch's results are reported to Optuna in order, so timing has
no effect. A resumed search is replayed, with finished results read from its journal.
"""

import contextvars
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

import optuna
from optuna.trial import TrialState

from woodlot import notices, progress
from woodlot.errors import DamageError
from woodlot.schemas.stages.tune import Range, Tune
from woodlot.store import documents, files

JOURNAL_FORMAT = 2
_RANDOM_TRIALS = 4


@dataclass(frozen=True)
class Evaluation:
    """One evaluation of a trial."""

    value: float | None = None
    artifact: str = ""
    error: str = ""
    seconds: float = 0.0


@dataclass
class Trial:
    number: int
    settings: dict[str, Any]
    """Empty for the first, which has the defaults."""
    state: str = "complete"
    value: float | None = None
    artifact: str = ""
    error: str = ""
    seconds: float = 0.0


Evaluate = Callable[[int, Mapping[str, Any], bool], Evaluation]
"""Takes a trial's number and settings, and whether this is the short run used for pruning."""


def run_search(
    tune: Tune, space: Mapping[str, Range], goal: str, evaluate: Evaluate, prune: bool, journal: str
) -> list[Trial]:
    """Run the trials of `tune` over `space` with `evaluate`, and return them in order.

    With `prune`, a short run of each trial comes first. Results are stored in the directory
    `journal`.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        direction="minimize" if goal == "minimize" else "maximize",
        sampler=optuna.samplers.TPESampler(seed=tune.seed, n_startup_trials=_RANDOM_TRIALS),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
    )
    distributions = {name: _to_distribution(value_range) for name, value_range in space.items()}
    deadline = time.monotonic() + (math.inf if tune.time_limit is None else tune.time_limit)
    trials: list[Trial] = []
    while len(trials) < tune.trials and (not trials or time.monotonic() < deadline):
        numbers = range(len(trials), min(tune.trials, len(trials) + tune.parallel))
        optuna_trials = {number: study.ask(distributions if number else {}) for number in numbers}
        batch = [
            Trial(number, dict(optuna_trial.params))
            for number, optuna_trial in optuna_trials.items()
        ]
        for is_brief in (True, False) if prune else (False,):
            alive = [trial for trial in batch if trial.state == "complete"]
            for trial, evaluation in zip(
                alive, _evaluate_trials(alive, is_brief, evaluate, journal), strict=True
            ):
                trial.value, trial.artifact, trial.error = (
                    evaluation.value,
                    evaluation.artifact,
                    evaluation.error,
                )
                trial.seconds += evaluation.seconds
                if evaluation.value is None:
                    trial.state = "failed"
                elif is_brief:
                    optuna_trials[trial.number].report(evaluation.value, 0)
                    trial.state = (
                        "pruned" if optuna_trials[trial.number].should_prune() else trial.state
                    )
        for trial in batch:
            state = {"pruned": TrialState.PRUNED, "failed": TrialState.FAIL}.get(trial.state)
            study.tell(optuna_trials[trial.number], None if state else trial.value, state)
        trials += batch
        progress.report("trials", len(trials), tune.trials)
    return trials


def find_best_trial(trials: list[Trial], goal: str) -> Trial | None:
    """Return the best complete one of `trials` for `goal`, or None. Ties go to the earliest."""
    sign = 1 if goal == "minimize" else -1
    complete = [trial for trial in trials if trial.state == "complete"]
    return min(complete, key=lambda trial: sign * (trial.value or 0), default=None)


def _to_distribution(value_range: Range) -> optuna.distributions.BaseDistribution:
    if value_range.choices is not None:
        return optuna.distributions.CategoricalDistribution(value_range.choices)
    assert value_range.low is not None
    assert value_range.high is not None
    if isinstance(value_range.low, int) and isinstance(value_range.high, int):
        return optuna.distributions.IntDistribution(
            value_range.low, value_range.high, log=value_range.log
        )
    return optuna.distributions.FloatDistribution(
        value_range.low, value_range.high, log=value_range.log
    )


def _evaluate_trials(
    trials: list[Trial], is_brief: bool, evaluate: Evaluate, journal: str
) -> list[Evaluation]:
    def read_or_evaluate(trial: Trial) -> Evaluation:
        address = files.join(
            journal, f"{documents.compute_digest([trial.settings, is_brief])[:24]}.json"
        )
        try:
            return Evaluation(**documents.read(address, JOURNAL_FORMAT))
        except FileNotFoundError:
            pass
        except (DamageError, TypeError):
            notices.note("damaged", f"Trial {trial.number}'s stored score was damaged: redone.")
        with progress.listen(None):
            evaluation = evaluate(trial.number, trial.settings, is_brief)
        documents.write(address, JOURNAL_FORMAT, asdict(evaluation))
        return evaluation

    with ThreadPoolExecutor(max(1, len(trials))) as pool:
        futures = [
            pool.submit(contextvars.copy_context().run, read_or_evaluate, trial) for trial in trials
        ]
        return [future.result() for future in futures]
