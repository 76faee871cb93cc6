"""Reports an estimator's rounds: to callbacks, to a progress bar, and as `evals_result_`."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

from woodlot.boost.monitors import Result
from woodlot.boost.trainer import BoostingTrainer
from woodlot.units import format_metric


@dataclass(frozen=True)
class CallbackEnv:
    """What a callback receives after each round, under LightGBM's names."""

    model: Any
    """The estimator, which is not yet fitted."""
    params: dict[str, Any]
    iteration: int
    """The round that has just ended, from 0."""
    begin_iteration: int
    end_iteration: int
    evaluation_result_list: list[Result]


class RoundReporter(ExitStack):
    """The `after_round` of `fit_booster`. Leaving its block ends any progress bar."""

    def __init__(
        self,
        estimator: Any,
        callbacks: Sequence[Callable[[CallbackEnv], Any]],
        shows_progress: bool,
    ) -> None:
        super().__init__()
        self._estimator = estimator
        self._callbacks = sorted(callbacks, key=lambda callback: getattr(callback, "order", 0))
        self._trainers: list[BoostingTrainer] = []
        self._progress = self.enter_context(_create_progress()) if shows_progress else None
        self.results: dict[str, dict[str, list[float]]] = {}
        """The first fit's values after each round, by set and metric."""

    def __call__(self, round_count: int, trainer: BoostingTrainer) -> bool:
        if trainer not in self._trainers[-1:]:
            self._trainers.append(trainer)
        for name, metric, value, _ in trainer.results if trainer is self._trainers[0] else ():
            self.results.setdefault(name, {}).setdefault(metric, []).append(value)
        if self._progress is not None:
            self._show_progress(self._progress, round_count, trainer)
        # The fit on all rows only repeats the rounds that the callbacks have allowed.
        is_repeat = bool(self._trainers[0].results and not trainer.results)
        return bool(self._callbacks) and not is_repeat and self._run_callbacks(round_count, trainer)

    def _run_callbacks(self, round_count: int, trainer: BoostingTrainer) -> bool:
        parameters = trainer.parameters
        env = CallbackEnv(
            self._estimator,
            asdict(parameters),
            round_count - 1,
            0,
            parameters.rounds,
            trainer.results,
        )
        try:
            return True in [callback(env) for callback in self._callbacks]
        except Exception as error:
            if (best := getattr(error, "best_iteration", None)) is None:
                raise
            trainer.kept_rounds = best + 1  # As `lightgbm.early_stopping` asks.
            return True

    def _show_progress(self, progress: Any, round_count: int, trainer: BoostingTrainer) -> None:
        if len(progress.task_ids) < len(self._trainers):
            progress.add_task(
                f"fit {len(self._trainers)}", total=trainer.parameters.rounds, score=""
            )
        watched = trainer.watched if trainer.results else None
        score = f"{watched.metric_name} {format_metric(watched.metric_value)}" if watched else ""
        progress.update(progress.task_ids[-1], completed=round_count, score=score)


def _create_progress() -> Any:
    from rich import progress

    return progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[score]}", markup=False),
    )
