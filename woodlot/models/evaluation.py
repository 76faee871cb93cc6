"""Evaluates a stored model on a stored table, on an executor's workers.

Either the rows are broadcast to workers that each hold a shard of the trees, or the model is
broadcast to workers that each take some rows. Votes are integers, so both give the single-process
result.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from itertools import islice
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.answers.baseline import warn_if_worse_than_baseline
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.inputs import InputSpec
from woodlot.data.names import find
from woodlot.data.quality.novelty import UnseenValueCounts
from woodlot.data.table import Table
from woodlot.data.types.text import to_floats
from woodlot.errors import InputError
from woodlot.executor import DEVICE, Executor
from woodlot.learning.predictions import (
    ModelDescription,
    PredictionResult,
    ScoringSpec,
    get_exposure_column,
    get_loss_parameters,
)
from woodlot.models import effects, pairing, segments
from woodlot.models.interface import (
    Ensemble,
    Explains,
    Forecaster,
    Model,
    PredictsWithRapids,
    predict_on_current_device,
)
from woodlot.models.loading import get_model_class, load_without_members
from woodlot.models.scorecard import build_scorecard, find_insignificant_metric, get_positive_label
from woodlot.schemas.columns import Column
from woodlot.schemas.holdout import RANDOM_ROWS, HoldoutRule
from woodlot.schemas.summary import Scores, Summary
from woodlot.store import files
from woodlot.units import format_metric

Broadcast = Literal["rows", "model"]
_BATCH_CELLS = 4_000_000
_GPU_BATCH_CELLS = 32_000_000


@dataclass(frozen=True)
class EvaluationOptions:
    """The optional parts of an evaluation."""

    by: Sequence[str] = ()
    holdout: HoldoutRule = RANDOM_ROWS
    """Rows in one of its groups, or close in its time column, have correlated errors."""
    effects: bool = False
    folds: Sequence[tuple[str, Table]] = ()
    """For cross-validation: the directory of a model trained without each fold, and the fold."""
    is_trained_on: np.ndarray | None = None
    """Marks the model's training rows. The other rows are also scored separately."""
    metrics: Sequence[str] = ()
    """Those to measure beside the model's usual ones."""


def evaluate(
    model_directory: str,
    table: Table,
    executor: Executor,
    broadcast: str = "auto",
    options: EvaluationOptions | None = None,
) -> Summary:
    """Return the scores of the model in `model_directory` on `table`, and the broadcast used.

    `broadcast` is "auto", "rows", "model", or "rapids", which sends the model to nvForest.
    """
    options = options or EvaluationOptions()
    by = segments.resolve_segment_columns(options.by, [column.name for column in table.columns])
    model_directories, tables = zip(*options.folds or [(model_directory, table)], strict=True)
    with notices.collect() as collected_notices:
        results = [
            predict_for_evaluation(*item, executor, broadcast)
            for item in zip(model_directories, tables, strict=True)
        ]
    notices.emit_notices(
        *{item.code: item for item in collected_notices}.values()
    )  # Once per code.
    model, _, selected_broadcast = results[0]
    predictions = PredictionResult.concatenate_folds([item[1] for item in results])
    require_positive_weight(predictions, table)
    groups = pairing.assign_groups(tables, options.holdout)
    if any(
        find(name, [column.name for column in table.columns]) for name in options.holdout.groups
    ):
        predictions = replace(predictions, clusters=groups)
    spec = ScoringSpec.from_model(model, options.metrics)
    scores: Summary = {**score_predictions(spec, predictions), "broadcast": selected_broadcast}
    scores["replicates"] = pairing.compute_metric_replicates(spec, predictions, groups)
    if model.task == "regress":
        scores["loss"] = asdict(get_loss_parameters(model))
    if exposure := get_exposure_column(model):
        scores["exposure"] = exposure
    if options.folds:
        scores["folds"] = [segments.score_segment(spec, item[1]) for item in results]
    if options.is_trained_on is not None and options.is_trained_on.any():
        scores["held_out"] = segments.score_segment(spec, predictions[~options.is_trained_on])
    if by:
        rows = pa.concat_tables(item.read(by) for item in tables)
        scores["segments"] = {
            name: segments.score_segments(spec, predictions, rows[name]) for name in by
        }
    if options.effects and isinstance(model, Explains):
        scores["effects"] = effects.compute_effects(
            model_directory, model, table, predictions, executor
        )
    return scores


