"""Fits boosted trees to in-memory examples."""

from functools import partial

import numpy as np

from woodlot import notices, progress
from woodlot.boost import defaults
from woodlot.boost.engines import open_grower
from woodlot.boost.fitting import BinnedRows, fit_booster
from woodlot.boost.model import BoostModel
from woodlot.boost.rows import Rows, pack_bits
from woodlot.boost.trainer import BoostingTrainer, History
from woodlot.executor import ThreadExecutor
from woodlot.forecast.boosted import linear
from woodlot.forecast.boosted.examples import Examples
from woodlot.forecast.boosted.features import Layout
from woodlot.forecast.horizon import Horizon
from woodlot.schemas.columns import Column
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.trees.binning import edges
from woodlot.trees.binning.features import Feature
from woodlot.trees.binning.matrix import BinnedMatrix
from woodlot.trees.engines import CPU
from woodlot.trees.ensemble.target import Target, compute_magnitude_range, find_power_of_two_above
from woodlot.trees.targets import Targets

_EDGE_ROWS = 20_000
_PRIOR_ROWS = 50
_MIN_LINEAR_GAIN = 0.2
"""A linear start that explains a smaller fraction of the loss hinders the trees."""
_MIN_GAIN = 0.002
"""Training stops when `patience` rounds together save less than this fraction of the loss."""


def fit_trees(
    example_sets: list[list[Examples]],
    layout: Layout,
    horizon: Horizon,
    linear_start: bool | None,
    settings: BoostSettings,
    threads: int,
) -> tuple[linear.Coefficients, BoostModel]:
    """Return the linear coefficients, and the trees that are fitted to their residuals.

    `example_sets` has the training examples, then any validation examples for early stopping. If
    `linear_start` is None, the validation loss decides whether to use one.
    """
    examples, training_count = (
        [part for parts in example_sets for part in parts],
        sum(len(item.targets) for item in example_sets[0]),
    )
    matrix, targets, weights, dense = (
        np.concatenate([getattr(part, name) for part in examples], axis=-1)
        for name in ("matrix", "targets", "weights", "is_dense")
    )
    training_matrix = matrix[:, :training_count]
    coefficients: linear.Coefficients = []
    if linear_start is not False:
        linear_weights = (weights * dense)[:training_count]
        coefficients = linear.fit_coefficients(
            training_matrix,
            examples[0].lags,
            targets[:training_count],
            linear_weights,
            horizon.reach,
        )
    residuals = targets - dense * linear.predict_linear(coefficients, matrix)
    initial_loss, linear_loss = (
        (weights * errors**2)[training_count:].sum() for errors in (targets, residuals)
    )
    if linear_start is None and linear_loss > (1 - _MIN_LINEAR_GAIN) * initial_loss:
        coefficients, residuals = [], targets
    targets, ahead = residuals, matrix[0].astype(np.intp)
    weights = (
        weights
        * _compute_step_weights(
            ahead[:training_count], (weights * targets**2)[:training_count], horizon
        )[ahead]
    )
    features = _build_features(
        examples[0].names, training_matrix, layout, defaults.resolve_bins(settings).default
    )
    target = Target.from_numbers("change", *compute_magnitude_range(targets))
    weights = (weights / find_power_of_two_above(weights.max())).astype(np.float32)
    rows = Rows(
        Targets(target.scale_values(targets), 0, weights),
        pack_bits(np.arange(len(targets)) >= training_count),
    )
    binned, history = (
        BinnedMatrix.from_values(matrix.T, features, ThreadExecutor(threads)),
        History(),
    )
    columns = [
        Column(item.name, "number" if item.categories is None else "category") for item in features
    ]
    data = BinnedRows(open_grower(CPU, binned, rows, threads), columns, features, target, len(rows))
    after_round = partial(_has_plateaued, history.curve)
    with notices.collect():  # Its notices name the settings of a boost stage.
        return coefficients, fit_booster(
            data, settings, history, {"rows": training_count}, after_round
        )


def _compute_step_weights(ahead: np.ndarray, squares: np.ndarray, horizon: Horizon) -> np.ndarray:
    """Return a weight per step ahead, so that far steps' larger errors do not dominate."""
    sums, counts = (np.bincount(ahead, weights, horizon.reach + 1) for weights in (squares, None))
    mean_square = squares.mean() or 1.0
    return np.round((counts + _PRIOR_ROWS) / (sums / mean_square + _PRIOR_ROWS), 2).clip(0.25, 8)


def _has_plateaued(curve: list[float], round_count: int, trainer: BoostingTrainer) -> bool:
    """Reports progress, and returns whether the last `patience` rounds gained too little."""
    progress.report("rounds", round_count, trainer.parameters.rounds)
    window = trainer.parameters.patience
    if not 0 < window < round_count:
        return False
    return min(curve[-window:]) > (1 - _MIN_GAIN) * min(curve[:-window])


def _build_features(
    names: list[str], matrix: np.ndarray, layout: Layout, bins: int
) -> list[Feature]:
    categories = {f'"{name}"': tuple(values) for name, values in layout.texts.items()}
    sample = edges.sample_row_indices(matrix.shape[1], _EDGE_ROWS)
    return [
        Feature(
            name,
            categories=categories[name],
            edges=edges.create_category_edges(len(categories[name])),
        )
        if name in categories
        else Feature(
            name, edges=edges.compute_numeric_edges(edges.sort_column(values[sample])[0], bins)
        )
        for name, values in zip(names, matrix, strict=True)
    ]
