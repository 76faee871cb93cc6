"""Resolves the unset boosting settings for a given table. Has no heavy imports."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from woodlot.errors import InputError
from woodlot.schemas.stages.boost import BoostSettings
from woodlot.schemas.stages.losses import validate_feature_names, validate_loss_task
from woodlot.trees.limits import MAX_ROWS, Bins, resolve_max_features

VERSION = 4
"""Incremented whenever the same rows and settings would give another model."""
MIN_ROWS_TO_VALIDATE = 20
MEMBER_COUNT = 5
LARGE_TABLE_ROWS = 100_000
_MIN_BAG_ROWS, _MAX_BAG_FEATURES = 200, 500
_SINGLE_FIT_SETTINGS = (
    *("rounds", "learning_rate", "max_leaves", "max_depth", "min_samples_leaf", "l1", "l2"),
    *("rows_per_tree", "max_features", "category_splits"),
    *("early_stopping", "validation", "patience", "train_on_validation"),
)
"""Changing any of these asks for one fit with exactly those settings."""
_SPARSE_ROWS_PER_BIN = 4
_LARGE_MEAN_COUNT, _LARGE_COUNT_SETTINGS = 100, {"max_features": "all", "l2": 0.0, "bins": 1023}
_TAIL_ROWS = 4
"""A leaf's rows beyond its quantile. With fewer it fits their maximum, and training stops early."""
_REGROWN_FRACTION = 0.1
_FIRST_LEAVES, _LEAVES_PER_STEP = 15, 12
_HISTOGRAM_FEATURES = 2**15
"""Leaves times features. Their histograms take 200 MB."""


@dataclass(frozen=True)
class Parameters:
    rounds: int
    learning_rate: float
    first_leaves: int
    max_leaves: int
    max_depth: int
    min_samples_leaf: int
    max_features: int
    rows_per_tree: float
    l1: float
    l2: float
    patience: int
    """0 where all the rounds are kept."""
    seed: int

    def get_leaf_budget(self, round_number: int) -> int:
        """Returns the leaf limit for `round_number`, which grows so that noisy tables
        stop small.
        """
        grown = int(round_number * self.learning_rate * _LEAVES_PER_STEP)
        return min(self.max_leaves, self.first_leaves + grown)


def adapt_to_counts(settings: BoostSettings, compute_mean: Callable[[], float]) -> BoostSettings:
    """Returns `settings` with other defaults if they fit Poisson counts of a large mean.

    Such counts have so little noise that coarse bins, a penalty in rows of the mean, and splits
    on features that were sampled in place of the best one would cause most of the deviance.
    """
    if settings.loss != "poisson" or compute_mean() < _LARGE_MEAN_COUNT:
        return settings
    changes = {
        name: value for name, value in _LARGE_COUNT_SETTINGS.items() if settings.has_default(name)
    }
    return settings.model_copy(update=changes)


def resolve_parameters(
    settings: BoostSettings, row_count: int, feature_count: int, quantile: float = 0.5
) -> Parameters:
    """Returns `settings` with each unset value chosen for the table's shape and any `quantile`."""
    tail_rows = min(round(_TAIL_ROWS / min(quantile, 1 - quantile)), row_count // 10)
    leaf_rows = max(min(10, 1 + row_count // 50), tail_rows if quantile != 0.5 else 0)
    stops_early = settings.early_stopping and bool(resolve_validation_fraction(settings, row_count))
    rate = settings.learning_rate or (0.05 if row_count < LARGE_TABLE_ROWS else 0.1)
    default_features = 0.5 if settings.interactions is True else "all"
    max_features = default_features if settings.max_features == "auto" else settings.max_features
    max_leaves = max(
        _FIRST_LEAVES, min(255, row_count // 100, _HISTOGRAM_FEATURES // feature_count)
    )
    return Parameters(
        rounds=settings.rounds or (1000 if stops_early else 200),
        learning_rate=rate,
        first_leaves=settings.max_leaves or _FIRST_LEAVES,
        max_leaves=settings.max_leaves or max_leaves,
        max_depth=min(settings.max_depth or MAX_ROWS, MAX_ROWS),
        min_samples_leaf=min(settings.min_samples_leaf or leaf_rows, MAX_ROWS),
        max_features=resolve_max_features(max_features, feature_count),
        rows_per_tree=settings.rows_per_tree,
        l1=settings.l1,
        l2=settings.l2,
        patience=(settings.patience or math.ceil(5 / rate)) if stops_early else 0,
        seed=settings.seed,
    )


def resolve_member_count(
    settings: BoostSettings, row_count: int, feature_count: int, class_count: int
) -> int:
    """Returns the number of fits to average, where validation rows are drawn at random."""
    if row_count < MIN_ROWS_TO_VALIDATE:
        return 1
    tree_rows = row_count * (class_count if class_count > 2 else 1)
    is_small = tree_rows < LARGE_TABLE_ROWS and feature_count <= _MAX_BAG_FEATURES
    is_default = all(map(settings.has_default, _SINGLE_FIT_SETTINGS))
    has_bag = is_small and is_default and row_count >= _MIN_BAG_ROWS
    return settings.members or (MEMBER_COUNT if has_bag else 1)


def resolve_final_rounds(
    best_round: int, parameters: Parameters, row_count: int
) -> tuple[int, int]:
    """Returns the rounds that the fit on all rows reuses from the first fit, and its total.

    More rows bear a tenth more rounds. On a large table only the last rounds are grown again.
    """
    if row_count >= LARGE_TABLE_ROWS:
        return int(best_round * (1 - _REGROWN_FRACTION)), best_round
    return 0, min(parameters.rounds, best_round + best_round // 10)


def resolve_bins(settings: BoostSettings) -> Bins:
    """Returns the default and the maximum bin count of a number under `settings`."""
    return Bins(
        settings.bins or 255, settings.bins or 255, 0 if settings.bins else _SPARSE_ROWS_PER_BIN
    )


def resolve_validation_fraction(settings: BoostSettings, row_count: int) -> float:
    """Returns the fraction of rows to hold out: 0 if `row_count` is too small to validate."""
    if not settings.holds_rows_out or row_count < MIN_ROWS_TO_VALIDATE:
        return 0.0
    return settings.validation or min(0.2, max(0.1, 200 / row_count))


def validate_loss(settings: BoostSettings, target: str, class_count: int) -> None:
    """Raises InputError if the loss or constraints of `settings` do not fit `class_count`."""
    validate_loss_task(settings, target, class_count)
    if class_count > 2 and any(settings.monotone.values()):
        raise InputError(
            f'monotone is for a number or two classes, but "{target}" has {class_count}.\n'
            "Remove it."
        )


def validate_named_columns(settings: BoostSettings, columns: Sequence[str]) -> None:
    """Raises InputError if `settings` name a column that is not among `columns`."""
    groups = settings.interactions if isinstance(settings.interactions, list) else []
    validate_feature_names("monotone", settings.monotone, columns)
    validate_feature_names("interactions", (name for group in groups for name in group), columns)
    validate_feature_names("offset", [settings.offset], columns)
    validate_feature_names("exposure", [settings.exposure], columns)