def require_positive_weight(predictions: PredictionResult, table: Table) -> None:
    """Raise InputError if every row of `predictions`, from `table`, has the weight 0."""
    if not predictions.row_weights.any():
        raise InputError(
            f"Every row to score has the weight 0 in {quote_value(table.weight)}.\n"
            "Check that column, or hold out rows that have a weight."
        )


def score_predictions(model: ModelDescription, predictions: PredictionResult) -> Scores:
    """Return the scores of `predictions`. Warn if `model` is not better than the baseline."""
    scores = build_scorecard(model, predictions)
    if model.task == "classify" and (
        unknown_count := int((predictions.drop_zero_weights().y_true < 0).sum())
    ):
        notices.warn(
            "unknown_labels",
            f"{unknown_count:,} test rows have a label that the model never saw; they count as "
            "wrong.",
        )
    positive = get_positive_label(model)
    if (
        positive is not None
        and "positive" not in model.describe()
        and not _is_affirmative_label(positive)
    ):
        notices.note(
            "positive",
            f"Precision and recall are of {quote_value(positive)}, the second of the two classes.",
        )
    is_auc_unproven = scores["intervals"].get("auc", [1.0])[0] <= 0.5  # As widened for groups.
    if metric := "auc" if is_auc_unproven else find_insignificant_metric(model, predictions):
        value, (low, high) = scores["metrics"][metric], scores["intervals"][metric]
        notices.warn(
            "no_better_than_baseline",
            f"By {metric} ({format_metric(value)}, from {format_metric(low)} to "
            f"{format_metric(high)}), the model may be no better than answering "
            f"{scores['baseline_is']}.",
        )
    if "log_loss" in scores["baseline"]:
        losses = scores["metrics"]["log_loss"], scores["baseline"]["log_loss"]
        warn_if_worse_than_baseline(*losses, "test", "calibration" in model.describe())
    return scores


def _is_affirmative_label(label: object) -> bool:
    return str(label).casefold() in ("1", "1.0", "true", "yes", "y")


