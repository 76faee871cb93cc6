"""Boosts trees on a stored table: in this process, or with its rows divided among workers."""

import math
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from woodlot import notices, progress
from woodlot.boost import defaults, placement, sparse_tables
from woodlot.boost.checkpoints import Checkpoints
from woodlot.boost.constraints import constrain_features
from woodlot.boost.continuation import require_continuable
from woodlot.boost.fitting import BinnedRows, fit_booster
from woodlot.boost.in_memory import InMemoryTask, fit_in_memory
from woodlot.boost.margins import InitialMargins
from woodlot.boost.model import BoostModel
from woodlot.boost.row_partition import RowPartition
from woodlot.boost.table_holdout import bin_validation, choose_holdout, predict_validation
from woodlot.boost.trainer import BoostingTrainer, Extensions, History
from woodlot.data.table import Table
from woodlot.data.types.free_text import note_text_as_category
from woodlot.data.types.text import to_floats
from woodlot.errors import DamageError, InputError, WoodlotError
from woodlot.executor import Executor, count_usable_cores
from woodlot.learning.learner import Learner
from woodlot.schemas.holdout import RANDOM_ROWS, HoldoutRule
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.store import documents, files
from woodlot.trees import table_statistics, training_cache
from woodlot.trees.classes import validate_training_table
from woodlot.trees.devices import get_engine
from woodlot.trees.ensemble.target import Target
from woodlot.trees.limits import Bins

_MAX_FAILURES = 5
_STATISTICS_FILE = "survey.json"
_AfterRound = Callable[[int, BoostingTrainer], None]
_FitFunction = Callable[[History, _AfterRound], BoostModel]


@dataclass(frozen=True)
class BoostLearner(Learner[Table, BoostSettings, BoostModel]):
    """`cache` returns a key's directory, as `Store.get_cache_directory` does.

    `force` ignores its content.
    """

    cache: Callable[[str], str]
    force: bool = False
    workers: int | None = None
    """How many workers divide the rows. None chooses by the table's size."""
    extensions: Extensions = field(default_factory=Extensions)
    extensions_key: Any = None
    """JSON that identifies `extensions`, for the checkpoints' key."""

    def fit(
        self,
        table: Table,
        settings: BoostSettings,
        executor: Executor,
        validation: HoldoutRule = RANDOM_ROWS,
    ) -> BoostModel:
        """Returns boosted trees, resuming from any checkpoint in the cache."""
        validate_training_table(table, settings)
        note_text_as_category(table.columns)
        classes = len(table.classes) if table.task == "classify" else 0
        defaults.validate_loss(settings, str(table.target), classes)
        target = str(table.target)
        settings = defaults.adapt_to_counts(
            settings, lambda: to_floats(table.read([target])[target]).mean()
        )
        rows_key = training_cache.compute_key(table, defaults.resolve_bins(settings))
        settings_json = settings.model_dump(mode="json", include=set(BoostSettings.model_fields))
        key = documents.compute_digest(
            [defaults.VERSION, rows_key, settings_json, validation.to_key(), self.extensions_key]
        )
        checkpoints = Checkpoints(self.cache(f"boost-{key[:32]}"))
        if self.force:
            checkpoints.clear()
        history = checkpoints.read()
        if history.trees:
            notices.note("trees_reused", f"{history.tree_count:,} trees come from an earlier run.")
        if self.extensions.initial_model is not None:
            settings = settings.model_copy(update={"members": settings.members or 1})
        is_sparse = any(table.get_column(name).type == "sparse" for name in table.features)
        prepare = self._prepare_sparse_fit if is_sparse else self._prepare_fit
        run_fit = prepare(table, settings, executor, validation, rows_key)

        def run_attempt() -> BoostModel:
            try:
                return run_fit(history, partial(_finish_round, executor, history, checkpoints))
            except ConnectionError:
                checkpoints.save(history)  # Another engine may have to finish.
                raise

        model = _retry_on_worker_loss(run_attempt, history)
        progress.report(_get_progress_label(history), model.rounds, model.rounds)
        checkpoints.clear()
        return model

    def _prepare_fit(
        self,
        table: Table,
        settings: BoostSettings,
        executor: Executor,
        rule: HoldoutRule,
        rows_key: str,
    ) -> _FitFunction:
        """Chooses the bins and the holdout. Each call of the result divides the rows afresh."""
        directory, extensions = self.cache(f"survey-{rows_key}"), self.extensions
        statistics = _load_statistics(
            table, defaults.resolve_bins(settings), directory, executor, self.force
        )
        columns = [table.get_column(name) for name in table.features]
        features = constrain_features(settings, columns, table_statistics.load_features(statistics))
        target = Target.from_json(statistics["target"])
        if extensions.initial_model is not None:
            require_continuable(extensions.initial_model, settings, columns, target)
        holdout = choose_holdout(table, settings, len(features), executor, rule)
        binning = [settings.offset, settings.exposure, settings.monotone, self.extensions_key]
        partition = RowPartition(
            replace(table, columns=()),
            documents.compute_digest([rows_key, binning]),
            features,
            target,
            statistics["unit"],
            range(table.rows),
            holdout.validation_bits,
            holdout.excluded_bits,
            InitialMargins(settings.offset, settings.exposure, extensions.initial_model),
        )

        def run_fit(history: History, after_round: _AfterRound) -> BoostModel:
            is_divisible = extensions.loss_function is None
            row_placement = placement.choose_placement(
                partition, settings, executor, self.workers, is_divisible
            )
            metadata = {
                "engine": executor.device,
                "rows": table.rows,
                "workers": row_placement.workers,
            }
            metadata["held_out"] = holdout.description
            rows = BinnedRows(
                row_placement.open_grower(partition),
                columns,
                features,
                target,
                table.rows,
                partial(predict_validation, partition),
                holdout.folds,
                partial(bin_validation, partition),
            )
            return fit_booster(rows, settings, history, metadata, after_round, extensions)

        return run_fit

    def _prepare_sparse_fit(
        self, table: Table, settings: BoostSettings, executor: Executor, rule: HoldoutRule, _: str
    ) -> _FitFunction:
        """Reads all rows into this process."""
        if self.extensions.initial_model is not None or (self.workers or 1) > 1:
            raise InputError(
                "Sparse rows are boosted in one process, from no earlier model.\n"
                "Remove workers and start_from."
            )
        training, columns = sparse_tables.read_sparse_rows(table)
        holdout = choose_holdout(table, settings, len(columns), executor, rule)
        classes = table.classes if table.task == "classify" else ()
        task = InMemoryTask(
            training, columns, str(table.target), classes, holdout.validation_bits, holdout.folds
        )
        engine, threads = get_engine(executor.device), min(executor.threads, count_usable_cores())

        def run_fit(history: History, after_round: _AfterRound) -> BoostModel:
            model = fit_in_memory(
                task, settings, self.extensions, engine, threads, history, after_round
            )
            model = model.with_facts(
                {"workers": 1, "held_out": holdout.description}, model.threshold
            )
            return sparse_tables.restore_sparse_column(model, table.get_column(table.features[0]))

        return run_fit


