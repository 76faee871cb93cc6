"""Selects the rows on which a gate may compare two models."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from woodlot.data import names
from woodlot.data.formatting import format_list
from woodlot.data.quality import overlap
from woodlot.data.table import Table
from woodlot.data.types.text import flatten_values
from woodlot.errors import NoComparableRowsError
from woodlot.executor import ThreadExecutor
from woodlot.learning.keys import convert_gap, read_group_keys
from woodlot.models import pairing
from woodlot.schemas.holdout import HoldoutRule
from woodlot.schemas.leaderboard import GROUPS
from woodlot.units import format_count

_SINGULAR = {"are": "is", "were": "was", "have": "has"}


def select_gate_rows(
    table: Table, trained_on: Sequence[Table], rule: HoldoutRule
) -> tuple[np.ndarray, str]:
    """Return each row's jackknife group, or -1 if excluded, and a description of the rows.

    Rows of `table` are excluded if they overlap `trained_on` under `rule`.
    """
    is_usable, boundary, reasons = np.ones(table.rows, bool), "", []

    def exclude(mask: np.ndarray, reason: str) -> None:
        if count := int((mask & is_usable).sum()):
            verb, _, remainder = reason.partition(" ")
            reasons.append(f"{count:,} more {_SINGULAR[verb] if count == 1 else verb} {remainder}")
            is_usable[mask] = False

    for order in rule.times:
        times, *training_times = (
            _read_times(source, order.column) for source in (table, *trained_on)
        )
        if any(values.dtype != times.dtype for values in training_times):
            raise NoComparableRowsError(
                f'"{order.column}" is a date in one table and a number in another. Give its type'
            )
        is_date = times.dtype.kind == "M"
        gap = convert_gap(order, "datetime" if is_date else "number")
        latest = max(values.max() for values in training_times)
        latest += np.timedelta64(int(gap), "us") if is_date else gap
        boundary = f" after {latest.item()}"
        exclude(times <= latest, "are no later than the training rows" + " and the gap" * bool(gap))
    exclude(overlap.mark_seen_rows(table, trained_on), "were trained on")
    for name in rule.groups:
        for training in trained_on:
            _find_group_column(training, name)
        column = _find_group_column(table, name)
        exclude(
            overlap.mark_seen_rows(table, trained_on, column),
            f'have a "{name}" that was trained on',
        )
    if (weights := table.read_weights()) is not None:
        exclude(weights == 0, "have the weight 0")

    row_count, groups = int(is_usable.sum()), np.full(table.rows, -1)
    description = (
        format_count(row_count, "row") + boundary + (f" ({'; '.join(reasons)})" if reasons else "")
    )
    if row_count < GROUPS:
        advice = ". Hold out later rows, or wait for more" if rule.times else ""
        raise NoComparableRowsError(
            f"a comparison needs {GROUPS} rows and has {description}{advice}"
        )
    if rule.groups:
        columns = [_find_group_column(table, name) for name in rule.groups]
        keys = read_group_keys(table.addresses, columns, ThreadExecutor(1))
        groups[is_usable] = pairing.assign_by_key(keys[is_usable])
        if groups.max() == 0:
            raise NoComparableRowsError(
                f"it cannot be tested on one {format_list(columns)}. Hold out more groups"
            )
    elif rule.times:
        groups[is_usable] = pairing.assign_by_time(times[is_usable])
    else:
        groups[is_usable] = pairing.assign_at_random(row_count)
    return groups, description


def _find_group_column(table: Table, group: str) -> str:
    if (name := names.find(group, [column.name for column in table.columns])) is None:
        raise NoComparableRowsError(
            f'a table that it needs has no column "{group}", by which a model\'s rows were split. '
            "Keep that in the load, under id"
        )
    return name


def _read_times(table: Table, time: str) -> np.ndarray:
    name = names.find(time, [column.name for column in table.columns])
    if name is None or table.get_column(name).type not in ("datetime", "number"):
        raise NoComparableRowsError(
            f'a table that it needs has no date or number column "{time}". Keep that in the load, '
            "under id, and split by it"
        )
    if table.get_column(name).missing:
        raise NoComparableRowsError(f'"{time}" is empty in some rows. Drop them in the load')
    values = flatten_values(table.read([name])[name])
    dtype = "datetime64[us]" if pa.types.is_timestamp(values.type) else "float64"
    return np.asarray(values.to_numpy(zero_copy_only=False), dtype)
