"""Requests and answers, kept in the store so that they can be judged once their labels come.

    logs/NAME/YYYY-MM-DD/DIGEST-RANDOM.parquet   `time` in UTC, `version`, an `id.` column for each
                                                 id, the answer's columns, and the `input.` ones
    logs/NAME/models/DIGEST.json                 what judging that model's answers needs

Files are only ever created, each whole, so any number of servers and runs share a log.
"""

import datetime as dt
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.data import parts
from woodlot.data.types.numbers import to_canonical
from woodlot.data.types.text import as_text, clean_text, flatten_values
from woodlot.errors import InputError
from woodlot.models.interface import Forecaster, Model
from woodlot.schemas.columns import Column
from woodlot.schemas.stages.register import NAME
from woodlot.store import documents, files
from woodlot.store.artifacts import LOGS_DIRECTORY, Store

FORMAT = 1
ID, INPUT = "id.", "input."
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_MAX_CATEGORIES = 100_000
"""A column's categories are kept up to this count, to notice drift to unseen ones."""
_DESCRIPTION_KEYS = ("positive", "baseline", "quantiles", "settings")


@dataclass(frozen=True)
class LoggedModel:
    """A model's description in the log, which may outlive the stored model."""

    task: str
    target: str
    classes: list[Any]
    columns: list[Column]
    facts: dict[str, Any]

    def describe(self) -> dict[str, Any]:
        """Return the stored subset of the model's description."""
        return self.facts


@dataclass(frozen=True)
class PredictionLog:
    directory: str

    @classmethod
    def from_name(cls, name: str, store: Store) -> "PredictionLog":
        """Return the log called `name` in `store`. Raise InputError for an invalid name."""
        if not re.fullmatch(NAME, name):
            raise InputError(f'"{name}" cannot name a log.\nUse letters, digits, "_" and "-".')
        return cls(store.get_path(LOGS_DIRECTORY, name))

    def introduce(self, model: Model) -> None:
        """Store the description of `model` that scoring its logged predictions needs."""
        if isinstance(model, Forecaster):
            raise InputError("A forecast has no rows to join labels to, so it cannot be logged.")
        description = model.describe()
        columns = [
            replace(column, categories=()) if len(column.categories) > _MAX_CATEGORIES else column
            for column in model.columns
        ]
        content = {
            "task": model.task,
            "target": model.target,
            "classes": list(model.classes),
            "columns": [column.to_json() for column in columns],
            "facts": {name: description[name] for name in _DESCRIPTION_KEYS if name in description},
        }
        documents.write(self._get_description_path(model.digest), FORMAT, content)

    def append(
        self,
        digest: str,
        version: str,
        times: np.ndarray,
        ids: Mapping[str, Any],
        inputs: Sequence[pa.Table],
        predictions: pa.Table,
    ) -> list[str]:
        """Log `predictions` with their `ids` and `inputs`, and return the paths written.

        `times` are in seconds since 1970.
        """
        timestamps = (times * 1e6).astype("datetime64[us]")
        rows = pa.table(
            {
                "time": pa.array(timestamps, pa.timestamp("us", "UTC")),
                "version": pa.repeat(version, len(times)),
                **{ID + name: to_id_text(values) for name, values in ids.items()},
                **dict(zip(predictions.column_names, predictions.columns, strict=True)),
                **{INPUT + name: table[name] for table in inputs for name in table.column_names},
            }
        )
        days, paths = timestamps.astype("datetime64[D]"), []
        for day in np.unique(days):
            name = f"{digest[:24]}-{uuid.uuid4().hex}.parquet"
            paths.append(files.join(self.directory, str(day), name))
            parts.write(paths[-1], rows.filter(days == day))
        return paths

    def remove_files_except(self, retained_paths: Sequence[str]) -> None:
        """Delete every log file that is not in `retained_paths`."""
        for file in {path for day in self.list_days() for path in self.list_files(day)}.difference(
            retained_paths
        ):
            files.remove(file)

    def list_days(self) -> list[dt.date]:
        """Return the days that have log files, in order."""
        return sorted(
            map(dt.date.fromisoformat, filter(_DAY.fullmatch, files.list_names(self.directory)))
        )

    def list_files(self, day: dt.date) -> list[str]:
        """Return the paths of the complete log files of `day`."""
        directory = files.join(self.directory, str(day))
        file_names = (name for name in files.list_names(directory) if name.endswith(".parquet"))
        return [
            files.join(directory, name)
            for name in sorted(file_names)
            if not files.is_temporary(name)
        ]

    def read_model(self, file: str) -> LoggedModel:
        """Return the description of the model that wrote the log file `file`."""
        stored = documents.read(self._get_description_path(file.rpartition("/")[2]), FORMAT)
        return LoggedModel(**{**stored, "columns": list(map(Column.from_json, stored["columns"]))})

    def _get_description_path(self, digest: str) -> str:
        return files.join(self.directory, "models", f"{digest[:24]}.json")


def to_id_text(values: Any) -> pa.Array:
    """Return `values` as normalised text, so that 17, 17.0 and "17" are one id."""
    values = flatten_values(values)
    if pa.types.is_decimal(values.type) and values.type.scale > 0:  # As a loaded table has it.
        values = to_canonical(values)
    return clean_text(as_text(values))
