"""Reads a log of predictions, one day and version at a time."""

import datetime as dt
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data import parts
from woodlot.data.quality.drift import Drift
from woodlot.learning.predictions import get_exposure_column
from woodlot.models.prediction_log import ID, INPUT, LoggedModel, PredictionLog


@dataclass(frozen=True)
class LoggedDay:
    """One version's predictions on one day."""

    day: dt.date
    version: str
    model: LoggedModel
    rows: pa.Table
    """The logged rows without the input columns, which `drift` summarises, but for an exposure."""
    drift: Drift
    last: dt.datetime


def read_day(log: PredictionLog, day: dt.date) -> list[LoggedDay]:
    """Return the entries of `log` for `day`, one per version."""
    entries = []
    for _, group in groupby(log.list_files(day), lambda file: file.rpartition("-")[0]):
        addresses, pieces, drifts = list(group), list[pa.Table](), dict[str, Drift]()
        model = log.read_model(addresses[0])
        exposure = get_logged_exposure(model)
        for rows in map(parts.read, addresses):
            inputs = pa.table({column.name: rows[INPUT + column.name] for column in model.columns})
            version = rows["version"][0].as_py()
            drifts.setdefault(version, Drift()).add(Drift.from_rows(inputs, model.columns))
            pieces.append(
                rows.select(
                    [
                        name
                        for name in rows.column_names
                        if not name.startswith(INPUT) or name == exposure
                    ]
                )
            )
        all_rows = pa.concat_tables(pieces, promote_options="permissive").sort_by("time")
        for version, drift in drifts.items():
            rows = all_rows.filter(pc.equal(all_rows["version"], version))
            last_time = rows["time"][-1].as_py()
            entries.append(LoggedDay(day, version, model, _drop_repeats(rows), drift, last_time))
    return entries


def get_logged_exposure(model: LoggedModel) -> str | None:
    """Return the name under which the exposure column of `model` is logged, if it has one."""
    return (name := get_exposure_column(model)) and INPUT + name


def get_id_columns(rows: pa.Table) -> list[str]:
    """Return the names of the id columns of the logged `rows`."""
    return [name for name in rows.column_names if name.startswith(ID)]


def _drop_repeats(rows: pa.Table) -> pa.Table:
    """A request that was sent again, or a run that was repeated, counts once in a day."""
    ids = get_id_columns(rows)
    indexed = rows.select(ids).append_column("index", pa.array(np.arange(rows.num_rows)))
    is_kept = np.any([rows[name].is_null().to_numpy() for name in ids], axis=0)
    is_kept[indexed.group_by(ids).aggregate([("index", "max")])["index_max"].to_numpy()] = True
    return rows.filter(is_kept)
