"""Builds the stored model from the weights on the servers, one chunk per task."""

import math
from functools import partial
from typing import Any

import numpy as np

from woodlot.data.table import Table
from woodlot.executor import Executor
from woodlot.linear.features.problem import Problem
from woodlot.linear.features.slices import Slice
from woodlot.linear.features.vocabulary import Chunk
from woodlot.linear.model import LinearModel, Link
from woodlot.linear.server import Vector
from woodlot.linear.solvers.epochs import History
from woodlot.linear.storage.weights import TOP_WEIGHT_COUNT, ChunkSummary, Weights
from woodlot.schemas.columns import derivations
from woodlot.store import documents
from woodlot.units import format_count

_MEAN_ROWS, _MEAN_CELLS = 5_000, 500_000
"""Limits of the sample for each column's mean term, the baseline of explanations."""
_LOSS_LABELS = {"auto": "Least-squares", "squared": "Least-squares"}
_SOLVER_LABELS = {"gd": "gradient descent", "lbfgs": "L-BFGS", "adagrad": "AdaGrad", "ftrl": "FTRL"}


def assemble_model(
    table: Table,
    problem: Problem,
    vector: Vector,
    history: History,
    metadata: dict[str, Any],
    executor: Executor,
) -> LinearModel:
    """Write the weights in `vector` to the store, and return the LinearModel.

    The model's metadata is `metadata` plus the loss curves from `history` and weight statistics.
    """
    assert table.target is not None
    vocabulary, output_count, target = problem.vocabulary, problem.loss.outputs, problem.target
    weights = Weights(vocabulary, output_count)
    chunks = zip(vocabulary.chunks, vocabulary.compute_chunk_offsets(), strict=True)
    summaries = list(
        executor.map(partial(_write_chunk, vector, weights, target.margin_unit), chunks, "files")
    )
    margins = vector.pull(np.arange(output_count)) + problem.loss.base
    intercepts = tuple((margins * target.margin_unit + target.margin_shift).tolist())
    columns = tuple(table.get_column(name) for name in table.features)
    link = Link(target.has_log_link, target.offset, target.exposure)
    digest = documents.compute_digest(
        [
            [(column.name, column.type) for column in columns],
            [table.target, table.classes, problem.encoder.to_json(), intercepts],
            [summary.digest for summary in summaries],
            *derivations(columns),
            *link.to_json().values(),
        ]
    )
    top_weights = sorted(
        (summary for chunk_summary in summaries for summary in chunk_summary.largest),
        key=lambda summary: -abs(summary[0]),
    )[:TOP_WEIGHT_COUNT]
    names = problem.encoder.get_feature_names([key for _, key, _ in top_weights], columns)
    largest = {
        name if output_count == 1 else f"{name} → {table.classes[output]}": weight
        for name, (weight, _, output) in zip(names, top_weights, strict=True)
    }
    weight_count, nonzero_count = (
        len(vocabulary) * output_count,
        sum(summary.nonzero for summary in summaries),
    )
    totals, loss_name = problem.totals, metadata["settings"]["loss"]
    regression_type = (
        "Logistic" if table.classes else _LOSS_LABELS.get(loss_name, loss_name.title())
    )
    curves = {"training": _compute_mean_losses(history.objective, problem.training_slices, problem)}
    if history.validation:
        curves["validation"] = _compute_mean_losses(
            history.validation, problem.validation_slices, problem
        )
    metadata = metadata | {
        "summary": f"{regression_type} regression with {format_count(weight_count, 'weight')}"
        + (f" ({nonzero_count:,} not zero)" if nonzero_count < weight_count else "")
        + f", after {format_count(len(history.objective), 'epoch')} "
        f"of {_SOLVER_LABELS[problem.solver]}",
        "baseline": (totals / totals.sum()).tolist()
        if table.classes
        else float(totals[1] / totals[0] * target.scale.deviation + target.scale.mean),
        "weights": weight_count,
        "nonzero": nonzero_count,
        "stopped": history.stopped or "epochs",
        "loss_curve": curves,
        "importances": {"largest weights": largest},
    }
    weights = weights.with_checksums(
        [checksum for summary in summaries for checksum in summary.checksums]
    )
    model = LinearModel(
        columns,
        table.target,
        table.classes,
        problem.encoder,
        intercepts,
        weights,
        digest,
        metadata,
        link=link,
    )
    sample = table.sample_rows(
        max(500, min(_MEAN_ROWS, _MEAN_CELLS // len(columns))), table.features
    )
    metadata["mean_parts"] = [
        term.mean(axis=0).tolist() for term in model.iter_column_terms(sample)
    ]
    return model


def _write_chunk(
    vector: Vector, weights: Weights, target_scale: float, chunk_and_rank: tuple[Chunk, int]
) -> ChunkSummary:
    chunk, rank = chunk_and_rank
    start = (rank + 1) * weights.outputs
    coordinates = np.arange(start, start + chunk.count * weights.outputs)
    return weights.write(chunk, vector.pull(coordinates) * target_scale)


def _compute_mean_losses(sums: list[float], slices: list[Slice], problem: Problem) -> list[float]:
    """Convert the loss `sums` to weighted means per row, in the target's units."""
    total_weight = math.fsum(row_slice.weight for row_slice in slices) or 1
    return [total * problem.target.loss_unit / total_weight for total in sums]
