"""Linear members, on linear splines of numbers and on one-hot categories.

Their stages are decreasing L2 penalties.
"""

from dataclasses import dataclass

import numpy as np

from woodlot.answers.calibration import Curve
from woodlot.data.hashing import sample_row_indices
from woodlot.ensembles.catalog import MAX_SPLINE_ENTRIES
from woodlot.ensembles.members.base import FitRequest, FoldFit
from woodlot.ensembles.parts.curves import CurveSum
from woodlot.features.definitions import Definition
from woodlot.features.kinds.columns import Ordinal, RawColumn
from woodlot.features.ridge import SparseRows, fit_ridge

_PENALTIES = (3000.0, 500.0, 80.0, 12.0, 2.0, 0.2)
_ITERATIONS = 25
_LINEAR_RANGE = 6.0
"""The linear term of a number extends this many standard deviations from its mean."""
_MAX_MAGNITUDE = 1e150


@dataclass(frozen=True, eq=False)
class _Basis:
    """One feature's columns: an indicator of each knot, one of missing values, then `trends`."""

    knots: np.ndarray
    trends: np.ndarray
    """Each smooth term's value at each knot, then at a missing value."""

    @property
    def width(self) -> int:
        return len(self.knots) + 1 + len(self.trends)

    def encode(self, values: np.ndarray, first_column: int) -> tuple[list[np.ndarray], ...]:
        """Returns the column indices and the entries of `values`, an array for each per row."""
        is_missing, size = np.isnan(values), len(self.knots)
        curve = Curve(self.knots, self.knots)
        lower, fractions = curve.locate_values(np.where(is_missing, self.knots[0], values))
        upper, lower = lower + 1, np.where(is_missing, size, lower)
        columns, entries = [lower, upper], [1 - fractions, fractions]
        for index, trend in enumerate(self.trends):
            columns.append(np.full(len(values), size + 1 + index))
            entries.append(trend[lower] * (1 - fractions) + trend[upper] * fractions)
        return [column + first_column for column in columns], entries

    def compute_heights(self, weights: np.ndarray) -> np.ndarray:
        """Returns the curves at each knot and at a missing value, from `weights` by output."""
        heights = weights[:, : len(self.knots) + 1].T
        for index, trend in enumerate(self.trends, len(self.knots) + 1):
            heights = heights + trend[:, None] * weights[:, index]
        return heights


def _create_basis(values: np.ndarray, category_count: int | None, knot_count: int) -> _Basis:
    if category_count is not None:
        knots = np.arange(max(2.0, category_count))
        return _Basis(knots, np.empty((0, len(knots) + 1)))
    ordered = np.sort(values[np.isfinite(values)]).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    if not len(ordered) or not (deviation := ordered.std()):
        return _Basis(np.arange(2.0), np.empty((0, 3)))
    mean = ordered.mean()
    low, high = mean - _LINEAR_RANGE * deviation, mean + _LINEAR_RANGE * deviation
    quantiles = ordered[np.arange(knot_count + 1) * (len(ordered) - 1) // knot_count]
    # Adding 0.0 removes -0.0, whose sort order depends on the CPU.
    knots = np.unique(np.r_[low, quantiles, high, ordered[-1]] + 0.0)
    ranks = (ordered.searchsorted(knots) + ordered.searchsorted(knots, "right")) / len(ordered)
    # Smooth terms are on a larger scale than the indicators, and so are penalised less.
    trends = [3 * (knots.clip(low, high) - mean) / deviation, 3 * (ranks - 1)]
    return _Basis(knots, np.column_stack([trends, np.zeros(2)]))


def _count_categories(request: FitRequest, definition: Definition) -> int | None:
    cache = request.features.cache
    if definition.kind == RawColumn.name:
        categories = cache.raw_features[definition].categories
        return None if categories is None else len(categories)
    if definition.kind == Ordinal.name:
        return len(cache.columns[definition.source_columns[0]].categories) or None
    return None


def _build_design_matrix(
    bases: list[_Basis], values: np.ndarray, offsets: np.ndarray
) -> SparseRows:
    """The columns of each of `bases` start at its entry of `offsets`."""
    shape = values.shape[1], sum(2 + len(basis.trends) for basis in bases)
    indices, entries, position = np.empty(shape, np.int32), np.empty(shape), 0
    for basis, row, offset in zip(bases, values, offsets, strict=False):
        for column_indices, column_entries in zip(*basis.encode(row, offset), strict=True):
            indices[:, position], entries[:, position] = column_indices, column_entries
            position += 1
    is_stored = entries != 0
    starts = np.append(0, is_stored.sum(axis=1).cumsum())
    return SparseRows(starts, indices[is_stored], entries[is_stored], offsets[-1])


def fit_splines(request: FitRequest) -> FoldFit:
    """Fits ever weaker penalties, until the validation loss rises."""
    rows = np.flatnonzero(request.is_training)
    rows = rows[sample_row_indices(len(rows), MAX_SPLINE_ENTRIES // (4 * len(request.inputs)))]
    values, labels = request.features.get_values(request.inputs, rows), request.labels[rows]
    bases = [
        _create_basis(row, _count_categories(request, definition), request.settings["knots"])
        for definition, row in zip(request.inputs, values, strict=True)
    ]
    offsets = np.cumsum([0, *(basis.width for basis in bases)])
    matrix = _build_design_matrix(bases, values, offsets)
    means = matrix.multiply_transposed(labels.weights[None])[0] / labels.weights.sum()

    def build_part(weights: np.ndarray, stage_count: int) -> CurveSum:
        spans = [slice(*offsets[index : index + 2]) for index in range(len(bases))]
        centres = [(weights[:, span] * means[span]).sum(axis=1) for span in spans]
        heights = [
            basis.compute_heights(weights[:, span]) - centre
            for basis, span, centre in zip(bases, spans, centres, strict=True)
        ]
        knots, base = [basis.knots for basis in bases], weights[:, -1] + np.sum(centres, axis=0)
        return CurveSum.from_curves(request.inputs, knots, heights, base, stage_count)

    validation_values = request.get_validation_values()
    validation = request.labels[request.is_validation]
    path, margins, losses = list[np.ndarray](), [], list[float]()
    for penalty in _PENALTIES[: None if request.stage is None else request.stage + 1]:
        request.raise_if_cancelled()
        # A log loss has at most a quarter of the curvature of a squared error.
        scaled_penalty = penalty / 4 if labels.class_count else penalty
        start = path[-1] if path else None
        path.append(fit_ridge(matrix, labels, scaled_penalty, _ITERATIONS, start))
        margins.append(build_part(path[-1], 1).predict_margins(validation_values))
        losses.append(validation.compute_loss(margins[-1]))
        if len(losses) > 2 and losses[-1] > losses[-2] > losses[-3]:
            break
    best = build_part(path[int(np.argmin(losses)) if len(validation) else -1], 1)
    gains = [
        best.evaluate_curve(index, row[:2000]).var(axis=0).sum() for index, row in enumerate(values)
    ]
    return FoldFit(build_part(np.vstack(path), len(path)), np.array(margins), np.array(gains))