def _load_statistics(
    table: Table, bins: Bins, directory: str, executor: Executor, force: bool
) -> Any:
    address, statistics = files.join(directory, _STATISTICS_FILE), None
    with suppress(FileNotFoundError, DamageError):
        statistics = None if force else documents.read(address, training_cache.FORMAT)
    if statistics is None:
        with table_statistics.create_scratch_directory(directory) as scratch_directory:
            statistics, collected_notices = table_statistics.compute_statistics(
                table, bins, scratch_directory, executor
            )
        statistics["notices"] = [*map(asdict, collected_notices)]
        documents.write(address, training_cache.FORMAT, statistics)
    for notice in statistics["notices"]:
        notices.emit_notices(notices.Notice(**notice))
    return statistics


def _finish_round(
    executor: Executor,
    history: History,
    checkpoints: Checkpoints,
    round_count: int,
    trainer: BoostingTrainer,
) -> None:
    parameters = trainer.parameters
    checkpoints.save_if_due(history)
    if executor.is_cancelled():
        raise CancelledError
    if round_count % math.ceil(parameters.rounds / 200) == 0:
        progress.report(_get_progress_label(history), round_count, parameters.rounds)


def _get_progress_label(history: History) -> str:
    return f"rounds of fit {len(history.later_fits) + 1}" if history.later_fits else "rounds"


def _retry_on_worker_loss(run_attempt: Callable[[], BoostModel], history: History) -> BoostModel:
    """Retries `run_attempt` on ConnectionError, up to `_MAX_FAILURES` times with no new tree.

    A new tree in `history` resets the count, as a batch queue may end a job every hour.
    """
    failure_count = 0
    while True:
        tree_count = history.tree_count
        try:
            return run_attempt()
        except ConnectionError as error:
            failure_count = failure_count + 1 if history.tree_count == tree_count else 1
            if failure_count == _MAX_FAILURES:
                raise WoodlotError(
                    f"{failure_count} workers in a row were lost before a round was done "
                    f"({error}).\n"
                    "If they ran out of memory, add workers. Another run goes on from here."
                ) from None
            notices.warn("worker_lost", "A worker was lost, so the rows were divided again.")