def predict_for_evaluation(
    model_directory: str, table: Table, executor: Executor, broadcast: str = "auto"
) -> tuple[Model, PredictionResult, Broadcast]:
    """Return the model, its predictions for `table`, and the broadcast used.

    The returned model may lack its trees.
    """
    model: Any = load_without_members(model_directory)
    is_ensemble = isinstance(model, Ensemble)
    _require_comparable(model, table)
    selected_broadcast: Broadcast = "model"
    if is_ensemble and (
        broadcast == "rows" or (broadcast == "auto" and _is_model_larger(model_directory, table))
    ):
        selected_broadcast = "rows"
    entries_per_row = (
        sum(column.profile.get("entries", 0) for column in table.columns) // table.rows
    )
    cells = _BATCH_CELLS if executor.device == "cpu" else _GPU_BATCH_CELLS
    batch_rows = max(
        1, cells // max(len(model.classes), len(model.columns) // 4, entries_per_row, 1)
    )
    if selected_broadcast == "rows":
        predictions = _predict_with_tree_shards(
            model_directory, model, table, executor, _split_rows(table, batch_rows)
        )
    else:
        spans = _split_rows(table, min(batch_rows, max(1000, -(-table.rows // executor.devices))))
        predict = partial(
            _predict_span,
            model_directory,
            table,
            broadcast == "rapids",
            _count_threads_per_device(executor),
        )
        predictions = pa.concat_tables(executor.map(predict, spans, "blocks of rows"))

    novelty = UnseenValueCounts()
    for part_novelty in executor.map(
        partial(_count_novel_values, table, model.columns), range(len(table.parts))
    ):
        novelty.add(part_novelty)
    novelty.warn()
    assert table.target is not None
    y_true = table.read([table.target])[table.target]
    result = PredictionResult.from_predictions(model, y_true, predictions, table.read_weights())
    if exposure := get_exposure_column(model):
        spec = InputSpec([column for column in model.columns if column.name == exposure])
        rows = spec.read(_read_model_columns(table, range(table.rows), spec.raw))
        result = replace(result, exposures=to_floats(rows[exposure]))
    if model.task == "classify" and (result.y_true < 0).all():
        raise InputError(
            f"No row has a label that the model knows. It has {format_list(model.classes)}, and "
            f"the table has {format_list(table.classes)}.\n"
            "Make the labels agree."
        )
    return model, result, selected_broadcast


def _require_comparable(model: Model, table: Table) -> None:
    if isinstance(model, Forecaster):
        raise InputError(
            "A forecaster is scored by its own backtest, not on a table.\n"
            "Remove the evaluate stage or the gate: the forecaster stage reports its metrics."
        )
    if table.target is None:
        raise InputError(
            f'The table to evaluate on has no target.\nAdd "target: {model.target}" to its load.'
        )
    if table.target.casefold() != model.target.casefold():
        raise InputError(
            f'The model predicts "{model.target}", but the table\'s target is "{table.target}".\n'
            "Evaluate it on a table with the same target."
        )
    if not table.rows:
        raise InputError("The table to evaluate on has no rows.\nHold out a larger fraction.")


def _is_model_larger(model_directory: str, table: Table) -> bool:
    model_bytes = sum(size for size, _ in files.walk(model_directory).values())
    return model_bytes > 8 * table.rows * len(table.features)


def _count_threads_per_device(executor: Executor) -> int:
    """Return 1 on the CPU. A GPU worker has several threads, for preparing its rows."""
    return max(1, executor.threads // executor.devices)


def _split_rows(table: Table, batch_rows: int) -> list[range]:
    return [
        range(start, min(start + batch_rows, table.rows))
        for start in range(0, table.rows, batch_rows)
    ]


def _read_model_columns(table: Table, span: range, columns: Sequence[Column]) -> pa.Table:
    required_names = {column.name.casefold() for column in columns}
    names = [column.name for column in table.columns if column.name.casefold() in required_names]
    return table.read_rows(span, names)


def _predict_with_tree_shards(
    model_directory: str, model: Ensemble, table: Table, executor: Executor, spans: list[range]
) -> pa.Table:
    shard_count = executor.devices
    jobs = [(span, shard_index) for span in spans for shard_index in range(shard_count)]
    vote = partial(
        _compute_shard_votes,
        model_directory,
        table,
        shard_count,
        _count_threads_per_device(executor),
    )
    votes = executor.map(vote, jobs, "shares of trees")
    tallies = [
        model.finalize_predictions(reduce(np.add, islice(votes, shard_count))) for _ in spans
    ]
    next(votes, None)  # Lets the executor report its last item.
    return pa.concat_tables(tallies)


def _compute_shard_votes(
    model_directory: str, table: Table, shard_count: int, threads: int, job: tuple[range, int]
) -> np.ndarray:
    span, shard_index = job
    shard = get_model_class(model_directory).load_shard(model_directory, shard_index, shard_count)
    with notices.collect():  # `_count_novel_values` counts them once, for the full table.
        return np.asarray(
            shard.predict_partial_sums(
                _read_model_columns(table, span, shard.inputs.raw), threads, DEVICE.get()
            )
        )


def _predict_span(
    model_directory: str, table: Table, with_rapids: bool, threads: int, span: range
) -> pa.Table:
    model = get_model_class(model_directory).load(model_directory)
    rows = _read_model_columns(table, span, model.inputs.raw)
    with notices.collect():
        if with_rapids and isinstance(model, PredictsWithRapids):
            return model.predict_table_with_rapids(rows)
        return predict_on_current_device(model, rows, threads)


def _count_novel_values(
    table: Table, columns: Sequence[Column], part_index: int
) -> UnseenValueCounts:
    table_columns = {column.name: column for column in table.columns}
    candidates = [
        column
        for column in columns
        if column.name in table_columns and table_columns[column.name].type == column.type
    ]
    candidates = [
        column
        for column in candidates
        if table_columns[column.name].derivation == column.derivation
    ]
    candidates = [
        column for column in candidates if column.type == "category" or not column.missing
    ]
    return UnseenValueCounts.from_rows(
        table.read_part(part_index, [column.name for column in candidates]), candidates
    )
