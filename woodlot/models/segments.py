"""Metrics for each segment of the rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data import names
from woodlot.data.types.text import flatten_values, to_floats
from woodlot.errors import InputError
from woodlot.learning.predictions import ModelDescription, PredictionResult
from woodlot.models.scorecard import estimate_with_clusters
from woodlot.schemas.summary import Segment

MAX_SEGMENTS, _MAX_DISTINCT_NUMBERS, _BAND_COUNT = 40, 12, 5


def resolve_segment_columns(by: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Return the names in `by` as spelled in `columns`. Raise InputError if one is absent."""
    try:
        return list(dict.fromkeys(names.require(name, columns, "by", "The table") for name in by))
    except InputError as error:
        raise InputError(
            f"{error}\nTo keep a column without learning from it, load it as id."
        ) from None


def score_segment(
    model: ModelDescription, predictions: PredictionResult, name: str = ""
) -> Segment:
    """Return the metrics and intervals of `predictions`, as the segment `name`."""
    metric_estimates = estimate_with_clusters(model, predictions)
    return {
        "name": name,
        "rows": len(predictions.y_true),
        "metrics": {metric: estimate.value for metric, estimate in metric_estimates.items()},
        "intervals": {
            metric: [estimate.low, estimate.high] for metric, estimate in metric_estimates.items()
        },
    }


def score_segments(
    model: ModelDescription, predictions: PredictionResult, column: pa.ChunkedArray
) -> list[Segment]:
    """Return the scores of `predictions` for each segment of `column`."""
    labels, segment_indices = assign_segments(flatten_values(column), predictions.row_weights)
    indices = np.unique(segment_indices[predictions.row_weights > 0])
    return [
        score_segment(model, predictions[segment_indices == index], labels[index])
        for index in indices
    ]


def assign_segments(values: pa.Array, weights: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the segments' names, and each row's segment index.

    A segment is one of `values`, a weighted quintile of them, or a month.
    """
    is_numeric = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    counted_values = values.filter(weights > 0)
    if is_numeric and len(counted_values.unique()) > _MAX_DISTINCT_NUMBERS:
        numbers = to_floats(values)
        quantiles = np.arange(1, _BAND_COUNT) / _BAND_COUNT
        upper_edges = np.unique(
            np.nanquantile(numbers, quantiles, method="inverted_cdf", weights=weights)
        )
        segment_indices = np.where(
            np.isnan(numbers), len(upper_edges) + 1, upper_edges.searchsorted(numbers)
        )
        bands = (
            numbers[(segment_indices == index) & (weights > 0)]
            for index in range(len(upper_edges) + 1)
        )
        spans = [
            dict.fromkeys(f"{value:,.8g}" for value in np.sort(band)[[0, -1]]) if len(band) else ()
            for band in bands
        ]
        return [*map(" to ".join, spans), "(missing)"], segment_indices
    if pa.types.is_timestamp(values.type):
        values = pc.strftime(values, "%Y-%m")
    distinct = values.drop_null().unique()
    codes = pc.index_in(values, distinct).fill_null(len(distinct)).to_numpy()
    totals = np.bincount(codes, weights, len(distinct))[: len(distinct)]
    top_values = distinct.take(np.argsort(-totals, kind="stable")[:MAX_SEGMENTS]).sort()
    segment_indices = pc.index_in(values, top_values).fill_null(len(top_values)).to_numpy()
    missing = values.is_null().to_numpy(zero_copy_only=False)
    return [
        *top_values.cast(pa.string()).to_pylist(),
        "(all others)",
        "(missing)",
    ], segment_indices + missing
