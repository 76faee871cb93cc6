"""Replicates with which two models' scores on the same rows can be compared.

The rows are assigned to groups, and each metric has one replicate per group. They are scaled so
that the standard deviation of two models' differences is the standard error of their difference.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from woodlot.data import names
from woodlot.data.hashing import mix
from woodlot.data.table import Table
from woodlot.data.types.text import to_floats
from woodlot.executor import ThreadExecutor
from woodlot.learning.keys import read_group_keys, resolve_columns
from woodlot.learning.predictions import ModelDescription, PredictionResult
from woodlot.models.scorecard import compute_replicates
from woodlot.schemas.holdout import HoldoutRule
from woodlot.schemas.leaderboard import GROUPS


def assign_groups(tables: Sequence[Table], rule: HoldoutRule) -> np.ndarray:
    """Return each row's group, keeping together the rows that `rule` treats as correlated."""
    columns = [column.name for column in tables[0].columns]
    absent = [name for name in rule.columns if not names.find(name, columns)]
    rule = resolve_columns(rule.drop_columns(absent), columns)
    if rule.groups:
        addresses = [address for table in tables for address in table.addresses]
        return assign_by_key(read_group_keys(addresses, rule.groups, ThreadExecutor(1)))
    if rule.times:
        name = rule.times[-1].column
        return assign_by_time(
            to_floats(pa.concat_tables(table.read([name]) for table in tables)[name])
        )
    return assign_at_random(sum(table.rows for table in tables))


def assign_by_key(keys: np.ndarray) -> np.ndarray:
    """Return a group index for each of `keys`. Equal keys share a group."""
    return np.unique(keys, return_inverse=True)[1] % GROUPS


def assign_by_time(times: np.ndarray) -> np.ndarray:
    """Return a group index for each of `times`, in contiguous ranges of equal size."""
    return np.asarray(times.argsort(kind="stable").argsort() * GROUPS // max(1, len(times)))


def assign_at_random(row_count: int) -> np.ndarray:
    """Return a deterministic pseudo-random group index for each of `row_count` rows."""
    return np.argsort(mix(np.arange(row_count, dtype=np.uint64))) % GROUPS


def compute_metric_replicates(
    model: ModelDescription,
    predictions: PredictionResult,
    groups: np.ndarray,
    needed: str | None = None,
) -> dict[str, list[float]]:
    """Return each metric's replicates over `groups`, or nothing if there are too few groups.

    `needed` is as for `estimate_metrics`.
    """
    predictions, groups = predictions.drop_zero_weights(), groups[predictions.row_weights > 0]
    if len(np.unique(groups)) < GROUPS:
        return {}
    return compute_replicates(model, predictions, groups, needed)
