"""Matches each label to the logged predictions of one day."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data import names
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.table import Table
from woodlot.data.types.text import to_floats
from woodlot.errors import InputError
from woodlot.learning.predictions import PredictionResult
from woodlot.models.logged_days import LoggedDay, get_id_columns, get_logged_exposure
from woodlot.models.prediction_log import ID, to_id_text


def match_labels(
    entries: Sequence[LoggedDay], labels: Table, time: str | None
) -> tuple[list[PredictionResult | None], int]:
    """Each entry's labelled predictions, and the count of labels that fit more than one day.

    With the labels' `time` column, a label belongs to its id's last prediction up to that day.
    Without it, it belongs to the first. An entry that was logged under other ids has no labels,
    and if all were, that is an error.
    """
    time = time and _require_time_column(labels, time)
    id_columns = [_select_join_columns(entry.rows, labels, time) for entry in entries]
    if not any(id_columns):
        id_columns = [get_id_columns(entry.rows) for entry in entries]
    indexes: dict[tuple[str, ...], _LabelIndex] = {}
    results_by_entry: list[PredictionResult | None] = [None] * len(entries)
    for entry_index in sorted(
        range(len(entries)), key=lambda position: entries[position].day, reverse=bool(time)
    ):
        if ids := id_columns[entry_index]:
            key = (labels.target or entries[entry_index].model.target, *ids)
            if key not in indexes:
                indexes[key] = _LabelIndex(_read_labels(labels, key[0], ids, time), ids)
            results_by_entry[entry_index] = indexes[key].match(entries[entry_index])
    return results_by_entry, sum(int(index.is_ambiguous.sum()) for index in indexes.values())


class _LabelIndex:
    """Assigns each label to the first day that matches it, for every version of that day."""

    def __init__(self, labels: pa.Table, ids: list[str]) -> None:
        self._labels, self._ids = _add_index(labels, "label_index"), ids
        self._matched_days = np.full(labels.num_rows, "NaT", "datetime64[D]")
        self.is_ambiguous = np.zeros(labels.num_rows, bool)

    def match(self, entry: LoggedDay) -> PredictionResult | None:
        """Return the labelled predictions of `entry`, or None if no label matches."""
        day, labels = np.datetime64(entry.day), self._labels
        is_free = np.isnat(self._matched_days) | (self._matched_days == day)
        if is_dated := "day" in labels.column_names:
            labels = labels.filter(is_free & (labels["day"].to_numpy() >= day))
        pairs = _add_index(entry.rows.select(self._ids), "row_index")
        pairs = pairs.join(labels, self._ids, join_type="inner")
        pairs = pairs.sort_by([("row_index", "ascending"), ("label_index", "ascending")])
        label_indices = pairs["label_index"].to_numpy()
        is_match = is_free[label_indices]
        self.is_ambiguous[label_indices[~is_match]] = True
        self._matched_days[label_indices[is_match]] = day
        if is_dated:  # Of several labels after one prediction, the earliest counts.
            is_match &= np.diff(pairs["row_index"].to_numpy(), prepend=-1) > 0
        if not (pairs := pairs.filter(is_match)).num_rows:
            return None
        rows = entry.rows.take(pairs["row_index"])
        predictions = rows.drop_columns(["time", "version", *get_id_columns(rows)])
        weights = pairs["weight"].to_numpy() if "weight" in pairs.column_names else None
        result = PredictionResult.from_predictions(
            entry.model, pairs["truth"], predictions, weights
        )
        exposure = get_logged_exposure(entry.model)
        return replace(result, exposures=to_floats(rows[exposure])) if exposure else result


def _add_index(rows: pa.Table, name: str) -> pa.Table:
    return rows.append_column(name, pa.array(np.arange(rows.num_rows)))


def _require_time_column(labels: Table, time: str) -> str:
    columns = [column.name for column in labels.columns]
    name = names.require(time, columns, "time", "The table of labels")
    if (column := labels.get_column(name)).type != "datetime" or column.missing:
        raise InputError(
            f"time needs a date in every row, but {quote_value(name)} in the table of labels "
            f"{'has empty values' if column.type == 'datetime' else f'is a {column.type}'}.\n"
            f"Give each label its date, and load it with types: {{{quote_value(name)}: datetime}}"
        )
    return name


def _select_join_columns(rows: pa.Table, labels: Table, time: str | None) -> list[str]:
    """The logged columns by which labels are found. Empty if the labels lack them."""
    logged_ids = get_id_columns(rows)

    def select_ids(columns: Sequence[str]) -> list[str]:
        candidates = [name for name in columns if name != time]
        return [name for name in logged_ids if names.find(name.removeprefix(ID), candidates)]

    def count_distinct(columns: list[str]) -> int:
        return int(rows.select(columns).group_by(columns).aggregate([]).num_rows)

    # A predict stage may keep more than its ids, such as a date that the labels have too.
    if 0 < len(ids := select_ids(labels.ids)) == len(set(labels.ids) - {time}):
        return ids
    # The columns must identify rows, or a label would join another row's prediction.
    if not (ids := select_ids([column.name for column in labels.columns])):
        return []
    return ids if count_distinct(ids) == count_distinct(logged_ids) else []


def _read_labels(labels: Table, target: str, ids: list[str], time: str | None) -> pa.Table:
    """The `ids`, `truth` and any `weight` and `day` of each distinct label, the earliest first."""
    available = [column.name for column in labels.columns]
    required = [target, *(name.removeprefix(ID) for name in ids)]
    try:
        actual_names = names.match(
            required, available, "The table of labels", "which the log needs"
        )
    except InputError as error:
        raise InputError(f"{error}\nLoad it with id: {', '.join(required[1:])}") from None
    rows = labels.read(list(actual_names.values()))
    columns = {name: to_id_text(rows[actual_names[name.removeprefix(ID)]]) for name in ids}
    if time:
        columns["day"] = labels.read([time])[time].to_numpy().astype("datetime64[D]")
    keys, columns["truth"] = list(columns), rows[actual_names[target]]
    if labels.weight:
        columns["weight"] = labels.read_weights()
    distinct = pa.table(columns).drop_null().group_by(list(columns)).aggregate([])
    counts = distinct.group_by(keys).aggregate([("truth", "count")])
    if (repeated := counts.filter(pc.greater(counts["truth_count"], 1))).num_rows:
        advice = " and day." if time else ", or name the column of their dates: time: COLUMN"
        raise InputError(
            f"The table of labels gives more than one {quote_value(target)}"
            f"{' or weight' * bool(labels.weight)} for the id "
            f"{format_list(sorted(repeated[ids[0]].to_pylist()))}.\n"
            f"Keep one row for each id{advice}"
        )
    return distinct.sort_by("day") if time else distinct
