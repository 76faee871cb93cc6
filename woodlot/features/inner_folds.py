"""Which rows' labels each row's target statistics may read."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from woodlot.data.hashing import mix, mix_seed


@dataclass(frozen=True, eq=False)
class RowDependence:
    """What makes rows correlated, from the `group`, `time` and `gap` of the table's splits."""

    groups: np.ndarray | None = None
    """A uint64 key for each row."""
    times: np.ndarray | None = None
    gap: float = 0


def iter_inner_folds(
    is_training: np.ndarray, dependence: RowDependence, fold_count: int, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields pairs of row indices: some training rows, and the rows whose labels they may read.

    Each row of `is_training` is first in exactly one pair. It may read no row of its own group,
    and with times only those that precede it by more than the gap.
    """
    rows = np.flatnonzero(is_training)
    groups, times = dependence.groups, dependence.times
    hashes = mix((rows.astype(np.uint64) if groups is None else groups[rows]) ^ mix_seed(seed))
    if times is None:
        folds = hashes % np.uint64(fold_count)
        for fold in range(fold_count):
            yield rows[folds == fold], rows[folds != fold]
        return
    times = times[rows]
    starts = np.unique(np.sort(times)[np.arange(2 * fold_count) * len(rows) // (2 * fold_count)])
    periods, halves = starts.searchsorted(times, "right") - 1, hashes % np.uint64(2) == 0
    for period, start in enumerate(starts):
        is_inside, is_earlier = periods == period, times < start - dependence.gap
        if groups is None:
            yield rows[is_inside], rows[is_earlier]
        else:
            yield rows[is_inside & halves], rows[is_earlier & ~halves]
            yield rows[is_inside & ~halves], rows[is_earlier & halves]
